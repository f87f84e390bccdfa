"""PNG, SVG, PDF and DOT output."""

import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from sgtool import Relation, SceneGraph, SceneObject, write_graphs
from sgtool.structures.boxes import compute_intersection
from sgtool.visualization.dot import render_dot
from sgtool.visualization.style import get_palette_color
from tests.visualization.samples import (
    MARKUP_LABELS,
    SVG_NAMESPACE,
    create_cycle_graph,
    create_edgeless_graph,
    create_riding_graph,
    read_embedded_images,
    read_svg_texts,
    save_image,
)


def iter_box_labels(svg_path):
    """Yield the text, border color and rectangle of each box label."""
    for node in ElementTree.parse(svg_path).iterfind(f".//{SVG_NAMESPACE}g[@class='node']"):
        if (text := node.find(f"{SVG_NAMESPACE}text")) is not None:
            outline = node.find(f"{SVG_NAMESPACE}polygon")
            corners = np.array([point.split(",") for point in outline.get("points").split()], float)
            yield text.text, outline.get("stroke"), [*corners.min(axis=0), *corners.max(axis=0)]


def test_svg_and_dot_escape_labels(cli, save_graphs, tmp_path):
    file = save_graphs(create_cycle_graph(MARKUP_LABELS))
    for suffix in ("svg", "dot"):
        assert cli("graph", file, "-o", tmp_path / f"out.{suffix}").err == ""
    render_dot((tmp_path / "out.dot").read_text(encoding="utf-8"), tmp_path / "from_dot.svg")
    for name in "out.svg", "from_dot.svg":
        assert sorted(read_svg_texts(tmp_path / name)) == sorted(MARKUP_LABELS * 3)


def test_caption_shows_escaped_tags(tmp_path):
    write_graphs(create_edgeless_graph(None, "cup", tags=("kitchen", "<b>")), tmp_path / "out.svg")
    assert read_svg_texts(tmp_path / "out.svg") == ["kitchen, <b>", "cup"]


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_pdf_contains_selectable_text(cli, save_graphs, tmp_path):
    labels = [label for label in MARKUP_LABELS if label.isascii()]  # other scripts depend on installed fonts
    cli("graph", save_graphs(create_cycle_graph(labels)), "-o", tmp_path / "out.PDF")
    words = subprocess.check_output(["pdftotext", tmp_path / "out.PDF", "-"], text=True).split()
    assert sorted(words) == sorted(labels * 3)


@settings(max_examples=30)
@given(st.lists(st.text(st.characters(exclude_categories=["Cs"]), max_size=40), min_size=1, max_size=3))
def test_any_label_gives_valid_svg(labels):
    root = ElementTree.fromstring(create_cycle_graph(labels)._repr_svg_())
    classes = [group.get("class", "") for group in root.iter(f"{SVG_NAMESPACE}g")]
    assert sum(name.startswith("node") for name in classes) == 2 * len(labels)


def test_notebook_display_skips_huge_graphs():
    assert ">&lt;b&gt;</text>" in create_edgeless_graph("street.jpg", "<b>")._repr_svg_()
    assert create_edgeless_graph(None, *["x"] * 1000)._repr_svg_() is None


def test_png_draws_each_box_in_the_color_of_its_node(cli, riding_file, tmp_path):
    assert cli("graph", riding_file, "-o", tmp_path / "out.png").err == ""
    pixels = np.asarray(Image.open(tmp_path / "out.png").convert("RGB"))
    rows, columns = np.nonzero(pixels.sum(axis=2) == 0)  # the black image
    left, top, right, bottom = columns.min(), rows.min(), columns.max(), rows.max()
    scale = (right - left) / 200
    assert (bottom - top) / scale == pytest.approx(100, abs=1)
    for index, scene_object in enumerate(create_riding_graph().objects[:2]):
        color_mask = (pixels == list(bytes.fromhex(get_palette_color(index)[1:]))).all(axis=2)
        rows, columns = np.nonzero(color_mask[:, :right])
        sides = np.array([columns.min() - left, columns.max() - left, rows.max() - top]) / scale
        assert sides == pytest.approx(np.take(scene_object.box, [0, 2, 3]), abs=1.5)  # a label is on the top
        assert color_mask[:, right + 10 :].any()


@pytest.mark.parametrize(("box", "min_label_count"), [((0, 0, 200, 100), 20), ((90, 40, 95, 45), 4)])
def test_box_labels_do_not_overlap(cli, save_graphs, tmp_path, box, min_label_count):
    save_image(tmp_path / "a.png")
    objects = [SceneObject("sheep", box)] * 19 + [SceneObject("dog", box)]
    graph = SceneGraph(image="a.png", objects=objects, relations=[Relation(19, "chase", 0)])
    cli("graph", save_graphs(graph), "-o", tmp_path / "out.svg")
    names, _, rectangles = zip(*iter_box_labels(tmp_path / "out.svg"), strict=True)
    assert len(names) >= min_label_count and {"dog", "sheep 1"} <= set(names)
    intersections = compute_intersection(np.array(rectangles)[:, None], np.array(rectangles))
    assert (intersections > 2).sum() == len(names)  # only the diagonal


def test_name_and_color_follow_track_id(cli, save_graphs, tmp_path):
    save_image(tmp_path / "a.png")
    objects = [SceneObject("person", (9, 9, 50, 50), id=7), SceneObject("person", (99, 9, 150, 50), id=2)]
    file = save_graphs(SceneGraph(image="a.png", objects=objects, relations=[]))
    cli("graph", file, "-o", tmp_path / "out.svg")
    colors = {name: color for name, color, _ in iter_box_labels(tmp_path / "out.svg")}
    assert colors == {"person #7": get_palette_color(7), "person #2": get_palette_color(2)}


def test_svg_embeds_image_with_exif_rotation(cli, save_graphs, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image_directory = tmp_path / "elsewhere"
    image_directory.mkdir()
    Image.new("RGB", (100, 200)).save(image_directory / "ride.jpg", exif=exif)
    output = tmp_path / "out.svg"
    command = ["graph", save_graphs(create_riding_graph("ride.jpg")), "-o", output, "--overwrite"]
    assert "--photos" in cli(*command).err
    assert not read_embedded_images(output)
    cli(*command, "--photos", image_directory)
    assert [image.size for image in read_embedded_images(output)] == [(200, 100)]
    cli(*command, "--photos", image_directory, "--no-photo")
    assert not read_embedded_images(output) and "ride" in read_svg_texts(output)


def test_damaged_image_is_reported_and_graph_is_drawn(cli, riding_file, tmp_path):
    (tmp_path / "ride.png").write_bytes(b"")
    assert "ride.png" in cli("graph", riding_file, "-o", tmp_path / "out.svg").err
    assert "horse" in read_svg_texts(tmp_path / "out.svg")


@pytest.mark.parametrize("size", [(5000, 1), (1, 5000)])
@pytest.mark.parametrize("name", ["out.html", "out.svg"])
def test_image_with_extreme_aspect_ratio_is_embedded(cli, save_graphs, tmp_path, size, name):
    Image.new("RGB", size).save(tmp_path / "a.png")
    cli("graph", save_graphs(create_edgeless_graph("a.png")), "-o", tmp_path / name)
    assert read_embedded_images(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can lack fonts")
def test_system_without_fonts_uses_fallback(save_graphs, tmp_path):
    file = save_graphs(create_edgeless_graph(None, "iiii", "MMMM"))
    command = [sys.executable, "-m", "sgtool", "graph", file, "-o", tmp_path / "out.svg"]
    result = subprocess.run(command, env=os.environ | {"FONTCONFIG_FILE": "absent"}, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    outlines = [
        path.get("d") for path in ElementTree.parse(tmp_path / "out.svg").iter(f"{SVG_NAMESPACE}path")
    ]
    narrow, wide = (np.ptp([float(x) for x in re.findall(r"([\d.]+),", outline)]) for outline in outlines)
    assert wide > narrow + 20  # replacement glyphs would all have one width


def test_png_text_is_not_clipped(cli, save_graphs, tmp_path):
    file = save_graphs(create_edgeless_graph(None), name="a.json")
    cli("graph", file, "-o", tmp_path / "a.png")
    cli("similarity", file, file, "-o", tmp_path / "b.png")
    for name in "a.png", "b.png":
        is_dark = np.asarray(Image.open(tmp_path / name).convert("L")) < 200
        assert is_dark.any() and not is_dark[:, :10].any() and not is_dark[:, -10:].any()


def test_several_graphs_share_one_picture(tmp_path):
    graphs = [
        *(create_riding_graph(f"{index}.jpg") for index in range(5)),
        create_edgeless_graph("blank.jpg"),
    ]
    write_graphs(graphs, tmp_path / "out.svg", notes=[f"<rank {index}>" for index in range(6)])
    texts = read_svg_texts(tmp_path / "out.svg")
    assert texts.count("ride") == 5
    assert {"0.jpg", "4.jpg", "blank.jpg", "no objects", "<rank 5>"} <= set(texts)


def test_gqa_graph_is_drawn_with_attributes_and_image(cli, data, tmp_path):
    cli("graph", data / "gqa-sample/graphs.jsonl", "--first", 1, "-o", tmp_path / "out.svg")
    assert [image.size for image in read_embedded_images(tmp_path / "out.svg")] == [(500, 375)]
    assert {"banana 2", "small, yellow", "inside"} <= set(read_svg_texts(tmp_path / "out.svg"))

"""`sgtool export`: the file, run by ONNX Runtime alone, gives the graph of `detect`."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sgtool
from sgtool.models.detectors.canvas import PATCH_SIZE
from sgtool.structures.boxes import compute_iou
from sgtool.utils.files import get_bundled_model_directory

ROOT = Path(__file__).parents[3]
SAVE_OUTPUTS = """
import importlib.util, pathlib
assert not any(map(importlib.util.find_spec, ["sgtool", "torch", "onnx"]))
pathlib.Path("metadata.json").write_text(json.dumps(metadata))
for path in [*pathlib.Path().glob("*.png"), *pathlib.Path().glob("*.bmp")]:
    np.savez(path.stem, *session.run(None, {"image": np.asarray(Image.open(path))}))
"""


def run_exported_file(directory):
    """Run the documented example on model.onnx with only its three packages, then the images beside it.

    Returns the example's stdout, the file's metadata, and its outputs by image name.
    """
    (site := directory / "site").mkdir()
    for package in ("onnxruntime", "numpy", "PIL"):
        (site / package).symlink_to(Path(find_spec(package).origin).parent)
    (directory / "examples").symlink_to(ROOT / "examples")
    (example,) = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/export.md").read_text(), re.M | re.S)
    command, environment = (
        [sys.executable, "-S", "-c", example + SAVE_OUTPUTS],
        os.environ | {"PYTHONPATH": site},
    )
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    outputs = {path.stem: list(np.load(path).values()) for path in directory.glob("*.npz")}
    return process.stdout, json.loads((directory / "metadata.json").read_text()), outputs


def detect_graphs(cli, directory, *options):
    cli("detect", directory / "*.png", *options, "--device", "cpu", "-o", directory / "graphs.jsonl")
    return {Path(graph.image).stem: graph for graph in sgtool.read_graphs(directory / "graphs.jsonl")}


def assert_outputs_match(outputs, metadata, graph):
    boxes, labels, object_scores, relations, scores = outputs
    assert [metadata["labels"][label] for label in labels] == [node.label for node in graph.objects]
    assert relations.tolist() == [
        [relation.subject, metadata["predicates"].index(relation.predicate), relation.object]
        for relation in graph.relations
    ]
    assert boxes == pytest.approx(np.reshape([node.box for node in graph.objects], (-1, 4)), abs=0.1)
    assert object_scores == pytest.approx([node.score for node in graph.objects], abs=1e-3)
    assert scores == pytest.approx([relation.score for relation in graph.relations], abs=1e-3)


def get_native_size(model, width, height):
    """Return the size to which the model resizes such an image. At that size no resampling rounds."""
    inputs = model.detectors[0].encoder.preprocess(Image.new("RGB", (width, height)))
    if hasattr(inputs, "pixels"):
        return inputs.pixels.shape[:2]
    return tuple(int(count) * PATCH_SIZE for count in inputs.grid_sizes[0, :2])


def test_default_model_gives_the_graph_of_detect(cli, coffee, astronaut, tmp_path):
    model = sgtool.load_model(device="cpu")
    Image.open(coffee).resize(get_native_size(model, 608, 448)).save(tmp_path / "landscape.png")
    Image.open(coffee).crop((130, 0, 470, 400)).resize(get_native_size(model, 448, 608)).save(
        tmp_path / "portrait.png"
    )
    graphs = detect_graphs(cli, tmp_path)
    panorama = Image.new("RGB", (1200, 512), "gray")
    panorama.paste(Image.open(astronaut), (650, 0))
    panorama.save(tmp_path / "panorama.bmp")
    Image.open(astronaut).resize((3584, 3584), Image.Resampling.NEAREST).save(tmp_path / "huge.bmp")
    Image.new("RGB", (1, 1)).save(tmp_path / "tiny.bmp")
    Image.new("RGB", (640, 480), "white").save(tmp_path / "blank.bmp")

    cli("export", "-o", tmp_path / "model.onnx")
    stdout, metadata, outputs = run_exported_file(tmp_path)
    assert "plate on table 0." in stdout
    assert "research" in metadata["terms"]
    for name in ("landscape", "portrait"):
        assert graphs[name].relations
        assert_outputs_match(outputs[name], metadata, graphs[name])
    person_box = np.array([20, 15, 365, 512])
    for name, expected_box in {
        "huge": 7 * person_box,
        "panorama": np.add(person_box, [650, 0, 650, 0]),
    }.items():
        boxes, labels, *_ = outputs[name]
        (box,) = boxes[labels == metadata["labels"].index("person")]
        assert compute_iou(box, expected_box) > 0.8
    for name in ("tiny", "blank"):
        assert [array.shape for array in outputs[name]] == [(0, 4), (0,), (0,), (0, 3), (0,)]
    content = (tmp_path / "model.onnx").read_bytes()
    assert str(ROOT).encode() not in content and sys.prefix.encode() not in content


def test_model_directory_with_requested_names_gives_the_ranking_of_detect(cli, coffee, tmp_path):
    model_directory = shutil.copytree(get_bundled_model_directory("vrd"), tmp_path / "model")
    card = "# Mine\r\n\r\n## Data and terms\r\n\r\nNur für Forschung.\r\n\r\n## Results\r\n"
    (model_directory / "README.md").write_bytes(card.encode("utf-8-sig"))
    Image.open(coffee).resize((256, 256)).save(tmp_path / "native.png")
    options = ["--objects", "cup,plate,table", "--add-objects", "bottle", "--predicates", "under,on"]
    options += ["--model", model_directory, "--top", 8, "--min-score", 0, "--detail", 64]
    cli("export", *options, "-o", tmp_path / "model.onnx")
    _, metadata, outputs = run_exported_file(tmp_path)
    graph = detect_graphs(cli, tmp_path, *options)["native"]
    assert metadata == {
        "labels": ["cup", "plate", "table", "bottle"],
        "predicates": ["on", "under"],
        "terms": "Nur für Forschung.",
    }
    assert len(graph.relations) == 8
    assert_outputs_match(outputs["native"], metadata, graph)


def test_compact_detector_gives_the_graph_of_detect(cli, tiny_model, coffee, tmp_path):
    size = get_native_size(sgtool.load_model(tiny_model, device="cpu"), 1, 1)
    Image.open(coffee).resize(size).save(tmp_path / "native.png")
    cli("export", "--model", tiny_model, "-o", tmp_path / "model.onnx")
    _, metadata, outputs = run_exported_file(tmp_path)
    graph = detect_graphs(cli, tmp_path, "--model", tiny_model)["native"]
    assert graph.relations
    assert_outputs_match(outputs["native"], metadata, graph)
    assert "states no terms" in metadata["terms"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "old.onnx"], "old.onnx: already exists"),
        (["-o", "new.json"], "new.json: does not end in .onnx"),
        (
            ["-o", "new.onnx", "--model", ROOT / "tests/fixtures/v1/frequency"],
            "frequency: cannot be exported",
        ),
    ],
)
def test_error_is_one_line_and_writes_nothing(cli, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (existing := tmp_path / "old.onnx").write_text("content")
    (line,) = cli("export", *options, status=1).err.splitlines()
    assert message in line
    assert (list(tmp_path.iterdir()), existing.read_text()) == ([existing], "content")


def test_model_with_attributes_is_refused(tmp_path):
    with pytest.raises(sgtool.SgtoolError, match="cannot hold attributes"):
        sgtool.export(tmp_path / "model.onnx", sgtool.load_model(attributes=True))

"""A graph is paired with its own image and with no other."""

import json
from pathlib import Path

import pytest

import sgtool
from sgtool import SceneGraph, SgtoolError
from sgtool.io.image_resolver import ImageIndex, ImageResolver
from tests.io.resolver_samples import (
    BLUE,
    RED,
    extract_colours,
    hash_file,
    parse_lines,
    working_directory,  # noqa: F401
    write_cup_graphs,
    write_image,
)

DETECT = ["detect", "--model", "vrd"]  # its relation head reads no pixels, so it is fast


def create_files(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def test_index_finds_graph_by_longest_path_tail_and_time():
    keys = [("left/1.jpg", None), ("right/1.jpg", None), ("x/b.c.JPG", None), ("v.mp4", 0.5), ("v.mp4", 1.0)]
    graphs = [SceneGraph(image=image, time=time, objects=[], relations=[]) for image, time in keys]
    index = ImageIndex(graphs)
    assert index.find_by_name("right/1.jpg") is index.find_by_name("D:\\photos\\right\\1.png") is graphs[1]
    assert index.find_by_name("other/b.c.png") is graphs[2]
    assert index.find_by_name("clips/v.mp4", 1) is graphs[4]
    assert list(map(index.find_by_name, ["1.jpg", "v.mp4", "b.jpg", None])) == [None] * 4
    with pytest.raises(SgtoolError, match=r"f\.jsonl: 2 graphs name image 'left/1\.jpg'"):
        ImageIndex(graphs * 2, "f.jsonl").find_by_name("left/1.jpg")


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("gone/a.jpg", "set/a.GIF"),
        ("sub\\c.jpeg", "set/sub/c.jpg"),
        ("here.jpg", "here.jpg"),
        ("b.png", "set/b.png"),
        ("b.jpg", None),  # two files have that name
        (None, None),
        ("a\0", None),
        ("elsewhere/day2/1.JPG", "set/day2/1.jpg"),
        ("elsewhere/0.jpg", "set/0.jpg"),
        ("day2/0.jpg", None),  # its own directory exists and lacks it
    ],
)
def test_resolver_finds_file_by_path_tail(image, expected):
    names = ["a.GIF", "a.txt", "b.png", "b.gif", "sub/c.jpg", "0.jpg", "1.jpg", "day2/1.jpg"]
    create_files("here.jpg", *(f"set/{name}" for name in names))
    assert ImageResolver(["absent", "set"]).find_file(image) == (expected and Path(expected))


@pytest.mark.parametrize(
    ("images", "files", "expected"),
    [
        (["cam1/1.png", "cam2/1.png"], ["1.png"], [None, None]),
        (["cam1/1.png", "cam2/1.jpg"], ["1.png"], ["1.png", None]),
        (["1.png", "cam2/1.png"], ["1.png"], ["1.png", None]),
        (["1.png", "1.jpg"], ["1.png"], ["1.png", None]),
        (["s3/cam1/1.png", "s3/cam2/1.png"], ["cam1/1.png"], ["cam1/1.png", None]),
        (["x/1.png", "x/1.jpg"], ["1.png", "1.jpg"], ["1.png", "1.jpg"]),
        (["x/1.png", "x/1.png"], ["1.png"], ["1.png", "1.png"]),
    ],
)
def test_different_paths_never_resolve_to_one_file(images, files, expected):
    create_files(*(f"set/{file}" for file in files))
    resolver = ImageResolver(["set"], images=images)
    assert list(map(resolver.find_file, images)) == [file and Path("set", file) for file in expected]


def make_label_studio_export(images):
    value = {"x": 10, "y": 10, "width": 20, "height": 50, "rectanglelabels": ["cat"]}
    region = {
        "id": "a",
        "type": "rectanglelabels",
        "original_width": 60,
        "original_height": 40,
        "value": value,
    }
    return [
        {"data": {"image": f"s3://bucket/{image}"}, "annotations": [{"result": [region]}]} for image in images
    ]


def make_coco_file(images):
    return {
        "images": [
            {"id": index, "file_name": image, "width": 60, "height": 40} for index, image in enumerate(images)
        ],
        "annotations": [
            {"id": index, "image_id": index, "category_id": 1, "bbox": [1, 2, 30, 30]}
            for index in range(len(images))
        ],
        "categories": [{"id": 1, "name": "cat"}],
    }


def make_native_file(images):
    return [{"image": image, "objects": [], "relations": []} for image in images]


@pytest.mark.parametrize("make_file", [make_label_studio_export, make_coco_file, make_native_file])
def test_two_cameras_do_not_share_one_local_file(cli, make_file):
    write_image("set/0001.png")
    Path("set/export.json").write_text(json.dumps(make_file(["cam1/0001.png", "cam2/0001.png"])))
    dataset = sgtool.load_dataset("set/export.json")
    assert list(map(dataset.find_image, dataset.graphs)) == [None, None]
    cli("graph", "set/export.json", "-o", "a.html")
    assert extract_colours("a.html") == []
    cli("graph", "set/export.json", "-o", "out/{name}.svg")
    assert sum(len(extract_colours(file)) for file in Path("out").iterdir()) <= 1
    cli("convert", "set/export.json", "-o", "mine.jsonl")
    assert len({graph.image for graph in sgtool.read_graphs("mine.jsonl")}) == 2


@pytest.mark.parametrize(
    ("truth_image", "expected"), [("cam2/0001.png", [False, True]), ("0001.png", [False, False])]
)
def test_two_cameras_do_not_share_one_ground_truth_graph(truth_image, expected):
    graphs = sgtool.read_graphs(write_cup_graphs("a.jsonl", "cam1/0001.png", "cam2/0001.png", "b.png"))
    ground_truth = sgtool.read_graphs(write_cup_graphs("truth.jsonl", truth_image, "b.png"))
    is_marked = [hasattr(graph.relations[0], "mark") for graph in sgtool.mark_graphs(graphs, ground_truth)]
    assert is_marked == [*expected, True]


def test_other_file_with_same_name_is_not_drawn(cli):
    write_image("IMG_0001.jpg", BLUE, (40, 60))
    write_cup_graphs("out/old.jsonl", "IMG_0001.jpg", width=60, height=40)
    assert "40 × 60" in cli("graph", "out/old.jsonl", "-o", "a.svg", "--photos", ".").err
    assert extract_colours("a.svg") == []

    file = write_image("trip/IMG_0001.jpg")
    write_image("trip/out/IMG_0001.jpg", BLUE)
    cli("graph", write_cup_graphs("trip/out/new.jsonl", file.name, digest=hash_file(file)), "-o", "b.svg")
    assert extract_colours("b.svg") == [RED]


@pytest.fixture(params=["paths", "digests", "directories"])
def day_files(request):
    """Two graph files, whose 0001.jpg are different images and whose 0002.jpg are the same."""
    graph_files = []
    for day, colour in ("day1", RED), ("day2", BLUE):
        files = [write_image(f"{day}/0001.jpg", colour), write_image(f"{day}/0002.jpg", "grey")]
        if request.param == "directories":
            graph_files.append(write_cup_graphs(f"{day}/graphs.jsonl", *(file.name for file in files)))
        elif request.param == "paths":
            graph_files.append(write_cup_graphs(f"{day}.jsonl", *files))
        else:
            lines = [
                write_cup_graphs("line", f"gone/{file.name}", digest=hash_file(file)).read_text()
                for file in files
            ]
            graph_files.append(Path(f"{day}.jsonl"))
            graph_files[-1].write_text("".join(lines))
    return graph_files


def test_boxes_are_not_applied_to_another_image(cli, day_files):
    completed = cli(*DETECT, "day2", "--boxes", day_files[0], status=1)
    assert [graph["image"] for graph in parse_lines(completed.out)] == ["day2/0002.jpg"]
    assert "than day2/0001.jpg" in completed.err
    assert len(cli(*DETECT, "day2/0001.jpg", "--boxes", day_files[0], status=1).err.splitlines()) == 1
    graphs = parse_lines(cli(*DETECT, "day1", "--boxes", day_files[0]).out)
    assert [len(graph["objects"]) for graph in graphs] == [2, 2]


def test_different_images_are_not_scored_against_each_other(cli, day_files):
    comparison = json.loads(cli("similarity", *day_files, "--json").out)
    assert [Path(entry["image"]).name for entry in comparison["images"]] == ["0002.jpg"]
    assert "0001.jpg" in cli("eval", day_files[1], "--predictions", day_files[0]).err
    assert "1 of 2 graphs have no ground truth" in cli("graph", day_files[0], "--truth", day_files[1]).err


def test_digest_selects_among_files_with_same_name(cli):
    write_image("day1/a.jpg")
    boxes = write_cup_graphs("boxes.jsonl", "a.jpg", digest=hash_file(write_image("day2/a.jpg", BLUE)))
    assert [len(graph["objects"]) for graph in parse_lines(cli(*DETECT, ".", "--boxes", boxes).out)] == [0, 2]


def test_dataset_rejects_file_with_another_digest():
    dataset = sgtool.load_dataset(
        write_cup_graphs("set.jsonl", write_image("a.jpg"), digest=hash_file("a.jpg"))
    )
    assert dataset.find_image(dataset.graphs[0]).samefile("a.jpg")
    write_image("a.jpg", BLUE)
    assert dataset.find_image(dataset.graphs[0]) is None


def test_digest_survives_round_trips(cli):
    digest = "0123456789012345"
    (graph,) = sgtool.read_graphs(write_cup_graphs("a.jsonl", "a.jpg", digest=digest))
    assert SceneGraph.from_networkx(graph.filter(top=1).to_networkx()).digest == digest
    for name in ("b.json", "b.jsonl", "b.graphml", "b.nodelink.json"):
        cli("graph", "a.jsonl", "-o", name)
        assert digest in Path(name).read_text()


def test_image_id_matches_file_with_leading_zeros(cli):
    write_image("images/0042.jpg")
    detection = {"image_id": 42, "category_id": 1, "category_name": "cup", "bbox": [1, 2, 30, 30]}
    Path("results.json").write_text(json.dumps([detection]))
    assert len(parse_lines(cli(*DETECT, "images", "--boxes", "results.json").out)[0]["objects"]) == 1
    cli("graph", write_cup_graphs("ids.jsonl", 42, 43), "--photos", "images", "-o", "a.svg")
    assert extract_colours("a.svg") == [RED]
    cli("similarity", "ids.jsonl", write_cup_graphs("files.jsonl", "0042.jpg", "0044.jpg"))
    cli("similarity", "files.jsonl", write_cup_graphs("others.jsonl", "42.jpg", "044.jpg"), status=1)

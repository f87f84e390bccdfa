"""Input boxes reach the right image, with the right class names."""

import json
from pathlib import Path

import pytest

import sgtool
from sgtool.datasets.input_boxes import read_boxes

CUP_BOX, TABLE_BOX = [170, 17, 242, 288], [0, 0, 600, 400]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return name


def write_coco_results(*ids):
    detections = zip(ids, (CUP_BOX, TABLE_BOX), strict=True)
    return write_file(
        "results.json",
        [{"image_id": "coffee", "category_id": category_id, "bbox": box} for category_id, box in detections],
    )


def get_labels(result):
    return [scene_object["label"] for scene_object in json.loads(result.out)["objects"]]


@pytest.mark.parametrize("ids", [(1, 2), (41, 60)])
def test_bare_ids_are_refused(cli, tiny_options, coffee, ids):
    (line,) = cli(
        "detect", coffee, *tiny_options, "--boxes", write_coco_results(*ids), status=1
    ).err.splitlines()
    assert "results.json" in line and "--class-names" in line


@pytest.mark.parametrize("id_type", [int, str])
def test_ids_in_the_graph_format_need_names_too(cli, tiny_options, coffee, id_type):
    boxes = write_file("boxes.json", {"objects": [{"label": id_type(41), "box": CUP_BOX}]})
    assert "--class-names" in cli("detect", coffee, *tiny_options, "--boxes", boxes, status=1).err
    assert get_labels(cli("detect", coffee, *tiny_options, "--boxes", boxes, "--class-names", "coco80")) == [
        "cup"
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "background\r\ncup\r\ndining table \r\n\r\n"),
        ("a.txt", "background, cup, dining table"),
        ("a.names", "1 cup\n\n2 dining table"),
        ("a.txt", "2: dining table\n1: cup"),
        ("a.csv", 'id;name\n1;cup\n2;"dining table"'),
        ("a.csv", "count,class_name,class_id\n9,cup,1\n8,dining\xa0table,2"),
        ("a.csv", "cup,1\ndining table,2"),
        ("a.json", ["", "cup", "dining table"]),
        ("a.json", {"cup": 1, "dining table": 2}),
        ("config.json", {"model_type": "detr", "id2label": {"1": "cup", "2": "dining table"}}),
        ("a.json", {"categories": [{"id": 2, "name": "dining table"}, {"id": 1, "name": "cup"}]}),
        ("data.yaml", "path: x\nnames:\n  1: cup\n  2: dining table"),
        ("data.yaml", "nc: 3\nnames: [no, cup, 'dining table']"),
    ],
)
def test_class_names_are_read_from_common_file_layouts(name, content):
    (graph,) = read_boxes(Path(write_coco_results(1, 2)), class_names=write_file(name, content))
    assert [scene_object.label for scene_object in graph.objects] == ["cup", "dining table"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cup\ntable", "ids from 0 to 1"),
        ("a\n\ncup\ntable", "line 2: is blank"),
        ("name\ncup\ntable", "heading 'name'"),
        ("1 cup\n1 table", "id 1 is both"),
        ("[1, [2]]", "holds no class names"),
    ],
)
def test_ambiguous_class_names_are_refused(cli, tiny_options, coffee, content, message):
    names = write_file("names.txt", content)
    assert (
        message
        in cli(
            "detect",
            coffee,
            *tiny_options,
            "--boxes",
            write_coco_results(1, 2),
            "--class-names",
            names,
            status=1,
        ).err
    )


def test_class_names_work_in_python_and_in_eval(cli, tiny_model, tiny_options, coffee):
    for ids, names in (
        ((47, 67), "coco"),
        ((0, 1), ["cup", "dining table"]),
        ((7, 9), {7: "cup", 9: "dining table"}),
    ):
        (graph,) = sgtool.detect(coffee, tiny_model, boxes=write_coco_results(*ids), class_names=names)
        assert [scene_object.label for scene_object in graph.objects] == ["cup", "dining table"]
    graph.relations = [sgtool.Relation(0, "on", 1)]
    sgtool.write_graphs(graph, "ground_truth.jsonl")
    assert (
        "--class-names"
        in cli(
            "eval", "ground_truth.jsonl", *tiny_options, "--boxes", write_coco_results(41, 60), status=1
        ).err
    )
    cli("eval", "ground_truth.jsonl", *tiny_options, "--boxes", "results.json", "--class-names", "coco80")


def test_a_run_is_not_resumed_with_other_class_names(cli, coffee):
    command = [
        "detect",
        coffee,
        "--boxes",
        write_coco_results(1, 2),
        "-o",
        "a.jsonl",
        "--resume",
        "--class-names",
    ]
    cli(*command, "coco")
    assert "other settings" in cli(*command, "coco80", status=1).err


@pytest.mark.parametrize(
    ("fields", "box", "message"),
    [
        ({"width": 400, "height": 600}, TABLE_BOX, "states 400 × 600, but the image is 600 × 400"),
        ({}, [0, 0, 1.002, 0.99], "lie in 0..1"),
        ({"width": 600, "height": 400}, [0, 0, 1.002, 0.99], "lie in 0..1"),
    ],
)
def test_boxes_with_mismatched_size_are_refused(cli, tiny_options, coffee, fields, box, message):
    boxes = write_file("boxes.json", {"objects": [{"label": "table", "box": box}], **fields})
    assert message in cli("detect", coffee, *tiny_options, "--boxes", boxes, status=1).err


def test_declared_unit_boxes_may_exceed_the_image(cli, tiny_options, coffee):
    boxes = {"width": 1, "height": 1, "objects": [{"label": "table", "box": [0, 0, 1.002, 0.99]}]}
    assert get_labels(cli("detect", coffee, *tiny_options, "--boxes", write_file("boxes.json", boxes))) == [
        "table"
    ]


def test_boxes_are_refused_for_images_in_memory(coffee):
    with pytest.raises(sgtool.SgtoolError, match="`boxes` identifies images by name"):
        list(sgtool.detect([coffee.read_bytes()], boxes=write_coco_results(41, 60), class_names="coco80"))


def test_boxes_are_matched_to_paths_from_an_iterator(tiny_model, coffee):
    (graph,) = sgtool.detect(
        iter([coffee]), tiny_model, boxes=write_coco_results(41, 60), class_names="coco80"
    )
    assert [scene_object.label for scene_object in graph.objects] == ["cup", "dining table"]

"""Files of input boxes."""

import pytest

from sgtool import SgtoolError, read_graphs
from sgtool.datasets.input_boxes import read_boxes
from tests.datasets.samples import COCO, GRAPH, GRAPH_LINE, YOLO_ROWS, write_files


def test_box_files_require_boxes_but_no_relations_key(tmp_path):
    (tmp_path / "a.jsonl").write_text(GRAPH_LINE.replace(', "relations": []', ""))
    assert read_boxes(tmp_path / "a.jsonl") == [GRAPH]
    (tmp_path / "a.jsonl").write_text(GRAPH_LINE.replace('"box"', '"bbox"'))
    with pytest.raises(SgtoolError, match=r"object 0 \('man'\) has no box"):
        read_boxes(tmp_path / "a.jsonl")


def test_track_ids_survive_as_boxes_and_through_convert(cli, tmp_path):
    (file := tmp_path / "a.jsonl").write_text(GRAPH_LINE.replace('"box"', '"id": 0, "box"'))
    cli("convert", file, "-o", tmp_path / "b.jsonl")
    for (graph,) in read_boxes(file), read_graphs(tmp_path / "b.jsonl"):
        assert graph.objects[0].id == 0


def test_detect_relates_a_directory_of_yolo_labels(cli, coffee, tmp_path):
    rows = "0 0.5 0.39 0.43 0.74\n1 0.46 0.57 0.72 0.84"
    write_files(tmp_path, {"labels/coffee.txt": rows, "classes.txt": "cup\nplate"})
    cli("detect", coffee, "--boxes", tmp_path, "-o", tmp_path / "out.json")
    (graph,) = read_graphs(tmp_path / "out.json")
    assert [scene_object.label for scene_object in graph.objects] == ["cup", "plate"] and graph.relations
    assert graph.objects[0].box == pytest.approx((171, 8, 429, 304))


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"a.json": "[ ]\n"}, "a.json"),
        ({"a.jsonl": ""}, "a.jsonl"),
        ({"a.txt": ""}, "a.txt"),
        ({"labels/a.txt": "\n", "classes.txt": "man"}, "."),
        ({"a.json": COCO | {"images": [], "annotations": []}}, "a.json"),
    ],
)
def test_empty_results_contain_no_objects(tmp_path, files, name):
    write_files(tmp_path, files)
    assert read_boxes(tmp_path / name) == []


def test_label_directory_without_files_contains_no_objects(tmp_path):
    (tmp_path / "labels").mkdir()
    assert read_boxes(tmp_path) == read_boxes(tmp_path / "labels") == []


def test_image_in_two_splits_gives_one_graph(tmp_path):
    config = "train: images\nval: images\nnames: [horse, man]"
    write_files(tmp_path, {"data.yaml": config, "labels/7.txt": YOLO_ROWS, "images/7.jpg": None})
    assert len(read_boxes(tmp_path)) == 1

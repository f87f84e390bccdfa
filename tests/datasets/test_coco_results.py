"""COCO results lists."""

import json

import pytest

from sgtool import SceneObject, SgtoolError
from sgtool.datasets.annotations import CocoIds
from sgtool.datasets.input_boxes import read_boxes
from sgtool.io.image_resolver import ImageIndex
from tests.datasets.samples import (
    MAN,
    write_files,
)


def test_results_are_paired_and_named_by_id(tmp_path):
    path = tmp_path / "results.json"
    path.write_text(json.dumps([{"image_id": 139, "category_id": 13, "bbox": [1, 2, 30, 10], "score": 0.5}]))
    index = ImageIndex(read_boxes(path, class_names="coco"))
    for name in ("val/000000000139.jpg", "COCO_val2014_000000000139.jpg", "139.png"):
        assert index.find_by_name(name).objects == [SceneObject("stop sign", (1, 2, 31, 12), 0.5)]
    (named,) = read_boxes(path, CocoIds({139: "cat.jpg"}, {13: "cat"}))
    assert (named.image, named.objects[0].label) == ("cat.jpg", "cat")
    with pytest.raises(SgtoolError, match="category 13 is not defined"):
        read_boxes(path, CocoIds({}, {}))


def test_built_in_names_match_coco(data, tmp_path):
    categories = json.loads((data / "vcoco" / "test" / "_annotations.coco.json").read_text())["categories"]
    ids = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})  # V-COCO's have no gaps
    results = [{"image_id": 1, "category_id": number, "bbox": [0, 0, 1, 1]} for number in ids]
    (tmp_path / "all.json").write_text(json.dumps(results))
    (graph,) = read_boxes(tmp_path / "all.json", class_names="coco")
    assert [o.label for o in graph.objects] == [c["name"] for c in categories]


NAMES = {"data.yaml": "names:\n  0: man\n  1: horse\n  2: dog", "classes.txt": "man\nhorse\ndog"}


def write_results(directory, category_ids, **fields):
    results = [
        {"image_id": 7, "category_id": category_id, "bbox": [1, 2, 3, 4], **fields}
        for category_id in category_ids
    ]
    return write_files(directory, {"results.json": results, **NAMES})


def read_labels(*arguments, **keywords):
    (graph,) = read_boxes(*arguments, **keywords)
    return [scene_object.label for scene_object in graph.objects]


@pytest.mark.parametrize("names", NAMES)
def test_ultralytics_results_are_numbered_from_1(tmp_path, names):
    file = write_results(tmp_path, [1, 2], file_name="007.jpg")
    assert read_labels(file, class_names=tmp_path / names) == ["man", "horse"]


@pytest.mark.parametrize("names", NAMES)
def test_results_that_use_id_0_are_numbered_from_0(tmp_path, names):
    file = write_results(tmp_path, [0, 2], file_name="7.jpg")
    assert read_labels(file, class_names=tmp_path / names) == ["man", "dog"]


@pytest.mark.parametrize("names", NAMES)
def test_unknown_numbering_is_refused_until_it_is_stated(tmp_path, names):
    file = write_results(tmp_path, [1, 2])
    with pytest.raises(SgtoolError, match=r'may start at 0 or at 1.*"0: man" or "1: man"'):
        read_boxes(file, class_names=tmp_path / names)
    for text, expected in (
        ("0: man\n1: horse\n2: dog", ["horse", "dog"]),
        ("1: man\n2: horse", ["man", "horse"]),
    ):
        assert read_labels(file, class_names=write_files(tmp_path, {"classes.txt": text})) == expected


@pytest.mark.parametrize(
    "keywords", [{"class_names": "coco80"}, {"coco_ids": CocoIds({}, {0: "man", 1: "dog"})}]
)
def test_ultralytics_results_are_not_named_by_another_table_from_0(tmp_path, keywords):
    with pytest.raises(SgtoolError, match="may start at 0 or at 1"):
        read_boxes(write_results(tmp_path, [1], file_name="7.jpg"), **keywords)


def test_file_name_of_a_result_overrides_the_image_id_of_the_dataset(tmp_path):
    file = write_results(tmp_path, [1], file_name="7.jpg")
    for dataset_image, expected in ("3.jpg", "7.jpg"), ("val/7.jpg", "val/7.jpg"):
        assert read_boxes(file, CocoIds({7: dataset_image}, {1: "man"}))[0].image == expected


@pytest.mark.parametrize(
    "geometry",
    [
        {"bbox": [50, 90, -40, -70]},
        {"bbox": [], "segmentation": [[10, 20, 50, 20, 30, 90]]},
        {"rbox": [30, 55, 40, 70, 0], "poly": [10, 20, 50, 20, 50, 90, 10, 90]},
    ],
)
def test_result_geometry_gives_the_box(tmp_path, geometry):
    crowd = {"image_id": 7, "category_id": 1, "bbox": [0, 0, 9, 9], "iscrowd": 1}
    results = [{"attributes": {"occluded": False}, **geometry, "image_id": 7, "category_id": 1}, crowd]
    (graph,) = read_boxes(write_files(tmp_path, {"results.json": results}), class_names="coco")
    assert graph.objects == [SceneObject("person", MAN)]


def test_results_without_any_box_are_refused(tmp_path):
    file = write_files(tmp_path, {"results.json": [{"image_id": 7, "category_id": 1, "box": MAN}]})
    with pytest.raises(SgtoolError, match="no result has a box"):
        read_boxes(file, class_names="coco")

"""The COCO format."""

import pytest

from sgtool import SceneObject, SgtoolError, load_dataset
from sgtool.datasets.input_boxes import read_boxes
from tests.datasets.samples import COCO, EXPECTED, MAN, get_rounded_boxes, write_files


def test_background_relation_is_skipped_and_counted(cli, tmp_path):
    rows = {"test": {"3": [[0, 1, 0]]}, "rel_categories": ["__background__", "on"]}
    write_files(tmp_path, {"test.json": COCO, "rel.json": rows})
    assert "the background class: 1" in cli("convert", tmp_path, "-o", tmp_path / "out/coco.json").out
    assert load_dataset(tmp_path).predicates == ["on"]


def test_rotated_cvat_box_becomes_its_bounds(tmp_path):
    rotated = [
        scene_object | {"attributes": {"occluded": False, "rotation": "90"}}
        for scene_object in COCO["annotations"]
    ]
    (graph,) = read_boxes(write_files(tmp_path, {"a.json": COCO | {"annotations": rotated}}))
    assert get_rounded_boxes(graph)[0] == ("man", (-5, 35, 65, 75))


def load_annotation(directory, **fields):
    annotation = {"id": 1, "image_id": 3, "category_id": 5, **fields}
    return load_dataset(write_files(directory, {"a.json": COCO | {"annotations": [annotation]}}))


@pytest.mark.parametrize(
    ("fields", "description"),
    [
        ({"iscrowd": 1}, "crowd regions"),
        ({"iscrowd": True}, "crowd regions"),
        ({"iscrowd": "1"}, "crowd regions"),
        ({"ignore": 1}, "regions marked ignore"),
        ({"bbox": [], "segmentation": []}, "annotations without a box or an outline"),
    ],
)
@pytest.mark.parametrize("uses_rel_json", [False, True])
def test_skipped_region_is_counted_with_its_relations(tmp_path, fields, description, uses_rel_json):
    region = {"id": 1, "image_id": 3, "category_id": 5, "bbox": [0, 0, 200, 90]} | fields
    content = COCO | {"annotations": [region, *COCO["annotations"]]}
    if uses_rel_json:
        relations = {"test": {"3": [[0, 2, 0], [1, 2, 0]]}, "rel_categories": ["ride"]}
        write_files(tmp_path, {"test.json": content, "rel.json": relations})
    else:
        rows = [{"subject_id": subject_id, "predicate_id": 1, "object_id": 0} for subject_id in (1, 90)]
        content |= {"rel_annotations": rows, "rel_categories": [{"id": 1, "name": "ride"}]}
        write_files(tmp_path, {"test.json": content})
    dataset = load_dataset(tmp_path)
    assert dataset.graphs == [EXPECTED]
    assert dataset.skipped == {description: 1, "relations of a skipped region": 1}


@pytest.mark.parametrize("bbox", [{"bbox": []}, {"bbox": None}, {"bbox": [0, 0, 0, 0]}, {}])
@pytest.mark.parametrize(
    "geometry",
    [
        {"segmentation": [[10, 20, 30, 20, 30, 40], [40, 80, 50, 80, 50, 90]]},
        {"segmentation": [10, 20, 50, 20, 50, 90]},
        {"segmentation": {"size": [100, 200], "counts": [1020, *[70, 30] * 39, 70, 15010]}},
        {
            "segmentation": {
                "size": [100, 200],
                "counts": "lo0V2n" + "0" * 78 + "Td>",
            }
        },  # the same, by pycocotools
        {"keypoints": [10, 90, 2, 0, 0, 0, 50, 20, 1]},
    ],
)
def test_absent_bbox_is_computed_from_the_geometry(tmp_path, bbox, geometry):
    assert load_annotation(tmp_path, **bbox, **geometry)[0].objects == [SceneObject("man", MAN)]


def test_bbox_of_another_length_is_refused(tmp_path):
    with pytest.raises(SgtoolError, match=r"a\.json: image '7.jpg': bbox .* give left, top, width, height"):
        load_annotation(tmp_path, bbox=[1, 2, 3, 4, 45])


@pytest.mark.parametrize("key", ["categories", "licenses"])
@pytest.mark.parametrize("name", ["a.json", "val.json"])
def test_long_key_before_the_images_does_not_hide_the_format(tmp_path, key, name):
    entries = [{"id": number, "name": f"product number {number}"} for number in range(10, 3000)]
    content = {key: None} | COCO | {key: COCO["categories"] + entries}
    for path in write_files(tmp_path, {name: content}), tmp_path:
        assert load_dataset(path)[0].objects == EXPECTED.objects


def test_two_names_for_one_category_id_are_refused(tmp_path):
    content = COCO | {"categories": [*COCO["categories"], {"id": 5, "name": "dog"}]}
    with pytest.raises(SgtoolError, match="id 5 of categories is both 'man' and 'dog'"):
        load_dataset(write_files(tmp_path, {"a.json": content}))


def test_split_name_may_omit_the_year(tmp_path):
    write_files(tmp_path, {f"annotations/instances_{split}2017.json": COCO for split in ("train", "val")})
    splits = [load_dataset(tmp_path, split).split for split in (None, "train", "train2017")]
    assert splits == ["val2017", "train2017", "train2017"]

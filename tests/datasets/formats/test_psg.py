"""The PSG format."""

import pytest

from sgtool import SgtoolError, load_dataset
from tests.datasets.samples import EXPECTED, LAYOUTS, PSG_IMAGE, write_files


def test_psg_splits_by_its_test_ids_and_counts_what_its_loader_drops(cli, tmp_path):
    psg = LAYOUTS["psg"]["psg/psg.json"]
    train_image = {**PSG_IMAGE, "file_name": "train2017/8.jpg", "image_id": "5", "relations": [[1, 0, 0]]}
    file = write_files(tmp_path, {"psg.json": psg | {"data": [train_image, *psg["data"]]}})
    result = cli("convert", file, "-o", tmp_path / "out")
    assert "images without a relation: 1" in result.out and "repeated relations: 1" in result.out
    assert load_dataset(tmp_path / "out", "test").graphs == [EXPECTED]
    assert [g.triplets() for g in load_dataset(tmp_path / "out", "train").graphs] == [
        [("horse", "ride", "man")]
    ]


def write_psg(directory, **fields):
    return write_files(directory, {"psg.json": LAYOUTS["psg"]["psg/psg.json"] | fields})


def test_absent_test_images_are_counted(tmp_path):
    dataset = load_dataset(write_psg(tmp_path, test_image_ids=[3, 4, 5, 6, 7]))
    assert (dataset.missing_image_count, dataset.listed_image_count) == (3, 5)
    with pytest.raises(SgtoolError, match=r"no images \(2 are listed but absent"):
        load_dataset(write_psg(tmp_path, test_image_ids=[8, 9]))


def test_crowd_region_is_kept_only_if_it_has_a_relation(tmp_path):
    image = PSG_IMAGE | {
        "image_id": "3",
        "annotations": [{"bbox": [0, 0, 200, 100], "category_id": 1}, *PSG_IMAGE["annotations"]],
        "segments_info": [{"iscrowd": 1}, {"iscrowd": 1}, {"iscrowd": 0}],
        "relations": [[1, 2, 0]],
    }
    dataset = load_dataset(write_psg(tmp_path, data=[image], test_image_ids=["3"]))
    assert (dataset.graphs, dataset.skipped) == ([EXPECTED], {"crowd regions": 1})

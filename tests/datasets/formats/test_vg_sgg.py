"""The VG-SGG.h5 format."""

import pytest

from sgtool import SceneObject, SgtoolError, load_dataset
from tests.datasets.samples import write_h5


def test_h5_boxes_attributes_and_corrupt_images(tmp_path):
    write_h5(tmp_path, [0, 0, 2], [1592, 1, 1722, 4616, 2, 4617, 3])
    (graph,) = load_dataset(tmp_path).graphs
    assert (graph.image, graph.triplets()) == ("3.jpg", [("horse", "near", "man")])
    assert graph.objects[0] == SceneObject("man", (40, 158, 81, 241), attributes=("tall",))
    write_h5(tmp_path, [0, 0, 2], [1, 2, 1592])
    assert load_dataset(tmp_path).graphs[0].image == "1592.jpg"
    write_h5(tmp_path, [0, 0, 2], [1, 2])
    with pytest.raises(SgtoolError, match="lists 2 images and the h5 file 3"):
        load_dataset(tmp_path)
    (tmp_path / "VG-SGG-with-attri.h5").write_bytes((tmp_path / "VG-SGG-with-attri.h5").read_bytes()[:900])
    with pytest.raises(SgtoolError, match="is truncated"):
        load_dataset(tmp_path)


def test_vg150_takes_its_validation_images_from_training(tmp_path):
    write_h5(tmp_path, [0] * 10_004 + [2] * 98_069, range(10_000, 118_073))
    val, train = load_dataset(tmp_path, "val"), load_dataset(tmp_path, "train")
    assert (len(val.graphs), val.graphs[-1].image) == (5000, "19998.jpg")
    assert [graph.image for graph in train.graphs] == ["20000.jpg", "20002.jpg"]
    assert train.skipped.total() == 5002

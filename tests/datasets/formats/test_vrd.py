"""The VRD format."""

import json

import pytest

from sgtool import SceneGraph, SceneObject, SgtoolError, load_dataset
from sgtool.io.graph_files import write_graph_file
from tests.datasets.samples import (
    EXPECTED,
    LAYOUTS,
    write_files,
)


def test_inclusive_pixel_decides_a_hit_on_tiny_boxes(cli, tmp_path):
    row = {
        "subject": {"category": 1, "bbox": [0, 0, 0, 1]},
        "predicate": 0,
        "object": {"category": 0, "bbox": [5] * 4},
    }
    write_files(tmp_path, LAYOUTS["vrd"] | {"json_dataset/annotations_test.json": {"7.jpg": [row]}})
    objects = [SceneObject("man", (0, 0, 1, 1)), SceneObject("horse", (5, 5, 6, 6))]
    write_graph_file(
        [SceneGraph(image="7", objects=objects, relations=EXPECTED.relations)], tmp_path / "found.json"
    )
    result = cli("eval", tmp_path, "--predictions", tmp_path / "found.json", "--task", "sgdet", "--json")
    assert json.loads(result.out)["results"][0]["recall"]["hits"] == 1


def test_inverted_box_is_refused_with_the_vrd_order(tmp_path):
    file = write_files(tmp_path, LAYOUTS["vrd"])
    file.write_text(file.read_text().replace("[20, 89, 10, 49]", "[89, 20, 10, 49]"))
    with pytest.raises(SgtoolError, match="give top, bottom, left, right"):
        load_dataset(tmp_path)

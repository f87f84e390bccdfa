"""Datasets as the input of `graph`, `search` and `similarity`."""

import pytest

from sgtool import load_dataset
from sgtool.datasets.collection import GraphCollection
from tests.datasets.samples import BOX_ONLY_LAYOUTS, EXPECTED, LAYOUTS, get_rounded_boxes, write_files


@pytest.mark.parametrize("layout", [name for name, files in LAYOUTS.items() if ".json" in next(iter(files))])
def test_single_annotation_file_is_printed_searched_and_compared(cli, tmp_path, layout):
    write_files(tmp_path, LAYOUTS[layout])
    file = tmp_path / next(iter(LAYOUTS[layout]))
    assert "man  ride  horse" in cli("graph", file).out
    assert cli("search", file, "man ride horse").out == "100%  7.jpg\n"
    assert "similarity 1.000" in cli("similarity", file, tmp_path).out


@pytest.mark.parametrize("files", [LAYOUTS["open images"], BOX_ONLY_LAYOUTS["Ultralytics"]])
def test_annotation_file_with_another_suffix_is_read(tmp_path, files):
    (graph,) = GraphCollection(write_files(tmp_path, files))
    assert get_rounded_boxes(graph) == get_rounded_boxes(EXPECTED)


def test_loaded_dataset_keeps_its_image_directories(tmp_path):
    write_files(tmp_path, LAYOUTS["jsonl"])
    collection = GraphCollection(load_dataset(tmp_path))
    assert list(collection) == [EXPECTED] and tmp_path / "images" in collection.image_directories

"""Format discovery and detection."""

import re
import sys
from pathlib import Path

import pytest

from sgtool import SgtoolError, load_dataset
from sgtool.datasets import formats
from sgtool.datasets.input_boxes import read_boxes
from sgtool.datasets.registry import list_formats
from tests.datasets.samples import (
    COCO,
    EXPECTED,
    write_files,
)


def test_graph_with_a_key_of_another_format_is_native(cli, tmp_path):
    (file := tmp_path / "a.json").write_text(
        '{"annotations": [], "objects": [{"label": "man"}], "relations": []}'
    )
    assert "objects: man" in cli("graph", file).out
    assert load_dataset(file).format == "sgtool"


@pytest.fixture
def add_format_module(tmp_path, monkeypatch):
    """Return a function that makes its argument the source of a new module in `formats`."""

    def add_module(source):
        write_files(tmp_path, {"formats/added.py": source})
        monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path / "formats")])
        list_formats.cache_clear()

    yield add_module
    sys.modules.pop("sgtool.datasets.formats.added", None)
    list_formats.cache_clear()


def test_documented_format_works_in_every_command(cli, tmp_path, add_format_module):
    page = (Path(__file__).parents[2] / "docs" / "formats.md").read_text()
    reader, writer = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    add_format_module(reader + writer)
    (row,) = re.findall(r"^7\.jpg.*\n", page, re.MULTILINE)
    file = write_files(tmp_path / "set", {"test.triplets": row, "images/7.jpg": None})
    dataset = load_dataset(tmp_path / "set")
    assert (dataset.format, dataset.split, dataset.graphs) == ("Triplets", "test", [EXPECTED])
    assert "man  ride  horse" in cli("graph", file).out
    assert len(read_boxes(file)) == 1
    cli("convert", file, "-o", tmp_path / "copy.triplets")
    cli("convert", file.parent, "-o", tmp_path / "copies", "--to", "triplets")
    for copy in "copy.triplets", "copies":
        assert load_dataset(tmp_path / copy)[0].objects == EXPECTED.objects
    file.write_text(row.replace("90", "ninety"))
    (line,) = cli("graph", file, status=1).err.splitlines()
    assert str(file) in line and "ninety" in line


def test_format_without_images_needs_only_graphs(tmp_path, add_format_module):
    add_format_module(
        "from sgtool import Annotations, DatasetFormat, SceneGraph, SceneObject\n"
        "graph = SceneGraph(objects=[SceneObject('man', (0, 0, 4, 3))], relations=[])\n"
        "FORMAT = DatasetFormat(\n"
        "    name='Bare', find_splits=lambda path: {'all': path}, read=lambda *_: Annotations([graph])\n"
        ")"
    )
    dataset = load_dataset(tmp_path)
    assert (dataset.format, dataset.labels, dataset.image_directories) == ("Bare", ["man"], [tmp_path])


def test_format_module_without_a_format_is_named(add_format_module):
    add_format_module("NAME = 'incomplete'")
    with pytest.raises(SgtoolError, match=r"added\.py: defines no FORMAT"):
        list_formats()


@pytest.mark.parametrize("name", ["result.json", "annotations/mine.json"])
def test_only_export_of_a_directory_is_found_under_any_name(tmp_path, name):
    write_files(tmp_path, {name: COCO, "images/7.jpg": None, "notes.json": {"year": 2020}})
    dataset = load_dataset(tmp_path)
    assert dataset[0].objects == EXPECTED.objects and dataset.find_image(dataset[0])
    write_files(tmp_path, {"other.json": COCO})
    with pytest.raises(SgtoolError, match=r"several annotation files .*other\.json"):
        load_dataset(tmp_path)

"""The Open Images format."""

import pytest

from sgtool import SceneObject, SgtoolError, load_dataset
from sgtool.datasets.dataset import list_splits
from tests.datasets.samples import (
    EXPECTED,
    LAYOUTS,
    OPEN_IMAGES,
    write_files,
)


def test_spreadsheet_with_attributes_and_no_image(tmp_path):
    file = write_files(tmp_path, LAYOUTS["open images"])
    (tmp_path / "validation" / "7.jpg").unlink()
    text = OPEN_IMAGES.upper().replace("RIDE", "ride") + "7,/m/2,/m/3,0.5,1,0,0.5,0.5,1,0,0.5,is\n"
    file.write_text("Exported\n\n" + text.replace(",", ";").replace(".", ",") + ";;;\n")
    (graph,) = load_dataset(tmp_path).graphs
    assert (graph.width, graph.height, graph.relations) == (1, 1, EXPECTED.relations)
    assert graph.objects[1] == SceneObject("horse", (0.5, 0, 1, 0.5), attributes=("Wooden",))


def test_challenge_file_names_are_recognized(tmp_path):
    files = {
        "challenge-2019-validation-vrd.csv": OPEN_IMAGES,
        "challenge-2019-validation-vrd-bbox.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf",
        "challenge-2019-classes-vrd.csv": "/m/1,man\n/m/2,horse\n",
        "challenge-2019-relationships-description.csv": "ride,ride\n",
        "validation/7.jpg": None,
    }
    for path in write_files(tmp_path, files), tmp_path:
        assert load_dataset(path).graphs == [EXPECTED]
    assert list_splits(tmp_path) == ["val"]


def test_two_releases_of_one_split_are_refused(tmp_path):
    write_files(tmp_path, LAYOUTS["open images"] | {"challenge-2019-validation-vrd.csv": OPEN_IMAGES})
    with pytest.raises(SgtoolError, match="are split 'validation'; give one"):
        load_dataset(tmp_path)

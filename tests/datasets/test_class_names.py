"""The `class_names` argument."""

import pytest

from sgtool import SgtoolError
from sgtool.datasets.class_names import read_class_names
from tests.datasets.samples import write_files


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("classes.txt", "1 euro\n2 euro\n50 cent", {0: "1 euro", 1: "2 euro", 2: "50 cent"}),
        ("classes.txt", "label\nbox", {0: "label", 1: "box"}),
        ("classes.txt", "1 cup\n2 plate", {1: "cup", 2: "plate"}),
        ("classes.txt", "id,name\n4,cup", {4: "cup"}),
        ("names.txt", "0.5 l\n1.5 l", {0: "0.5 l", 1: "1.5 l"}),
        ("names.txt", "0: 1 euro\n1: 2 euro", {0: "1 euro", 1: "2 euro"}),
        ("names.txt", "1. cup\n2. plate", {1: "cup", 2: "plate"}),
        ("data.yaml", "names: {1: 'on', 0: 007}", {0: "007", 1: "on"}),
    ],
)
def test_numbers_in_names_are_distinguished_from_ids(tmp_path, name, text, expected):
    assert read_class_names(write_files(tmp_path, {name: text})).categories == expected


def test_numbers_that_may_be_ids_or_names_are_refused(tmp_path):
    with pytest.raises(SgtoolError, match="may be an id or part of the name"):
        read_class_names(write_files(tmp_path, {"coins.txt": "1 euro\n2 euro\n50 cent"}))

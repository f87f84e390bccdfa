"""Delimited text."""

import pytest

from sgtool.io.tables import escape_csv_cell, read_rows


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
def test_delimiter_is_detected(tmp_path, delimiter):
    (file := tmp_path / "a.csv").write_text(f'\ufeffa{delimiter} b\r\n\r\n"1,5"{delimiter}2\r\n', "utf-8")
    assert list(read_rows(file)) == [(1, ["a", "b"]), (3, ["1,5", "2"])]


@pytest.mark.parametrize(("text", "expected"), [("cup", "cup"), (" =1+1", "' =1+1"), ("a\x1b", "a\\x1b")])
def test_formulas_and_control_characters_are_escaped(text, expected):
    assert escape_csv_cell(text) == expected

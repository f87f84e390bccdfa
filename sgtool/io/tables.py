"""Read and write delimited text, as spreadsheet programs save and open it."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from sgtool.errors import SgtoolError
from sgtool.io.text_files import open_text
from sgtool.utils.files import atomic_output
from sgtool.utils.terminal import escape_control_characters

_SAMPLE_LENGTH = 4096  # characters from which the delimiter is detected
_FORMULA_PREFIX = re.compile(r"[\t\r]|\s*[=+\-@]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a cell may contain tabs and newlines


def read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells of each non-empty row.

    The delimiter may be a comma, a semicolon, a tab or a vertical bar.

    Raises:
        SgtoolError: The file is unreadable or a row is malformed.
    """
    with open_text(path) as file:
        delimiter = _detect_delimiter(file.read(_SAMPLE_LENGTH))
        file.seek(0)
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise SgtoolError(f"{path}, line {reader.line_num}: {error}; correct the row") from None


@contextmanager
def create_csv_file(path: Path) -> Iterator[TextIO]:
    """Yield a text stream for `csv.writer` that replaces `path` atomically when the block ends."""
    # Without the byte order mark, Excel decodes UTF-8 as the local code page.
    with (
        atomic_output(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        yield file


def escape_csv_cell(text: str) -> str:
    """Escape `text` so that a spreadsheet does not run it as a formula, nor a terminal as a control code."""
    escaped = _CONTROL_CHARACTER.sub(lambda match: escape_control_characters(match[0]), text)
    return f"'{escaped}" if _FORMULA_PREFIX.match(text) else escaped


def _detect_delimiter(sample: str) -> str:
    # The comma comes last, because it is the decimal mark in many files that use another delimiter.
    line_count = sample.count("\n")
    return next((delimiter for delimiter in ";\t|" if sample.count(delimiter) > line_count / 2), ",")

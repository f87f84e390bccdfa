"""Read a list of label triplets, such as the one that defines zero-shot recall in Tang et al.'s code."""

from pathlib import Path

from sgtool.datasets.dataset import Dataset
from sgtool.datasets.formats import vg_sgg
from sgtool.errors import SgtoolError
from sgtool.io.tables import read_rows
from sgtool.io.text_files import read_json
from sgtool.structures.scene_graph import normalize_label

_COLUMNS = ("subject", "predicate", "object")

type _Row = tuple[str, list[str]]  # the location and the cells


def read_triplets(path: Path, dataset: Dataset) -> list[tuple[str, str, str]]:
    """Return the (subject, predicate, object) names that a JSON or CSV file lists.

    Args:
        path: Rows of three names, in that order unless a header names the columns. For a VG-SGG dataset, a
            row may be three class ids from 1; without a header their order is subject, object, predicate.
        dataset: Names the class ids.

    Raises:
        SgtoolError: The file has another suffix, no triplet or an invalid row.
    """
    rows, column_indices = _remove_header(_read_rows(path))
    triplets = []
    for location, row in rows:
        if column_indices:
            cells = [row[index] for index in column_indices if index < len(row)]
        else:
            cells = list(filter(None, row))
        if len(cells) != len(_COLUMNS) or not all(cells):
            raise SgtoolError(f"{location}: is not a subject, a predicate and an object; correct it")
        if all(map(str.isdecimal, cells)):
            cells = _name_class_ids(cells, bool(column_indices), dataset, location)
        triplets.append((cells[0], cells[1], cells[2]))
    if not triplets:
        raise SgtoolError(f"{path}: contains no triplet; write or copy it again")
    return triplets


def _read_rows(path: Path) -> list[_Row]:
    if path.suffix.lower() == ".json":
        rows = enumerate(read_json(path, list[list[str | int]]), 1)
        return [(f"{path}, triplet {number}", list(map(str, row))) for number, row in rows]
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return [(f"{path}, line {line_number}", cells) for line_number, cells in read_rows(path)]
    raise SgtoolError(f"{path}: is not .json or .csv, and no pickle is read; save its list as JSON")


def _remove_header(rows: list[_Row]) -> tuple[list[_Row], list[int] | None]:
    """Return the rows below the header and the indices of `_COLUMNS`, or all rows and None."""
    for row_index, (_, header) in enumerate(rows):
        names = list(map(normalize_label, header))
        if set(_COLUMNS) <= set(names):
            body = [(location, cells) for location, cells in rows[row_index:] if cells != header]
            return body, [names.index(column) for column in _COLUMNS]
    return rows, None


def _name_class_ids(cells: list[str], has_header: bool, dataset: Dataset, location: str) -> list[str]:
    class_ids = [int(cells[index]) for index in ((0, 1, 2) if has_header else (0, 2, 1))]
    columns = list(zip(class_ids, (dataset.labels, dataset.predicates, dataset.labels), strict=True))
    if dataset.format != vg_sgg.NAME or not all(0 < class_id <= len(names) for class_id, names in columns):
        raise SgtoolError(f"{location}: {', '.join(cells)} are not class numbers of a VG-SGG.h5; write names")
    return [names[class_id - 1] for class_id, names in columns]

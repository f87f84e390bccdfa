"""Open Images' relationships (Kuznetsova et al., 2020). Boxes are in 0..1, and `is` rows are attributes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from sys import intern

from sgtool.datasets.annotations import SINGLE_SPLIT, Annotations
from sgtool.datasets.interface import DatasetFormat
from sgtool.datasets.parsing import list_files_by_name
from sgtool.errors import SgtoolError, format_value
from sgtool.io.tables import read_rows
from sgtool.io.text_files import read_head
from sgtool.structures.scene_graph import Box, Relation, SceneGraph, SceneObject, normalize_label

_BOX_COLUMNS = [f"{side}{number}" for number in "12" for side in ("XMin", "YMin", "XMax", "YMax")]
_COLUMNS = ["ImageID", "LabelName1", "RelationshipLabel", "LabelName2", *_BOX_COLUMNS]
_HEADER_PATTERN = re.compile(r"image[ _]?id|label[ _]?name[ _]?[12]", re.IGNORECASE)
_NAMES_FILE_PATTERN = re.compile("description|classes")  # the challenge's is challenge-2019-classes-vrd.csv
_SPLIT_PATTERN = re.compile(r"train|validation|(?<![a-z])(test|val(?![a-z]))")
_ATTRIBUTE_PREDICATE = "is"
_MAX_OVERHANG = 1  # how far a coordinate may lie outside 0..1; beyond that, it is in pixels


class _GraphBuilder:
    """Collects the rows of one image. Rows with the same label and box refer to the same object."""

    __slots__ = ("_attributes", "_indices", "relations")

    def __init__(self) -> None:
        self.relations: list[Relation] = []
        self._indices: dict[tuple[str, Box], int] = {}
        self._attributes: dict[int, tuple[str, ...]] = {}

    def add_object(self, label: str, box: Box) -> int:
        return self._indices.setdefault((label, box), len(self._indices))

    def add_attribute(self, index: int, attribute: str) -> None:
        attributes = self._attributes.get(index, ())
        if attribute not in attributes:
            self._attributes[index] = (*attributes, attribute)

    def build_graph(self, image: str) -> SceneGraph:
        objects = []
        for (label, box), index in self._indices.items():
            left, top, right, bottom = box
            if left > right or top > bottom:
                raise ValueError(
                    f"image {image!r}, object {index} ({label!r}): box is inverted; "
                    "XMin and YMin must not exceed XMax and YMax"
                )
            objects.append(SceneObject(label, box, attributes=self._attributes.get(index, ())))
        return SceneGraph(image=image, objects=objects, relations=self.relations)


def find_splits(path: Path) -> dict[str, Path]:
    """Match one relationships file, or the `*vrd.csv` files of a directory."""
    if path.suffix.lower() in (".csv", ".tsv") and path.is_file():
        return {SINGLE_SPLIT: path} if _HEADER_PATTERN.search(read_head(path)) else {}
    files = list_files_by_name(path / "annotations", "vrd.csv") | list_files_by_name(path, "vrd.csv")
    splits: dict[str, Path] = {}
    for name, file in files.items():
        if _NAMES_FILE_PATTERN.search(name):
            continue
        split = _get_split_name(file)
        if splits.setdefault(split, file) != file:
            raise SgtoolError(
                f"{path}: both {splits[split].name} and {file.name} are split {split!r}; give one of them"
            )
    return splits


def read(file: Path, split: str) -> Annotations:
    """Read the rows of a relationships file, with the names from the description files beside it."""
    names = _read_names(file)
    builders: defaultdict[str, _GraphBuilder] = defaultdict(_GraphBuilder)
    for location, (image_id, subject_label, predicate, object_label, *coordinates) in _iter_rows(file):
        builder = builders[image_id]
        subject_name = _get_name(subject_label, names, location)
        object_name = _get_name(object_label, names, location)
        subject_index = builder.add_object(subject_name, _parse_box(coordinates[:4], location))
        if normalize_label(predicate) == _ATTRIBUTE_PREDICATE:
            builder.add_attribute(subject_index, object_name)
        else:
            object_index = builder.add_object(object_name, _parse_box(coordinates[4:], location))
            builder.relations.append(Relation(subject_index, intern(predicate), object_index))
    graphs = [builder.build_graph(f"{image_id}.jpg") for image_id, builder in builders.items()]
    split = _get_split_name(file)
    directories = [
        root / name
        for root in (file.parent, file.parent / "..")
        for name in (split, f"images/{split}", "images")
    ]
    return Annotations(graphs, [*directories, file.parent], has_normalized_boxes=True)


def _get_split_name(file: Path) -> str:
    match = _SPLIT_PATTERN.search(file.name.lower())
    return match[0] if match else SINGLE_SPLIT


def _read_names(file: Path) -> dict[str, str]:
    """Map lower-case machine ids, such as /m/04yx4, to class and attribute names."""
    files = list_files_by_name(file.parent, ".csv")
    if file.absolute().parent.name == "annotations":
        files = list_files_by_name(file.parent / "..", ".csv") | files
    return {
        cells[0].lower(): cells[1]
        for name, path in files.items()
        if _NAMES_FILE_PATTERN.search(name) and path != file
        for _, cells in read_rows(path)
        if len(cells) > 1 and cells[1]
    }


def _get_name(label: str, names: dict[str, str], location: str) -> str:
    if not label.startswith("/"):  # already a name
        return label
    if name := names.get(label.lower()):
        return name
    raise SgtoolError(f"{location}: {label} has no name; put the class and attribute descriptions beside it")


def _parse_box(cells: list[str], location: str) -> Box:
    try:
        left, top, right, bottom = coordinates = [float(cell.replace(",", ".")) for cell in cells]
        if all(-_MAX_OVERHANG < coordinate < 1 + _MAX_OVERHANG for coordinate in coordinates):
            return left, top, right, bottom
    except ValueError:
        pass
    raise SgtoolError(f"{location}: box {format_value(cells)} is not four numbers from 0 to 1; correct it")


def _iter_rows(file: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the location of each data row and its cells in the order of `_COLUMNS`."""
    rows = read_rows(file)
    headers = (list(map(_normalize_column_name, cells)) for _, cells in rows)
    header = next((header for header in headers if "imageid" in header), [])  # title rows may precede it
    if missing_columns := [column for column in _COLUMNS if column.lower() not in header]:
        raise SgtoolError(
            f"{file}: has no column {missing_columns[0]}; give Open Images' relationships file, *-vrd.csv"
        )
    column_indices = [header.index(column.lower()) for column in _COLUMNS]
    for line_number, row in rows:
        location = f"{file}, line {line_number}"
        cells = [row[index] if index < len(row) else "" for index in column_indices]
        if "" in cells:
            raise SgtoolError(f"{location}: has no {_COLUMNS[cells.index('')]}; complete or remove the row")
        if cells[0].lower() != "imageid":  # concatenated files repeat the header
            yield location, cells


def _normalize_column_name(name: str) -> str:
    return re.sub(r"[\s_]", "", name).lower().replace("relationlabel", "relationshiplabel")


FORMAT = DatasetFormat(
    name="Open Images", find_splits=find_splits, read=read, protocol="oi", detection_order=80
)

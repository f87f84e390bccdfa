"""Read the names of class ids from the files that detectors and labelling tools write."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sgtool.datasets.annotations import CocoIds, Numbering
from sgtool.errors import SgtoolError, format_value
from sgtool.io.text_files import decode_json, read_text
from sgtool.utils.files import StrPath, is_path

ClassNames = StrPath | Iterable[str] | Mapping[int, str]

YAML_SUFFIXES = (".yaml", ".yml")
YOLO_NAMES_FILE = "classes.txt"

_COCO_NAMES_BY_ID = (  # an empty entry is an unused id
    ",person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,stop sign,"
    "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,backpack,umbrella,,,"
    "handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,"
    "surfboard,tennis racket,bottle,,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,"
    "broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,potted plant,bed,,dining table,,,toilet,,tv,laptop,"
    "mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,,book,clock,vase,scissors,"
    "teddy bear,hair drier,toothbrush"
)
_BUILT_IN_NAMES = {"coco": _COCO_NAMES_BY_ID.split(",")}
_BUILT_IN_NAMES["coco80"] = list(filter(None, _BUILT_IN_NAMES["coco"]))

# A digit after the separator makes "1.5 l" and "16:9" names.
_ID_SEPARATOR_NAME = re.compile(r'"?(?P<id>\d+)"?\s*(?:[:,;=.](?!\d)|\t)\s*(?P<name>.+)')
_NAME_SEPARATOR_ID = re.compile(r'(?P<name>.+?)\s*[:,;=\t]\s*"?(?P<id>\d+)"?')
_ID_SPACE_NAME = re.compile(r'"?(?P<id>\d+)"?\s+(?P<name>.+)')
_ID_ANY_SEPARATOR_NAME = re.compile(r'"?(?P<id>\d+)"?(?:\s*[:,;=\t]\s*|\s*\.(?!\d)\s*|\s+)(?P<name>.+)')
_NAME_COLUMN = re.compile(r"((class|category|label|display)[ _]?)?names?|class(es)?|labels?|category", re.I)
# In Ultralytics' data.yaml, transformers' config.json and COCO's annotation files.
_NAMES_KEYS = ("names", "id2label", "categories")
_SYNTAX_HINT = 'write one name per line, from id 0, or each id before its name, as in "1: cup"'

type _Entries = list[str] | list[dict[str, str]]  # names by index, or records with an id and a name


def read_class_names(source: ClassNames) -> CocoIds:
    """Read the `class_names` argument.

    Args:
        source: A file, "coco", "coco80", a list of names from id 0, or a mapping of ids to names.

    Raises:
        SgtoolError: `source` contains no names or is ambiguous.
    """
    if not is_path(source):
        content = source if isinstance(source, Mapping) else list(source)  # type: ignore[arg-type]
        return parse_class_names(content, "`class_names`")
    path, built_in_name = Path(source), str(source).lower()
    if built_in_name in _BUILT_IN_NAMES and not path.is_file():
        return CocoIds({}, parse_class_names(_BUILT_IN_NAMES[built_in_name], source).categories)
    text = read_text(path)
    is_json = text.lstrip().startswith(("[", "{"))
    if is_json and path.suffix.lower() == ".json":
        return parse_class_names(decode_json(text, object, str(path)), path)
    if is_json or path.suffix.lower() in YAML_SUFFIXES:
        return parse_class_names(read_yaml(path), path)
    if path.name.lower() == YOLO_NAMES_FILE:
        return parse_class_names(_parse_yolo_names_argument(text, path), path)
    return parse_class_names(_parse_lines(text, path), path)


def read_yolo_names(path: Path) -> CocoIds:
    """Read a YOLO dataset's own `classes.txt` or `*.names`, in which line N is the name of class N."""
    lines = _split_names_by_line(read_text(path), path)
    records = _match_distinct_records(lines, _ID_ANY_SEPARATOR_NAME)
    return parse_class_names(records if _has_consecutive_ids(records, 0) else lines, path)


def read_yaml(path: Path) -> Any:
    """Read a YAML file with every scalar as a string, so that a class may be named "no" or "on"."""
    import yaml  # slow to import

    try:
        return yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        raise SgtoolError(f"{path}: is not valid YAML; correct its syntax") from None


def parse_class_names(content: Any, source: object) -> CocoIds:
    """Extract the class names from decoded JSON or YAML. Error messages start with `source`."""
    try:
        images = {}
        is_ultralytics_config = isinstance(content, Mapping) and "names" in content
        if isinstance(content, Mapping):
            if "categories" in content:
                images = {image["id"]: image["file_name"] for image in content.get("images", ())}
            content = next((content[key] for key in _NAMES_KEYS if key in content), content)
        pairs = [(int(key), " ".join(name.split())) for key, name in _list_pairs(content) if name.strip()]
    except (AttributeError, KeyError, TypeError, ValueError):
        pairs = []
    if not pairs:
        raise SgtoolError(f"{source}: holds no class names; {_SYNTAX_HINT}")
    names = dict(pairs)
    for class_id, name in pairs:
        if names[class_id] != name:
            raise SgtoolError(f"{source}: id {class_id} is both {name!r} and {names[class_id]!r}; keep one")
    is_name_list = isinstance(content, list) and isinstance(content[0], str)
    if is_ultralytics_config or is_name_list:
        return CocoIds(images, names, Numbering.POSITIONAL)
    return CocoIds(images, names, Numbering.DATASET if images else Numbering.EXPLICIT)


def get_class_name(class_id: int, ids: CocoIds, image: str | None) -> str:
    """Return the name of `class_id`, or raise a `ValueError` that names `image` and the remedy."""
    if class_id in ids.categories:
        return ids.categories[class_id]
    if ids.categories:
        hint = (
            f"the names have ids from {min(ids.categories)} to {max(ids.categories)}; "
            'give `class_names` a file with each id before its name, as in "1: cup"'
        )
    else:
        hint = (
            "name the ids with `class_names`: a file, coco (COCO's ids, 1 to 90) or coco80 (YOLO's, 0 to 79)"
        )
    raise ValueError(f"image {image!r}: category {class_id} is not defined; {hint}")


def is_coco80(ids: CocoIds) -> bool:
    """Return whether `ids` are COCO's 80 classes, numbered from 0."""
    return ids.categories == dict(enumerate(_BUILT_IN_NAMES["coco80"]))


def _list_pairs(content: Any) -> list[tuple[Any, Any]]:
    """Return the (id, name) pairs of a mapping in either direction, a list of names or a list of records."""
    if isinstance(content, Mapping):
        if all(str(key).isdecimal() for key in content):
            return list(content.items())
        return [(class_id, name) for name, class_id in content.items()]
    if isinstance(content, list):
        return [
            (entry["id"], entry["name"]) if isinstance(entry, dict) else (index, entry)
            for index, entry in enumerate(content)
        ]
    return []


def _parse_yolo_names_argument(text: str, path: Path) -> _Entries:
    """Parse a `classes.txt` that is given as `class_names`. A line is a name unless it clearly has an id."""
    lines = _strip_lines(text)
    non_blank_lines = list(filter(None, lines))
    spaced_records = _match_distinct_records(non_blank_lines, _ID_SPACE_NAME)
    if (
        _has_consecutive_ids(spaced_records, 0)
        or _has_consecutive_ids(spaced_records, 1)
        or _match_distinct_records(non_blank_lines, _ID_SEPARATOR_NAME)
        or _match_distinct_records(non_blank_lines, _NAME_SEPARATOR_ID)
        or (non_blank_lines and _has_id_and_name_columns(non_blank_lines[0]))
    ):
        return _parse_lines(text, path)
    names = _split_names_by_line(text, path)
    return _split_cells(names[0]) if len(names) == 1 else names


def _parse_lines(text: str, path: Path) -> _Entries:
    """Parse a text file in any of the documented forms."""
    lines = _strip_lines(text)
    non_blank_lines = list(filter(None, lines))
    if non_blank_lines and (records := _parse_table(non_blank_lines, path)):
        return records
    for pattern in (_ID_ANY_SEPARATOR_NAME, _NAME_SEPARATOR_ID):
        if records := _match_records(non_blank_lines, pattern):
            _check_numbers_are_ids(records, non_blank_lines, path)
            return [{"id": record["id"], "name": _unquote_name(record["name"], path)} for record in records]
    if len(non_blank_lines) == 1:
        return _split_cells(non_blank_lines[0])
    _check_no_gap(lines, path)
    return [_unquote_name(line, path) for line in non_blank_lines]


def _strip_lines(text: str) -> list[str]:
    return [line.strip().rstrip(",;") for line in text.split("\n") if not line.startswith("#")]


def _split_names_by_line(text: str, path: Path) -> list[str]:
    lines = [line.strip() for line in text.split("\n")]
    _check_no_gap(lines, path)
    return list(filter(None, lines))


def _check_no_gap(lines: list[str], path: Path) -> None:
    if "" in lines and any(lines[lines.index("") :]):
        raise SgtoolError(
            f"{path}, line {lines.index('') + 1}: is blank, and may or may not stand for an id; "
            f"{_SYNTAX_HINT}"
        )


def _match_records(lines: list[str], pattern: re.Pattern[str]) -> list[dict[str, str]]:
    """Return the id and name of each line, or nothing unless all lines match."""
    records = [match.groupdict() for line in lines if (match := pattern.fullmatch(line))]
    return records if len(records) == len(lines) else []


def _match_distinct_records(lines: list[str], pattern: re.Pattern[str]) -> list[dict[str, str]]:
    records = _match_records(lines, pattern)
    return records if _has_distinct_names(records) else []


def _has_distinct_names(records: list[dict[str, str]]) -> bool:
    return len({record["name"] for record in records}) == len(records)


def _has_consecutive_ids(records: list[dict[str, str]], first_id: int) -> bool:
    ids = [int(record["id"]) for record in records]
    return len(ids) > 1 and ids == list(range(first_id, first_id + len(ids)))


def _check_numbers_are_ids(records: list[dict[str, str]], lines: list[str], path: Path) -> None:
    """Refuse lines such as "1 euro" and "2 euro", whose numbers may be part of the names."""
    if not _has_distinct_names(records) and _match_records(lines, _ID_SPACE_NAME) and "\t" not in lines[0]:
        raise SgtoolError(
            f"{path}: the number in {format_value(lines[0])} may be an id or part of the name; "
            f'write each id and a colon before its name, as in "0: {lines[0]}"'
        )


def _has_id_and_name_columns(line: str) -> bool:
    header = _split_cells(line)
    return len(header) > 1 and any(_NAME_COLUMN.fullmatch(cell.strip()) for cell in header)


def _parse_table(lines: list[str], path: Path) -> list[dict[str, str]]:
    """Return the records of a table, or nothing if the first line is not a header with a name column."""
    header = [cell.strip() for cell in _split_cells(lines[0])]
    name_column = next((index for index, cell in enumerate(header) if _NAME_COLUMN.fullmatch(cell)), None)
    if name_column is None:
        return []
    rows = [_split_cells(line) + [""] * len(header) for line in lines[1:]]
    integer_columns = [
        column
        for column in range(len(header))
        if column != name_column and all(row[column].strip().isdecimal() for row in rows)
    ]
    id_columns = [column for column in integer_columns if header[column].lower().endswith("id")]
    id_columns = id_columns or integer_columns
    if len(id_columns) != 1:
        raise SgtoolError(
            f"{path}: starts with the heading {header[name_column]!r}, but has no single id column; "
            f"{_SYNTAX_HINT}"
        )
    return [{"id": row[id_columns[0]], "name": row[name_column]} for row in rows]


def _split_cells(line: str) -> list[str]:
    delimiter = next((delimiter for delimiter in "\t;" if delimiter in line), ",")
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _unquote_name(text: str, path: Path) -> str:
    name, *other_cells = _split_cells(text)
    if other_cells:
        raise SgtoolError(
            f"{path}: {format_value(text)} has several cells; put the name in quotes, or {_SYNTAX_HINT}"
        )
    return name

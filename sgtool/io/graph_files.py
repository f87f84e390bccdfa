"""The native graph format: one graph in a `.json` file, or one graph per line in a `.jsonl` file."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import msgspec
from msgspec.structs import asdict

from sgtool.errors import SgtoolError
from sgtool.io.text_files import decode_json, open_text, read_text
from sgtool.structures.scene_graph import FORMAT_VERSION, Relation, SceneGraph, SceneObject
from sgtool.utils.files import StrPath, atomic_output

GRAPH_SUFFIXES = (".json", ".jsonl")
MAX_GRAPH_BYTES = 250_000_000  # enough for 1,000 objects with a relation for every ordered pair

_RECORD_PREFIX = f'{{"version":{FORMAT_VERSION},'
_JSON_LINES_START = re.compile(r"\s*\{.*\}[ \t]*\n\s*\{")


class _Header(msgspec.Struct):
    version: int = 1


class _InputBox(SceneObject, frozen=True, gc=False):
    label: str | int  # type: ignore[assignment]  # may be a class id


class _InputBoxGraph(SceneGraph, kw_only=True):
    objects: list[_InputBox]  # type: ignore[assignment]
    relations: list[Relation] = msgspec.field(default_factory=list)


def read_graph_file(path: StrPath) -> Iterator[SceneGraph]:
    """Stream the graphs of a `.json` or `.jsonl` file in the native format.

    Raises:
        SgtoolError: The file is unreadable, contains no graph or has an invalid record.
    """
    path = Path(path)
    is_empty = True
    for location, text in _iter_records(path):
        is_empty = False
        graph = decode_json(text, SceneGraph, location)
        validate_numbers(graph, location)
        yield graph
    if is_empty and path.suffix.lower() == ".json":
        raise SgtoolError(f"{path}: is an empty list; give a file with at least one graph")
    if is_empty:
        raise SgtoolError(f"{path}: is empty; write or copy it again")


def read_graph_stream(file: TextIO, name: str) -> Iterator[SceneGraph]:
    """Yield each graph of an open JSON Lines stream as soon as its line is complete.

    Raises:
        SgtoolError: A record is invalid. The message starts with `name`.
    """
    try:
        for location, text in _check_versions(_iter_lines(file, name)):
            graph = decode_json(text, SceneGraph, location)
            validate_numbers(graph, location)
            yield graph
    except UnicodeDecodeError:
        raise SgtoolError(f"{name}: is not UTF-8 text; pipe in graphs as JSON Lines") from None


def read_box_file(path: Path) -> Iterator[SceneGraph]:
    """Stream a native file of input boxes.

    Unlike in `read_graph_file`, the `relations` key is optional, a label may be an integer class id (which
    becomes a string), and the file may contain no record.
    """
    for location, text in _iter_records(path):
        record = decode_json(text, _InputBoxGraph, location)
        fields = asdict(record)
        fields["objects"] = [
            SceneObject(str(entry.label), entry.box, entry.score, entry.attributes, entry.id)
            for entry in record.objects
        ]
        graph = SceneGraph(**fields)
        validate_numbers(graph, location)
        yield graph


def encode_graph(graph: SceneGraph) -> bytes:
    """Return `graph` as one line of UTF-8 JSON, with the format version and a trailing newline."""
    return graph.to_json().encode() + b"\n"


def write_graph_file(graphs: Iterable[SceneGraph], path: StrPath) -> None:
    """Write `graphs` to a `.json` or `.jsonl` file, atomically.

    Raises:
        SgtoolError: The suffix is another, or it is `.json` and there is not exactly one graph.
    """
    path = Path(path)
    _check_suffix(path)
    if path.suffix.lower() == ".json":
        graphs = list(islice(graphs, 2))
        if len(graphs) != 1:
            raise SgtoolError(
                f"{path}: a .json file holds one graph, and there are {'several' if graphs else 'none'}; "
                f"write {path.with_suffix('.jsonl').name} instead"
            )
    with atomic_output(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(map(encode_graph, graphs))


def validate_numbers(graph: SceneGraph, location: object) -> None:
    """Check the size, time and scores, which the `SceneGraph` constructor does not.

    Raises:
        SgtoolError: A side is not positive or a number is not finite. The message starts with `location`.
    """
    if any(side is not None and side <= 0 for side in (graph.width, graph.height)):
        raise SgtoolError(
            f"{location}: image {graph.image!r} has width={graph.width} and height={graph.height}; "
            "give a positive width and height, or omit both"
        )
    object_scores = [scene_object.score for scene_object in graph.objects]
    relation_scores = [relation.score for relation in graph.relations]
    if not all(map(math.isfinite, filter(None, [graph.time, *object_scores, *relation_scores]))):
        raise SgtoolError(
            f"{location}: image {graph.image!r} has a score or time that is not finite; correct it"
        )


def _check_suffix(path: Path) -> None:
    if path.suffix.lower() not in GRAPH_SUFFIXES:
        cause = "is a directory" if path.is_dir() else "does not have the suffix of a graph file"
        raise SgtoolError(f"{path}: {cause}; give a .json file (one graph) or a .jsonl file (one per line)")


def _check_version(text: str, location: str) -> None:
    version = decode_json(text, _Header, location).version
    if version != FORMAT_VERSION:
        hint = "upgrade sgtool" if version > FORMAT_VERSION else f'write "version": {FORMAT_VERSION}'
        raise SgtoolError(
            f"{location}: has format version {version}, and this sgtool reads {FORMAT_VERSION}; {hint}"
        )


def _iter_records(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the location and the JSON text of each graph whose format version is supported."""
    _check_suffix(path)
    records = _iter_json_records(path) if path.suffix.lower() == ".json" else _iter_line_records(path)
    return _check_versions(records)


def _check_versions(records: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    for location, text in records:
        if not text.startswith(_RECORD_PREFIX) and '"version"' in text:
            _check_version(text, location)
        yield location, text


def _iter_json_records(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the one graph of a `.json` file, or the several that `json.dump` or a shell redirect wrote."""
    text = read_text(path, MAX_GRAPH_BYTES)
    if _JSON_LINES_START.match(text):
        yield from _iter_line_records(path)
    elif text.lstrip().startswith("["):
        for number, record in enumerate(decode_json(text, list[msgspec.Raw], str(path)), 1):
            yield f"{path}, graph {number}", bytes(record).decode()
    else:
        yield str(path), text


def _iter_line_records(path: Path) -> Iterator[tuple[str, str]]:
    with open_text(path) as file:
        yield from _iter_lines(file, str(path))


def _iter_lines(file: TextIO, name: str) -> Iterator[tuple[str, str]]:
    for line_number, line in enumerate(iter(partial(file.readline, MAX_GRAPH_BYTES), ""), 1):
        location = f"{name}, line {line_number}"
        if len(line) == MAX_GRAPH_BYTES:
            raise SgtoolError(f"{location}: is over {MAX_GRAPH_BYTES // 10**6} MB; write one graph per line")
        text = line.lstrip("\ufeff").strip()  # concatenated files keep their byte order marks
        if text == "{" or text.startswith("["):
            raise SgtoolError(
                f"{location}: is not one complete graph; write one per line, or name the file .json"
            )
        if text:
            yield location, text

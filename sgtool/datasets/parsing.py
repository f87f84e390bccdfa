"""Helpers that the format modules share."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sgtool.errors import SgtoolError, format_value
from sgtool.structures.scene_graph import SceneGraph

SPLIT_NAMES = ("train", "val", "valid", "validation", "test")

_BACKGROUND_NAME = re.compile(
    r"_*(background|no([ _-]?(object|rel(ation(ship)?)?))?|none|null|n/a)_*", re.IGNORECASE
)


def normalize_split_name(name: str) -> str:
    """Return `name` in lower case, with `valid` and `validation` as `val`."""
    return "val" if name.lower() in ("valid", "validation") else name.lower()


def is_background_name(name: str) -> bool:
    """Return whether `name` is a placeholder for "no class", such as `__background__` or `no_relation`."""
    return _BACKGROUND_NAME.fullmatch(name) is not None


def list_files_by_name(directory: Path, suffix: str) -> dict[str, Path]:
    """Map lower-case names to the visible entries of `directory` that end with the lower-case `suffix`.

    The result is sorted by name, and is empty if `directory` is not a directory.
    """
    if not directory.is_dir():
        return {}
    names = [entry.name for entry in os.scandir(directory) if entry.name.lower().endswith(suffix)]
    return {name.lower(): directory / name for name in sorted(names) if not name.startswith(".")}


def find_sibling_file(file: Path, name: str) -> Path | None:
    """Return the file called `name`, in any letter case, in the directory of `file`."""
    return list_files_by_name(file.parent, name.lower()).get(name.lower())


def require_sibling_file(file: Path, name: str) -> Path:
    """Like `find_sibling_file`, but raise `SgtoolError` if there is no such file."""
    if sibling := find_sibling_file(file, name):
        return sibling
    raise SgtoolError(f"{file}: requires {name}; put that file in the same directory")


@contextmanager
def report_value_errors(location: object) -> Iterator[None]:
    """Convert a `ValueError` to an `SgtoolError` whose message starts with `location`."""
    try:
        yield
    except ValueError as error:
        raise SgtoolError(f"{location}: {error}") from None


def look_up_id[T](table: Mapping[Any, T], key: object, kind: str, image: object) -> T:
    """Return `table[key]`, or raise a `ValueError` that names the `image` and the `kind` of id."""
    try:
        return table[key]
    except KeyError:
        raise ValueError(
            f"image {image!r}: {kind} {format_value(key)} is not defined; define it or remove its use"
        ) from None


def count_optional_fields(graphs: Sequence[SceneGraph]) -> Counter[str]:
    """Count the attributes, scores, track ids and tags, for a writer whose format cannot store them."""
    objects = [scene_object for graph in graphs for scene_object in graph.objects]
    scores = [scene_object.score for scene_object in objects]
    scores += [relation.score for graph in graphs for relation in graph.relations]
    return Counter(
        attributes=sum(len(scene_object.attributes) for scene_object in objects),
        scores=len(scores) - scores.count(None),
        ids=sum(scene_object.id is not None for scene_object in objects),
        tags=sum(len(graph.tags) for graph in graphs),
    )

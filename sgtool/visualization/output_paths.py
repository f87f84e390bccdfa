"""Validation of output paths: the format that a suffix selects, and `{name}` patterns."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from sgtool.errors import SgtoolError
from sgtool.io.image_resolver import get_image_name
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import check_output_path
from sgtool.utils.terminal import escape_control_characters

NAME_PLACEHOLDER = "{name}"  # in an output's file name, it requests one file per graph
MAX_PICTURE_GRAPHS = 30
MAX_PAGE_GRAPHS = 5000

# ".nodelink.json" must precede ".json".
DATA_SUFFIXES = (".nodelink.json", ".csv", ".parquet", ".graphml", ".txt", ".json", ".jsonl")
_SUFFIXES = (*DATA_SUFFIXES, ".dot", ".svg", ".png", ".pdf", ".html", ".mp4")
MAX_GRAPHS_BY_SUFFIX = {
    ".json": 1,
    ".svg": MAX_PICTURE_GRAPHS,
    ".png": MAX_PICTURE_GRAPHS,
    ".pdf": MAX_PICTURE_GRAPHS,
    ".html": MAX_PAGE_GRAPHS,
}


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix that selects the format of `path`.

    Raises:
        SgtoolError: The suffix is not that of an output format.
    """
    for suffix in _SUFFIXES:
        if path.name.lower().endswith(suffix):
            return suffix
    raise SgtoolError(f"{path}: the suffix names no format; end the name in one of {', '.join(_SUFFIXES)}")


def check_format(path: Path, graph_count: int | None = None) -> None:
    """Raise `SgtoolError` if the format of `path` is unknown or cannot hold `graph_count` graphs."""
    suffix = get_format_suffix(path)
    max_count = MAX_GRAPHS_BY_SUFFIX.get(suffix)
    if graph_count is None or max_count is None or graph_count <= max_count or is_output_pattern(path):
        return
    capacity = "one graph" if max_count == 1 else f"up to {max_count:,} graphs"
    larger_format = ".jsonl" if suffix == ".json" or graph_count > MAX_PAGE_GRAPHS else ".html"
    raise SgtoolError(
        f"{path}: a {suffix} file holds {capacity} and there are more; write {larger_format}, "
        f"or one file per graph with the output '{path.with_suffix('') / NAME_PLACEHOLDER}{suffix}'"
    )


def is_output_pattern(path: Path) -> bool:
    """Return whether the file name of `path` contains `{name}`."""
    return NAME_PLACEHOLDER in path.name


def check_output_pattern(
    graphs: Iterable[SceneGraph], pattern: Path, inputs: Iterable[Path], overwrite: bool
) -> None:
    """Raise `SgtoolError` if `pattern` expands to a protected file for any of `graphs`."""
    allocator = PathAllocator(pattern, inputs, overwrite)
    for graph in graphs:
        allocator.allocate_path(graph)


class PathAllocator:
    """Expand a `{name}` pattern to a distinct path for each graph.

    Args:
        pattern: A path with `{name}` in its file name.
        inputs: Files that must never be replaced.
        overwrite: Whether other existing files may be replaced.
    """

    def __init__(self, pattern: Path, inputs: Iterable[Path], overwrite: bool) -> None:
        self._pattern = pattern
        self._overwrite = overwrite
        self._input_paths = {path.resolve() for path in inputs}
        self._used_names: set[str] = set()  # case-folded, as many file systems ignore letter case
        self._collision_counts: Counter[str] = Counter()

    def allocate_path(self, graph: SceneGraph) -> Path:
        """Return the path named after the graph's image and time, with `-2`, `-3` appended to repeats.

        Raises:
            SgtoolError: The path is an input, or it exists and `overwrite` is false.
        """
        stem = escape_control_characters(get_image_name(graph.image or "graph"))
        if graph.time is not None:
            stem += f"-{graph.time:.3f}"
        name = stem
        while name.casefold() in self._used_names:
            self._collision_counts[stem] += 1
            name = f"{stem}-{self._collision_counts[stem] + 1}"
        self._used_names.add(name.casefold())
        path = self._pattern.with_name(self._pattern.name.replace(NAME_PLACEHOLDER, name))
        check_output_path(path, self._input_paths & {path.resolve()}, self._overwrite)
        return path

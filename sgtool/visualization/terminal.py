"""Output of graphs to stdout, as text tables or JSON Lines."""

import sys
from collections.abc import Iterable, Iterator

from rich.cells import cell_len, set_cell_size

from sgtool.io.graph_files import encode_graph
from sgtool.structures.marks import get_mark
from sgtool.structures.scene_graph import SceneGraph, get_related_indices
from sgtool.utils.terminal import escape_control_characters
from sgtool.visualization.labels import format_object_names, format_score, format_title

_INDENT = "  "
_COLUMN_GAP = "  "


def print_graphs(graphs: Iterable[SceneGraph]) -> None:
    """Print and flush one table per graph, separated by blank lines."""
    for index, graph in enumerate(graphs):
        separator = "\n" if index else ""
        print(separator + "\n".join(map(escape_control_characters, _format_graph(graph))), flush=True)


def print_json(graphs: Iterable[SceneGraph]) -> None:
    """Print and flush one line of JSON per graph."""
    for graph in graphs:
        sys.stdout.buffer.write(encode_graph(graph))
        sys.stdout.buffer.flush()


def _format_graph(graph: SceneGraph) -> Iterator[str]:
    """Yield the lines: the heading, the tags, the relations, the isolated objects and the attributes."""
    names = format_object_names(graph)
    counts = f"{_format_count(len(names), 'object')}, {_format_count(len(graph.relations), 'relation')}"
    yield f"{title}: {counts}" if (title := format_title(graph)) else counts
    if graph.tags:
        yield f"{_INDENT}tags: {', '.join(graph.tags)}"
    yield from _align_columns(
        (
            names[relation.subject],
            relation.predicate,
            names[relation.object],
            format_score(relation.score),
            get_mark(relation) or "",
        )
        for relation in graph.relations
    )
    related_indices = get_related_indices(graph.relations)
    if isolated_names := [name for index, name in enumerate(names) if index not in related_indices]:
        yield f"{_INDENT}{'other objects' if related_indices else 'objects'}: {', '.join(isolated_names)}"
    for name, scene_object in zip(names, graph.objects, strict=True):
        if scene_object.attributes:
            yield f"{_INDENT}{name}: {', '.join(scene_object.attributes)}"


def _align_columns(rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    """Pad each column to its width in terminal cells, and drop the columns that are empty."""
    escaped_rows = [list(map(escape_control_characters, row)) for row in rows]  # escaping changes the width
    widths = [max(map(cell_len, column)) for column in zip(*escaped_rows, strict=True)]
    for row in escaped_rows:
        cells = (set_cell_size(cell, width) for cell, width in zip(row, widths, strict=True) if width)
        yield (_INDENT + _COLUMN_GAP.join(cells)).rstrip()


def _format_count(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'' if count == 1 else 's'}"

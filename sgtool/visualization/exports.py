"""Export formats for other programs: CSV, GraphML, node-link JSON and English text.

All of them identify an image by its public name; see `public_names`.
"""

import csv
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from sgtool.io.tables import create_csv_file, escape_csv_cell
from sgtool.structures.adapters import BOX_FIELDS, LIST_SEPARATOR
from sgtool.structures.scene_graph import (
    SceneGraph,
    SceneObject,
    get_related_indices,
)
from sgtool.utils.files import atomic_output, write_bytes_atomically
from sgtool.utils.terminal import escape_control_characters
from sgtool.visualization.labels import format_frame_name
from sgtool.visualization.public_names import get_public_names, replace_with_public_names

if TYPE_CHECKING:
    import networkx

_CSV_OBJECT_FIELDS = ("id", "score", "attributes", *BOX_FIELDS)
_CSV_COLUMNS = (
    *("image", "time", "subject", "predicate", "object", "score"),
    *(f"{role}_{field}" for role in ("subject", "object") for field in _CSV_OBJECT_FIELDS),
    *("subject_track", "object_track", "tags"),
)
_EMPTY_OBJECT_CELLS = [""] * len(_CSV_OBJECT_FIELDS)

_escape_cached = lru_cache(maxsize=4096)(escape_csv_cell)  # labels and predicates repeat


def write_csv(graphs: Iterable[SceneGraph], path: Path) -> None:
    """Write one row per relation, then one per object without a relation, which is the row's subject.

    A graph without objects gets one row with only its image, time and tags.
    """
    with create_csv_file(path) as file:
        writer = csv.writer(file)
        writer.writerow(_CSV_COLUMNS)
        records = ((graph.image, _build_csv_rows(graph)) for graph in graphs)
        for image, rows in replace_with_public_names(records, path.parent):
            image_cell = escape_csv_cell(image)
            writer.writerows((image_cell, *row) for row in rows)


def write_graphml(graphs: Iterable[SceneGraph], path: Path) -> None:
    """Write all graphs as one GraphML network."""
    import networkx

    network = _merge_networks(list(graphs))
    edge_data = [data for _, _, data in network.edges(data=True)]
    for data in edge_data:
        data["label"] = data["predicate"]  # the attribute that Gephi displays
    for data in (network.graph, *network.nodes.values(), *edge_data):
        for key, value in data.items():
            if isinstance(value, str):  # XML cannot hold control characters, even as entities
                data[key] = escape_control_characters(value)
    with atomic_output(path) as temporary_path:
        networkx.write_graphml(network, temporary_path)


def write_node_link(graphs: Iterable[SceneGraph], path: Path) -> None:
    """Write all graphs as one network in networkx's node-link JSON."""
    import networkx

    content = networkx.node_link_data(_merge_networks(list(graphs)), edges="edges")
    write_bytes_atomically(path, msgspec.json.encode(content) + b"\n")


def write_text(graphs: Iterable[SceneGraph], path: Path) -> None:
    """Write one line of English per graph. With several graphs, each line starts with the image name."""
    records = ((graph.image, (graph.time, graph.to_text())) for graph in graphs)
    with atomic_output(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        named_records = replace_with_public_names(records, path.parent)
        first_records = list(islice(named_records, 2))
        for number, (image, (time, text)) in enumerate(chain(first_records, named_records), 1):
            if len(first_records) > 1:
                text = f"{format_frame_name(image or f'graph {number}', time)}: {text}"
            print(escape_control_characters(text), file=file)


EXPORT_WRITERS: dict[str, Callable[[Iterable[SceneGraph], Path], None]] = {
    ".nodelink.json": write_node_link,
    ".csv": write_csv,
    ".graphml": write_graphml,
    ".txt": write_text,
}


def _build_csv_rows(graph: SceneGraph) -> list[tuple[object, ...]]:
    """Return the graph's rows in the order of `_CSV_COLUMNS`, without the first column."""
    tags = _escape_cached(LIST_SEPARATOR.join(graph.tags))
    # The index -1 selects the appended empty cells.
    labels = [*(_escape_cached(scene_object.label) for scene_object in graph.objects), None]
    details = [*map(_build_object_cells, range(len(graph.objects)), graph.objects), _EMPTY_OBJECT_CELLS]
    track_ids = [*(scene_object.id for scene_object in graph.objects), None]

    def build_row(
        subject: int = -1, predicate: str | None = None, target: int = -1, score: float | None = None
    ) -> tuple[object, ...]:
        return (
            *(graph.time, labels[subject], predicate, labels[target], score),
            *details[subject],
            *details[target],
            *(track_ids[subject], track_ids[target], tags),
        )

    rows = [
        build_row(relation.subject, _escape_cached(relation.predicate), relation.object, relation.score)
        for relation in graph.relations
    ]
    related_indices = get_related_indices(graph.relations)
    rows += [build_row(index) for index in range(len(graph.objects)) if index not in related_indices]
    return rows or [build_row()]


def _build_object_cells(index: int, scene_object: SceneObject) -> list[str]:
    """Return the cells of `_CSV_OBJECT_FIELDS`, formatted once for all relations of the object."""
    attributes = _escape_cached(LIST_SEPARATOR.join(scene_object.attributes))
    values = index, scene_object.score, attributes, *(scene_object.box or (None,) * len(BOX_FIELDS))
    return ["" if value is None else str(value) for value in values]


def _merge_networks(graphs: list[SceneGraph]) -> "networkx.MultiDiGraph":
    """Return the disjoint union of the graphs, since most programs read one network per file.

    With several graphs, each node gets the index (`graph`) and the image fields of its graph.
    """
    import networkx

    names = get_public_names(graph.image for graph in graphs if graph.image)
    networks = (replace(graph, image=graph.image and names[graph.image]).to_networkx() for graph in graphs)
    if len(graphs) == 1:
        return next(networks)
    union = networkx.MultiDiGraph()
    node_offset = edge_offset = 0
    for graph_index, network in enumerate(networks):
        nodes = ((node_offset + node, data) for node, data in network.nodes.items())
        union.add_nodes_from(nodes, graph=graph_index, **network.graph)
        union.add_edges_from(
            (node_offset + source, node_offset + target, edge_offset + key, data)
            for source, target, key, data in network.edges(keys=True, data=True)
        )
        node_offset += len(graphs[graph_index].objects)
        edge_offset += len(graphs[graph_index].relations)
    return union

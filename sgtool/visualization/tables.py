"""A collection of graphs as two tables, objects and relations: pandas data frames or Parquet files.

The `tables` extra provides pyarrow and pandas. The tables join on `graph`, the index of the graph in the
collection, and on the objects' `id`, which `subject_id` and `object_id` refer to.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sgtool.errors import import_extra
from sgtool.structures.adapters import BOX_FIELDS
from sgtool.structures.scene_graph import SceneGraph, convert_to_builtins
from sgtool.utils.files import atomic_output
from sgtool.visualization.public_names import replace_with_public_names
from sgtool.visualization.selection import reject_marks

if TYPE_CHECKING:
    import pandas
    import pyarrow

    from sgtool.datasets.collection import GraphSource

_Rows = list[tuple[object, ...]]  # without the columns `graph` and `image`
_Record = tuple[str | None, tuple[_Rows, _Rows]]  # a graph's image, and its rows of each table

_GRAPHS_PER_ROW_GROUP = 2000
_MISSING_BOX = (None,) * len(BOX_FIELDS)


class GraphTables(NamedTuple):
    """One row per object, and one row per relation."""

    objects: "pandas.DataFrame"
    relations: "pandas.DataFrame"


def to_dataframes(graphs: "SceneGraph | GraphSource", split: str | None = None) -> GraphTables:
    """Convert graphs to two pandas data frames. Objects without a relation are included.

    Args:
        graphs: One graph, an iterable of graphs, or the path of a graph file or a dataset.
        split: The split to read from a dataset.

    Returns:
        (objects, relations), with the columns that docs/drawing.md lists.

    Raises:
        SgtoolError: The `tables` extra is not installed, the source is unreadable, or the graphs are marked.
    """
    from sgtool.datasets.collection import open_collections

    import_extra("pandas", "tables")
    schemas = _create_schemas()
    (collection,) = open_collections([graphs] if isinstance(graphs, SceneGraph) else graphs, split=split)
    records = map(_build_record, reject_marks(map(convert_to_builtins, collection), "a data frame"))
    return GraphTables(*(table.to_pandas() for table in _build_tables(list(enumerate(records)), schemas)))


def get_parquet_paths(path: Path) -> list[Path]:
    """Return a.objects.parquet and a.relations.parquet for a.parquet."""
    return [path.with_name(f"{path.stem}.{name}{path.suffix}") for name in GraphTables._fields]


def write_parquet(graphs: Iterable[SceneGraph], path: Path) -> None:
    """Write the files of `get_parquet_paths(path)`, one row group at a time, with public image names."""
    parquet = import_extra("pyarrow.parquet", "tables")
    schemas = _create_schemas()
    with ExitStack() as stack:
        # Both writers are closed before either file replaces its predecessor.
        temporary_paths = [stack.enter_context(atomic_output(target)) for target in get_parquet_paths(path)]
        writers = [
            stack.enter_context(parquet.ParquetWriter(temporary_path, schema))
            for temporary_path, schema in zip(temporary_paths, schemas, strict=True)
        ]
        records = replace_with_public_names(map(_build_record, graphs), path.parent)
        for batch in batched(enumerate(records), _GRAPHS_PER_ROW_GROUP):
            for writer, table in zip(writers, _build_tables(batch, schemas), strict=True):
                writer.write_table(table)


def _create_schemas() -> "list[pyarrow.Schema]":
    """Return the schemas of the two tables, which do not depend on the fields that the graphs set."""
    arrow = import_extra("pyarrow", "tables")
    integer, number, text = arrow.int64(), arrow.float64(), arrow.string()
    graph_columns = {"graph": integer, "image": text, "time": number}
    object_columns = {
        "id": integer,
        "label": text,
        "score": number,
        **dict.fromkeys(BOX_FIELDS, number),
        "attributes": arrow.list_(text),
        "track": integer,
        "image_width": integer,
        "image_height": integer,
        "digest": text,
        "tags": arrow.list_(text),
    }
    relation_columns = {
        "rank": integer,
        "subject_id": integer,
        "subject": text,
        "predicate": text,
        "object_id": integer,
        "object": text,
        "score": number,
    }
    return [arrow.schema(graph_columns | columns) for columns in (object_columns, relation_columns)]


def _build_record(graph: SceneGraph) -> _Record:
    object_rows: _Rows = [
        (
            *(graph.time, index, scene_object.label, scene_object.score),
            *(scene_object.box or _MISSING_BOX),
            *(scene_object.attributes, scene_object.id, graph.width, graph.height, graph.digest, graph.tags),
        )
        for index, scene_object in enumerate(graph.objects)
    ]
    relation_rows: _Rows = [
        (
            *(graph.time, rank, relation.subject, graph.objects[relation.subject].label, relation.predicate),
            *(relation.object, graph.objects[relation.object].label, relation.score),
        )
        for rank, relation in enumerate(graph.relations)
    ]
    return graph.image, (object_rows, relation_rows)


def _build_tables(
    indexed_records: Iterable[tuple[int, _Record]], schemas: "list[pyarrow.Schema]"
) -> "Iterator[pyarrow.Table]":
    """Yield one table per schema. `indexed_records` is iterated once for each."""
    import pyarrow

    for table_index, schema in enumerate(schemas):
        rows = [
            (graph_index, image or None, *row)
            for graph_index, (image, rows_by_table) in indexed_records
            for row in rows_by_table[table_index]
        ]
        yield pyarrow.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()

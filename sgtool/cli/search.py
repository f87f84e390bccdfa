"""`sgtool search`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from sgtool.utils.terminal import escape_control_characters

DEFAULT_TOP = 10
_STDIN = Path("-")


def command(
    collection: Annotated[
        Path, Argument(help="A .jsonl file of graphs, a dataset's directory, or - for a stream on stdin.")
    ],
    query: Annotated[
        str, Argument(help='Text such as "person without helmet or dog on sofa", or a file of one graph.')
    ],
    top: Annotated[
        int | None, Option(min=1, help=f"The maximum number of hits: {DEFAULT_TOP}, or no limit on a stream.")
    ] = None,
    min_duration: Annotated[
        float, Option(min=0, help="The seconds that a hit in a video must last to be reported.")
    ] = 0.0,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write the hits, in any format of sgtool graph.")
    ] = None,
    photos: Annotated[
        list[Path] | None, Option(exists=True, file_okay=False, help="A directory that contains the images.")
    ] = None,
    split: Annotated[str | None, Option(help="The split of a dataset; the default is test.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON; on a stream, one line per hit.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")] = False,
) -> None:
    """Find the images, or the spans of a video, that contain the most of a query."""
    if collection == _STDIN:
        if output or photos or split:
            raise BadParameter("-o, --photos and --split need a file; on a stream, redirect --json instead")
        _search_stdin(query, top, min_duration, as_json)
        return

    from sgtool.datasets.collection import open_collections
    from sgtool.retrieval.ranking import is_file_name, search
    from sgtool.utils.files import check_output_path
    from sgtool.visualization import check_format, write_graphs
    from sgtool.visualization.explanation import format_hit, format_hit_caption, serialize_hit

    if output:
        check_format(output)
    (graphs,) = open_collections(collection, split=split)
    input_paths = [graphs.file or collection, *([Path(query)] if is_file_name(query) else [])]
    if output:
        check_output_path(output, input_paths, overwrite)
    hits = search(graphs, query, top or DEFAULT_TOP, min_duration=min_duration)
    if output:
        write_graphs(
            [hit.graph for hit in hits],
            output,
            photo_folders=photos or (),
            search_directories=graphs.image_directories,
            notes=list(map(format_hit_caption, hits)),
            overwrite=overwrite,
            inputs=input_paths,
        )
    if as_json:
        print(json.dumps(list(map(serialize_hit, hits))))
    else:
        for hit in hits:
            print(escape_control_characters(format_hit(hit)))


def _search_stdin(query: str, top: int | None, min_duration: float, as_json: bool) -> None:
    from itertools import islice

    from sgtool.io.graph_files import read_graph_stream
    from sgtool.retrieval.ranking import search_stream
    from sgtool.visualization.explanation import format_hit, serialize_hit

    with open(sys.stdin.fileno(), encoding="utf-8", closefd=False) as stream:
        for hit in islice(search_stream(read_graph_stream(stream, "stdin"), query, min_duration), top):
            line = json.dumps(serialize_hit(hit)) if as_json else escape_control_characters(format_hit(hit))
            print(line, flush=True)

"""`sgtool similarity`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from sgtool.errors import SgtoolError
from sgtool.utils.terminal import escape_control_characters


class Method(StrEnum):
    MAPPING = "mapping"
    SPICE = "spice"


def command(
    a: Annotated[
        str,
        Argument(help="A .json or .jsonl file of graphs or a dataset's directory; for spice, or a sentence."),
    ],
    b: Annotated[str, Argument(help="The other side. Collections are paired by image and averaged.")],
    method: Annotated[
        Method, Option(help="mapping: Champin and Solnon's measure. spice: the F-score over tuples.")
    ] = Method.MAPPING,
    split_cost: Annotated[
        float, Option(min=0, help="The cost of each pair that an object has beyond its first.")
    ] = 1.0,
    time_limit: Annotated[
        float, Option(min=0, help="Seconds for the exact solver on each pair; 0 runs only the tabu search.")
    ] = 10.0,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Draw the mapping of two graphs: .png, .svg, .pdf or .dot."),
    ] = None,
    split: Annotated[str | None, Option(help="The split of a dataset; the default is test.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")] = False,
) -> None:
    """Measure the similarity of two graphs, two collections, or a graph and a sentence."""
    from sgtool.visualization import explanation

    if method is Method.SPICE:
        from sgtool.retrieval.spice import compute_spice

        if output:
            raise BadParameter("-o draws a mapping, which --method spice does not compute; leave out one")
        spice = compute_spice(a, b, split)
        record, lines = explanation.serialize_spice(spice), explanation.format_spice(spice, a, b)
    else:
        from sgtool.matching import compare_collections
        from sgtool.utils.files import check_output_path
        from sgtool.visualization.dot import get_picture_suffix

        if output:
            get_picture_suffix(output)
            check_output_path(output, (Path(a), Path(b)), overwrite)
        result = compare_collections(a, b, split_cost, time_limit, split)
        if output and len(result.comparisons) > 1:
            raise SgtoolError(
                f"{output}: draws one pair of graphs, and there are {len(result.comparisons):,}; "
                "extract one with `sgtool graph FILE --image NAME -o one.json`"
            )
        if output:
            from sgtool.visualization.comparison import draw_comparison

            draw_comparison(result.comparisons[0], output, a, b)
        record, lines = (
            explanation.serialize_comparisons(result),
            explanation.format_comparisons(result, a, b),
        )
    print(json.dumps(record) if as_json else "\n".join(map(escape_control_characters, lines)))

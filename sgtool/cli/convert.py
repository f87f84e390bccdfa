"""The `convert` command."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sgtool.utils.terminal import escape_control_characters

if TYPE_CHECKING:
    from sgtool.datasets.conversion import ConversionSummary

_LISTED_NAME_COUNT = 5


def command(
    dataset: Annotated[
        Path, typer.Argument(help="A graph file, or a dataset's directory or annotation file.")
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="A .jsonl (sgtool) or .json (COCO) file for one split, or a directory for all.",
        ),
    ],
    to: Annotated[str | None, typer.Option(help="The format: jsonl, coco, vrd or label-studio.")] = None,
    split: Annotated[str | None, typer.Option(help="Only this split. A file gets test by default.")] = None,
    top_labels: Annotated[
        int | None, typer.Option(min=1, help="Keep only this many of the most frequent object labels.")
    ] = None,
    top_predicates: Annotated[
        int | None, typer.Option(min=1, help="Keep only this many of the most frequent predicates.")
    ] = None,
    class_names: Annotated[
        str | None, typer.Option(metavar="FILE", help="Names for the ids in YOLO labels: a file, or coco80.")
    ] = None,
    photos: Annotated[
        list[Path] | None, typer.Option(help="A directory of images outside the dataset's own. Repeatable.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")] = False,
) -> None:
    """Write a dataset as JSONL, COCO, VRD or Label Studio tasks, and summarize its content."""
    from sgtool.datasets.conversion import convert

    summaries = convert(
        dataset,
        output,
        to=to,
        split=split,
        top_labels=top_labels,
        top_predicates=top_predicates,
        overwrite=overwrite,
        class_names=class_names,
        photos=photos or (),
    )
    for summary in summaries:
        print("\n".join(map(escape_control_characters, _format_summary(summary))))


def _format_summary(summary: "ConversionSummary") -> list[str]:
    return [
        f"{summary.format}, split {summary.split} -> {summary.output}, written as {summary.to}",
        f"  images     {summary.images:,}: {summary.images_without_relations:,} without relations, "
        f"{summary.images_without_photos:,} without an image file, "
        f"{summary.images_without_size:,} of unknown size",
        f"  objects    {_format_counts(summary.labels, 'labels')}",
        f"  relations  {_format_counts(summary.predicates, 'predicates')}",
        *(f"  skipped    {description}: {count:,}" for description, count in summary.skipped.items()),
    ]


def _format_counts(counts: Counter[str], kind: str) -> str:
    if not counts:
        return "0"
    most_frequent = ", ".join(f"{name} {count:,}" for name, count in counts.most_common(_LISTED_NAME_COUNT))
    return f"{counts.total():,} with {len(counts):,} {kind}: {most_frequent}"

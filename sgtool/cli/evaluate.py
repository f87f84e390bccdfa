"""`sgtool eval`."""

import gc
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from sgtool.cli import options
from sgtool.cli.messages import format_for_cli

_GC_THRESHOLD = 50_000  # graphs contain no reference cycles, and frequent collections are slow


def command(
    dataset: Annotated[Path, Argument(help="A dataset's directory or annotation file.")],
    split: Annotated[str | None, Option(help="Default: test, else val, else the only one.")] = None,
    predictions: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Saved graphs to score. Repeatable; NAME=FILE names the method."),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(help="default, vrd or a model directory. Repeatable; NAME=MODEL names the method."),
    ] = None,
    baseline: Annotated[bool, Option("--baseline", help="Also score the frequency baseline.")] = False,
    boxes: Annotated[
        Path | None, Option(help="Detected boxes, in a file or a directory, that replace the detector.")
    ] = None,
    class_names: Annotated[
        str | None, Option(metavar="FILE", help="Names for the ids in --boxes: a file, coco or coco80.")
    ] = None,
    task: Annotated[
        list[str] | None, Option(help="predicate, predcls, sgcls, sgdet or phrase. Repeatable.")
    ] = None,
    protocol: Annotated[
        str | None, Option(help="vrd, reldn, vg or oi. Default: the dataset's usual one.")
    ] = None,
    per_pair: Annotated[
        list[str] | None, Option(metavar="k", help="Predicates allowed per pair, such as 1,10,all.")
    ] = None,
    top: Annotated[
        list[str] | None, Option(metavar="K", help="Relations allowed per image, such as 50,100.")
    ] = None,
    iou: Annotated[float, Option(help="The overlap that a hit requires.")] = 0.5,
    zero_shot: Annotated[
        Path | None, Option(help="A list of the zero-shot triplets. Default: those absent from train.")
    ] = None,
    only_with_images: Annotated[
        bool, Option("--only-with-images", help="Exclude the images whose file is missing.")
    ] = False,
    similarity: Annotated[bool, Option("--similarity", help="Also report mean graph similarity.")] = False,
    per_predicate: Annotated[
        bool, Option("--per-predicate", help="Also print each predicate's recall.")
    ] = False,
    vocabulary: Annotated[
        str | None,
        Option(help="Whose labels and predicates a model ranks: dataset (default if bundled) or model."),
    ] = None,
    detector: Annotated[str | None, Option(help="Another detector for the model.")] = None,
    detail: options.Detail = None,
    relation_head: Annotated[
        list[str] | None,
        Option(metavar="MODULE:CLASS", help="Import a head that a model was trained with. Repeatable."),
    ] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:1 or mps.")] = "auto",
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the table to this .md, .tex or .csv file.")
    ] = None,
    save: Annotated[Path | None, Option(help="Write the scored predictions to this .jsonl file.")] = None,
    plot: Annotated[
        Path | None, Option(help="Plot recall and predicate confusions to this .png, .svg or .pdf file.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with hits and totals.")] = False,
) -> None:
    """Score and compare models, or any tool's saved predictions, on a dataset."""
    per_pair_limits = [
        None if text.lower() == "all" else _parse_limit(text, "--per-pair", "a positive integer or 'all'")
        for text in _split_values(per_pair)
    ]
    top_limits = [_parse_limit(text, "--top", "a positive integer") for text in _split_values(top)]
    from sgtool.evaluation import evaluate

    gc.set_threshold(_GC_THRESHOLD)
    report = evaluate(
        dataset,
        split=split,
        predictions=predictions or None,
        model=model or None,
        baseline=baseline,
        boxes=boxes,
        class_names=class_names,
        task=task or (),
        protocol=protocol,
        per_pair=per_pair_limits,
        top=top_limits,
        iou=iou,
        zero_shot=zero_shot,
        only_with_images=only_with_images,
        similarity=similarity,
        vocabulary=vocabulary,
        detector=detector,
        detail=detail,
        relation_head=relation_head or (),
        device=device,
        output=output,
        save=save,
        plot=plot,
        overwrite=overwrite,
        format_message=format_for_cli,
    )
    if as_json:
        typer.echo(report.to_json().encode())  # JSON is UTF-8, whatever the pipe's encoding
    else:
        print(report.table(per_predicate))


def _split_values(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or [] for part in value.split(",")]


def _parse_limit(text: str, flag: str, expected: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise typer.BadParameter(f"{text!r} is not {expected}", param_hint=flag)
    return int(text)

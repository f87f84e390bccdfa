"""The `detect` command."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from sgtool.cli import options
from sgtool.errors import SgtoolError
from sgtool.models.config import DEFAULT_TOP


def command(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            help="Images, videos, directories, globs, HTTP or RTSP URLs, or - for a list on stdin."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help=".json .jsonl .html .png .svg .pdf .mp4 .txt .dot .csv .parquet .graphml .nodelink.json",
        ),
    ] = None,
    top: options.Top = DEFAULT_TOP,
    min_score: options.MinScore = None,
    min_object_score: options.MinObjectScore = None,
    per_pair: Annotated[int, typer.Option(min=1, help="Maximum predicates per ordered pair.")] = 1,
    tidy: Annotated[
        bool | None,
        typer.Option(help="Remove duplicate and implausible results. On unless --min-score is 0."),
    ] = None,
    objects: options.Objects = None,
    add_objects: options.AddObjects = None,
    predicates: options.Predicates = None,
    boxes: Annotated[
        Path | None,
        typer.Option(help="Your own boxes: graphs, COCO results or annotations, or YOLO labels."),
    ] = None,
    class_names: Annotated[
        str | None, typer.Option(metavar="FILE", help="Names for the ids in --boxes: a file, coco or coco80.")
    ] = None,
    attributes: Annotated[bool, typer.Option("--attributes", help="Add attributes, such as colors.")] = False,
    model: options.Model = None,
    detector: Annotated[
        str | None, typer.Option(help="A transformers detector, or a model directory.")
    ] = None,
    detail: options.Detail = None,
    relation_head: options.RelationHead = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    fps: Annotated[float | None, typer.Option(help="Graphs per second of video; 1 by default.")] = None,
    track: Annotated[
        bool | None, typer.Option(help="In a video, assign ids and fill short gaps. On by default.")
    ] = None,
    camera: Annotated[
        str | None, typer.Option(metavar="INDEX", help="Read a local camera: an index or a device name.")
    ] = None,
    reconnect_timeout: Annotated[
        float, typer.Option(min=0, help="Seconds to keep reconnecting to a live stream; inf for no limit.")
    ] = 60,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
    as_json: Annotated[
        bool | None,
        typer.Option("--json/--table", help="Format on stdout; by default a table on a terminal."),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted .jsonl output.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")] = False,
) -> None:
    """Detect scene graphs in images, videos and live streams."""
    if bool(sources) == (camera is not None):
        raise typer.BadParameter("give either sources or --camera", param_hint="SOURCES")
    if resume and not output:
        raise typer.BadParameter("it needs -o FILE.jsonl", param_hint="--resume")
    from sgtool.inference.predictor import load_model
    from sgtool.inference.streaming import detect
    from sgtool.visualization.terminal import print_graphs, print_json

    has_failed = False

    def report_error(error: SgtoolError) -> None:
        nonlocal has_failed
        has_failed = True
        logging.getLogger("sgtool").error("%s", error)

    loaded_model = load_model(
        model,
        detector=detector,
        device=device,
        objects=objects,
        add_objects=add_objects,
        predicates=predicates,
        attributes=attributes,
        detail=detail,
        relation_head=relation_head,
    )
    graphs = detect(
        sources or None,
        loaded_model,
        top=top,
        min_score=min_score,
        min_object_score=min_object_score,
        per_pair=per_pair,
        tidy=tidy,
        boxes=boxes,
        class_names=class_names,
        fps=fps,
        track=track,
        camera=camera,
        reconnect_timeout=reconnect_timeout,
        cluster=cluster,
        on_error=report_error,
    )
    if output:
        graphs.write(output, resume=resume, overwrite=overwrite)
    elif as_json or (as_json is None and not sys.stdout.isatty()):
        print_json(graphs)
    else:
        print_graphs(graphs)
    raise typer.Exit(int(has_failed))

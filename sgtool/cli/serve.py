"""`sgtool serve`."""

import signal
import sys
from typing import Annotated

import typer

from sgtool.cli import options
from sgtool.serving.limits import ServerLimits


def command(
    model: options.Model = None,
    host: Annotated[
        str, typer.Option(help="Address to listen on. There is no authentication.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="TCP port; 0 selects a free one.")] = 8000,
    objects: options.Objects = None,
    add_objects: options.AddObjects = None,
    predicates: options.Predicates = None,
    attributes: Annotated[
        bool, typer.Option("--attributes", help="Predict attributes, such as colors.")
    ] = False,
    detail: options.Detail = None,
    relation_head: options.RelationHead = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    max_body_mb: Annotated[
        float, typer.Option(help="Maximum request size in MB; a larger request gets status 413.")
    ] = ServerLimits.max_body_mb,
    max_queue: Annotated[
        int, typer.Option(help="Maximum number of requests in progress; a further one gets status 503.")
    ] = ServerLimits.max_queue,
) -> None:
    """Serve a model over HTTP: POST an image to /v1/detect to get its scene graph."""
    from sgtool.inference.predictor import load_model
    from sgtool.serving.server import serve

    loaded_model = load_model(
        model,
        device=device,
        objects=objects,
        add_objects=add_objects,
        predicates=predicates,
        attributes=attributes,
        detail=detail,
        relation_head=relation_head,
    )
    # uvicorn raises SIGTERM again after a graceful shutdown, which a supervisor would report as a failure.
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        serve(loaded_model, host=host, port=port, max_body_mb=max_body_mb, max_queue=max_queue)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)

"""`sgtool export`."""

from pathlib import Path
from typing import Annotated

import typer

from sgtool.cli import options
from sgtool.models.config import DEFAULT_TOP


def command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")],
    model: options.Model = None,
    objects: options.Objects = None,
    add_objects: options.AddObjects = None,
    predicates: options.Predicates = None,
    top: options.Top = DEFAULT_TOP,
    min_score: options.MinScore = None,
    min_object_score: options.MinObjectScore = None,
    detail: options.Detail = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")] = False,
) -> None:
    """Write a model as one ONNX file, from image to graph, that needs only ONNX Runtime."""
    from sgtool.inference.onnx_export import export
    from sgtool.inference.predictor import load_model

    loaded_model = load_model(
        model, device="cpu", objects=objects, add_objects=add_objects, predicates=predicates, detail=detail
    )
    export(
        output,
        loaded_model,
        top=top,
        min_score=min_score,
        min_object_score=min_object_score,
        overwrite=overwrite,
    )

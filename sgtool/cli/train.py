"""`sgtool train`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    dataset: Annotated[Path, typer.Argument(help="A dataset directory or file, or a .toml list of several.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model directory to write.")],
    preset: Annotated[
        str | None, typer.Option(help="default, wide, drnet, sfl, motifs, transformer or frequency.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting; repeatable.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="Fine-tune 'default', 'vrd' or a model directory.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="The split to train on. Default: train.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    only_with_images: Annotated[
        bool, typer.Option("--only-with-images", help="Skip graphs whose image file is missing.")
    ] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier model, once the new one is complete.")
    ] = False,
) -> None:
    """Train a model on a dataset."""
    if any("=" not in setting for setting in settings or []):
        raise typer.BadParameter("expected KEY=VALUE, as in epochs=20", param_hint="--set")
    from sgtool.training.run import train

    train(
        dataset,
        output,
        preset=preset,
        settings=dict(setting.split("=", 1) for setting in settings or []),
        model=model,
        split=split,
        device=device,
        only_with_images=only_with_images,
        resume=resume,
        overwrite=overwrite,
    )

"""`train`: validate the settings, the output directory and the data, and then run the trainer."""

import logging
import os
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import msgspec

from sgtool.datasets.dataset import Dataset
from sgtool.errors import SgtoolError, format_names
from sgtool.models.checkpoint import Checkpoint, read_checkpoint
from sgtool.models.model_card import read_model_card
from sgtool.runtime.cache import compute_fingerprint
from sgtool.runtime.devices import resolve_device
from sgtool.structures.scene_graph import normalize_label
from sgtool.training.data import TrainingData, prepare_data
from sgtool.training.mixture import Mixture, load_mixture
from sgtool.training.model_card import create_model_card
from sgtool.training.run_directory import RunDirectory
from sgtool.training.settings import TrainingSettings, resolve_settings
from sgtool.utils.files import StrPath

logger = logging.getLogger("sgtool")


def train(
    dataset: StrPath | Dataset,
    output: StrPath,
    *,
    preset: str | None = None,
    settings: Mapping[str, object] | None = None,
    model: StrPath | None = None,
    split: str | None = None,
    device: str = "auto",
    only_with_images: bool = False,
    resume: bool = False,
    overwrite: bool = False,
) -> Path:
    """Train a model, or fine-tune one.

    Args:
        dataset: A dataset in any format, a loaded one, or a `.toml` file that lists several.
        output: The model directory to write.
        preset: The name of a group of settings; docs/training.md lists them.
        settings: Values that override the preset, by setting name.
        model: The model to fine-tune: "default", "vrd" or a directory.
        split: The split to train on. The default is `train`, or the only split.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        only_with_images: Skip the graphs whose image file is missing.
        resume: Continue an interrupted run that had the same arguments.
        overwrite: Replace an earlier run. Its model stays until the new one is complete.

    Returns:
        `output`.

    Raises:
        SgtoolError: An argument or the data is invalid, `output` is in use, or the loss diverges.
    """
    run_directory, base = RunDirectory(Path(output)), read_checkpoint(model) if model else None
    run_settings = resolve_settings(preset, settings or {}, base)
    command = _format_command(dataset, output, preset, settings or {}, model, split, only_with_images)
    device = resolve_device(device)
    is_main_process = int(os.environ.get("RANK", 0)) == 0  # torchrun sets it

    with ExitStack() as stack:
        if is_main_process:
            stack.enter_context(run_directory.acquire_lock())
            run_directory.check_usable(base.path if base else None, resume=resume, overwrite=overwrite)
        else:
            logger.setLevel(logging.ERROR)
        mixture = load_mixture(dataset, split)
        if base and run_settings.trains_detection_head:
            _require_some_images(mixture)
        base_config = base.config if base and run_settings.keep_vocabulary else None
        data = prepare_data(mixture, run_settings, only_with_images, base_config)
        provenance = _create_provenance(command, run_settings, data, base)
        _log_new_names(run_directory.path, data, base if run_settings.keep_vocabulary else None)

        # These import torch, which takes seconds; the checks above do not.
        from sgtool.training.distributed import open_process_context
        from sgtool.training.trainer import Trainer, TrainerConfig
        from sgtool.training.validation import compare_with_base

        context = stack.enter_context(
            open_process_context(device, run_settings.trackers, run_directory.last_directory)
        )
        config = TrainerConfig(run_settings, run_directory, provenance, base, resume)
        checkpoint = Trainer(config, data, context).run()
        if checkpoint:  # on the main process
            # With a new relation head, the base model's is not imported or run.
            summary = (
                compare_with_base(checkpoint, base, data, str(context.device))
                if base and run_settings.keep_relations
                else None
            )
            card = create_model_card(
                checkpoint.config,
                summary,
                [_describe_dataset(loaded) for loaded in mixture.datasets],
                _remove_private_path(model) if model else None,
                read_model_card(base.path) if base else "",
            )
            run_directory.commit(card)
            if summary:
                logger.info("%s", summary)
    return run_directory.path


def _require_some_images(mixture: Mixture) -> None:
    """Refuse data that names image files of which none is found."""
    named_images = [
        (dataset, graph) for dataset in mixture.datasets for graph in dataset.graphs if graph.image
    ]
    if named_images and not any(dataset.find_image(graph) for dataset, graph in named_images):
        dataset, graph = named_images[0]
        raise SgtoolError(
            f"{dataset.path}: none of its {len(dataset.graphs):,} image files was found, such as "
            f"{graph.image!r}, and fine-tuning the detector needs them; put them beside the annotations, or "
            "train only the relation head with the setting adapt_detector=false"
        )


def _format_command(
    dataset: StrPath | Dataset,
    output: StrPath,
    preset: str | None,
    overrides: Mapping[str, object],
    model: StrPath | None,
    split: str | None,
    only_with_images: bool,
) -> str:
    dataset_path = dataset.path if isinstance(dataset, Dataset) else dataset
    arguments = ["sgtool", "train", _remove_private_path(dataset_path), "-o", _remove_private_path(output)]
    for option, value in {
        "--preset": preset,
        "--model": model,
        "--split": split != "train" and split,
    }.items():
        if value:
            arguments += [option, _remove_private_path(value)]
    for name, override in overrides.items():
        text = ",".join(map(str, override)) if isinstance(override, list | tuple) else override
        arguments += ["--set", f"{name}={_remove_private_path(text)}"]
    if only_with_images:
        arguments.append("--only-with-images")
    return shlex.join(arguments)


def _create_provenance(
    command: str, settings: TrainingSettings, data: TrainingData, base: Checkpoint | None
) -> dict[str, object]:
    """Return the `training` section of the model's config, which `resume` also compares."""
    values = msgspec.json.decode(msgspec.json.encode(settings))
    return {
        "command": command,
        "settings": {
            name: _remove_private_path(value) if isinstance(value, str) else value
            for name, value in values.items()
        },
        "data": compute_fingerprint(data.compute_fingerprint(), base and base.fingerprint),
        "processes": int(os.environ.get("WORLD_SIZE", 1)),
    }


def _log_new_names(output_directory: Path, data: TrainingData, base: Checkpoint | None) -> None:
    new_names = []
    for kind in ("labels", "predicates"):
        base_names = set(map(normalize_label, getattr(base.config, kind))) if base else set()
        new_names += [
            name for name in getattr(data.class_names, kind) if normalize_label(name) not in base_names
        ]
    logger.info(
        "training %s; new labels and predicates: %s", output_directory, format_names(new_names) or "none"
    )


def _describe_dataset(dataset: Dataset) -> str:
    return f"dataset `{_remove_private_path(dataset.path)}`: {len(dataset.graphs):,} images"


def _remove_private_path(value: object) -> str:
    """Reduce a path that leaves the working directory to its last component, since models are shared."""
    path = Path(str(value))
    return path.name if path.is_absolute() or path.parts[:1] in (("..",), ("~",)) else str(value)

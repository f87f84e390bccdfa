"""A mixture of training datasets, each with its own annotation conventions, read from a TOML file."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from sgtool.datasets.dataset import Dataset, resolve_dataset
from sgtool.errors import SgtoolError
from sgtool.io.text_files import read_text
from sgtool.utils.files import StrPath


class DatasetConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A `[[dataset]]` table.

    Attributes:
        path: The dataset, relative to the TOML file.
        split: The split to train on. The default is `train`, or the only split.
        weight: The expected number of times that an epoch samples each image.
        exhaustive: The labels of which every instance has a box. None means all labels.
        absent: The confidence that a non-exhaustive label without a box is absent from the image.
        unrelated: Which pairs without a relation are negatives: all, those whose subject has a relation,
            or none.
        described: Whether the relations are those that a description mentions, the main one first.
    """

    path: str
    split: str | None = None
    weight: Annotated[float, msgspec.Meta(gt=0, le=100)] = 1.0
    exhaustive: list[str] | None = None
    absent: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    unrelated: Literal["all", "subjects", "none"] = "all"
    described: bool = False


class MixtureConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The TOML file. `labels` are added to the vocabulary even if no dataset has a box of them."""

    datasets: Annotated[list[DatasetConfig], msgspec.Meta(min_length=1)] = msgspec.field(name="dataset")
    labels: list[str] = []
    aliases: dict[str, str] = {}
    predicate_aliases: dict[str, str] = {}
    parents: dict[str, str] = {}


class Mixture(NamedTuple):
    """`datasets` are loaded from `config.datasets`, in the same order."""

    config: MixtureConfig
    datasets: list[Dataset]


def load_mixture(source: StrPath | Dataset, split: str | None) -> Mixture:
    """Load one dataset, or those that a `.toml` file lists.

    Raises:
        SgtoolError: The file or a dataset is invalid, or `split` is given together with a `.toml` file.
    """
    if isinstance(source, Dataset) or Path(source).suffix.lower() != ".toml":
        return Mixture(MixtureConfig([DatasetConfig("")]), [resolve_dataset(source, split, "train")])
    path = Path(source)
    if split:
        raise SgtoolError(f"{path}: names the split of each dataset itself; omit `split={split}`")
    try:
        config = msgspec.toml.decode(read_text(path), type=MixtureConfig)
    except msgspec.DecodeError as error:
        raise SgtoolError(f"{path}: {error}; docs/training.md describes this file") from None
    datasets = [resolve_dataset(path.parent / entry.path, entry.split, "train") for entry in config.datasets]
    return Mixture(config, datasets)

"""A model on disk: a directory with `config.json` and `model.safetensors`. Nothing is pickled or executed."""

import logging
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
from msgspec.structs import replace

from sgtool.errors import SgtoolError
from sgtool.io.text_files import read_text
from sgtool.models.config import FORMAT_VERSION, OWL_VIT, OWL_VIT_REVISION, ModelConfig
from sgtool.models.migrations import migrate_tensors
from sgtool.runtime.cache import compute_fingerprint
from sgtool.runtime.hub import download_files
from sgtool.utils.files import StrPath, get_bundled_model_directory, write_bytes_atomically

logger = logging.getLogger("sgtool")

CONFIG_FILENAME, WEIGHTS_FILENAME = "config.json", "model.safetensors"
LAST_DIRECTORY_NAME = "last"  # where a training run works, inside its output directory
UNFINISHED_FILENAME = "UNFINISHED"  # in that directory until the run has finished
BUNDLED_MODELS = ("default", "vrd")
StateArrays = dict[str, np.ndarray]
"""A state dict as NumPy arrays."""

_SCALE_SUFFIX = ".scale"  # the int8 tensor NAME has one float scale per row in NAME.scale
_MIN_QUANTIZED_SIZE = 16_384  # elements; smaller tensors contribute little to a file's size
_HUB_MODEL_PATTERN = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\w[\w./-]*))?", re.ASCII)
# The model card, and the copy of a transformers detector that training may have made.
_OPTIONAL_HUB_FILES = (
    "README.md",
    "detector/config.json",
    "detector/model.safetensors",
    "detector/preprocessor_config.json",
    "detector/processor_config.json",
    "detector/tokenizer.json",
    "detector/tokenizer_config.json",
    "detector/vocab.json",
    "detector/merges.txt",
)
_MODEL_CHOICES = "give 'default', 'vrd', a directory that `sgtool train` wrote, or a hub name as owner/name"


class _FormatHeader(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1)] = 1


@dataclass(frozen=True)
class Checkpoint:
    """A model's configuration and weights, in the current format.

    Attributes:
        path: The model directory.
        config: The configuration.
        tensors: The weights as stored, possibly quantized. A key's prefix names the module: "relations",
            "detector" (the detection head), "encoder" (the compact encoder), "open_vocabulary", "backbone"
            or "rcnn".
    """

    path: Path
    config: ModelConfig
    tensors: StateArrays

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the configuration and the weights."""
        return compute_fingerprint(msgspec.json.encode(self.config), self.compute_weights_fingerprint(""))

    @property
    def detector_name(self) -> str:
        """`config.detector`, with a path relative to the model directory made absolute."""
        name = self.config.detector
        return str((self.path / name).resolve()) if name.startswith(".") else name

    def compute_weights_fingerprint(self, prefix: str) -> str:
        """Return a hash of the tensors whose keys start with `prefix`."""
        return compute_fingerprint([item for item in self._checksums.items() if item[0].startswith(prefix)])

    def get_tensor(self, key: str) -> np.ndarray:
        """Return one tensor, as float32 if it is stored in int8 or float16."""
        array = self.tensors[key]
        if array.dtype == np.int8 and (scale := self.tensors.get(key + _SCALE_SUFFIX)) is not None:
            return array * scale.astype(np.float32).reshape(-1, *[1] * (array.ndim - 1))
        return array.astype(np.float32) if array.dtype == np.float16 else array

    def get_tensors(self, module_name: str) -> StateArrays:
        """Return the dequantized state dict of one module, or an empty dict if the checkpoint has none."""
        prefix, scale_keys = f"{module_name}.", {key + _SCALE_SUFFIX for key in self.tensors}
        return {
            key.removeprefix(prefix): self.get_tensor(key)
            for key in self.tensors
            if key.startswith(prefix) and key not in scale_keys
        }

    def create_damage_error(self, cause: object) -> SgtoolError:
        """Return the error that reports this model as damaged."""
        return _create_damage_error(self.path, cause)

    @cached_property
    def _checksums(self) -> dict[str, int]:
        return {key: zlib.crc32(np.ascontiguousarray(self.tensors[key]).data) for key in sorted(self.tensors)}


def resolve_model_directory(model: StrPath | None) -> Path:
    """Return the directory of a model, downloading it if it is on the hub and not cached.

    Args:
        model: A bundled model's name (None for the default), a directory, or "owner/name[@revision]".
            A `Path` is always a directory, as are "./vrd" and "owner/name" if `owner` exists locally.

    Raises:
        SgtoolError: The download failed.
    """
    if model is None or model in BUNDLED_MODELS:
        return get_bundled_model_directory(str(model or "default"))
    match = _HUB_MODEL_PATTERN.fullmatch(model) if isinstance(model, str) else None
    if match is None or Path(match["repository"]).parent.exists():
        return Path(model)
    try:
        filenames = [CONFIG_FILENAME, WEIGHTS_FILENAME]
        return download_files(
            match["repository"], filenames, match["revision"], optional_filenames=_OPTIONAL_HUB_FILES
        )
    except SgtoolError as error:
        raise SgtoolError(f"{model}: is not a directory, and the hub's {error}") from None


def read_checkpoint(model: StrPath | None = None) -> Checkpoint:
    """Read a model of any format version.

    Args:
        model: As for `resolve_model_directory`.

    Raises:
        SgtoolError: A file is missing or damaged, the format is too new, or the training is unfinished.
    """
    path = resolve_model_directory(model)
    _check_training_finished(path)
    for filename in (CONFIG_FILENAME, WEIGHTS_FILENAME):
        if not (path / filename).is_file():
            raise SgtoolError(f"{path}: has no {filename}; {_MODEL_CHOICES}")
    config, version = _read_versioned_config(path)
    checkpoint = Checkpoint(path, config, migrate_tensors(read_tensors(path / WEIGHTS_FILENAME), version))
    for key, names in (
        ("detector.queries", config.labels),
        ("aliases", config.aliases),
        ("relations.label_embeddings", config.labels),
        ("relations.predicate_embeddings", config.predicates),
    ):
        if len(checkpoint.tensors.get(key, ())) != len(names):
            raise _create_damage_error(path, f"{CONFIG_FILENAME} and {WEIGHTS_FILENAME} disagree about {key}")
    return checkpoint


def read_config(directory: Path) -> ModelConfig:
    """Read a model directory's configuration. Raises as `read_checkpoint`."""
    return _read_versioned_config(directory)[0]


def read_tensors(path: Path) -> StateArrays:
    """Read a safetensors file. Raises SgtoolError if it is damaged."""
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise _create_damage_error(path, error) from None


def write_checkpoint(checkpoint: Checkpoint) -> None:
    """Write the weights and then the configuration to `checkpoint.path`, each file atomically."""
    write_tensors(checkpoint.tensors, checkpoint.path / WEIGHTS_FILENAME)
    write_config(checkpoint.config, checkpoint.path)


def write_config(config: ModelConfig, directory: Path) -> None:
    """Write `config.json` atomically."""
    content = msgspec.json.format(msgspec.json.encode(config), indent=1)
    write_bytes_atomically(directory / CONFIG_FILENAME, content + b"\n")


def write_tensors(tensors: Mapping[str, np.ndarray], path: Path) -> None:
    """Write a safetensors file atomically."""
    contiguous = {key: np.array(array, order="C") for key, array in tensors.items()}
    write_bytes_atomically(path, safetensors.numpy.save(contiguous))


def add_prefix(module_name: str, tensors: Mapping[str, np.ndarray]) -> StateArrays:
    """Return a module's state dict under its checkpoint keys."""
    return {f"{module_name}.{key}": array for key, array in tensors.items()}


def quantize_tensors(tensors: Mapping[str, np.ndarray]) -> StateArrays:
    """Return `tensors` with each large float matrix as int8 and a scale per row, for storage."""
    quantized = dict(tensors)
    for key, array in tensors.items():
        if array.dtype.kind == "f" and array.ndim == 2 and array.size >= _MIN_QUANTIZED_SIZE:
            scale = np.abs(array).max(1).astype(np.float32).clip(min=1e-30) / np.iinfo(np.int8).max
            quantized[key] = (array / scale[:, None]).round().astype(np.int8)
            quantized[key + _SCALE_SUFFIX] = scale
    return quantized


def _check_training_finished(directory: Path) -> None:
    if (directory / UNFINISHED_FILENAME).exists():
        logger.warning("%s: is the latest epoch of an unfinished training", directory)
    elif (directory / LAST_DIRECTORY_NAME / UNFINISHED_FILENAME).exists():
        if not (directory / CONFIG_FILENAME).exists():
            raise SgtoolError(
                f"{directory}: its training is unfinished; wait for it, or repeat the train command with "
                f"--resume; the latest epoch, if any, is the model {directory / LAST_DIRECTORY_NAME}"
            )
        logger.warning(
            "%s: is the earlier model, since the training that replaces it is unfinished", directory
        )


def _read_versioned_config(directory: Path) -> tuple[ModelConfig, int]:
    """Return the configuration in the current format, and the format version of the file."""
    path = directory / CONFIG_FILENAME
    try:
        text = read_text(path)
        version = msgspec.json.decode(text, type=_FormatHeader).version
        if version > FORMAT_VERSION:
            raise SgtoolError(
                f"{directory}: has model format {version}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade sgtool"
            )
        config = msgspec.json.decode(text, type=ModelConfig)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _create_damage_error(path, error) from None
    if (config.text_encoder, config.revision) != (OWL_VIT, OWL_VIT_REVISION):
        raise SgtoolError(
            f"{directory}: requires {config.text_encoder} at revision {config.revision[:8]}; upgrade sgtool"
        )
    return replace(config, version=FORMAT_VERSION), version


def _create_damage_error(path: Path, cause: object) -> SgtoolError:
    return SgtoolError(f"{path}: is damaged ({cause}); copy the model again, or retrain it")

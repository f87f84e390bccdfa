"""The features of a frozen encoder: computed in batches, and cached on disk."""

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import get_worker_info

from sgtool.errors import SgtoolError
from sgtool.inference.features import FeatureExtractor
from sgtool.io.images import read_image
from sgtool.models.detectors import EncoderSpec
from sgtool.models.structures import ImageFeatures
from sgtool.runtime.cache import (
    compute_file_fingerprint,
    compute_fingerprint,
    get_cache_directory,
    read_entry,
    write_entry,
)
from sgtool.runtime.devices import count_cpu_cores
from sgtool.utils.parallel import map_in_threads
from sgtool.utils.progress import show_progress

# Increment it when the entry format or image decoding changes. Each encoder has its own version.
FEATURE_CACHE_VERSION = 1
FULL_PRECISION_FIELDS = ("boxes", "token_boxes")  # the others are stored as float16

_CPU_BATCH_SIZE = 16


class FeatureBatch(NamedTuple):
    """The float32 features of B images."""

    paths: Sequence[Path]
    features: ImageFeatures


class FeatureCache:
    """Maps image files to the output of a frozen encoder.

    A pickled copy, as in a DataLoader worker, has no encoder and only reads entries.

    Args:
        specs: Variants of one encoder, such as several `detail`s. An image's name selects its variant.
        device: Where the encoder runs.
    """

    def __init__(self, specs: Sequence[EncoderSpec], device: torch.device) -> None:
        self.device, self._specs = device, list(specs)
        self._variant_keys = [
            compute_fingerprint(FEATURE_CACHE_VERSION, spec.module.get_cache_key(str(device)), spec.variant)
            for spec in specs
        ]
        self._extractors: dict[int, FeatureExtractor] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_specs": [], "_extractors": {}, "_encoder": None}

    def fill(self, paths: Sequence[Path]) -> None:
        """Encode and store the images that the cache lacks."""
        missing_paths = [path for path in paths if not (get_cache_directory() / self._get_key(path)).exists()]
        for variant_index, variant_paths in self._group_by_variant(missing_paths).items():
            outputs = self._get_extractor(variant_index).extract(variant_paths)
            progress = show_progress(outputs, "encoding images", len(variant_paths))
            for path, features in zip(variant_paths, progress, strict=True):
                write_entry(self._get_key(path), _serialize_features(features))

    def read(self, path: Path) -> ImageFeatures:
        """Return one image's stored features, as CPU tensors without a batch axis. A miss is encoded.

        Raises:
            SgtoolError: The image cannot be read, or a worker process misses the cache.
        """
        key = self._get_key(path)
        if (content := read_entry(key)) is None:
            if get_worker_info() is not None:
                raise SgtoolError(
                    f"{path}: its features are not in {get_cache_directory()}, which workers read; "
                    "set SGTOOL_CACHE to a writable directory with free space, or use the setting workers=0"
                )
            (features,) = self._get_extractor(self._get_variant_index(path)).extract([path])
            write_entry(key, content := _serialize_features(features))
        return ImageFeatures(**safetensors.torch.load(content))

    def read_batch(self, paths: Sequence[Path | None]) -> ImageFeatures | None:
        """Return the result of `stack_features` for the images, on the CPU and in storage precision."""
        return stack_features([self.read(path) if path else None for path in paths])

    def iter_batches(self, paths: Sequence[Path], gpu_batch_size: int = 32) -> Iterator[FeatureBatch]:
        """Yield each image's features once, on the device, in any order.

        A CPU goes through the cache. A GPU encodes an image faster than it could read the entry.
        """
        if self.device.type == "cpu":
            self.fill(paths)
            for batch_paths in batched(paths, _CPU_BATCH_SIZE):
                features = stack_features([self.read(path) for path in batch_paths])
                yield FeatureBatch(batch_paths, convert_features(features, self.device))
        else:
            yield from self.encode_batches(paths, gpu_batch_size)

    def encode_batches(self, paths: Sequence[Path], batch_size: int) -> Iterator[FeatureBatch]:
        """Run the encoder in torch, without the cache. Threads decode the next batches meanwhile."""
        is_cuda = self.device.type == "cuda"
        path_batches = [
            batch for group in self._group_by_variant(paths).values() for batch in batched(group, batch_size)
        ]
        prepared = map_in_threads(self._preprocess_batch, path_batches, count_cpu_cores())
        for groups in show_progress(prepared, "encoding images", len(path_batches)):
            for group_paths, inputs in groups:
                with torch.no_grad(), torch.autocast("cuda", enabled=is_cuda):
                    features = self._encoder(inputs._make(tensor.to(self.device) for tensor in inputs))
                yield FeatureBatch(group_paths, convert_features(features, self.device))

    @cached_property
    def _encoder(self) -> nn.Module:
        return self._specs[0].module.build().to(self.device).eval()

    def _preprocess_batch(self, paths: Sequence[Path]) -> list[tuple[list[Path], Any]]:
        """Decode images of one variant, and stack those whose inputs have the same shapes."""
        spec, groups = self._specs[self._get_variant_index(paths[0])], dict[Any, dict[Path, Any]]()
        for path in paths:
            inputs = spec.preprocess(read_image(path, spec.image_size).pixels)
            groups.setdefault(tuple(array.shape for array in inputs), {})[path] = inputs
        return [(list(group), stack_inputs(list(group.values()))) for group in groups.values()]

    def _get_variant_index(self, path: Path) -> int:
        return zlib.crc32(path.name.encode(errors="replace")) % len(self._variant_keys)

    def _group_by_variant(self, paths: Sequence[Path]) -> dict[int, list[Path]]:
        groups: dict[int, list[Path]] = {}
        for path in paths:
            groups.setdefault(self._get_variant_index(path), []).append(path)
        return groups

    def _get_key(self, path: Path) -> str:
        return (
            f"features/{self._variant_keys[self._get_variant_index(path)]}/{compute_file_fingerprint(path)}"
        )

    def _get_extractor(self, variant_index: int) -> FeatureExtractor:
        if variant_index not in self._extractors:
            self._extractors[variant_index] = FeatureExtractor(self._specs[variant_index], str(self.device))
        return self._extractors[variant_index]


def stack_inputs(inputs: Sequence[Any]) -> Any:
    """Stack the NamedTuples of arrays that an encoder's `preprocess` returned into one of tensors."""
    return inputs[0]._make(torch.from_numpy(np.stack(arrays)) for arrays in zip(*inputs, strict=True))


def stack_features(images: Sequence[ImageFeatures | None]) -> ImageFeatures | None:
    """Pad and stack single images' features. None becomes all padding, and the result is None if all are."""
    template = next((features for features in images if features is not None), None)
    if template is None:
        return None
    padding = ImageFeatures._make(map(torch.zeros_like, template))
    return ImageFeatures._make(
        map(_stack_padded, zip(*(features or padding for features in images), strict=True))
    )


def convert_features(features: Any, device: torch.device) -> ImageFeatures:
    """Return `ImageFeatures` as float32 on `device`."""
    return ImageFeatures._make(tensor.to(device).float() for tensor in features)


def _stack_padded(tensors: Sequence[Tensor]) -> Tensor:
    if len({tensor.shape for tensor in tensors}) == 1:
        return torch.stack(list(tensors))  # one kernel, where padding needs one per tensor
    return pad_sequence(list(tensors), batch_first=True)


def _serialize_features(features: ImageFeatures) -> bytes:
    return safetensors.torch.save(
        {
            name: torch.tensor(
                array, dtype=torch.float32 if name in FULL_PRECISION_FIELDS else torch.float16
            ).contiguous()
            for name, array in features._asdict().items()
        }
    )

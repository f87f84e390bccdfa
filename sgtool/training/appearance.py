"""The sources of the image features that the relation head pools appearance from during training."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from sgtool.io.images import read_image
from sgtool.models.detectors import EncoderSpec
from sgtool.models.structures import ImageFeatures
from sgtool.training.collation import ImageLoader
from sgtool.training.feature_cache import (
    FULL_PRECISION_FIELDS,
    FeatureBatch,
    FeatureCache,
    convert_features,
    stack_features,
    stack_inputs,
)

_MAX_GPU_MEMORY_FRACTION = 0.5  # of the free memory, for resident features
_CAPACITY_SAMPLE_COUNT = 16


class AppearanceSource(nn.Module):
    """Loads features in two steps: `load_batch` in a collating worker, and then `forward` on the device."""

    load_batch: ImageLoader
    device: torch.device

    def forward(self, images: Any) -> ImageFeatures | None:
        """Map the result of `load_batch` to float32 features on the device; None if no row has an image."""
        raise NotImplementedError

    def load_features(self, paths: Sequence[Path | None]) -> Any:
        """Run both steps."""
        return self(self.load_batch(paths))

    def get_arrays(self, path: Path) -> ImageFeatures | None:
        """Return one image's features as NumPy arrays, or None if validation must compute them."""
        return ImageFeatures._make(tensor[0].cpu().numpy() for tensor in self.load_features([path]))


class CachedAppearance(AppearanceSource):
    """Reads each batch from a filled disk cache."""

    def __init__(self, cache: FeatureCache) -> None:
        super().__init__()
        self.load_batch, self.device = cache.read_batch, cache.device

    def forward(self, images: ImageFeatures | None) -> ImageFeatures | None:
        return None if images is None else convert_features(images, self.device)


class ResidentAppearance(AppearanceSource):
    """Holds all features in the device's memory, so that a batch carries only file names.

    Args:
        device: Where the features are.
        keep_class_features: Whether the head pools those. They are often larger than the tokens.
    """

    def __init__(self, device: torch.device, keep_class_features: bool) -> None:
        super().__init__()
        self.load_batch, self.device = _list_names, device
        self._keep_class_features = keep_class_features
        self._features: dict[str, ImageFeatures] = {}

    def has_capacity(self, cache: FeatureCache, paths: Sequence[Path]) -> bool:
        """Return whether the features of `paths` fit on the CUDA device, judged by a sample of them."""
        samples = list(cache.iter_batches(paths[:: len(paths) // _CAPACITY_SAMPLE_COUNT + 1]))
        byte_count = sum(tensor.nbytes for batch in samples for tensor in self._compress(batch.features))
        byte_count *= len(paths) / sum(len(batch.paths) for batch in samples)
        return byte_count < _MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(self.device)[0]

    def record(self, batches: Iterable[FeatureBatch]) -> Iterator[FeatureBatch]:
        """Store each batch while passing it on, so that one pass of the encoder also serves detection."""
        for batch in batches:
            rows = zip(*(tensor.unbind() for tensor in self._compress(batch.features)), strict=True)
            self._features.update(zip(map(str, batch.paths), map(ImageFeatures._make, rows), strict=True))
            yield batch

    def forward(self, images: Sequence[str]) -> ImageFeatures | None:
        features = stack_features([self._features[name] if name else None for name in images])
        return None if features is None else convert_features(features, self.device)

    def _compress(self, features: ImageFeatures) -> ImageFeatures:
        if not self._keep_class_features:
            features = features._replace(class_features=features.class_features[..., :0])
        return ImageFeatures._make(
            tensor if name in FULL_PRECISION_FIELDS else tensor.half()
            for name, tensor in features._asdict().items()
        )


class TrainableBackbone(AppearanceSource):
    """Runs a backbone on the pixels in every step, with gradients. Every row must have an image."""

    def __init__(self, spec: EncoderSpec, device: torch.device) -> None:
        super().__init__()
        self.backbone, self.device = spec.module.build(), device
        self.load_batch = partial(_load_pixels, spec.preprocess, spec.image_size)

    def forward(self, images: Any) -> ImageFeatures:
        return convert_features(self.backbone(images), self.device)

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode, since batches are too small to estimate normalization statistics."""
        return super().train(False)

    def get_arrays(self, path: Path) -> None:
        return None


def _list_names(paths: Sequence[Path | None]) -> list[str]:
    return [str(path or "") for path in paths]


def _load_pixels(preprocess: Any, image_size: int, paths: Sequence[Any]) -> Any:
    return stack_inputs([preprocess(read_image(path, image_size).pixels) for path in paths])

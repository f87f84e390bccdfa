"""Random training batches from images that are held in memory."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from sgtool.training.compact.augmentation import (
    DetectionBatch,
    create_mosaic,
    crop_and_flip,
    jitter_colors,
    keep_top_targets,
)

SMALL_IMAGE_SIZE, LARGE_IMAGE_SIZE = 256, 448  # pixels a side at which images are held
MAX_TARGETS = 96  # per image
# Repeat-factor sampling (Gupta et al., 2019): a label rarer than the threshold is drawn more often.
REPEAT_THRESHOLD, MAX_REPEAT_FACTOR = 0.005, 6.0
MIN_PRESENT_CONFIDENCE = 0.4
LARGE_IMAGE_WEIGHT = 2.5  # sharp images are what the detector sees at inference


class ImagePool:
    """Square images of one size with their targets.

    Args:
        samples: N images as uint8 with MAX_TARGETS targets each, on the training device or on the host.
        class_count: Number of labels.
    """

    def __init__(self, samples: DetectionBatch, class_count: int) -> None:
        self.samples, self.is_large = samples, samples.images.shape[-1] > SMALL_IMAGE_SIZE
        is_present = (samples.confidences >= MIN_PRESENT_CONFIDENCE).float()
        self.label_presence = is_present.new_zeros(len(is_present), class_count)  # [N, classes]
        self.label_presence.scatter_reduce_(1, samples.labels, is_present, "amax")
        self.weights = is_present.new_ones(len(is_present))

    def sample(self, count: int, device: torch.device) -> DetectionBatch:
        """Draw `count` images with replacement, in proportion to `weights`."""
        cumulative = self.weights.double().cumsum(0)  # multinomial would wait for the host to check its input
        points = torch.rand(count, device=cumulative.device, dtype=torch.double) * cumulative[-1]
        indices = torch.searchsorted(cumulative, points).clamp(max=len(cumulative) - 1)
        return DetectionBatch._make(field[indices].to(device) for field in self.samples)


class BatchSampler:
    """Draws augmented batches from `pools`, which are non-empty."""

    def __init__(self, pools: Sequence[ImagePool], batch_size: int, device: torch.device, seed: int) -> None:
        self.pools, self.batch_size, self.device, self.random = pools, batch_size, device, random.Random(seed)
        frequencies = torch.cat([pool.label_presence.cpu() for pool in pools]).mean(0).clamp(min=1e-6)
        repeat_factors = (REPEAT_THRESHOLD / frequencies).sqrt().clamp(1, MAX_REPEAT_FACTOR)
        for pool in pools:
            pool.weights = (pool.label_presence * repeat_factors.to(pool.weights)).amax(1).clamp(min=1)
        self.pool_weights = [float(pool.weights.sum()) for pool in pools]

    def sample_crops(self, image_size: int) -> DetectionBatch:
        """Return a batch of random crops, `image_size` pixels a side."""
        weights = [
            weight * (LARGE_IMAGE_WEIGHT if pool.is_large else 1)
            for pool, weight in zip(self.pools, self.pool_weights, strict=True)
        ]
        drawn = self.random.choices(self.pools, weights, k=self.batch_size)
        parts = [
            crop_and_flip(
                pool.sample(count, self.device), image_size, image_size, 0.3 if pool.is_large else 0.55
            )
            for pool in self.pools
            if (count := drawn.count(pool))
        ]
        return _finish_batch(DetectionBatch._make(map(torch.cat, zip(*parts, strict=True))))

    def sample_mosaics(self, image_size: int) -> DetectionBatch:
        """Return a batch of four-image mosaics, `image_size` pixels a side."""
        x, y = (round(image_size * self.random.uniform(0.35, 0.65)) for _ in range(2))
        sizes = [(height, width) for height in (y, image_size - y) for width in (x, image_size - x)]
        pools = self.random.choices(self.pools, self.pool_weights, k=len(sizes))
        tiles = [
            crop_and_flip(pool.sample(self.batch_size, self.device), height, width, 0.4)
            for pool, (height, width) in zip(pools, sizes, strict=True)
        ]
        return _finish_batch(create_mosaic(tiles, x / image_size, y / image_size))


def _finish_batch(batch: DetectionBatch) -> DetectionBatch:
    images: Tensor = jitter_colors(batch.images)
    return keep_top_targets(batch, MAX_TARGETS)._replace(images=images)

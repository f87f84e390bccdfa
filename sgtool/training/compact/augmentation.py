"""Batched augmentation on the training device: crop, flip, mosaic and color jitter."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

MIN_BOX_PIXELS = 3
MIN_VISIBLE_FRACTION = 0.25  # of a box's area, after cropping
FULL_IMAGE_PROBABILITY = 0.25
GRAYSCALE_PROBABILITY = 0.03


class DetectionBatch(NamedTuple):
    """B images with up to M target boxes each."""

    images: Tensor  # [B, 3, H, W] RGB in 0..255
    boxes: Tensor  # [B, M, 4] xyxy, normalized to the image
    labels: Tensor  # [B, M] class indices
    confidences: Tensor  # [B, M] 1 for an annotation, less for a pseudo-label, 0 for padding
    tags: Tensor  # [B, tags] 0 or 1


def crop_and_flip(batch: DetectionBatch, height: int, width: int, min_area: float) -> DetectionBatch:
    """Resample a random crop of each image, of at least `min_area` of it, to `height` × `width` pixels."""
    count = len(batch.images)
    area, aspect, use_full, flip, x, y = torch.rand(6, count, device=batch.images.device)
    side = torch.where(use_full < FULL_IMAGE_PROBABILITY, 1.0, min_area + (1 - min_area) * area).sqrt()
    aspect = ((aspect - 0.5) * 0.5).exp()
    size = torch.stack([side * aspect, side / aspect], 1).clamp(max=1)  # [B, 2]
    center = size / 2 + (1 - size) * torch.stack([x, y], 1)
    size = torch.stack([torch.where(flip < 0.5, -size[:, 0], size[:, 0]), size[:, 1]], 1)  # negative: flipped

    images = batch.images.float()
    if images.shape[2] > 1.5 * min(height, width):  # grid_sample does not antialias
        images = functional.interpolate(
            images, (height * 5 // 4, width * 5 // 4), mode="bilinear", antialias=True
        )
    transforms = torch.cat([torch.diag_embed(size), 2 * center[..., None] - 1], 2)  # [B, 2, 3]
    grid = functional.affine_grid(transforms, [count, 3, height, width], align_corners=False)
    images = functional.grid_sample(images, grid, mode="bicubic", padding_mode="border", align_corners=False)

    corners = (batch.boxes.unflatten(-1, (2, 2)) - center[:, None, None]) / size[:, None, None] + 0.5
    unclipped = torch.cat([corners.amin(2), corners.amax(2)], -1)
    boxes = unclipped.clamp(0, 1)
    extent = boxes[..., 2:] - boxes[..., :2]
    visible = extent.prod(-1) / (unclipped[..., 2:] - unclipped[..., :2]).prod(-1).clamp(min=1e-9)
    is_large = torch.minimum(extent[..., 0] * width, extent[..., 1] * height) >= MIN_BOX_PIXELS
    confidences = batch.confidences * (is_large & (visible >= MIN_VISIBLE_FRACTION))
    return batch._replace(images=images, boxes=boxes, confidences=confidences)


def create_mosaic(tiles: Sequence[DetectionBatch], x_split: float, y_split: float) -> DetectionBatch:
    """Join four batches, in reading order, at the normalized split point. The result has no valid tags."""
    rows = [torch.cat([tiles[index].images, tiles[index + 1].images], 3) for index in (0, 2)]
    boxes = []
    for index, tile in enumerate(tiles):
        left, width = (x_split, 1 - x_split) if index % 2 else (0, x_split)
        top, height = (y_split, 1 - y_split) if index // 2 else (0, y_split)
        xs, ys = left + width * tile.boxes[..., 0::2], top + height * tile.boxes[..., 1::2]
        boxes.append(torch.stack([xs, ys], -1).flatten(2))
    return DetectionBatch(
        images=torch.cat(rows, 2),
        boxes=torch.cat(boxes, 1),
        labels=torch.cat([tile.labels for tile in tiles], 1),
        confidences=torch.cat([tile.confidences for tile in tiles], 1),
        tags=tiles[0].tags,
    )


def jitter_colors(images: Tensor) -> Tensor:
    """Randomize the saturation, contrast and brightness of `images` [B, 3, H, W]."""
    brightness, contrast, saturation, use_gray = torch.rand(4, len(images), 1, 1, 1, device=images.device)
    gray = images.mean(1, keepdim=True)
    images = torch.lerp(gray, images, (0.7 + 0.6 * saturation) * (use_gray > GRAYSCALE_PROBABILITY))
    images = torch.lerp(gray.mean((2, 3), keepdim=True), images, 0.75 + 0.5 * contrast)
    return (images * (0.75 + 0.5 * brightness)).clamp(0, 255)


def keep_top_targets(batch: DetectionBatch, count: int) -> DetectionBatch:
    """Keep the `count` most confident targets of each image."""
    confidences, indices = batch.confidences.topk(count)
    boxes = batch.boxes.gather(1, indices[..., None].expand(-1, -1, 4))
    return batch._replace(boxes=boxes, labels=batch.labels.gather(1, indices), confidences=confidences)

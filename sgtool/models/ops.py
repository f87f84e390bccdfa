"""Batched tensor operations on boxes and indices. All export to ONNX with dynamic shapes."""

import torch
from torch import Tensor

from sgtool.models.structures import ImageFeatures

_MATCH_EXPONENT = 6  # a candidate with IoU 0.7 has an eighth of the weight of an exact match
_MIN_MATCH_IOU = 1e-3  # keeps the weights positive for a box that no candidate overlaps


def compute_area(boxes: Tensor) -> Tensor:
    """[..., 4] -> [...]"""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def pairwise_intersection(first: Tensor, second: Tensor) -> Tensor:
    """Return the intersection areas [..., N, M] of boxes [..., N, 4] and [..., M, 4]."""
    # One coordinate at a time: ONNX Runtime broadcasts slowly over a last axis of length 2.
    width, height = (
        torch.minimum(first[..., :, None, axis + 2], second[..., None, :, axis + 2])
        - torch.maximum(first[..., :, None, axis], second[..., None, :, axis])
        for axis in range(2)
    )
    return width.clamp(min=0) * height.clamp(min=0)


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU [..., N, M] of boxes [..., N, 4] and [..., M, 4]. It is 0 for empty boxes."""
    intersection = pairwise_intersection(first, second)
    union = compute_area(first)[..., :, None] + compute_area(second)[..., None, :] - intersection
    return intersection / union.clamp(min=1e-30)


def compute_match_weights(boxes: Tensor, features: ImageFeatures) -> Tensor:
    """Return the weight [B, N, R] of each box candidate for `boxes` [B, N, 4]. It falls steeply with IoU."""
    ious = pairwise_iou(boxes, features.boxes)
    return (ious + _MIN_MATCH_IOU) ** _MATCH_EXPONENT * features.box_mask[:, None]


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """table [B, T, F], indices [B, N] -> [B, N, F]"""
    return table.gather(1, indices[..., None].expand(-1, -1, table.shape[2]))


def one_hot(indices: Tensor, class_count: int) -> Tensor:
    """[...] -> float32 [..., class_count]. Exporting torch's `one_hot` would make the count a constant."""
    return (indices[..., None] == torch.arange(class_count, device=indices.device)).float()


def create_grid_boxes(grid_size: int, device: torch.device) -> Tensor:
    """Return the cells [grid_size², 4] of a regular grid on the unit square, row by row."""
    index = torch.arange(grid_size * grid_size, device=device)
    row, column = index // grid_size, index % grid_size
    return torch.stack([column, row, column + 1, row + 1], 1) / grid_size

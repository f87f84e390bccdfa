"""Features of box geometry and of neighboring objects. Boxes are xyxy, normalized to the image."""

import torch
from torch import Tensor, nn

from sgtool.models.ops import compute_area, pairwise_intersection

BOX_FEATURE_SIZE = 9
PAIR_FEATURE_SIZE = 21
NEIGHBOR_COUNT = 10
_MIN_BOX_SIZE = 2e-3  # keeps logarithms and ratios finite for empty boxes


def encode_box_geometry(boxes: Tensor) -> Tensor:
    """Return the corners, center, log size and log aspect ratio [..., BOX_FEATURE_SIZE] of boxes [..., 4].

    The constants here and in `encode_pair_geometry` bring each feature to about zero mean and unit variance.
    """
    log_size = _compute_size(boxes).log()
    center = (boxes[..., :2] + boxes[..., 2:]) / 2
    log_aspect_ratio = log_size[..., :1] - log_size[..., 1:]
    return torch.cat([4 * boxes - 2, 4 * center - 2, log_size + 1.5, log_aspect_ratio], -1)


def encode_pair_geometry(first: Tensor, second: Tensor) -> Tensor:
    """Return the relative position, size and overlap [..., PAIR_FEATURE_SIZE] of two boxes [..., 4]."""
    first_size, second_size = _compute_size(first), _compute_size(second)
    # The width and height of the intersection; negative for a gap.
    overlap = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    enclosing_size = first_size + second_size - overlap
    offset = (second[..., :2] + second[..., 2:] - first[..., :2] - first[..., 2:]) / 2
    intersection, first_area, second_area = (
        size[..., :1] * size[..., 1:] for size in (overlap.clamp(min=0), first_size, second_size)
    )
    ratios = torch.cat(
        [offset / first_size, offset / second_size, overlap / first_size, overlap / second_size, 4 * offset],
        -1,
    )
    return torch.cat(
        [
            ratios.sign() * (2 * ratios.abs()).log1p(),
            2 * (second - first) / torch.cat([enclosing_size] * 2, -1).clamp(min=_MIN_BOX_SIZE),
            (first_size / second_size).log(),
            (first_area / second_area).log() / 2,
            2 * intersection / first_area,
            2 * intersection / second_area,
            4 * intersection / (first_area + second_area - intersection),
            (intersection > 0).to(first.dtype),
        ],
        -1,
    )


def compute_proximity(boxes: Tensor) -> Tensor:
    """[..., N, 4] -> [..., N, N], from about 0.6 for opposite corners to 3 for a box centered in another."""
    centers, areas = (boxes[..., :2] + boxes[..., 2:]) / 2, compute_area(boxes)[..., None]
    offset_x, offset_y = (centers[..., axis, None] - centers[..., None, :, axis] for axis in range(2))
    containment = pairwise_intersection(boxes, boxes) / torch.minimum(areas, areas.mT).clamp(min=1e-9)
    return 2 + containment - (offset_x * offset_x + offset_y * offset_y).sqrt()


def select_neighbors(proximity: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Select each object's NEIGHBOR_COUNT other objects with the highest product of proximity and weight.

    Args:
        proximity: [..., N, N] from `compute_proximity`.
        weights: [..., N] in 0..1; 0 for padding.

    Returns:
        The neighbors' indices and weights, each [..., N, NEIGHBOR_COUNT]. Padding has index and weight 0.
    """
    index = torch.arange(weights.shape[-1], device=weights.device)
    weights = weights[..., None, :] * (index[:, None] != index)
    priorities, indices = nn.functional.pad(weights * proximity, (0, NEIGHBOR_COUNT)).topk(NEIGHBOR_COUNT)
    indices = indices.masked_fill(priorities <= 0, 0)
    return indices, weights.gather(-1, indices) * (priorities > 0)


def _compute_size(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=_MIN_BOX_SIZE)


class DualMasks(nn.Module):
    """DR-Net's spatial module: the two boxes as binary masks of `size`², through three convolutions."""

    def __init__(self, size: int, channels: tuple[int, int, int]) -> None:
        super().__init__()
        self.size = size
        self.convolutions = nn.Sequential(
            nn.Conv2d(2, channels[0], 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv2d(channels[0], channels[1], 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv2d(channels[1], channels[2], (size + 3) // 4),  # covers the remaining feature map
            nn.ReLU(),
            nn.Flatten(),
        )

    def forward(self, subject_boxes: Tensor, object_boxes: Tensor) -> Tensor:
        """[P, 4] twice -> [P, channels[2]]"""
        boxes = torch.stack([subject_boxes, object_boxes], 1)[..., None] * self.size  # [P, 2, 4, 1]
        cells = torch.arange(self.size, device=boxes.device)
        is_covered = ((cells + 1 > boxes[:, :, :2]) & (cells < boxes[:, :, 2:])).to(boxes.dtype)
        masks = is_covered[:, :, 1, :, None] * is_covered[:, :, 0, None, :]  # [P, 2, size, size]
        return self.convolutions(masks)


class NeighborContext(nn.Module):
    """One round of message passing from each object's neighbors."""

    def __init__(self, width: int, message_width: int = 64) -> None:
        super().__init__()
        self.receiver = nn.Linear(width, message_width)
        self.sender = nn.Linear(width, message_width, bias=False)
        self.layout = nn.Linear(PAIR_FEATURE_SIZE, message_width, bias=False)
        self.message = nn.Sequential(nn.ReLU(), nn.Linear(message_width, message_width), nn.ReLU())
        self.merge = nn.Linear(2 * message_width, width)

    def forward(self, features: Tensor, boxes: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        """Update `features` [M, width] of `boxes` [M, 4] from neighbors' `indices` and `weights` [M, K]."""
        layout = self.layout(encode_pair_geometry(boxes[:, None], boxes[indices]))
        messages = self.message(self.receiver(features)[:, None] + self.sender(features)[indices] + layout)
        messages = messages * weights[..., None]  # [M, K, message_width]
        mean = messages.sum(1) / (weights.sum(1, keepdim=True) + 1)
        return features + self.merge(torch.cat([messages.amax(1), mean], -1))

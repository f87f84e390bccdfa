"""Task-aligned assignment (Feng et al., 2021) and the detection loss, for targets with a confidence."""

import torch
from torch import Tensor
from torch.nn import functional

ANCHORS_PER_TARGET = 10
BOX_LOSS_WEIGHT = 2.5
PSEUDO_BOX_WEIGHT = 0.4  # a teacher's box edges are less exact than annotated ones
SHARED_ANCHOR_RATIO = 0.85


def compute_paired_iou(a: Tensor, b: Tensor, generalized: bool = False) -> Tensor:
    """Return the elementwise IoU [...] of broadcastable xyxy boxes [..., 4], which may be inverted."""
    overlap = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0)
    size_a, size_b = (a[..., 2:] - a[..., :2]).clamp(min=0), (b[..., 2:] - b[..., :2]).clamp(min=0)
    intersection = overlap[..., 0] * overlap[..., 1]
    union = size_a[..., 0] * size_a[..., 1] + size_b[..., 0] * size_b[..., 1] - intersection + 1e-9
    if not generalized:
        return intersection / union
    hull = (torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])).clamp(min=0)
    hull_area = torch.maximum(hull[..., 0] * hull[..., 1], union)
    return intersection / union - (hull_area - union) / hull_area


@torch.no_grad()
def assign_targets(
    logits: Tensor, boxes: Tensor, anchors: Tensor, target_boxes: Tensor, labels: Tensor, confidences: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each target's anchor indices and their soft labels, both [B, M, ANCHORS_PER_TARGET].

    The arguments are those of `compute_detection_losses`.
    """
    cell_size = 2 * anchors[0, 0]
    iou = compute_paired_iou(target_boxes[:, :, None], boxes[:, None])  # [B, M, A]
    scores = logits.mT.gather(1, labels[..., None].expand_as(iou)).float().sigmoid()
    centers = (target_boxes[..., :2] + target_boxes[..., 2:]) / 2
    half_sizes = torch.maximum((target_boxes[..., 2:] - target_boxes[..., :2]) / 2, cell_size)
    offsets = (anchors - centers[:, :, None]) / half_sizes[:, :, None]  # -1..1 inside the box
    center_prior = (-offsets.square().sum(-1)).exp() * (offsets.abs().amax(-1) <= 1)
    alignment = (scores + 1e-8).sqrt() * (iou + 1e-2) ** 6
    top_metric, indices = (alignment * center_prior).topk(ANCHORS_PER_TARGET)
    top_iou, top_alignment = iou.gather(2, indices), alignment.gather(2, indices)

    # An anchor predicts one box, so it serves several targets only where their boxes nearly coincide.
    priority = (top_iou + 1e-3) * confidences[..., None] ** 0.125 * (top_metric > 0)
    best = torch.zeros_like(iou[:, 0]).scatter_reduce(1, indices.flatten(1), priority.flatten(1), "amax")
    best = best.gather(1, indices.flatten(1)).view_as(priority)
    is_positive = (priority > 0) & (priority >= SHARED_ANCHOR_RATIO * best)
    top_iou, top_alignment = top_iou * is_positive, top_alignment * is_positive
    relative_alignment = top_alignment / top_alignment.amax(2, keepdim=True).clamp(min=1e-30)
    return indices, relative_alignment * top_iou.amax(2, keepdim=True) * confidences[..., None]


def compute_detection_losses(
    logits: Tensor, boxes: Tensor, anchors: Tensor, target_boxes: Tensor, labels: Tensor, confidences: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the classification loss and the box loss, as scalars.

    Args:
        logits: [B, A, classes] of the A anchors.
        boxes: [B, A, 4] predicted, as normalized xyxy.
        anchors: [A, 2] normalized centers.
        target_boxes: [B, M, 4] normalized xyxy.
        labels: [B, M] class indices of the targets.
        confidences: [B, M] 1 for an annotation, less for a pseudo-label, 0 for padding.
    """
    indices, soft_labels = assign_targets(logits, boxes, anchors, target_boxes, labels, confidences)
    normalizer = soft_labels.sum().clamp(min=1)

    flat_logits = logits.flatten(1).float()
    flat_indices = (indices * logits.shape[2] + labels[..., None]).flatten(1)
    targets = torch.zeros_like(flat_logits).scatter_reduce(1, flat_indices, soft_labels.flatten(1), "amax")
    class_loss = functional.binary_cross_entropy_with_logits(flat_logits, targets, reduction="sum")

    predicted = boxes.gather(1, indices.flatten(1)[..., None].expand(-1, -1, 4)).view(*indices.shape, 4)
    expected = target_boxes[:, :, None]  # [B, M, 1, 4]
    sizes = (expected[..., 2:] - expected[..., :2]).clamp(min=0.03).repeat(1, 1, 1, 2)
    edge_errors = ((predicted - expected).abs() / sizes).log1p().sum(-1)
    errors = 1 - compute_paired_iou(predicted, expected, generalized=True) + 0.25 * edge_errors
    weights = soft_labels * torch.where(confidences == 1, 1.0, PSEUDO_BOX_WEIGHT)[..., None]
    return class_loss / normalizer, BOX_LOSS_WEIGHT * (errors * weights).sum() / normalizer

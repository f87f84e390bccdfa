"""Pools the appearance of boxes from the features of one encoder pass over the image."""

import torch
from torch import Tensor

from sgtool.models.config import COMPACT, ModelConfig
from sgtool.models.ops import compute_match_weights, create_grid_boxes, pairwise_intersection
from sgtool.models.structures import ImageFeatures

# Fractions of the image size.
_UNION_MARGIN = 0.01  # DR-Net's 10 pixels, in an image of 1,000
_CONTACT_MARGIN = 0.03
_MIN_BOX_SIZE = 1e-3


def pool_objects(boxes: Tensor, features: ImageFeatures, config: ModelConfig) -> Tensor:
    """Return the appearance [B, N, appearance_size] of `boxes` [B, N, 4]."""
    backbone = config.relations.backbone
    # Each of OWL-ViT's tokens predicts a box and describes that box, not its own patch.
    by_match = backbone == "detector" or (backbone == "tokens" and config.detector != COMPACT)
    return _pool_boxes(boxes, features, config, by_match)


def pool_pairs(
    subject_boxes: Tensor, object_boxes: Tensor, features: ImageFeatures, config: ModelConfig
) -> Tensor:
    """Return the appearance [B, P, appearance_size] of pairs of boxes [B, P, 4].

    The pooled area is the enclosing box. For tokens without `union`, it is the boxes' intersection, or the
    gap between them.
    """
    backbone, union = config.relations.backbone, config.relations.union
    lower, upper = torch.minimum(subject_boxes, object_boxes), torch.maximum(subject_boxes, object_boxes)
    if backbone == "tokens" and not union:
        starts, ends = upper[..., :2], lower[..., 2:]
        corners = [
            torch.minimum(starts, ends) - _CONTACT_MARGIN,
            torch.maximum(starts, ends) + _CONTACT_MARGIN,
        ]
    else:
        corners = [lower[..., :2] - _UNION_MARGIN, upper[..., 2:] + _UNION_MARGIN]
    # The compact detector's class embeddings do not lie on its token grid.
    by_match = backbone == "detector" and (not union or config.detector == COMPACT)
    return _pool_boxes(torch.cat(corners, -1), features, config, by_match)


def _pool_boxes(boxes: Tensor, features: ImageFeatures, config: ModelConfig, by_match: bool) -> Tensor:
    """Average features per bin, weighted by how well a candidate matches it or by a token's area in it.

    The second is the exact mean that `roi_align` samples, and also holds on a panorama's uneven grid.
    """
    bin_count = config.relations.bins
    origins = boxes[:, :, None, :2]
    sizes = (boxes[:, :, None, 2:] - origins).clamp(min=_MIN_BOX_SIZE)
    unit_bins = create_grid_boxes(bin_count, boxes.device)
    bins = (torch.cat([origins] * 2, -1) + torch.cat([sizes] * 2, -1) * unit_bins).flatten(1, 2)
    if by_match:
        weights = compute_match_weights(bins, features)  # [B, N × bins², R]
    else:
        weights = (pairwise_intersection(bins, features.token_boxes) + 1e-12) * features.token_mask[:, None]
    values = features.class_features if config.relations.backbone == "detector" else features.tokens
    pooled = (weights / weights.sum(-1, keepdim=True).clamp(min=1e-30)) @ values
    return pooled.reshape(boxes.shape[0], boxes.shape[1], bin_count**2 * values.shape[2])

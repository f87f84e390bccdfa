"""Attention over the other objects and over the image's tokens, biased by the boxes' geometry."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sgtool.models.ops import compute_area, gather_rows, pairwise_intersection
from sgtool.models.relation_heads.spatial import BOX_FEATURE_SIZE, encode_box_geometry
from sgtool.models.structures import Detections, ImageFeatures

HEAD_COUNT, OBJECT_LAYER_COUNT = 4, 2
_PADDING_BIAS = -1e4
_INITIAL_BOX_BIAS = (
    4.0  # the first head attends e⁴ times more inside a box than outside it; the last, equally
)
_FULL_WEIGHT_SCORE = 0.5  # objects with a lower score attract less attention


class SceneContext(NamedTuple):
    """What `SceneAttention.refine_pairs` needs of B images with N objects and T tokens."""

    objects: Tensor  # [B, N, width]
    tokens: Tensor | None  # [B, T, 2 × width] keys and values; None without images
    token_bias: Tensor | None  # [B, 1, 1, T] masks padding
    coverage: Tensor | None  # [B, N, T] the fraction of each token inside each box


class _AttentionBlock(nn.Module):
    """Pre-norm residual attention with an additive bias. It starts as the identity."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.output, self.dropout = nn.Linear(width, width, bias=False), nn.Dropout(dropout)
        nn.init.zeros_(self.output.weight)

    def forward(self, states: Tensor, keys_and_values: Tensor, bias: Tensor) -> Tensor:
        """[B, Q, width], [B, K, 2 × width], bias [B, heads, Q, K] -> [B, Q, width]"""
        query, key, value = (
            part.unflatten(-1, (HEAD_COUNT, -1)).transpose(1, 2)
            for part in (self.query(states), *keys_and_values.chunk(2, -1))
        )
        weights = (query @ key.mT / query.shape[-1] ** 0.5 + bias).softmax(-1)
        return states + self.dropout(self.output((weights @ value).transpose(1, 2).flatten(2)))


class _ObjectLayer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.object_memory = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width))
        self.overlap_bias = nn.Parameter(_create_box_bias(2))
        self.box_bias = nn.Parameter(_create_box_bias(1))
        self.self_attention, self.cross_attention = (
            _AttentionBlock(width, dropout),
            _AttentionBlock(width, dropout),
        )
        self.mlp = _create_mlp(width, dropout)

    def forward(self, context: SceneContext, containment: Tensor, object_bias: Tensor) -> Tensor:
        """`containment` [B, N, N] is the fraction of the second box inside the first."""
        bias = object_bias + _combine_maps(self.overlap_bias, containment, containment.mT)
        objects = self.self_attention(context.objects, self.object_memory(context.objects), bias)
        if context.tokens is not None and context.token_bias is not None and context.coverage is not None:
            bias = context.token_bias + _combine_maps(self.box_bias, context.coverage)
            objects = self.cross_attention(objects, context.tokens, bias)
        return objects + self.mlp(objects)


class SceneAttention(nn.Module):
    """Refines object features with transformer decoder layers, and pair features with nearby tokens.

    Args:
        width: The size of object and pair features, a multiple of HEAD_COUNT.
        word_size: The size of a label embedding.
        token_size: The size of an image token.
        dropout: The dropout rate.
    """

    def __init__(self, width: int, word_size: int, token_size: int, dropout: float) -> None:
        super().__init__()
        self.label_projection, self.box_projection = (
            nn.Linear(word_size, width),
            nn.Linear(BOX_FEATURE_SIZE, width),
        )
        self.token_memory = nn.Sequential(
            nn.LayerNorm(token_size), nn.Dropout(dropout), nn.Linear(token_size, 2 * width)
        )
        self.layers = nn.ModuleList(_ObjectLayer(width, dropout) for _ in range(OBJECT_LAYER_COUNT))
        self.norm = nn.LayerNorm(width)
        self.pair_bias = nn.Parameter(_create_box_bias(3) * torch.tensor([1.0, 0.5, 0.5]))
        self.pair_attention, self.pair_mlp = _AttentionBlock(width, dropout), _create_mlp(width, dropout)

    def forward(
        self,
        appearance: Tensor,
        detections: Detections,
        label_embeddings: Tensor,
        features: ImageFeatures | None,
    ) -> SceneContext:
        """Encode the objects from `appearance` [B, N, width] and `label_embeddings` [C, word_size]."""
        boxes = detections.boxes
        labels = detections.label_probabilities @ self.label_projection(label_embeddings)
        objects = appearance + labels + self.box_projection(encode_box_geometry(boxes))
        context = SceneContext(objects, None, None, None)
        if features is not None:
            token_mask = features.token_mask
            context = SceneContext(
                objects,
                # An image without tokens then attends to zeros, as if `features` were None.
                tokens=self.token_memory(features.tokens) * token_mask[..., None],
                token_bias=_PADDING_BIAS * (1 - token_mask)[:, None, None],
                coverage=_compute_containment(boxes, features.token_boxes),
            )
        object_bias = 2 * (detections.scores / _FULL_WEIGHT_SCORE).clamp(1e-20, 1).log()[:, None, None]
        containment = _compute_containment(boxes, boxes)
        for layer in self.layers:
            context = context._replace(objects=layer(context, containment, object_bias))
        return context._replace(objects=self.norm(context.objects))

    def refine_pairs(self, pairs: Tensor, pair_indices: Tensor, context: SceneContext) -> Tensor:
        """[B, P, width], pair_indices [B, P, 2] -> [B, P, width]"""
        if context.tokens is not None and context.token_bias is not None and context.coverage is not None:
            subjects, objects = (
                gather_rows(context.coverage, indices) for indices in pair_indices.unbind(-1)
            )
            bias = context.token_bias + _combine_maps(self.pair_bias, subjects, objects, subjects * objects)
            pairs = self.pair_attention(pairs, context.tokens, bias)
        return pairs + self.pair_mlp(pairs)


def _create_mlp(width: int, dropout: float) -> nn.Module:
    output = nn.Linear(2 * width, width)
    nn.init.zeros_(output.weight)
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), output, nn.Dropout(dropout)
    )


def _create_box_bias(map_count: int) -> Tensor:
    """Return the initial weights [heads, map_count], from local heads to a global one."""
    return torch.linspace(_INITIAL_BOX_BIAS, 0, HEAD_COUNT)[:, None].repeat(1, map_count)


def _combine_maps(weights: Tensor, *maps: Tensor) -> Tensor:
    """[heads, len(maps)], maps [B, Q, K] -> their weighted sums [B, heads, Q, K]"""
    return (torch.stack(maps, -1) @ weights.T).permute(0, 3, 1, 2)


def _compute_containment(containers: Tensor, boxes: Tensor) -> Tensor:
    """[B, N, 4], [B, M, 4] -> [B, N, M], the fraction of each of `boxes` inside each container."""
    return pairwise_intersection(containers, boxes) / compute_area(boxes).clamp(min=1e-6)[:, None]

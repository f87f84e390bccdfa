"""The layers of the modular head. They take a batch's M = B × N objects and Q pairs as flat lists."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sgtool.models.config import RelationHeadConfig
from sgtool.models.relation_heads.spatial import (
    BOX_FEATURE_SIZE,
    PAIR_FEATURE_SIZE,
    DualMasks,
    NeighborContext,
    encode_box_geometry,
    encode_pair_geometry,
)

_OBJECT_WIDTH = 128
_FILTER_WIDTH = 128
_FILTER_DROPOUT = 0.1


class FlatObjects(NamedTuple):
    """The objects of all images of a batch."""

    boxes: Tensor  # [M, 4]
    label_probabilities: Tensor  # [M, C]
    neighbors: tuple[Tensor, Tensor] | None  # indices and weights [M, K], if the head uses context


class FlatPairs:
    """Converts between padded pairs [B, P, ...] and a flat list [Q, ...].

    Args:
        pair_indices: [B, P, 2] indices within each image.
        object_count: N.
        skip_padding: Whether to leave out the pairs (0, 0). That would synchronize a GPU with the host.

    Attributes:
        indices: [Q, 2] indices into `FlatObjects`.
    """

    def __init__(self, pair_indices: Tensor, object_count: int, skip_padding: bool) -> None:
        self._batch_size, self._pair_count = pair_indices.shape[:2]
        self._rows = pair_indices.flatten(0, 1).any(1).nonzero()[:, 0] if skip_padding else None
        self.indices = self.flatten(offset_indices(pair_indices, object_count))

    def flatten(self, padded: Tensor) -> Tensor:
        """[B, P, ...] -> [Q, ...]"""
        flat = padded.flatten(0, 1)
        return flat if self._rows is None else flat[self._rows]

    def unflatten(self, flat: Tensor) -> Tensor:
        """[Q, ...] -> [B, P, ...], with zeros for the skipped pairs."""
        if self._rows is not None:
            padded = flat.new_zeros(self._batch_size * self._pair_count, *flat.shape[1:])
            flat = padded.index_copy(0, self._rows, flat)
        return flat.unflatten(0, (self._batch_size, self._pair_count))


def offset_indices(indices: Tensor, object_count: int) -> Tensor:
    """Map object indices [B, *, *] within each image to indices into `FlatObjects`."""
    return indices + object_count * torch.arange(indices.shape[0], device=indices.device)[:, None, None]


def create_appearance_layer(appearance_size: int, width: int, dropout: float) -> nn.Module:
    """Return the layer that maps pooled features [..., appearance_size] to [..., width]."""
    return nn.Sequential(
        nn.LayerNorm(appearance_size), nn.Dropout(dropout), nn.Linear(appearance_size, width), nn.SiLU()
    )


class PairEncoder(nn.Module):
    """The first layer over label embeddings, box geometry and context. Most of it runs once per object."""

    def __init__(self, input_features: Collection[str], word_size: int, width: int, dropout: float) -> None:
        super().__init__()
        self.words = nn.Linear(word_size, _OBJECT_WIDTH) if "words" in input_features else None
        self.box = nn.Linear(BOX_FEATURE_SIZE, _OBJECT_WIDTH) if "geometry" in input_features else None
        self.layout = nn.Linear(PAIR_FEATURE_SIZE, width) if "geometry" in input_features else None
        self.context = NeighborContext(_OBJECT_WIDTH) if "context" in input_features else None
        self.dropout = nn.Dropout(dropout / 2)
        self.subject = nn.Linear(_OBJECT_WIDTH, width)
        self.object = nn.Linear(_OBJECT_WIDTH, width)

    def forward(self, objects: FlatObjects, label_embeddings: Tensor, pair_indices: Tensor) -> Tensor:
        """label_embeddings [C, word_size], pair_indices [Q, 2] -> [Q, width]"""
        boxes = objects.boxes
        features = boxes.new_zeros(boxes.shape[0], _OBJECT_WIDTH)
        if self.words is not None:
            features = features + objects.label_probabilities @ self.words(label_embeddings)
        if self.box is not None:
            features = features + self.box(encode_box_geometry(boxes))
        if self.context is not None and objects.neighbors is not None:
            features = self.context(features, boxes, *objects.neighbors)
        features = self.dropout(features)

        subject_indices, object_indices = pair_indices.unbind(1)
        encoded = self.subject(features)[subject_indices] + self.object(features)[object_indices]
        if self.layout is not None:
            encoded = encoded + self.layout(
                encode_pair_geometry(boxes[subject_indices], boxes[object_indices])
            )
        return encoded


class PairFilter(nn.Module):
    """Predicts the logit [Q] that a pair is related, from labels and boxes alone."""

    def __init__(self, word_size: int, use_context: bool) -> None:
        super().__init__()
        input_features = ("words", "geometry", "context") if use_context else ("words", "geometry")
        self.encoder = PairEncoder(input_features, word_size, _FILTER_WIDTH, _FILTER_DROPOUT)
        self.head = nn.Sequential(
            nn.SiLU(), nn.Linear(_FILTER_WIDTH, _FILTER_WIDTH), nn.SiLU(), nn.Linear(_FILTER_WIDTH, 1)
        )

    def forward(self, objects: FlatObjects, label_embeddings: Tensor, pair_indices: Tensor) -> Tensor:
        return self.head(self.encoder(objects, label_embeddings, pair_indices))[:, 0]


class FrequencyFilter(nn.Module):
    """Looks up the log odds [Q] that the training set relates a pair's labels."""

    log_odds: Tensor  # [C, C]

    def __init__(self, label_count: int) -> None:
        super().__init__()
        self.register_buffer("log_odds", torch.zeros(label_count, label_count))

    def forward(self, objects: FlatObjects, label_embeddings: Tensor, pair_indices: Tensor) -> Tensor:
        labels = objects.label_probabilities.argmax(-1)
        return self.log_odds[labels[pair_indices[:, 0]], labels[pair_indices[:, 1]]]


class PairFeatures(nn.Module):
    """Two fully connected layers over all input features of a pair: DR-Net's x_r, or with fusion SFL's."""

    def __init__(self, config: RelationHeadConfig, word_size: int, appearance_size: int) -> None:
        super().__init__()
        width = config.width
        self.encoder = PairEncoder(config.cues, word_size, width, config.dropout)
        self.masks = self.appearance = self.input_fusion = None
        if "masks" in config.cues:
            self.masks = DualMasks(config.mask_size, config.mask_channels)
            self.mask_projection = nn.Linear(config.mask_channels[2], width)
        if "appearance" in config.cues:
            self.appearance = nn.Sequential(
                create_appearance_layer(appearance_size, width, config.dropout), nn.Linear(width, width)
            )
        if config.fusion:
            self.input_fusion = nn.Linear(2 * width, width)
            self.output_fusion = nn.Linear(2 * width, width)
        self.hidden = nn.Sequential(nn.SiLU(), nn.Dropout(config.dropout), nn.Linear(width, width))
        self.activation = nn.Sequential(nn.SiLU(), nn.Dropout(config.dropout))

    def forward(
        self,
        objects: FlatObjects,
        label_embeddings: Tensor,
        pair_indices: Tensor,
        object_appearance: Tensor,
        pair_appearance: Tensor | None,
    ) -> Tensor:
        """object_appearance [M, width], pair_appearance [Q, appearance_size] -> [Q, width]"""
        # A sum of projections equals one layer over the concatenated features.
        features = self.encoder(objects, label_embeddings, pair_indices)
        if self.masks is not None:
            masks = self.masks(objects.boxes[pair_indices[:, 0]], objects.boxes[pair_indices[:, 1]])
            features = features + self.mask_projection(masks)
        if self.appearance is not None:
            features = features + self.appearance(pair_appearance)
        if self.input_fusion is None:
            return self.activation(self.hidden(features))
        endpoints = object_appearance[pair_indices].flatten(1)  # [Q, 2 × width]
        hidden = self.hidden(features + self.input_fusion(endpoints))
        return self.activation(hidden + self.output_fusion(endpoints))

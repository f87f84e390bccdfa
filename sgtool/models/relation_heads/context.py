"""The structure that the Motifs and Transformer heads share: object context, labels, edge context, pairs."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgtool.models.config import ModelConfig
from sgtool.models.ops import gather_rows
from sgtool.models.relation_heads.base import RelationHead, RelationOutput
from sgtool.models.relation_heads.dependencies import MASKED_LOGIT, FrequencyPrior
from sgtool.models.relation_heads.pair_layers import (
    FlatObjects,
    FlatPairs,
    PairFilter,
    create_appearance_layer,
)
from sgtool.models.relation_heads.spatial import BOX_FEATURE_SIZE, DualMasks, encode_box_geometry
from sgtool.models.structures import Detections, ImageFeatures

LABEL_EMBEDDING_SIZE, POSITION_EMBEDDING_SIZE = 200, 128


class ContextRelationHead(RelationHead):
    """Encodes all objects of an image jointly, twice: to classify them, and then to classify their pairs.

    It reads `width`, `dropout`, `mask_size`, `mask_channels` and `pair_filter` from the config. In place of
    the published models' background predicate, a pair filter scores whether a pair is related.

    Attributes:
        visual_size: The length of an object's appearance embedding; 0 without a backbone.
        object_input_size: The length of the input of `encode_objects`.
    """

    predicts_object_logits = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        head_config, width = config.relations, config.relations.width
        self.visual_size = width if config.appearance_size else 0
        self.object_input_size = self.visual_size + LABEL_EMBEDDING_SIZE + POSITION_EMBEDDING_SIZE
        self.object_visual = self.union_visual = None
        if config.appearance_size:
            self.object_visual = create_appearance_layer(config.appearance_size, width, head_config.dropout)
            self.union_visual = create_appearance_layer(config.appearance_size, width, head_config.dropout)
        self.union_masks = DualMasks(head_config.mask_size, head_config.mask_channels)
        self.mask_projection = nn.Linear(head_config.mask_channels[2], width)
        nn.init.ones_(self.mask_projection.bias)  # the union feature is a factor, which starts neutral
        self.input_labels = nn.Linear(config.word_size, LABEL_EMBEDDING_SIZE)
        self.decoded_labels = nn.Linear(config.word_size, LABEL_EMBEDDING_SIZE)
        self.position = nn.Sequential(nn.Linear(BOX_FEATURE_SIZE, POSITION_EMBEDDING_SIZE), nn.ReLU())
        self.subject_projection, self.object_projection = nn.Linear(width, width), nn.Linear(width, width)
        self.frequency = FrequencyPrior(len(config.labels), len(config.predicates))
        self.pair_filter = None if head_config.pair_filter == "none" else PairFilter(config.word_size, False)

    def encode_objects(self, inputs: Tensor, detections: Detections) -> Tensor:
        """Return the object context: [B, N, object_input_size] -> [B, N, width]."""
        raise NotImplementedError

    def decode_labels(self, context: Tensor, prior_logits: Tensor, detections: Detections) -> Tensor:
        """Return label logits [B, N, C] from `context` [B, N, width], with `prior_logits` added."""
        raise NotImplementedError

    def encode_edges(self, context: Tensor, labels: Tensor, visual: Tensor, detections: Detections) -> Tensor:
        """Return the edge context [B, N, width], from the object context, labels and appearance."""
        raise NotImplementedError

    def classify_predicates(self, subjects: Tensor, objects: Tensor, union: Tensor) -> Tensor:
        """Return predicate logits [B, P, W] from three inputs [B, P, width]."""
        raise NotImplementedError

    def forward(
        self, detections: Detections, features: ImageFeatures | None, pair_indices: Tensor
    ) -> RelationOutput:
        """See `RelationHead.forward`."""
        probabilities, word_embeddings = detections.label_probabilities, self.get_word_embeddings()
        visual = self.pool_objects(detections, features)
        if self.object_visual is not None:
            visual = self.object_visual(visual)
        position = self.position(encode_box_geometry(detections.boxes))
        inputs = torch.cat([visual, probabilities @ self.input_labels(word_embeddings), position], -1)
        context = self.encode_objects(inputs, detections)

        object_logits = probabilities.clamp(min=1e-30).log().masked_fill(probabilities == 0, MASKED_LOGIT)
        if self.config.relations.classifies_objects:
            object_logits = self.decode_labels(context, object_logits, detections)
        labels = object_logits.argmax(-1)  # [B, N]
        edges = self.encode_edges(context, self.decoded_labels(word_embeddings)[labels], visual, detections)

        subject_indices, object_indices = pair_indices.unbind(-1)
        logits = self.classify_predicates(
            gather_rows(self.subject_projection(edges), subject_indices),
            gather_rows(self.object_projection(edges), object_indices),
            self._encode_unions(detections, features, pair_indices),
        )
        bias = self.frequency.log_frequency[
            labels.gather(1, subject_indices), labels.gather(1, object_indices)
        ]
        return RelationOutput(logits + bias, object_logits)

    def score_pairs(
        self, detections: Detections, features: ImageFeatures | None, pair_indices: Tensor
    ) -> Tensor:
        """Run the pair filter on the input labels and boxes."""
        if self.pair_filter is None:
            return super().score_pairs(detections, features, pair_indices)
        objects = FlatObjects(
            detections.boxes.flatten(0, 1), detections.label_probabilities.flatten(0, 1), None
        )
        pairs = self._flatten_pairs(detections, pair_indices)
        return pairs.unflatten(self.pair_filter(objects, self.get_word_embeddings(), pairs.indices))

    def get_word_embeddings(self) -> Tensor:
        """Return the labels' word embeddings [C, word_size], with elements of about unit variance."""
        return normalize(self.label_embeddings) * self.label_embeddings.shape[1] ** 0.5

    def _encode_unions(
        self, detections: Detections, features: ImageFeatures | None, pair_indices: Tensor
    ) -> Tensor:
        """Return [B, P, width]: the masks of the two boxes, plus the appearance of their union."""
        pairs, boxes = self._flatten_pairs(detections, pair_indices), detections.boxes.flatten(0, 1)
        unions = self.mask_projection(
            self.union_masks(boxes[pairs.indices[:, 0]], boxes[pairs.indices[:, 1]])
        )
        if self.union_visual is not None:
            unions = unions + self.union_visual(
                pairs.flatten(self.pool_pairs(detections, features, pair_indices))
            )
        return pairs.unflatten(unions)

    def _flatten_pairs(self, detections: Detections, pair_indices: Tensor) -> FlatPairs:
        return FlatPairs(pair_indices, detections.scores.shape[1], self.training and pair_indices.is_cpu)

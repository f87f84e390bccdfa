"""The interface of a relation head, which training and inference share."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sgtool.errors import SgtoolError
from sgtool.models.config import ModelConfig
from sgtool.models.ops import gather_rows
from sgtool.models.relation_heads.appearance import pool_objects, pool_pairs
from sgtool.models.relation_heads.calibration import Calibration
from sgtool.models.relation_heads.dependencies import MASKED_LOGIT, Triplet
from sgtool.models.structures import Detections, ImageFeatures


class RelationOutput(NamedTuple):
    """A head's logits for B images with N objects and P pairs. Only `predicate_logits` is required."""

    predicate_logits: Tensor  # [B, P, W]
    object_logits: Tensor | None = None  # [B, N, C] including the evidence of the input label probabilities
    pair_object_logits: Tensor | None = None  # [B, P, 2, C] the subject's and object's, given the pair
    attribute_logits: Tensor | None = None  # [B, N, attributes]
    salience_logits: Tensor | None = None  # [B, P, 2] a description mentions the pair; mentions it first
    pair_embeddings: Tensor | None = None  # [B, P, width] the input of `calibration`
    appearance_logits: Tensor | None = None  # [B, N, C] from appearance alone, for training
    unary_logits: Triplet | None = None  # [B, P, *] before the dependency model, for training


class RelationHead(nn.Module):
    """Classifies pairs of objects. A subclass implements `forward`, and may override `score_pairs`.

    Args:
        config: The model's configuration, with C `labels` and W `predicates`.

    Attributes:
        label_embeddings: [C, word_size] word embeddings, which training fills in.
        predicate_embeddings: [W, word_size]
        calibration: Maps the outputs to calibrated scores. If None, a score is a product of probabilities.
        predicts_object_logits: Whether `forward` returns `object_logits` that can label unlabeled boxes.
            If false, the detector labels them.
    """

    label_embeddings: Tensor
    predicate_embeddings: Tensor
    predicts_object_logits = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.calibration: Calibration | None = None
        self.register_buffer("label_embeddings", torch.zeros(len(config.labels), config.word_size))
        self.register_buffer("predicate_embeddings", torch.zeros(len(config.predicates), config.word_size))

    def forward(
        self, detections: Detections, features: ImageFeatures | None, pair_indices: Tensor
    ) -> Tensor | RelationOutput:
        """Return the predicate logits of each pair, given that the pair is related.

        Args:
            detections: B images' N objects. Padding has score 0 and must not affect other objects.
            features: The images' features, or None if the model has no `backbone` or there are no images.
            pair_indices: int64 [B, P, 2] subject and object. Outputs for padding pairs are ignored.

        Returns:
            Logits [B, P, W], or a `RelationOutput` that holds them.
        """
        raise NotImplementedError

    def score_pairs(
        self, detections: Detections, features: ImageFeatures | None, pair_indices: Tensor
    ) -> Tensor:
        """Return the logit [B, P] that each pair is related at all. The default accepts every pair.

        This runs on many more pairs than `forward`, so it should be cheap. Arguments are as for `forward`.
        """
        return detections.scores.new_full(pair_indices.shape[:2], -MASKED_LOGIT)

    def classify_pairs(
        self,
        detections: Detections,
        features: ImageFeatures | None,
        pair_indices: Tensor,
        predicate_embeddings: Tensor | None = None,
    ) -> RelationOutput:
        """Call `forward` and validate its result.

        Args:
            detections: As for `forward`, like `features` and `pair_indices`.
            predicate_embeddings: [W', word_size] to score in place of the head's own. Only a model with
                `any_predicate` gets them, as a fourth argument of `forward`.

        Raises:
            SgtoolError: An output has the wrong type or shape.
        """
        extra_arguments = () if predicate_embeddings is None else (predicate_embeddings,)
        output = self(detections, features, pair_indices, *extra_arguments)
        if not isinstance(output, RelationOutput):
            output = RelationOutput(output)

        pair_shape, object_shape = pair_indices.shape[:2], detections.scores.shape
        label_count = len(self.config.labels)
        predicates = self.predicate_embeddings if predicate_embeddings is None else predicate_embeddings
        self.check_shape("predicate_logits", output.predicate_logits, (*pair_shape, predicates.shape[0]))
        for field, expected_shape in {
            "object_logits": (*object_shape, label_count),
            "pair_object_logits": (*pair_shape, 2, label_count),
            "attribute_logits": (*object_shape, len(self.config.attributes)),
            "salience_logits": (*pair_shape, 2),
            "appearance_logits": (*object_shape, label_count),
        }.items():
            if (logits := getattr(output, field)) is not None:
                self.check_shape(field, logits, expected_shape)
        return output

    def check_shape(self, name: str, output: object, expected_shape: tuple[int, ...]) -> None:
        """Raise SgtoolError unless `output` is a tensor of `expected_shape`."""
        if isinstance(output, Tensor) and output.shape == expected_shape:
            return
        actual = f"shape {list(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        raise SgtoolError(
            f"{type(self).__name__}: expected {name} of shape {list(expected_shape)}, got {actual}"
        )

    def pool_objects(self, detections: Detections, features: ImageFeatures | None) -> Tensor:
        """Return each object's appearance [B, N, appearance_size]; zeros without `features`."""
        if features is None:
            return detections.boxes.new_zeros(*detections.scores.shape, self.config.appearance_size)
        return pool_objects(detections.boxes, features, self.config)

    def pool_pairs(
        self, detections: Detections, features: ImageFeatures | None, pair_indices: Tensor
    ) -> Tensor:
        """Return each pair's appearance [B, P, appearance_size]; zeros without `features`."""
        if features is None:
            return detections.boxes.new_zeros(*pair_indices.shape[:2], self.config.appearance_size)
        subject_boxes = gather_rows(detections.boxes, pair_indices[..., 0])
        object_boxes = gather_rows(detections.boxes, pair_indices[..., 1])
        return pool_pairs(subject_boxes, object_boxes, features, self.config)

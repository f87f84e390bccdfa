"""A detection head on OWL-ViT that is trained on many images."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sgtool.models.config import TEXT_EMBEDDING_SIZE
from sgtool.models.detectors.canvas import TOKEN_SIZE
from sgtool.models.detectors.heads import PADDING_LOGIT, DetectionHead, apply_box_deltas, compute_text_logits
from sgtool.models.structures import ImageFeatures, LabelQueries

# With zero weights, a logit is
#     _TEXT_GAIN × (text logit + _TEXT_OFFSET) + _MARGIN_GAIN × margin + _OBJECTNESS_OFFSET.
_TEXT_GAIN, _TEXT_OFFSET, _MARGIN_GAIN, _OBJECTNESS_OFFSET = 1.5, 2.0, 0.5, -1.0
_RESIDUAL_SCALE = 0.25  # of the predicted gains and box deltas
_TEACHER_THRESHOLD, _TEACHER_RANGE = 1.0, 2.0  # standard deviations of the teacher's score
_DROPOUT = 0.1


class TrainedHead(DetectionHead):
    """A hidden layer on the patch tokens that corrects OWL-ViT's text logits and boxes.

    Any label is scored from its text logit, its margin to the best competitor label, and an objectness. A
    known label adds its own weights and an image-level score distilled from a teacher. An unknown label
    interpolates those from similar known ones.

    Args:
        label_count: C.
        competitor_count: The number of labels that the margin is measured against.
        token_size: F.
        width: The hidden size.
    """

    nms_candidate_count = 400
    min_requested_score = 0.05  # the last instances of a crowd score low

    queries: Tensor  # [C, 512] text embeddings of the labels
    competitors: Tensor  # [competitors, 512]
    teacher_weight: Tensor  # [C, descriptor size]
    teacher_bias: Tensor  # [C]

    def __init__(
        self, label_count: int, competitor_count: int, token_size: int = TOKEN_SIZE, width: int = 256
    ) -> None:
        super().__init__()
        self.register_buffer("queries", torch.zeros(label_count, TEXT_EMBEDDING_SIZE))
        self.register_buffer("competitors", torch.zeros(competitor_count, TEXT_EMBEDDING_SIZE))
        self.register_buffer("teacher_weight", torch.zeros(label_count, 2 * token_size + competitor_count))
        self.register_buffer("teacher_bias", torch.zeros(label_count))
        self.hidden = nn.Sequential(
            nn.LayerNorm(token_size), nn.Linear(token_size, width), nn.SiLU(), nn.Dropout(_DROPOUT)
        )
        self.class_agnostic = nn.Linear(width, 3 + 4)  # objectness, text gain, margin gain, box deltas
        self.per_class = nn.Linear(width, label_count)
        self.per_class_gain = nn.Parameter(torch.zeros(label_count))
        self.teacher_gain = nn.Parameter(torch.ones(2))  # below and above the threshold
        for parameter in (*self.class_agnostic.parameters(), *self.per_class.parameters()):
            nn.init.zeros_(parameter)

    def compute_image_descriptor(self, features: ImageFeatures, competitor_logits: Tensor) -> Tensor:
        """Return the input [B, 2F + competitors] of the teacher layer, from logits [B, R, competitors]."""
        competitor_logits = competitor_logits.masked_fill(features.box_mask[..., None] == 0, PADDING_LOGIT)
        attention = competitor_logits.amax(2).softmax(1)[:, None]  # [B, 1, R]
        return torch.cat(
            [features.summary, (attention @ features.tokens)[:, 0], competitor_logits.amax(1)], -1
        )

    def compute_logits(self, features: ImageFeatures, queries: LabelQueries) -> tuple[Tensor, Tensor]:
        text_logits = compute_text_logits(features, queries.embeddings)  # [B, R, A]
        if queries.alias_embeddings is not None and queries.alias_labels is not None:
            alias_logits = compute_text_logits(features, queries.alias_embeddings)  # [B, R, S]
            columns = queries.alias_labels.expand_as(alias_logits)
            text_logits = text_logits.scatter_reduce(2, columns, alias_logits, "amax")
        competitor_logits = compute_text_logits(features, self.competitors)
        margin = (text_logits - competitor_logits.amax(2, keepdim=True)).clamp(max=0)
        centered_logits = text_logits + _TEXT_OFFSET

        hidden = self.hidden(features.tokens)  # [B, R, width]
        objectness, text_gain, margin_gain, box_deltas = self.class_agnostic(hidden).split([1, 1, 1, 4], -1)
        agnostic_logits = (
            (_TEXT_GAIN + _RESIDUAL_SCALE * text_gain) * centered_logits
            + (_MARGIN_GAIN + _RESIDUAL_SCALE * margin_gain) * margin
            + (objectness + _OBJECTNESS_OFFSET)
        )

        class_weights = queries.label_distribution * queries.familiarity[:, None]  # [A, C]
        class_logits = functional.linear(hidden, class_weights @ self.per_class.weight)
        class_logits = class_logits + (class_weights @ self.per_class_gain) * centered_logits
        image_logits = (
            self._compute_teacher_logits(features, competitor_logits) + self.per_class.bias
        )  # [B, C]
        logits = agnostic_logits + class_logits + (image_logits @ class_weights.T)[:, None]
        return logits, apply_box_deltas(features.boxes, _RESIDUAL_SCALE * box_deltas)

    def _compute_teacher_logits(self, features: ImageFeatures, competitor_logits: Tensor) -> Tensor:
        descriptor = self.compute_image_descriptor(features, competitor_logits)
        scores = functional.linear(descriptor, self.teacher_weight, self.teacher_bias) - _TEACHER_THRESHOLD
        low_gain, high_gain = self.teacher_gain
        return low_gain * scores.clamp(-_TEACHER_RANGE, 0.0) + high_gain * scores.clamp(0.0, _TEACHER_RANGE)

"""A detection head that adapts an open-vocabulary encoder to a dataset from few images, or none."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sgtool.models.config import TEXT_EMBEDDING_SIZE
from sgtool.models.detectors.heads import (
    PADDING_LOGIT,
    SAME_OBJECT_IOU,
    DetectionHead,
    apply_box_deltas,
    compute_text_logits,
    nms,
)
from sgtool.models.ops import compute_area, gather_rows, pairwise_intersection, pairwise_iou
from sgtool.models.structures import ImageFeatures, LabeledBoxes, LabelQueries

LOGIT_SCALE = 2.0  # OWL-ViT's logits are underconfident by about this factor
DEFAULT_BIAS = 4.0  # for a class of which only the name is known
PROPOSAL_FEATURE_COUNT = 11
_MIN_REQUESTED_BIAS = DEFAULT_BIAS - 1
_FALLBACK_BIAS = 1.5  # gives a lower bound on the logit of a class that the dataset rarely annotates
_SYNONYM_WEIGHT = 0.5
_MIN_BOX_SIZE = 5e-3


class Proposals(NamedTuple):
    """The N boxes that survive non-maximum suppression, with the inputs of the rescoring regression."""

    objects: LabeledBoxes  # with logits as scores
    features: Tensor  # [B, N, PROPOSAL_FEATURE_COUNT]
    embeddings: Tensor  # [B, N, D + 1] unit vectors with a final 1


class AdaptedHead(DetectionHead):
    """Adds a bias per class to the text logits, and rescores the proposals with a logistic regression.

    The bias makes classes comparable. The regression learns which instances a dataset annotates.

    Args:
        label_count: C.
        embedding_size: D, the size of a text embedding.
    """

    queries: Tensor  # [C, D] text embeddings of the labels
    bias: Tensor  # [C]
    box_mean: Tensor  # [C, 4] of `encode_box_shape`
    box_precision: Tensor  # [C, 4, 4] its inverse covariance
    cooccurrence: Tensor  # [C, C] log p(second | first) / p(second)
    box_shift: Tensor  # [C, 4] deltas to the annotators' box edges
    feature_weights: Tensor  # [PROPOSAL_FEATURE_COUNT]
    embedding_weights: Tensor  # [C, D + 1]

    def __init__(self, label_count: int, embedding_size: int = TEXT_EMBEDDING_SIZE) -> None:
        super().__init__()
        self.register_buffer("queries", torch.zeros(label_count, embedding_size))
        self.register_buffer("bias", torch.full((label_count,), DEFAULT_BIAS))
        self.register_buffer("box_mean", torch.zeros(label_count, 4))
        self.register_buffer("box_precision", torch.zeros(label_count, 4, 4))
        self.register_buffer("cooccurrence", torch.zeros(label_count, label_count))
        self.register_buffer("box_shift", torch.zeros(label_count, 4))
        self.register_buffer("feature_weights", torch.zeros(PROPOSAL_FEATURE_COUNT))
        self.register_buffer("embedding_weights", torch.zeros(label_count, embedding_size + 1))

    def compute_biases(self, queries: LabelQueries) -> Tensor:
        """Return each query's bias [A]."""
        biases = queries.label_distribution @ self.bias
        return torch.where(queries.is_requested > 0, biases.clamp(min=_MIN_REQUESTED_BIAS), biases)

    def compute_logits(self, features: ImageFeatures, queries: LabelQueries) -> tuple[Tensor, Tensor]:
        # OWL-ViT responds weakly to "worker" and well to "person", so a query is mixed with its synonyms.
        distribution = queries.label_distribution
        synonyms = distribution.amax(1, keepdim=True) * (distribution @ self.queries)
        embeddings = functional.normalize(queries.embeddings + _SYNONYM_WEIGHT * synonyms)
        return LOGIT_SCALE * compute_text_logits(features, embeddings) + self.compute_biases(
            queries
        ), features.boxes

    def detect(self, features: ImageFeatures, queries: LabelQueries) -> LabeledBoxes:
        (boxes, labels, logits), proposal_features, embeddings = self.propose(features, queries)
        embedding_logits = (embeddings * (queries.label_distribution @ self.embedding_weights)[labels]).sum(
            -1
        )
        rescored_logits = logits + proposal_features @ self.feature_weights + embedding_logits
        # An object that the encoder clearly responds to is kept, even if the dataset would not annotate it.
        fallback_biases = torch.where(queries.is_requested > 0, DEFAULT_BIAS, _FALLBACK_BIAS)
        min_logits = logits + (fallback_biases - self.compute_biases(queries))[labels]
        scores = torch.maximum(rescored_logits, min_logits).sigmoid() * (logits > PADDING_LOGIT)
        box_deltas = (queries.label_distribution @ self.box_shift)[labels]
        return LabeledBoxes(apply_box_deltas(boxes, box_deltas), labels, scores)

    def propose(self, features: ImageFeatures, queries: LabelQueries) -> Proposals:
        """Run non-maximum suppression, and compute the features by which `detect` rescores its result."""
        all_logits = self.compute_logits(features, queries)[0]
        all_logits = all_logits.masked_fill(features.box_mask[..., None] == 0, PADDING_LOGIT)  # [B, R, A]
        indices, labels, logits = nms(all_logits, features.boxes, features.box_mask, self.nms_candidate_count)
        proposals = LabeledBoxes(gather_rows(features.boxes, indices), labels, logits)

        box_logits = gather_rows(all_logits, indices)  # [B, N, A]
        unbiased_logits = (box_logits - self.compute_biases(queries)) / LOGIT_SCALE
        shapes = encode_box_shape(proposals.boxes)
        # No feature rewards being the best in its image: that would invent objects where there are none.
        proposal_features = [
            torch.ones_like(logits),
            logits,
            unbiased_logits.gather(2, labels[..., None])[..., 0] - unbiased_logits.amax(2),
            logits - box_logits.amax(2),
            shapes[..., 2:].sum(-1),  # log area
            self._compute_shape_distance(shapes, labels, queries),
            self._compute_cooccurrence(all_logits, labels, queries),
            *_compute_competition_features(proposals),
            _compute_log_support(proposals, all_logits, features.boxes),
        ]
        embeddings = functional.normalize(gather_rows(features.class_features, indices)[..., :-1], dim=-1)
        return Proposals(
            proposals, torch.stack(proposal_features, -1), functional.pad(embeddings, (0, 1), value=1.0)
        )

    def _compute_shape_distance(self, shapes: Tensor, labels: Tensor, queries: LabelQueries) -> Tensor:
        """Return the Mahalanobis distance [B, N] of each box from those of its class."""
        offsets = (shapes - (queries.label_distribution @ self.box_mean)[labels])[..., None]  # [B, N, 4, 1]
        precision = (queries.label_distribution @ self.box_precision.flatten(1))[labels].unflatten(-1, (4, 4))
        return (offsets * (precision @ offsets)).sum((2, 3)).clamp(min=0).sqrt()

    def _compute_cooccurrence(self, all_logits: Tensor, labels: Tensor, queries: LabelQueries) -> Tensor:
        """Return the mean log co-occurrence ratio [B, N] of each label with the labels in its image."""
        presence, distribution = all_logits.amax(1).sigmoid(), queries.label_distribution  # [B, A], [A, C]
        ratios = (presence @ distribution @ self.cooccurrence @ distribution.T).gather(1, labels)
        return ratios / presence.sum(1, keepdim=True).clamp(min=1e-20)


def _compute_competition_features(proposals: LabeledBoxes) -> tuple[Tensor, Tensor, Tensor]:
    """Return [B, N] each: the count of better same-label proposals, containment in one, IoU with others."""
    boxes, labels, logits = proposals
    probabilities = logits.sigmoid()[:, None]
    has_same_label, ious = labels[:, :, None] == labels[:, None], pairwise_iou(boxes, boxes)  # [B, N, N]
    better_weights = has_same_label.float().tril(-1) * probabilities
    return (
        better_weights.sum(2).log1p(),
        (better_weights * pairwise_intersection(boxes, boxes)).amax(2) / compute_area(boxes).clamp(min=1e-6),
        (ious * (ious > SAME_OBJECT_IOU) * ~has_same_label * probabilities).amax(2),
    )


def _compute_log_support(proposals: LabeledBoxes, all_logits: Tensor, all_boxes: Tensor) -> Tensor:
    """Return [B, N], the log of the weighted count of candidates with a proposal's box and label."""
    logit_gaps = gather_rows(all_logits.mT, proposals.labels) - proposals.scores[..., None]  # [B, N, R]
    weights = (logit_gaps.clamp(max=0) / LOGIT_SCALE).exp()
    return (((pairwise_iou(proposals.boxes, all_boxes) > SAME_OBJECT_IOU) * weights).sum(2) + 0.1).log()


def encode_box_shape(boxes: Tensor) -> Tensor:
    """Return the center, log width and log height [..., 4] of `boxes` [..., 4]."""
    centers, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    return torch.cat([centers, sizes.clamp(min=_MIN_BOX_SIZE).log()], -1)

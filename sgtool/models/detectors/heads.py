"""The base class of detection heads, which map an encoder's box candidates to labeled boxes."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sgtool.models.config import MAX_DETECTIONS
from sgtool.models.fixed_point import suppress_greedily
from sgtool.models.ops import compute_area, compute_match_weights, gather_rows, one_hot, pairwise_iou
from sgtool.models.structures import ImageFeatures, LabeledBoxes, LabelQueries

PADDING_LOGIT = -1e4
SAME_OBJECT_IOU = 0.5  # boxes that overlap more are taken to cover the same object


class DetectionHead(nn.Module):
    """A subclass implements `compute_logits`, and may override the class attributes.

    Attributes:
        nms_candidate_count: How many (box, label) candidates enter non-maximum suppression.
        nms_iou_threshold: A candidate is suppressed by a better one of its label with a higher IoU.
        unconditional_count: This many detections are kept whatever their score.
        min_score: The minimum score of the remaining ones.
        min_requested_score: Replaces `min_score` for a label that the caller named.
    """

    nms_candidate_count = 500
    nms_iou_threshold = SAME_OBJECT_IOU
    unconditional_count = 36
    min_score = 0.15
    min_requested_score = 0.15

    def compute_logits(self, features: ImageFeatures, queries: LabelQueries) -> tuple[Tensor, Tensor]:
        """Return each candidate's logits [B, R, A] and its refined box [B, R, 4]."""
        raise NotImplementedError

    def score_tags(self, features: ImageFeatures) -> Tensor | None:
        """Return the probabilities [B, tags] of whole-image classes, or None if the head has none."""
        return None

    def detect(self, features: ImageFeatures, queries: LabelQueries) -> LabeledBoxes:
        """Return the MAX_DETECTIONS best candidates after non-maximum suppression, without thresholds."""
        logits, boxes = self.compute_logits(features, queries)
        indices, labels, kept_logits = nms(
            logits, boxes, features.box_mask, self.nms_candidate_count, self.nms_iou_threshold
        )
        return LabeledBoxes(gather_rows(boxes, indices), labels, kept_logits.sigmoid())

    def forward(self, features: ImageFeatures, queries: LabelQueries) -> LabeledBoxes:
        """Return MAX_DETECTIONS boxes by descending score, with score 0 for those below their threshold."""
        boxes, labels, scores = sort_by_score(self.detect(features, queries))
        ranks = torch.arange(scores.shape[1], device=scores.device)
        min_scores = torch.where(queries.is_requested[labels] > 0, self.min_requested_score, self.min_score)
        is_kept = ((ranks < self.unconditional_count) | (scores >= min_scores)) & (compute_area(boxes) > 0)
        return LabeledBoxes(boxes, labels, scores * is_kept)

    def compute_box_logits(self, features: ImageFeatures, queries: LabelQueries, boxes: Tensor) -> Tensor:
        """Return the logits [B, N, A] of `boxes` [B, N, 4]: the log mean odds of the matching candidates."""
        logits = self.compute_logits(features, queries)[0]
        max_logit = logits.amax((1, 2), keepdim=True)
        weights = functional.normalize(compute_match_weights(boxes, features), p=1, dim=-1, eps=1e-36)
        return (weights @ (logits - max_logit).exp()).clamp(min=1e-36).log() + max_logit

    def classify(self, features: ImageFeatures, queries: LabelQueries, boxes: Tensor) -> Tensor:
        """Return the label distribution [B, N, A] of `boxes` [B, N, 4]."""
        return self.compute_box_logits(features, queries, boxes).softmax(-1)


class ClosedSetHead(DetectionHead):
    """Selects the queried classes from an encoder whose `class_features` are probabilities."""

    unconditional_count = 50
    score_floor = 0.01  # applies within `unconditional_count` too

    def compute_logits(self, features: ImageFeatures, queries: LabelQueries) -> tuple[Tensor, Tensor]:
        return (features.class_features @ queries.label_distribution.T).logit(1e-7), features.boxes

    def detect(self, features: ImageFeatures, queries: LabelQueries) -> LabeledBoxes:
        box_mask = features.box_mask * (compute_area(features.boxes) > 0)
        detections = super().detect(features._replace(box_mask=box_mask), queries)
        return detections._replace(scores=detections.scores * (detections.scores >= self.score_floor))


def nms(
    logits: Tensor,
    boxes: Tensor,
    box_mask: Tensor,
    candidate_count: int,
    iou_threshold: float = SAME_OBJECT_IOU,
) -> tuple[Tensor, Tensor, Tensor]:
    """Per-label non-maximum suppression. It equals torchvision's, but is batched and has a fixed output size.

    Args:
        logits: [B, R, A]
        boxes: [B, R, 4]
        box_mask: [B, R] 0 for padding.
        candidate_count: How many (box, label) candidates to consider, at least MAX_DETECTIONS.
        iou_threshold: A candidate is suppressed by a better kept one with a higher IoU.

    Returns:
        The box indices, labels and logits, each [B, MAX_DETECTIONS], best first. Padding has PADDING_LOGIT.
    """
    flat_logits = logits.masked_fill(box_mask[..., None] == 0, PADDING_LOGIT).flatten(1)
    padded_logits = functional.pad(flat_logits, (0, candidate_count), value=PADDING_LOGIT)
    top_logits, flat_indices = padded_logits.topk(candidate_count)
    is_valid = top_logits > PADDING_LOGIT
    flat_indices = flat_indices * is_valid
    box_indices = flat_indices // logits.shape[2]
    labels = flat_indices - box_indices * logits.shape[2]  # `%` by a dynamic size does not export

    top_boxes = gather_rows(boxes, box_indices)
    conflicts = (pairwise_iou(top_boxes, top_boxes) > iou_threshold) & (labels[:, :, None] == labels[:, None])
    is_kept = suppress_greedily(conflicts, is_valid)
    kept_logits, order = top_logits.masked_fill(~is_kept, PADDING_LOGIT).topk(MAX_DETECTIONS)
    return box_indices.gather(1, order), labels.gather(1, order), kept_logits


def sort_by_score(detections: LabeledBoxes) -> LabeledBoxes:
    """Return the MAX_DETECTIONS best `detections` by descending score."""
    scores, order = detections.scores.topk(MAX_DETECTIONS)
    return LabeledBoxes(gather_rows(detections.boxes, order), detections.labels.gather(1, order), scores)


def compute_label_alternatives(probabilities: Tensor, detections: LabeledBoxes) -> Tensor:
    """Restrict each detection's distribution [B, N, A] to its label and less probable unclaimed ones.

    One box may be detected under several labels. Without the restriction they would all get the same one.
    """
    probabilities = probabilities + 1e-30
    detected_label = one_hot(detections.labels, probabilities.shape[2])
    overlaps = pairwise_iou(detections.boxes, detections.boxes) > SAME_OBJECT_IOU
    is_claimed = (overlaps * detections.scores[:, None]) @ detected_label > 0
    is_less_probable = probabilities < probabilities.gather(2, detections.labels[..., None])
    probabilities = probabilities * (detected_label + (~is_claimed & is_less_probable).float())
    return probabilities / probabilities.sum(-1, keepdim=True)


def compute_text_logits(features: ImageFeatures, embeddings: Tensor) -> Tensor:
    """Return OWL-ViT's logits [B, R, A] for text `embeddings` [A, D]. `class_features` end with a bias."""
    return features.class_features[..., :-1] @ embeddings.T + features.class_features[..., -1:]


def apply_box_deltas(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Move the edges of `boxes` [..., 4] by `deltas` [..., 4], in units of each box's width and height."""
    return (boxes + deltas * torch.cat([boxes[..., 2:] - boxes[..., :2]] * 2, -1)).clamp(0, 1)

"""Removal of detections that repeat another detection under a different class name."""

import torch
from torch import Tensor

from sgtool.models.fixed_point import suppress_greedily
from sgtool.models.ops import compute_area, gather_rows, pairwise_intersection
from sgtool.models.postprocess.candidates import argsort_masked
from sgtool.models.postprocess.types import RankedPairs, VocabularyTables
from sgtool.models.postprocess_config import DuplicateConfig

# The defaults of `same_box_iou` and `related_salience`.
_TRAINED_HEAD_DEFAULTS = (0.98, 0.15)
_ADAPTED_HEAD_DEFAULTS = (0.7, 0.4)


class DuplicateFinder:
    """Non-maximum suppression across classes, by box overlap and class name similarity.

    Args:
        config: The thresholds.
        is_adapted_head: Whether the detection head is adapted, not trained. Only a trained head has learned
            that two objects can have nearly the same box.
    """

    def __init__(self, config: DuplicateConfig, is_adapted_head: bool) -> None:
        self.config, self.is_adapted_head = config, is_adapted_head
        iou, salience = _ADAPTED_HEAD_DEFAULTS if is_adapted_head else _TRAINED_HEAD_DEFAULTS
        self.same_box_iou = iou if config.same_box_iou is None else config.same_box_iou
        self.related_salience = salience if config.related_salience is None else config.related_salience

    def __call__(
        self, ranking: RankedPairs[Tensor], classes: Tensor, tables: VocabularyTables[Tensor], mask: Tensor
    ) -> Tensor:
        """Return bool [B, N], true for the objects in `mask` that repeat a higher-priority one.

        Args:
            ranking: The objects and their scored pairs.
            classes: int64 [B, N], each object's row in `tables`.
            tables: Class properties.
            mask: bool [B, N], the objects to compare.
        """
        is_requested = tables.is_requested[classes]
        priority = ranking.object_scores * torch.where(is_requested, self.config.requested_priority, 1.0)
        order = argsort_masked(priority, mask)  # [B, M]
        is_valid = mask.gather(1, order)

        embeddings = tables.class_embeddings[classes.gather(1, order)]  # [B, M, D]
        similarity = embeddings @ embeddings.mT  # [B, M, M]
        boxes, scores = gather_rows(ranking.boxes, order), ranking.object_scores.gather(1, order)
        overlaps, is_identical = self._compare_boxes(boxes, scores, similarity)

        # A shirt can fill its wearer's box, and a pizza its plate's, so related objects are distinct.
        is_related, is_attached = self._find_relations(ranking, tables, order)
        is_distinct = is_related & (similarity <= self.config.synonym_similarity)
        # A requested class often renames a detection, and the two names then seem related: "fox bite dog".
        is_requested = is_requested.gather(1, order)
        may_be_renamed = is_identical & (is_requested[:, :, None] | is_requested[:, None])
        is_attached = is_attached & (similarity <= self.config.associated_class_similarity)
        is_distinct = is_distinct & (is_attached | ~may_be_renamed)
        is_kept = suppress_greedily(overlaps & ~is_distinct, is_valid)
        return torch.zeros_like(mask).scatter(1, order, is_valid & ~is_kept)

    def _compare_boxes(self, boxes: Tensor, scores: Tensor, similarity: Tensor) -> tuple[Tensor, Tensor]:
        """Return two bool [B, M, M]: j overlaps i enough to be the same object, and their boxes coincide."""
        config = self.config
        areas = compute_area(boxes)  # [B, M]
        intersection = pairwise_intersection(boxes, boxes)
        iou = intersection / (areas[:, :, None] + areas[:, None] - intersection).clamp(min=1e-20)
        smaller_area = torch.minimum(areas[:, :, None], areas[:, None]).clamp(min=1e-9)
        is_nested = intersection / smaller_area > config.nested_fraction
        is_weak = scores[:, None] < config.weak_score_ratio * scores[:, :, None]

        overlaps = iou > self.same_box_iou
        overlaps = overlaps | (
            (similarity > config.similar_class_similarity) & (iou > config.similar_class_iou)
        )
        if self.is_adapted_head:
            min_iou = torch.where(is_weak, config.similar_class_iou, config.associated_class_iou)
            overlaps = overlaps | ((similarity > config.associated_class_similarity) & (iou > min_iou))
        is_part = is_nested & ((iou > config.nested_iou) | is_weak)
        return overlaps | ((similarity > config.synonym_similarity) & is_part), iou > config.identical_iou

    def _find_relations(
        self, ranking: RankedPairs[Tensor], tables: VocabularyTables[Tensor], order: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return two symmetric bool [B, M, M] over the objects of `order`.

        The first marks salient relations, and the second those whose predicate is possession or support.
        """
        subjects, objects = ranking.pair_indices.unbind(-1)  # [B, P]
        pair_scores = ranking.object_scores.gather(1, subjects) * ranking.object_scores.gather(1, objects)
        salience, predicates = ranking.salience.max(-1)
        is_salient = ranking.pair_mask & (salience > self.related_salience * pair_scores)
        is_attachment = (tables.is_possession | tables.is_support)[predicates]
        is_subject = (order[:, :, None] == subjects[:, None]) & is_salient[:, None]  # [B, M, P]
        is_object = (objects[:, :, None] == order[:, None]).float()  # [B, P, M]
        related = is_subject.float() @ is_object
        attached = (is_subject & is_attachment[:, None]).float() @ is_object
        return related + related.mT > 0, attached + attached.mT > 0

"""Recall, mean recall and their breakdowns, computed from boolean masks over the ground-truth relations."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sgtool.evaluation.matcher import NO_PREDICATE
from sgtool.evaluation.protocols import Protocol
from sgtool.evaluation.results import Recall
from sgtool.structures.scene_graph import normalize_label

_THIRD_NAMES = ("head", "body", "tail")
_RECALL_DECIMALS = 12  # a predicate's weights sum to 1 only up to rounding errors


@dataclass
class RelationTable:
    """The ground-truth relations of all images."""

    protocol: Protocol
    image_count: int
    image_indices: np.ndarray  # [relations]
    predicate_ids: np.ndarray  # [relations]
    is_zero_shot: np.ndarray  # [relations]
    predicate_names: list[str]  # by id
    declared_predicate_count: int  # the first ids; later ones may occur in predictions only

    @cached_property
    def predicate_totals(self) -> np.ndarray:
        """[predicates] relation counts."""
        return np.bincount(self.predicate_ids, minlength=len(self.predicate_names))

    @cached_property
    def averaged_predicates(self) -> list[str]:
        """The predicates that mean recall averages over."""
        declared_count = self.declared_predicate_count if self.protocol.all_predicates else 0
        return [
            name
            for predicate_id, name in enumerate(self.predicate_names)
            if predicate_id < declared_count or self.predicate_totals[predicate_id]
        ]

    @cached_property
    def weights_in_image(self) -> np.ndarray:
        """[relations] 1 over the number of relations that have the same image and predicate."""
        keys = self.image_indices * len(self.predicate_names) + self.predicate_ids
        _, groups, group_sizes = np.unique(keys, return_inverse=True, return_counts=True)
        return 1 / group_sizes[groups]

    def count_per_image(self, mask: np.ndarray | None = None) -> np.ndarray:
        """Return [images]: the number of relations, or of those in a [relations] `mask`."""
        image_indices = self.image_indices if mask is None else self.image_indices[mask]
        return np.bincount(image_indices, minlength=self.image_count)

    def compute_recall(self, is_hit: np.ndarray, subset: np.ndarray | None = None) -> Recall:
        """Return the protocol's recall over all relations, or over a [relations] mask `subset`."""
        hits = self.count_per_image(is_hit if subset is None else is_hit & subset)
        totals = self.count_per_image(subset)
        return Recall(average_recall(hits, totals, self.protocol), int(hits.sum()), int(totals.sum()))

    def compute_predicate_recalls(self, is_hit: np.ndarray) -> dict[str, Recall]:
        """Return each predicate's recall, averaged over the images that have it, most frequent first."""
        totals, hit_ids = self.predicate_totals, self.predicate_ids[is_hit]
        hits = np.bincount(hit_ids, minlength=len(totals))
        image_counts = np.bincount(self.predicate_ids, self.weights_in_image, len(totals)).round()
        recall_sums = np.bincount(hit_ids, self.weights_in_image[is_hit], len(totals))
        values = (recall_sums / np.maximum(image_counts, 1)).round(_RECALL_DECIMALS)
        return {
            self.predicate_names[index]: Recall(float(values[index]), int(hits[index]), int(totals[index]))
            for index in np.argsort(-totals, kind="stable")
            if totals[index]
        }

    def count_confusions(self, predicted_ids: np.ndarray) -> dict[str, dict[str, int]]:
        """Count relations by true and then by predicted predicate, from [relations] predicted ids."""
        is_ranked, names = predicted_ids != NO_PREDICATE, self.predicate_names
        pairs = zip(self.predicate_ids[is_ranked].tolist(), predicted_ids[is_ranked].tolist(), strict=True)
        confusions: dict[str, dict[str, int]] = {}
        for (true_id, predicted_id), count in Counter(pairs).most_common():
            confusions.setdefault(names[true_id], {})[names[predicted_id]] = count
        return confusions

    def split_into_thirds(self, predicate_counts: Mapping[str, int] | None) -> dict[str, list[str]]:
        """Return the head, body and tail predicates by `predicate_counts`, or else by this table's counts."""
        if predicate_counts is None:
            predicate_counts = dict(zip(self.predicate_names, self.predicate_totals.tolist(), strict=True))
        counts = {normalize_label(name): count for name, count in predicate_counts.items()}
        names = sorted(self.averaged_predicates, key=normalize_label)
        names.sort(key=lambda name: counts.get(normalize_label(name), 0), reverse=True)
        if len(names) < len(_THIRD_NAMES):
            return {}
        return {
            third: names[index * len(names) // 3 : (index + 1) * len(names) // 3]
            for index, third in enumerate(_THIRD_NAMES)
        }


def compute_recall_terms(
    hits: np.ndarray, totals: np.ndarray, protocol: Protocol
) -> tuple[np.ndarray, np.ndarray]:
    """Return per-image numerators and denominators whose sums divide to the protocol's recall."""
    if protocol.per_image:
        return hits / np.maximum(totals, 1), np.minimum(totals, 1)
    return hits, totals


def average_recall(hits: np.ndarray, totals: np.ndarray, protocol: Protocol) -> float:
    """Reduce [images] hits and totals to one recall, which is 0 without relations."""
    numerators, denominators = compute_recall_terms(hits, totals, protocol)
    return float(numerators.sum() / max(denominators.sum(), 1))


def compute_mean_recall(predicate_recalls: Mapping[str, Recall], predicates: list[str]) -> float:
    """Average the recalls of `predicates`. One without relations counts as 0."""
    values = [predicate_recalls[name].value for name in predicates if name in predicate_recalls]
    return sum(values) / len(predicates)


def compute_f_score(recall: np.ndarray | float, mean_recall: np.ndarray | float) -> np.ndarray:
    """Return the harmonic mean, which is 0 if both are."""
    return 2 * recall * mean_recall / np.maximum(recall + mean_recall, np.finfo(float).tiny)

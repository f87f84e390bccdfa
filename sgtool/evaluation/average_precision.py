"""Open Images' weighted mean average precision, by the rules of RelDN's evaluator (Zhang et al., 2019)."""

import math

import numpy as np

from sgtool.evaluation.matcher import NO_PREDICATE, NameIndex, RelationMatches
from sgtool.evaluation.results import WeightedMap
from sgtool.structures.scene_graph import Relation

MAX_RANKED_RELATIONS = 100  # per image

# The challenge's score is a weighted sum of R@50 and the two mAPs.
_SCORE_TOP, _RECALL_WEIGHT, _MAP_WEIGHT = 50, 0.2, 0.4


class AveragePrecision:
    """Stores the predicate and score of every ranked prediction, since false positives count here."""

    def __init__(self, predicate_index: NameIndex) -> None:
        self._predicate_index = predicate_index
        self._predicate_ids: list[np.ndarray] = []  # per image: [MAX_RANKED_RELATIONS]
        self._scores: list[np.ndarray] = []

    def add(self, ranking: list[Relation]) -> None:
        """Store the next image's relations, which are sorted by descending score."""
        ranking = ranking[:MAX_RANKED_RELATIONS]
        predicate_ids = np.full(MAX_RANKED_RELATIONS, NO_PREDICATE, np.int32)
        predicate_ids[: len(ranking)] = [self._predicate_index[relation.predicate] for relation in ranking]
        scores = np.zeros(MAX_RANKED_RELATIONS)
        scores[: len(ranking)] = [
            -math.inf if relation.score is None else relation.score for relation in ranking
        ]
        self._predicate_ids.append(predicate_ids)
        self._scores.append(scores)

    def compute(self, matches: RelationMatches, threshold: float, image_order: np.ndarray) -> WeightedMap:
        """Return the two mAPs and the score.

        Args:
            matches: The matches of the same rankings.
            threshold: The IoU that a true positive must exceed.
            image_order: [images] indices by arrival. Equal scores rank by rank, then in this order.
        """

        def flatten(table: np.ndarray) -> np.ndarray:
            return table[image_order].T.ravel()  # [images, ranks] -> [ranks * images]

        order = np.argsort(-flatten(np.array(self._scores)), kind="stable")
        predicate_ids = flatten(np.array(self._predicate_ids))[order]
        relation_map, phrase_map = (
            _sum_precisions(
                predicate_ids, flatten(self._find_true_positives(matches, threshold, phrase))[order]
            )
            / len(matches.image_indices)
            for phrase in (False, True)
        )
        hit_ranks = matches.compute_hit_ranks(threshold, phrase=False, one_to_one=False)
        recall = float(np.mean(hit_ranks < _SCORE_TOP))
        score = _RECALL_WEIGHT * recall + _MAP_WEIGHT * (relation_map + phrase_map)
        return WeightedMap(relation_map, phrase_map, score)

    def _find_true_positives(self, matches: RelationMatches, threshold: float, phrase: bool) -> np.ndarray:
        """Return [images, ranks]. As in PASCAL VOC, a prediction competes only for its closest relation."""
        relation_indices, ranks, ious = matches.find_hits(threshold, phrase=phrase)
        is_eligible = (ious > threshold) & (ranks < MAX_RANKED_RELATIONS)
        relation_indices, ranks = relation_indices[is_eligible], ranks[is_eligible]
        flat_indices = matches.image_indices[relation_indices] * MAX_RANKED_RELATIONS + ranks
        flat_indices, closest = np.unique(flat_indices, return_index=True)
        _, best_ranked = np.unique(relation_indices[closest], return_index=True)
        true_positives = np.zeros((len(self._scores), MAX_RANKED_RELATIONS), bool)
        true_positives.flat[flat_indices[best_ranked]] = True
        return true_positives


def _sum_precisions(predicate_ids: np.ndarray, true_positives: np.ndarray) -> float:
    """Sum the interpolated precision at each true positive, per predicate. Inputs are sorted by score.

    A predicate's AP is its sum over its relation count, and its weight is that count over all relations.
    """
    total = 0.0
    for predicate_id in np.unique(predicate_ids[true_positives]):
        is_hit = true_positives[predicate_ids == predicate_id]
        precisions = np.cumsum(is_hit) / np.arange(1, len(is_hit) + 1)
        total += np.maximum.accumulate(precisions[::-1])[::-1][is_hit].sum()
    return float(total)

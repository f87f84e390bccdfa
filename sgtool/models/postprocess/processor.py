"""The postprocessor module. It runs eagerly on a GPU, compiled on a CPU, and inside exported files."""

import torch
from torch import Tensor, nn

from sgtool.models.config import ModelConfig
from sgtool.models.fixed_point import iterate_to_fixed_point
from sgtool.models.postprocess.candidates import Candidates, argsort_top, count_preceding
from sgtool.models.postprocess.consistency import find_consistent_relations
from sgtool.models.postprocess.duplicates import DuplicateFinder
from sgtool.models.postprocess.encoding import SCORE_DIGITS
from sgtool.models.postprocess.types import RankedPairs, SelectedGraphs, SelectionLimits, VocabularyTables

_ROUNDING_ERROR = 0.5 * 10**-SCORE_DIGITS  # a score that is reported as 0.5 passes a threshold of 0.5


class PostProcessor(nn.Module):
    """Selects the objects and relations of each image's graph. It has no weights.

    Options are tensors, not branches, so one compiled copy serves all of them: a disabled step gets an empty
    mask. Each step first drops the padding that all images share, so its cost follows the candidate count.

    Args:
        config: The model's configuration, of which `postprocess` and `head` are read.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config.postprocess
        self.find_duplicates = DuplicateFinder(self.config.duplicates, config.head == "adapted")

    def forward(
        self, ranking: RankedPairs[Tensor], tables: VocabularyTables[Tensor], limits: SelectionLimits[Tensor]
    ) -> SelectedGraphs[Tensor]:
        """Select a graph per image. An image's graph does not depend on the rest of the batch.

        Args:
            ranking: The model's objects and scored pairs, with N and P at least 1.
            tables: From `build_vocabulary_tables`.
            limits: From `build_selection_limits`.
        """
        object_scores = ranking.object_scores  # [B, N]
        classes = ranking.labels.clamp(max=tables.is_requested.shape[0] - 1)
        is_requested = tables.is_requested[classes]
        is_eligible = (object_scores > 0) & (object_scores >= limits.min_object_score)
        is_duplicate = self.find_duplicates(ranking, classes, tables, is_eligible & limits.removes_duplicates)
        is_eligible = is_eligible & ~is_duplicate

        candidates = _rank_candidates(ranking, is_eligible, limits)
        candidates = candidates.sort_by(candidates.salience)
        checked = candidates._replace(mask=candidates.mask & limits.removes_inconsistent)
        is_consistent = find_consistent_relations(checked, ranking, classes, tables, self.config.consistency)
        candidates = candidates._replace(mask=is_consistent | (candidates.mask & ~checked.mask))

        repeat_decay = torch.where(limits.orders_by_salience, self.config.repeat_decay, 1.0)
        repeat_counts = _count_repeats(candidates, ranking.labels, ranking.relation_scores.shape[2])
        candidates = candidates.sort_by(candidates.salience * repeat_decay**repeat_counts)
        candidates = self._filter_by_rank_threshold(candidates, is_requested, limits)
        candidates = candidates.truncate(limits.max_relations)

        min_isolated_score = torch.where(is_requested, limits.min_requested_score, limits.min_isolated_score)
        return _assemble_graphs(candidates, is_eligible & (object_scores >= min_isolated_score))

    def _filter_by_rank_threshold(
        self, candidates: Candidates, is_requested: Tensor, limits: SelectionLimits[Tensor]
    ) -> Candidates:
        """Raise `min_score` by `threshold_step` per kept relation, up to `max_threshold`.

        Relations of a requested object need only `min_score`, and do not raise it for the others.
        """
        is_exempt = is_requested.gather(1, candidates.subjects) | is_requested.gather(1, candidates.objects)
        is_counted, scores = candidates.mask & ~is_exempt, candidates.scores + _ROUNDING_ERROR

        def update(is_kept: Tensor) -> Tensor:
            thresholds = limits.min_score + limits.threshold_step * count_preceding(is_kept)
            return is_counted & (scores >= thresholds.clamp(max=self.config.max_threshold))

        is_kept = iterate_to_fixed_point(update, is_counted)
        return candidates._replace(mask=is_kept | (candidates.mask & is_exempt))


def _rank_candidates(
    ranking: RankedPairs[Tensor], is_eligible: Tensor, limits: SelectionLimits[Tensor]
) -> Candidates:
    """Return the best predicates of the pairs of eligible objects [B, N], by descending score.

    Unless the graph is ordered by salience, the candidates' `salience` is their score.
    """
    subjects, objects = ranking.pair_indices.unbind(-1)  # [B, P]
    is_valid_pair = ranking.pair_mask & is_eligible.gather(1, subjects) & is_eligible.gather(1, objects)
    predicates = argsort_top(ranking.relation_scores, limits.max_predicates_per_pair)  # [B, P, k]
    scores = ranking.relation_scores.gather(2, predicates)
    salience = torch.where(limits.orders_by_salience, ranking.salience.gather(2, predicates), scores)
    mask = (is_valid_pair[..., None] & (scores >= limits.min_score)).flatten(1)  # [B, P × k]

    # If later steps remove relations, any candidate may end up among the first `max_relations`.
    count = mask.sum(1).max()
    count = torch.where(limits.removes_inconsistent, count, torch.minimum(count, limits.max_relations))
    order = argsort_top(torch.where(mask, scores.flatten(1), -1.0), count)  # [B, R]
    pair_rows = order // predicates.shape[2]
    return Candidates(
        pair_rows=pair_rows,
        subjects=subjects.gather(1, pair_rows),
        predicates=predicates.flatten(1).gather(1, order),
        objects=objects.gather(1, pair_rows),
        scores=scores.flatten(1).gather(1, order),
        salience=salience.flatten(1).gather(1, order),
        mask=mask.gather(1, order),
    )


def _count_repeats(candidates: Candidates, labels: Tensor, predicate_count: int) -> Tensor:
    """Return float32 [B, R], the number of earlier valid candidates with the same triplet of names."""
    label_pairs = labels.gather(1, candidates.subjects) * (labels.max() + 1) + labels.gather(
        1, candidates.objects
    )
    triplets = torch.where(candidates.mask, label_pairs * predicate_count + candidates.predicates, -1)
    # Sorting by triplet, then by rank, makes the count equal to the offset within a group of equal triplets.
    positions = torch.ones_like(triplets).cumsum(1)
    order = (triplets * triplets.shape[1] + positions).sort(1).indices
    triplets, positions = triplets.gather(1, order), positions.float()
    is_group_start = triplets != torch.cat([triplets[:, :1], triplets], 1)[:, :-1]
    groups = is_group_start.long().cumsum(1)
    group_starts = torch.full_like(positions, torch.inf).scatter_reduce(1, groups, positions, "amin")
    return positions.scatter(1, order, positions - group_starts.gather(1, groups))


def _assemble_graphs(candidates: Candidates, is_shown_isolated: Tensor) -> SelectedGraphs[Tensor]:
    """Select the objects of the relations and those of `is_shown_isolated` [B, N], and renumber them."""
    relation_counts = is_shown_isolated.long()
    for object_indices in (candidates.subjects, candidates.objects):
        relation_counts = relation_counts.scatter_add(1, object_indices, candidates.mask.long())
    object_mask = relation_counts > 0
    new_indices = count_preceding(object_mask)
    subjects, objects = new_indices.gather(1, candidates.subjects), new_indices.gather(1, candidates.objects)
    relations = torch.stack([subjects, candidates.predicates, objects], -1)
    return SelectedGraphs(object_mask, relations, candidates.scores, candidates.mask)

"""The frequency baseline (Zellers et al., 2018), which predicts from the two object labels alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import permutations, product

import numpy as np
from msgspec.structs import replace

from sgtool.datasets.vocabulary import build_name_index
from sgtool.evaluation.config import MatchingRules
from sgtool.evaluation.prediction_runs import (
    EvaluationContext,
    GraphsByIndex,
    Prediction,
    PredictionRun,
    create_runs,
    iter_task_inputs,
)
from sgtool.evaluation.ranking import find_canonical_indices, list_normalized_labels, list_normalized_triplets
from sgtool.structures.scene_graph import Relation, SceneGraph
from sgtool.utils.progress import show_progress

_LabelPair = tuple[str, ...]

_RELATEDNESS_PSEUDOCOUNT = 2
_MIN_OBJECT_SCORE = 1e-6


def create_baseline_runs(
    context: EvaluationContext, tasks: list[str], objects_by_task: Mapping[str, GraphsByIndex]
) -> list[PredictionRun]:
    """Prepare the baseline's passes. `objects_by_task` has the objects for sgcls and sgdet."""
    evaluation_set = context.evaluation_set
    baseline = FrequencyBaseline(evaluation_set.train_graphs, evaluation_set.predicates)

    def predict(task: str) -> Iterator[Prediction]:
        inputs = (
            objects_by_task[task].items()
            if task in objects_by_task
            else iter_task_inputs(evaluation_set, task, None)
        )
        for index, graph in show_progress(inputs, task, len(evaluation_set.graphs)):
            yield Prediction(
                index, baseline.predict(graph, context.rules, has_input_pairs=task == "predicate")
            )

    return create_runs(tasks, predict)


class FrequencyBaseline:
    """Label statistics, counted and smoothed as by `train --preset frequency`, but sparse and torch-free."""

    def __init__(self, train_graphs: list[SceneGraph], predicates: list[str]) -> None:
        self._predicates = predicates
        self._predicate_counts: dict[_LabelPair, np.ndarray] = defaultdict(lambda: np.zeros(len(predicates)))
        self._related_counts: Counter[_LabelPair] = Counter()
        self._cooccurrence_counts: Counter[_LabelPair] = Counter()
        predicate_ids = build_name_index(predicates)
        for graph in train_graphs:
            for subject, predicate, target in list_normalized_triplets(graph):
                self._predicate_counts[subject, target][predicate_ids[predicate]] += 1
            labels = list_normalized_labels(graph)
            pairs = {(relation.subject, relation.object) for relation in graph.relations}
            self._related_counts.update((labels[subject], labels[target]) for subject, target in pairs)
            self._cooccurrence_counts.update(permutations(labels, 2))

        totals = sum(self._predicate_counts.values(), np.ones(len(predicates)))
        self._predicate_prior = totals / totals.sum()
        self._related_prior = self._related_counts.total() / max(self._cooccurrence_counts.total(), 1)

    def predict(self, graph: SceneGraph, rules: MatchingRules, has_input_pairs: bool) -> SceneGraph:
        """Return `graph` with the best relations under each of the rules' limits."""
        if has_input_pairs:
            pairs = np.array([(relation.subject, relation.object) for relation in graph.relations], int)
        else:
            pairs = np.array(
                [*permutations(dict.fromkeys(find_canonical_indices(graph)), 2)], int
            )  # [pairs, 2]
        if not len(pairs):
            return graph

        labels, label_ids = np.unique(list_normalized_labels(graph), return_inverse=True)
        label_pairs = [*product(labels.tolist(), repeat=2)]
        label_pair_ids = label_ids[pairs] @ [len(labels), 1]  # [pairs]
        probabilities = self._compute_predicate_probabilities(label_pairs)  # [label pairs, predicates]
        pair_weights = np.ones(len(pairs))
        if not has_input_pairs:
            object_scores = [
                1 if scene_object.score is None else scene_object.score for scene_object in graph.objects
            ]
            pair_weights = np.clip(object_scores, _MIN_OBJECT_SCORE, 1)[pairs].prod(1)
            pair_weights *= self._compute_relatedness(label_pairs)[label_pair_ids]

        # The best K relations lie in the best K pairs.
        best_scores = pair_weights * probabilities.max(1)[label_pair_ids]
        kept = np.sort(np.argsort(-best_scores, kind="stable")[: rules.max_rank])
        scores = pair_weights[kept, None] * probabilities[label_pair_ids[kept]]  # [kept, predicates]
        kept_pairs = pairs[kept].tolist()
        relations = [
            Relation(
                kept_pairs[row][0], self._predicates[column], kept_pairs[row][1], float(scores[row, column])
            )
            for row, column in np.argwhere(_select_scores(scores, rules)).tolist()
        ]
        return replace(graph, relations=relations)

    def _compute_predicate_probabilities(self, label_pairs: list[_LabelPair]) -> np.ndarray:
        no_counts = np.zeros_like(self._predicate_prior)
        counts = np.array([self._predicate_counts.get(pair, no_counts) for pair in label_pairs])
        counts += self._predicate_prior
        return counts / counts.sum(1, keepdims=True)

    def _compute_relatedness(self, label_pairs: list[_LabelPair]) -> np.ndarray:
        related = np.array([self._related_counts[pair] for pair in label_pairs])
        cooccurring = np.array([self._cooccurrence_counts[pair] for pair in label_pairs])
        return (related + _RELATEDNESS_PSEUDOCOUNT * self._related_prior) / (
            cooccurring + _RELATEDNESS_PSEUDOCOUNT
        )


def _select_scores(scores: np.ndarray, rules: MatchingRules) -> np.ndarray:
    """Return the union of each limit's best entries of [pairs, predicates] scores, as a mask.

    Ties go by position, as in the matcher, so each limit finds its own ranking in the union.
    """
    ranks_in_pair = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1).ravel()
    order = np.argsort(-scores, axis=None, kind="stable")
    is_selected = np.zeros(scores.shape, bool)
    for per_pair in rules.per_pair:
        allowed = order if per_pair is None else order[ranks_in_pair[order] < per_pair]
        is_selected.flat[allowed[: rules.max_rank]] = True
    return is_selected

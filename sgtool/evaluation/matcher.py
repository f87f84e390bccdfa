"""Matching of predicted relations and objects with the ground truth, one image at a time.

No graph is retained. Each predicted relation is joined to the ground-truth relations that have its two
object labels, and only those few candidates are stored. They determine the hits for any protocol, K and IoU
threshold. Ground-truth relations are numbered consecutively across images, in the order of arrival.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sgtool.evaluation.ranking import find_canonical_indices, select_top_relations, sort_by_score
from sgtool.structures.boxes import compute_iou, compute_union_boxes
from sgtool.structures.scene_graph import Box, Relation, SceneGraph, normalize_label

NO_HIT = np.iinfo(np.int64).max  # the hit rank of a ground-truth relation that is never hit
NO_PREDICATE = -1

# Box pairs per IoU call: a call per image is slow, and a single call at the end takes too much memory.
_IOU_BATCH_SIZE = 8192


class NameIndex(dict[str, int]):
    """Maps names to consecutive ids on first use. Names that normalize alike share an id."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []  # the first spelling of each id
        self._ids_by_normalized_name: dict[str, int] = {}

    def __missing__(self, name: str) -> int:
        name_id = self[name] = self._ids_by_normalized_name.setdefault(normalize_label(name), len(self.names))
        if name_id == len(self.names):
            self.names.append(name)
        return name_id

    def encode_labels(self, graph: SceneGraph) -> list[int]:
        """Return the id of each object's label."""
        return [self[scene_object.label] for scene_object in graph.objects]


def stack_boxes(boxes: Iterable[Box | None]) -> np.ndarray:
    """Return boxes, none of which may be None, as a float64 array of shape [boxes, 4]."""
    return np.fromiter(chain.from_iterable(boxes), np.float64).reshape(-1, 4)  # type: ignore[arg-type]


class Candidates(NamedTuple):
    """Pairs of a prediction and a ground-truth relation with equal object labels. Each field is [pairs]."""

    relation_indices: np.ndarray  # of the ground-truth relation
    ranks: np.ndarray  # of the prediction within its image, from 0
    predicate_ids: np.ndarray  # of the prediction
    min_ious: np.ndarray  # the smaller of the subject IoU and the object IoU
    union_ious: np.ndarray  # the IoU of the boxes around subject and object


class RelationMatcher:
    """Collects the candidates for each limit on the predicates per pair.

    Args:
        max_rank: The number of relations per image to consider.
        per_pair_limits: The limits k; None is unlimited.
    """

    def __init__(self, max_rank: int, per_pair_limits: Iterable[int | None]) -> None:
        self.predicate_index = NameIndex()
        self.relation_counts: list[int] = []  # [images] of the ground truth
        self.true_predicate_ids: list[int] = []  # [relations]
        self._max_rank = max_rank
        self._label_index = NameIndex()
        self._chunks: dict[int | None, list[Candidates]] = {limit: [] for limit in per_pair_limits}
        # Awaiting the next IoU batch: candidates, and the ground truth's subject and object boxes in turn.
        self._pending: dict[int | None, list[tuple[Any, ...]]] = {limit: [] for limit in self._chunks}
        self._pending_true_boxes: list[Box | None] = []

    def add(self, prediction: SceneGraph, ground_truth: SceneGraph) -> dict[int | None, list[Relation]]:
        """Match one image, whose two graphs share a pixel frame.

        Returns:
            For each limit k, the predicted relations that count, by descending score.
        """
        relations_by_labels = self._add_ground_truth(ground_truth)
        predicate_index, objects = self.predicate_index, prediction.objects
        labels = self._label_index.encode_labels(prediction)
        by_subject = [relations_by_labels.get(label, {}) for label in labels]
        ranking, canonical = sort_by_score(prediction.relations), find_canonical_indices(prediction)

        selections = {}
        for per_pair, pending in self._pending.items():
            selections[per_pair] = select_top_relations(ranking, canonical, self._max_rank, per_pair)
            pending += [
                (
                    relation_index,
                    rank,
                    predicate_index[relation.predicate],
                    objects[relation.subject].box,
                    objects[relation.object].box,
                )
                for rank, relation in enumerate(selections[per_pair])
                if labels[relation.object] in by_subject[relation.subject]
                for relation_index in by_subject[relation.subject][labels[relation.object]]
            ]
        if len(self._pending_true_boxes) + sum(map(len, self._pending.values())) > _IOU_BATCH_SIZE:
            self._flush()
        return selections

    def get_matches(self, per_pair: int | None) -> "RelationMatches":
        """Return the matches of all images so far, under one of the constructor's limits."""
        self._flush()
        return RelationMatches(
            Candidates(*map(np.concatenate, zip(*self._chunks[per_pair], strict=True))),
            np.repeat(np.arange(len(self.relation_counts)), self.relation_counts),
            np.array(self.true_predicate_ids, np.int64),
        )

    def _add_ground_truth(self, graph: SceneGraph) -> dict[int, dict[int, list[int]]]:
        """Number the graph's relations, and return their indices by subject label and object label."""
        labels = self._label_index.encode_labels(graph)
        relations_by_labels: dict[int, dict[int, list[int]]] = {}
        for index, relation in enumerate(graph.relations, len(self.true_predicate_ids)):
            by_object = relations_by_labels.setdefault(labels[relation.subject], {})
            by_object.setdefault(labels[relation.object], []).append(index)
            self.true_predicate_ids.append(self.predicate_index[relation.predicate])
            self._pending_true_boxes += (
                graph.objects[relation.subject].box,
                graph.objects[relation.object].box,
            )
        self.relation_counts.append(len(graph.relations))
        return relations_by_labels

    def _flush(self) -> None:
        true_boxes = stack_boxes(self._pending_true_boxes).reshape(-1, 2, 4)  # [pending relations, 2, 4]
        first_index = len(self.true_predicate_ids) - len(true_boxes)
        self._pending_true_boxes.clear()
        for per_pair, pending in self._pending.items():
            *integer_columns, subjects, objects = zip(*pending, strict=True) if pending else [()] * 5
            relation_indices, ranks, predicate_ids = np.array(integer_columns, np.int32)
            predicted = stack_boxes(subjects), stack_boxes(objects)
            expected = true_boxes[relation_indices - first_index].swapaxes(0, 1)  # [2, pairs, 4]
            min_ious = np.minimum(*map(compute_iou, predicted, expected))
            union_ious = compute_iou(compute_union_boxes(*predicted), compute_union_boxes(*expected))
            columns = relation_indices, ranks, predicate_ids, min_ious, union_ious
            self._chunks[per_pair].append(Candidates(*(column[union_ious > 0] for column in columns)))
            pending.clear()


class RelationMatches(NamedTuple):
    """The candidates of all images, ordered by image and then by rank, with the ground truth they index."""

    candidates: Candidates
    image_indices: np.ndarray  # [relations] in the order of arrival
    true_predicate_ids: np.ndarray  # [relations]

    def find_hits(self, threshold: float, *, phrase: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the relation index, rank and IoU of each candidate with the right predicate and overlap.

        They are ordered by image, rank and descending IoU. `phrase` selects the IoU of the union boxes.
        """
        relation_indices, ranks, predicate_ids, min_ious, union_ious = self.candidates
        ious = union_ious if phrase else min_ious
        hits = np.flatnonzero(
            (ious >= threshold) & (predicate_ids == self.true_predicate_ids[relation_indices])
        )
        hits = hits[np.lexsort((-ious[hits], ranks[hits], self.image_indices[relation_indices[hits]]))]
        return relation_indices[hits], ranks[hits], ious[hits]

    def compute_hit_ranks(self, threshold: float, *, phrase: bool, one_to_one: bool) -> np.ndarray:
        """Return [relations]: the rank of the prediction that hits each, or NO_HIT.

        With `one_to_one`, each prediction in turn takes the free relation that it overlaps most.
        """
        relation_indices, ranks, _ = self.find_hits(threshold, phrase=phrase)
        hit_ranks = np.full(len(self.image_indices), NO_HIT)
        if not one_to_one:
            np.minimum.at(hit_ranks, relation_indices, ranks)
            return hit_ranks
        assigned_ranks: dict[int, int] = {}
        last_assigned = None
        columns = self.image_indices[relation_indices].tolist(), relation_indices.tolist(), ranks.tolist()
        for image_index, relation_index, rank in zip(*columns, strict=True):
            if (image_index, rank) != last_assigned and relation_index not in assigned_ranks:
                assigned_ranks[relation_index] = rank
                last_assigned = image_index, rank
        hit_ranks[list(assigned_ranks)] = list(assigned_ranks.values())
        return hit_ranks

    def find_predicted_predicates(self, top: int, threshold: float) -> np.ndarray:
        """Return [relations]: the predicate id that the first `top` predictions give each relation's pair.

        That is the true predicate if it is among them, else the best-ranked one, else NO_PREDICATE.
        """
        candidates = self.candidates
        is_same_pair = (candidates.min_ious >= threshold) & (candidates.ranks < top)
        relation_indices = candidates.relation_indices[is_same_pair]
        predicate_ids = candidates.predicate_ids[is_same_pair]
        predicted = np.full(len(self.image_indices), NO_PREDICATE)
        ranked_relations, best_candidates = np.unique(relation_indices, return_index=True)
        predicted[ranked_relations] = predicate_ids[best_candidates]
        is_correct = predicate_ids == self.true_predicate_ids[relation_indices]
        predicted[relation_indices[is_correct]] = predicate_ids[is_correct]
        return predicted


class ObjectMatches(NamedTuple):
    """Boolean masks over the ground truth."""

    is_recalled: np.ndarray  # [objects] a box with the same label overlaps it
    has_undetected_object: np.ndarray  # [relations] no box overlaps the subject, or none the object
    has_misclassified_object: np.ndarray  # [relations] only boxes with other labels overlap one of them


class _ObjectBatch:
    """The objects of several images as flat lists."""

    def __init__(self) -> None:
        self.counts: list[int] = []
        self.labels: list[int] = []
        self.boxes: list[Box | None] = []

    def add(self, graph: SceneGraph, label_index: NameIndex) -> None:
        self.counts.append(len(graph.objects))
        self.labels += label_index.encode_labels(graph)
        self.boxes += [scene_object.box for scene_object in graph.objects]


class ObjectMatcher:
    """Finds the ground-truth objects that a predicted box overlaps by an IoU of at least `threshold`."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._label_index = NameIndex()
        self._chunks: list[ObjectMatches] = []
        self._start_batch()

    def add(self, prediction: SceneGraph, ground_truth: SceneGraph) -> None:
        """Match one image, whose two graphs share a pixel frame."""
        offset = len(self._expected.labels)
        for relation in ground_truth.relations:
            self._endpoints += offset + relation.subject, offset + relation.object
        self._predicted.add(prediction, self._label_index)
        self._expected.add(ground_truth, self._label_index)
        self._pair_count += len(prediction.objects) * len(ground_truth.objects)
        if self._pair_count > _IOU_BATCH_SIZE:
            self._flush()

    def get_matches(self) -> ObjectMatches:
        """Return the matches of all images so far."""
        self._flush()
        return ObjectMatches(*map(np.concatenate, zip(*self._chunks, strict=True)))

    def _start_batch(self) -> None:
        self._predicted, self._expected = _ObjectBatch(), _ObjectBatch()
        self._endpoints: list[int] = []  # subject and object of each relation, as indices into `_expected`
        self._pair_count = 0

    def _flush(self) -> None:
        predicted, expected = self._predicted, self._expected
        # Enumerate all pairs of a predicted and a ground-truth object of the same image.
        true_counts = np.array(expected.counts, int)  # [images]
        pair_counts = true_counts.repeat(predicted.counts)  # [predicted objects]
        true_starts = (np.cumsum(true_counts) - true_counts).repeat(predicted.counts)  # [predicted objects]
        pair_starts = np.cumsum(pair_counts) - pair_counts
        predicted_indices = np.arange(len(pair_counts)).repeat(pair_counts)  # [pairs]
        true_indices = np.arange(self._pair_count) + (true_starts - pair_starts).repeat(pair_counts)

        ious = compute_iou(
            stack_boxes(predicted.boxes).take(predicted_indices, axis=0),
            stack_boxes(expected.boxes).take(true_indices, axis=0),
        )
        overlaps = ious >= self._threshold
        predicted_indices, true_indices = predicted_indices[overlaps], true_indices[overlaps]
        same_label = np.array(predicted.labels)[predicted_indices] == np.array(expected.labels)[true_indices]
        is_detected, is_recalled = np.zeros((2, len(expected.labels)), bool)
        is_detected[true_indices] = True
        is_recalled[true_indices[same_label]] = True

        endpoints = np.array(self._endpoints, int).reshape(-1, 2)  # [relations, 2]
        is_misclassified = is_detected & ~is_recalled
        self._chunks.append(
            ObjectMatches(is_recalled, ~is_detected[endpoints].all(1), is_misclassified[endpoints].any(1))
        )
        self._start_batch()

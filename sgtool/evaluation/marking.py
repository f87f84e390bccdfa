"""Marking the relations of a prediction as correct or wrong, and adding those that it missed."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from sgtool.datasets.input_boxes import require_boxes
from sgtool.errors import SgtoolError, format_value
from sgtool.evaluation.box_checks import scale_to_match
from sgtool.evaluation.config import DEFAULT_IOU
from sgtool.evaluation.matcher import NO_HIT, RelationMatcher, stack_boxes
from sgtool.evaluation.ranking import list_normalized_labels
from sgtool.io.image_resolver import ImageIndex, find_exclusive_matches
from sgtool.structures.boxes import compute_iou
from sgtool.structures.marks import MarkedRelation, MissedObject
from sgtool.structures.scene_graph import Relation, SceneGraph, get_related_indices, normalize_label

log = logging.getLogger("sgtool")


def mark_graphs(
    graphs: Iterable[SceneGraph],
    truth: Iterable[SceneGraph],
    directories: Sequence[Path] = (),
    truth_directories: Sequence[Path] = (),
) -> Iterator[SceneGraph]:
    """Compare predictions with the ground truth, for drawing. Matching is one to one, at IoU 0.5.

    Args:
        graphs: The predictions. They are all read before the first is yielded.
        truth: The ground truth, in any order.
        directories: Where the predictions' relative image paths start.
        truth_directories: The same for the ground truth.

    Yields:
        Each graph with `MarkedRelation`s by descending score, then the missed relations. A graph without
        ground truth is unchanged.

    Raises:
        SgtoolError: No graph has ground truth, or an object has no box.
    """
    graphs = list(graphs)
    matches = find_exclusive_matches(
        graphs, directories, ImageIndex(truth, "the ground truth", truth_directories)
    )
    unmatched = [graph.image for graph, match in zip(graphs, matches, strict=True) if not match]
    if unmatched:
        example = format_value(unmatched[0])
        if len(unmatched) == len(graphs):
            raise SgtoolError(f"`truth` has none of these images, such as {example}; check it and `split`")
        log.warning(
            "%d of %d graphs have no ground truth and no marks, such as %s",
            len(unmatched),
            len(graphs),
            example,
        )
    for graph, match in zip(graphs, matches, strict=True):
        yield _mark_graph(graph, match) if match else graph


def _mark_graph(graph: SceneGraph, ground_truth: SceneGraph) -> SceneGraph:
    require_boxes(graph, "the graphs to mark")
    require_boxes(ground_truth, "the ground truth")
    # A duplicate ground-truth relation would otherwise be shown as both correct and missed.
    distinct_relations = {
        (relation.subject, normalize_label(relation.predicate), relation.object): relation
        for relation in ground_truth.relations
    }
    ground_truth = replace(scale_to_match(ground_truth, graph), relations=list(distinct_relations.values()))

    matcher = RelationMatcher(len(graph.relations), [None])
    ranking = matcher.add(graph, ground_truth)[None]
    hit_ranks = (
        matcher.get_matches(None).compute_hit_ranks(DEFAULT_IOU, phrase=False, one_to_one=True).tolist()
    )
    correct_ranks = set(hit_ranks)
    relations: list[Relation] = [
        MarkedRelation(
            relation.subject,
            relation.predicate,
            relation.object,
            relation.score,
            mark="correct" if rank in correct_ranks else "wrong",
        )
        for rank, relation in enumerate(ranking)
    ]

    missed = [
        relation for relation, rank in zip(ground_truth.relations, hit_ranks, strict=True) if rank == NO_HIT
    ]
    objects, indices = list(graph.objects), _assign_objects(ground_truth, graph)
    for true_index in sorted(get_related_indices(missed) - indices.keys()):
        true_object = ground_truth.objects[true_index]
        indices[true_index] = len(objects)
        objects.append(MissedObject(true_object.label, true_object.box, attributes=true_object.attributes))
    relations += [
        MarkedRelation(indices[relation.subject], relation.predicate, indices[relation.object], mark="missed")
        for relation in missed
    ]
    return replace(graph, objects=objects, relations=relations)


def _assign_objects(ground_truth: SceneGraph, prediction: SceneGraph) -> dict[int, int]:
    """Map ground-truth object indices to predicted ones of the same label, greedily by IoU."""
    true_labels, labels = (
        np.array(list_normalized_labels(graph), str) for graph in (ground_truth, prediction)
    )
    true_boxes, boxes = (
        stack_boxes(scene_object.box for scene_object in graph.objects)
        for graph in (ground_truth, prediction)
    )
    ious = compute_iou(true_boxes[:, None], boxes)  # [true, predicted]
    is_candidate = (ious >= DEFAULT_IOU) & (true_labels[:, None] == labels)
    order = np.argsort(-ious[is_candidate], kind="stable")
    assignment: dict[int, int] = {}
    for true_index, predicted_index in np.argwhere(is_candidate)[order].tolist():
        if true_index not in assignment and predicted_index not in assignment.values():
            assignment[true_index] = predicted_index
    return assignment

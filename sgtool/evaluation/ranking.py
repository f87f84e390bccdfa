"""Ordering and limiting the relations of one predicted graph."""

import math
from collections import defaultdict
from operator import attrgetter

from msgspec.structs import replace

from sgtool.structures.scene_graph import Relation, SceneGraph, normalize_label

Triplet = tuple[str, str, str]
"""Subject label, predicate and object label."""


def list_normalized_labels(graph: SceneGraph) -> list[str]:
    """Return each object's label in the form in which labels are compared."""
    return [normalize_label(scene_object.label) for scene_object in graph.objects]


def list_normalized_triplets(graph: SceneGraph) -> list[Triplet]:
    """Return each relation's triplet in the form in which triplets are compared."""
    labels = list_normalized_labels(graph)
    return [
        (labels[relation.subject], normalize_label(relation.predicate), labels[relation.object])
        for relation in graph.relations
    ]


def sort_by_score(relations: list[Relation]) -> list[Relation]:
    """Sort by descending score. Ties keep their order, and relations without a score come last."""
    try:
        return sorted(relations, key=attrgetter("score"), reverse=True)  # twice as fast as the lambda
    except TypeError:
        return sorted(
            relations,
            key=lambda relation: -math.inf if relation.score is None else relation.score,
            reverse=True,
        )


def find_canonical_indices(graph: SceneGraph) -> list[int]:
    """Return, for each object, the index of the first object with the same label and box."""
    if len({tuple(scene_object.box or ()) for scene_object in graph.objects}) == len(graph.objects):
        return list(range(len(graph.objects)))
    first_indices: dict[tuple[object, ...], int] = {}
    return [
        first_indices.setdefault((normalize_label(scene_object.label), *(scene_object.box or ())), index)
        for index, scene_object in enumerate(graph.objects)
    ]


def merge_duplicate_objects(graph: SceneGraph) -> SceneGraph:
    """Return the graph with the objects that have the same label and box merged into one."""
    canonical = find_canonical_indices(graph)
    relations = [
        replace(relation, subject=canonical[relation.subject], object=canonical[relation.object])
        for relation in graph.relations
    ]
    return replace(graph, relations=relations).subgraph(dict.fromkeys(canonical))


def encode_pairs(relations: list[Relation], canonical: list[int]) -> list[int]:
    """Return one integer per relation that identifies its ordered pair. Integers hash faster than tuples."""
    object_count = len(canonical)
    return [canonical[relation.subject] * object_count + canonical[relation.object] for relation in relations]


def select_top_relations(
    ranking: list[Relation], canonical: list[int], top: int, per_pair: int | None
) -> list[Relation]:
    """Return the first `top` relations that give no ordered pair more than `per_pair` distinct predicates.

    Args:
        ranking: Relations by descending score.
        canonical: The result of `find_canonical_indices` for their graph.
    """
    selected = ranking[:top]
    if per_pair is None or len(selected) - len(set(encode_pairs(selected, canonical))) < per_pair:
        return selected  # too few pairs repeat for any to exceed the limit
    selected = []
    predicates_by_pair: defaultdict[tuple[int, int], set[str]] = defaultdict(set)
    for relation in ranking:
        predicates = predicates_by_pair[canonical[relation.subject], canonical[relation.object]]
        predicate = normalize_label(relation.predicate)
        if len(predicates) < per_pair or predicate in predicates:
            predicates.add(predicate)
            selected.append(relation)
            if len(selected) == top:
                break
    return selected

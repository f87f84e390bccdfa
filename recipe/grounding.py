"""Descriptions and captions state facts without boxes. This module assigns them to an image's boxes."""

import numpy as np
import vocabulary
from msgspec.structs import replace

from sgtool import Relation
from sgtool.structures.boxes import compute_area, compute_intersection, compute_iou

MIN_CONFIDENCE = 0.35  # of a pseudo-labelled box that a fact may refer to
MAX_PAIRS_PER_FACT, MAX_FIT_GAP = 5, 0.35


def select_objects(graph):
    """Keep a detector target's confident boxes, each under its most specific label and without a score."""
    objects = [scene_object for scene_object in graph.objects if (scene_object.score or 1) >= MIN_CONFIDENCE]
    boxes = np.array([scene_object.box for scene_object in objects]).reshape(-1, 4)
    is_same_box = compute_iou(boxes[:, None], boxes) > 0.8
    ancestors = [vocabulary.list_ancestors(scene_object.label) for scene_object in objects]
    kept = [
        replace(scene_object, score=None)
        for scene_object, row in zip(objects, is_same_box, strict=True)
        if not any(scene_object.label in ancestors[other] for other in np.flatnonzero(row))
    ]
    return replace(graph, objects=kept, tags=())


def ground_facts(graph, facts):
    """Return `graph`, whose boxes are normalized, with a relation for each pair that a fact likely means."""
    boxes = np.array([scene_object.box for scene_object in graph.objects]).reshape(-1, 4)
    names = [
        {scene_object.label, *vocabulary.list_ancestors(scene_object.label)} for scene_object in graph.objects
    ]
    predicates = {}
    for subject_label, predicate, object_label in facts:
        subjects, objects = (
            np.flatnonzero([label in own for own in names]) for label in (subject_label, object_label)
        )
        if len(subjects) and len(objects):
            predicates |= dict.fromkeys(_choose_pairs(boxes, subjects, objects, predicates), predicate)
    relations = [Relation(subject, predicate, target) for (subject, target), predicate in predicates.items()]
    return replace(graph, relations=relations)


def _choose_pairs(boxes, subjects, objects, used_pairs):
    """Pair each prominent instance of the smaller class with the one of the other that it touches most."""
    first, second, areas = boxes[subjects, None], boxes[objects], compute_area(boxes).clip(1e-6)
    separation = np.maximum(first[..., :2], second[:, :2]) - np.minimum(first[..., 2:], second[:, 2:])
    containment = compute_intersection(first, second) / np.minimum.outer(areas[subjects], areas[objects])
    contact = np.sqrt(containment) - 4 * np.linalg.norm(separation.clip(0), axis=-1)
    fit = contact + 0.15 * np.log(np.outer(areas[subjects], areas[objects]))  # [subjects, objects]
    fit[subjects[:, None] == objects] = -np.inf
    fit -= 0.3 * np.array([[(subject, target) in used_pairs for target in objects] for subject in subjects])
    if areas[subjects].max() <= areas[objects].max():
        cells = list(enumerate(fit.argmax(1)))
    else:
        cells = [(row, column) for column, row in enumerate(fit.argmax(0))]
    pairs = []
    for row, column in sorted(cells, key=lambda cell: -fit[cell]):
        pair = int(subjects[row]), int(objects[column])
        if fit[row, column] > fit.max() - MAX_FIT_GAP and pair not in used_pairs and pair[::-1] not in pairs:
            pairs.append(pair)
    return pairs[:MAX_PAIRS_PER_FACT]

"""Checks that predicted boxes share the ground truth's frame and convention, and are not copied from it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sgtool.datasets.geometry import describe_size_mismatch, get_box_extent, resize_graph
from sgtool.evaluation.matcher import stack_boxes
from sgtool.evaluation.ranking import list_normalized_labels
from sgtool.structures.boxes import compute_iou
from sgtool.structures.scene_graph import SceneGraph

GraphPairs = Sequence[tuple[SceneGraph, SceneGraph]]
"""Each prediction, scaled to its ground truth's pixels, with that ground truth."""

MIN_EVIDENCE = 10  # boxes; fewer can agree by chance

_ASPECT_TOLERANCE = 0.005

# A box convention is wrong if converting from it gains this many objects: a fraction of all, plus a
# multiple of those that it loses. The gap between the two IoUs keeps small shifts from counting.
_MIN_GAINED_FRACTION, _GAINS_PER_LOSS = 0.02, 4
_HIT_IOU, _MISS_IOU = 0.7, 0.5
_MAX_COMPARED_OBJECTS = 50  # ground-truth objects per image
_MIN_COORDINATE = 1e-9
_SIZE_REMEDY = 'state the "width" and "height" that the boxes refer to, in the predictions and the dataset'

# Tools differ by the inclusive last pixel and by rounding. Small frames, such as 0..1, get less tolerance.
_COPY_TOLERANCE_PIXELS, _COPY_TOLERANCE_FRACTION = 1.01, 1 / 490
_MIN_COPIED_FRACTION = 0.9
_MIN_COPY_IOU = 0.9  # a ground-truth box keeps this IoU however a tool rounds it


class CopiedBoxes(NamedTuple):
    """How much of the ground truth a set of predictions contains."""

    box_count: int  # predicted boxes that equal a ground-truth box
    task: str | None  # the task that provides that much, if nearly all boxes are copies


class _SameLabelPairs(NamedTuple):
    true_indices: np.ndarray  # [pairs] ascending, across images
    predicted_boxes: np.ndarray  # [pairs, 4]
    true_boxes: np.ndarray  # [pairs, 4]
    image_sizes: np.ndarray  # [pairs, 2]


def scale_to_match(graph: SceneGraph, reference: SceneGraph) -> SceneGraph:
    """Scale `graph` to the size of `reference`. Unless both state a size, they are taken to share pixels."""
    if not (graph.width and graph.height and reference.width and reference.height):
        return graph
    if (graph.width, graph.height) == (reference.width, reference.height):
        return graph
    return resize_graph(graph, reference.width, reference.height)


def has_estimated_size(ground_truth: SceneGraph, prediction: SceneGraph) -> bool:
    """Return whether the ground truth's size is only its boxes' extent, as in `Dataset.graphs` it can be."""
    width, height = ground_truth.width or 1, ground_truth.height or 1
    aspect_ratio = width * (prediction.height or 1) / (height * (prediction.width or 1))
    return (
        abs(aspect_ratio - 1) > _ASPECT_TOLERANCE
        and 1 not in (width, prediction.width)
        and get_box_extent(ground_truth) == (width, height)
    )


def describe_frame_error(prediction: SceneGraph, ground_truth: SceneGraph) -> str | None:
    """Return why the prediction cannot be scaled to the ground truth's pixels, with the remedy, or None."""
    width, height = ground_truth.width, ground_truth.height
    if not (width and height):
        if (prediction.width, prediction.height) == (1, 1):
            return "its boxes lie in 0..1, and the dataset has no size to scale them to; add sizes or images"
        return None
    if not (prediction.width and prediction.height):
        prediction = replace(prediction, width=width, height=height)
    if (prediction.width, prediction.height) == (width, height):
        cause = describe_size_mismatch(prediction, None)
        # A wrong size is harmless if both graphs share it, because nothing is scaled.
        return None if cause and describe_size_mismatch(ground_truth, None) else cause
    if ((prediction.width or 0) - (prediction.height or 0)) * (width - height) < 0:
        return (
            f"it is {prediction.width} × {prediction.height}, and {width} × {height} in the dataset; "
            "give both the boxes and the size of the image as displayed"
        )
    if cause := describe_size_mismatch(ground_truth, None):
        return f"in the dataset, {cause}"
    return describe_size_mismatch(prediction, None)


def describe_convention_error(graph_pairs: GraphPairs) -> str | None:
    """Return the other box convention that fits the predictions far better, with the remedy, or None."""
    pairs = _pair_by_label(graph_pairs)
    if not len(pairs.true_indices):
        return None
    _, group_starts = np.unique(pairs.true_indices, return_index=True)

    def compute_best_ious(boxes: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(compute_iou(boxes, pairs.true_boxes), group_starts)  # [true objects]

    original_ious = compute_best_ious(pairs.predicted_boxes)
    min_gain = max(MIN_EVIDENCE, _MIN_GAINED_FRACTION * len(group_starts))
    findings = []
    for boxes, convention in _iter_conversions(pairs):
        ious = compute_best_ious(boxes)
        gained = int(np.sum((ious >= _HIT_IOU) & (original_ious < _MISS_IOU)))
        lost = int(np.sum((original_ious >= _HIT_IOU) & (ious < _MISS_IOU)))
        if gained >= min_gain + _GAINS_PER_LOSS * lost:
            findings.append(
                (ious.sum(), f"{gained:,} missed objects are hit if its boxes are read as {convention}")
            )
    return max(findings)[1] if findings else None


def find_copied_boxes(graph_pairs: GraphPairs) -> CopiedBoxes:
    """Count the predicted boxes that equal the ground truth's, and infer the task that provided them."""
    copy_count = predicted_count = covered_count = true_count = 0
    has_true_labels = has_true_pairs = True
    for prediction, ground_truth in graph_pairs:
        long_side = max(ground_truth.width or 0, ground_truth.height or 0, *get_box_extent(ground_truth))
        tolerance = min(_COPY_TOLERANCE_PIXELS, _COPY_TOLERANCE_FRACTION * long_side)
        offsets = _get_boxes(prediction)[:, None] - _get_boxes(ground_truth)  # [predicted, true, 4]
        same_box = (np.abs(offsets) <= tolerance).all(2)
        same_object = same_box & (_get_labels(prediction)[:, None] == _get_labels(ground_truth))
        copy_count += int(same_box.any(1).sum())
        covered_count += int(same_box.any(0).sum())
        predicted_count += len(prediction.objects)
        true_count += len(ground_truth.objects)

        has_true_labels &= bool((same_object.any(1) == same_box.any(1)).all())
        subjects = [relation.subject for relation in ground_truth.relations]
        objects = [relation.object for relation in ground_truth.relations]
        has_true_pairs = has_true_pairs and all(
            (same_object[relation.subject, subjects] & same_object[relation.object, objects]).any()
            for relation in prediction.relations
        )
    if not copy_count or max(copy_count / predicted_count, covered_count / true_count) < _MIN_COPIED_FRACTION:
        return CopiedBoxes(copy_count, None)
    if not has_true_labels:
        return CopiedBoxes(copy_count, "sgcls")
    return CopiedBoxes(copy_count, "predicate" if has_true_pairs else "predcls")


def has_detected_boxes(graph_pairs: GraphPairs) -> bool:
    """Return whether at least half of the predicted boxes clearly differ from every ground-truth box."""
    best_ious = np.concatenate(
        [
            compute_iou(_get_boxes(prediction)[:, None], _get_boxes(ground_truth)).max(1, initial=0)
            for prediction, ground_truth in graph_pairs
        ]
    )
    return bool(np.sum(best_ious < _MIN_COPY_IOU) >= max(MIN_EVIDENCE, len(best_ious) / 2))


def _iter_conversions(pairs: _SameLabelPairs) -> Iterator[tuple[np.ndarray, str]]:
    """Yield the predicted boxes converted from each common convention, with its description."""
    _, boxes, true_boxes, sizes = pairs
    yield boxes[:, [1, 0, 3, 2]], "having x and y swapped; write left, top, right, bottom"

    # Scales are medians of the ratios between box centres, so that pairs of different objects cancel out.
    centres, true_centres = (
        (array[:, :2] + array[:, 2:]).clip(_MIN_COORDINATE) for array in (boxes, true_boxes)
    )
    ratios = centres / true_centres  # [pairs, 2]
    for reference_lengths, description in (
        (np.ones((len(sizes), 1)), "by {:.2g}"),
        (sizes.min(1, keepdims=True), "to a short side of about {:.0f}"),
        (sizes.max(1, keepdims=True), "to a long side of about {:.0f}"),
    ):
        length = np.median(ratios * reference_lengths)
        yield boxes * reference_lengths / length, f"scaled {description.format(length)}; {_SIZE_REMEDY}"
    width, height = fixed_size = np.median(ratios * sizes, axis=0)
    yield (
        boxes * np.tile(sizes / fixed_size, 2),
        f"scaled to about {width:.0f} × {height:.0f}; {_SIZE_REMEDY}",
    )


def _pair_by_label(graph_pairs: GraphPairs) -> _SameLabelPairs:
    """Pair each ground-truth object with each predicted object of the same image and label."""
    chunks, offset = [], 0
    for prediction, ground_truth in graph_pairs:
        true_labels = _get_labels(ground_truth)[:_MAX_COMPARED_OBJECTS]
        true_indices, predicted_indices = np.nonzero(true_labels[:, None] == _get_labels(prediction))
        size = (ground_truth.width, ground_truth.height)
        chunks.append(
            _SameLabelPairs(
                offset + true_indices,
                _get_boxes(prediction)[predicted_indices],
                _get_boxes(ground_truth)[true_indices],
                np.full((len(true_indices), 2), size if all(size) else get_box_extent(ground_truth), float),
            )
        )
        offset += len(ground_truth.objects)
    return _SameLabelPairs(*map(np.concatenate, zip(*chunks, strict=True)))


def _get_boxes(graph: SceneGraph) -> np.ndarray:
    return stack_boxes(scene_object.box for scene_object in graph.objects)


def _get_labels(graph: SceneGraph) -> np.ndarray:
    return np.array(list_normalized_labels(graph), str)

"""Runs the detector on the training images, and puts its detections in place of the annotated objects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from sgtool.models.detectors.heads import DetectionHead, compute_label_alternatives
from sgtool.models.structures import LabelQueries
from sgtool.structures.boxes import compute_iou
from sgtool.training.collation import pad_arrays
from sgtool.training.data import Example
from sgtool.training.feature_cache import FeatureBatch

_MAX_DETECTIONS, _MIN_SCORE = 20, 0.12
_MIN_MATCH_IOU = 0.4
_MIN_LABEL_PROBABILITY = 1e-7  # 0 would rule out the true label


class ImageDetections(NamedTuple):
    """N detections of one image."""

    boxes: np.ndarray  # [N, 4] xyxy, normalized
    labels: np.ndarray  # [N]
    scores: np.ndarray  # [N]
    label_distributions: np.ndarray | None = None  # [N, labels]
    annotated_distributions: np.ndarray | None = None  # [annotated objects, labels]


def create_identity_queries(head: DetectionHead) -> LabelQueries:
    """Return the queries for the head's own labels, on its device."""
    embeddings = head.get_buffer("queries")
    ones = embeddings.new_ones(len(embeddings))
    return LabelQueries(embeddings, ones.diag(), familiarity=ones, is_requested=torch.zeros_like(ones))


@torch.no_grad()
def detect_objects(
    head: DetectionHead, examples: Sequence[Example], batches: Iterable[FeatureBatch], classify: bool = False
) -> Iterator[tuple[int, ImageDetections]]:
    """Yield the index and the detections of each example whose image is in `batches`.

    Args:
        head: The detection head, on the device of the features.
        examples: Several may share an image.
        batches: The detector's features. Each image occurs once.
        classify: Also compute the label distributions of the detections and of the annotated boxes.
    """
    queries, indices_by_path = create_identity_queries(head.eval()), defaultdict[Path | None, list[int]](list)
    for index, example in enumerate(examples):
        indices_by_path[example.image_path].append(index)
    for paths, features in batches:
        detected = head(features, queries)
        columns = list(detected)
        if classify:
            columns.append(
                compute_label_alternatives(head.classify(features, queries, detected.boxes), detected)
            )
        arrays = [column[:, :_MAX_DETECTIONS].cpu().numpy() for column in columns]
        if classify:
            no_boxes = np.zeros((0, 4), np.float32)
            boxes = [
                np.concatenate([no_boxes, *(examples[i].boxes for i in indices_by_path[path])])
                for path in paths
            ]
            annotated = (
                head.classify(features, queries, pad_arrays(boxes).to(features.boxes.device)).cpu().numpy()
            )
        for row, path in enumerate(paths):
            is_kept, start = arrays[2][row] >= _MIN_SCORE, 0
            detections = ImageDetections(*(array[row][is_kept] for array in arrays))
            for index in indices_by_path[path]:
                if classify:
                    stop = start + len(examples[index].boxes)
                    detections, start = (
                        detections._replace(annotated_distributions=annotated[row, start:stop]),
                        stop,
                    )
                yield index, detections


def replace_objects(example: Example, detections: ImageDetections) -> Example:
    """Return `example` with the detections as its objects, false positives included.

    Relations and attributes move to the matching detection. An undetected object that has any is appended.
    """
    overlaps = compute_iou(example.boxes[:, None], detections.boxes)  # [objects, detections]
    is_candidate = (overlaps >= _MIN_MATCH_IOU) & (example.labels[:, None] == detections.labels)
    gains, new_indices = is_candidate * (overlaps + detections.scores), np.full(len(example.boxes), -1)
    while gains.any():  # greedy one-to-one matching
        object_index, detection_index = divmod(int(gains.argmax()), gains.shape[1])
        new_indices[object_index] = detection_index
        gains[object_index], gains[:, detection_index] = 0, 0

    is_appended = np.zeros(len(example.boxes), bool)
    is_appended[example.relations[:, ::2]] = is_appended[example.attributes[:, 0]] = True
    is_appended &= new_indices < 0
    appended_count = int(is_appended.sum())
    new_indices[is_appended] = len(detections.boxes) + np.arange(appended_count)
    relations, attributes = example.relations.copy(), example.attributes.copy()
    relations[:, ::2], attributes[:, 0] = new_indices[relations[:, ::2]], new_indices[attributes[:, 0]]

    distributions = None
    if detections.label_distributions is not None and detections.annotated_distributions is not None:
        rows = [detections.label_distributions, detections.annotated_distributions[is_appended]]
        distributions = np.concatenate(rows) + _MIN_LABEL_PROBABILITY
    return example._replace(
        boxes=np.concatenate([detections.boxes, example.boxes[is_appended]]),
        labels=np.concatenate([detections.labels, example.labels[is_appended]]),
        scores=np.concatenate([detections.scores, np.full(appended_count, _MIN_SCORE, np.float32)]),
        relations=relations,
        attributes=attributes,
        label_distributions=distributions,
    )

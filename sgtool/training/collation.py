"""Collation of examples into padded batches for the relation head, with augmentation and pair sampling."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sgtool.models.relation_heads.spatial import compute_proximity
from sgtool.structures.boxes import flip_boxes
from sgtool.training.data import Example, TrainingData, concatenate_relations
from sgtool.training.mixture import DatasetConfig
from sgtool.training.settings import TrainingSettings

# The expected number of unrelated pairs per image. Importance weights make the sample stand for all of them.
_FILTER_NEGATIVE_COUNT, _FILTER_NEGATIVE_COUNT_WITH_SALIENCE, _CLASSIFIER_NEGATIVE_COUNT = 400, 48, 14
_PROXIMITY_EXPONENT = 4  # near pairs are the hard negatives, and are sampled more often

_FLIP_PROBABILITY = 0.5
_MIN_SIDE_FRACTION = 0.3  # a flip preserves a predicate whose subject is this often on either side
_SCORE_NOISE_PROBABILITY, _NOISY_SCORE_RANGE = 0.5, (0.15, 0.5)  # per image of annotated boxes
_CONTEXT_DROPOUT, _DROPPED_SCORE = 0.1, 1e-6  # per object of such an image
_DETECTED_LABELS_PROBABILITY = 0.75  # per image, under `joint_labels`
_HIDDEN_LABELS_PROBABILITY = 0.5  # per image, for a head that classifies objects
_IMAGE_DROPOUT = 0.15  # for a head that must also work without the image


class PairTargets[T](NamedTuple):
    """P ordered pairs of one image, or [B, P] of a batch. Padding has weight 0."""

    indices: T  # [P, 2] subject and object
    predicates: T  # [P] 0 for an unrelated pair
    is_related: T  # [P]
    weights: T  # [P] the inverse of the sampling probability
    confidences: T  # [P] the probability that both objects are correct
    reciprocal_ranks: T  # [P] 1 for the first triplet of the annotation, 1/2 for the second, and so on


class ObjectTargets[T](NamedTuple):
    """N objects of one image, or [B, N] of a batch."""

    boxes: T  # [N, 4] xyxy, normalized
    labels: T  # [N]
    scores: T  # [N] the detector's, or an imitation of them; 0 for padding
    is_verified: T  # [N] whether an annotation confirms the label
    blur: T  # [N] in 0..1: how much of the input label is replaced by similar labels
    # [N, labels] replaces the input label in each row that is not all 0. [N, 0] if no row does.
    label_distributions: T
    attributes: T  # [N, attributes] bool


class RelationBatch(NamedTuple):
    """B images, padded to the most objects and pairs among them."""

    objects: ObjectTargets[Tensor]
    filter_pairs: PairTargets[Tensor]  # for the pair filter; each pair occurs once
    classifier_pairs: PairTargets[Tensor]  # for the predicate classifier; one per annotated relation
    dataset_indices: Tensor  # [B]
    images: Any  # what the `ImageLoader` returns; None without one


ImageLoader = Callable[[Sequence[Path | None]], Any]
"""Loads a batch of images or their features. A path is None where the head gets no image. It is picklable."""


class RelationCollator:
    """Builds `RelationBatch`es. The augmentation imitates the errors of a detector."""

    def __init__(
        self, data: TrainingData, settings: TrainingSettings, load_images: ImageLoader | None
    ) -> None:
        self._settings, self._load_images = settings, load_images
        self._dataset_configs = data.dataset_configs
        self._label_count, predicate_count, self._attribute_count = map(len, data.class_names)
        self._is_flip_invariant = find_flip_invariant_predicates(data.training, predicate_count)

    def __call__(self, examples: Sequence[Example], rng: np.random.Generator) -> RelationBatch:
        image_paths, objects, filter_pairs, classifier_pairs = [], [], [], []
        for example in examples:
            image_path = example.image_path if self._load_images else None
            if not self._settings.classifies_objects and rng.random() < _IMAGE_DROPOUT:
                image_path = None
            image_paths.append(image_path)
            objects.append(self._augment_objects(example, may_flip=image_path is None, rng=rng))
            pairs = self._sample_pairs(example, objects[-1].boxes, rng)
            filter_pairs.append(pairs[0])
            classifier_pairs.append(pairs[1])
        return RelationBatch(
            ObjectTargets._make(map(pad_arrays, zip(*objects, strict=True))),
            PairTargets._make(map(pad_arrays, zip(*filter_pairs, strict=True))),
            PairTargets._make(map(pad_arrays, zip(*classifier_pairs, strict=True))),
            torch.tensor([example.dataset_index for example in examples]),
            self._load_images(image_paths) if self._load_images else None,
        )

    def _augment_objects(
        self, example: Example, may_flip: bool, rng: np.random.Generator
    ) -> ObjectTargets[np.ndarray]:
        settings, boxes, count = self._settings, example.boxes, len(example.boxes)
        may_flip = may_flip and settings.flip and bool(self._is_flip_invariant[example.relations[:, 1]].all())
        if may_flip and rng.random() < _FLIP_PROBABILITY:
            boxes = flip_boxes(boxes)

        is_verified = np.full(count, example.scores is None)
        is_verified[example.relations[:, ::2]] = True
        scores = example.scores
        if scores is None:
            sizes = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
            boxes = boxes + sizes * rng.normal(0, settings.jitter, boxes.shape)
            scores = np.ones(count)
            if rng.random() < _SCORE_NOISE_PROBABILITY:
                scores = rng.uniform(*_NOISY_SCORE_RANGE, count)
                scores[rng.random(count) < _CONTEXT_DROPOUT] = _DROPPED_SCORE

        blur = np.zeros(count)
        if "words" in settings.cues or (settings.joint_labels and example.label_distributions is None):
            blur = (rng.random(count) < settings.blur) * np.sqrt(rng.random(count))
        return ObjectTargets(
            boxes=boxes.astype(np.float32),
            labels=example.labels,
            scores=scores.astype(np.float32),
            is_verified=is_verified,
            blur=blur.astype(np.float32),
            label_distributions=self._sample_label_distributions(example, rng),
            attributes=example.encode_attributes(self._attribute_count),
        )

    def _sample_label_distributions(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        """Train one head for labels that are given, detected (a distribution) and hidden (uniform)."""
        settings = self._settings
        width = self._label_count if settings.classifies_objects or settings.joint_labels else 0
        distributions = np.zeros((len(example.labels), width), np.float32)
        if example.label_distributions is not None and rng.random() < _DETECTED_LABELS_PROBABILITY:
            distributions[:] = example.label_distributions
        if settings.classifies_objects and rng.random() < _HIDDEN_LABELS_PROBABILITY:
            distributions[:] = 1 / self._label_count
        return distributions

    def _sample_pairs(
        self, example: Example, boxes: np.ndarray, rng: np.random.Generator
    ) -> tuple[PairTargets[np.ndarray], PairTargets[np.ndarray]]:
        """Return the pairs for the pair filter and for the predicate classifier."""
        settings, config = self._settings, self._dataset_configs[example.dataset_index]
        scores = np.ones(len(boxes), np.float32) if example.scores is None else example.scores
        confidences = np.outer(scores, scores)  # [N, N]
        proximity = compute_proximity(torch.from_numpy(boxes)).numpy()
        weights = _find_unrelated_pairs(example, config) * confidences * proximity**_PROXIMITY_EXPONENT
        weights /= max(weights.sum(), 1e-9)

        if settings.salience:
            filter_count = _FILTER_NEGATIVE_COUNT_WITH_SALIENCE
            classifier_count = _CLASSIFIER_NEGATIVE_COUNT if config.described else 0
        else:  # the classifier needs unrelated pairs only to retain a base model's outputs on them
            filter_count = _FILTER_NEGATIVE_COUNT
            classifier_count = _CLASSIFIER_NEGATIVE_COUNT if settings.keep_vocabulary else 0
        # A dataset without negatives would only teach the filter to accept every pair.
        filter_rows = example.relations.tolist() if config.unrelated != "none" else []
        distinct_relations = list({(row[0], row[2]): row for row in filter_rows}.values())
        filter_relations = np.array(distinct_relations, np.int64).reshape(-1, 3)
        return (
            _create_pair_targets(filter_relations, example.labels, confidences, filter_count * weights, rng),
            _create_pair_targets(
                example.relations, example.labels, confidences, classifier_count * weights, rng
            ),
        )


def pad_arrays(arrays: Sequence[np.ndarray]) -> Tensor:
    """Stack arrays [length, ...] into a zero-padded tensor [B, max(lengths, 1), ...]."""
    lengths = np.array([len(array) for array in arrays])
    padded = np.zeros((len(arrays), max(int(lengths.max()), 1), *arrays[0].shape[1:]), arrays[0].dtype)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = np.concatenate(arrays)
    return torch.from_numpy(padded)


def find_flip_invariant_predicates(examples: Sequence[Example], predicate_count: int) -> np.ndarray:
    """Return bool [predicates]: whether the subject is about as often left of the object as right of it.

    The boxes show this in any language. A predicate with too few examples to tell is never flipped.
    """
    boxes, _, relations = concatenate_relations(examples)
    subjects, predicates, objects = relations.T
    is_right = (boxes[subjects] - boxes[objects])[:, ::2].sum(1) > 0
    totals = np.bincount(predicates, minlength=predicate_count)
    right_counts = np.bincount(predicates[is_right], minlength=predicate_count)
    return np.minimum(right_counts, totals - right_counts) > _MIN_SIDE_FRACTION * totals + np.sqrt(totals) / 2


def _find_unrelated_pairs(example: Example, config: DatasetConfig) -> np.ndarray:
    """Return bool [N, N]: the pairs that are negatives by the dataset's conventions."""
    count, (subjects, _, objects) = len(example.boxes), example.relations.T
    is_unrelated = np.full((count, count), config.unrelated == "all")
    if config.unrelated == "subjects":
        is_unrelated[subjects] = True
    is_unrelated[subjects, objects] = False
    np.fill_diagonal(is_unrelated, False)
    return is_unrelated


def _create_pair_targets(
    relations: np.ndarray,
    labels: np.ndarray,
    confidences: np.ndarray,
    expected_counts: np.ndarray,
    rng: np.random.Generator,
) -> PairTargets[np.ndarray]:
    """Return all `relations` [R, 3], and then each pair with a probability of `expected_counts` [N, N]."""
    is_sampled = rng.random(expected_counts.shape) < expected_counts
    indices = np.concatenate([relations[:, ::2], np.argwhere(is_sampled)])
    relation_count, pair_count = len(relations), len(indices)
    label_list = labels.tolist()
    ranks: dict[tuple[int, int, int], int] = {}
    reciprocal_ranks, weights = np.zeros(pair_count, np.float32), np.ones(pair_count, np.float32)
    for index, (subject, predicate, target) in enumerate(relations.tolist()):
        rank = ranks.setdefault((label_list[subject], predicate, label_list[target]), len(ranks) + 1)
        reciprocal_ranks[index] = 1 / rank
    weights[relation_count:] = 1 / np.minimum(expected_counts[is_sampled], 1)
    predicates = np.zeros(pair_count, np.int64)
    predicates[:relation_count] = relations[:, 1]
    is_related = np.arange(pair_count) < relation_count
    return PairTargets(
        indices, predicates, is_related, weights, confidences[indices[:, 0], indices[:, 1]], reciprocal_ranks
    )

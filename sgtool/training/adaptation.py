"""Fits an `AdaptedHead` to a dataset's classes, from its annotations and whichever images it has."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from scipy import optimize, special
from torch import Tensor
from torch.nn import functional

from sgtool.models.detectors import EncoderSpec
from sgtool.models.detectors.adapted_head import AdaptedHead, Proposals, encode_box_shape
from sgtool.models.detectors.heads import apply_box_deltas, nms
from sgtool.models.ops import pairwise_iou
from sgtool.models.structures import ImageFeatures, LabeledBoxes
from sgtool.structures.boxes import flip_boxes
from sgtool.training.attributes import minimize_loss
from sgtool.training.data import Example, list_image_paths
from sgtool.training.detections import create_identity_queries
from sgtool.training.feature_cache import FeatureCache, convert_features

logger = logging.getLogger("sgtool")

MAX_ADAPTATION_IMAGES = 1000  # labelled, and as many unlabelled; more add little

_MAX_FLIPPED_IMAGES = 300  # a dataset up to this size is also used mirrored
_MIN_BIAS = 2.0  # a class that is seldom annotated is still detected where the evidence is strong
_DISABLED_BIAS, _MIN_PROPOSAL_LOGIT = -1e3, -100  # a proposal under the second is padding or disabled
_BIAS_PENALTY = 0.25
# Pseudo-counts that shrink a rare class towards the average of all.
_BOX_PRIOR_COUNT, _COOCCURRENCE_PRIOR_COUNT, _SHIFT_PRIOR_COUNT = 5, 10, 10
_MIN_SHIFT_IOU, _MIN_POSITIVE_IOU = 0.25, 0.5
_MAX_BOX_SHIFT, _SHIFT_INLIER_ERROR = 0.3, 0.1  # relative to the box size
# Standard deviations of Gaussian priors. The first is reached at _FULL_PRIOR_IMAGE_COUNT images.
_FEATURE_PRIOR, _EMBEDDING_PRIOR, _CLASS_BIAS_PRIOR = 0.5, 1.1, 0.25
_FULL_PRIOR_IMAGE_COUNT = 100
_PER_CLASS_BUFFERS = ("bias", "box_shift", "embedding_weights")


class _ImageProposals(NamedTuple):
    proposals: Proposals  # a batch of one image
    example: Example


@torch.no_grad()
def adapt_head(
    head: AdaptedHead,
    spec: EncoderSpec,
    device: torch.device,
    examples: Sequence[Example],
    unlabelled_paths: Sequence[Path],
    keep_absent_labels: bool = False,
) -> None:
    """Fit `head` in place, starting from its current weights.

    Args:
        head: The head, on the CPU.
        spec: OWL-ViT's encoder.
        device: Where the encoder runs.
        examples: The annotations. Those without an image contribute class statistics.
        unlabelled_paths: Further images, for the class biases. There must be at least one image in all.
        keep_absent_labels: Leave the labels that `examples` lack unchanged, and out of the fit.
    """
    labelled = [example for example in examples if example.image_path]
    labelled = labelled[:: len(labelled) // MAX_ADAPTATION_IMAGES + 1]
    logger.info(
        "adapting the detector on %d labelled and %d other images", len(labelled), len(unlabelled_paths)
    )
    cache, paths = FeatureCache([spec], device), [*list_image_paths(labelled), *unlabelled_paths]
    cache.fill(paths)

    if not head.feature_weights.any():  # trained weights depend on the statistics that they were trained with
        _count_class_statistics(head, examples)
    labels = np.concatenate([example.labels for example in examples])
    counts_per_image = np.bincount(labels, minlength=len(head.bias)) / len(examples)
    is_frozen = torch.from_numpy(keep_absent_labels & (counts_per_image == 0))
    frozen_rows = {name: head.get_buffer(name)[is_frozen] for name in _PER_CLASS_BUFFERS}
    _fit_biases(head, cache, paths, counts_per_image)
    head.bias[is_frozen] = _DISABLED_BIAS
    if labelled:
        images = _propose_objects(head, cache, labelled)
        if len(labelled) <= _MAX_FLIPPED_IMAGES:
            flipped_spec = spec._replace(
                preprocess=partial(_preprocess_flipped, spec.preprocess), variant=f"{spec.variant} flipped"
            )
            flipped = [example._replace(boxes=flip_boxes(example.boxes)) for example in labelled]
            images += _propose_objects(head, FeatureCache([flipped_spec], device), flipped)
        _fit_box_shifts(head, images)
        _fit_rescoring(head, images)
    for name, rows in frozen_rows.items():
        head.get_buffer(name)[is_frozen] = rows


def _preprocess_flipped(preprocess: Callable[[Image.Image], Any], image: Image.Image) -> Any:
    return preprocess(ImageOps.mirror(image))


def _read_features(cache: FeatureCache, path: Path | None) -> ImageFeatures:
    return convert_features(cache.read_batch([path]), torch.device("cpu"))


def _propose_objects(
    head: AdaptedHead, cache: FeatureCache, examples: Sequence[Example]
) -> list[_ImageProposals]:
    cache.fill(list_image_paths(examples))
    queries = create_identity_queries(head)
    return [
        _ImageProposals(head.propose(_read_features(cache, example.image_path), queries), example)
        for example in examples
    ]


def _count_class_statistics(head: AdaptedHead, examples: Sequence[Example]) -> None:
    """Set each class's Gaussian over box shapes, and the log lift of each pair of classes in one image."""
    labels = np.concatenate([example.labels for example in examples])
    shapes = encode_box_shape(torch.from_numpy(np.concatenate([example.boxes for example in examples])))
    prior_mean, prior_covariance = shapes.mean(0), shapes.T.cov(correction=0) + 1e-3 * torch.eye(4)
    for label in range(len(head.bias)):
        class_shapes = shapes[torch.from_numpy(labels == label)]
        count = len(class_shapes) + _BOX_PRIOR_COUNT
        head.box_mean[label] = (class_shapes.sum(0) + _BOX_PRIOR_COUNT * prior_mean) / count
        residuals = class_shapes - head.box_mean[label]
        covariance = (residuals.T @ residuals + _BOX_PRIOR_COUNT * prior_covariance) / count
        head.box_precision[label] = covariance.inverse()

    joint_counts = np.zeros(head.cooccurrence.shape)
    for example in examples:
        joint_counts[np.ix_(example.labels, example.labels)] += 1
    image_counts = joint_counts.diagonal()
    marginals = (image_counts + 0.01) / len(examples)
    conditionals = (joint_counts + _COOCCURRENCE_PRIOR_COUNT * marginals) / (
        image_counts[:, None] + _COOCCURRENCE_PRIOR_COUNT
    )
    head.cooccurrence.copy_(torch.from_numpy(np.log(conditionals / marginals)).fill_diagonal_(0))


def _fit_biases(
    head: AdaptedHead, cache: FeatureCache, paths: Sequence[Path], counts_per_image: np.ndarray
) -> None:
    """Set the biases so that each class's expected count matches its annotated one. This needs no boxes."""
    queries, label_batches, logit_batches = create_identity_queries(head), [], []
    for path in paths:
        features = _read_features(cache, path)
        _, peak_labels, peak_logits = nms(
            *head.compute_logits(features, queries), features.box_mask, head.nms_candidate_count
        )
        label_batches.append(peak_labels[0].numpy())
        logit_batches.append(peak_logits[0].numpy())
    labels, logits = np.concatenate(label_batches), np.concatenate(logit_batches)

    def compute_surplus(change: float, class_logits: np.ndarray, expected_count: float) -> float:
        return special.expit(class_logits + change).sum() - expected_count + _BIAS_PENALTY * change

    for label, expected_count in enumerate(counts_per_image * len(paths)):
        arguments = (logits[labels == label], expected_count)
        head.bias[label] += optimize.brentq(compute_surplus, -1e6, 1e6, arguments, xtol=1e-4, maxiter=500)
    head.bias.clamp_(min=_MIN_BIAS)


def _match_proposals(proposed: LabeledBoxes, example: Example, min_iou: float) -> tuple[Tensor, Tensor]:
    """For each annotated object that has any, return the index of its first proposal, and its own box."""
    boxes, labels = torch.from_numpy(example.boxes), torch.from_numpy(example.labels)
    is_match = (pairwise_iou(proposed.boxes[0], boxes) >= min_iou) & (proposed.labels[0, :, None] == labels)
    is_detected = is_match.any(0)
    return is_match.int().argmax(0)[is_detected], boxes[is_detected]


def _fit_box_shifts(head: AdaptedHead, images: Sequence[_ImageProposals]) -> None:
    """Add a robust mean, per class, of the offset from the predicted box edges to the annotated ones."""
    label_batches, error_batches = [], []
    for proposals, example in images:
        indices, annotated_boxes = _match_proposals(proposals.objects, example, _MIN_SHIFT_IOU)
        boxes, matched_labels = proposals.objects.boxes[0, indices], proposals.objects.labels[0, indices]
        sizes = (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
        label_batches.append(matched_labels)
        error_batches.append((annotated_boxes - boxes) / sizes - head.box_shift[matched_labels])
    labels, errors = torch.cat(label_batches), torch.cat(error_batches)  # [matches], [matches, 4]
    weights = _SHIFT_INLIER_ERROR / errors.abs().mean(1, keepdim=True).clamp(min=_SHIFT_INLIER_ERROR)
    overall_shift = (weights * errors).sum(0) / (weights.sum() + _SHIFT_PRIOR_COUNT)
    class_weights = functional.one_hot(labels, len(head.bias)).T * weights.T  # [labels, matches]
    class_shifts = (
        class_weights @ (errors - overall_shift) / (class_weights.sum(1, keepdim=True) + _SHIFT_PRIOR_COUNT)
    )
    head.box_shift.add_(overall_shift + class_shifts).clamp_(-_MAX_BOX_SHIFT, _MAX_BOX_SHIFT)


def _fit_rescoring(head: AdaptedHead, images: Sequence[_ImageProposals]) -> None:
    """Fit a logistic regression from a proposal's features and embedding to whether it is annotated."""
    rows = []
    for (objects, proposal_features, proposal_embeddings), example in images:
        shifted = objects._replace(boxes=apply_box_deltas(objects.boxes, head.box_shift[objects.labels]))
        is_annotated = torch.zeros_like(objects.scores)
        is_annotated[0, _match_proposals(shifted, example, _MIN_POSITIVE_IOU)[0]] = 1
        columns = (objects.labels, objects.scores, proposal_features, proposal_embeddings, is_annotated)
        rows.append([column[objects.scores > _MIN_PROPOSAL_LOGIT] for column in columns])
    labels, logits, features, embeddings, targets = map(torch.cat, zip(*rows, strict=True))

    # The variables are the weights' changes, in units of their prior's standard deviation.
    label_count, embedding_size = head.embedding_weights.shape
    feature_deviation = _FEATURE_PRIOR * min(1.0, len(images) / _FULL_PRIOR_IMAGE_COUNT)
    class_deviations = torch.tensor([_EMBEDDING_PRIOR] * (embedding_size - 1) + [_CLASS_BIAS_PRIOR])
    shapes = (features.shape[1], embedding_size, (label_count, embedding_size))
    variables = feature_change, shared_change, class_change = [
        torch.zeros(shape, requires_grad=True) for shape in shapes
    ]

    def compute_weights() -> tuple[Tensor, Tensor]:
        return (
            head.feature_weights + feature_deviation * feature_change,
            head.embedding_weights + _EMBEDDING_PRIOR * shared_change + class_deviations * class_change,
        )

    def compute_loss() -> Tensor:
        feature_weights, embedding_weights = compute_weights()
        embedding_logits = (embeddings * functional.embedding(labels, embedding_weights)).sum(1)
        loss = functional.binary_cross_entropy_with_logits(
            logits + features @ feature_weights + embedding_logits, targets, reduction="sum"
        )
        return loss + sum(variable.square().sum() for variable in variables) / 2

    minimize_loss(compute_loss, variables, max_iterations=200, history_size=10)
    head.feature_weights, head.embedding_weights = compute_weights()

"""Gradient training of a trained or compact detection head, on a frozen encoder's cached features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid, softplus
from torchvision.ops import generalized_box_iou_loss

from sgtool.datasets.vocabulary import build_name_index
from sgtool.models.detectors.heads import SAME_OBJECT_IOU, DetectionHead
from sgtool.models.detectors.trained_head import TrainedHead
from sgtool.models.ops import gather_rows, pairwise_iou
from sgtool.models.structures import ImageFeatures, LabeledBoxes
from sgtool.structures.scene_graph import normalize_label
from sgtool.training.collation import pad_arrays
from sgtool.training.data import Example, TrainingData
from sgtool.training.detections import create_identity_queries
from sgtool.training.feature_cache import FeatureCache, convert_features
from sgtool.training.loop import Schedule, TrainingStage
from sgtool.training.settings import TrainingSettings

_BATCH_SIZE = 16
# The per-class parameters, with the standard deviation of a Gaussian prior around their initial values.
_TRAINED_HEAD_PRIORS = {"per_class.weight": 0.1, "per_class.bias": 1.0, "per_class_gain": 0.4}
_COMPACT_HEAD_PRIORS = {"classifier.weight": 0.1, "classifier.bias": 1.0}
_INHERITED_PRECISION_FACTOR = 31.0  # the prior of a label that the base model has learned is this much firmer
_LABEL_DROPOUT = 0.1  # the fraction of labels that a step treats as unknown, to train the class-agnostic part
_UNBOXED_INSTANCE_WEIGHT = 0.4  # of the negatives of a label that is present, but not annotated exhaustively
_MIN_POSITIVE_IOU, _MIN_BOX_LOSS_IOU = 0.5, 0.25
_BOX_LOSS_WEIGHT, _INEXACT_BOX_WEIGHT = 2.0, 0.3  # the second applies to labels that are not exhaustive
_COMPETITOR_MARGIN = 1.0  # in logits


class DetectionBatch(NamedTuple):
    """B images with G annotated objects."""

    features: ImageFeatures
    targets: LabeledBoxes  # [B, G]; scores are 1, or 0 for padding
    negative_weights: Tensor  # [B, labels] the loss weight of a label's unmatched candidates
    box_weights: Tensor  # [B, G]


class DetectionCollator:
    """Builds `DetectionBatch`es by each dataset's `exhaustive` and `absent`."""

    def __init__(self, data: TrainingData, cache: FeatureCache) -> None:
        self._cache, label_index = cache, build_name_index(data.class_names.labels)
        self._absent_weights = [config.absent for config in data.dataset_configs]
        self._is_exhaustive = np.zeros((len(data.dataset_configs), len(label_index)), bool)
        for row, config in zip(self._is_exhaustive, data.dataset_configs, strict=True):
            names = label_index if config.exhaustive is None else config.exhaustive
            row[[label_index[normalize_label(name)] for name in names]] = True

    def select_examples(self, examples: Sequence[Example]) -> list[Example]:
        """Return one example per image file: that of the first dataset that provides negatives."""
        has_negatives = self._is_exhaustive.any(1) | (np.array(self._absent_weights) > 0)
        usable = [
            example for example in examples if example.image_path and has_negatives[example.dataset_index]
        ]
        return list({example.image_path: example for example in reversed(usable)}.values())

    def __call__(self, examples: Sequence[Example], rng: np.random.Generator) -> DetectionBatch:
        negative_weights, box_weights = [], []
        for example in examples:
            is_exhaustive = self._is_exhaustive[example.dataset_index]
            weights = np.full(len(is_exhaustive), self._absent_weights[example.dataset_index], np.float32)
            weights[example.labels] = _UNBOXED_INSTANCE_WEIGHT
            negative_weights.append(np.maximum(weights, is_exhaustive))
            box_weights.append(
                np.where(is_exhaustive[example.labels], 1, _INEXACT_BOX_WEIGHT).astype(np.float32)
            )
        targets = LabeledBoxes(
            pad_arrays([example.boxes for example in examples]),
            pad_arrays([example.labels for example in examples]),
            pad_arrays([np.ones(len(example.labels), np.float32) for example in examples]),
        )
        features = self._cache.read_batch([example.image_path for example in examples])
        assert features is not None  # `select_examples` keeps only those with an image
        return DetectionBatch(features, targets, pad_arrays(negative_weights), pad_arrays(box_weights))


class DetectionHeadLoss(nn.Module):
    """Maps a `DetectionBatch` to named scalar losses.

    Args:
        head: A trained or compact head.
        image_count: The size of the training set, by which the prior is divided.
        is_inherited: bool [labels] The labels of a base model whose vocabulary is kept. If given, only the
            per-class parameters train, so that the labels absent from the data stay as they are.
    """

    initial_weights: Tensor
    precisions: Tensor

    def __init__(self, head: DetectionHead, image_count: int, is_inherited: np.ndarray | None) -> None:
        super().__init__()
        self.head, self._image_count, self._keeps_vocabulary = head, image_count, is_inherited is not None
        self._priors = _TRAINED_HEAD_PRIORS if isinstance(head, TrainedHead) else _COMPACT_HEAD_PRIORS
        self._trains_shared_layers = isinstance(head, TrainedHead) and is_inherited is None
        for name, parameter in head.named_parameters():
            parameter.requires_grad_(name in self._priors or self._trains_shared_layers)
        self.register_buffer("initial_weights", self._get_scaled_weights().detach(), persistent=False)
        precisions = torch.ones(len(self.initial_weights))
        if is_inherited is not None:
            precisions[is_inherited] = _INHERITED_PRECISION_FACTOR
        self.register_buffer("precisions", precisions, persistent=False)

    def forward(self, batch: DetectionBatch) -> dict[str, Tensor]:
        targets, queries = batch.targets, create_identity_queries(self.head)
        features = convert_features(batch.features, targets.boxes.device)
        if self._trains_shared_layers:
            queries = queries._replace(
                familiarity=(torch.rand_like(queries.familiarity) > _LABEL_DROPOUT).float()
            )
        with torch.autocast("cuda", enabled=False):  # 16 bits would move box edges by pixels
            logits, boxes = self.head.compute_logits(features, queries)  # [B, R, labels], [B, R, 4]
        candidates, overlaps, negative_weights = _assign_candidates(logits, boxes, features.box_mask, batch)
        is_matched = overlaps >= _MIN_POSITIVE_IOU  # [B, G]

        matched_logits = gather_rows(logits, candidates)  # [B, G, labels]
        target_logits = matched_logits.gather(2, targets.labels[..., None])  # [B, G, 1]
        label_loss = -(logsigmoid(target_logits[..., 0]) * is_matched).sum()
        label_loss += binary_cross_entropy_with_logits(
            logits, torch.zeros_like(logits), negative_weights, reduction="sum"
        )
        if self._keeps_vocabulary:  # on an annotated box, even a label that the data lacks is a negative
            is_competitor = (batch.negative_weights == 0)[:, None] & (
                matched_logits > target_logits - _COMPETITOR_MARGIN
            )
            label_loss += (softplus(matched_logits) * is_competitor * is_matched[..., None]).sum()
        squared_changes = (self._get_scaled_weights() - self.initial_weights).square().sum(1)
        prior_loss = (self.precisions * squared_changes).sum() / 2
        losses = {"labels": label_loss / len(logits) + prior_loss / self._image_count}
        if boxes.requires_grad:
            box_losses = generalized_box_iou_loss(gather_rows(boxes, candidates), targets.boxes)
            box_weights = batch.box_weights * (overlaps >= _MIN_BOX_LOSS_IOU)
            losses["boxes"] = _BOX_LOSS_WEIGHT * (box_losses * box_weights).sum() / len(logits)
        return losses

    def _get_scaled_weights(self) -> Tensor:
        """Return the per-class parameters [labels, weights] in units of their prior's standard deviation."""
        return torch.column_stack(
            [self.head.get_parameter(name) / deviation for name, deviation in self._priors.items()]
        )


def create_detection_head_stage(
    head: DetectionHead,
    cache: FeatureCache,
    data: TrainingData,
    settings: TrainingSettings,
    is_inherited: np.ndarray | None,
) -> TrainingStage | None:
    """Return the stage that trains `head`, or None if no image has both a file and negatives."""
    collator = DetectionCollator(data, cache)
    if not (examples := collator.select_examples(data.training)):
        return None
    return TrainingStage(
        name="head",
        loss_module=DetectionHeadLoss(head, len(examples), is_inherited),
        optimizer=torch.optim.AdamW(head.parameters(), settings.head_learning_rate, fused=True),
        collator=collator,
        examples=examples,
        schedule=Schedule.from_settings(settings, settings.head_epochs, _BATCH_SIZE),
        learning_rate_setting="head_learning_rate",
    )


@torch.no_grad()
def _assign_candidates(
    logits: Tensor, boxes: Tensor, box_mask: Tensor, batch: DetectionBatch
) -> tuple[Tensor, Tensor, Tensor]:
    """Match each annotated object with the highest-scoring candidate that overlaps it.

    Returns:
        The candidates' indices [B, G], their IoUs [B, G], and the loss weights [B, R, labels] of the
        negatives. A candidate that NMS would remove in favor of a matched one has weight 0.
    """
    targets = batch.targets
    overlaps = pairwise_iou(targets.boxes, boxes) * box_mask[:, None] * targets.scores[..., None]  # [B, G, R]
    target_logits = gather_rows(logits.mT, targets.labels)  # [B, G, R]
    candidates = (overlaps + (overlaps >= _MIN_POSITIVE_IOU) * (1 + target_logits.sigmoid())).argmax(2)
    matched_overlaps = overlaps.gather(2, candidates[..., None])  # [B, G, 1]
    is_suppressed = (
        (pairwise_iou(gather_rows(boxes, candidates), boxes) > SAME_OBJECT_IOU)
        & (target_logits <= target_logits.gather(2, candidates[..., None]))
        & (matched_overlaps >= _MIN_POSITIVE_IOU)
    ).mT  # [B, R, G]
    weights = batch.negative_weights[:, None] * box_mask[..., None]
    weights.scatter_reduce_(
        2, targets.labels[:, None].expand_as(is_suppressed), (~is_suppressed).float(), "amin"
    )
    return candidates, matched_overlaps[..., 0], weights

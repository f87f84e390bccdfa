"""The relation head's losses on a padded batch. No operation here makes a GPU wait for the host."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid, pad

from sgtool.models.ops import one_hot
from sgtool.models.relation_heads.base import RelationHead, RelationOutput
from sgtool.models.relation_heads.dependencies import Triplet, gather_log_probability
from sgtool.models.relation_heads.modular import ModularRelationHead
from sgtool.models.structures import Detections, ImageFeatures
from sgtool.training.appearance import AppearanceSource
from sgtool.training.attributes import has_separate_attribute_classifier
from sgtool.training.collation import ObjectTargets, PairTargets, RelationBatch
from sgtool.training.data import TrainingData, concatenate_relations
from sgtool.training.settings import TrainingSettings

_LOG_ZERO = -4.0  # the value of log 0 in the reverse cross-entropy
_SUBSTITUTION_PROBABILITY = 0.5
_RETENTION_WEIGHT = 3.0
_DATASET_BIAS_GAIN = 10.0  # a bias needs a higher learning rate than the weights


class HeadLogits(NamedTuple):
    """A relation head's outputs on a batch."""

    pair_filter: Tensor  # [B, F]
    classifier: RelationOutput


def compute_cross_entropy(log_likelihoods: Tensor) -> Tensor:
    """Return the loss of each target's log-probability."""
    return -log_likelihoods


def compute_symmetric_cross_entropy(log_likelihoods: Tensor, alpha: float, beta: float) -> Tensor:
    """Return α·CE + β·RCE. For a one-hot target q, RCE = -Σ p log q is -log 0 × (1 - p of the target)."""
    return alpha * compute_cross_entropy(log_likelihoods) - beta * _LOG_ZERO * (1 - log_likelihoods.exp())


class RelationLoss(nn.Module):
    """Maps a `RelationBatch` to named scalar losses. A loss is included if the head has its output.

    Args:
        head: The relation head to train.
        appearance: Turns a batch's `images` into features; None without a backbone.
        data: The training data.
        settings: The run's settings.
        label_substitutes: [labels, labels] The distribution that stands in for each label under `blur`.
        retained_pairs: bool [labels, labels] The label pairs on which the head must keep its initial
            outputs, when fine-tuning.
        is_new_predicate: bool [predicates] Those that the base model lacks, which no retained pair has.
    """

    label_substitutes: Tensor
    logit_adjustment: Tensor
    is_described: Tensor
    retained_pairs: Tensor
    is_new_predicate: Tensor

    def __init__(
        self,
        head: RelationHead,
        appearance: AppearanceSource | None,
        data: TrainingData,
        settings: TrainingSettings,
        label_substitutes: np.ndarray,
        retained_pairs: np.ndarray | None = None,
        is_new_predicate: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        self.head, self.appearance, self.settings = head, appearance, settings
        self.initial_head = None if retained_pairs is None else deepcopy(head).requires_grad_(False)
        predicate_count = len(data.class_names.predicates)
        if is_new_predicate is None:
            is_new_predicate = np.zeros(predicate_count, bool)
        self._has_new_predicates = bool(is_new_predicate.any())
        # Each dataset after the first has a bias on the pair filter's logit and on each predicate's.
        self.dataset_biases = nn.Parameter(torch.zeros(len(data.dataset_configs) - 1, 1 + predicate_count))
        # Logit adjustment (Menon et al., 2021): the head need not learn the frequencies that this adds.
        log_counts = np.log1p(
            np.bincount(concatenate_relations(data.training)[2][:, 1], minlength=predicate_count)
        )
        for name, array in {
            "label_substitutes": label_substitutes.astype(np.float32),
            "logit_adjustment": (settings.logit_adjustment * (log_counts - log_counts.mean())).astype(
                np.float32
            ),
            "is_described": np.array([config.described for config in data.dataset_configs]),
            "retained_pairs": retained_pairs,
            "is_new_predicate": is_new_predicate,
        }.items():
            self.register_buffer(name, None if array is None else torch.from_numpy(array), persistent=False)

    def forward(self, batch: RelationBatch) -> dict[str, Tensor]:
        objects, filter_pairs, pairs = batch.objects, batch.filter_pairs, batch.classifier_pairs
        detections = Detections(objects.boxes, objects.scores, self._create_label_probabilities(objects))
        features = None if self.appearance is None else self.appearance(batch.images)
        logits = _run_head(self.head, detections, features, batch)
        output, losses = logits.classifier, {}

        if self.initial_head is not None:
            with torch.no_grad():
                initial_logits = _run_head(self.initial_head.eval(), detections, features, batch)
            masks = [self._find_retained_pairs(objects.labels, targets) for targets in (filter_pairs, pairs)]
            retention_loss = _compute_retention_loss(logits, initial_logits, self.is_new_predicate, *masks)
            if self._has_new_predicates:
                retention_loss += self._compute_substitution_loss(self.initial_head, batch, features)
            losses["retention"] = _RETENTION_WEIGHT * retention_loss
            filter_pairs = filter_pairs._replace(weights=filter_pairs.weights * ~masks[0])
            pairs = pairs._replace(weights=pairs.weights * ~masks[1])

        biases = _DATASET_BIAS_GAIN * pad(self.dataset_biases, (0, 0, 1, 0))[batch.dataset_indices, None]
        losses["relations"] = self._compute_predicate_loss(output, objects.labels, pairs, biases[..., 1:])
        object_logits = output.object_logits if output.appearance_logits is None else output.appearance_logits
        if object_logits is not None and object_logits.requires_grad:
            log_likelihoods = gather_log_probability(object_logits.flatten(0, 1), objects.labels.flatten())
            losses["objects"] = _average(self._loss_function(log_likelihoods), objects.is_verified.flatten())
        if logits.pair_filter.requires_grad:
            pair_losses = _compute_pair_losses(logits.pair_filter + biases[..., 0], filter_pairs)
            losses["pair filter"] = _average(pair_losses, batch.filter_pairs.weights > 0)
        if output.salience_logits is not None:
            is_described = self.is_described[batch.dataset_indices]
            losses["salience"] = _compute_salience_loss(output.salience_logits, pairs, is_described)
        if output.attribute_logits is not None and not has_separate_attribute_classifier(self.head):
            attribute_losses = _compute_binary_losses(output.attribute_logits, objects.attributes).sum(-1)
            # An object without any attribute was not described, and is no negative.
            losses["attributes"] = _average(attribute_losses, objects.attributes.any(-1))
        return losses

    @property
    def _loss_function(self) -> Callable[[Tensor], Tensor]:
        if self.settings.loss == "symmetric":
            return partial(
                compute_symmetric_cross_entropy, alpha=self.settings.alpha, beta=self.settings.beta
            )
        return compute_cross_entropy

    def _create_label_probabilities(self, objects: ObjectTargets[Tensor]) -> Tensor:
        """Return the head's input [B, N, labels], after the augmentation that the collator sampled."""
        labels = one_hot(objects.labels, len(self.label_substitutes))
        probabilities = labels.lerp(self.label_substitutes[objects.labels], objects.blur[..., None])
        distributions = objects.label_distributions
        if not distributions.shape[-1]:
            return probabilities
        return torch.where(distributions.any(-1, keepdim=True), distributions, probabilities)

    def _compute_substitution_loss(
        self, initial_head: RelationHead, batch: RelationBatch, features: ImageFeatures | None
    ) -> Tensor:
        """Distill the initial predicates on the same pairs with random labels.

        A few images contain few labels, so a new predicate would otherwise spread to all the others.
        """
        objects, pairs, label_count = batch.objects, batch.classifier_pairs, len(self.label_substitutes)
        is_substituted = torch.rand_like(objects.scores) < _SUBSTITUTION_PROBABILITY
        labels = torch.where(is_substituted, torch.randint_like(objects.labels, label_count), objects.labels)
        inputs = (
            Detections(objects.boxes, objects.scores, one_hot(labels, label_count)),
            features,
            pairs.indices,
        )
        with torch.no_grad():
            initial_output = initial_head.classify_pairs(*inputs)
        losses = _distill_predicates(self.head.classify_pairs(*inputs), initial_output, self.is_new_predicate)
        return _average(losses, self._find_retained_pairs(labels, pairs))

    def _find_retained_pairs(self, labels: Tensor, pairs: PairTargets[Tensor]) -> Tensor:
        return self.retained_pairs[_gather_pair_labels(labels, pairs)] & (pairs.weights > 0)

    def _compute_predicate_loss(
        self, output: RelationOutput, labels: Tensor, pairs: PairTargets[Tensor], biases: Tensor
    ) -> Tensor:
        """Average over the related pairs. `biases` is [B, 1, predicates]."""
        is_related = pairs.is_related.flatten()
        rows = is_related if is_related.is_cpu else slice(None)  # on a GPU, selecting would wait for the host

        def select_rows(tensor: Tensor) -> Tensor:
            return tensor.flatten(0, 1)[rows]

        shift = biases + self.logit_adjustment
        if isinstance(self.head, ModularRelationHead) and output.unary_logits is not None:
            unary = output.unary_logits._replace(predicate=output.unary_logits.predicate + shift)
            subject_labels, object_labels = _gather_pair_labels(labels, pairs)
            targets = Triplet._make(map(select_rows, (subject_labels, pairs.predicates, object_labels)))
            log_likelihoods = self.head.dependencies.compute_log_likelihoods(
                Triplet._make(map(select_rows, unary)), targets
            )
        else:
            predicate_logits = select_rows(output.predicate_logits + shift)
            log_likelihoods = gather_log_probability(predicate_logits, select_rows(pairs.predicates))[None]
        return _average(self._loss_function(log_likelihoods).sum(0), is_related[rows])


def _run_head(
    head: RelationHead, detections: Detections, features: ImageFeatures | None, batch: RelationBatch
) -> HeadLogits:
    filter_indices = batch.filter_pairs.indices
    filter_logits = head.score_pairs(detections, features, filter_indices)
    head.check_shape("pair logits", filter_logits, filter_indices.shape[:2])
    return HeadLogits(
        filter_logits, head.classify_pairs(detections, features, batch.classifier_pairs.indices)
    )


def _gather_pair_labels(labels: Tensor, pairs: PairTargets[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the subjects' and the objects' labels, each [B, P]."""
    return labels.gather(1, pairs.indices[..., 0]), labels.gather(1, pairs.indices[..., 1])


def _distill_predicates(output: RelationOutput, initial: RelationOutput, is_new_predicate: Tensor) -> Tensor:
    """Return the cross-entropy [B, P] against the initial distribution over the base model's predicates."""
    targets = initial.predicate_logits.float().masked_fill(is_new_predicate, -torch.inf).softmax(-1)
    return -(targets * output.predicate_logits.float().log_softmax(-1)).sum(-1)


def _compute_retention_loss(
    logits: HeadLogits,
    initial: HeadLogits,
    is_new_predicate: Tensor,
    filter_mask: Tensor,
    classifier_mask: Tensor,
) -> Tensor:
    """Distill the initial head on the masked pairs: learning without forgetting (Li and Hoiem, 2016)."""
    output, initial_output = logits.classifier, initial.classifier
    classifier_losses = _distill_predicates(output, initial_output, is_new_predicate)
    if output.salience_logits is not None and initial_output.salience_logits is not None:
        salience_losses = _compute_binary_losses(
            output.salience_logits, initial_output.salience_logits.sigmoid()
        )
        classifier_losses = classifier_losses + salience_losses.sum(-1)
    filter_losses = _compute_binary_losses(logits.pair_filter, initial.pair_filter.sigmoid())
    return _average(filter_losses, filter_mask) + _average(classifier_losses, classifier_mask)


def _compute_salience_loss(logits: Tensor, pairs: PairTargets[Tensor], is_described: Tensor) -> Tensor:
    """`logits` [B, P, 2] say that a pair is mentioned, and mentioned first. `is_described` is [B]."""
    rank_losses = pairs.is_related * _compute_binary_losses(logits[..., 1], pairs.reciprocal_ranks)
    losses = (_compute_pair_losses(logits[..., 0], pairs) + rank_losses) * is_described[:, None]
    return losses.sum() / pairs.is_related.sum().clamp(min=1)


def _compute_pair_losses(logits: Tensor, pairs: PairTargets[Tensor]) -> Tensor:
    """Return weighted losses [B, P] of the logits that a pair is related, given that its objects are correct.

    An unrelated pair of uncertain detections is therefore weak evidence against its logit.
    """
    logits = logits.float()
    unrelated_losses = -(1 - pairs.confidences * logits.sigmoid()).clamp(min=1e-6).log()
    return pairs.weights * torch.where(pairs.is_related, -logsigmoid(logits), unrelated_losses)


def _compute_binary_losses(logits: Tensor, targets: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits.float(), targets.float(), reduction="none")


def _average(losses: Tensor, mask: Tensor) -> Tensor:
    """Return the mean over `mask`, which is 0 for an empty mask."""
    return torch.where(mask, losses, 0).sum() / mask.sum().clamp(min=1)

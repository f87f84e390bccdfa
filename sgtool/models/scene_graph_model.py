"""The scene graph model: encode the image, detect objects, score pairs, classify the best ones.

All tensors are padded to shapes that do not depend on the image content, so the same module runs batched on
a GPU and as an ONNX file on a CPU. See `structures.py` for the types and the axis names.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgtool.models.detectors.ensemble import DetectorEnsemble
from sgtool.models.detectors.heads import compute_label_alternatives
from sgtool.models.ops import gather_rows, one_hot
from sgtool.models.relation_heads.base import RelationHead, RelationOutput
from sgtool.models.relation_heads.calibration import CalibrationInputs
from sgtool.models.relation_heads.spatial import compute_proximity
from sgtool.models.structures import (
    EXCLUDED_PAIR,
    RELATED_PAIR,
    Detections,
    ImageFeatures,
    InputBoxes,
    LabeledBoxes,
    PairBudget,
    SceneGraphOutput,
    VocabularyQueries,
)

# The weight of an object's own label distribution, relative to that of one certain relation.
_DETECTOR_PRIOR_WEIGHT = 1.0
_APPEARANCE_PRIOR_WEIGHT = 1e-3
_MIN_SCORE = 1e-6  # a score of 0 marks padding


class Pairs(NamedTuple):
    """P ordered pairs of objects per image."""

    indices: Tensor  # int64 [B, P, 2] subject and object
    object_probability: Tensor  # [B, P] that both objects are correct; 0 for padding
    related_probability: Tensor  # [B, P]

    def select(self, rows: Tensor) -> "Pairs":
        """Return the pairs at `rows` [B, K]."""
        return Pairs(
            gather_rows(self.indices, rows),
            self.object_probability.gather(1, rows),
            self.related_probability.gather(1, rows),
        )


class SceneGraphModel(nn.Module):
    """Maps images to objects and scored pairs, from which `PostProcessor` selects a graph.

    Args:
        encoders: Modules from preprocessed images to `ImageFeatures`; the detector's come first.
            `nn.Identity` stands for an encoder whose features the caller computes.
        detector: Finds objects, or labels the input boxes. If None, input boxes keep their labels.
        relation_head: Scores and classifies pairs.
        appearance_index: The index of the encoder whose features the relation head gets, or None.
    """

    def __init__(
        self,
        encoders: Sequence[nn.Module],
        detector: DetectorEnsemble | None,
        relation_head: RelationHead,
        appearance_index: int | None,
    ) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)
        self.detector = detector
        self.relation_head = relation_head
        self.appearance_index = appearance_index
        self.config = relation_head.config

    def forward(
        self,
        images: Sequence[tuple],
        queries: VocabularyQueries,
        budget: PairBudget,
        input_boxes: InputBoxes | None = None,
    ) -> SceneGraphOutput:
        """Predict the objects and relations of B images.

        Args:
            images: The batch as each encoder takes it, such as `Canvas` or `SquareImages`.
            queries: The labels to detect and the predicates to score.
            budget: How many pairs to score, and how many of those to classify.
            input_boxes: Objects to use in place of detections.

        Returns:
            N objects and P pairs per image, with the best pair first.
        """
        features = [encoder(batch) for encoder, batch in zip(self.encoders, images, strict=True)]
        appearance = None if self.appearance_index is None else features[self.appearance_index]

        objects, query_probabilities = self.detect_objects(features, queries, input_boxes)
        label_probabilities = query_probabilities  # [B, N, C]
        if queries.label_distribution is not None:
            label_probabilities = query_probabilities @ queries.label_distribution
        detections = Detections(objects.boxes, objects.scores, label_probabilities)

        candidates = propose_pairs(detections, input_boxes, budget.scored_ranks)  # [B, F]
        pairs = self.score_pairs(detections, appearance, candidates, budget.classified_ranks)  # [B, P]
        output = self.relation_head.classify_pairs(
            detections, appearance, pairs.indices, queries.predicate_embeddings
        )

        if relabeled := self.relabel_objects(
            objects, query_probabilities, detections, pairs, output, queries
        ):
            objects, pairs = relabeled, _update_object_probability(pairs, relabeled.scores)
        detections = detections._replace(scores=objects.scores)
        scores, salience = self.score_triplets(detections, pairs, output, queries.predicate_indices)

        order = scores.amax(-1).argsort(descending=True)  # [B, P]
        return SceneGraphOutput(
            boxes=objects.boxes,
            labels=objects.labels,
            object_scores=objects.scores,
            pair_indices=gather_rows(pairs.indices, order),
            pair_mask=pairs.object_probability.gather(1, order) > 0,
            relation_scores=gather_rows(scores, order),
            salience=gather_rows(salience, order),
            attribute_scores=None if output.attribute_logits is None else output.attribute_logits.sigmoid(),
            tag_scores=None if self.detector is None else self.detector.score_tags(features),
        )

    def detect_objects(
        self, features: Sequence[ImageFeatures], queries: VocabularyQueries, input_boxes: InputBoxes | None
    ) -> tuple[LabeledBoxes, Tensor]:
        """Return the objects and their label distributions: [B, N, A] with a detector, else [B, N, C]."""
        if self.detector is None:
            assert input_boxes is not None
            probabilities = input_boxes.label_probabilities
            return LabeledBoxes(
                input_boxes.boxes, probabilities.argmax(-1), input_boxes.scores
            ), probabilities

        joint_labels, detector_queries = self.config.relations.joint_labels, queries.detector_queries
        if input_boxes is not None:
            probabilities = self.detector.classify(features, detector_queries, input_boxes.boxes)
            scores, labels = probabilities.max(-1)
            objects = LabeledBoxes(
                input_boxes.boxes, labels, scores.clamp(min=_MIN_SCORE) * input_boxes.scores
            )
            return objects, probabilities if joint_labels else one_hot(labels, probabilities.shape[2])

        objects = self.detector(features, detector_queries)
        if joint_labels:
            probabilities = self.detector.classify(features, detector_queries, objects.boxes)
            return objects, compute_label_alternatives(probabilities, objects)
        return objects, one_hot(objects.labels, sum(each.embeddings.shape[0] for each in detector_queries))

    def score_pairs(
        self, detections: Detections, features: ImageFeatures | None, candidates: Pairs, ranks: Tensor
    ) -> Pairs:
        """Run the pair filter, and keep the `len(ranks)` pairs with the highest possible score."""
        logits = self.relation_head.score_pairs(detections, features, candidates.indices)
        self.relation_head.check_shape("pair logits", logits, candidates.indices.shape[:2])
        related_probability = torch.maximum(logits.sigmoid(), candidates.related_probability)
        scored = candidates._replace(related_probability=related_probability)
        return scored.select(_select_top(related_probability * scored.object_probability, ranks))

    def relabel_objects(
        self,
        objects: LabeledBoxes,
        query_probabilities: Tensor,
        detections: Detections,
        pairs: Pairs,
        output: RelationOutput,
        queries: VocabularyQueries,
    ) -> LabeledBoxes | None:
        """Return `objects` with the labels that the relation head infers, or None if it infers none."""
        prior, head_config = detections.label_probabilities, self.config.relations
        if output.object_logits is None:
            return None
        if self.detector is None and head_config.classifies_objects:
            weights = pairs.related_probability * (pairs.object_probability > 0)
            probability, labels = _average_labels(output, pairs, weights, _APPEARANCE_PRIOR_WEIGHT).max(-1)
            is_hidden = prior.amin(-1) == prior.amax(-1)
            return LabeledBoxes(
                objects.boxes, labels, objects.scores * torch.where(is_hidden, probability, 1.0)
            )
        if queries.label_distribution is not None and head_config.joint_labels:
            # Bayes' rule on the detector's distribution. A score changes by the same factor as its label's.
            weights = pairs.related_probability * pairs.object_probability
            likelihood = _average_labels(output, pairs, weights, _DETECTOR_PRIOR_WEIGHT) / prior.clamp(
                min=1e-30
            )
            posterior = query_probabilities * (likelihood @ queries.label_distribution.mT)  # [B, N, A]
            probability, labels = normalize(posterior, p=1, dim=-1).max(-1)
            gain = probability.clamp(min=_MIN_SCORE) / query_probabilities.amax(-1).clamp(min=_MIN_SCORE)
            return LabeledBoxes(objects.boxes, labels, (gain * objects.scores).clamp(max=1))
        return None

    def score_triplets(
        self, detections: Detections, pairs: Pairs, output: RelationOutput, predicate_indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the score and the salience, each [B, P, W], of the predicates at `predicate_indices`."""
        # The softmax runs over the model's own predicates, so a new one changes no other score.
        trained_logits = output.predicate_logits[..., : len(self.config.predicates)]
        log_partition = trained_logits.logsumexp(-1, keepdim=True)
        logits = output.predicate_logits.index_select(2, predicate_indices)
        probabilities = (logits - log_partition).clamp(max=0).exp()
        object_probability = pairs.object_probability[..., None]
        related_probability = pairs.related_probability[..., None]

        calibration = self.relation_head.calibration
        if calibration is None or output.salience_logits is None or output.pair_embeddings is None:
            scores = object_probability * related_probability * probabilities
            return scores, scores
        mention_probability, first_probability = output.salience_logits.sigmoid().split(1, -1)
        uncertainty = (1 - detections.scores[..., None]) * detections.label_probabilities  # [B, N, C]
        subject_indices, object_indices = pairs.indices.unbind(-1)
        inputs = CalibrationInputs(
            object_probability,
            related_probability,
            mention_probability,
            best_probability=(trained_logits.amax(-1, keepdim=True) - log_partition).exp(),
            predicate_probabilities=probabilities,
            pair_embeddings=output.pair_embeddings,
            label_uncertainty=gather_rows(uncertainty, subject_indices)
            + gather_rows(uncertainty, object_indices),
        )
        salience = object_probability * mention_probability * first_probability * probabilities.sqrt()
        return calibration(inputs), salience


def propose_pairs(detections: Detections, input_boxes: InputBoxes | None, ranks: Tensor) -> Pairs:
    """Return the `len(ranks)` pairs of the most confident and closest objects.

    `related_probability` is 1 for a pair that `input_boxes` marks as related, and otherwise 0.
    """
    scores = detections.scores
    object_count = scores.shape[1]
    if input_boxes is None:
        index = torch.arange(object_count, device=scores.device)
        states = (index[:, None] != index).float().expand(scores.shape[0], -1, -1)  # [B, N, N]
    else:
        states = input_boxes.pair_states
    object_probability = (scores[:, :, None] * scores[:, None] * (states != EXCLUDED_PAIR)).flatten(1)
    priorities = object_probability * compute_proximity(detections.boxes).flatten(1) ** 2  # [B, N²]
    flat_indices = _select_top(priorities, ranks)
    subject_indices = flat_indices // object_count
    object_indices = flat_indices - subject_indices * object_count  # `%` by a dynamic size does not export
    return Pairs(
        indices=torch.stack([subject_indices, object_indices], -1),
        object_probability=object_probability.gather(1, flat_indices),
        related_probability=(states.flatten(1).gather(1, flat_indices) == RELATED_PAIR).float(),
    )


def _select_top(scores: Tensor, ranks: Tensor) -> Tensor:
    """Return the indices [B, len(ranks)] of the highest `scores` [B, M]."""
    return scores.argsort(descending=True).index_select(1, ranks)


def _update_object_probability(pairs: Pairs, object_scores: Tensor) -> Pairs:
    subject_scores, target_scores = (object_scores.gather(1, indices) for indices in pairs.indices.unbind(-1))
    return pairs._replace(object_probability=(pairs.object_probability > 0) * subject_scores * target_scores)


def _average_labels(output: RelationOutput, pairs: Pairs, weights: Tensor, prior_weight: float) -> Tensor:
    """Return [B, N, C]: each object's own label distribution, averaged with those from its pairs."""
    assert output.object_logits is not None
    total = prior_weight * output.object_logits.softmax(-1)
    if output.pair_object_logits is not None:
        for indices, logits in zip(
            pairs.indices.unbind(-1), output.pair_object_logits.unbind(2), strict=True
        ):
            incidence = (one_hot(indices, total.shape[1]) * weights[..., None]).mT  # [B, N, P]
            total = total + incidence @ logits.softmax(-1)
    return total / total.sum(-1, keepdim=True)

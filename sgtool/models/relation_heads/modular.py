"""The built-in relation head. `RelationHeadConfig` makes it DR-Net, SFL, a frequency baseline or a mix."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize

from sgtool.models.config import MODULAR_HEAD, ModelConfig
from sgtool.models.relation_heads.attention import SceneAttention
from sgtool.models.relation_heads.base import RelationHead, RelationOutput
from sgtool.models.relation_heads.calibration import Calibration
from sgtool.models.relation_heads.dependencies import (
    MASKED_LOGIT,
    Crf,
    FrequencyPrior,
    Independent,
    InferenceUnits,
    Triplet,
)
from sgtool.models.relation_heads.pair_layers import (
    FlatObjects,
    FlatPairs,
    FrequencyFilter,
    PairFeatures,
    PairFilter,
    create_appearance_layer,
    offset_indices,
)
from sgtool.models.relation_heads.registry import register_relation_head
from sgtool.models.relation_heads.scorers import LinearScorer, MatchingScorer
from sgtool.models.relation_heads.spatial import compute_proximity, select_neighbors
from sgtool.models.structures import Detections, ImageFeatures

FULL_WEIGHT_SCORE = 0.5  # a neighbor with this score has weight 1, since detectors rarely score higher
_COUPLING_GAIN_WITHOUT_WORDS = 8.0  # the couplings then have to learn all that labels imply
_TOKEN_SCALE = 0.25  # of normalized tokens, at the input of the attribute classifier


class _ObjectEncoding(NamedTuple):
    """The M objects of a batch, after the layers that read their appearance."""

    appearance: Tensor  # [M, appearance_size]
    visual: Tensor  # [M, width], or `appearance` without a backbone
    appearance_logits: Tensor  # [M, C]
    logits: Tensor  # [M, C] including the input label probabilities
    probabilities: Tensor  # [M, C]


@register_relation_head(MODULAR_HEAD)
class ModularRelationHead(RelationHead):
    """A pair filter, a predicate classifier over the configured input features, and a dependency model."""

    predicts_object_logits = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        head_config, label_count, appearance_size = (
            config.relations,
            len(config.labels),
            config.appearance_size,
        )
        self.visual = self.label_scorer = self.pair_features = self.salience = self.attribute_scorer = None
        if appearance_size:
            self.visual = create_appearance_layer(appearance_size, head_config.width, head_config.dropout)
        if head_config.classifies_objects:
            self.label_scorer = _create_scorer(config, label_count)
        if head_config.cues:
            self.pair_features = PairFeatures(head_config, config.word_size, appearance_size)
            self.predicate_scorer = _create_scorer(config, len(config.predicates))
        self.attention = None
        if "attention" in head_config.cues:
            token_size = appearance_size // head_config.bins**2
            self.attention = SceneAttention(
                head_config.width, config.word_size, token_size, head_config.dropout
            )
        self.dependencies = _create_dependencies(config)
        self.pair_filter = _create_pair_filter(config)
        if head_config.salience:
            self.salience = nn.Linear(head_config.width, 2)
            self.calibration = Calibration(head_config.width, label_count)
        if config.attributes:
            visual_size = head_config.width if head_config.classifies_objects else appearance_size
            self.attribute_scorer = nn.Linear(visual_size + config.word_size, len(config.attributes))

    def score_pairs(
        self, detections: Detections, features: ImageFeatures | None, pair_indices: Tensor
    ) -> Tensor:
        """Run the pair filter. It shares no weights with `forward`, and passes no gradient to it."""
        if self.pair_filter is None:
            return super().score_pairs(detections, features, pair_indices)
        probabilities = detections.label_probabilities.flatten(0, 1)
        if self.label_scorer is not None:
            with torch.no_grad():
                probabilities = self._encode_objects(detections, features).probabilities
        objects = self._flatten_objects(detections, probabilities)
        pairs = self._flatten_pairs(detections, pair_indices)
        return pairs.unflatten(self.pair_filter(objects, _rescale(self.label_embeddings), pairs.indices))

    def forward(
        self,
        detections: Detections,
        features: ImageFeatures | None,
        pair_indices: Tensor,
        predicate_embeddings: Tensor | None = None,
    ) -> RelationOutput:
        """See `RelationHead.forward`. Only the matching scorer accepts `predicate_embeddings`."""
        if predicate_embeddings is None:
            predicate_embeddings = self.predicate_embeddings
        encoding = self._encode_objects(detections, features)
        pairs = self._flatten_pairs(detections, pair_indices)

        predicate_logits = encoding.logits.new_zeros(pairs.indices.shape[0], predicate_embeddings.shape[0])
        pair_embeddings = salience_logits = None
        if self.pair_features is not None:
            pair_appearance = None
            if self.pair_features.appearance is not None:
                pair_appearance = pairs.flatten(self.pool_pairs(detections, features, pair_indices))
            visual, context = encoding.visual, None
            if self.attention is not None:
                visual = visual.unflatten(0, detections.scores.shape)
                context = self.attention(visual, detections, _rescale(self.label_embeddings), features)
                visual = context.objects.flatten(0, 1)
            embeddings = self.pair_features(
                self._flatten_objects(detections, encoding.probabilities),
                _rescale(self.label_embeddings),
                pairs.indices,
                visual,
                pair_appearance,
            )  # [Q, width]
            if self.attention is not None and context is not None:
                embeddings = pairs.flatten(
                    self.attention.refine_pairs(pairs.unflatten(embeddings), pair_indices, context)
                )
            predicate_logits = self.predicate_scorer(embeddings, _rescale(predicate_embeddings))
            if self.salience is not None:
                pair_embeddings = pairs.unflatten(embeddings)
                salience_logits = pairs.unflatten(self.salience(embeddings))

        subject_indices, object_indices = pairs.indices.unbind(1)
        unary = Triplet(encoding.logits[subject_indices], predicate_logits, encoding.logits[object_indices])
        refined = self.dependencies(unary)

        object_shape, attribute_logits = detections.scores.shape, None
        if self.attribute_scorer is not None:
            appearance = encoding.appearance if self.label_scorer is None else encoding.visual
            attribute_features = self.compute_attribute_features(appearance, encoding.probabilities.detach())
            attribute_logits = self.attribute_scorer(attribute_features).unflatten(0, object_shape)
        return RelationOutput(
            predicate_logits=pairs.unflatten(refined.predicate),
            object_logits=encoding.logits.unflatten(0, object_shape),
            pair_object_logits=pairs.unflatten(torch.stack([refined.subject, refined.object], 1)),
            attribute_logits=attribute_logits,
            salience_logits=salience_logits,
            pair_embeddings=pair_embeddings,
            appearance_logits=encoding.appearance_logits.unflatten(0, object_shape),
            unary_logits=Triplet(*map(pairs.unflatten, unary)),
        )

    def compute_attribute_features(self, appearance: Tensor, label_probabilities: Tensor) -> Tensor:
        """Return the attribute classifier's input: [M, F], [M, C] -> [M, F + word_size]."""
        if self.label_scorer is None and self.visual is not None:  # raw tokens, which no layer has scaled
            appearance = _TOKEN_SCALE * layer_norm(appearance, appearance.shape[1:])
        return torch.cat([appearance, label_probabilities @ _rescale(self.label_embeddings)], -1)

    def _encode_objects(self, detections: Detections, features: ImageFeatures | None) -> _ObjectEncoding:
        appearance = self.pool_objects(detections, features).flatten(0, 1)
        visual = appearance if self.visual is None else self.visual(appearance)
        prior = detections.label_probabilities.flatten(0, 1)
        prior_logits = prior.clamp(min=1e-30).log().masked_fill(prior == 0, MASKED_LOGIT)
        if self.label_scorer is None:
            return _ObjectEncoding(appearance, visual, torch.zeros_like(prior), prior_logits, prior)
        appearance_logits = self.label_scorer(visual, _rescale(self.label_embeddings))
        logits = appearance_logits + prior_logits
        return _ObjectEncoding(appearance, visual, appearance_logits, logits, logits.softmax(-1))

    def _flatten_objects(self, detections: Detections, label_probabilities: Tensor) -> FlatObjects:
        neighbors = None
        if "context" in self.config.relations.cues:
            weights = (detections.scores / FULL_WEIGHT_SCORE).clamp(max=1)
            indices, weights = select_neighbors(compute_proximity(detections.boxes), weights)
            neighbors = (
                offset_indices(indices, detections.scores.shape[1]).flatten(0, 1),
                weights.flatten(0, 1),
            )
        return FlatObjects(detections.boxes.flatten(0, 1), label_probabilities, neighbors)

    def _flatten_pairs(self, detections: Detections, pair_indices: Tensor) -> FlatPairs:
        # Training batches are mostly padding, which costs a CPU its full time.
        return FlatPairs(pair_indices, detections.scores.shape[1], self.training and pair_indices.is_cpu)


def _rescale(embeddings: Tensor) -> Tensor:
    """Scale word embeddings [classes, size] to the input magnitude that linear layers are initialized for."""
    return normalize(embeddings) * (embeddings.shape[1] ** 0.5 / 2)


def _create_scorer(config: ModelConfig, class_count: int) -> nn.Module:
    if config.relations.scorer == "matching":
        return MatchingScorer(config.relations.width, config.word_size, config.relations.semantic)
    return LinearScorer(config.relations.width, class_count)


def _create_dependencies(config: ModelConfig) -> Independent:
    head_config, class_counts = config.relations, (len(config.labels), len(config.predicates))
    gain = 1.0 if "words" in head_config.cues else _COUPLING_GAIN_WITHOUT_WORDS
    match head_config.dependencies:
        case "frequency":
            return FrequencyPrior(*class_counts)
        case "crf":
            return Crf(*class_counts, gain)
        case "units":
            return InferenceUnits(
                *class_counts,
                gain,
                head_config.units,
                head_config.shared_units,
                head_config.predicate_feedback,
            )
    return Independent()


def _create_pair_filter(config: ModelConfig) -> nn.Module | None:
    match config.relations.pair_filter:
        case "network":
            return PairFilter(config.word_size, "context" in config.relations.cues)
        case "frequency":
            return FrequencyFilter(len(config.labels))
    return None

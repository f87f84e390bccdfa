"""The typed inputs and outputs of the model's modules. This module does not import torch.

Boxes are xyxy, normalized to 0..1 of the image. Masks are float32 0 or 1 unless noted. Axes:

    B images    R box candidates    T tokens    N objects    P pairs
    A labels that the detector searches for    C labels of the model    W predicates
"""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

Array = Any
"""A torch tensor inside a module, and a NumPy array on the host and in the ONNX Runtime backend."""


class SquareImages(NamedTuple):
    """The input of an encoder that takes images stretched to S × S pixels."""

    pixels: Array  # uint8 [B, S, S, 3] RGB


class ImageFeatures(NamedTuple):
    """An encoder's output: box candidates for detection, and tokens for appearance pooling."""

    boxes: Array  # [B, R, 4]
    box_mask: Array  # [B, R] 0 for padding
    class_features: Array  # [B, R, K] class probabilities or embeddings, as the detection head expects
    tokens: Array  # [B, T, F] patch tokens or the cells of a feature map
    token_boxes: Array  # [B, T, 4] the image area of each token
    token_mask: Array  # [B, T] 0 for padding
    summary: Array  # [B, S] features of the whole image

    @classmethod
    def from_candidates(cls, boxes: "Tensor", class_features: "Tensor", tokens: "Tensor") -> "ImageFeatures":
        """Create the features of an encoder that has one token per box candidate and no padding."""
        boxes = boxes.clamp(0, 1)
        mask = boxes.new_ones(boxes.shape[:2])
        return cls(boxes, mask, class_features, tokens, boxes, mask, tokens.mean(1))


class LabelQueries(NamedTuple):
    """The A labels to search for, in terms of the C classes that a detection head was trained on."""

    embeddings: Array  # [A, 512] text embeddings
    label_distribution: Array  # [A, C] one-hot for a known label, else weights of the most similar ones
    familiarity: Array  # [A] 1 for a known label, falling to 0 with the distance from all of them
    is_requested: Array  # [A] 1 for a label that the caller named
    alias_embeddings: Array | None = None  # [S, 512] further text queries for some labels
    alias_labels: Array | None = None  # int64 [S] the label that each of them belongs to


class LabeledBoxes(NamedTuple):
    """A detection head's output."""

    boxes: Array  # [B, N, 4]
    labels: Array  # int64 [B, N] indices of the queries
    scores: Array  # [B, N] 0 for padding, which may be at any index


class Detections(NamedTuple):
    """The objects that a relation head receives."""

    boxes: "Tensor"  # [B, N, 4]
    scores: "Tensor"  # [B, N] 0 for padding
    label_probabilities: "Tensor"  # [B, N, C] one-hot for a known label, uniform for a hidden one

    @property
    def labels(self) -> "Tensor":
        """int64 [B, N], the most probable label of each object."""
        return self.label_probabilities.argmax(-1)

    @property
    def mask(self) -> "Tensor":
        """bool [B, N], false for padding."""
        return self.scores > 0


class InputBoxes(NamedTuple):
    """Objects that the caller supplies in place of detections."""

    boxes: Array  # [B, N, 4]
    scores: Array  # [B, N] 0 for padding
    label_probabilities: Array  # [B, N, C]
    pair_states: Array  # [B, N, N] EXCLUDED_PAIR, CANDIDATE_PAIR or RELATED_PAIR


EXCLUDED_PAIR, CANDIDATE_PAIR, RELATED_PAIR = 0, 1, 2


class VocabularyQueries(NamedTuple):
    """The labels and predicates to predict. They are inputs, so that changing them needs no compilation."""

    detector_queries: tuple[LabelQueries, ...]  # one per detection head; A is their total length
    label_distribution: Array | None  # [A, C] maps the detector's labels to the model's
    predicate_embeddings: Array | None  # [W', word_size] the model's and any new ones, if `any_predicate`
    predicate_indices: Array  # int64 [W] the requested ones


class PairBudget(NamedTuple):
    """How many pairs each step takes. A count is `arange(count)`, which compiles to a dynamic axis."""

    scored_ranks: Array  # int64 [F] for `score_pairs`
    classified_ranks: Array  # int64 [P] for `classify_pairs`, with P <= F


class SceneGraphOutput(NamedTuple):
    """The model's objects and scored pairs, with the best pair first."""

    boxes: Array  # [B, N, 4]
    labels: Array  # int64 [B, N] indices of the detector's labels, or without a detector of the model's
    object_scores: Array  # [B, N] 0 for padding
    pair_indices: Array  # int64 [B, P, 2] subject and object
    pair_mask: Array  # bool [B, P] false for padding
    relation_scores: Array  # [B, P, W] the probability of each triplet
    salience: Array  # [B, P, W] high if a description would mention the triplet early
    attribute_scores: Array | None = None  # [B, N, attributes]
    tag_scores: Array | None = None  # [B, tags]

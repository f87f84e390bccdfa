"""Inputs and outputs of the postprocessor. `Array` is a torch tensor in the module and NumPy on the host.

Axes: B images, N objects, P pairs, W predicates, C classes, K relations.
"""

from typing import NamedTuple


class RankedPairs[Array](NamedTuple):
    """The model's objects and scored pairs."""

    boxes: Array  # float32 [B, N, 4] xyxy, normalized to the image
    labels: Array  # int64 [B, N] class indices
    object_scores: Array  # float32 [B, N], 0 for padding
    pair_indices: Array  # int64 [B, P, 2] subject and object; the earlier pair wins a tie
    pair_mask: Array  # bool [B, P], false for padding
    relation_scores: Array  # float32 [B, P, W] in 0..1
    salience: Array  # float32 [B, P, W] in 0..1, high if a description would mention the relation early


class VocabularyTables[Array](NamedTuple):
    """Properties of each class and predicate. A class index of C or more uses the last row."""

    class_embeddings: Array  # float32 [C, D] centered unit vectors
    is_requested: Array  # bool [C], named in `objects` or `add_objects`
    is_paired: Array  # bool [C], worn in pairs
    is_wearing: Array  # bool [W]; see `ConsistencyConfig` for these four categories
    is_possession: Array  # bool [W]
    is_support: Array  # bool [W]
    is_spatial: Array  # bool [W]


class SelectionLimits[Array](NamedTuple):
    """`PostProcessOptions` with every default resolved, as scalars that are inputs of the compiled module."""

    max_relations: Array  # int64
    max_predicates_per_pair: Array  # int64
    min_score: Array  # float32
    min_object_score: Array  # float32, for any object
    min_isolated_score: Array  # float32, for an object without a relation
    min_requested_score: Array  # float32, replaces `min_isolated_score` for a requested class
    threshold_step: Array  # float32, 0 for a constant `min_score`
    removes_duplicates: Array  # bool
    removes_inconsistent: Array  # bool
    orders_by_salience: Array  # bool


class SelectedGraphs[Array](NamedTuple):
    """The selected objects and relations. K is the largest relation count in the batch, and at least 1."""

    object_mask: Array  # bool [B, N], true for the objects of the graph
    relations: Array  # int64 [B, K, 3] subject, predicate, object; object indices count selected objects only
    scores: Array  # float32 [B, K]
    relation_mask: Array  # bool [B, K], false for padding, which comes last

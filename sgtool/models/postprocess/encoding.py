"""Conversion between names and options on the host and the postprocessor's arrays."""

from collections.abc import Collection, Sequence

import numpy as np

from sgtool.models.config import ModelConfig
from sgtool.models.postprocess.options import PostProcessOptions
from sgtool.models.postprocess.types import SelectedGraphs, SelectionLimits, VocabularyTables
from sgtool.runtime.cache import compute_fingerprint
from sgtool.structures.scene_graph import Relation, normalize_label

POSTPROCESSOR_VERSION = 1  # increment when the module's computation changes, to invalidate compiled copies
SCORE_DIGITS = 4  # significant digits of a reported score
_UNLIMITED = 2**31 - 1


def get_postprocessor_fingerprint(config: ModelConfig) -> str:
    """Return the cache key of `PostProcessor(config)`. Models with equal settings share it."""
    return compute_fingerprint(POSTPROCESSOR_VERSION, config.postprocess, config.head == "adapted")


def build_vocabulary_tables(
    config: ModelConfig,
    predicates: Sequence[str],
    class_names: Sequence[str] | None = None,
    class_embeddings: np.ndarray | None = None,
    requested_classes: Collection[str] = (),
) -> VocabularyTables[np.ndarray]:
    """Look up the properties of each class and predicate.

    Args:
        config: The model's configuration.
        predicates: The W predicate names, in the order of the score columns.
        class_names: The C names that labels index, or None for labels from `encode_input_labels`.
        class_embeddings: Centered unit vectors [C, D]. Not needed for input boxes.
        requested_classes: The elements of `class_names` that the caller asked for by name.
    """
    rules = config.postprocess.consistency
    if class_names is None:
        class_names = [*rules.paired_classes, ""]  # the last row stands for every other name
    if class_embeddings is None:
        class_embeddings = np.zeros((len(class_names), 1))
    predicate_keys = [normalize_label(predicate) for predicate in predicates]
    return VocabularyTables(
        class_embeddings=class_embeddings.astype(np.float32),
        is_requested=np.array([name in requested_classes for name in class_names]),
        is_paired=np.array([normalize_label(name) in rules.paired_classes for name in class_names]),
        is_wearing=np.isin(predicate_keys, rules.wearing_predicates),
        is_possession=np.isin(predicate_keys, rules.wearing_predicates + rules.possession_predicates),
        is_support=np.isin(predicate_keys, rules.support_predicates),
        is_spatial=np.array([not set(key.split()).isdisjoint(rules.spatial_words) for key in predicate_keys]),
    )


def encode_input_labels(names: Sequence[str], config: ModelConfig) -> np.ndarray:
    """Return int64 labels [N] for one image's input boxes, which may have any names.

    Equal names get equal labels. Use them with `build_vocabulary_tables(class_names=None)`.
    """
    paired_classes = config.postprocess.consistency.paired_classes
    indices = {name: index for index, name in enumerate(paired_classes)}
    labels = [
        indices.setdefault(normalize_label(name), index)
        for index, name in enumerate(names, len(paired_classes))
    ]
    return np.array(labels, np.int64)


def build_selection_limits(
    options: PostProcessOptions,
    config: ModelConfig,
    *,
    has_input_boxes: bool = False,
    has_requested_predicates: bool = False,
) -> SelectionLimits[np.ndarray]:
    """Resolve `options` against the model's defaults.

    Args:
        options: The caller's options.
        config: The model's configuration.
        has_input_boxes: Whether the caller supplied the objects. Only an explicit `min_object_score`
            removes any of them.
        has_requested_predicates: Whether the caller named the predicates, which keeps `min_score` constant.
    """
    min_score = config.min_score if options.min_score is None else options.min_score
    if options.min_object_score is not None or has_input_boxes:
        object_thresholds = (options.min_object_score or 0.0,) * 3
    else:
        object_thresholds = _get_default_object_thresholds(config, min_score, options.is_tidy_enabled)
    min_object_score, min_isolated_score, min_requested_score = object_thresholds
    orders_by_salience = options.is_tidy_enabled and config.relations.salience
    threshold_rises = orders_by_salience and options.min_score is None and not has_requested_predicates
    return SelectionLimits(
        max_relations=np.array(min(options.top, _UNLIMITED), np.int64),
        max_predicates_per_pair=np.array(min(options.per_pair or _UNLIMITED, _UNLIMITED), np.int64),
        min_score=np.array(min_score, np.float32),
        min_object_score=np.array(min_object_score, np.float32),
        min_isolated_score=np.array(min_isolated_score, np.float32),
        min_requested_score=np.array(min_requested_score, np.float32),
        threshold_step=np.array(config.postprocess.threshold_step if threshold_rises else 0, np.float32),
        removes_duplicates=np.array(options.is_tidy_enabled and not has_input_boxes, bool),
        removes_inconsistent=np.array(options.is_tidy_enabled, bool),
        orders_by_salience=np.array(orders_by_salience, bool),
    )


def _get_default_object_thresholds(
    config: ModelConfig, min_score: float, tidy: bool
) -> tuple[float, float, float]:
    """Return the minimum score of any object, of an isolated one, and of an isolated requested one."""
    # Low-scoring relations have low-scoring objects, so a low `min_score` relaxes these thresholds too.
    relaxation_start = config.postprocess.object_relaxation_ratio * config.min_score
    scale = min_score / relaxation_start if min_score < relaxation_start else 1.0
    floor = config.postprocess.min_isolated_score
    min_object_score = scale * config.min_object_score if tidy else 0.0
    min_isolated_score = max(scale * config.lone_object_score, min(config.lone_object_score, floor))
    return min_object_score, min_isolated_score, min(min_isolated_score, max(min_object_score, floor))


def decode_relations(
    selected: SelectedGraphs[np.ndarray], image_index: int, predicates: Sequence[str]
) -> list[Relation]:
    """Return the relations of one image of the batch, with indices into its selected objects."""
    mask = selected.relation_mask[image_index]
    triplets, scores = selected.relations[image_index, mask], selected.scores[image_index, mask]
    return [
        Relation(subject_index, predicates[predicate_index], object_index, round_score(score))
        for (subject_index, predicate_index, object_index), score in zip(
            triplets.tolist(), scores.tolist(), strict=True
        )
    ]


def round_score(score: float) -> float:
    """Round `score` to SCORE_DIGITS significant digits."""
    return float(f"{score:.{SCORE_DIGITS}g}")

"""The postprocessor's thresholds and word lists: the `postprocess` section of a model's `config.json`."""

from typing import Annotated

import msgspec

Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
CosineSimilarity = Annotated[float, msgspec.Meta(ge=-1, le=1)]
Factor = Annotated[float, msgspec.Meta(gt=0)]


class DuplicateConfig(
    msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True
):
    """When two detections are one object. Every comparison is strict.

    Similarities are cosines between centered class name embeddings. A field that is None has one default
    for a trained detection head and another for an adapted head, which often gives one box several names.
    """

    # Boxes over this IoU are duplicates whatever their classes. None: 0.98 if trained, 0.7 if adapted.
    same_box_iou: Fraction | None = None
    # Similar classes are duplicates over `similar_class_iou`.
    similar_class_similarity: CosineSimilarity = 0.5
    similar_class_iou: Fraction = 0.45
    # Adapted heads only: associated classes (mug, saucer) are duplicates over `associated_class_iou`, or over
    # `similar_class_iou` if the detection is weak.
    associated_class_similarity: CosineSimilarity = 0.35
    associated_class_iou: Fraction = 0.6
    # Synonyms are duplicates if `nested_fraction` of one box is inside the other, and either their IoU is
    # over `nested_iou` or the detection is weak.
    synonym_similarity: CosineSimilarity = 0.55
    nested_fraction: Fraction = 0.85
    nested_iou: Fraction = 0.25
    # A detection is weak if its score is under this fraction of the other's.
    weak_score_ratio: Fraction = 0.5
    # Unless they are synonyms, two objects are distinct if their salience as a pair, divided by both object
    # scores, is over this. None: 0.15 if trained, 0.4 if adapted.
    related_salience: Fraction | None = None
    # Over this IoU, if either class is requested, that relation must also be possession or support, and the
    # classes must not be associated.
    identical_iou: Fraction = 0.98
    # Multiplies the score of a requested class when deciding which duplicate is kept.
    requested_priority: Factor = 3.0


class ConsistencyConfig(
    msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True
):
    """Predicate categories and limits for removing contradictory relations. Names are in lower case."""

    # A subject wears one object per class, except for `paired_classes`.
    wearing_predicates: tuple[str, ...] = ("wear", "wears", "wearing")
    paired_classes: tuple[str, ...] = ("shoe", "glove", "sock", "boot", "ski")
    # The object of these and of the wearing predicates has one owner.
    possession_predicates: tuple[str, ...] = ("has", "have", "carry", "carrying", "hold", "holds", "holding")
    # The subject rests on the object.
    support_predicates: tuple[str, ...] = (
        "on", "in", "inside", "ride", "riding", "ride in", "sit on", "sit in", "stand on", "lie on",
        "lying on", "kneel on", "perch on", "park on", "attach to",
    )  # fmt: skip
    # A predicate that contains one of these words states only a position, as holds for nearly any pair.
    spatial_words: tuple[str, ...] = (
        "next", "near", "beside", "by", "adjacent", "across", "behind", "front", "left", "right",
        "above", "over", "below", "beneath", "under", "taller",
    )  # fmt: skip
    max_spatial_relations: Annotated[int, msgspec.Meta(ge=0)] = 3
    # Possession and support require boxes within this distance, as a fraction of the image size.
    contact_margin: Fraction = 0.005


class PostProcessConfig(
    msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True
):
    """Settings of the default graph. The three minimum scores are fields of `ModelConfig` itself."""

    # `min_score` rises by `threshold_step` per kept relation, up to `max_threshold`.
    threshold_step: Fraction = 0.2
    max_threshold: Fraction = 0.9
    # Multiplies a relation's salience once per earlier relation with the same triplet of names.
    repeat_decay: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.4
    # A `min_score` option under this fraction of the model's lowers the object thresholds in proportion.
    object_relaxation_ratio: Factor = 0.75
    # That relaxation stops at this threshold for an isolated object; it also applies to requested classes.
    min_isolated_score: Fraction = 0.25
    duplicates: DuplicateConfig = DuplicateConfig()
    consistency: ConsistencyConfig = ConsistencyConfig()

"""The settings of a training run: a preset, what a base model implies, and the user's overrides."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from sgtool.errors import SgtoolError, suggest_choices
from sgtool.models.checkpoint import BUNDLED_MODELS, Checkpoint
from sgtool.models.config import (
    COMPACT,
    FASTER_RCNN,
    MODULAR_HEAD,
    OWL_VIT,
    Detail,
    Fraction,
    PositiveInt,
    RelationHeadConfig,
)

PositiveFloat = Annotated[float, msgspec.Meta(gt=0)]
NonNegativeFloat = Annotated[float, msgspec.Meta(ge=0)]

TOKEN_DETECTORS = (OWL_VIT, COMPACT)  # a frozen encoder with patch tokens, under a head that can be trained
THRESHOLD_SETTINGS = ("min_score", "min_object_score", "lone_object_score")


class TrainingSettings(RelationHeadConfig, kw_only=True, frozen=True):
    """The keys of `--set`. docs/training.md describes each; the inherited ones define the relation head."""

    # Loss
    loss: Literal["ce", "symmetric"] = "ce"
    alpha: NonNegativeFloat = 0.1
    beta: NonNegativeFloat = 1.0
    label_noise: Fraction = 0.0
    logit_adjustment: Annotated[float, msgspec.Meta(ge=0, le=2)] = 0.0

    # Optimization of the relation head
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    epochs: PositiveInt = 12
    min_steps: Annotated[int, msgspec.Meta(ge=0)] = 200
    batch_size: PositiveInt = 32  # images on each process
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.5
    workers: Annotated[int, msgspec.Meta(ge=0, le=64)] = 0
    trackers: tuple[str, ...] = ()

    # Data and augmentation
    validation: Fraction = 0.1
    jitter: Fraction = 0.03
    blur: Fraction = 0.3
    flip: bool = True
    detections: bool = False

    # Fine-tuning
    keep_vocabulary: bool = True
    keep_relations: bool = True
    rename_labels: bool = True

    # Thresholds of the default graph
    min_score: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.04
    min_object_score: Fraction = 0.15
    lone_object_score: Fraction = 0.25

    # Pretrained parts and the detector
    word_vectors: str | None = None
    tune_backbone: bool = False
    detector: str = OWL_VIT
    detail: Detail = 432
    training_details: tuple[Detail, ...] = ()
    adapt_detector: bool = True
    head: Literal["adapted", "trained"] = "adapted"
    head_epochs: PositiveInt = 5
    head_learning_rate: PositiveFloat = 2e-3
    teacher: str | None = None
    teacher_photos: Annotated[int, msgspec.Meta(ge=2)] = 2000
    photos: str | None = None
    compact_backbone: str = "facebook/dinov2-small"
    compact_epochs: PositiveInt = 20
    compact_max_seconds: PositiveFloat | None = None
    compact_batch_size: PositiveInt = 128
    compact_learning_rate: PositiveFloat = 1e-3
    rcnn_backbone: str = "resnet50.a1_in1k"
    rcnn_size: Annotated[int, msgspec.Meta(ge=64, le=2048)] = 800
    rcnn_width: Annotated[int, msgspec.Meta(ge=16, le=1024)] = 256
    rcnn_epochs: PositiveInt = 12
    rcnn_batch_size: PositiveInt = 4  # images on each process
    rcnn_learning_rate: PositiveFloat = 2e-4

    @property
    def relation_head_config(self) -> RelationHeadConfig:
        """The inherited fields alone."""
        return RelationHeadConfig(
            **{name: getattr(self, name) for name in RelationHeadConfig.__struct_fields__}
        )

    @property
    def requires_images(self) -> bool:
        """Whether every training graph needs its image file."""
        return self.classifies_objects or self.detector == FASTER_RCNN

    @property
    def accepts_any_predicate(self) -> bool:
        """Whether predicates are scored by their text embeddings alone, so that the model takes new ones."""
        is_matching = self.relation_head == MODULAR_HEAD and self.scorer == "matching"
        return is_matching and self.dependencies == "none" and self.word_vectors is None

    @property
    def trains_detection_head(self) -> bool:
        """Whether a head is fitted on a frozen detector's features, given any images."""
        return self.adapt_detector and self.detector in TOKEN_DETECTORS


_PAPER_BACKBONE = "timm/vgg16.tv_in1k"
_SALIENT_RELATION_HEAD = {
    "backbone": "tokens",
    "fusion": True,
    "scorer": "matching",
    "dependencies": "none",
    "salience": True,
    "width": 256,
    "dropout": 0.2,
    "weight_decay": 0.1,
    "blur": 0.15,
    "epochs": 6,
    "batch_size": 64,
    "detections": True,
    "min_score": 0.3,
    "min_object_score": 0.15,
}
_CONTEXT_HEAD_SETTINGS = {
    "backbone": _PAPER_BACKBONE,
    "bins": 2,
    "union": True,
    "dependencies": "frequency",
    "dropout": 0.1,
    "learning_rate": 1e-3,
    "weight_decay": 0.05,
    "blur": 0.0,
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "compact": {
        **_SALIENT_RELATION_HEAD,
        "cues": ("appearance", "geometry", "words", "context", "attention"),
        "detector": COMPACT,
        "learning_rate": 1e-3,
        "lone_object_score": 0.5,
    },
    "wide": {
        **_SALIENT_RELATION_HEAD,
        "cues": ("appearance", "geometry", "words", "context"),
        "detail": 266,
        "training_details": (120, 192),
        "head": "trained",
        "teacher": "google/siglip-base-patch16-224",
        "lone_object_score": 0.7,
    },
    "drnet": {
        "cues": ("appearance", "masks"),
        "backbone": _PAPER_BACKBONE,
        "bins": 2,
        "union": True,
        "units": 8,
        "predicate_feedback": True,
        "joint_labels": True,
        "detections": True,
        "width": 256,
        "dropout": 0.2,
        "learning_rate": 3e-3,
        "weight_decay": 0.2,
    },
    "sfl": {
        "cues": ("appearance",),
        "backbone": _PAPER_BACKBONE,
        "bins": 2,
        "union": True,
        "width": 256,
        "dropout": 0.2,
        "fusion": True,
        "scorer": "matching",
        "dependencies": "frequency",
        "pair_filter": "frequency",
        "loss": "symmetric",
        "optimizer": "sgd",
        "learning_rate": 0.03,
        "weight_decay": 1e-4,
    },
    "motifs": {**_CONTEXT_HEAD_SETTINGS, "relation_head": "motifs"},
    "transformer": {**_CONTEXT_HEAD_SETTINGS, "relation_head": "transformer", "learning_rate": 2e-4},
    "frequency": {"cues": (), "dependencies": "frequency", "pair_filter": "frequency", "epochs": 1},
}
_FINE_TUNING_DEFAULTS = {  # for a base model with salience, such as the default one
    "learning_rate": 5e-4,
    "weight_decay": 0.01,
    "detections": True,
    "batch_size": 16,
    "epochs": 5,
    "min_steps": 120,
}
_COMPACT_DEFAULTS = {"detail": 400, "head": "trained"}
_OWL_VIT_SETTINGS = ("detail", "training_details", "head", "teacher")
_RCNN_ARCHITECTURE_SETTINGS = ("rcnn_backbone", "rcnn_size", "rcnn_width")


def resolve_settings(
    preset: str | None, overrides: Mapping[str, object], base: Checkpoint | None = None
) -> TrainingSettings:
    """Combine the settings of a run. `overrides` take precedence over `preset`, and that over `base`.

    Args:
        preset: A key of PRESETS. None is "default".
        overrides: Values by setting name, typed or as the text that follows `=` in `--set`. A
            `relation_head` of the form module:Class is imported.
        base: The model to fine-tune.

    Raises:
        SgtoolError: A name or value is invalid, or two settings conflict.
    """
    preset = (preset or "default").lower()
    if preset not in PRESETS:
        raise SgtoolError(f"`preset={preset}` is unknown; {suggest_choices(preset, PRESETS)}")
    preset_values, explicit_values = PRESETS[preset], _parse_overrides(overrides)
    # A class that only a base model names is never imported.
    if (head_name := explicit_values.get("relation_head", MODULAR_HEAD)) != MODULAR_HEAD:
        from sgtool.models.relation_heads import registry  # imports torch

        if ":" in head_name:
            registry.import_relation_head(head_name)
        else:
            registry.get_relation_head_class(head_name)
    keeps_relations = base is not None and explicit_values.get("keep_relations", True)
    base_values = _get_base_settings(base, keeps_relations) if base else {}
    detector = _normalize_detector_name(
        (base_values | preset_values | explicit_values).get("detector", OWL_VIT)
    )
    if detector == COMPACT:
        base_values = _COMPACT_DEFAULTS | base_values
        preset_values = {
            name: value for name, value in preset_values.items() if name not in _OWL_VIT_SETTINGS
        }

    values: dict[str, Any] = base_values | preset_values | explicit_values | {"detector": detector}
    if not keeps_relations or detector == FASTER_RCNN:
        values["keep_vocabulary"] = False
    if values.get("keep_vocabulary", True):
        values.setdefault("detections", True)  # they supply the pairs on which the outputs are retained
    if detector not in TOKEN_DETECTORS and "detections" not in explicit_values:
        values["detections"] = False
    settings = TrainingSettings(**values)
    _validate_settings(settings)
    if base and (detector == COMPACT) != (base.config.detector == COMPACT):
        raise SgtoolError(
            f"the setting detector={detector} does not fit the base model: fine-tuning neither adds nor "
            "removes a compact detector; omit the setting, or change `model`"
        )
    if base:
        _validate_against_base(settings, base, explicit_values.get("relation_head"))
    return settings


def _parse_overrides(overrides: Mapping[str, object]) -> dict[str, Any]:
    types, values = get_type_hints(TrainingSettings, include_extras=True), {}
    for key, value in overrides.items():
        name = key.strip().lower().replace("-", "_")
        if name not in types:
            raise SgtoolError(f"the setting {key!r} is unknown; {suggest_choices(name, types)}")
        try:
            values[name] = msgspec.convert(_parse_value(value, types[name]), types[name], strict=False)
        except msgspec.ValidationError as error:
            raise SgtoolError(
                f"the setting {key}={value} is invalid: {error}; docs/training.md lists the values"
            ) from None
    return values


def _parse_value(value: object, value_type: Any) -> object:
    """Split and normalize command-line text. msgspec converts the result to `value_type`."""
    if isinstance(value, Path):
        return str(value)
    if not isinstance(value, str):
        return value
    if get_origin(value_type) is tuple:
        items = (item.strip().lower() for item in value.split(","))
        return [item for item in items if item not in ("", "none")]
    if type(None) in get_args(value_type) and value.lower() in ("", "none"):
        return None
    return value.strip().lower() if value_type is bool or get_origin(value_type) is Literal else value.strip()


def _get_base_settings(base: Checkpoint, keeps_relations: bool) -> dict[str, Any]:
    config, recorded = base.config, base.config.training.get("settings", {})
    values: dict[str, Any] = {"detector": base.detector_name, "detail": config.detail, "head": config.head}
    values |= {name: recorded[name] for name in _RCNN_ARCHITECTURE_SETTINGS if name in recorded}
    if keeps_relations:
        values |= msgspec.structs.asdict(config.relations)
        values |= {name: getattr(config, name) for name in THRESHOLD_SETTINGS}
        values |= _FINE_TUNING_DEFAULTS if config.relations.salience else {}
    return values


def _normalize_detector_name(name: str) -> str:
    """Return a name that does not depend on spelling or on the working directory."""
    if re.sub("[-_ ]", "", name.lower()) == "fasterrcnn":
        return FASTER_RCNN
    if name.lower() == COMPACT:
        return COMPACT
    if name in BUNDLED_MODELS:
        return OWL_VIT
    return str(Path(name).absolute()) if Path(name).is_dir() else name


def _validate_settings(settings: TrainingSettings) -> None:
    if settings.backbone is None and ("appearance" in settings.cues or settings.fusion):
        raise SgtoolError(
            "the appearance cue and fusion=true require a backbone; got backbone=none; "
            "add the setting backbone=detector, or name a timm model"
        )
    if "attention" in settings.cues and not (
        settings.fusion and settings.backbone != "detector" and settings.width % 4 == 0
    ):
        raise SgtoolError(
            "the attention cue requires fusion=true, a backbone with tokens, and a width divisible by 4; "
            f"got fusion={str(settings.fusion).lower()}, backbone={settings.backbone}, width={settings.width}"
        )
    if settings.tune_backbone and not settings.timm_backbone:
        raise SgtoolError(
            f"tune_backbone=true requires a timm backbone; got backbone={settings.backbone or 'none'}; "
            "add the setting backbone=timm/resnet50.a1_in1k"
        )
    if settings.detections and settings.detector not in TOKEN_DETECTORS:
        raise SgtoolError(
            f"detections=true requires OWL-ViT or the compact detector; got detector={settings.detector}; "
            "use the setting detections=false"
        )
    for name in ("salience", "logit_adjustment"):
        if getattr(settings, name) and not settings.cues:
            raise SgtoolError(
                f"{name} requires at least one cue; got cues=none; add the setting cues=geometry,words"
            )


def _validate_against_base(settings: TrainingSettings, base: Checkpoint, explicit_head: str | None) -> None:
    base_head = base.config.relations.relation_head
    if ":" in base_head and settings.relation_head == base_head != explicit_head:
        raise SgtoolError(
            f"{base.path}: its relation head is code outside sgtool; "
            f"to import it, add the setting relation_head={base_head}"
        )
    if settings.head != base.config.head:
        raise SgtoolError(
            f"{base.path}: has head={base.config.head}, which fine-tuning keeps; got head={settings.head}; "
            "omit the preset or setting that changes it"
        )
    changed_names = [
        name
        for name in RelationHeadConfig.__struct_fields__
        if getattr(settings, name) != getattr(base.config.relations, name)
    ]
    if settings.keep_relations and changed_names:
        raise SgtoolError(
            f"{base.path}: fine-tuning keeps its relation head, so {', '.join(changed_names)} cannot change; "
            "omit the preset or settings that do, or add the setting keep_relations=false"
        )

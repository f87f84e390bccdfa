"""The schema of a model's `config.json`.

A field that a file lacks takes its default, so each default must stay what the oldest format implied.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from sgtool.models.postprocess_config import PostProcessConfig

FORMAT_VERSION = 3
OWL_VIT = "google/owlvit-base-patch32"
OWL_VIT_REVISION = "cbc355fb364588351c5d51c7f74465e8e7ec6f72"
TEXT_EMBEDDING_SIZE = 512  # of OWL-ViT's text encoder
FASTER_RCNN = "faster-rcnn"
COMPACT = "compact"
MODULAR_HEAD = "modular"
DEFAULT_TOP = 10  # relations per graph
MAX_DETECTIONS = 128  # objects per image
MIN_DETAIL, MAX_DETAIL = 64, 576  # patches per image

PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Detail = Annotated[int, msgspec.Meta(ge=MIN_DETAIL, le=MAX_DETAIL)]
InputFeature = Literal["appearance", "masks", "geometry", "words", "context", "attention"]


class RelationHeadConfig(msgspec.Struct, kw_only=True, frozen=True):
    """The architecture of the relation head. The field names are training settings.

    Attributes:
        relation_head: A registered head, or "module:Class". Every head gets its appearance features from
            `backbone`, `bins` and `union`, and may read the other fields, which define the modular head.
        cues: The input features of the predicate classifier.
        backbone: The source of appearance features: a timm model, the detector's patch "tokens", its class
            embeddings ("detector"), or None.
        backbone_size: The side of a timm backbone's input, in pixels.
        bins: A box is pooled to bins × bins cells.
        union: Whether to pool the detector's features over a pair's enclosing box, as for a timm backbone.
        mask_size: The side of the dual spatial masks.
        mask_channels: The channels of the three convolutions over the masks.
        fusion: Whether the subject's and object's appearance is added to the pair's features.
        scorer: "linear", or "matching" for cosine similarity to each class's word embedding.
        semantic: Whether the matching scorer passes word embeddings through two layers.
        dependencies: How the subject, predicate and object distributions refine each other.
        units: The number of inference units.
        shared_units: Whether the inference units share their weights.
        predicate_feedback: Whether a unit also reads the predicate's state, as in DR-Net's released networks.
        joint_labels: Whether the detector's label distributions enter `dependencies`, which may relabel.
        pair_filter: How pairs are scored before classification.
        salience: Whether the head also predicts which relations a description mentions, and which first.
        width: The hidden size.
        dropout: The dropout rate.
    """

    relation_head: str = MODULAR_HEAD
    cues: tuple[InputFeature, ...] = ("geometry", "words", "context")
    backbone: str | None = None
    backbone_size: Annotated[int, msgspec.Meta(ge=64, le=2048)] = 512
    bins: Annotated[int, msgspec.Meta(ge=1, le=7)] = 1
    union: bool = False
    mask_size: Annotated[int, msgspec.Meta(ge=1, le=256)] = 32
    mask_channels: tuple[PositiveInt, PositiveInt, PositiveInt] = (96, 128, 64)
    fusion: bool = False
    scorer: Literal["linear", "matching"] = "linear"
    semantic: bool = True
    dependencies: Literal["none", "frequency", "crf", "units"] = "units"
    units: Annotated[int, msgspec.Meta(ge=1, le=64)] = 2
    shared_units: bool = False
    predicate_feedback: bool = False
    joint_labels: bool = False
    pair_filter: Literal["none", "frequency", "network"] = "network"
    salience: bool = False
    width: Annotated[int, msgspec.Meta(ge=16, le=4096)] = 512
    dropout: Fraction = 0.3

    @property
    def timm_backbone(self) -> str | None:
        """`backbone` if it names a timm model, else None."""
        return None if self.backbone in ("detector", "tokens") else self.backbone

    @property
    def classifies_objects(self) -> bool:
        """Whether the head classifies boxes by appearance, and so requires images. Tokens are optional."""
        return self.backbone not in (None, "tokens")


class CompactEncoderConfig(msgspec.Struct, kw_only=True, frozen=True):
    """The arguments of `CompactEncoder`."""

    width: Annotated[int, msgspec.Meta(ge=64, le=2048, multiple_of=64)] = 384
    depth: Annotated[int, msgspec.Meta(ge=3, le=48, multiple_of=3)] = 12
    head_width: Annotated[int, msgspec.Meta(ge=1, le=2048)] = 160
    embedding_size: Annotated[int, msgspec.Meta(ge=1, le=2048)] = 256


class ModelConfig(msgspec.Struct, kw_only=True, frozen=True):
    """A model's vocabularies, architecture and default thresholds.

    Attributes:
        version: The checkpoint format.
        labels: The object class names.
        predicates: The predicate names.
        attributes: The attribute names.
        tags: The names of whole-image classes, which the compact detector predicts.
        aliases: Maps synonyms to labels, such as "man" to "person".
        predicate_aliases: Maps synonyms to predicates.
        parents: Maps a label to its parent class, such as "duck" to "bird".
        relations: The architecture of the relation head.
        word_size: The length of a word embedding.
        appearance_size: The length of a box's pooled features; 0 without a backbone.
        detector: A registered detector, a hub name, or a path relative to the model directory.
        compact: The architecture of the compact detector, if `detector` is "compact".
        revision: The hub revision of `text_encoder`.
        text_encoder: The model that embeds class names.
        detail: The number of patches per image.
        head: The kind of detection head on OWL-ViT.
        competitors: The number of labels that a trained head compares each query with.
        min_score: The default minimum score of a relation.
        min_object_score: The default minimum score of an object in a relation.
        lone_object_score: The default minimum score of an object without a relation.
        postprocess: The other thresholds of the postprocessor.
        any_predicate: Whether predicates are scored by text embedding alone, so that new ones are accepted.
        training: The command and settings that produced the model.
    """

    version: int = FORMAT_VERSION
    labels: list[str]
    predicates: list[str]
    attributes: list[str] = []
    tags: list[str] = []
    aliases: dict[str, str] = {}
    predicate_aliases: dict[str, str] = {}
    parents: dict[str, str] = {}
    relations: RelationHeadConfig = msgspec.field(name="parts")
    word_size: int
    appearance_size: int = msgspec.field(default=0, name="look_size")
    detector: str = OWL_VIT
    compact: CompactEncoderConfig = CompactEncoderConfig()
    revision: str = OWL_VIT_REVISION
    text_encoder: str = OWL_VIT
    detail: Detail = 432
    head: Literal["adapted", "trained"] = "adapted"
    competitors: int = 0
    min_score: float = 0.04
    min_object_score: float = 0.15
    lone_object_score: float = 0.25
    postprocess: PostProcessConfig = PostProcessConfig()
    any_predicate: bool = False
    training: dict[str, Any] = {}


def list_ancestors(parents: Mapping[str, str], label: str) -> list[str]:
    """Return the parent of `label`, its parent, and so on. A cycle is followed once."""
    ancestors: list[str] = []
    while label in parents and (label := parents[label]) not in ancestors:
        ancestors.append(label)
    return ancestors

"""Describes a `SceneGraphModel` and its postprocessor to a backend. Torch is imported only to build them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sgtool.models.checkpoint import Checkpoint
from sgtool.models.config import MAX_DETECTIONS, MODULAR_HEAD, ModelConfig
from sgtool.models.detectors import DetectorSpec, EncoderSpec
from sgtool.models.postprocess import SelectedGraphs, get_postprocessor_fingerprint
from sgtool.models.structures import EXCLUDED_PAIR, RELATED_PAIR, InputBoxes, PairBudget, SceneGraphOutput
from sgtool.runtime.backends import ModuleSpec
from sgtool.runtime.cache import compute_fingerprint

if TYPE_CHECKING:
    from torch import nn

    from sgtool.models.scene_graph_model import SceneGraphModel

# Increment when `SceneGraphModel`, a detection head or the modular relation head changes its computation.
MODEL_VERSION = 2

# Pairs per image. Each rises to the number of requested relations.
_SCORED_DETECTION_PAIRS = 1300
_SCORED_INPUT_PAIRS = 20_000
_CLASSIFIED_PAIRS = 150
_MAX_UNFILTERED_PAIRS = 4096

# Upper estimates of peak memory, in bytes.
ENCODER_BYTES_PER_IMAGE = 64 * 2**20
_BYTES_PER_SCORED_PAIR = 4096
_BYTES_PER_POSSIBLE_PAIR = 64
_FLOAT_SIZE = 4
_LIVE_ACTIVATION_COUNT = 8
_POOLED_TOKEN_COUNT = 1024

_MODEL_DYNAMIC_AXES = {
    "ImageFeatures": (1,),
    "ImageFeatures.summary": (),
    "InputBoxes": (1,),
    "InputBoxes.pair_states": (1, 2),
    "LabelQueries": (0,),
    "VocabularyQueries": (0,),
    "PairBudget": (0,),
}
_POSTPROCESSOR_DYNAMIC_AXES = {
    "RankedPairs": (1,),
    "RankedPairs.relation_scores": (1, 2),
    "RankedPairs.salience": (1, 2),
    "VocabularyTables": (0,),
    "VocabularyTables.class_embeddings": (0, 1),
}


class PairCounts(NamedTuple):
    """How many pairs per image are scored, and how many of those are classified."""

    scored: int
    classified: int

    def to_budget(self) -> PairBudget:
        """Return the counts as the model takes them."""
        return PairBudget(np.arange(self.scored), np.arange(self.classified))


@dataclass(frozen=True, eq=False)
class ModelAssembly:
    """The components of one `SceneGraphModel`.

    Attributes:
        checkpoint: Holds the relation head.
        detectors: Empty if input boxes keep their labels.
        appearance_encoder: The source of the relation head's features, if it gets any.
        has_input_boxes: Whether the model is called with `input_boxes`.
    """

    checkpoint: Checkpoint
    detectors: Sequence[DetectorSpec]
    appearance_encoder: EncoderSpec | None
    has_input_boxes: bool

    @cached_property
    def encoders(self) -> list[EncoderSpec]:
        """The detectors' encoders, then the appearance encoder unless it is one of them."""
        encoders = [detector.encoder for detector in self.detectors]
        if self.appearance_encoder and self.appearance_index == len(encoders):
            encoders.append(self.appearance_encoder)
        return encoders

    @cached_property
    def appearance_index(self) -> int | None:
        """The index of the appearance encoder in `encoders`."""
        if self.appearance_encoder is None:
            return None
        fingerprints = [detector.encoder.module.fingerprint for detector in self.detectors]
        fingerprint = self.appearance_encoder.module.fingerprint
        return [*fingerprints, fingerprint].index(fingerprint)

    def create_spec(self, encoders: "Sequence[nn.Module] | None" = None) -> ModuleSpec:
        """Describe the model. Without `encoders`, it takes each encoder's `ImageFeatures` as its `images`."""
        fingerprint = compute_fingerprint(
            MODEL_VERSION,
            self.checkpoint.fingerprint,
            [detector.head_fingerprint for detector in self.detectors],
            [encoder.module.name for encoder in self.encoders],
            (self.appearance_index, self.has_input_boxes, encoders is None),
        )
        # Other relation heads have no version number, so a compiled copy could outlive an edit.
        exportable = self.checkpoint.config.relations.relation_head == MODULAR_HEAD and all(
            detector.encoder.module.exportable for detector in self.detectors
        )
        build = partial(self.build_model, encoders)
        return ModuleSpec(
            "relation model", fingerprint, build, SceneGraphOutput, _MODEL_DYNAMIC_AXES, exportable
        )

    def build_model(self, encoders: "Sequence[nn.Module] | None" = None) -> "SceneGraphModel":
        """Return the model with its weights. Raises SgtoolError if they do not fit the configuration."""
        from torch import nn

        from sgtool.models.detectors.ensemble import DetectorEnsemble
        from sgtool.models.relation_heads.registry import create_relation_head
        from sgtool.models.scene_graph_model import SceneGraphModel
        from sgtool.models.weights import load_submodule

        heads = [detector.build_head() for detector in self.detectors]
        return SceneGraphModel(
            encoders=[nn.Identity() for _ in self.encoders] if encoders is None else encoders,
            detector=DetectorEnsemble(heads) if heads else None,
            relation_head=load_submodule(
                create_relation_head(self.checkpoint.config), self.checkpoint, "relations"
            ),
            appearance_index=self.appearance_index,
        )


def create_postprocessor_spec(config: ModelConfig) -> ModuleSpec:
    """Describe `PostProcessor(config)`."""

    def build() -> "nn.Module":
        from sgtool.models.postprocess.processor import PostProcessor

        return PostProcessor(config)

    fingerprint = get_postprocessor_fingerprint(config)
    return ModuleSpec("postprocessor", fingerprint, build, SelectedGraphs, _POSTPROCESSOR_DYNAMIC_AXES)


def can_label_boxes(config: ModelConfig) -> bool:
    """Whether the relation head labels unlabeled boxes itself, as opposed to needing the detector."""
    name = config.relations.relation_head
    if name == MODULAR_HEAD or not config.relations.classifies_objects:
        return config.relations.classifies_objects
    from sgtool.models.relation_heads.registry import get_relation_head_class

    return get_relation_head_class(name).predicts_object_logits


def choose_pair_counts(config: ModelConfig, top: int, input_boxes: Sequence[InputBoxes] = ()) -> PairCounts:
    """Return the pair counts for `top` relations, among detections or equally padded `input_boxes`."""
    classified_count = max(_CLASSIFIED_PAIRS, top)
    if not input_boxes:
        scored_count = min(max(_SCORED_DETECTION_PAIRS, top), MAX_DETECTIONS**2)
        return PairCounts(scored_count, min(classified_count, scored_count))

    states = [boxes.pair_states for boxes in input_boxes]
    scored_count = min(max(_SCORED_INPUT_PAIRS, top), states[0].size)
    has_learned_filter = (
        config.relations.relation_head == MODULAR_HEAD and config.relations.pair_filter == "network"
    )
    # Pairs that are known to be related all count, and without a learned filter most pairs tie.
    if not has_learned_filter or any(image_states.max() == RELATED_PAIR for image_states in states):
        pair_count = max(int((image_states != EXCLUDED_PAIR).sum()) for image_states in states)
        classified_count = max(1, min(_MAX_UNFILTERED_PAIRS, pair_count))
    return PairCounts(scored_count, min(classified_count, scored_count))


def estimate_pair_memory(config: ModelConfig, counts: PairCounts, object_count: int) -> int:
    """Return an upper estimate of the bytes that one image's pairs occupy at once."""
    head_config, label_count = config.relations, len(config.labels)
    pair_size = head_config.width + label_count + len(config.predicates)
    if config.appearance_size:
        pair_size += config.appearance_size + head_config.bins**2 * _POOLED_TOKEN_COUNT
    floats_per_pair = _LIVE_ACTIVATION_COUNT * pair_size
    if "masks" in head_config.cues:  # the first convolution has stride 2; count its output and its ReLU
        floats_per_pair += 2 * head_config.mask_channels[0] * ((head_config.mask_size + 1) // 2) ** 2
    if head_config.dependencies == "crf":
        floats_per_pair += 2 * label_count * (label_count + 2 * len(config.predicates))
    return (
        counts.classified * floats_per_pair * _FLOAT_SIZE
        + counts.scored * _BYTES_PER_SCORED_PAIR
        + object_count**2 * _BYTES_PER_POSSIBLE_PAIR
    )

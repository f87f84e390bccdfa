"""Descriptions of encoders and detectors. Torch is imported only when a module is built."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from sgtool.errors import SgtoolError
from sgtool.models.checkpoint import Checkpoint, StateArrays
from sgtool.models.config import (
    COMPACT,
    MAX_DETAIL,
    OWL_VIT_REVISION,
    TEXT_EMBEDDING_SIZE,
    RelationHeadConfig,
)
from sgtool.models.detectors import canvas
from sgtool.models.structures import ImageFeatures, LabelQueries, SquareImages
from sgtool.models.vocabulary import Vocabulary
from sgtool.runtime.backends import ModuleSpec
from sgtool.runtime.cache import compute_fingerprint
from sgtool.structures.scene_graph import normalize_label

if TYPE_CHECKING:
    from torch import nn

    from sgtool.models.detectors.heads import DetectionHead

# Increment a version when the encoder or its preprocessing changes its output. That invalidates its compiled
# file and its cached features.
OWL_VIT_VERSION = 1
COMPACT_VERSION = 1
BACKBONE_VERSION = 1

_COMPACT_PATCH_SIZE = 16
_REDUCING_GAP = 3  # Pillow first reduces a large image by an integer factor, down to this multiple


class EncoderSpec(NamedTuple):
    """An encoder and its preprocessing.

    Attributes:
        module: Maps a batch of `preprocess` results to `ImageFeatures`.
        preprocess: Maps one RGB image to a NamedTuple of arrays without a batch axis. It is picklable.
        image_size: The shorter side, in pixels, down to which an image may be decoded without loss.
        variant: Distinguishes the preprocessing of specs that share `module`.
        token_size: F of the output, or 0 if it is known only once the module is built.
        class_feature_size: K of the output, likewise.
    """

    module: ModuleSpec
    preprocess: Callable[[Image.Image], Any]
    image_size: int
    variant: str = ""
    token_size: int = 0
    class_feature_size: int = 0


class DetectorSpec(NamedTuple):
    """An encoder, a head, and the labels that they search for.

    Attributes:
        encoder: Produces the box candidates.
        build_head: Returns the head with its weights.
        head_fingerprint: Identifies the head's weights.
        labels: The A label names.
        queries: The same labels, as the head takes them.
        tags: The names of the head's `score_tags`.
    """

    encoder: EncoderSpec
    build_head: Callable[[], "DetectionHead"]
    head_fingerprint: str
    labels: list[str]
    queries: LabelQueries
    tags: Sequence[str] = ()


class LabelRequest(NamedTuple):
    """The labels that the caller named: `objects` replace a detector's own, and `added` extend them."""

    objects: Sequence[str] | None = None
    added: Sequence[str] = ()

    @property
    def names(self) -> set[str]:
        """All labels that the caller named."""
        return {*(self.objects or ()), *self.added}

    def apply_to(self, labels: Sequence[str]) -> list[str]:
        """Return the labels to search for, given a detector's own. The caller's spelling wins."""
        return list(
            {normalize_label(name): name for name in [*(self.objects or labels), *self.added]}.values()
        )


def create_owl_vit_spec(detail: int, device: str, directory: Path | None = None) -> EncoderSpec:
    """Describe OWL-ViT B/32 at `detail` patches, with the weights in `directory` or else from the hub."""
    module = ModuleSpec(
        name="OWL-ViT encoder",
        fingerprint=compute_fingerprint(OWL_VIT_VERSION, OWL_VIT_REVISION),
        # On a CPU the compiled file is cached instead.
        build=partial(_build_owl_vit, directory, cache_weights=device != "cpu"),
        output_type=ImageFeatures,
        dynamic_axes={"Canvas": (1,), "Canvas.patches": (1, 2), "Canvas.positions": (1, 2)},
        compute_heavy=True,
        int8_modules=("patches", "blocks"),
    )
    return EncoderSpec(
        module,
        preprocess=partial(canvas.create_canvas, detail=detail),
        image_size=canvas.PATCH_SIZE * math.isqrt(detail),
        variant=str(detail),
        token_size=canvas.TOKEN_SIZE,
        class_feature_size=TEXT_EMBEDDING_SIZE + 1,
    )


def create_compact_spec(checkpoint: Checkpoint, detail: int | None = None) -> EncoderSpec:
    """Describe the checkpoint's compact encoder at about `detail` patches, by default the model's."""
    config = checkpoint.config.compact
    image_size = _COMPACT_PATCH_SIZE * round(math.sqrt(detail or checkpoint.config.detail))
    weights_fingerprint = checkpoint.compute_weights_fingerprint("encoder.")
    # `box_output` is not quantized, as box coordinates need its precision.
    head_layers = ("upsample", "blocks", "class_mlp", "box_mlp")
    module = ModuleSpec(
        name="compact encoder",
        fingerprint=compute_fingerprint(COMPACT_VERSION, config, weights_fingerprint, image_size),
        build=partial(_build_compact_encoder, checkpoint),
        output_type=ImageFeatures,
        compute_heavy=True,
        int8_modules=("encoder.blocks", *(f"encoder.head.{layer}" for layer in head_layers)),
    )
    preprocess = partial(resize_to_square, size=image_size, resample=Image.Resampling.BICUBIC)
    return EncoderSpec(module, preprocess, image_size, "", config.width, config.embedding_size)


def create_backbone_spec(config: RelationHeadConfig, tuned_weights: StateArrays) -> EncoderSpec:
    """Describe the timm model `config.backbone`, with its published weights if `tuned_weights` is empty."""
    size = config.backbone_size
    weights = (array.tobytes() for _, array in sorted(tuned_weights.items()))
    module = ModuleSpec(
        name="backbone",
        fingerprint=compute_fingerprint(BACKBONE_VERSION, config.backbone, size, *weights),
        build=partial(_build_backbone, config, tuned_weights),
        output_type=ImageFeatures,
        compute_heavy=True,
    )
    preprocess = partial(resize_to_square, size=size, resample=Image.Resampling.BILINEAR, reducing_gap=None)
    return EncoderSpec(module, preprocess, size)


def create_appearance_spec(checkpoint: Checkpoint, detail: int | None, device: str) -> EncoderSpec:
    """Describe the encoder from which the checkpoint's relation head pools appearance features."""
    config = checkpoint.config
    if config.relations.timm_backbone:
        return create_backbone_spec(config.relations, checkpoint.get_tensors("backbone"))
    if config.detector == COMPACT:
        return create_compact_spec(checkpoint, detail)
    return create_owl_vit_spec(detail or config.detail, device)


def resolve_owl_vit(
    checkpoint: Checkpoint,
    request: LabelRequest,
    detail: int | None,
    device: str,
    directory: Path | None = None,
) -> list[DetectorSpec]:
    """Describe OWL-ViT with the checkpoint's head. It accepts any labels."""
    config = checkpoint.config
    labels = request.apply_to(config.labels)
    queries = Vocabulary.from_checkpoint(checkpoint, directory).create_queries(labels, request.names)
    # A caller who lists the objects expects small instances too, so the full resolution is the default.
    default_detail = MAX_DETAIL if request.objects and config.head == "trained" else config.detail
    encoder = create_owl_vit_spec(detail or default_detail, device, directory)
    build_head = partial(_build_owl_vit_head, checkpoint)
    return [DetectorSpec(encoder, build_head, checkpoint.fingerprint, labels, queries)]


def resolve_compact(
    checkpoint: Checkpoint, request: LabelRequest, detail: int | None, device: str
) -> list[DetectorSpec]:
    """Describe the compact detector for the checkpoint's labels and aliases, and OWL-ViT for other labels.

    Raises:
        SgtoolError: The checkpoint has no compact detector.
    """
    if checkpoint.config.detector != COMPACT:
        raise SgtoolError(
            f"{checkpoint.path}: has no compact detector; give a model that has one as `detector`"
        )
    vocabulary, labels = Vocabulary.from_checkpoint(checkpoint), request.apply_to(checkpoint.config.labels)
    detectors = []
    if known_labels := [label for label in labels if label in vocabulary]:
        queries = vocabulary.create_queries(known_labels, request.names)
        encoder, build_head = create_compact_spec(checkpoint, detail), partial(_build_head, checkpoint)
        detectors.append(
            DetectorSpec(
                encoder, build_head, checkpoint.fingerprint, known_labels, queries, checkpoint.config.tags
            )
        )
    if unknown_labels := [label for label in labels if label not in vocabulary]:
        detectors += resolve_owl_vit(checkpoint, LabelRequest(unknown_labels), detail, device)
    return detectors


def resize_to_square(
    image: Image.Image, size: int, resample: Image.Resampling, reducing_gap: float | None = _REDUCING_GAP
) -> SquareImages:
    """Stretch an RGB image to uint8 [size, size, 3]."""
    return SquareImages(np.asarray(image.resize((size, size), resample, reducing_gap=reducing_gap)))


def _build_owl_vit(directory: Path | None, cache_weights: bool) -> "nn.Module":
    from sgtool.models.detectors.owl_vit_weights import load_owl_vit

    return load_owl_vit(directory, cache_weights)


def _build_compact_encoder(checkpoint: Checkpoint) -> "nn.Module":
    from sgtool.models.detectors.compact_head import load_compact_encoder

    return load_compact_encoder(checkpoint)


def _build_backbone(config: RelationHeadConfig, tuned_weights: StateArrays) -> "nn.Module":
    from sgtool.models.detectors.backbone import load_backbone

    return load_backbone(config, tuned_weights)


def _build_head(checkpoint: Checkpoint) -> "DetectionHead":
    from sgtool.models.detectors.factory import load_detection_head

    return load_detection_head(checkpoint)


def _build_owl_vit_head(checkpoint: Checkpoint) -> "DetectionHead":
    from sgtool.models.detectors.factory import load_owl_vit_head

    return load_owl_vit_head(checkpoint)

"""Specs for detectors that run only in torch, and for those with a fixed set of classes."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from sgtool.errors import SgtoolError, format_names
from sgtool.models.checkpoint import Checkpoint
from sgtool.models.detectors.heads import ClosedSetHead
from sgtool.models.detectors.specs import DetectorSpec, EncoderSpec, LabelRequest
from sgtool.models.structures import ImageFeatures, LabelQueries
from sgtool.models.vocabulary import Vocabulary
from sgtool.runtime.backends import ModuleSpec
from sgtool.structures.scene_graph import normalize_label

_MAX_LISTED_CLASSES = 8
_MAX_ASPECT_RATIO = 16  # a thinner image is stretched, or a network's strides would reduce it to nothing

logger = logging.getLogger("sgtool")


def create_torch_encoder_spec(
    module: nn.Module, fingerprint: str, preprocess: Callable[[Image.Image], Any], image_size: int
) -> EncoderSpec:
    """Describe a loaded encoder that is not exported to ONNX. See `EncoderSpec` for the arguments."""
    module_spec = ModuleSpec("detector", fingerprint, lambda: module, ImageFeatures, exportable=False)
    return EncoderSpec(
        module_spec, partial(_downscale_and_preprocess, preprocess, 2 * image_size), image_size
    )


def create_closed_set_spec(
    name: str,
    encoder: EncoderSpec,
    classes: Sequence[str | None],
    checkpoint: Checkpoint,
    request: LabelRequest,
) -> DetectorSpec:
    """Describe a detector whose `class_features` are probabilities of `classes`.

    Args:
        name: The detector's name, for messages.
        encoder: Its encoder.
        classes: The name of each probability; None for an unused index.
        checkpoint: The model that will consume the detections.
        request: The labels to search for. Those that the detector lacks are reported in a warning.

    Raises:
        SgtoolError: The detector has none of the requested labels.
    """
    class_names = list(filter(None, classes))
    requested = {normalize_label(label): label for label in request.apply_to(class_names)}
    selected = {
        index: label for index, label in enumerate(classes) if label and normalize_label(label) in requested
    }
    class_keys = set(map(normalize_label, class_names))
    if missing := [label for key, label in requested.items() if key not in class_keys]:
        similarity = Vocabulary.from_checkpoint(checkpoint).compute_similarity(missing, class_names)
        nearest = {
            label: class_names[index] for label, index in zip(missing, similarity.argmax(1), strict=True)
        }
        listed = format_names(
            missing, _MAX_LISTED_CLASSES, lambda label: f"{label!r} (nearest: {nearest[label]!r})"
        )
        message = f"{name}: has no class {listed}; use its own class names, or an open-vocabulary detector"
        if not selected:
            raise SgtoolError(message)
        logger.warning("%s", message)
    queries = create_one_hot_queries(list(selected), len(classes))
    return DetectorSpec(encoder, ClosedSetHead, "closed set", list(selected.values()), queries)


def create_one_hot_queries(class_indices: Sequence[int], class_count: int) -> LabelQueries:
    """Return the queries that select `class_indices` from a head's `class_count` classes."""
    one_hot = np.eye(class_count, dtype=np.float32)[list(class_indices)]
    ones = np.ones(len(class_indices), np.float32)
    return LabelQueries(one_hot, one_hot, ones, ones)


def _downscale_and_preprocess(
    preprocess: Callable[[Image.Image], Any], max_side: int, image: Image.Image
) -> Any:
    # transformers' processors work in floats at full size, and OWLv2's pads to a square first.
    long_side = min(max(image.size), max_side)
    width, height = (
        max(side * long_side // max(image.size), long_side // _MAX_ASPECT_RATIO, 1) for side in image.size
    )
    return preprocess(image.resize((width, height), reducing_gap=3))

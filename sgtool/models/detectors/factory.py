"""Creates the detection head that a model's configuration describes."""

import torch

from sgtool.models.checkpoint import Checkpoint
from sgtool.models.config import COMPACT, ModelConfig
from sgtool.models.detectors.adapted_head import AdaptedHead
from sgtool.models.detectors.compact_head import CompactHead
from sgtool.models.detectors.heads import DetectionHead
from sgtool.models.detectors.trained_head import TrainedHead
from sgtool.models.weights import load_submodule

OPEN_VOCABULARY_HEAD = "open_vocabulary"  # the checkpoint prefix of a compact model's head on OWL-ViT


def create_detection_head(config: ModelConfig) -> AdaptedHead | TrainedHead | CompactHead:
    """Return the untrained head whose weights a checkpoint stores under "detector"."""
    if config.detector == COMPACT:
        return CompactHead(config)
    if config.head == "trained":
        return TrainedHead(len(config.labels), config.competitors)
    return AdaptedHead(len(config.labels))


def load_detection_head(checkpoint: Checkpoint) -> DetectionHead:
    """Return the checkpoint's own head. Raises SgtoolError if the weights do not fit."""
    return load_submodule(create_detection_head(checkpoint.config), checkpoint, "detector")


def load_owl_vit_head(checkpoint: Checkpoint) -> DetectionHead:
    """Return the checkpoint's head on OWL-ViT. A compact model that stores none gets a zero-shot head."""
    config = checkpoint.config
    if config.detector != COMPACT:
        return load_detection_head(checkpoint)
    if f"{OPEN_VOCABULARY_HEAD}.queries" in checkpoint.tensors:
        return load_submodule(
            TrainedHead(len(config.labels), config.competitors), checkpoint, OPEN_VOCABULARY_HEAD
        )
    head = AdaptedHead(len(config.labels))
    head.queries.copy_(torch.tensor(checkpoint.get_tensor("detector.queries")))
    return head

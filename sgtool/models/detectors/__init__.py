"""Detectors. Each is an encoder, from an image to `ImageFeatures`, and a head that labels its box candidates.

The names exported here describe a detector without importing torch.
"""

from sgtool.models.detectors.registry import resolve_detector
from sgtool.models.detectors.specs import (
    DetectorSpec,
    EncoderSpec,
    LabelRequest,
    create_appearance_spec,
    create_backbone_spec,
    create_compact_spec,
    create_owl_vit_spec,
)

__all__ = [
    "DetectorSpec",
    "EncoderSpec",
    "LabelRequest",
    "create_appearance_spec",
    "create_backbone_spec",
    "create_compact_spec",
    "create_owl_vit_spec",
    "resolve_detector",
]

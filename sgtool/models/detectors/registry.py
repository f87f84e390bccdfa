"""Maps the value of `detector` to detector specs."""

import pkgutil
from pathlib import Path

from sgtool.errors import SgtoolError
from sgtool.io.text_files import read_text
from sgtool.models.checkpoint import BUNDLED_MODELS, CONFIG_FILENAME, Checkpoint, read_checkpoint
from sgtool.models.config import COMPACT, FASTER_RCNN, OWL_VIT
from sgtool.models.detectors.specs import DetectorSpec, LabelRequest, resolve_owl_vit
from sgtool.models.owl_vit_files import contains_owl_vit

# Each function takes (checkpoint, request, detail, device) and returns a list of `DetectorSpec`. It is named
# by a string, so that a module which imports torch is loaded only if its detector is used.
DETECTORS = {
    OWL_VIT: "sgtool.models.detectors.specs:resolve_owl_vit",
    COMPACT: "sgtool.models.detectors.specs:resolve_compact",
    FASTER_RCNN: "sgtool.models.detectors.rcnn:resolve_faster_rcnn",
}

_CHOICES = (
    "give a hub name such as facebook/detr-resnet-50, or the directory of a detector or a trained model"
)


def resolve_detector(
    name: str, checkpoint: Checkpoint, request: LabelRequest, detail: int | None, device: str
) -> list[DetectorSpec]:
    """Describe the detector `name`, as one spec for each encoder that the requested labels need.

    Args:
        name: A key of DETECTORS, an sgtool model whose detector to use, or the hub name or directory of a
            transformers detector.
        checkpoint: The model that will consume the detections.
        request: The labels to search for.
        detail: The number of patches per image, or None for the default.
        device: The resolved device.

    Raises:
        SgtoolError: `name` is none of these, or the detector has none of the requested labels.
    """
    if name in DETECTORS:
        return pkgutil.resolve_name(DETECTORS[name])(checkpoint, request, detail, device)
    path = Path(name)
    if name in BUNDLED_MODELS or _is_sgtool_model(path):
        other = read_checkpoint(name)
        other_name = other.config.detector if other.config.detector in DETECTORS else OWL_VIT
        return resolve_detector(other_name, other, request, detail, device)
    if contains_owl_vit(path):
        return resolve_owl_vit(checkpoint, request, detail, device, path)
    from sgtool.models.detectors.pretrained import resolve_pretrained

    return resolve_pretrained(name, checkpoint, request)


def _is_sgtool_model(path: Path) -> bool:
    """Distinguish a model directory from a transformers one, which has the same file names, or a hub name."""
    if (path / CONFIG_FILENAME).is_file():
        return '"model_type"' not in read_text(path / CONFIG_FILENAME)
    if path.is_dir():
        raise SgtoolError(f"{path}: has no {CONFIG_FILENAME}; {_CHOICES}")
    if path.exists() or path.is_absolute() or len(path.parts) != 2:
        raise SgtoolError(f"{path}: is neither a directory nor a hub name; {_CHOICES}")
    return False

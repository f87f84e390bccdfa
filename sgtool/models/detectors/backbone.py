"""A timm model as an encoder that detects nothing: its feature map is a source of appearance."""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from sgtool.errors import SgtoolError
from sgtool.models.checkpoint import CONFIG_FILENAME, WEIGHTS_FILENAME, StateArrays
from sgtool.models.config import RelationHeadConfig
from sgtool.models.ops import create_grid_boxes
from sgtool.models.structures import ImageFeatures, SquareImages
from sgtool.models.weights import load_state_arrays
from sgtool.runtime.hub import download_files, guard_model_loading

_HUB_PREFIXES = ("hf-hub:", "hf_hub:")
_OPEN_CLIP_WEIGHTS_FILENAME = "open_clip_model.safetensors"


class Backbone(nn.Module):
    """Returns the last feature map of the timm model `name` for images of `image_size` pixels as tokens."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, image_size: int, pretrained: bool) -> None:
        super().__init__()
        config = timm.get_pretrained_cfg(name, allow_unregistered=True)
        size_options = {"img_size": image_size} if config and config.fixed_input_size else {}  # ViT, Swin
        self.body = create_timm_model(name, pretrained, features_only=True, out_indices=(-1,), **size_options)
        pretrained_config: Any = self.body.pretrained_cfg
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, 255 * torch.tensor(pretrained_config[statistic]))

    def forward(self, images: SquareImages) -> ImageFeatures:
        (feature_map,) = self.body(((images.pixels - self.mean) / self.std).permute(0, 3, 1, 2))
        if getattr(self.body, "output_fmt", None) != "NHWC":
            feature_map = feature_map.permute(0, 2, 3, 1)
        cells = create_grid_boxes(feature_map.shape[1], feature_map.device).expand(
            feature_map.shape[0], -1, -1
        )
        return ImageFeatures.from_candidates(cells, torch.zeros_like(cells), feature_map.flatten(1, 2))


def load_backbone(config: RelationHeadConfig, tuned_weights: StateArrays) -> Backbone:
    """Load `config.backbone` in eval mode, with its published weights if `tuned_weights` is empty.

    Raises:
        SgtoolError: The model cannot be loaded, or does not accept `config.backbone_size`.
    """
    name, image_size = str(config.backbone), config.backbone_size
    with guard_model_loading(name):
        backbone = Backbone(name.removeprefix("timm/"), image_size, pretrained=not tuned_weights).eval()
        if tuned_weights:
            load_state_arrays(backbone, tuned_weights)
    try:
        with torch.no_grad():
            backbone(SquareImages(torch.zeros(1, image_size, image_size, 3, dtype=torch.uint8)))
    except (AssertionError, RuntimeError):
        raise SgtoolError(
            f"{name}: does not accept images of {image_size} pixels; set another backbone_size"
        ) from None
    return backbone


def create_timm_model(name: str, pretrained: bool, **options: Any) -> nn.Module:
    """Call `timm.create_model` with files from `download_files`.

    Left to itself, timm queries the hub at every load, and sends the user's token.
    """
    if name.startswith(_HUB_PREFIXES):
        repository, _, revision = name.partition(":")[2].partition("@")
        filenames = [CONFIG_FILENAME, WEIGHTS_FILENAME] if pretrained else [CONFIG_FILENAME]
        name = f"local-dir:{download_files(repository, filenames, revision or None)}"
    elif (
        pretrained and (config := timm.get_pretrained_cfg(name, allow_unregistered=True)) and config.hf_hub_id
    ):
        repository, _, revision = config.hf_hub_id.partition("@")
        is_open_clip = (config.hf_hub_filename or "").startswith("open_clip")
        filename = _OPEN_CLIP_WEIGHTS_FILENAME if is_open_clip else WEIGHTS_FILENAME
        path = download_files(repository, [filename], revision or None) / filename
        # `custom_load` refers to the original publisher's file format, not to the hub's copy.
        options["pretrained_cfg_overlay"] = {"file": str(path), "custom_load": False}
    return timm.create_model(name, pretrained=pretrained, **options)

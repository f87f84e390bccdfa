"""torchvision's Faster R-CNN, with a feature pyramid on a timm backbone."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelMaxPool

from sgtool.errors import SgtoolError
from sgtool.models.checkpoint import Checkpoint
from sgtool.models.config import FASTER_RCNN
from sgtool.models.detectors.backbone import create_timm_model
from sgtool.models.detectors.closed_set import create_closed_set_spec, create_torch_encoder_spec
from sgtool.models.detectors.specs import DetectorSpec, LabelRequest
from sgtool.models.structures import Array, ImageFeatures
from sgtool.models.weights import load_submodule
from sgtool.runtime.hub import guard_model_loading

_PYRAMID_STRIDES = [4, 8, 16, 32]
_ROI_SIZE = 7
_MAX_ASPECT_RATIO = 5 / 3  # limits the longer side to 1,333 pixels at a size of 800
# torchvision's proposal counts, which are meant for a shorter side of _REFERENCE_SIZE pixels.
_REFERENCE_SIZE = 800
_PROPOSAL_COUNTS = {
    "rpn_pre_nms_top_n_train": 2000,
    "rpn_post_nms_top_n_train": 2000,
    "rpn_post_nms_top_n_test": 1000,
    "box_batch_size_per_image": 512,
}


class RcnnConfig(msgspec.Struct, rename=lambda name: f"rcnn_{name}"):
    """The training settings that define the architecture."""

    backbone: str
    size: int  # of an image's shorter side, in pixels
    width: int  # channels of the feature pyramid


class ResizedImages(NamedTuple):
    """Images of one size, from `resize_shorter_side`."""

    pixels: Array  # uint8 [B, H, W, 3]


class FeaturePyramid(nn.Module):
    """A feature pyramid of `width` channels on the last four stages of the timm model `name`."""

    def __init__(self, name: str, width: int, pretrained: bool) -> None:
        super().__init__()
        self.body: Any = create_timm_model(name, pretrained, features_only=True)
        stages: Any = self.body.feature_info
        level_count = len(_PYRAMID_STRIDES)
        is_channels_first = getattr(self.body, "output_fmt", "NCHW") == "NCHW"
        if stages.reduction()[-level_count:] != _PYRAMID_STRIDES or not is_channels_first:
            raise SgtoolError(
                f"{name}: has no pyramid of feature maps; choose a convolutional rcnn_backbone, "
                "such as resnet50.a1_in1k"
            )
        self.levels = FeaturePyramidNetwork(stages.channels()[-level_count:], width, LastLevelMaxPool())
        self.out_channels = width

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Map normalized images [B, 3, H, W] to float32 feature maps by level name."""
        stages = self.body(pixels)[-len(_PYRAMID_STRIDES) :]
        levels = self.levels({str(index): feature_map for index, feature_map in enumerate(stages)})
        return {name: feature_map.float() for name, feature_map in levels.items()}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.body.eval()  # batches are too small to estimate normalization statistics
        return self


class FasterRcnnEncoder(FasterRCNN):
    """A Faster R-CNN for `class_count` classes whose candidates are its proposals, before suppression."""

    def __init__(self, config: RcnnConfig, class_count: int, pretrained: bool) -> None:
        pyramid = FeaturePyramid(config.backbone.removeprefix("timm/"), config.width, pretrained)
        scale, hidden_size = min(1, config.size / _REFERENCE_SIZE), 4 * config.width
        super().__init__(
            pyramid,
            image_mean=pyramid.body.pretrained_cfg["mean"],
            image_std=pyramid.body.pretrained_cfg["std"],
            box_head=TwoMLPHead(config.width * _ROI_SIZE**2, hidden_size),
            box_predictor=FastRCNNPredictor(hidden_size, 1 + class_count),  # class 0 is the background
            **{name: round(count * scale) for name, count in _PROPOSAL_COUNTS.items()},
        )

    def forward(self, images: ResizedImages) -> ImageFeatures:
        """Return each proposal with its class probabilities and the box of its most probable class."""
        image_list, feature_maps = self._encode(images.pixels)
        heads, (height, width) = self.roi_heads, images.pixels.shape[1:3]
        proposals, _ = self.rpn(image_list, feature_maps)
        features = heads.box_head(heads.box_roi_pool(feature_maps, proposals, image_list.image_sizes))
        logits, box_deltas = heads.box_predictor(features)
        probabilities = logits.softmax(1)[:, 1:]
        class_boxes = heads.box_coder.decode(box_deltas, proposals)[:, 1:]  # [proposals, classes, 4]
        boxes = class_boxes.take_along_dim(probabilities.argmax(1)[:, None, None], 1)[:, 0]
        boxes = boxes / boxes.new_tensor([width, height, width, height])
        counts = [len(image_proposals) for image_proposals in proposals]
        padded = (
            pad_sequence(rows.split(counts), batch_first=True) for rows in (boxes, probabilities, features)
        )
        return ImageFeatures.from_candidates(*padded)

    def compute_losses(
        self, images: Sequence[Tensor], targets: Sequence[dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        """Return the four training losses by name.

        Args:
            images: uint8 [H, W, 3] each, from `resize_shorter_side`.
            targets: Each image's "boxes" [N, 4] in pixels, and "labels" [N] counted from 1.
        """
        image_list, feature_maps = self._encode(images)
        with torch.autocast(images[0].device.type, enabled=False):  # 16 bits would move boxes by pixels
            proposals, rpn_losses = self.rpn(image_list, feature_maps, targets)
            _, roi_losses = self.roi_heads(feature_maps, proposals, image_list.image_sizes, targets)
        return {name.removeprefix("loss_"): loss for name, loss in (rpn_losses | roi_losses).items()}

    def _encode(self, images: Sequence[Tensor] | Tensor) -> tuple[ImageList, dict[str, Tensor]]:
        normalized = [self.transform.normalize(image.permute(2, 0, 1) / 255) for image in images]
        image_list = ImageList(
            self.transform.batch_images(normalized), [image.shape[1:] for image in normalized]
        )
        return image_list, self.backbone(image_list.tensors)


def get_rcnn_config(checkpoint: Checkpoint) -> RcnnConfig:
    """Return the architecture from the checkpoint's training settings. Raises SgtoolError if it is absent."""
    try:
        return msgspec.convert(checkpoint.config.training.get("settings"), RcnnConfig)
    except msgspec.ValidationError:
        raise checkpoint.create_damage_error("its config does not describe its Faster R-CNN") from None


def create_rcnn(config: RcnnConfig, class_count: int, pretrained: bool) -> FasterRcnnEncoder:
    """Return an untrained detector, on the published backbone if `pretrained`. Raises SgtoolError."""
    with guard_model_loading(config.backbone):
        return FasterRcnnEncoder(config, class_count, pretrained)


def load_rcnn(checkpoint: Checkpoint) -> FasterRcnnEncoder:
    """Return the checkpoint's detector. Raises SgtoolError if the weights do not fit."""
    encoder = create_rcnn(get_rcnn_config(checkpoint), len(checkpoint.config.labels), pretrained=False)
    return load_submodule(encoder, checkpoint, "rcnn")


def resolve_faster_rcnn(
    checkpoint: Checkpoint, request: LabelRequest, detail: int | None, device: str
) -> list[DetectorSpec]:
    """Describe the checkpoint's Faster R-CNN. Raises SgtoolError if it has none."""
    if checkpoint.config.detector != FASTER_RCNN:
        raise SgtoolError(
            f"{checkpoint.path}: has no Faster R-CNN; train one with the setting detector={FASTER_RCNN}"
        )
    size = get_rcnn_config(checkpoint).size
    encoder = create_torch_encoder_spec(
        load_rcnn(checkpoint), checkpoint.fingerprint, partial(_preprocess, size), size
    )
    return [
        create_closed_set_spec(str(checkpoint.path), encoder, checkpoint.config.labels, checkpoint, request)
    ]


def resize_shorter_side(image: Image.Image, size: int) -> np.ndarray:
    """Return uint8 [H, W, 3] with a shorter side of `size`, or less if the longer side would be too long."""
    scale = min(size / min(image.size), _MAX_ASPECT_RATIO * size / max(image.size))
    width, height = (max(1, round(side * scale)) for side in image.size)
    return np.array(image.resize((width, height), Image.Resampling.BILINEAR))


def _preprocess(size: int, image: Image.Image) -> ResizedImages:
    return ResizedImages(resize_shorter_side(image, size))

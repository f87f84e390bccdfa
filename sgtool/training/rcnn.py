"""The papers' detector stage: a Faster R-CNN, trained on the dataset's boxes."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from sgtool.errors import SgtoolError
from sgtool.io.images import read_image
from sgtool.models.config import FASTER_RCNN
from sgtool.models.detectors.heads import ClosedSetHead
from sgtool.models.detectors.rcnn import (
    FasterRcnnEncoder,
    RcnnConfig,
    ResizedImages,
    create_rcnn,
    get_rcnn_config,
    load_rcnn,
    resize_shorter_side,
)
from sgtool.models.structures import LabelQueries
from sgtool.models.weights import get_state_arrays, load_state_arrays
from sgtool.runtime.devices import count_cpu_cores
from sgtool.structures.boxes import compute_iou, flip_boxes
from sgtool.training.data import Example, TrainingData
from sgtool.training.initialization import WeightTransfer
from sgtool.training.loop import Schedule, TrainingStage
from sgtool.training.report import EpochRecord
from sgtool.training.settings import TrainingSettings
from sgtool.utils.parallel import map_in_threads

RcnnBatch = tuple[list[Tensor], list[dict[str, Tensor]]]
"""uint8 images [H, W, 3], and each one's "boxes" [N, 4] in pixels and "labels" [N] counted from 1."""

_WEIGHT_DECAY = 0.05
_FLIP_PROBABILITY = 0.5
_MIN_MATCH_IOU = 0.5


class _RcnnLoss(nn.Module):
    def __init__(self, network: FasterRcnnEncoder) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: RcnnBatch) -> dict[str, Tensor]:
        return self.network.compute_losses(*batch)


def initialize_rcnn(
    settings: TrainingSettings, labels: Sequence[str], transfer: WeightTransfer | None
) -> FasterRcnnEncoder:
    """Return the base model's Faster R-CNN for `labels`, or else a pretrained backbone under new heads.

    Raises:
        SgtoolError: The settings change the architecture of the base model's Faster R-CNN.
    """
    config = RcnnConfig(settings.rcnn_backbone, settings.rcnn_size, settings.rcnn_width)
    torch.manual_seed(settings.seed)
    if transfer is None or transfer.base.config.detector != FASTER_RCNN:
        return create_rcnn(config, len(labels), pretrained=True)
    base, base_config = transfer.base, get_rcnn_config(transfer.base)
    if len({(item.backbone.removeprefix("timm/"), item.width) for item in (config, base_config)}) > 1:
        raise SgtoolError(
            f"{base.path}: fine-tuning keeps its Faster R-CNN; omit the settings rcnn_backbone and rcnn_width"
        )
    weights = np.eye(1 + len(labels), 1 + len(base.config.labels), dtype=np.float32)  # class 0 is background
    weights[1:, 1:] = transfer.create_queries("labels", labels).label_distribution
    arrays = get_state_arrays(load_rcnn(base))
    for name, array in arrays.items():
        if name.startswith("roi_heads.box_predictor."):
            arrays[name] = (weights @ array.reshape(weights.shape[1], -1)).reshape(-1, *array.shape[1:])
    return load_state_arrays(create_rcnn(config, len(labels), pretrained=False), arrays)


def create_rcnn_stage(
    network: FasterRcnnEncoder, data: TrainingData, settings: TrainingSettings
) -> TrainingStage:
    """Return the stage that trains `network`, which must be on its device."""
    return TrainingStage(
        name="rcnn",
        loss_module=_RcnnLoss(network),
        optimizer=torch.optim.AdamW(
            network.parameters(), settings.rcnn_learning_rate, weight_decay=_WEIGHT_DECAY, fused=True
        ),
        collator=partial(_collate_images, settings=settings),
        examples=data.training,
        schedule=Schedule.from_settings(settings, settings.rcnn_epochs, settings.rcnn_batch_size),
        learning_rate_setting="rcnn_learning_rate",
    )


@torch.inference_mode()
def compute_object_recall(network: FasterRcnnEncoder, data: TrainingData, image_size: int) -> EpochRecord:
    """Return `object_recall`, the fraction of validation objects that are detected with the right label."""
    if not data.validation:
        return {}
    device = next(network.eval().parameters()).device
    ones = torch.ones(len(data.class_names.labels), device=device)
    queries, is_detected = LabelQueries(ones.diag(), ones.diag(), ones, ones), []
    for example, pixels in zip(data.validation, _read_images(data.validation, image_size), strict=True):
        features = network(ResizedImages(torch.tensor(pixels[None], device=device)))
        boxes, labels, scores = (tensor[0].cpu().numpy() for tensor in ClosedSetHead()(features, queries))
        is_overlapping = compute_iou(example.boxes[:, None], boxes) >= _MIN_MATCH_IOU
        is_detected += (is_overlapping & (example.labels[:, None] == labels) & (scores > 0)).any(1).tolist()
    return {"object_recall": sum(is_detected) / len(is_detected)}


def _collate_images(
    examples: Sequence[Example], rng: np.random.Generator, settings: TrainingSettings
) -> RcnnBatch:
    images, targets = [], []
    for example, pixels in zip(examples, _read_images(examples, settings.rcnn_size), strict=True):
        image, boxes = torch.tensor(pixels), example.boxes.clip(0, 1)
        if settings.flip and rng.random() < _FLIP_PROBABILITY:
            image, boxes = image.flip(1), flip_boxes(boxes)
        height, width = image.shape[:2]
        boxes = boxes * [width, height, width, height]
        has_area = (boxes[:, 2:] - boxes[:, :2] >= 1).all(1)  # an empty box makes the loss infinite
        images.append(image)
        targets.append(
            {
                "boxes": torch.tensor(boxes[has_area], dtype=torch.float32),
                "labels": torch.tensor(example.labels[has_area] + 1),
            }
        )
    return images, targets


def _read_images(examples: Sequence[Example], size: int) -> Iterator[np.ndarray]:
    paths = (example.image_path for example in examples if example.image_path)
    return map_in_threads(
        lambda path: resize_shorter_side(read_image(path, size).pixels, size), paths, count_cpu_cores()
    )

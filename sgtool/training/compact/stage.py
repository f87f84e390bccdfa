"""The first stage of `--set detector=compact`: from a dataset's boxes to a trained detector."""

import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import safetensors.torch
import torch
from PIL import Image

from sgtool.errors import SgtoolError
from sgtool.io.images import read_image, read_image_size
from sgtool.models.checkpoint import WEIGHTS_FILENAME, StateArrays, add_prefix, quantize_tensors
from sgtool.models.config import (
    COMPACT,
    TEXT_EMBEDDING_SIZE,
    CompactEncoderConfig,
    ModelConfig,
    RelationHeadConfig,
    list_ancestors,
)
from sgtool.models.detectors.compact import CompactEncoder, convert_dinov2_weights
from sgtool.models.detectors.compact_head import CompactHead
from sgtool.models.vocabulary import embed_texts
from sgtool.models.weights import get_state_arrays
from sgtool.runtime.devices import count_cpu_cores
from sgtool.runtime.hub import download_files
from sgtool.structures.scene_graph import SceneGraph
from sgtool.training.compact.augmentation import DetectionBatch
from sgtool.training.compact.sampling import LARGE_IMAGE_SIZE, MAX_TARGETS, SMALL_IMAGE_SIZE, ImagePool
from sgtool.training.compact.trainer import CompactNetwork, CompactSchedule, train_compact_network
from sgtool.training.data import Example, TrainingData
from sgtool.training.report import EpochRecord
from sgtool.training.settings import TrainingSettings
from sgtool.utils.parallel import map_in_threads
from sgtool.utils.progress import show_progress

logger = logging.getLogger("sgtool")

DROP_PATH = 0.1
INITIAL_TAG_BIAS = -4.0
MAX_LARGE_IMAGES = 12_000  # 7 GB; further images are held at the small size
MAX_DEVICE_MEMORY_FRACTION = 0.5  # a larger pool stays on the host


class _Sample(NamedTuple):
    example: Example
    graph: SceneGraph  # has the boxes' confidences and the image's tags


def load_backbone_weights(name: str) -> dict[str, torch.Tensor]:
    """Return the weights of a transformers DINOv2 model, from a directory or the hub, by the encoder's keys.

    Raises:
        SgtoolError: The model cannot be downloaded or read, or has another architecture.
    """
    directory = Path(name) if Path(name).is_dir() else download_files(name, [WEIGHTS_FILENAME])
    try:
        return convert_dinov2_weights(safetensors.torch.load_file(directory / WEIGHTS_FILENAME))
    except (KeyError, OSError, safetensors.SafetensorError):
        raise SgtoolError(
            f"the setting compact_backbone={name} has no DINOv2 weights in {WEIGHTS_FILENAME}; "
            "use facebook/dinov2-small or facebook/dinov2-base"
        ) from None


def create_detector_config(
    data: TrainingData, settings: TrainingSettings, backbone_weights: dict[str, torch.Tensor]
) -> ModelConfig:
    """Return the configuration of a model that has a compact detector for `data`, and no relation head."""
    depth = sum(name.endswith("qkv.bias") for name in backbone_weights)
    return ModelConfig(
        labels=data.class_names.labels,
        predicates=[],
        tags=sorted({tag for graph in data.training_graphs for tag in graph.tags}),
        parents=data.parents,
        relations=RelationHeadConfig(),
        word_size=TEXT_EMBEDDING_SIZE,
        detector=COMPACT,
        compact=CompactEncoderConfig(width=backbone_weights["class_token"].shape[-1], depth=depth),
        detail=settings.detail,
        head=settings.head,
    )


def train_compact_detector(
    config: ModelConfig,
    backbone_weights: dict[str, torch.Tensor],
    data: TrainingData,
    settings: TrainingSettings,
    device: torch.device,
    save_history: Callable[[list[EpochRecord]], None],
) -> StateArrays:
    """Train the encoder and its head on the images of the datasets that box every instance.

    Args:
        config: Gives the labels, tags, architecture and `detail`.
        backbone_weights: From `load_backbone_weights`.
        data: An object's score, if it has one, is its confidence as a pseudo-label.
        settings: Gives the schedule.
        device: Where to train.
        save_history: Receives the loss records so far, ten times in all.

    Returns:
        The "encoder" and "detector" tensors of a checkpoint. The encoder's matrices are int8.

    Raises:
        SgtoolError: No such dataset has an image file, or the loss diverges.
    """
    samples = [
        _Sample(example, graph)
        for example, graph in zip(data.training, data.training_graphs, strict=True)
        if example.image_path and data.dataset_configs[example.dataset_index].exhaustive is None
    ]
    if not samples:
        raise SgtoolError(
            "the setting detector=compact requires image files in a dataset without an `exhaustive` list; "
            "found none"
        )
    torch.manual_seed(settings.seed)
    encoder, head = (
        CompactEncoder(**msgspec.structs.asdict(config.compact), drop_path=DROP_PATH),
        CompactHead(config),
    )
    encoder.load_state_dict(backbone_weights, strict=False)
    if head.tagger is not None:
        torch.nn.init.zeros_(head.tagger.weight)
        torch.nn.init.constant_(head.tagger.bias, INITIAL_TAG_BIAS)

    batch_size = min(settings.compact_batch_size, len(samples))
    schedule = CompactSchedule(
        step_count=max(math.ceil(settings.compact_epochs * len(samples) / batch_size), settings.min_steps),
        max_seconds=settings.compact_max_seconds or math.inf,
        batch_size=batch_size,
        learning_rate=settings.compact_learning_rate,
        grid_size=round(math.sqrt(config.detail)),
        seed=settings.seed,
    )
    pools = _load_pools(samples, config, device)
    history: list[EpochRecord] = []
    network = CompactNetwork(encoder, head.classifier, head.tagger)
    for progress in train_compact_network(network, pools, schedule, device):
        if not all(map(math.isfinite, progress.losses.values())):
            raise SgtoolError(
                f"the detector's loss became NaN or infinite by step {progress.step}; "
                "train again with a lower setting compact_learning_rate"
            )
        history.append({"stage": "compact", "epoch": len(history) + 1, "losses": progress.losses})
        logger.info("compact detector, step %d: loss %.3f", progress.step, sum(progress.losses.values()))
        save_history(history)
    network.load_state_dict(progress.network.state_dict())
    head.queries.copy_(torch.from_numpy(embed_texts(config.labels)))
    encoder_arrays = quantize_tensors(get_state_arrays(encoder))
    return add_prefix("encoder", encoder_arrays) | add_prefix("detector", get_state_arrays(head))


def _load_pools(samples: Sequence[_Sample], config: ModelConfig, device: torch.device) -> list[ImagePool]:
    """Decode every image once, into a pool of small images and one of large images."""
    paths = [sample.example.image_path or Path() for sample in samples]
    sides = np.array([min(size) for size in map_in_threads(read_image_size, paths, count_cpu_cores())])
    is_large = sides > SMALL_IMAGE_SIZE
    is_large &= is_large.cumsum() <= MAX_LARGE_IMAGES
    pools = []
    for image_size, mask in ((SMALL_IMAGE_SIZE, ~is_large), (LARGE_IMAGE_SIZE, is_large)):
        if indices := np.flatnonzero(mask).tolist():
            images = _decode_images([paths[index] for index in indices], image_size)
            batch = _create_targets(images, [samples[index] for index in indices], config)
            if (
                device.type == "cuda"
                and images.nbytes < MAX_DEVICE_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
            ):
                batch = DetectionBatch._make(field.to(device) for field in batch)
            pools.append(ImagePool(batch, len(config.labels)))
    return pools


def _decode_images(paths: Sequence[Path], image_size: int) -> torch.Tensor:
    """Return uint8 [N, 3, image_size, image_size], stored channels-last."""

    def decode_image(path: Path) -> np.ndarray:
        return np.asarray(
            read_image(path, image_size).pixels.resize((image_size,) * 2, Image.Resampling.BICUBIC)
        )

    images = np.empty((len(paths), image_size, image_size, 3), np.uint8)
    decoded = map_in_threads(decode_image, paths, count_cpu_cores())
    for index, pixels in enumerate(show_progress(decoded, "decoding images", len(paths))):
        images[index] = pixels
    return torch.from_numpy(images).permute(0, 3, 1, 2)


def _create_targets(images: torch.Tensor, samples: Sequence[_Sample], config: ModelConfig) -> DetectionBatch:
    """Pad each image's MAX_TARGETS best targets. A box is a target for its label's ancestors too."""
    lineages = [
        [index, *map(config.labels.index, list_ancestors(config.parents, label))]
        for index, label in enumerate(config.labels)
    ]
    targets = np.zeros((len(samples), MAX_TARGETS, 6), np.float32)  # confidence, label, box
    for row, (example, graph) in enumerate(samples):
        rows = {
            (1 if scene_object.score is None else min(max(scene_object.score, 0), 1), label, *box)
            for scene_object, own_label, box in zip(
                graph.objects, example.labels, example.boxes.tolist(), strict=True
            )
            for label in lineages[own_label]
        }
        targets[row, : len(rows)] = sorted(rows, reverse=True)[:MAX_TARGETS]
    confidences, labels, boxes = torch.from_numpy(targets).split([1, 1, 4], -1)
    tags = torch.tensor(
        [[tag in graph.tags for tag in config.tags] for _, graph in samples], dtype=torch.float32
    )
    return DetectionBatch(images, boxes, labels[..., 0].long(), confidences[..., 0], tags)

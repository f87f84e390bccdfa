"""The compact detector's training loop. No step waits for the host."""

import copy
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import LambdaLR

from sgtool.models.detectors.compact import PATCH_SIZE, CompactEncoder, create_anchors
from sgtool.training.compact.loss import compute_detection_losses
from sgtool.training.compact.sampling import BatchSampler, ImagePool

logger = logging.getLogger("sgtool")

LOSS_NAMES = ("labels", "boxes", "tags")
TAG_LOSS_WEIGHT = 0.1
BACKBONE_RATE_FACTOR, LAYER_DECAY, WEIGHT_DECAY = 0.2, 0.85, 0.05
MAX_WARMUP_STEPS, MAX_GRADIENT_NORM, MIN_AVERAGE_RATE = 300, 5.0, 1e-3
REPORT_COUNT = 10
MOSAIC_END = 0.85  # fraction of the schedule
# Sampling weights of (grid size relative to the inference grid, use a mosaic), before and after MOSAIC_END.
EARLY_MODES = {(0.8, False): 20, (1.0, False): 35, (1.0, True): 10, (1.2, False): 10, (1.2, True): 25}
LATE_MODES = {(0.8, False): 12, (1.0, False): 55, (1.2, False): 23, (1.2, True): 10}


@dataclass(frozen=True)
class CompactSchedule:
    """How long and how fast to train. The learning rate reaches its minimum at whichever limit is first."""

    step_count: int
    max_seconds: float = math.inf
    batch_size: int = 128
    learning_rate: float = 1e-3  # of the heads; the backbone's is lower, and decays towards its input
    grid_size: int = 20  # patches a side at inference
    seed: int = 0


class TrainingProgress(NamedTuple):
    step: int
    losses: dict[str, float]  # means since the last report
    network: "CompactNetwork"  # the moving average of the weights


class CompactNetwork(nn.Module):
    """The encoder with the linear layers that map its embeddings to labels and its summary to tags."""

    def __init__(self, encoder: CompactEncoder, classifier: nn.Linear, tagger: nn.Linear | None) -> None:
        super().__init__()
        self.encoder, self.classifier, self.tagger = encoder, classifier, tagger

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, S, S, 3] -> class logits [B, A, classes], boxes [B, A, 4], tag logits [B, tags]"""
        output = self.encoder(images)
        tag_logits = output.summary[:, :0] if self.tagger is None else self.tagger(output.summary)
        return self.classifier(output.embeddings), output.boxes, tag_logits


def train_compact_network(
    network: CompactNetwork, pools: Sequence[ImagePool], schedule: CompactSchedule, device: torch.device
) -> Iterator[TrainingProgress]:
    """Train `network` on `pools`, and yield its averaged weights REPORT_COUNT times, the last at the end."""
    torch.manual_seed(schedule.seed)
    sampler = BatchSampler(pools, schedule.batch_size, device, schedule.seed)
    network.to(device).train()
    average = copy.deepcopy(network).eval()
    parameters: list[Tensor] = list(network.parameters())
    averaged_parameters: list[Tensor] = list(average.parameters())
    loss_function: Callable[..., tuple[Tensor, Tensor]] = compute_detection_losses
    if device.type == "cuda":
        for module in (*network.encoder.blocks, network.encoder.head):
            module.compile(dynamic=False)
        loss_function = torch.compile(compute_detection_losses, dynamic=False)

    step, progress = 0, 0.0
    warmup_steps = min(MAX_WARMUP_STEPS, max(1, schedule.step_count // 10))
    optimizer = _create_optimizer(network, schedule.learning_rate)
    scheduler = LambdaLR(optimizer, lambda _: min((step + 1) / warmup_steps, 1, 0.01 + (1 - progress) / 0.8))

    def compute_gradients(scale: float, use_mosaic: bool) -> Tensor:
        grid_size = round(scale * schedule.grid_size)
        batch = (sampler.sample_mosaics if use_mosaic else sampler.sample_crops)(grid_size * PATCH_SIZE)
        with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda"):
            logits, boxes, tag_logits = network(batch.images.permute(0, 2, 3, 1))
        anchors = create_anchors(2 * grid_size, device)
        detection_losses = loss_function(logits, boxes, anchors, batch.boxes, batch.labels, batch.confidences)
        tag_loss = functional.binary_cross_entropy_with_logits(
            tag_logits.float(), batch.tags, reduction="sum"
        )
        losses = torch.stack([*detection_losses, tag_loss * TAG_LOSS_WEIGHT * (not use_mosaic) / len(logits)])
        optimizer.zero_grad()
        losses.sum().backward()
        return losses.detach()

    if device.type == "cuda":
        logger.info("compiling the detector for the GPU")
        for mode in EARLY_MODES:  # outside the time limit
            compute_gradients(*mode)
    start_time, report_index, step_losses = time.monotonic(), 1, []
    while progress < 1:
        modes = EARLY_MODES if progress < MOSAIC_END else LATE_MODES
        step_losses.append(compute_gradients(*sampler.random.choices(list(modes), list(modes.values()))[0]))
        gradient_norm = nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
        # The fused optimizer skips a step whose `found_inf` is 1, without waiting for the host.
        optimizer.found_inf = (~gradient_norm.isfinite()).float()  # type: ignore[attr-defined]
        optimizer.step()
        step += 1
        progress = min(
            1, max(step / schedule.step_count, (time.monotonic() - start_time) / schedule.max_seconds)
        )
        scheduler.step()
        with torch.no_grad():
            torch._foreach_lerp_(averaged_parameters, parameters, max(MIN_AVERAGE_RATE, 20 / (20 + step)))
        if progress >= report_index / REPORT_COUNT:
            means = torch.stack(step_losses).nanmean(0).tolist()
            yield TrainingProgress(step, dict(zip(LOSS_NAMES, means, strict=True)), average)
            report_index, step_losses = report_index + 1, []


def _create_optimizer(network: CompactNetwork, learning_rate: float) -> torch.optim.Optimizer:
    """AdamW with layer-wise learning rate decay in the backbone, and weight decay on matrices only."""
    encoder = network.encoder
    rates = {
        parameter: learning_rate * BACKBONE_RATE_FACTOR * LAYER_DECAY ** (len(encoder.blocks) - depth)
        for depth, layer_parameters in enumerate(
            [
                [encoder.class_token, encoder.position_embedding, *encoder.patch_embedding.parameters()],
                *(list(block.parameters()) for block in encoder.blocks),
            ]
        )
        for parameter in layer_parameters
    }
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for parameter in network.parameters():
        weight_decay = WEIGHT_DECAY if parameter.ndim == 2 else 0.0
        groups.setdefault((rates.get(parameter, learning_rate), weight_decay), []).append(parameter)
    return torch.optim.AdamW(
        [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
        betas=(0.9, 0.98),
        fused=True,
    )

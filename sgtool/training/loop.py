"""The training loop: seeded, checkpointed after every epoch, and the same for one process or many.

A step never waits for the device: losses accumulate there, and the host reads them only at intervals.
"""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, Dataset

from sgtool.errors import SgtoolError
from sgtool.models.checkpoint import add_prefix, read_tensors, write_tensors
from sgtool.models.weights import get_state_arrays, load_state_arrays
from sgtool.training.data import Example
from sgtool.training.distributed import ProcessContext
from sgtool.training.report import EpochRecord, flatten_record, format_record
from sgtool.training.run_directory import RunDirectory
from sgtool.training.settings import TrainingSettings
from sgtool.utils.progress import show_progress

logger = logging.getLogger("sgtool")

FINITE_CHECK_INTERVAL = 200  # steps on a GPU, where a check waits for the device
MAX_GRADIENT_NORM = 5.0
WARMUP_FRACTION = 0.1

Collator = Callable[[Sequence[Example], np.random.Generator], Any]
"""Builds a batch on the CPU. It must be picklable, and take all its randomness from the generator."""
_BatchKey = tuple[list[int], list[int]]  # example indices, seed


@dataclass(frozen=True)
class Schedule:
    """The length and sampling of a stage.

    Attributes:
        epochs: The number of checkpoints and validations.
        batch_size: Examples per step on each process.
        min_steps: The minimum over all epochs. A small dataset is repeated within an epoch to reach it.
        seed: Determines the order, the augmentation and dropout.
        worker_count: Processes that collate batches; 0 collates in the training process.
    """

    epochs: int
    batch_size: int
    min_steps: int = 0
    seed: int = 0
    worker_count: int = 0

    @classmethod
    def from_settings(cls, settings: TrainingSettings, epochs: int, batch_size: int) -> Self:
        """Return a stage's schedule, with the values that all stages share from `settings`."""
        return cls(epochs, batch_size, settings.min_steps, settings.seed, settings.workers)


@dataclass(frozen=True, kw_only=True)
class TrainingStage:
    """A network to train by gradient descent.

    Attributes:
        name: The name in logs and of the resume file.
        loss_module: Contains the network, and maps a batch to named scalar losses.
        optimizer: Updates the parameters of `loss_module`.
        collator: Builds a batch from some of `examples`.
        examples: The training examples.
        schedule: The length and sampling.
        learning_rate_setting: The setting that the error message names if the loss diverges.
        sampling_weights: [examples] The expected count of each example in an epoch; by default 1.
    """

    name: str
    loss_module: nn.Module
    optimizer: torch.optim.Optimizer
    collator: Collator
    examples: Sequence[Example]
    schedule: Schedule
    learning_rate_setting: str = "learning_rate"
    sampling_weights: np.ndarray | None = None


class _BatchDataset(Dataset[Any]):
    """Maps a key to a batch. The key has the seed, so the batch is the same whichever worker builds it."""

    def __init__(self, collator: Collator, examples: Sequence[Example]) -> None:
        self.collator, self.examples = collator, examples

    def __getitem__(self, key: _BatchKey) -> Any:
        indices, seed = key
        try:
            return self.collator([self.examples[index] for index in indices], np.random.default_rng(seed))
        except SgtoolError as error:  # raised in a worker, it would arrive with a traceback as its message
            return error


class TrainingLoop:
    """Runs one stage, from its resume file if that exists.

    All randomness is seeded per epoch, so on a CPU a resumed run ends with the weights of an
    uninterrupted one.
    """

    def __init__(self, stage: TrainingStage, context: ProcessContext, run_directory: RunDirectory) -> None:
        self._stage, self._context, self._run_directory = stage, context, run_directory
        self._resume_path = run_directory.get_resume_path(stage.name)
        schedule, process_count = stage.schedule, context.accelerator.num_processes
        self._weights = (
            np.ones(len(stage.examples)) if stage.sampling_weights is None else stage.sampling_weights
        )
        self._batch_size = min(schedule.batch_size, math.ceil(len(stage.examples) / process_count))
        self._steps_per_epoch = max(
            math.ceil(self._weights.sum() / self._batch_size / process_count),
            math.ceil(schedule.min_steps / schedule.epochs),
        )

    def run(
        self, validate: Callable[[], EpochRecord], save_epoch: Callable[[list[EpochRecord]], None]
    ) -> list[EpochRecord]:
        """Train the remaining epochs. Both callbacks run after each epoch, on the main process only.

        Args:
            validate: Returns the validation metrics of the current weights.
            save_epoch: Receives the records of all epochs so far. The current weights are finite.

        Returns:
            One record per epoch, on the main process.

        Raises:
            SgtoolError: The loss or a weight became NaN or infinite. That epoch is not saved.
        """
        stage, accelerator = self._stage, self._context.accelerator
        module = self._context.wrap_module(stage.loss_module)
        history = self._load_state() if self._resume_path.exists() else []
        epochs = range(len(history), stage.schedule.epochs)
        if not epochs:
            return history
        first_step, step_count = epochs.start * self._steps_per_epoch, epochs.stop * self._steps_per_epoch
        scheduler = LambdaLR(
            stage.optimizer, lambda step: compute_rate_factor((first_step + step + 0.5) / step_count)
        )
        batches = self._load_batches(epochs)
        for epoch in epochs:
            losses = self._train_epoch(module, scheduler, batches, epoch)
            if accelerator.is_main_process:
                history.append({"stage": stage.name, "epoch": epoch + 1, "losses": losses, **validate()})
                save_epoch(history)  # first: if it is interrupted, the epoch repeats and saves again
                self._save_state(history)
                accelerator.log(flatten_record(history[-1]), step=epoch + 1)
                logger.info("%s: %s", self._describe_epoch(epoch), format_record(history[-1]))
            accelerator.wait_for_everyone()
        stage.optimizer.zero_grad()
        return history

    def _train_epoch(
        self, module: nn.Module, scheduler: LambdaLR, batches: Iterator[Any], epoch: int
    ) -> dict[str, float]:
        """Return the mean of each loss."""
        context, optimizer, step_count = self._context, self._stage.optimizer, self._steps_per_epoch
        seed = [self._stage.schedule.seed, epoch, context.accelerator.process_index + 1]
        torch.manual_seed(int(np.random.default_rng(seed).integers(2**32)))
        parameters = list(module.train().parameters())
        loss_sums = torch.zeros((), device=context.device)
        progress = show_progress(islice(batches, step_count), self._describe_epoch(epoch), step_count)
        for step, batch in enumerate(progress, 1):
            if isinstance(batch, SgtoolError):
                raise batch
            with context.create_autocast():
                losses = module(
                    send_to_device(batch, context.device, non_blocking=context.device.type == "cuda")
                )
            loss_values = torch.stack([loss.float() for loss in losses.values()])
            optimizer.zero_grad()
            _compute_gradients(loss_values.sum())
            nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
            optimizer.step()
            scheduler.step()
            loss_sums = loss_sums + loss_values.detach()
            if loss_sums.is_cpu or step % FINITE_CHECK_INTERVAL == 0:
                self._check_finite([loss_sums], epoch)
        self._check_finite([loss_sums, *parameters], epoch)
        return dict(zip(losses, (loss_sums / step_count).tolist(), strict=True))

    def _load_batches(self, epochs: range) -> Iterator[Any]:
        """Return one iterator for all epochs, so that the workers persist and prefetch during validation."""
        loader = DataLoader(
            _BatchDataset(self._stage.collator, self._stage.examples),
            batch_size=None,
            sampler=(key for epoch in epochs for key in self._sample_batch_keys(epoch)),
            num_workers=self._stage.schedule.worker_count,
            pin_memory=self._context.device.type == "cuda",
            generator=torch.Generator(),  # else the loader would advance the generator of dropout
        )
        return iter(loader)

    def _sample_batch_keys(self, epoch: int) -> Iterator[_BatchKey]:
        accelerator, seed = self._context.accelerator, self._stage.schedule.seed
        rng = np.random.default_rng([seed, epoch])
        counts = (self._weights + rng.random(len(self._weights))).astype(int)
        indices = np.repeat(np.arange(len(counts)), counts if counts.any() else 1)
        order = np.resize(
            rng.permutation(indices), (self._steps_per_epoch, accelerator.num_processes, self._batch_size)
        )
        for step, batch_indices in enumerate(order[:, accelerator.process_index].tolist()):
            yield batch_indices, [seed, epoch, accelerator.process_index + 1, step]

    def _check_finite(self, tensors: Sequence[Tensor], epoch: int) -> None:
        """Raise on every process if any of them has a NaN or an infinity. This waits for the device."""
        invalid_count = torch.stack([~tensor.isfinite().all() for tensor in tensors]).sum()
        if self._context.accelerator.reduce(invalid_count).item():
            saved = (
                f"epoch {epoch} is kept in {self._run_directory.last_directory}" if epoch else "none is saved"
            )
            raise SgtoolError(
                f"{self._run_directory.path}: the loss became NaN or infinite in epoch {epoch + 1}, and "
                f"{saved}; train again with a lower --set {self._stage.learning_rate_setting}"
            )

    def _describe_epoch(self, epoch: int) -> str:
        return f"{self._stage.name}, epoch {epoch + 1}/{self._stage.schedule.epochs}"

    def _save_state(self, history: list[EpochRecord]) -> None:
        arrays = add_prefix("weights", get_state_arrays(self._stage.loss_module))
        for index, state in self._stage.optimizer.state_dict()["state"].items():
            arrays |= {f"optimizer.{index}.{name}": value.cpu().numpy() for name, value in state.items()}
        arrays["history.json"] = np.frombuffer(json.dumps(history).encode(), np.uint8)
        write_tensors(arrays, self._resume_path)

    def _load_state(self) -> list[EpochRecord]:
        sections: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for key, array in read_tensors(self._resume_path).items():
            section, name = key.split(".", 1)
            sections[section][name] = array
        load_state_arrays(self._stage.loss_module, sections["weights"])
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, array in sections["optimizer"].items():
            index, name = key.split(".")
            state[int(index)][name] = torch.tensor(array)
        self._stage.optimizer.load_state_dict({**self._stage.optimizer.state_dict(), "state": state})
        return json.loads(sections["history"]["json"].tobytes())


def compute_rate_factor(progress: float) -> float:
    """Return the learning rate's factor at `progress` in 0..1: a linear warm-up, then a cosine decay."""
    return min(progress / WARMUP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)


def _compute_gradients(loss: Tensor) -> None:
    """Backpropagate. By default, CPU threads sum the gradient of an indexed tensor in a varying order."""
    previous_mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn" if loss.is_cpu else previous_mode)
    try:
        loss.backward()
    finally:
        torch.set_deterministic_debug_mode(previous_mode)

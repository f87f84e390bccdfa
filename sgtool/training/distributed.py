"""The device of a training process and, under torchrun, its process group."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from accelerate.utils import DistributedDataParallelKwargs, InitProcessGroupKwargs
from torch import nn

from sgtool.errors import SgtoolError
from sgtool.runtime.devices import resolve_device

_COLLECTIVE_TIMEOUT = timedelta(days=1)  # the other processes wait while the main one fills the cache


@dataclass(frozen=True)
class ProcessContext:
    """Where this process trains.

    Accelerate's device and precision are global to a process and cannot be changed through its public API.
    So they are set here instead, and two runs in one process may use different devices.

    Attributes:
        device: A CUDA device always has an index, since the current device differs between threads.
        accelerator: Provides the process group and the experiment trackers.
    """

    device: torch.device
    accelerator: Accelerator

    def create_autocast(self) -> torch.autocast:
        """Return a context that computes in bfloat16 on a GPU that supports it."""
        is_enabled = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast("cuda", torch.bfloat16, enabled=is_enabled)

    def wrap_module(self, module: nn.Module) -> nn.Module:
        """Move `module` to the device. With several processes, return a wrapper that averages gradients."""
        module.to(self.device)
        if self.accelerator.num_processes == 1:
            return module
        return self.accelerator.prepare_model(module, device_placement=False)


@contextmanager
def open_process_context(
    device_name: str, trackers: Sequence[str], log_directory: Path
) -> Iterator[ProcessContext]:
    """Join the process group, if there is one, and make the requested device current.

    Args:
        device_name: As for `resolve_device`.
        trackers: The names of Accelerate's experiment trackers to log to.
        log_directory: Where the trackers that write files do so.

    Raises:
        SgtoolError: The device is unknown or absent, or a tracker is unknown or not installed.
    """
    installed_trackers = list(map(str, get_available_trackers())) if trackers else []
    if missing_trackers := [name for name in trackers if name not in installed_trackers]:
        raise SgtoolError(
            f"the setting trackers names {missing_trackers[0]!r}, which is unknown or not installed; "
            f"install the package of one of these: {', '.join(LOGGER_TYPE_TO_CLASS)}"
        )
    device = torch.device(resolve_device(device_name))
    is_distributed = int(os.environ.get("WORLD_SIZE", 1)) > 1
    accelerator = Accelerator(
        cpu=is_distributed and device.type == "cpu",
        device_placement=False,
        log_with=list(trackers) or None,
        project_dir=str(log_directory),
        kwargs_handlers=[
            DistributedDataParallelKwargs(find_unused_parameters=True),
            InitProcessGroupKwargs(timeout=_COLLECTIVE_TIMEOUT),
        ],
    )
    if is_distributed and device.type == "cuda":
        device = accelerator.device  # one per local rank
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        yield ProcessContext(device, accelerator)
    accelerator.end_training()

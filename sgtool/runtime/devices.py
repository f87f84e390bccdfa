"""Selects the device to run on."""

import ctypes
import os
import re
import sys

from sgtool.errors import SgtoolError, format_value


def count_cpu_cores() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


def resolve_device(device: str = "auto") -> str:
    """Return "cpu", "mps" or "cuda:N". Torch is imported only if there may be a GPU.

    Args:
        device: One of those, "cuda" for "cuda:0", or "auto" for "cuda:0" if it exists and else "cpu".

    Raises:
        SgtoolError: The name is invalid, or this machine has no such device.
    """
    device = device.lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise SgtoolError(
            f"`device={format_value(device)}` is unknown; choose from auto, cpu, cuda, cuda:N, mps"
        )
    if device == "cpu" or (device == "auto" and not _has_cuda_driver()):
        return "cpu"
    import torch

    available = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if device == "auto":  # never MPS, which is untested
        return available[0] if available else "cpu"
    available += ["mps", "cpu"] if torch.mps.is_available() else ["cpu"]
    requested = "cuda:0" if device == "cuda" else device
    if requested not in available:
        raise SgtoolError(f"`device={device!r}` is not on this machine; use {' or '.join(available)}")
    return requested


def _has_cuda_driver() -> bool:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuInit(0) == 0)

"""Moves weights and inputs between NumPy and torch."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from sgtool.errors import SgtoolError, format_names
from sgtool.models.checkpoint import Checkpoint, StateArrays
from sgtool.runtime.trees import map_arrays

_MAX_LISTED_MISMATCHES = 2


def to_tensors[T](arrays: T, device: str | torch.device = "cpu") -> T:
    """Copy each array of a dict or NamedTuple to a tensor on `device`."""
    return map_arrays(lambda array: torch.tensor(array, device=device), arrays)


def get_state_arrays(module: nn.Module) -> StateArrays:
    """Return a copy of the module's state dict on the host."""
    return {key: tensor.detach().cpu().numpy().copy() for key, tensor in module.state_dict().items()}


def load_state_arrays[M: nn.Module](module: M, arrays: Mapping[str, np.ndarray]) -> M:
    """Load a complete state dict into `module` and return it."""
    module.load_state_dict(to_tensors(dict(arrays)))
    return module


def load_submodule[M: nn.Module](module: M, checkpoint: Checkpoint, module_name: str) -> M:
    """Load the checkpoint's tensors with the prefix `module_name` into `module` and return it.

    Raises:
        SgtoolError: The keys or shapes differ from the module's.
    """
    arrays = checkpoint.get_tensors(module_name)
    try:
        return load_state_arrays(module, arrays)
    except RuntimeError as error:
        cause = format_names(_list_mismatches(module, arrays), _MAX_LISTED_MISMATCHES, str) or error
        raise SgtoolError(
            f"{checkpoint.path}: its {module_name} weights do not fit {type(module).__name__} ({cause}); "
            "revert any edit to that class or to config.json, or copy or train the model again"
        ) from None


def _list_mismatches(module: nn.Module, arrays: StateArrays) -> list[str]:
    """Describe each key that is missing from `arrays`, unexpected in it, or of another shape."""
    expected = module.state_dict()
    mismatches = []
    for key, tensor in expected.items():
        if key not in arrays:
            mismatches.append(f"{key} is missing")
        elif arrays[key].shape != tensor.shape:
            mismatches.append(f"{key} has shape {list(arrays[key].shape)} instead of {list(tensor.shape)}")
    return mismatches + [f"{key} is unexpected" for key in arrays if key not in expected]

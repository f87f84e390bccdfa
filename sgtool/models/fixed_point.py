"""Greedy selection as a fixed-point iteration, which runs batched on a GPU and exports to an ONNX Loop."""

from collections.abc import Callable

import torch
from torch import Tensor


def iterate_to_fixed_point(update: Callable[[Tensor], Tensor], mask: Tensor) -> Tensor:
    """Apply `update` to `mask` until the result no longer changes.

    If element i of the result depends only on the elements before i, each iteration finalizes at least one
    more element, and the fixed point is the result of a sequential greedy pass. Eager execution synchronizes
    with the host once per iteration.

    Args:
        update: Maps a boolean mask to a new one of the same shape. It must not modify or return its input.
        mask: The initial estimate.

    Returns:
        The mask for which `update(mask)` equals `mask`.
    """
    if not torch.compiler.is_exporting():  # an eager torch.while_loop would invoke the compiler
        while not torch.equal(updated := update(mask), mask):
            mask = updated
        return mask

    def has_changed(previous: Tensor, current: Tensor) -> Tensor:
        return (previous != current).any()

    def run_iteration(_: Tensor, current: Tensor) -> tuple[Tensor, Tensor]:
        return current.clone(), update(current)

    # torch.while_loop rejects aliased inputs, and `update` may hold a reference to `mask`.
    return torch.while_loop(has_changed, run_iteration, (~mask, mask.clone()))[1]


def suppress_greedily(conflicts: Tensor, mask: Tensor) -> Tensor:
    """Keep each candidate unless an earlier kept candidate conflicts with it, as in non-maximum suppression.

    Args:
        conflicts: bool [B, N, N]; `conflicts[b, i, j]` means that i suppresses j. Only i < j is read.
        mask: bool [B, N], false for candidates that are never kept. Candidates are in priority order.

    Returns:
        bool [B, N], true for the kept candidates.
    """
    weights = conflicts.float().triu(1)
    return iterate_to_fixed_point(lambda kept: mask & ((kept.float()[:, None] @ weights)[:, 0] == 0), mask)

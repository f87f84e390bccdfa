"""A batch of relation candidates, and the sorting and indexing that the postprocessing steps share."""

from typing import NamedTuple

import torch
from torch import Tensor


class Candidates(NamedTuple):
    """R relation candidates per image, in rank order. Every field is [B, R]."""

    pair_rows: Tensor  # indices into the P pairs
    subjects: Tensor  # indices into the N objects
    predicates: Tensor
    objects: Tensor
    scores: Tensor
    salience: Tensor
    mask: Tensor  # false for padding and for removed candidates

    def sort_by(self, keys: Tensor) -> "Candidates":
        """Sort stably by descending non-negative `keys` [B, R], and drop the padding of all images."""
        order = argsort_masked(keys, self.mask)
        return Candidates(*(field.gather(1, order) for field in self))

    def truncate(self, max_count: Tensor) -> "Candidates":
        """Keep the first `max_count` valid candidates of each image."""
        within_limit = self._replace(mask=self.mask & (self.mask.long().cumsum(1) <= max_count))
        return within_limit.sort_by(torch.zeros_like(self.scores))


def argsort_top(values: Tensor, count: Tensor) -> Tensor:
    """Return the indices of the largest `values` along the last axis, in descending order; ties keep theirs.

    `count` is a scalar, clamped to the range from 1 to the axis length: ONNX Runtime cannot reduce some empty
    arrays. Reading it synchronizes with the host.
    """
    length = count.clamp(min=1).clamp(max=values.shape[-1]).item()
    if torch.compiler.is_exporting():  # ONNX's TopK is stable, and torch's is not
        torch._check(length >= 1)
        return values.topk(length).indices  # type: ignore[arg-type]
    return values.argsort(dim=-1, descending=True, stable=True)[..., :length]  # type: ignore[misc]


def argsort_masked(keys: Tensor, mask: Tensor) -> Tensor:
    """Return indices [B, M] by descending non-negative `keys`, where M is the largest count in `mask`."""
    return argsort_top(torch.where(mask, keys, -1.0), mask.sum(1).max())


def count_preceding(mask: Tensor) -> Tensor:
    """bool [B, R] -> int64 [B, R], the number of true elements before each element."""
    return mask.long().cumsum(1) - mask.long()

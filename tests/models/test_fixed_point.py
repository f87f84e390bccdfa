"""Greedy suppression as a fixed-point iteration."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from sgtool.models.fixed_point import suppress_greedily


def test_chain_of_conflicts_keeps_every_second_candidate():
    conflicts = torch.ones(40).diag(1).bool()[None]
    kept = suppress_greedily(conflicts, torch.ones(1, 41, dtype=torch.bool))
    assert kept[0].nonzero().flatten().tolist() == list(range(0, 41, 2))


@given(st.integers(0, 2**32), st.integers(1, 30), st.floats(0, 1))
def test_result_equals_sequential_suppression(seed, count, density):
    generator = torch.Generator().manual_seed(seed)
    conflicts = torch.rand(2, count, count, generator=generator) < density
    mask = torch.rand(2, count, generator=generator) < 0.8
    expected = torch.zeros_like(mask)
    for index in range(count):
        expected[:, index] = mask[:, index] & ~(expected & conflicts[:, :, index]).any(1)
    assert torch.equal(suppress_greedily(conflicts, mask), expected)

import pytest
import torch

from sgtool.models.relation_heads.spatial import DualMasks


@pytest.mark.parametrize("size", [1, 8, 30, 32, 64])
def test_dual_masks_cover_the_boxes_at_any_size(size):
    masks = DualMasks(size, (4, 4, 64))
    subject, target = torch.tensor([[0, 0, 0.5, 1]]), torch.tensor([[0.9, 0.9, 0.9001, 0.9001]])
    assert masks(subject, target).shape == (1, 64)
    masks.convolutions = torch.nn.Identity()
    drawn = masks(subject, target)[0]
    assert drawn[0, :, : size // 2].all() and not drawn[0, :, (size + 1) // 2 :].any() and drawn[1].any()

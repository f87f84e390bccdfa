import pytest
import torch
from torchvision.ops import roi_align

from sgtool.models.config import ModelConfig, RelationHeadConfig
from sgtool.models.ops import create_grid_boxes
from sgtool.models.relation_heads.appearance import pool_objects, pool_pairs
from sgtool.models.structures import ImageFeatures


def create_config(**head_settings):
    return ModelConfig(labels=[], predicates=[], relations=RelationHeadConfig(**head_settings), word_size=1)


def test_pooling_agrees_with_roi_align():
    tokens = torch.cartesian_prod(torch.arange(16.0), torch.arange(16.0))[None]
    box, cells = torch.tensor([[0.125, 0.25, 0.875, 0.5]]), create_grid_boxes(16, "cpu")[None]
    expected = roi_align(tokens.mT.unflatten(2, (16, 16)), [box], 2, 16, aligned=True)
    features = ImageFeatures.from_candidates(cells, cells, tokens)
    actual = pool_objects(box[None], features, create_config(backbone="any", bins=2))[0]
    torch.testing.assert_close(actual, expected.permute(0, 2, 3, 1).flatten(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("backbone", ["tokens", "detector"])
def test_union_pools_the_whole_enclosing_box(backbone):
    """The objects are in opposite corners of the image's left half, which is 8 of 16 cells."""
    cells, one_hot = create_grid_boxes(4, "cpu")[None], torch.eye(16)[None]
    features = ImageFeatures.from_candidates(cells, one_hot, one_hot)._replace(boxes=cells.flip(1))
    pooled = pool_pairs(cells[:, :1], cells[:, 13:14], features, create_config(backbone=backbone, union=True))
    torch.testing.assert_close(pooled.view(4, 4), torch.tensor([[1 / 8, 1 / 8, 0, 0]] * 4), atol=0.01, rtol=0)

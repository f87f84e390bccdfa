import pytest
import torch
from torchvision.ops import batched_nms

from sgtool.models.detectors.heads import PADDING_LOGIT, nms


def run_both(boxes, logits):
    """Return the flat (box, label) indices that `nms` and torchvision keep."""
    label_count = logits.shape[1]
    indices, labels, kept_logits = nms(logits[None], boxes[None], torch.ones(1, len(boxes)), 400)
    all_labels = torch.arange(logits.numel()) % label_count
    expected = batched_nms(boxes.repeat_interleave(label_count, 0), logits.flatten(), all_labels, 0.5)
    return (label_count * indices + labels)[kept_logits > PADDING_LOGIT].tolist(), expected.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_nms_matches_torchvision_on_random_boxes(seed):
    torch.manual_seed(seed)
    corners = torch.rand(60, 2) / 2
    boxes = torch.cat([corners, corners + 0.2 + torch.rand(60, 2) / 4], -1)
    actual, expected = run_both(boxes, torch.randn(60, 2))
    assert actual == expected and len(expected) < 100


@pytest.mark.parametrize("length", [11, 200])
def test_nms_matches_torchvision_on_a_chain(length):
    """Each box overlaps only its two neighbors enough to suppress them."""
    lefts = torch.arange(length) / 256
    boxes = torch.stack([lefts, torch.zeros(length), lefts + 4 / 256, torch.ones(length)], 1)
    actual, expected = run_both(boxes, -lefts[:, None])
    assert actual == expected == list(range(0, length, 2))

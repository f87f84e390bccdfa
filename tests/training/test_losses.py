import torch

from sgtool.training.losses import compute_symmetric_cross_entropy


def test_symmetric_cross_entropy_matches_its_definition():
    probabilities, log_target = torch.tensor([0.2, 0.7, 0.1]), torch.tensor([-4.0, 0, -4])
    expected = -0.1 * probabilities[1].log() - (probabilities * log_target).sum()
    torch.testing.assert_close(compute_symmetric_cross_entropy(probabilities[1].log(), 0.1, 1), expected)

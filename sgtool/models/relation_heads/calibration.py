"""Calibrates relation scores. Datasets omit most true relations, so this is fitted apart from the head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class CalibrationInputs(NamedTuple):
    """The evidence about each pair. The leading axes are arbitrary."""

    object_probability: Tensor  # [..., 1] that both objects are correct
    related_probability: Tensor  # [..., 1] from the pair filter
    mention_probability: Tensor  # [..., 1] that a description mentions the pair
    best_probability: Tensor  # [..., 1] of the most probable predicate
    predicate_probabilities: Tensor  # [..., W]
    pair_embeddings: Tensor  # [..., width]
    label_uncertainty: Tensor  # [..., C] both label distributions, each weighted by 1 - its object's score


class Calibration(nn.Module):
    """A logistic regression that estimates the probability that a triplet is true.

    With its initial values it returns the product of the probabilities. `recipe/calibrate.py` fits it.
    """

    exponents: Tensor  # [4] of the first four inputs
    affine: Tensor  # [2] slope and intercept on the logit of their product
    feature_weights: Tensor  # [width, 1]
    label_weights: Tensor  # [C, 1]
    min_support: Tensor  # [1] the lowest support in the fitting data, below which scores are scaled down

    def __init__(self, width: int, label_count: int) -> None:
        super().__init__()
        self.register_buffer("exponents", torch.tensor([1.0, 0, 1, 1]))
        self.register_buffer("affine", torch.tensor([1.0, 0]))
        self.register_buffer("feature_weights", torch.zeros(width, 1))
        self.register_buffer("label_weights", torch.zeros(label_count, 1))
        self.register_buffer("min_support", torch.tensor([1e-30]))

    def forward(self, inputs: CalibrationInputs) -> Tensor:
        """Return the score [..., W] of each predicate."""
        log_factors = torch.cat(inputs[:4], -1).clamp(min=1e-12).log()
        product = (log_factors * self.exponents).sum(-1, keepdim=True).exp()
        slope, intercept = self.affine
        shift = inputs.pair_embeddings @ self.feature_weights + inputs.label_uncertainty @ self.label_weights
        best_score = (slope * product.logit(1e-6) + shift + intercept).sigmoid()
        # The regression is fitted on each pair's best predicate. A close second is often true as well.
        ratios = (inputs.predicate_probabilities / inputs.best_probability).clamp(1e-12, 1.0).sqrt()
        return best_score * ratios * (compute_support(inputs) / self.min_support).clamp(max=1)


def compute_support(inputs: CalibrationInputs) -> Tensor:
    """Return [..., 1], the uncalibrated score of each pair's best predicate."""
    return inputs.object_probability * inputs.mention_probability * inputs.best_probability

"""Classifiers from features [N, width] and word embeddings [classes, word_size] to logits [N, classes]."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

_INITIAL_LOG_SCALE = 2.5


class LinearScorer(nn.Module):
    """A linear layer, which ignores the word embeddings."""

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, class_count)

    def forward(self, features: Tensor, word_embeddings: Tensor) -> Tensor:
        return self.linear(features)


class MatchingScorer(nn.Module):
    """The scaled cosine similarity of a visual and a semantic embedding, as in symmetric fusion learning.

    Args:
        width: The feature size.
        word_size: The word embedding size.
        semantic: Whether word embeddings pass through two layers, or are compared as they are.
    """

    def __init__(self, width: int, word_size: int, semantic: bool) -> None:
        super().__init__()
        self.visual = nn.Linear(width, width if semantic else word_size)
        layers = [nn.Linear(word_size, width), nn.LeakyReLU(0.1), nn.Linear(width, width)] if semantic else []
        self.semantic = nn.Sequential(*layers)
        self.log_scale = nn.Parameter(torch.tensor(_INITIAL_LOG_SCALE))

    def forward(self, features: Tensor, word_embeddings: Tensor) -> Tensor:
        visual, semantic = normalize(self.visual(features)), normalize(self.semantic(word_embeddings))
        return self.log_scale.exp() * visual @ semantic.T

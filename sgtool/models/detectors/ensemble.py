"""Combines detection heads that search for disjoint labels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sgtool.models.detectors.heads import DetectionHead, sort_by_score
from sgtool.models.structures import ImageFeatures, LabeledBoxes, LabelQueries


class DetectorEnsemble(nn.Module):
    """One or more heads. Head i reads `features[i]` and `queries[i]`; labels index the joined queries."""

    def __init__(self, heads: Sequence[DetectionHead]) -> None:
        super().__init__()
        self.heads = tuple(heads)
        self._registered_heads = nn.ModuleList(heads)

    def forward(self, features: Sequence[ImageFeatures], queries: Sequence[LabelQueries]) -> LabeledBoxes:
        """Return the MAX_DETECTIONS best detections of all heads."""
        detections, label_offset = [], 0
        for head, head_features, head_queries in zip(self.heads, features, queries, strict=False):
            boxes, labels, scores = head(head_features, head_queries)
            detections.append(LabeledBoxes(boxes, labels + label_offset, scores))
            label_offset += head_queries.embeddings.shape[0]
        return sort_by_score(LabeledBoxes(*(torch.cat(field, 1) for field in zip(*detections, strict=True))))

    def classify(
        self, features: Sequence[ImageFeatures], queries: Sequence[LabelQueries], boxes: Tensor
    ) -> Tensor:
        """Return the label distribution [B, N, A] of `boxes` [B, N, 4]."""
        logits = [
            head.compute_box_logits(head_features, head_queries, boxes)
            for head, head_features, head_queries in zip(self.heads, features, queries, strict=False)
        ]
        return torch.cat(logits, -1).softmax(-1)

    def score_tags(self, features: Sequence[ImageFeatures]) -> Tensor | None:
        """Return the first head's tag probabilities [B, tags], if it has any."""
        return self.heads[0].score_tags(features[0])

"""The compact detector at inference: its encoder's output as `ImageFeatures`, and its detection head."""

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from sgtool.datasets.vocabulary import build_name_index
from sgtool.models.checkpoint import Checkpoint
from sgtool.models.config import TEXT_EMBEDDING_SIZE, ModelConfig, list_ancestors
from sgtool.models.detectors.compact import INITIAL_CLASS_BIAS, PATCH_SIZE, CompactEncoder
from sgtool.models.detectors.heads import DetectionHead
from sgtool.models.ops import create_grid_boxes, pairwise_iou
from sgtool.models.structures import ImageFeatures, LabeledBoxes, LabelQueries, SquareImages
from sgtool.models.weights import load_submodule


class CompactFeatureEncoder(nn.Module):
    """Wraps a `CompactEncoder`. It has four box candidates per token."""

    def __init__(self, encoder: CompactEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: SquareImages) -> ImageFeatures:
        boxes, embeddings, tokens, summary = self.encoder(images.pixels)
        token_boxes = create_grid_boxes(images.pixels.shape[1] // PATCH_SIZE, boxes.device)
        return ImageFeatures(
            boxes=boxes.clamp(0, 1),
            box_mask=boxes.new_ones(boxes.shape[:2]),
            class_features=embeddings,
            tokens=tokens,
            token_boxes=token_boxes.repeat(boxes.shape[0], 1, 1),
            token_mask=boxes.new_ones(tokens.shape[:2]),
            summary=summary,
        )


class CompactHead(DetectionHead):
    """Linear classifiers of the model's labels on each candidate, and of its tags on the image summary."""

    nms_candidate_count = 600  # the dense head has about ten candidates per object
    nms_iou_threshold = 0.6
    min_requested_score = 0.05
    same_object_iou = 0.6
    min_child_score_ratio = 0.5  # of its ancestor's score

    queries: Tensor  # [C, 512] text embeddings of the labels, for `Vocabulary`
    ancestry: Tensor | None  # [C, C] 1 where the column is an ancestor of the row

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.register_buffer("queries", torch.zeros(len(config.labels), TEXT_EMBEDDING_SIZE))
        self.classifier = nn.Linear(config.compact.embedding_size, len(config.labels))
        self.tagger = nn.Linear(2 * config.compact.width, len(config.tags)) if config.tags else None
        nn.init.constant_(self.classifier.bias, INITIAL_CLASS_BIAS)
        self.register_buffer("ancestry", _create_ancestry(config), persistent=False)

    def detect(self, features: ImageFeatures, queries: LabelQueries) -> LabeledBoxes:
        """Detect objects. Of a label and its ancestor on one box, keep the label only if it is confident.

        A label that the caller named is kept in place of one that the caller did not.
        """
        boxes, labels, scores = super().detect(features, queries)
        if self.ancestry is None:
            return LabeledBoxes(boxes, labels, scores)
        classes = queries.label_distribution[labels]  # [B, N, C]
        is_kind_of = (classes @ self.ancestry @ classes.mT > 0.5) & (
            pairwise_iou(boxes, boxes) > self.same_object_iou
        )
        is_requested = queries.is_requested[labels]
        preference = is_requested[:, :, None] - is_requested[:, None]  # [B, child, ancestor]
        is_confident = scores[:, :, None] >= self.min_child_score_ratio * scores[:, None]
        child_wins = (preference > 0) | ((preference == 0) & is_confident)
        is_uncertain = (is_kind_of & ~child_wins).any(2)
        is_refined = (is_kind_of & ~is_uncertain[:, :, None]).any(1)
        return LabeledBoxes(boxes, labels, scores * ~(is_uncertain | is_refined))

    def compute_logits(self, features: ImageFeatures, queries: LabelQueries) -> tuple[Tensor, Tensor]:
        weight, bias = (queries.label_distribution @ parameter for parameter in self.classifier.parameters())
        return functional.linear(features.class_features, weight, bias), features.boxes

    def score_tags(self, features: ImageFeatures) -> Tensor | None:
        return None if self.tagger is None else self.tagger(features.summary).sigmoid()


def _create_ancestry(config: ModelConfig) -> Tensor | None:
    if not config.parents:
        return None
    index, ancestry = build_name_index(config.labels), torch.zeros(len(config.labels), len(config.labels))
    for row, label in enumerate(config.labels):
        ancestry[row, [index[name] for name in list_ancestors(config.parents, label) if name in index]] = 1
    return ancestry


def load_compact_encoder(checkpoint: Checkpoint) -> CompactFeatureEncoder:
    """Return the checkpoint's encoder. Raises SgtoolError if the weights do not fit."""
    encoder = CompactEncoder(**msgspec.structs.asdict(checkpoint.config.compact))
    return CompactFeatureEncoder(load_submodule(encoder, checkpoint, "encoder"))

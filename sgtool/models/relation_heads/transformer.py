"""The Transformer predictor of Tang's Scene-Graph-Benchmark: Motifs with self-attention in place of LSTMs."""

import torch
from torch import Tensor, nn

from sgtool.errors import SgtoolError
from sgtool.models.config import ModelConfig
from sgtool.models.relation_heads.context import LABEL_EMBEDDING_SIZE, ContextRelationHead
from sgtool.models.relation_heads.registry import register_relation_head
from sgtool.models.structures import Detections

_OBJECT_LAYER_COUNT, _EDGE_LAYER_COUNT = 4, 2
_ATTENTION_HEAD_COUNT, _FEEDFORWARD_RATIO = 8, 4


class ObjectTransformer(nn.Module):
    """A linear projection, and post-norm encoder layers in which an image's objects attend to each other."""

    def __init__(self, input_size: int, width: int, layer_count: int, dropout: float) -> None:
        super().__init__()
        self.projection = nn.Linear(input_size, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, _ATTENTION_HEAD_COUNT, _FEEDFORWARD_RATIO * width, dropout, batch_first=True
            )
            for _ in range(layer_count)
        )

    def forward(self, inputs: Tensor, detections: Detections) -> Tensor:
        """[B, N, input_size] -> [B, N, width]"""
        outputs = self.projection(inputs)
        is_padding = ~detections.mask & detections.mask.any(1, keepdim=True)  # attention needs one key
        for layer in self.layers:
            outputs = layer(outputs, src_key_padding_mask=is_padding)
        return outputs


@register_relation_head("transformer")
class TransformerHead(ContextRelationHead):
    """Self-attention context over the objects, with all labels decoded at once.

    Raises:
        SgtoolError: `width` is not a multiple of the number of attention heads.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width, dropout = config.relations.width, config.relations.dropout
        if width % _ATTENTION_HEAD_COUNT:
            raise SgtoolError(
                f"relation_head=transformer requires a width that is a multiple of {_ATTENTION_HEAD_COUNT}; "
                f"got width={width}"
            )
        edge_input_size = self.visual_size + width + LABEL_EMBEDDING_SIZE
        self.object_context = ObjectTransformer(self.object_input_size, width, _OBJECT_LAYER_COUNT, dropout)
        self.edge_context = ObjectTransformer(edge_input_size, width, _EDGE_LAYER_COUNT, dropout)
        self.union_gate = nn.Linear(2 * width, width)
        self.visual_classifier = nn.Linear(width, len(config.predicates))
        self.context_classifier = nn.Linear(2 * width, len(config.predicates))
        if config.relations.classifies_objects:
            self.label_classifier = nn.Linear(width, len(config.labels))

    def encode_objects(self, inputs: Tensor, detections: Detections) -> Tensor:
        return self.object_context(inputs, detections)

    def decode_labels(self, context: Tensor, prior_logits: Tensor, detections: Detections) -> Tensor:
        return self.label_classifier(context) + prior_logits

    def encode_edges(self, context: Tensor, labels: Tensor, visual: Tensor, detections: Detections) -> Tensor:
        return self.edge_context(torch.cat([visual, context, labels], -1), detections)

    def classify_predicates(self, subjects: Tensor, objects: Tensor, union: Tensor) -> Tensor:
        pairs = torch.cat([subjects, objects], -1)
        return self.visual_classifier(self.union_gate(pairs) * union) + self.context_classifier(pairs)

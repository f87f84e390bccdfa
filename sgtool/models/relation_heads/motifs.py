"""Stacked Motif Networks (Zellers, Yatskar, Thomson and Choi, "Neural Motifs", CVPR 2018)."""

import torch
from torch import Tensor, nn

from sgtool.models.config import ModelConfig
from sgtool.models.ops import gather_rows
from sgtool.models.relation_heads.context import LABEL_EMBEDDING_SIZE, ContextRelationHead
from sgtool.models.relation_heads.registry import register_relation_head
from sgtool.models.structures import Detections

_OBJECT_LAYER_COUNT, _EDGE_LAYER_COUNT = 2, 4


def sort_objects(detections: Detections, right_to_left: bool = False) -> Tensor:
    """Return indices [B, N] that order the objects by their horizontal center, with padding last."""
    centers = detections.boxes[..., ::2].mean(-1)
    keys = (-centers if right_to_left else centers).masked_fill(~detections.mask, torch.inf)
    return keys.argsort(dim=1, stable=True)


class AlternatingLstm(nn.Module):
    """LSTM layers over an image's objects, in alternating directions, with highway connections.

    Args:
        input_size: The length of an object's input.
        width: The length of its output.
        layer_count: The number of layers; the first runs from left to right.
        dropout: The dropout rate on each layer's output.
    """

    def __init__(self, input_size: int, width: int, layer_count: int, dropout: float) -> None:
        super().__init__()
        input_sizes = [input_size] + [width] * (layer_count - 1)
        self.lstms = nn.ModuleList(nn.LSTM(size, width, batch_first=True) for size in input_sizes)
        self.highways = nn.ModuleList(nn.Linear(size, 2 * width) for size in input_sizes)
        self.dropout = nn.Dropout(dropout)

    def forward(self, inputs: Tensor, detections: Detections) -> Tensor:
        """[B, N, input_size] -> [B, N, width], both in the order of `detections`."""
        for index, (lstm, highway) in enumerate(zip(self.lstms, self.highways, strict=True)):
            order = sort_objects(detections, right_to_left=index % 2 == 1)
            states = gather_rows(lstm(gather_rows(inputs, order))[0], order.argsort(1))
            gate_logits, projected = highway(inputs).chunk(2, -1)
            inputs = self.dropout(projected + gate_logits.sigmoid() * (states - projected))
        return inputs


@register_relation_head("motifs")
class MotifsHead(ContextRelationHead):
    """LSTM context over the objects from left to right, with labels decoded one after the other."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width, dropout = config.relations.width, config.relations.dropout
        self.object_context = AlternatingLstm(self.object_input_size, width, _OBJECT_LAYER_COUNT, dropout)
        self.edge_context = AlternatingLstm(width + LABEL_EMBEDDING_SIZE, width, _EDGE_LAYER_COUNT, dropout)
        self.predicate_classifier = nn.Linear(width, len(config.predicates))
        if config.relations.classifies_objects:
            self.decoder = nn.LSTMCell(width + LABEL_EMBEDDING_SIZE, width)
            self.label_classifier = nn.Linear(width, len(config.labels))

    def encode_objects(self, inputs: Tensor, detections: Detections) -> Tensor:
        return self.object_context(inputs, detections)

    def decode_labels(self, context: Tensor, prior_logits: Tensor, detections: Detections) -> Tensor:
        """Each step reads an object's context and the label that the step before chose."""
        order, label_table = sort_objects(detections), self.decoded_labels(self.get_word_embeddings())
        previous_label, state = context.new_zeros(len(context), LABEL_EMBEDDING_SIZE), None
        logits = []
        steps = zip(
            gather_rows(context, order).unbind(1), gather_rows(prior_logits, order).unbind(1), strict=True
        )
        for step_context, step_prior in steps:
            state = self.decoder(torch.cat([step_context, previous_label], -1), state)
            logits.append(self.label_classifier(state[0]) + step_prior)
            previous_label = label_table[logits[-1].argmax(-1)]
        return gather_rows(torch.stack(logits, 1), order.argsort(1))

    def encode_edges(self, context: Tensor, labels: Tensor, visual: Tensor, detections: Detections) -> Tensor:
        return self.edge_context(torch.cat([context, labels], -1), detections)

    def classify_predicates(self, subjects: Tensor, objects: Tensor, union: Tensor) -> Tensor:
        return self.predicate_classifier(subjects * objects * union)

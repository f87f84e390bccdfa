"""Postprocessing: from the model's scored pairs to the objects and relations of a graph.

`processor.PostProcessor` is the torch module. The names exported here prepare its inputs and read its outputs
with NumPy, so that running the compiled module does not import torch.
"""

from sgtool.models.postprocess.encoding import (
    build_selection_limits,
    build_vocabulary_tables,
    decode_relations,
    encode_input_labels,
    get_postprocessor_fingerprint,
    round_score,
)
from sgtool.models.postprocess.options import PostProcessOptions
from sgtool.models.postprocess.types import RankedPairs, SelectedGraphs, SelectionLimits, VocabularyTables

__all__ = [
    "PostProcessOptions",
    "RankedPairs",
    "SelectedGraphs",
    "SelectionLimits",
    "VocabularyTables",
    "build_selection_limits",
    "build_vocabulary_tables",
    "decode_relations",
    "encode_input_labels",
    "get_postprocessor_fingerprint",
    "round_score",
]

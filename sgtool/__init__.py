"""Scene graphs from photos: detect, train, evaluate, draw, compare and search.

Each name is imported when it is first used, so that a program pays only for the libraries it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sgtool.errors import SgtoolError
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject

if TYPE_CHECKING:
    from sgtool.datasets.annotations import Annotations
    from sgtool.datasets.conversion import convert
    from sgtool.datasets.dataset import Dataset, load_dataset
    from sgtool.datasets.graph_reader import read_graphs
    from sgtool.datasets.interface import DatasetFormat, DatasetWriter
    from sgtool.evaluation import Evaluator, bootstrap_interval, evaluate, image_hits, recall
    from sgtool.evaluation.marking import mark_graphs
    from sgtool.inference.onnx_export import export
    from sgtool.inference.predictor import Model, load_model
    from sgtool.inference.streaming import detect
    from sgtool.matching import compare, compare_collections
    from sgtool.models.relation_heads.base import RelationHead, RelationOutput
    from sgtool.models.relation_heads.registry import register_relation_head
    from sgtool.retrieval.ranking import search, search_stream
    from sgtool.retrieval.spice import compute_spice
    from sgtool.serving.server import serve
    from sgtool.training.run import train
    from sgtool.training.torch_dataset import TorchDataset
    from sgtool.visualization import write_graphs
    from sgtool.visualization.tables import to_dataframes

__version__ = "0.3.0.dev0"

_HOMES = {
    "Annotations": "datasets.annotations",
    "Dataset": "datasets.dataset",
    "DatasetFormat": "datasets.interface",
    "DatasetWriter": "datasets.interface",
    "Evaluator": "evaluation",
    "Model": "inference.predictor",
    "RelationHead": "models.relation_heads.base",
    "RelationOutput": "models.relation_heads.base",
    "TorchDataset": "training.torch_dataset",
    "bootstrap_interval": "evaluation",
    "compare": "matching",
    "compare_collections": "matching",
    "compute_spice": "retrieval.spice",
    "convert": "datasets.conversion",
    "detect": "inference.streaming",
    "evaluate": "evaluation",
    "export": "inference.onnx_export",
    "image_hits": "evaluation",
    "load_dataset": "datasets.dataset",
    "load_model": "inference.predictor",
    "mark_graphs": "evaluation.marking",
    "read_graphs": "datasets.graph_reader",
    "recall": "evaluation",
    "register_relation_head": "models.relation_heads.registry",
    "search": "retrieval.ranking",
    "search_stream": "retrieval.ranking",
    "serve": "serving.server",
    "to_dataframes": "visualization.tables",
    "train": "training.run",
    "write_graphs": "visualization",
}
__all__ = [
    "Annotations",
    "Dataset",
    "DatasetFormat",
    "DatasetWriter",
    "Evaluator",
    "Model",
    "Relation",
    "RelationHead",
    "RelationOutput",
    "SceneGraph",
    "SceneObject",
    "SgtoolError",
    "TorchDataset",
    "bootstrap_interval",
    "compare",
    "compare_collections",
    "compute_spice",
    "convert",
    "detect",
    "evaluate",
    "export",
    "image_hits",
    "load_dataset",
    "load_model",
    "mark_graphs",
    "read_graphs",
    "recall",
    "register_relation_head",
    "search",
    "search_stream",
    "serve",
    "to_dataframes",
    "train",
    "write_graphs",
]  # fmt: skip


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sgtool' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sgtool.{_HOMES[name]}"), name)

"""A dataset in the native graph format: one file, or a directory with one `.jsonl` file per split."""

from pathlib import Path

from sgtool.datasets.annotations import SINGLE_SPLIT, Annotations
from sgtool.datasets.dataset import Dataset
from sgtool.datasets.graph_reader import read_graphs
from sgtool.datasets.interface import DatasetFormat, DatasetWriter
from sgtool.datasets.parsing import SPLIT_NAMES, list_files_by_name
from sgtool.datasets.registry import NATIVE_FORMAT_NAME
from sgtool.io.graph_files import GRAPH_SUFFIXES, write_graph_file

_TRAINING_LOG_STEM = "metrics"  # present if a model was trained into the dataset's directory


def find_splits(path: Path) -> dict[str, Path]:
    """Match any graph file, or the `.jsonl` files of a directory."""
    if path.is_file():
        return {SINGLE_SPLIT: path} if path.suffix.lower() in GRAPH_SUFFIXES else {}
    files = list_files_by_name(path, ".jsonl").values()
    splits = {file.stem: file for file in files if file.stem != _TRAINING_LOG_STEM}
    if len(splits) == 1:
        ((name, file),) = splits.items()
        if not name.lower().startswith(SPLIT_NAMES):
            return {SINGLE_SPLIT: file}
    return splits


def read(file: Path, split: str) -> Annotations:
    """Read all graphs of `file`."""
    image_directories = [file.parent / name for name in ("", file.stem, "images", "photos")]
    return Annotations(list(read_graphs(file)), image_directories)


def write(dataset: Dataset, file: Path) -> None:
    """Write the graphs with image paths that start at the directory of `file`."""
    write_graph_file((dataset.resolver.relocate_graph(graph, file.parent) for graph in dataset), file)


FORMAT = DatasetFormat(
    name=NATIVE_FORMAT_NAME,
    find_splits=find_splits,
    read=read,
    detection_order=90,
    writer=DatasetWriter(
        name="jsonl", suffix=".jsonl", write=write, requires_boxes=False, records_digests=True
    ),
)

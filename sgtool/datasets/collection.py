"""The graphs to draw, search or compare: those of a graph file, a dataset or a Python iterable."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from sgtool.datasets.dataset import Dataset, list_splits, load_dataset
from sgtool.datasets.graph_reader import read_graphs
from sgtool.datasets.registry import is_foreign_file
from sgtool.errors import SgtoolError
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import StrPath, is_path

GraphSource = StrPath | Iterable[SceneGraph]

logger = logging.getLogger("sgtool")

_ANNOTATION_SUFFIXES = {".json", ".yaml"}


class GraphCollection:
    """Graphs that can be iterated more than once. A graph file is streamed; other sources stay in memory.

    Args:
        source: The path of a graph file or a dataset, a loaded dataset, or graphs.
        split: The split to read if `source` is the path of a dataset that has splits.

    Attributes:
        file: The file that contains the graphs, if there is one.
        image_directories: The directories at which the graphs' image paths start.
        has_splits: Whether `split` applies to `source`.
    """

    def __init__(self, source: GraphSource, split: str | None = None) -> None:
        self.file: Path | None = None
        self.image_directories: list[Path] = []
        self.has_splits = False
        self._graphs: list[SceneGraph] = []
        if isinstance(source, Dataset):
            self._use_dataset(source)
        elif not is_path(source):
            self._graphs = list(source)  # type: ignore[arg-type]
        elif (path := Path(source)).is_dir() or is_foreign_file(path):
            self._load_dataset(path, split)
        else:
            self.file, self.image_directories = path, [path.parent]

    def __iter__(self) -> Iterator[SceneGraph]:
        return read_graphs(self.file) if self.file and not self._graphs else iter(self._graphs)

    def _load_dataset(self, path: Path, split: str | None) -> None:
        try:
            splits = list_splits(path)
        except SgtoolError:
            if not _contains_only_images(path):
                raise
            raise SgtoolError(
                f"{path}: contains images, not graphs; "
                "first run sgtool detect on it with -o graphs.jsonl, then give that file"
            ) from None
        self.has_splits = path.is_dir() or len(splits) > 1
        dataset = load_dataset(path, split if self.has_splits else None)
        self._use_dataset(dataset)
        if len(splits) > 1 and not split:
            logger.info("%s: reading split %r; `split` selects another", path, dataset.split)

    def _use_dataset(self, dataset: Dataset) -> None:
        self._graphs = dataset.get_source_graphs()  # an image that is found later has the true size
        self.file, self.image_directories = dataset.file, dataset.image_directories


def open_collections(*sources: GraphSource, split: str | None) -> list[GraphCollection]:
    """Return one collection per source. `split` applies to those that have splits.

    Raises:
        SgtoolError: `split` is given and no source has splits.
    """
    collections = [
        source if isinstance(source, GraphCollection) else GraphCollection(source, split)
        for source in sources
    ]
    if split and not any(collection.has_splits for collection in collections):
        raise SgtoolError(
            f"`split={split!r}` applies only to a dataset's directory; leave out `split`, or give one"
        )
    return collections


def _contains_only_images(directory: Path) -> bool:
    """Return whether `directory` has image files and nothing that could be a malformed annotation file."""
    from sgtool.io.images import IMAGE_SUFFIXES  # imports NumPy and Pillow

    suffixes = {file.suffix.lower() for file in directory.glob("*")}
    return bool(suffixes & IMAGE_SUFFIXES) and not suffixes & _ANNOTATION_SUFFIXES

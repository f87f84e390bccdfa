"""Load one split of a dataset in any registered format."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import overload

from msgspec.structs import replace

from sgtool.datasets.annotations import SINGLE_SPLIT, Annotations, EmptySplitError
from sgtool.datasets.class_names import ClassNames
from sgtool.datasets.geometry import get_box_extent, resize_graph, try_read_image_size
from sgtool.datasets.interface import DatasetFormat
from sgtool.datasets.parsing import normalize_split_name, report_value_errors
from sgtool.datasets.registry import NATIVE_FORMAT_NAME, detect_format
from sgtool.datasets.vocabulary import build_vocabulary, keep_most_frequent
from sgtool.errors import SgtoolError, format_value, suggest_choices
from sgtool.io.image_resolver import ExternalDirectory, ImageResolver
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import StrPath, is_path

_STANDARD_SPLITS = {"train", "val", "test"}
_DEFAULT_SPLITS = ("test", "val")  # in order of preference
_IN_MEMORY_PATH = Path("<graphs>")


@dataclass(kw_only=True, repr=False)
class Dataset(Annotations):
    """One split of a dataset: a sequence of graphs, each with a width and a height.

    `len(dataset)`, `dataset[index]` and iteration go to `graphs`. The other inherited fields are those of
    `Annotations`.

    Attributes:
        format: The name of the detected format.
        path: The path that was loaded.
        file: The annotation file of this split.
        split: The name of this split.
        splits: The names of all splits at `path`.
        protocol: The default evaluation protocol.
        estimated_size_indices: The indices of the graphs whose size is only the extent of their boxes.
        top_labels: The argument of `load_dataset`.
        top_predicates: The argument of `load_dataset`.
    """

    format: str
    path: Path
    file: Path
    split: str
    splits: list[str]
    protocol: str
    estimated_size_indices: set[int] = field(default_factory=set)
    top_labels: int | None = None
    top_predicates: int | None = None

    def __len__(self) -> int:
        return len(self.graphs)

    @overload
    def __getitem__(self, index: int) -> SceneGraph: ...
    @overload
    def __getitem__(self, index: slice) -> list[SceneGraph]: ...
    def __getitem__(self, index: int | slice) -> SceneGraph | list[SceneGraph]:
        return self.graphs[index]

    def __iter__(self) -> Iterator[SceneGraph]:
        return iter(self.graphs)

    def __repr__(self) -> str:
        return f"<Dataset {self.path} ({self.format}), split {self.split}: {len(self)} images>"

    @cached_property
    def resolver(self) -> ImageResolver:
        """The resolver of this split's image files."""
        return self.create_resolver()

    def create_resolver(self, trusted_directories: Sequence[StrPath] = ()) -> ImageResolver:
        """Return a resolver for this split's images that also searches `trusted_directories`."""
        images = (graph.image for graph in self.graphs)
        return ImageResolver(self.image_directories, trusted_directories, images)

    def find_image(self, graph: SceneGraph) -> Path | None:
        """Return the image file of one of the graphs, or None if it is absent."""
        return self.resolver.find_file(graph.image, graph.digest)

    def get_source_graphs(self) -> list[SceneGraph]:
        """Return the graphs without their estimated sizes, which must never be used for scaling."""
        return [
            replace(graph, width=None, height=None) if index in self.estimated_size_indices else graph
            for index, graph in enumerate(self.graphs)
        ]


def load_dataset(
    path: StrPath,
    split: str | None = None,
    *,
    top_labels: int | None = None,
    top_predicates: int | None = None,
    class_names: ClassNames | None = None,
) -> Dataset:
    """Load one split of a dataset into memory. The format is detected from `path`.

    Args:
        path: The dataset's directory or annotation file.
        split: The split name. The default is `test`, else `val`, else the only split.
        top_labels: Keep only this many of the most frequent labels. Frequencies are counted in the `train`
            split if there is one, so that all splits keep the same labels.
        top_predicates: The same for predicates.
        class_names: Names for the class ids of YOLO labels: a file, a list, a mapping or "coco80".

    Raises:
        EmptySplitError: The split has no images.
        SgtoolError: The format or the split is unknown, or a record is invalid.
    """
    for keyword, count in (("top_labels", top_labels), ("top_predicates", top_predicates)):
        if count is not None and count < 1:
            raise SgtoolError(f"`{keyword}={count}` is out of range; it must be at least 1")
    path = Path(path)
    dataset_format, files = detect_format(path)
    split = _select_split(path, split, files)
    if class_names is not None and not dataset_format.accepts_class_names:
        raise SgtoolError(f"{path}: names its classes itself; omit `class_names`")

    annotations = _read_split(dataset_format, files[split], split, class_names)
    if not annotations.graphs:
        missing_count = annotations.missing_image_count
        detail = f" ({missing_count:,} are listed but absent)" if missing_count else ""
        raise EmptySplitError(
            f"{files[split]}: split {split!r} has no images{detail}; choose another split or file"
        )
    dataset = Dataset(
        **vars(annotations),
        format=dataset_format.name,
        path=path,
        file=files[split],
        split=split,
        splits=list(files),
        protocol=dataset_format.protocol,
        top_labels=top_labels,
        top_predicates=top_predicates,
    )
    _complete_dataset(dataset)
    if top_labels or top_predicates:
        if "train" in files and split != "train":
            annotations = _read_split(dataset_format, files["train"], "train", class_names)
        keep_most_frequent(dataset, annotations.graphs, top_labels, top_predicates)
    return dataset


def create_dataset(graphs: Iterable[SceneGraph]) -> Dataset:
    """Return a single-split dataset of copies of `graphs`. Image paths start at the working directory.

    Raises:
        SgtoolError: `graphs` is empty or contains anything but graphs.
    """
    copies = []
    for graph in [graphs] if isinstance(graphs, SceneGraph) else graphs:
        if not isinstance(graph, SceneGraph):
            raise SgtoolError(f"a dataset consists of SceneGraph objects; got {format_value(graph)}")
        copies.append(replace(graph))
    if not copies:
        raise EmptySplitError("the dataset has no images; give at least one graph")
    dataset = Dataset(
        graphs=copies,
        image_directories=[],
        format=NATIVE_FORMAT_NAME,
        path=_IN_MEMORY_PATH,
        file=_IN_MEMORY_PATH,
        split=SINGLE_SPLIT,
        splits=[SINGLE_SPLIT],
        protocol=DatasetFormat.protocol,
    )
    _complete_dataset(dataset)
    return dataset


def resolve_dataset(
    source: StrPath | Iterable[SceneGraph], split: str | None, default: str | None = None
) -> Dataset:
    """Load `source` if it is a path, or check that a loaded dataset is the requested split.

    Args:
        source: A path, a loaded dataset, or graphs in memory.
        split: The requested split, if any.
        default: The split to load if none is requested and the dataset has splits.
    """
    if is_path(source):
        if not split and default and list_splits(source) != [SINGLE_SPLIT]:
            split = default
        return load_dataset(source, split)
    dataset = source if isinstance(source, Dataset) else create_dataset(source)  # type: ignore[arg-type]
    if split and not _find_split(split, {dataset.split: dataset.file}):
        raise SgtoolError(
            f"{dataset.path}: was loaded as split {dataset.split!r}, not {split!r}; "
            "pass split to load_dataset"
        )
    return dataset


def list_splits(path: StrPath) -> list[str]:
    """Return the split names of the dataset at `path`."""
    _, files = detect_format(Path(path))
    return list(files)


def _read_split(
    dataset_format: DatasetFormat, file: Path, split: str, class_names: ClassNames | None
) -> Annotations:
    keywords = {} if class_names is None else {"class_names": class_names}
    with report_value_errors(file):
        return dataset_format.read(file, split, **keywords)


def _select_split(path: Path, requested: str | None, files: dict[str, Path]) -> str:
    if not requested and len(files) == 1:
        return next(iter(files))
    for name in [requested] if requested else _DEFAULT_SPLITS:
        if split := _find_split(name, files):
            return split
    if list(files) == [SINGLE_SPLIT]:
        hint = "it is not split, so omit `split`, or give a directory that has splits"
    else:
        hint = suggest_choices(requested or "", files)
    raise SgtoolError(f"{path}: has no split {requested or _DEFAULT_SPLITS[0]!r}; {hint}")


def _find_split(requested: str, files: dict[str, Path]) -> str | None:
    """Return the key of `files` that `requested` refers to."""
    name = normalize_split_name(requested)
    if exact := next((key for key in (requested.lower(), name) if key in files), None):
        return exact
    if list(files) == [SINGLE_SPLIT]:
        return SINGLE_SPLIT if name in _list_implied_splits(files[SINGLE_SPLIT]) else None
    dated = [key for key in files if re.fullmatch(rf"{re.escape(name)}\d{{4}}", key)]  # COCO's val2017
    return dated[0] if len(dated) == 1 else None


def _list_implied_splits(file: Path) -> set[str]:
    """Return the split names that an unsplit file accepts: from its name, or else its directory's."""
    names = set(map(normalize_split_name, [file.stem, *re.findall("[A-Za-z]+", file.stem)]))
    if not names & _STANDARD_SPLITS:
        names.add(normalize_split_name(file.absolute().parent.name))
    return names


def _complete_dataset(dataset: Dataset) -> None:
    """Drop the absent image directories and zero counts, and fill in the sizes and vocabularies."""
    root = (dataset.path if dataset.path.is_dir() else dataset.path.parent).resolve()
    dataset.image_directories = [
        directory if directory.resolve().is_relative_to(root) else ExternalDirectory(directory)
        for directory in filter(Path.is_dir, map(Path, dataset.image_directories))
    ] or [root]  # with no directory, the resolver would authorize the working directory
    dataset.skipped = +Counter(dataset.skipped)
    _fill_sizes(dataset)
    labels = (scene_object.label for graph in dataset for scene_object in graph.objects)
    predicates = (relation.predicate for graph in dataset for relation in graph.relations)
    dataset.labels = build_vocabulary(dataset.labels, labels)
    dataset.predicates = build_vocabulary(dataset.predicates, predicates)


def _fill_sizes(dataset: Dataset) -> None:
    for index, graph in enumerate(dataset.graphs):
        if (graph.width or 0) > 0 and (graph.height or 0) > 0:
            continue
        size = try_read_image_size(dataset.find_image(graph))
        if dataset.has_normalized_boxes:
            dataset.graphs[index] = resize_graph(graph, *(size or (1, 1)))
        elif size:
            graph.width, graph.height = size
        else:
            graph.width, graph.height = get_box_extent(graph)
            dataset.estimated_size_indices.add(index)

"""The images to score, and the alignment of other graphs with them."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, compress, islice
from pathlib import Path

from msgspec.structs import replace

from sgtool.datasets.annotations import EmptySplitError
from sgtool.datasets.dataset import Dataset, load_dataset
from sgtool.datasets.input_boxes import require_boxes
from sgtool.datasets.vocabulary import deduplicate_names
from sgtool.errors import SgtoolError, format_names, format_value
from sgtool.evaluation.box_checks import (
    GraphPairs,
    describe_convention_error,
    describe_frame_error,
    scale_to_match,
)
from sgtool.evaluation.messages import MessageContext, format_image_names
from sgtool.io.image_resolver import ImageIndex, get_search_directories
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import StrPath, is_path

IndexedGraphs = Iterator[tuple[int, SceneGraph]]
"""Graphs, each with the index of its image in the `EvaluationSet`."""

_SAMPLE_SIZE = 200  # images on which the box convention is checked
_MAX_FRAME_ERROR_FRACTION = 0.01  # large datasets have a few images whose size is wrong


class EvaluationSet:
    """The scored images of a dataset split, and the training split if there is one.

    Attributes:
        graphs: The ground truth, with estimated sizes where the dataset has none.
        source_graphs: The same without estimated sizes, to which nothing may be scaled.
        train_graphs: The training split; empty if there is no separate one.
        labels: The object labels of both splits.
        predicates: The predicates of both splits.
        annotation_files: The files that the splits were read from.

    Raises:
        SgtoolError: The split is incomplete, has no relations, or has an object without a box.
    """

    def __init__(self, dataset: Dataset, only_with_images: bool = False) -> None:
        if dataset.missing_image_count:
            raise SgtoolError(
                f"{dataset.file}: lacks {dataset.missing_image_count:,} of the "
                f"{dataset.listed_image_count:,} images that it lists for split {dataset.split!r}, "
                "so the scores would not be that split's; "
                "use the complete annotation file, or export this subset with sgtool convert and score that"
            )
        self.dataset = dataset
        is_scored = [not only_with_images or dataset.find_image(graph) for graph in dataset.graphs]
        self.graphs = list(compress(dataset.graphs, is_scored))
        self.source_graphs = list(compress(dataset.get_source_graphs(), is_scored))
        if not self.graphs:
            raise SgtoolError(
                f"{dataset.path}: no image file was found, not even {format_value(dataset.graphs[0].image)}; "
                "docs/formats.md lists the directories that are searched"
            )
        if not any(graph.relations for graph in self.graphs):
            raise SgtoolError(
                f"{dataset.file}: has no relation to score against; choose another split or file"
            )
        for graph in self.graphs:
            require_boxes(graph, dataset.file)

        train = _load_training_split(dataset)
        splits = [dataset] if train is None else [dataset, train]
        self.train_graphs = [] if train is None else train.graphs
        self.labels = deduplicate_names(label for split in splits for label in split.labels)
        self.predicates = deduplicate_names(predicate for split in splits for predicate in split.predicates)
        self.annotation_files = [split.file for split in splits]

    @cached_property
    def image_files(self) -> list[Path | None]:
        """The file of each image, or None if it is missing."""
        return [self.dataset.find_image(graph) for graph in self.graphs]

    def pair(
        self, graphs: Iterable[SceneGraph], source: StrPath | Iterable[SceneGraph], messages: MessageContext
    ) -> IndexedGraphs:
        """Yield those of `graphs`, which were read from `source`, that belong to a scored image.

        Graphs in memory are paired by position if they, or the dataset's, have no `image`.
        """
        graphs = iter(graphs)
        first_graphs = list(islice(graphs, 1))
        is_unnamed = not any(graph.image for graph in first_graphs) or not self.dataset.graphs[0].image
        graphs = chain(first_graphs, graphs)
        if is_unnamed and not is_path(source):
            pairs = self._pair_by_position(graphs, messages)
        else:
            index = ImageIndex(self.dataset.graphs, self.dataset.file, self.dataset.image_directories)
            directories = get_search_directories(source)
            pairs = ((graph, index.find_match(graph, directories)) for graph in graphs)
        return self._select_scored(pairs, messages)

    def scale(self, graphs: IndexedGraphs, messages: MessageContext) -> IndexedGraphs:
        """Yield the graphs in the dataset's pixels, then report those whose boxes contradict their size."""
        graph_count, frame_errors = 0, []
        for index, graph in graphs:
            graph_count += 1
            if cause := describe_frame_error(graph, self.source_graphs[index]):
                frame_errors.append((graph.image, cause))
            yield index, scale_to_match(graph, self.source_graphs[index])
        if frame_errors:
            image, cause = frame_errors[0]
            message = (
                f"{len(frame_errors):,} of {graph_count:,} graphs do not fit the dataset's image sizes; "
                f"image {format_image_names([image])}: {cause}"
            )
            if len(frame_errors) > _MAX_FRAME_ERROR_FRACTION * graph_count:
                raise messages.create_error(message)
            messages.warn(message)

    def scale_and_check(
        self, graphs: IndexedGraphs, messages: MessageContext
    ) -> tuple[IndexedGraphs, GraphPairs]:
        """Scale the graphs, and check the box convention on the first few.

        Returns:
            All graphs, still streamed, and the checked sample with its ground truth.
        """
        graphs = self.scale(graphs, messages)
        first_graphs = list(islice(graphs, _SAMPLE_SIZE))
        sample = [(graph, self.source_graphs[index]) for index, graph in first_graphs]
        if sample and (cause := describe_convention_error(sample)):
            raise messages.create_error(cause)
        return chain(first_graphs, graphs), sample

    def remove_unauthorized_digest(self, index: int, prediction: SceneGraph) -> SceneGraph:
        """Drop a digest that a method computed from a file that may not be embedded. See `ImageResolver`."""
        graph, file = self.graphs[index], self.image_files[index]
        if file and self.dataset.resolver.is_authorized(file, graph.image, graph.digest):
            return prediction
        return replace(prediction, digest=graph.digest)

    def _pair_by_position(
        self, graphs: Iterator[SceneGraph], messages: MessageContext
    ) -> Iterator[tuple[SceneGraph, SceneGraph | None]]:
        graph_count = 0
        for ground_truth, graph in zip(self.dataset.graphs, graphs, strict=False):
            graph_count += 1
            yield replace(graph, image=graph.image or ground_truth.image), ground_truth
        graph_count += sum(1 for _ in graphs)
        if graph_count != len(self.dataset.graphs):
            raise messages.create_error(
                f"has {graph_count:,} graphs and the dataset has {len(self.dataset.graphs):,}; "
                'graphs without an "image" are paired by position, so pass one per image, or name them'
            )

    def _select_scored(
        self, pairs: Iterable[tuple[SceneGraph, SceneGraph | None]], messages: MessageContext
    ) -> IndexedGraphs:
        indices_by_id = {id(graph): index for index, graph in enumerate(self.graphs)}
        paired_indices: set[int] = set()
        unmatched_images = []
        for graph, ground_truth in pairs:
            if ground_truth is None:
                unmatched_images.append(graph.image or "")
            elif (index := indices_by_id.get(id(ground_truth))) is not None:
                if index in paired_indices:
                    raise messages.create_error(
                        f"two graphs belong to image {format_value(ground_truth.image)}; keep one"
                    )
                paired_indices.add(index)
                require_boxes(graph, messages.source)
                yield index, graph

        split = self.dataset.split
        if not paired_indices:
            raise messages.create_error(
                f"names no scored image of split {split!r}: "
                f"it has {format_names(unmatched_images, 2) or 'none'}, "
                f"the dataset {format_value(self.graphs[0].image)}; "
                'check the "image" fields and `split`, and that both refer to the same image files'
            )
        if unmatched_images:
            messages.warn(
                f"{len(unmatched_images):,} graphs name no single image of split {split!r} "
                f"and were ignored: {format_image_names(unmatched_images, 2)}"
            )


def _load_training_split(dataset: Dataset) -> Dataset | None:
    if "train" not in dataset.splits or dataset.split == "train":
        return None
    try:
        return load_dataset(
            dataset.path, "train", top_labels=dataset.top_labels, top_predicates=dataset.top_predicates
        )
    except EmptySplitError:  # a file for all splits that was reduced to its test images
        return None

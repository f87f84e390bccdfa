"""A dataset as tensors, for a training loop other than sgtool's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sgtool.datasets.dataset import Dataset
from sgtool.datasets.input_boxes import require_boxes
from sgtool.datasets.vocabulary import build_name_index, count_labels, count_predicates
from sgtool.errors import SgtoolError, format_names
from sgtool.io.images import read_image
from sgtool.structures.scene_graph import SceneGraph
from sgtool.training.data import ClassNames, ExampleEncoder


class Sample(NamedTuple):
    """One image with N objects and R relations."""

    image: Tensor | None  # uint8 [3, S, S] RGB, stretched; None without `image_size`
    boxes: Tensor  # float32 [N, 4] xyxy, normalized to the image
    labels: Tensor  # int64 [N]
    relations: Tensor  # int64 [R, 3] subject index, predicate, object index
    graph: SceneGraph  # the annotation, in pixels


class SampleBatch(NamedTuple):
    """B samples, padded with zeros to the most objects and relations among them."""

    images: Tensor | None  # [B, 3, S, S]
    boxes: Tensor  # [B, N, 4]
    labels: Tensor  # [B, N]
    object_mask: Tensor  # bool [B, N], false for padding
    relations: Tensor  # [B, R, 3]
    relation_mask: Tensor  # bool [B, R]
    graphs: list[SceneGraph]


class TorchDataset(torch.utils.data.Dataset[Sample]):
    """Maps an index to a `Sample`. Pass `collate` to the `DataLoader` as its `collate_fn`.

    Args:
        dataset: A result of `load_dataset`.
        image_size: The side S in pixels to which images are stretched. None loads no images.
        labels: The label names that `Sample.labels` index. By default the dataset's, which may differ
            between splits; pass the training split's to the others.
        predicates: The same for predicates.

    Raises:
        SgtoolError: The dataset has a class that `labels` or `predicates` lack, or `image_size` is under 1.
    """

    def __init__(
        self,
        dataset: Dataset,
        image_size: int | None = None,
        *,
        labels: Sequence[str] | None = None,
        predicates: Sequence[str] | None = None,
    ) -> None:
        if image_size is not None and image_size < 1:
            raise SgtoolError(f"`image_size={image_size}` is out of range; it must be at least 1")
        self.dataset, self.image_size = dataset, image_size
        self.labels = list(dataset.labels if labels is None else labels)
        self.predicates = list(dataset.predicates if predicates is None else predicates)
        for keyword, used_names in {
            "labels": count_labels(dataset),
            "predicates": count_predicates(dataset),
        }.items():
            if missing_names := sorted(used_names.keys() - build_name_index(getattr(self, keyword)).keys()):
                raise SgtoolError(
                    f"{dataset.path}: has {format_names(missing_names)}; add them to `{keyword}`"
                )
        self._encoder = ExampleEncoder(ClassNames(self.labels, self.predicates, []), dataset_index=0)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Sample:
        """Return one sample. Raises `SgtoolError` if a box or a required image file is missing."""
        graph, image = self.dataset[index], None
        require_boxes(graph, self.dataset.path)
        if self.image_size:
            if (path := self.dataset.find_image(graph)) is None:
                raise SgtoolError(
                    f"{self.dataset.path}: the image file {graph.image!r} is missing; "
                    "add it, or omit `image_size`"
                )
            pixels = read_image(path, self.image_size).pixels.resize((self.image_size, self.image_size))
            image = torch.from_numpy(np.array(pixels)).permute(2, 0, 1)
        example = self._encoder.encode(graph, None)
        boxes, labels, relations = map(torch.from_numpy, (example.boxes, example.labels, example.relations))
        return Sample(image, boxes, labels, relations, graph)

    @staticmethod
    def collate(samples: Sequence[Sample]) -> SampleBatch:
        """Pad and stack `samples`."""
        images, boxes, labels, relations, graphs = map(list, zip(*samples, strict=True))
        return SampleBatch(
            images=None if images[0] is None else torch.stack(images),
            boxes=pad_sequence(boxes, batch_first=True),
            labels=pad_sequence(labels, batch_first=True),
            object_mask=_create_mask(labels),
            relations=pad_sequence(relations, batch_first=True),
            relation_mask=_create_mask(relations),
            graphs=graphs,
        )


def _create_mask(tensors: Sequence[Tensor]) -> Tensor:
    lengths = [len(tensor) for tensor in tensors]
    return torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]

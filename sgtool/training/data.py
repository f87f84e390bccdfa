"""Training and validation examples: validated annotations as arrays of class indices."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sgtool.datasets.dataset import Dataset
from sgtool.datasets.geometry import describe_size_mismatch
from sgtool.datasets.input_boxes import require_boxes
from sgtool.datasets.vocabulary import build_name_index, deduplicate_names
from sgtool.errors import SgtoolError, suggest_choices
from sgtool.inference.preprocessing import MAX_INPUT_BOXES, normalize_boxes
from sgtool.io.images import read_image_size
from sgtool.models.config import ModelConfig, list_ancestors
from sgtool.runtime.cache import compute_fingerprint
from sgtool.structures.scene_graph import SceneGraph, normalize_label
from sgtool.training.mixture import DatasetConfig, Mixture
from sgtool.training.settings import TrainingSettings

logger = logging.getLogger("sgtool")

MIN_IMAGES_FOR_VALIDATION = 20  # with relations; a smaller dataset is used for training only

_MAX_VALIDATION_IMAGES, _MAX_CLASSES, _MAX_ATTRIBUTES = 1000, 5000, 500
_MAX_MISMATCH_FRACTION = 0.05  # a large dataset has a few images whose boxes do not fit their size

_normalize_name = lru_cache(maxsize=4 * _MAX_CLASSES)(normalize_label)


class Example(NamedTuple):
    """One image with N objects. It holds no `SceneGraph`, so that it is cheap to send to a worker."""

    image_path: Path | None
    dataset_index: int
    boxes: np.ndarray  # float32 [N, 4] xyxy, normalized to the image
    labels: np.ndarray  # int64 [N]
    relations: np.ndarray  # int64 [R, 3] subject index, predicate, object index
    attributes: np.ndarray  # int64 [K, 2] object index, attribute
    scores: np.ndarray | None = None  # [N], if the objects are detections
    label_distributions: np.ndarray | None = None  # [N, labels] by the detector, under `joint_labels`

    def encode_attributes(self, attribute_count: int) -> np.ndarray:
        """Return the attributes as bool [N, attribute_count]."""
        encoded = np.zeros((len(self.labels), attribute_count), bool)
        encoded[self.attributes[:, 0], self.attributes[:, 1]] = True
        return encoded


class ClassNames(NamedTuple):
    """The vocabularies that an `Example` indexes."""

    labels: list[str]
    predicates: list[str]
    attributes: list[str]


@dataclass(frozen=True)
class TrainingData:
    """The examples of a run. Each list of graphs is parallel to its list of examples.

    Only the first dataset has validation images.
    """

    class_names: ClassNames
    aliases: dict[str, str]
    predicate_aliases: dict[str, str]
    parents: dict[str, str]
    dataset_configs: list[DatasetConfig]
    training: list[Example]
    training_graphs: list[SceneGraph]
    validation: list[Example]
    validation_graphs: list[SceneGraph]

    def compute_fingerprint(self) -> str:
        """Return a hash of the vocabularies, the dataset configs and the training annotations."""
        arrays = (
            array.tobytes()
            for example in self.training
            for array in (example.boxes, example.labels, example.relations, example.attributes)
        )
        has_image = bytes(example.image_path is not None for example in self.training)
        return compute_fingerprint(self.class_names, self.dataset_configs, has_image, b"".join(arrays))


def prepare_data(
    mixture: Mixture,
    settings: TrainingSettings,
    only_with_images: bool = False,
    base_config: ModelConfig | None = None,
) -> TrainingData:
    """Validate the datasets, encode them and split off the validation images.

    Args:
        mixture: The loaded datasets.
        settings: The run's settings.
        only_with_images: Skip the graphs whose image file is missing.
        base_config: The config of a model whose vocabularies come first, before those of the data.

    Raises:
        SgtoolError: The data has no relations, too many classes, invalid boxes, or lacks required images.
    """
    class_names, configs = _collect_class_names(mixture), mixture.config.datasets
    if base_config:  # the data is no evidence against a label that it does not have
        configs = [
            replace(config, exhaustive=class_names.labels) if config.exhaustive is None else config
            for config in configs
        ]
        class_names = ClassNames._make(
            deduplicate_names([*getattr(base_config, kind), *names])
            for kind, names in class_names._asdict().items()
        )
    first_path = mixture.datasets[0].path
    _validate_class_names(class_names, configs, first_path)
    if settings.salience and not any(config.described for config in configs):
        configs = [replace(configs[0], described=True), *configs[1:]]
    data = TrainingData(
        class_names,
        _merge_aliases(
            mixture.config.aliases, class_names.labels, base_config.aliases if base_config else {}
        ),
        _merge_aliases(
            mixture.config.predicate_aliases,
            class_names.predicates,
            base_config.predicate_aliases if base_config else {},
        ),
        _validate_parents(mixture.config.parents, class_names.labels),
        configs,
        training=[],
        training_graphs=[],
        validation=[],
        validation_graphs=[],
    )
    for dataset_index, dataset in enumerate(mixture.datasets):
        _add_dataset(data, dataset, dataset_index, settings, only_with_images)
    if not any(len(example.relations) for example in data.training):
        raise SgtoolError(f"{first_path}: has no relation to train on; see docs/training.md for an example")
    _add_label_noise(data.training, settings.label_noise, len(class_names.predicates), settings.seed)
    return data


def _validate_parents(parents: Mapping[str, str], labels: Sequence[str]) -> dict[str, str]:
    for child, parent in parents.items():
        for label in (child, parent):
            if label not in labels:
                raise SgtoolError(
                    f"[parents] names {label!r}, which no dataset has; {suggest_choices(label, labels)}"
                )
        if child in list_ancestors(parents, child):
            raise SgtoolError(f"[parents] makes {child!r} its own ancestor; remove one link of that cycle")
    return dict(parents)


def list_image_paths(examples: Sequence[Example]) -> list[Path]:
    """Return the distinct image files of `examples`, in order."""
    return list(dict.fromkeys(example.image_path for example in examples if example.image_path))


def concatenate_relations(examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the boxes [N, 4] and labels [N] of all examples, and the relations [R, 3] that index them."""
    object_counts = np.array([len(example.labels) for example in examples])
    offsets = np.repeat(
        object_counts.cumsum() - object_counts, [len(example.relations) for example in examples]
    )
    return (
        np.concatenate([example.boxes for example in examples]),
        np.concatenate([example.labels for example in examples]),
        np.concatenate([example.relations for example in examples]) + offsets[:, None] * [1, 0, 1],
    )


def _collect_class_names(mixture: Mixture) -> ClassNames:
    datasets = mixture.datasets
    attribute_counts = Counter(
        normalize_label(attribute)
        for dataset in datasets
        for graph in dataset.graphs
        for scene_object in graph.objects
        for attribute in scene_object.attributes
    )
    return ClassNames(
        deduplicate_names(
            [*mixture.config.labels, *(name for dataset in datasets for name in dataset.labels)]
        ),
        deduplicate_names(name for dataset in datasets for name in dataset.predicates),
        sorted(name for name, _ in attribute_counts.most_common(_MAX_ATTRIBUTES)),
    )


def _validate_class_names(class_names: ClassNames, configs: Sequence[DatasetConfig], path: Path) -> None:
    if max(len(class_names.labels), len(class_names.predicates)) > _MAX_CLASSES:
        raise SgtoolError(
            f"{path}: has over {_MAX_CLASSES:,} labels or predicates; keep the most frequent with "
            "sgtool convert --top-labels N --top-predicates M"
        )
    label_index = build_name_index(class_names.labels)
    for config in configs:
        for label in config.exhaustive or ():
            if normalize_label(label) not in label_index:
                raise SgtoolError(
                    f"{config.path}: no dataset has its exhaustive label {label!r}; "
                    f"{suggest_choices(label, label_index)}"
                )


def _merge_aliases(
    aliases: Mapping[str, str], names: Sequence[str], base_aliases: Mapping[str, str]
) -> dict[str, str]:
    name_index = build_name_index(names)
    aliases = {normalize_label(alias): normalize_label(name) for alias, name in aliases.items()}
    for alias, name in aliases.items():
        if alias in name_index:
            raise SgtoolError(f"the alias {alias!r} is also a class of the data; remove the alias")
        if name not in name_index:
            raise SgtoolError(
                f"the alias {alias!r} refers to the unknown class {name!r}; "
                f"{suggest_choices(name, name_index)}"
            )
    return {alias: name for alias, name in base_aliases.items() if alias not in name_index} | aliases


def _add_dataset(
    data: TrainingData,
    dataset: Dataset,
    dataset_index: int,
    settings: TrainingSettings,
    only_with_images: bool,
) -> None:
    """Append the dataset's examples and graphs to the splits of `data`, and log the counts."""
    images = [(graph, dataset.find_image(graph)) for graph in dataset.graphs if graph.objects]
    empty_count = len(dataset.graphs) - len(images)
    _validate_boxes(images, dataset.path)
    images = _filter_missing_images(images, dataset.path, settings, only_with_images)

    related_indices = [index for index, (graph, _) in enumerate(images) if graph.relations]
    validation_count = 0
    if dataset_index == 0 and len(related_indices) >= MIN_IMAGES_FOR_VALIDATION:
        requested_count = round(settings.validation * len(related_indices))
        validation_count = min(requested_count, _MAX_VALIDATION_IMAGES, len(related_indices) - 1)
    validation_indices = set(
        np.random.default_rng(0).permutation(related_indices)[:validation_count].tolist()
    )

    encoder, relation_count = ExampleEncoder(data.class_names, dataset_index), 0
    for index, (graph, image_path) in enumerate(images):
        if index in validation_indices:
            data.validation.append(encoder.encode(graph, image_path))
            data.validation_graphs.append(graph)
        else:
            data.training.append(encoder.encode(graph, image_path))
            data.training_graphs.append(graph)
            relation_count += len(graph.relations)

    for description, count in (+dataset.skipped).items():
        logger.info("%s: skipped %s: %d", dataset.path, description, count)
    logger.info(
        "%s: training on %d images with %d relations, validating on %d; %d have an image file, "
        "%d have no relation, %d without objects were skipped",
        dataset.path,
        len(images) - validation_count,
        relation_count,
        validation_count,
        sum(image_path is not None for _, image_path in images),
        len(images) - len(related_indices),
        empty_count,
    )


class ExampleEncoder:
    """Converts the graphs of one dataset to examples. It is picklable."""

    def __init__(self, class_names: ClassNames, dataset_index: int) -> None:
        self._label_index, self._predicate_index, self._attribute_index = map(build_name_index, class_names)
        self._dataset_index = dataset_index

    def encode(self, graph: SceneGraph, image_path: Path | None) -> Example:
        """Return the example of a graph whose labels and predicates are all in the vocabularies."""
        labels = [self._label_index[_normalize_name(item.label)] for item in graph.objects]
        relations = [
            (
                relation.subject,
                self._predicate_index[_normalize_name(relation.predicate)],
                relation.object,
            )
            for relation in graph.relations
        ]
        attributes = [
            (object_index, self._attribute_index[name])
            for object_index, scene_object in enumerate(graph.objects)
            for name in map(_normalize_name, scene_object.attributes)
            if name in self._attribute_index
        ]
        return Example(
            image_path,
            self._dataset_index,
            normalize_boxes(graph),
            np.array(labels, np.int64),
            np.array(relations, np.int64).reshape(-1, 3),
            np.array(attributes, np.int64).reshape(-1, 2),
        )


def _filter_missing_images(
    images: list[tuple[SceneGraph, Path | None]],
    path: Path,
    settings: TrainingSettings,
    only_with_images: bool,
) -> list[tuple[SceneGraph, Path | None]]:
    missing_names = [graph.image for graph, image_path in images if image_path is None]
    if not missing_names:
        return images
    summary = (
        f"{len(missing_names):,} of {len(images):,} image files are missing, such as {missing_names[0]!r}"
    )
    has_some = len(missing_names) < len(images)
    if only_with_images and has_some:
        return [(graph, image_path) for graph, image_path in images if image_path]
    if only_with_images or settings.requires_images:
        hint = "pass `only_with_images=True`" if has_some else "use the default preset, which needs none"
        raise SgtoolError(f"{path}: these settings need images, and {summary}; add them, or {hint}")
    if has_some:
        logger.warning("%s: %s; their annotations train only the relation head", path, summary)
    return images


def _validate_boxes(images: Sequence[tuple[SceneGraph, Path | None]], path: Path) -> None:
    errors = []
    for graph, image_path in images:
        require_boxes(graph, path)
        if len(graph.objects) > MAX_INPUT_BOXES:
            raise SgtoolError(f"{path}: image {graph.image!r} has over {MAX_INPUT_BOXES:,} objects; crop it")
        is_normalized = (graph.width, graph.height) == (1, 1)  # fits any image, so no file is opened
        image_size = read_image_size(image_path) if image_path and not is_normalized else None
        if cause := describe_size_mismatch(graph, image_size):
            errors.append(f"image {graph.image!r}: {cause}")
    if errors:
        message = f"{path}: the boxes of {len(errors):,} of {len(images):,} images do not fit; {errors[0]}"
        if len(errors) > _MAX_MISMATCH_FRACTION * len(images):
            raise SgtoolError(message)
        logger.warning("%s", message)


def _add_label_noise(examples: Sequence[Example], fraction: float, predicate_count: int, seed: int) -> None:
    """Change `fraction` of the predicates, in place, to another one at random."""
    if not fraction or predicate_count < 2:
        return
    rng = np.random.default_rng(seed)
    for example in examples:
        predicates = example.relations[:, 1]
        is_changed = rng.random(len(predicates)) < fraction
        offsets = rng.integers(1, predicate_count, is_changed.sum())
        predicates[is_changed] = (predicates[is_changed] + offsets) % predicate_count

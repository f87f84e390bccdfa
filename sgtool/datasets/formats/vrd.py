"""VRD (Lu et al., 2016): subject, predicate and object per row, with inclusive top, bottom, left, right."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec

from sgtool.datasets.annotations import SINGLE_SPLIT, Annotations
from sgtool.datasets.dataset import Dataset
from sgtool.datasets.interface import DatasetFormat, DatasetWriter
from sgtool.datasets.parsing import (
    count_optional_fields,
    find_sibling_file,
    list_files_by_name,
    look_up_id,
    require_sibling_file,
)
from sgtool.datasets.vocabulary import build_name_index
from sgtool.errors import SgtoolError
from sgtool.io.image_resolver import ImageIndex
from sgtool.io.text_files import decode_json, matches_json_head, read_json, write_json
from sgtool.structures.scene_graph import (
    Relation,
    SceneGraph,
    SceneObject,
    get_related_indices,
    normalize_label,
)

_FILE_PREFIX = "annotations_"
_LABELS_FILE = "objects.json"
_PREDICATES_FILE = "predicates.json"
_SIZES_FILE = "{split}_image_metadata.json"


class _Object(msgspec.Struct, frozen=True, gc=False):
    category: int
    bbox: tuple[float, float, float, float]  # top, bottom, left, right


class _Row(msgspec.Struct, gc=False):
    subject: _Object
    predicate: int
    object: _Object


class _Size(msgspec.Struct):
    width: int | None = None
    height: int | None = None


def find_splits(path: Path) -> dict[str, Path]:
    """Match one annotation file, or the `annotations_SPLIT.json` files of a directory."""
    if matches_json_head(path, r'"(subject|object)"\s*:\s*\{[^{}]*"category"'):
        return {SINGLE_SPLIT: path}
    files = list_files_by_name(path / "json_dataset", ".json") | list_files_by_name(path, ".json")
    if _PREDICATES_FILE not in files:
        return {}
    return {_get_split_name(file): file for name, file in files.items() if name.startswith(_FILE_PREFIX)}


def read(file: Path, split: str) -> Annotations:
    """Read a mapping of file names to rows. Equal objects of an image are merged."""
    split = _get_split_name(file)  # the file names of a single file's split do not say "all"
    labels = read_json(require_sibling_file(file, _LABELS_FILE), list[str])
    predicates = read_json(require_sibling_file(file, _PREDICATES_FILE), list[str])
    labels_by_id, predicates_by_id = dict(enumerate(labels)), dict(enumerate(predicates))
    sizes = _read_sizes(file, split)
    graphs = []
    for image, text in read_json(file, dict[str, msgspec.Raw]).items():
        rows = decode_json(text, list[_Row], f"{file}, image {image!r}")
        graph = _build_graph(image, rows, labels_by_id, predicates_by_id)
        if size := sizes.find_by_name(image):
            graph.width, graph.height = size.width, size.height
        graphs.append(graph)
    images = f"sg_{split}_images"
    directories = [
        file.parent / name for name in (f"sg_dataset/{images}", f"../sg_dataset/{images}", images, "")
    ]
    return Annotations(graphs, directories, labels, predicates)


def list_companion_files(file: Path) -> list[Path]:
    """Return the files of labels, predicates and image sizes that `write` creates."""
    sizes_file = _SIZES_FILE.format(split=_get_split_name(file))
    return [file.with_name(name) for name in (_LABELS_FILE, _PREDICATES_FILE, sizes_file)]


def validate(dataset: Dataset, files: Sequence[Path]) -> None:
    """Refuse normalized boxes, and new class ids in a directory where another split uses the old ones."""
    for graph in dataset:
        if (graph.width, graph.height) == (1, 1):
            raise SgtoolError(
                f"{dataset.file}: VRD requires pixels, and image {graph.image!r} has boxes in 0..1; "
                "add its image file to the dataset, or write another format"
            )
    directory = files[0].parent
    other_files = [file for file in find_splits(directory).values() if file not in files]
    for name, names in ((_LABELS_FILE, dataset.labels), (_PREDICATES_FILE, dataset.predicates)):
        path = directory / name
        if other_files and path.exists() and read_json(path, list[str]) != names:
            raise SgtoolError(
                f"{path}: would change, and {other_files[0].name} relies on it; "
                "convert all splits at once, or choose another directory"
            )


def write(dataset: Dataset, file: Path) -> Counter[str]:
    """Write one split and its companion files, and return counts of what the format cannot store."""
    label_ids, predicate_ids = build_name_index(dataset.labels), build_name_index(dataset.predicates)
    rows_by_image: dict[str | None, list[_Row]] = {}
    dropped = Counter[str]()
    for graph in dataset:
        objects = []
        for scene_object in graph.objects:
            left, top, right, bottom = map(round, scene_object.box or ())
            label_id = label_ids[normalize_label(scene_object.label)]
            objects.append(_Object(label_id, (top, bottom - 1, left, right - 1)))
        rows_by_image[graph.image] = [
            _Row(
                objects[relation.subject],
                predicate_ids[normalize_label(relation.predicate)],
                objects[relation.object],
            )
            for relation in graph.relations
        ]
        related_objects = [objects[index] for index in get_related_indices(graph.relations)]
        duplicate_count = len(related_objects) - len(set(related_objects))
        dropped["objects in no relation"] += len(objects) - len(related_objects)
        dropped["objects that repeat another's label and box"] += duplicate_count
    sizes = {graph.image: _Size(graph.width, graph.height) for graph in dataset}
    for path, content in zip(
        list_companion_files(file), (dataset.labels, dataset.predicates, sizes), strict=True
    ):
        write_json(content, path)
    write_json(rows_by_image, file)
    return dropped + count_optional_fields(dataset.graphs)


def _get_split_name(file: Path) -> str:
    return file.stem.lower().removeprefix(_FILE_PREFIX)


def _read_sizes(file: Path, split: str) -> ImageIndex:
    """Return empty graphs with the sizes. One image is a .jpg in the annotations and a .gif here."""
    path = find_sibling_file(file, _SIZES_FILE.format(split=split))
    sizes = read_json(path, dict[str, _Size]) if path else {}
    graphs = (
        SceneGraph(image=image, width=size.width, height=size.height, objects=[], relations=[])
        for image, size in sizes.items()
    )
    return ImageIndex(graphs, path)


def _build_graph(
    image: str, rows: list[_Row], labels: dict[int, str], predicates: dict[int, str]
) -> SceneGraph:
    indices: dict[_Object, int] = {}
    relations = [
        Relation(
            indices.setdefault(row.subject, len(indices)),
            look_up_id(predicates, row.predicate, "predicate", image),
            indices.setdefault(row.object, len(indices)),
        )
        for row in rows
    ]
    objects = []
    for index, record in enumerate(indices):
        label = look_up_id(labels, record.category, "category", image)
        top, bottom, left, right = record.bbox
        if top > bottom + 1 or left > right + 1:
            raise ValueError(
                f"image {image!r}, object {index} ({label!r}): box {list(record.bbox)} is inverted; "
                "give top, bottom, left, right"
            )
        objects.append(SceneObject(label, (left, top, right + 1, bottom + 1)))
    return SceneGraph(image=image, objects=objects, relations=relations)


FORMAT = DatasetFormat(
    name="VRD",
    find_splits=find_splits,
    read=read,
    detection_order=10,
    writer=DatasetWriter(
        name="vrd",
        suffix=None,
        write=write,
        split_file_template=_FILE_PREFIX + "{split}.json",
        list_companion_files=list_companion_files,
        validate=validate,
    ),
)

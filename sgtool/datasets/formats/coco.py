"""COCO JSON: boxes alone, with `rel_annotations` (SGG-Benchmark) or beside `rel.json` (RelTR, EGTR)."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from sgtool.datasets.annotations import (
    BACKGROUND_RELATIONS,
    CROWD_REGIONS,
    SINGLE_SPLIT,
    Annotations,
    CocoIds,
)
from sgtool.datasets.coco_boxes import CocoBbox, CocoGeometry, convert_coco_bbox
from sgtool.datasets.dataset import Dataset
from sgtool.datasets.geometry import COORDINATE_DECIMALS
from sgtool.datasets.interface import DatasetFormat, DatasetWriter
from sgtool.datasets.parsing import (
    SPLIT_NAMES,
    count_optional_fields,
    find_sibling_file,
    is_background_name,
    list_files_by_name,
    look_up_id,
)
from sgtool.datasets.vocabulary import build_name_index
from sgtool.errors import SgtoolError
from sgtool.io.text_files import decode_json, matches_json_head, read_json, write_json
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject, normalize_label

_ROBOFLOW_FILE = "_annotations.coco.json"
_RELATIONS_FILE = "rel.json"
_BACKGROUND_ID = 0

_Id = int | str


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(msgspec.Struct):
    id: int
    name: str


class _CvatAttributes(msgspec.Struct, gc=False):
    rotation: float | None = None  # degrees


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Id
    category_id: int
    id: _Id | None = None  # required only by `rel_annotations`
    bbox: CocoBbox = None
    score: float | None = None
    iscrowd: int | bool | None = None
    ignore: int | bool | None = None
    attributes: _CvatAttributes | list[object] | str | None = None


class _Relation(msgspec.Struct, gc=False):
    subject_id: _Id
    predicate_id: int
    object_id: _Id


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]
    rel_categories: list[_Category] = msgspec.field(default_factory=list)
    rel_annotations: list[_Relation] | None = None


class _Geometries(msgspec.Struct):
    annotations: list[CocoGeometry]


class _RelationRow(NamedTuple):
    image_id: _Id
    subject_index: int  # among the annotations of the image
    predicate_id: int
    object_index: int


def find_splits(path: Path) -> dict[str, Path]:
    """Match one COCO file, or a directory as RelTR, CVAT, Roboflow or COCO itself lays it out."""
    if _is_coco_file(path):
        return {SINGLE_SPLIT: path}
    files = list_files_by_name(path, ".json")
    if _ROBOFLOW_FILE in files:
        return {SINGLE_SPLIT: files[_ROBOFLOW_FILE]}
    splits = {name: files[f"{name}.json"] for name in SPLIT_NAMES if f"{name}.json" in files}
    if _RELATIONS_FILE in files or any(map(_is_coco_file, splits.values())):
        return splits
    files = list_files_by_name(path / "annotations", ".json") | files
    if splits := {
        _get_subset_name(file): file for name, file in files.items() if name.startswith("instances_")
    }:
        return {SINGLE_SPLIT if name == "default" else name: file for name, file in splits.items()}
    return {file.parent.name: file for file in sorted(path.glob(f"*/{_ROBOFLOW_FILE}"))}


def read(file: Path, split: str) -> Annotations:
    """Read a COCO file. Crowd regions and annotations without geometry are skipped with their relations."""
    content = read_json(file, _File)
    graphs = {
        image.id: SceneGraph(
            image=image.file_name, width=image.width, height=image.height, objects=[], relations=[]
        )
        for image in content.images
    }
    if len(graphs) < len(content.images):
        raise ValueError("two images have the same id; give each its own")
    categories = _index_categories(content.categories, "categories")
    skipped = _add_objects(graphs, content, categories, file)

    if content.rel_annotations is None and (relations_file := find_sibling_file(file, _RELATIONS_FILE)):
        predicates, rows = _read_relations_file(relations_file, file.stem.lower(), graphs)
    else:
        predicates = _index_categories(content.rel_categories, "rel_categories")
        rows = _iter_rel_annotations(content)
    background_ids = {predicate_id for predicate_id, name in predicates.items() if is_background_name(name)}
    predicate_counts = Counter[int]()
    for image_id, subject_index, predicate_id, object_index in rows:
        graph = graphs[image_id]
        predicate = look_up_id(predicates, predicate_id, "predicate", graph.image)
        predicate_counts[predicate_id] += 1
        if predicate_id not in background_ids:
            graph.relations.append(Relation(subject_index, predicate, object_index))
    skipped[BACKGROUND_RELATIONS] = sum(predicate_counts[predicate_id] for predicate_id in background_ids)

    # Id 0 is the background, whatever its name, unless it is in use, as in RelTR's Open Images files.
    is_category_0_used = any(annotation.category_id == _BACKGROUND_ID for annotation in content.annotations)
    if not predicate_counts[_BACKGROUND_ID]:
        background_ids.add(_BACKGROUND_ID)
    return Annotations(
        [_remove_skipped_objects(graph, skipped) for graph in graphs.values()],
        _list_image_directories(file),
        [name for class_id, name in categories.items() if class_id != _BACKGROUND_ID or is_category_0_used],
        [name for predicate_id, name in predicates.items() if predicate_id not in background_ids],
        skipped,
        CocoIds({image.id: image.file_name for image in content.images}, categories),
    )


def write(dataset: Dataset, file: Path) -> Counter[str]:
    """Write one split with `rel_annotations`. Ids start at 1, because 0 means the background."""
    label_ids, predicate_ids = build_name_index(dataset.labels, 1), build_name_index(dataset.predicates, 1)
    images = []
    annotations: list[dict[str, object]] = []
    relations: list[dict[str, int]] = []
    for image_id, graph in enumerate(dataset, 1):
        images.append(_Image(image_id, graph.image or "", graph.width, graph.height))
        first_annotation_id = len(annotations) + 1
        for annotation_id, scene_object in enumerate(graph.objects, first_annotation_id):
            left, top, right, bottom = scene_object.box or (0, 0, 0, 0)
            width, height = round(right - left, COORDINATE_DECIMALS), round(bottom - top, COORDINATE_DECIMALS)
            annotations.append(
                {
                    "id": annotation_id,
                    "image_id": image_id,
                    "category_id": label_ids[normalize_label(scene_object.label)],
                    "bbox": (left, top, width, height),
                    "area": width * height,
                    "iscrowd": 0,
                }
            )
        relations += [
            {
                "id": relation_id,
                "image_id": image_id,
                "subject_id": first_annotation_id + relation.subject,
                "predicate_id": predicate_ids[normalize_label(relation.predicate)],
                "object_id": first_annotation_id + relation.object,
            }
            for relation_id, relation in enumerate(graph.relations, len(relations) + 1)
        ]
    content = {
        "images": images,
        "annotations": annotations,
        "categories": [_Category(*entry) for entry in enumerate(dataset.labels, 1)],
        "rel_categories": [_Category(*entry) for entry in enumerate(dataset.predicates, 1)],
        "rel_annotations": relations,
    }
    write_json(content, file)
    return count_optional_fields(dataset.graphs)


def _is_coco_file(path: Path) -> bool:
    if matches_json_head(path, r'"(images|annotations|rel_annotations)"\s*:\s*\['):
        return True
    # Another key, such as a long `categories`, may come first. GQA's and the benchmark's keys are numbers.
    if not matches_json_head(path, r'^\s*\{\s*"(?!\d)(?s:.){60000}'):
        return False
    try:
        return {"images", "annotations"} <= read_json(path, dict[str, msgspec.Raw]).keys()
    except SgtoolError:  # the format that matches the file reports it
        return False


def _get_subset_name(file: Path) -> str:
    """Return SUBSET for `instances_SUBSET.json`."""
    return file.stem.partition("_")[2] or file.stem


def _list_image_directories(file: Path) -> list[Path]:
    names = ["", "images", file.stem]
    if file.absolute().parent.name == "annotations":
        subset = _get_subset_name(file)
        names += [f"../images/{subset}", f"../{subset}", "../images"]
    return [file.parent / name for name in names]


def _index_categories(categories: list[_Category], key: str) -> dict[int, str]:
    names: dict[int, str] = {}
    for category in categories:
        if names.setdefault(category.id, category.name) != category.name:
            raise ValueError(
                f"id {category.id} of {key} is both {names[category.id]!r} and {category.name!r}; "
                "give each its own"
            )
    return names


def _add_objects(
    graphs: dict[_Id, SceneGraph], content: _File, categories: dict[int, str], file: Path
) -> Counter[str]:
    """Append one object per annotation. A skipped one gets no box, and keeps its index for the relations."""
    skipped = Counter[str]()
    geometries: list[CocoGeometry] = []
    for index, annotation in enumerate(content.annotations):
        graph = graphs.get(annotation.image_id)
        if graph is None:
            raise ValueError(
                f"annotations[{index}]: image_id {annotation.image_id!r} is not defined; "
                "add it to images or remove the annotation"
            )
        label = look_up_id(categories, annotation.category_id, "category", graph.image)
        box = None
        if annotation.iscrowd:
            skipped[CROWD_REGIONS] += 1
        elif annotation.ignore:
            skipped["regions marked ignore"] += 1
        else:
            attributes = annotation.attributes
            degrees = attributes.rotation if isinstance(attributes, _CvatAttributes) else None
            if not (box := convert_coco_bbox(annotation.bbox, graph.image, degrees)):
                geometries = geometries or read_json(file, _Geometries).annotations
                box = geometries[index].compute_box()
                skipped["annotations without a box or an outline"] += box is None
        graph.objects.append(SceneObject(label, box, annotation.score))
    return skipped


def _remove_skipped_objects(graph: SceneGraph, skipped: Counter[str]) -> SceneGraph:
    graph = msgspec.structs.replace(graph)  # runs the constructor's checks on the filled lists
    kept_indices = [index for index, scene_object in enumerate(graph.objects) if scene_object.box]
    if len(kept_indices) == len(graph.objects):
        return graph
    subgraph = graph.subgraph(kept_indices)
    skipped["relations of a skipped region"] += len(graph.relations) - len(subgraph.relations)
    return subgraph


def _iter_rel_annotations(content: _File) -> Iterator[_RelationRow]:
    if not content.rel_annotations:
        return
    positions: dict[_Id | None, tuple[_Id, int]] = {}  # the image id and the index within that image
    object_counts = Counter[_Id]()
    for annotation in content.annotations:
        if annotation.id in positions:
            raise ValueError(f"two annotations have id {annotation.id!r}; give each its own")
        positions[annotation.id] = annotation.image_id, object_counts[annotation.image_id]
        object_counts[annotation.image_id] += 1
    for index, relation in enumerate(content.rel_annotations):
        subject_image_id, subject_index = positions.get(relation.subject_id, (None, 0))
        object_image_id, object_index = positions.get(relation.object_id, (None, 0))
        if subject_image_id is None or subject_image_id != object_image_id:
            raise ValueError(
                f"rel_annotations[{index}] joins {relation.subject_id!r} and {relation.object_id!r}, "
                "which are not two annotations of one image; give their annotation ids"
            )
        yield _RelationRow(subject_image_id, subject_index, relation.predicate_id, object_index)


def _read_relations_file(
    file: Path, split: str, graphs: dict[_Id, SceneGraph]
) -> tuple[dict[int, str], Iterator[_RelationRow]]:
    """Read `rel.json`, which maps a split and an image id to rows of subject, object and predicate."""
    sections = read_json(file, dict[str, msgspec.Raw])
    for key in ("rel_categories", split):
        if key not in sections:
            raise SgtoolError(
                f"{file}: has no {key!r}; it requires rel_categories and one key per split file"
            )
    predicates = decode_json(sections["rel_categories"], list[str], f"{file}, rel_categories")
    rows_by_image = decode_json(sections[split], dict[str, list[tuple[int, int, int]]], f"{file}, {split}")
    image_ids = {str(image_id): image_id for image_id in graphs}
    rows = (
        _RelationRow(
            look_up_id(image_ids, key, f"{file.name}'s image id", key),
            subject_index,
            predicate_id,
            object_index,
        )
        for key, image_rows in rows_by_image.items()
        for subject_index, object_index, predicate_id in image_rows
    )
    return dict(enumerate(predicates)), rows


FORMAT = DatasetFormat(
    name="COCO",
    find_splits=find_splits,
    read=read,
    protocol="vg",
    detection_order=50,
    writer=DatasetWriter(
        name="coco", suffix=".json", write=write, split_file_template="{split}/" + _ROBOFLOW_FILE
    ),
)

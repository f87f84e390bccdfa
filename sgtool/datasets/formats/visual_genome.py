"""Visual Genome as released (Krishna et al., 2017): `relationships.json` and the optional files beside it."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sgtool.datasets.annotations import SINGLE_SPLIT, Annotations
from sgtool.datasets.geometry import convert_xywh_to_box
from sgtool.datasets.interface import DatasetFormat
from sgtool.datasets.parsing import list_files_by_name
from sgtool.io.text_files import decode_json, matches_json_head, read_json
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject, normalize_label

type _AttributesById = dict[int, tuple[str, ...]]


class ImageData(msgspec.Struct, gc=False):
    """One record of `image_data.json`."""

    image_id: int | str
    width: int
    height: int


class _Object(msgspec.Struct, gc=False):
    object_id: int
    x: float
    y: float
    w: float
    h: float
    name: str = ""
    names: tuple[str, ...] = ()
    merged_object_ids: tuple[int, ...] = ()


class _Relationship(msgspec.Struct, gc=False):
    subject: _Object
    predicate: str
    object: _Object


class _ObjectAttributes(msgspec.Struct, gc=False):
    object_id: int
    attributes: tuple[str, ...] = ()


class _ImageRecord(msgspec.Struct, kw_only=True):
    image_id: int | None = None


class _ObjectsRecord(_ImageRecord):
    objects: list[_Object]


class _AttributesRecord(_ImageRecord):
    attributes: list[_ObjectAttributes]


class _RelationshipsRecord(_ImageRecord):
    relationships: list[_Relationship]


class _ObjectTable:
    """The objects of one image. An id's first record wins, so `objects.json` overrides a relation's copy."""

    def __init__(self, attributes: _AttributesById) -> None:
        self.objects: list[SceneObject] = []
        self._indices: dict[int, int] = {}
        self._unassigned_attributes = attributes

    def add(self, record: _Object) -> int | None:
        """Return the index of the object, adding it if it is new, or None if it has no name."""
        index = self._indices.get(record.object_id)
        if index is None:
            if not (label := normalize_label(record.names[0] if record.names else record.name)):
                return None
            index = len(self.objects)
            self.objects.append(
                SceneObject(label, convert_xywh_to_box(record.x, record.y, record.w, record.h))
            )
        for object_id in (record.object_id, *record.merged_object_ids):
            self._indices.setdefault(object_id, index)
            if attributes := self._unassigned_attributes.pop(object_id, ()):
                scene_object = self.objects[index]
                merged = _merge_attributes(scene_object.attributes, attributes)
                self.objects[index] = replace(scene_object, attributes=merged)
        return index


def find_splits(path: Path) -> dict[str, Path]:
    """Match a relationships file, or a directory with `relationships.json`."""
    if matches_json_head(path, r'^\s*\[\s*\{[^{}]*"relationships"\s*:'):
        return {SINGLE_SPLIT: path}
    file = list_files_by_name(path, ".json").get("relationships.json")
    return {SINGLE_SPLIT: file} if file else {}


def list_image_directories(root: Path) -> list[Path]:
    """Return the directories that Visual Genome's two image archives may be unpacked to."""
    return [parent / name for parent in (root, root / "images") for name in ("VG_100K", "VG_100K_2", "")]


def read(file: Path, split: str) -> Annotations:
    """Read the relationships, and the objects, attributes and sizes if their files are present."""
    files = list_files_by_name(file.parent, ".json")
    skipped = Counter[str]()
    sizes = {}
    if "image_data.json" in files:
        sizes = {str(row.image_id): row for row in read_json(files["image_data.json"], list[ImageData])}

    # To limit memory, each file is reduced to what the graphs keep before the next one is opened.
    attributes = {
        record.image_id: _group_attributes(record)
        for record in _iter_records(files.get("attributes.json"), _AttributesRecord)
    }
    tables: dict[int | None, _ObjectTable] = {}
    for objects_record in _iter_records(files.get("objects.json"), _ObjectsRecord):
        table = tables[objects_record.image_id] = _ObjectTable(attributes.pop(objects_record.image_id, {}))
        skipped["objects without a name"] += list(map(table.add, objects_record.objects)).count(None)

    graphs = []
    for record in _iter_records(file, _RelationshipsRecord):
        if record.image_id is None:
            skipped["records without an image_id"] += 1
            continue
        table = tables.pop(record.image_id, _ObjectTable(attributes.pop(record.image_id, {})))
        relations = _build_relations(record, table)
        skipped["relations with a nameless part"] += len(record.relationships) - len(relations)
        graph = SceneGraph(image=f"{record.image_id}.jpg", objects=table.objects, relations=relations)
        if size := sizes.get(str(record.image_id)):
            graph.width, graph.height = size.width, size.height
        graphs.append(graph)
    skipped[f"images that are not in {file.name}"] = len(tables)
    return Annotations(graphs, list_image_directories(file.parent), skipped=skipped)


def _build_relations(record: _RelationshipsRecord, table: _ObjectTable) -> list[Relation]:
    relations = []
    for relationship in record.relationships:
        subject_index, object_index = table.add(relationship.subject), table.add(relationship.object)
        predicate = normalize_label(relationship.predicate)
        if subject_index is not None and object_index is not None and predicate:
            relations.append(Relation(subject_index, predicate, object_index))
    return relations


def _group_attributes(record: _AttributesRecord) -> _AttributesById:
    grouped: _AttributesById = {}
    for entry in record.attributes:
        if entry.attributes:
            grouped[entry.object_id] = _merge_attributes(grouped.get(entry.object_id, ()), entry.attributes)
    return grouped


def _merge_attributes(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(normalize_label, first + second))))


def _iter_records[T: _ImageRecord](file: Path | None, schema: type[T]) -> Iterator[T]:
    for number, text in enumerate(read_json(file, list[msgspec.Raw]) if file else [], 1):
        yield decode_json(text, schema, f"{file}, record {number}")


FORMAT = DatasetFormat(
    name="Visual Genome", find_splits=find_splits, read=read, protocol="vg", detection_order=70
)

"""GQA's scene graphs (Hudson and Manning, 2019): `train_sceneGraphs.json` and `val_sceneGraphs.json`."""

from pathlib import Path
from sys import intern

import msgspec

from sgtool.datasets.annotations import SINGLE_SPLIT, Annotations
from sgtool.datasets.geometry import convert_xywh_to_box
from sgtool.datasets.interface import DatasetFormat
from sgtool.datasets.parsing import list_files_by_name, look_up_id
from sgtool.io.text_files import decode_json, matches_json_head, read_json
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject

_FILE_SUFFIX = "_scenegraphs.json"


class _Edge(msgspec.Struct, gc=False):
    name: str
    object: str


class _Object(msgspec.Struct):
    name: str
    x: float
    y: float
    w: float
    h: float
    attributes: tuple[str, ...] = ()
    relations: tuple[_Edge, ...] | dict[str, _Edge] = ()  # a list in the files, a mapping on GQA's website


class _Scene(msgspec.Struct):
    width: int
    height: int
    objects: dict[str, _Object]


def find_splits(path: Path) -> dict[str, Path]:
    """Match one scene graph file, or the `SPLIT_sceneGraphs.json` files of a directory."""
    if matches_json_head(path, r'^\s*\{\s*"[^"]*"\s*:\s*\{[^{}]*"objects"\s*:\s*\{'):
        return {SINGLE_SPLIT: path}
    files = list_files_by_name(path / "sceneGraphs", _FILE_SUFFIX) | list_files_by_name(path, _FILE_SUFFIX)
    return {name.removesuffix(_FILE_SUFFIX): file for name, file in files.items()}


def read(file: Path, split: str) -> Annotations:
    """Read a mapping of image ids to scenes."""
    graphs = [
        _build_graph(f"{image_id}.jpg", decode_json(text, _Scene, f"{file}, image {image_id!r}"))
        for image_id, text in read_json(file, dict[str, msgspec.Raw]).items()
    ]
    return Annotations(graphs, [file.parent / "images", file.parent / ".." / "images", file.parent])


def _build_graph(image: str, scene: _Scene) -> SceneGraph:
    indices = {object_id: index for index, object_id in enumerate(scene.objects)}
    objects, relations = [], []
    for index, record in enumerate(scene.objects.values()):
        box = convert_xywh_to_box(record.x, record.y, record.w, record.h)
        objects.append(SceneObject(intern(record.name), box, attributes=record.attributes))
        edges = record.relations.values() if isinstance(record.relations, dict) else record.relations
        relations += [
            Relation(index, intern(edge.name), look_up_id(indices, edge.object, "object", image))
            for edge in edges
        ]
    return SceneGraph(
        image=image, width=scene.width, height=scene.height, objects=objects, relations=relations
    )


FORMAT = DatasetFormat(name="GQA", find_splits=find_splits, read=read, protocol="vg", detection_order=60)

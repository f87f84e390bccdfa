"""PSG's `psg.json` (Yang et al., 2022). Its boxes are read, and its masks are not."""

from collections import Counter
from pathlib import Path

import msgspec

from sgtool.datasets.annotations import CROWD_REGIONS, MISSING_IMAGES, Annotations
from sgtool.datasets.interface import DatasetFormat
from sgtool.datasets.parsing import list_files_by_name, look_up_id
from sgtool.io.text_files import matches_json_head, read_json
from sgtool.structures.scene_graph import Box, Relation, SceneGraph, SceneObject, get_related_indices

NAME = "PSG"

_XYXY_BOX_MODE = 0  # detectron2's BoxMode.XYXY_ABS
_FILE_PATTERN = r'"(pan_seg_file_name|predicate_classes|test_image_ids)"\s*:|^\s*\{\s*"data"\s*:\s*\['


class _Annotation(msgspec.Struct, gc=False):
    category_id: int  # an index into the thing classes followed by the stuff classes
    bbox: Box
    bbox_mode: int = _XYXY_BOX_MODE


class _Segment(msgspec.Struct, gc=False):
    iscrowd: int | bool | None = None


class _Image(msgspec.Struct, gc=False):
    image_id: int | str
    file_name: str
    width: int
    height: int
    annotations: list[_Annotation]
    relations: list[tuple[int, int, int]]  # subject, object, predicate
    segments_info: tuple[_Segment, ...] = ()  # parallel to `annotations`


class _File(msgspec.Struct):
    data: list[_Image]
    thing_classes: list[str]
    stuff_classes: list[str]
    predicate_classes: list[str]
    test_image_ids: list[int | str]


def find_splits(path: Path) -> dict[str, Path]:
    """Match the one file that contains both splits, or a directory with it."""
    if matches_json_head(path, _FILE_PATTERN):
        return {"train": path, "test": path}
    files = list_files_by_name(path / "psg", ".json") | list_files_by_name(path, ".json")
    file = files.get("psg.json") or files.get("psg_train_val.json")
    return {"train": file, "test": file} if file else {}


def read(file: Path, split: str) -> Annotations:
    """Read the images in `test_image_ids`, or the others, and filter them as OpenPSG's loader does."""
    content = read_json(file, _File)
    labels = content.thing_classes + content.stuff_classes
    labels_by_id, predicates_by_id = dict(enumerate(labels)), dict(enumerate(content.predicate_classes))
    test_ids = set(map(str, content.test_image_ids))
    images = [image for image in content.data if (str(image.image_id) in test_ids) == (split == "test")]
    graphs = []
    skipped = Counter[str]()
    for image in images:
        if not image.relations:
            skipped["images without a relation"] += 1
            continue
        graph = _remove_unrelated_crowds(_build_graph(image, labels_by_id, predicates_by_id), image)
        skipped["repeated relations"] += len(image.relations) - len(graph.relations)
        skipped[CROWD_REGIONS] += len(image.annotations) - len(graph.objects)
        graphs.append(graph)
    listed_ids = test_ids if split == "test" else set()
    skipped[MISSING_IMAGES] = len(listed_ids - {str(image.image_id) for image in images})
    return Annotations(
        graphs,
        [file.parent / name for name in ("../coco", "coco", "", "images")],
        labels,
        content.predicate_classes,
        skipped,
        missing_image_count=skipped[MISSING_IMAGES],
        listed_image_count=len(listed_ids),
    )


def _build_graph(image: _Image, labels: dict[int, str], predicates: dict[int, str]) -> SceneGraph:
    name = image.file_name
    if any(annotation.bbox_mode != _XYXY_BOX_MODE for annotation in image.annotations):
        raise ValueError(f"image {name!r}: a bbox_mode is not 0; give left, top, right, bottom")
    objects = [
        SceneObject(look_up_id(labels, annotation.category_id, "category", name), annotation.bbox)
        for annotation in image.annotations
    ]
    relations = [
        Relation(subject_index, look_up_id(predicates, predicate_id, "predicate", name), object_index)
        for subject_index, object_index, predicate_id in dict.fromkeys(image.relations)
    ]
    return SceneGraph(
        image=name, width=image.width, height=image.height, objects=objects, relations=relations
    )


def _remove_unrelated_crowds(graph: SceneGraph, image: _Image) -> SceneGraph:
    """Drop crowd regions, except those in a relation: the benchmark scores these relations."""
    crowd_indices = {index for index, segment in enumerate(image.segments_info) if segment.iscrowd}
    if not crowd_indices:
        return graph
    removed_indices = crowd_indices - get_related_indices(graph.relations)
    return graph.subgraph(index for index in range(len(graph.objects)) if index not in removed_indices)


FORMAT = DatasetFormat(name=NAME, find_splits=find_splits, read=read, protocol="vg", detection_order=30)

"""Read the list of detections that COCO detectors and Ultralytics write."""

import logging
from collections import defaultdict
from pathlib import Path, PurePosixPath

import msgspec

from sgtool.datasets.annotations import CocoIds, Numbering
from sgtool.datasets.class_names import get_class_name, is_coco80
from sgtool.datasets.coco_boxes import CocoBbox, CocoGeometry, convert_coco_bbox
from sgtool.datasets.parsing import is_background_name, report_value_errors
from sgtool.errors import SgtoolError
from sgtool.io.image_resolver import normalize_separators
from sgtool.io.text_files import matches_json_head, read_json
from sgtool.structures.scene_graph import SceneGraph, SceneObject

logger = logging.getLogger("sgtool")

# A detection's key, before any key of the other formats that are a list of objects.
_RESULTS_PATTERN = (
    r'^\s*\[\s*\{(?s:(?!"(objects|relationships|data|annotations|result)").)*?'
    r'"(category_id|bbox|segmentation)"'
)


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: CocoBbox = None
    score: float | None = None
    iscrowd: int | bool | None = None
    file_name: str | None = None  # written by Ultralytics
    category_name: str | None = None  # written by SAHI


def is_coco_results(path: Path) -> bool:
    """Return whether `path` is a non-empty COCO results list."""
    return matches_json_head(path, _RESULTS_PATTERN)


def read_coco_results(path: Path, ids: CocoIds, use_category_names: bool) -> list[SceneGraph]:
    """Return one graph without relations per image that has a result.

    Args:
        path: A JSON list of results.
        ids: The names of the image ids and category ids.
        use_category_names: Whether a result's own `category_name` takes precedence over `ids`.

    Raises:
        SgtoolError: A result is invalid, or it cannot be determined whether the ids start at 0 or at 1.
    """
    results = read_json(path, list[_Result])
    unnamed_results = [result for result in results if not (use_category_names and result.category_name)]
    ids = _align_numbering(ids, unnamed_results, path)
    dataset_images = {str(image_id): image for image_id, image in ids.images.items()}
    result_images = {str(result.image_id): result.file_name for result in results if result.file_name}
    geometries: list[CocoGeometry] = []
    objects: defaultdict[str, list[SceneObject]] = defaultdict(list)
    with report_value_errors(path):
        for index, result in enumerate(results):
            image_id = str(result.image_id)
            file_name = result.file_name or result_images.get(image_id)
            image = _select_image(file_name, dataset_images.get(image_id)) or image_id
            image_objects = objects[image]
            if not (box := convert_coco_bbox(result.bbox, image)):
                geometries = geometries or read_json(path, list[CocoGeometry])
                box = geometries[index].compute_box()
            if box and not result.iscrowd:
                label = use_category_names and result.category_name
                label = label or get_class_name(result.category_id, ids, image)
                image_objects.append(SceneObject(label, box, result.score))
        graphs = [SceneGraph(image=image, objects=found, relations=[]) for image, found in objects.items()]
    kept_count = sum(len(graph.objects) for graph in graphs)
    if not kept_count and not any(result.bbox or result.iscrowd for result in results):
        raise SgtoolError(f'{path}: no result has a box; add "bbox": [left, top, width, height]')
    if skipped_count := len(results) - kept_count:
        logger.warning("%s: skipped results that are crowd regions or have no box: %d", path, skipped_count)
    return graphs


def _select_image(result_file_name: str | None, dataset_file_name: str | None) -> str | None:
    """Prefer the dataset's path, unless the result names another file: Ultralytics' ids are file stems."""
    if result_file_name and dataset_file_name:
        is_same_file = _get_stem(result_file_name) == _get_stem(dataset_file_name)
        return dataset_file_name if is_same_file else result_file_name
    return dataset_file_name or result_file_name


def _get_stem(file_name: str) -> str:
    return PurePosixPath(normalize_separators(file_name)).stem


def _is_written_by_ultralytics(result: _Result) -> bool:
    return result.file_name is not None and (
        _get_stem(result.file_name).lstrip("0") == str(result.image_id).lstrip("0")
    )


def _align_numbering(ids: CocoIds, results: list[_Result], path: Path) -> CocoIds:
    """Return `ids` in the numbering of `results`.

    A list of names starts at 0, but results start at 0 or at 1. Ultralytics starts at 1, except on COCO
    itself, where it writes COCO's ids.
    """
    used_ids = {result.category_id for result in results}
    first_name = ids.categories.get(0)
    if not used_ids or 0 in used_ids or first_name is None or is_background_name(first_name):
        return ids
    is_positional = ids.numbering is Numbering.POSITIONAL
    is_ultralytics = ids.numbering is not Numbering.EXPLICIT and _is_written_by_ultralytics(results[0])
    if is_ultralytics and is_positional and not is_coco80(ids):
        return CocoIds(ids.images, {class_id + 1: name for class_id, name in ids.categories.items()})
    # An id beyond the last name is reported with its image later.
    if used_ids <= ids.categories.keys() and (is_ultralytics or is_positional):
        coco_hint = ", or coco for COCO's ids" if is_coco80(ids) else ""
        raise SgtoolError(
            f"{path}: has no category_id 0, so its ids may start at 0 or at 1; give `class_names` a file "
            f'with each id before its name ("0: {first_name}" or "1: {first_name}"){coco_hint}'
        )
    return ids

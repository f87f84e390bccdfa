"""Label Studio's JSON export, and the pre-annotated tasks that it imports."""

import logging
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec

from sgtool.datasets.annotations import SINGLE_SPLIT, Annotations
from sgtool.datasets.formats import _label_studio_tasks
from sgtool.datasets.geometry import convert_center_to_box, enclose_points, try_read_image_size
from sgtool.datasets.interface import DatasetFormat, DatasetWriter
from sgtool.datasets.parsing import SPLIT_NAMES, list_files_by_name
from sgtool.errors import SgtoolError, format_names
from sgtool.io.image_resolver import IMAGE_SUBDIRECTORIES, ImageResolver
from sgtool.io.text_files import matches_json_head, read_json
from sgtool.structures.scene_graph import Box, Relation, SceneGraph, SceneObject

logger = logging.getLogger("sgtool")

# A task's key, before the key that would make it a list of native graphs.
_TASKS_PATTERN = r'^\s*\[\s*\{(?s:(?!"objects").)*?"(data"\s*:\s*\{|result"\s*:|annotator")'
_UPLOAD_PATH = re.compile(r"(?:^|/)upload/\d+/(?P<stored_name>(?:[0-9a-f]{8}-)?(?P<name>[^/]+))$")
_PIXEL_DECIMALS = 2
_NORMALIZED_DECIMALS = 6
_UNLABELLED_REGIONS = "regions without a label"
_UNLABELLED_RELATIONS = "relations without a predicate"

_Names = list[str | list[str]]  # a nested choice or a taxonomy entry is the path from its root


class _Value(msgspec.Struct, rename={"radius_x": "radiusX", "radius_y": "radiusY"}):
    """Coordinates are in percent. `x` and `y` are an ellipse's center or a rectangle's first corner."""

    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = None
    radius_y: float | None = None
    rotation: float | None = None  # degrees, clockwise about x and y
    points: list[tuple[float, float]] = []
    rectanglelabels: _Names = []
    polygonlabels: _Names = []
    ellipselabels: _Names = []
    labels: _Names = []
    choices: _Names = []
    taxonomy: _Names = []


class _Result(msgspec.Struct):
    """A relation, or part of a region: all results with the same id form one region."""

    type: str
    id: str | int | None = None
    value: _Value = msgspec.field(default_factory=_Value)
    original_width: int | None = None
    original_height: int | None = None
    from_id: str | int | None = None
    to_id: str | int | None = None
    direction: Literal["right", "left", "bi"] = "right"
    labels: list[str] | None = None


class _Annotation(msgspec.Struct):
    result: list[_Result] | None = None
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class _Task(msgspec.Struct):
    data: dict[str, Any]
    meta: dict[str, Any] | None = None
    annotations: list[_Annotation] | None = None  # absent only in a file to import
    predictions: list[_Annotation | int] = []


@dataclass
class _ImageTasks:
    """What all tasks with one image URL state."""

    annotations: list[_Annotation] = field(default_factory=list)
    digest: str | None = None


class _UrlMapper:
    """Maps the image URLs of an export to paths that start at the export's directory."""

    def __init__(self, urls: Iterable[str], image_directories: list[Path]) -> None:
        self._image_directories = image_directories
        self._root = image_directories[0]
        uploads = (_UPLOAD_PATH.search(unquote(url)) for url in urls)
        self._upload_counts = Counter(upload["name"] for upload in uploads if upload)

    def get_image_path(self, url: str) -> str:
        parts = urlsplit(url)
        if parts.path.endswith("/local-files/"):
            return self._find_local_file(parse_qs(parts.query).get("d", [""])[0].lstrip("/"))
        path = unquote(parts.path).lstrip("/") if parts.scheme or url.startswith("/data/") else url
        upload = _UPLOAD_PATH.search(path)
        return self._find_upload(upload["stored_name"], upload["name"]) if upload else path

    def _find_local_file(self, path: str) -> str:
        """`path` starts at the document root, which may be any ancestor of the export's directory."""
        if path.startswith("../"):  # marks an unauthorized file; see ImageResolver
            return path
        root = self._root.resolve()
        for document_root in (root, *root.parents):
            if (document_root / path).is_file():
                return Path(os.path.relpath(document_root / path, root)).as_posix()
        return path

    def _find_upload(self, stored_name: str, name: str) -> str:
        if self._upload_counts[name] > 1:  # only the random prefix distinguishes these
            return stored_name
        for files_by_name in self._files_by_upload_name:
            for files in (files_by_name.get(stored_name, []), files_by_name.get(name, [])):
                if len(files) == 1:
                    return files[0].relative_to(self._root).as_posix()
        return name

    @cached_property
    def _files_by_upload_name(self) -> list[dict[str, list[Path]]]:
        """Per directory, its files by the sanitized name that an upload would give them."""
        indexes: list[dict[str, list[Path]]] = []
        for directory in filter(Path.is_dir, self._image_directories):
            files_by_name: dict[str, list[Path]] = defaultdict(list)
            indexes.append(files_by_name)
            for file in directory.iterdir():
                files_by_name[re.sub(r"[^-\w.]", "", file.name.strip().replace(" ", "_"))].append(file)
        return indexes


def is_task_list(path: Path) -> bool:
    """Return whether `path` is a Label Studio export or a file of tasks to import."""
    return matches_json_head(path, _TASKS_PATTERN)


def find_splits(path: Path) -> dict[str, Path]:
    """Match one export, or the `SPLIT.json` exports of a directory."""
    if is_task_list(path):
        return {SINGLE_SPLIT: path}
    files = list_files_by_name(path, ".json")
    candidates = filter(None, (files.get(f"{name}.json") for name in (SINGLE_SPLIT, *SPLIT_NAMES)))
    return {file.stem: file for file in candidates if is_task_list(file)}


def read(file: Path, split: str) -> Annotations:
    """Read one graph per image, from its ground truth annotation or else its latest one."""
    tasks_by_url = _read_tasks(file)
    image_directories = [file.parent / name for name in IMAGE_SUBDIRECTORIES]
    url_mapper = _UrlMapper(tasks_by_url, image_directories)
    images = {url: url_mapper.get_image_path(url) for url in tasks_by_url}
    resolver = ImageResolver(image_directories, images=images.values())
    graphs, incomplete_images = [], []
    skipped = Counter[str]()
    for url, tasks in tasks_by_url.items():
        if not tasks.annotations:
            skipped["tasks that were skipped or not submitted"] += 1
            continue
        skipped["annotations superseded by a later one or the ground truth"] += len(tasks.annotations) - 1
        annotation = max(
            reversed(tasks.annotations),
            key=lambda annotation: (annotation.ground_truth, annotation.updated_at or ""),
        )
        graph, skipped_results = _build_graph(images[url], tasks.digest, annotation.result or [], resolver)
        graphs.append(graph)
        skipped += skipped_results
        if skipped_results.keys() & {_UNLABELLED_REGIONS, _UNLABELLED_RELATIONS}:
            incomplete_images.append(images[url])
    if incomplete_images:
        logger.warning(
            "%s: boxes or arrows without a label were left out in %s; label them and export again",
            file,
            format_names(incomplete_images, 3),
        )
    if not graphs:
        raise SgtoolError(
            f"{file}: none of its tasks is annotated; submit some in Label Studio and export again"
        )
    return Annotations(graphs, image_directories, skipped=skipped)


def _read_tasks(file: Path) -> dict[str, _ImageTasks]:
    if not matches_json_head(file, r'"(data|result)"\s*:'):
        raise SgtoolError(f"{file}: is a JSON-MIN export, which lacks the relations; export as JSON")
    tasks = read_json(file, list[_Task])
    is_export = any(task.annotations is not None for task in tasks)
    if not is_export:
        logger.info("%s was not exported from Label Studio, so its pre-annotations are read.", file)
    tasks_by_url: defaultdict[str, _ImageTasks] = defaultdict(_ImageTasks)
    for number, task in enumerate(tasks, 1):
        image_tasks = tasks_by_url[_get_image_url(task, f"{file}, task {number}")]
        image_tasks.annotations += [
            annotation
            for annotation in ((task.annotations or []) if is_export else task.predictions)
            if isinstance(annotation, _Annotation) and not annotation.was_cancelled
        ]
        if isinstance(digest := (task.meta or {}).get("digest"), str):
            image_tasks.digest = digest
    return tasks_by_url


def _get_image_url(task: _Task, location: str) -> str:
    if isinstance(url := task.data.get("image"), str):
        return url
    from sgtool.io.images import IMAGE_SUFFIXES  # imports NumPy and Pillow

    urls = [
        value
        for value in task.data.values()
        if isinstance(value, str) and IMAGE_SUFFIXES & set(re.findall(r"\.\w+(?=$|[?&])", value.lower()))
    ]
    if len(urls) != 1:
        raise SgtoolError(f'{location}: names no single image; give each task one, as "image" in its "data"')
    return urls[0]


def _build_graph(
    image: str, digest: str | None, results: list[_Result], resolver: ImageResolver
) -> tuple[SceneGraph, Counter[str]]:
    """Return the graph of one annotation, and counts of the results that it omits."""
    # A region that was saved before its image had loaded states 1 × 1. `image_rotation` is view-only.
    stated_sizes = ((result.original_width or 0, result.original_height or 0) for result in results)
    size = next((size for size in stated_sizes if min(size) > 1), None)
    width, height = size or try_read_image_size(resolver.find_file(image, digest)) or (1, 1)
    skipped = Counter[str]()
    objects = _build_objects(results, width, height, skipped)
    indices = {region_id: index for index, region_id in enumerate(objects)}
    graph = SceneGraph(
        image=image,
        width=width,
        height=height,
        digest=digest,
        objects=list(objects.values()),
        relations=_build_relations(results, indices, skipped),
    )
    return graph, skipped


def _build_objects(
    results: list[_Result], width: int, height: int, skipped: Counter[str]
) -> dict[object, SceneObject]:
    values_by_region = defaultdict(list)
    for index, result in enumerate(results):
        if result.type != "relation":
            values_by_region[(index,) if result.id is None else result.id].append(result.value)
    decimals = _NORMALIZED_DECIMALS if width == 1 else _PIXEL_DECIMALS
    objects: dict[object, SceneObject] = {}
    for region_id, values in values_by_region.items():
        box = next(filter(None, (_compute_box(value, width / 100, height / 100) for value in values)), None)
        labels = _get_leaf_names(
            value.rectanglelabels + value.polygonlabels + value.ellipselabels + value.labels
            for value in values
        )
        labels += _get_leaf_names(value.taxonomy for value in values)
        if not box:
            skipped["results that are no box, polygon or ellipse"] += 1
        elif not labels:
            skipped[_UNLABELLED_REGIONS] += 1
        else:
            label, *attributes = dict.fromkeys(labels + _get_leaf_names(value.choices for value in values))
            left, top, right, bottom = (round(side, decimals) for side in box)
            objects[region_id] = SceneObject(label, (left, top, right, bottom), attributes=tuple(attributes))
    return objects


def _get_leaf_names(name_lists: Iterable[_Names]) -> list[str]:
    return [name if isinstance(name, str) else name[-1] for names in name_lists for name in names if name]


def _build_relations(
    results: list[_Result], indices: dict[object, int], skipped: Counter[str]
) -> list[Relation]:
    relations = []
    for result in results:
        if result.type != "relation":
            continue
        if result.from_id not in indices or result.to_id not in indices:
            skipped["relations of a skipped region"] += 1
        elif not result.labels:
            skipped[_UNLABELLED_RELATIONS] += 1
        else:
            forward = indices[result.from_id], indices[result.to_id]
            pairs = {"right": [forward], "left": [forward[::-1]], "bi": [forward, forward[::-1]]}
            relations += [
                Relation(subject_index, predicate, object_index)
                for subject_index, object_index in pairs[result.direction]
                for predicate in result.labels
            ]
    return list(dict.fromkeys(relations))


def _compute_box(value: _Value, scale_x: float, scale_y: float) -> Box | None:
    """Return the axis-aligned bounds of a shape. It is scaled first, because it rotates in pixel space."""
    if value.points:
        return enclose_points([x * scale_x for x, _ in value.points], [y * scale_y for _, y in value.points])
    if value.x is None or value.y is None:
        return None
    x, y, degrees = value.x * scale_x, value.y * scale_y, value.rotation or 0
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    if value.radius_x is not None and value.radius_y is not None:
        radius_x, radius_y = value.radius_x * scale_x, value.radius_y * scale_y
        half_width, half_height = (
            math.hypot(radius_x * cos, radius_y * sin),
            math.hypot(radius_x * sin, radius_y * cos),
        )
        return convert_center_to_box(x, y, 2 * half_width, 2 * half_height)
    if value.width is None or value.height is None:
        return None
    width, height = value.width * scale_x, value.height * scale_y
    center_x, center_y = x + (width * cos - height * sin) / 2, y + (width * sin + height * cos) / 2
    return convert_center_to_box(center_x, center_y, width, height, degrees)


FORMAT = DatasetFormat(
    name="Label Studio",
    find_splits=find_splits,
    read=read,
    detection_order=40,
    writer=DatasetWriter(
        name="label-studio",
        suffix=".json",
        write=_label_studio_tasks.write,
        list_companion_files=_label_studio_tasks.list_companion_files,
        validate=_label_studio_tasks.validate,
        records_digests=True,
    ),
)

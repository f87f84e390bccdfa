"""Scene-Graph-Benchmark's `custom_prediction.json`, with the names in `custom_data_info.json` beside it.

Its boxes are in pixels of the resized network input, and neither file states that size.
"""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from sgtool.datasets.geometry import try_read_image_size
from sgtool.datasets.parsing import look_up_id, report_value_errors, require_sibling_file
from sgtool.errors import format_names
from sgtool.io.image_resolver import IMAGE_SUBDIRECTORIES, ImageIndex, ImageResolver
from sgtool.io.text_files import decode_json, matches_json_head, read_json
from sgtool.structures.scene_graph import Box, Relation, SceneGraph, SceneObject

logger = logging.getLogger("sgtool")

# The input size in the benchmark's configs and notebook.
_MIN_SIZE_TEST = 600
_MAX_SIZE_TEST = 1000

# EXIF orientations, by the operations that display the stored pixels, in this order.
_UPRIGHT = 1
_TRANSPOSED = (5, 6, 7, 8)
_FLIPPED_HORIZONTALLY = (2, 3, 6, 7)
_FLIPPED_VERTICALLY = (3, 4, 7, 8)


class _DataInfo(msgspec.Struct):
    idx_to_files: list[str]
    ind_to_classes: list[str]
    ind_to_predicates: list[str]


class _Prediction(msgspec.Struct):
    bbox: list[Box]
    bbox_labels: list[int]
    bbox_scores: list[float]
    rel_pairs: list[tuple[int, int]]
    rel_labels: list[int]
    rel_scores: list[float]

    def __post_init__(self) -> None:
        box_count = len(self.bbox)
        if not (
            box_count == len(self.bbox_labels) == len(self.bbox_scores)
            and len(self.rel_pairs) == len(self.rel_labels) == len(self.rel_scores)
        ):
            raise ValueError("its lists differ in length; give each box and each pair a label and a score")
        if not all(0 <= index < box_count for pair in self.rel_pairs for index in pair):
            raise ValueError(f"rel_pairs refers to a box beyond its {box_count}; index them from 0")


def is_benchmark_predictions(path: Path) -> bool:
    """Return whether `path` has the structure of `custom_prediction.json`."""
    return matches_json_head(path, r'^\s*\{\s*"\d+"\s*:\s*\{\s*"(bbox|rel_)')


def read_benchmark_predictions(file: Path, sized_graphs: Iterable[SceneGraph] = ()) -> Iterator[SceneGraph]:
    """Yield one graph per image, with boxes in pixels of the displayed image.

    Args:
        file: The path of `custom_prediction.json`.
        sized_graphs: Graphs that supply the size of an image whose file is absent. Without either, the boxes
            stay unscaled and a warning is logged.
    """
    info = read_json(require_sibling_file(file, "custom_data_info.json"), _DataInfo)
    images = {str(index): image for index, image in enumerate(info.idx_to_files)}
    labels, predicates = dict(enumerate(info.ind_to_classes)), dict(enumerate(info.ind_to_predicates))
    directories = [file.parent / name for name in IMAGE_SUBDIRECTORIES]
    resolver = ImageResolver(directories, images=info.idx_to_files)
    size_index = ImageIndex(sized_graphs)
    unscaled_images = []
    for key, text in read_json(file, dict[str, msgspec.Raw]).items():
        prediction = decode_json(text, _Prediction, f"{file}, image {key!r}")
        with report_value_errors(file):
            image = look_up_id(images, key, "idx_to_files entry", key)
            size, orientation = _find_size_and_orientation(image, resolver, size_index)
            if size:
                prediction.bbox = _scale_boxes(prediction.bbox, size, orientation, image)
            else:
                unscaled_images.append(image)
            graph = _build_graph(image, prediction, labels, predicates)
        graph.width, graph.height = size or (None, None)
        yield graph
    if unscaled_images:
        logger.warning(
            "%s: the boxes of %s stay at a short side of %d, as the image is absent; put it beside the file",
            file,
            format_names(unscaled_images, 1),
            _MIN_SIZE_TEST,
        )


def _build_graph(
    image: str, prediction: _Prediction, labels: dict[int, str], predicates: dict[int, str]
) -> SceneGraph:
    object_scores = prediction.bbox_scores
    objects = [
        SceneObject(look_up_id(labels, class_id, "class", image), box, score)
        for class_id, box, score in zip(prediction.bbox_labels, prediction.bbox, object_scores, strict=True)
    ]
    relations = []
    for (subject_index, object_index), predicate_id, score in zip(
        prediction.rel_pairs, prediction.rel_labels, prediction.rel_scores, strict=True
    ):
        predicate = look_up_id(predicates, predicate_id, "predicate", image)
        # The file is sorted by the predicate score, but the benchmark's evaluation ranks by this product.
        triplet_score = object_scores[subject_index] * score * object_scores[object_index]
        relations.append(Relation(subject_index, predicate, object_index, triplet_score))
    relations.sort(key=lambda relation: -(relation.score or 0))
    return SceneGraph(image=image, objects=objects, relations=relations)


def _find_size_and_orientation(
    image: str, resolver: ImageResolver, size_index: ImageIndex
) -> tuple[tuple[int, int] | None, int]:
    path = resolver.find_file(image)
    if path and (size := try_read_image_size(path)):
        from sgtool.io.images import read_image_orientation  # imports NumPy and Pillow

        return size, read_image_orientation(path)
    graph = size_index.find_by_name(image)
    return (graph.width, graph.height) if graph and graph.width and graph.height else None, _UPRIGHT


def _scale_boxes(boxes: list[Box], size: tuple[int, int], orientation: int, image: str) -> list[Box]:
    """Map boxes to the displayed image. The benchmark ignores EXIF, and its boxes include the last pixel."""
    width, height = size
    stored_width, stored_height = (height, width) if orientation in _TRANSPOSED else size
    short_side, long_side = sorted(size)
    input_short_side = _MIN_SIZE_TEST
    if long_side / short_side * _MIN_SIZE_TEST > _MAX_SIZE_TEST:
        input_short_side = round(_MAX_SIZE_TEST * short_side / long_side)
    input_width = int(input_short_side * stored_width / short_side)
    input_height = int(input_short_side * stored_height / short_side)
    if any(right > input_width + 1 or bottom > input_height + 1 for _, _, right, bottom in boxes):
        raise ValueError(
            f"image {image!r}: its boxes lie outside {input_width} × {input_height}, the network input size; "
            f"check the image, and predict with INPUT.MIN_SIZE_TEST {_MIN_SIZE_TEST} "
            f"and INPUT.MAX_SIZE_TEST {_MAX_SIZE_TEST}"
        )
    scale_x, scale_y = stored_width / input_width, stored_height / input_height
    scaled_boxes = []
    for left, top, right, bottom in boxes:
        left, top, right, bottom = left * scale_x, top * scale_y, right * scale_x + 1, bottom * scale_y + 1
        if orientation in _TRANSPOSED:
            left, top, right, bottom = top, left, bottom, right
        if orientation in _FLIPPED_HORIZONTALLY:
            left, right = width - right, width - left
        if orientation in _FLIPPED_VERTICALLY:
            top, bottom = height - bottom, height - top
        scaled_boxes.append((left, top, right, bottom))
    return scaled_boxes

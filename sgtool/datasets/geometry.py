"""Box conversions and image sizes for single graphs. Nothing here imports NumPy.

Every returned box is (left, top, right, bottom), in the unit of the arguments.
"""

import math
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from sgtool.errors import SgtoolError
from sgtool.structures.scene_graph import Box, SceneGraph

COORDINATE_DECIMALS = 9  # removes the rounding error of a floating-point sum

_MAX_EXTENT_RATIO = 1.5  # how far a detector's box may extend, as a multiple of the image size
_MAX_LOG_ASPECT_RATIO_ERROR = 0.1


def convert_xywh_to_box(left: float, top: float, width: float, height: float) -> Box:
    """Convert a corner and a size. A side is negative if the box was drawn leftwards or upwards."""
    right, bottom = round(left + width, COORDINATE_DECIMALS), round(top + height, COORDINATE_DECIMALS)
    if right < left:
        left, right = right, left
    if bottom < top:
        top, bottom = bottom, top
    return left, top, right, bottom


def convert_center_to_box(x: float, y: float, width: float, height: float, degrees: float = 0) -> Box:
    """Return the axis-aligned bounds of a rectangle that is rotated by `degrees` about its center."""
    if degrees:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        width, height = abs(width * cos) + abs(height * sin), abs(width * sin) + abs(height * cos)
    half_width, half_height = abs(width) / 2, abs(height) / 2
    return x - half_width, y - half_height, x + half_width, y + half_height


def enclose_points(xs: Sequence[float], ys: Sequence[float]) -> Box:
    """Return the smallest box that contains the points."""
    return min(xs), min(ys), max(xs), max(ys)


def resize_graph(graph: SceneGraph, width: int, height: int) -> SceneGraph:
    """Return a copy of `graph` scaled to `width` × `height`. A graph without a size has boxes in 0..1."""
    scale_x, scale_y = width / (graph.width or 1), height / (graph.height or 1)
    objects = []
    for scene_object in graph.objects:
        if scene_object.box:
            left, top, right, bottom = scene_object.box
            box = (left * scale_x, top * scale_y, right * scale_x, bottom * scale_y)
            scene_object = replace(scene_object, box=box)
        objects.append(scene_object)
    return replace(graph, width=width, height=height, objects=objects)


def get_box_extent(graph: SceneGraph) -> tuple[int, int]:
    """Return the smallest integer width and height, at least 1, that contain the boxes of `graph`."""
    right, bottom = _get_max_corner(graph) or (1, 1)
    return max(math.ceil(right), 1), max(math.ceil(bottom), 1)


def try_read_image_size(path: Path | None) -> tuple[int, int] | None:
    """Return the displayed width and height of an image file, or None if it is absent or unreadable."""
    if path is None:
        return None
    from sgtool.io.images import read_image_size  # imports NumPy and Pillow

    try:
        return read_image_size(path)
    except SgtoolError:  # whoever needs the pixels reports it
        return None


def describe_size_mismatch(graph: SceneGraph, image_size: tuple[int, int] | None) -> str | None:
    """Check that the boxes, the stated size and the image size of a graph are consistent.

    Args:
        graph: A graph with a size.
        image_size: The displayed width and height of its image, if known.

    Returns:
        The cause and the remedy of an inconsistency, or None.
    """
    width, height = graph.width or 1, graph.height or 1
    max_corner = _get_max_corner(graph)
    if max_corner and max(max_corner) <= _MAX_EXTENT_RATIO < min(width, height) / 2:
        return 'its boxes lie in 0..1; give pixels, or add "width": 1, "height": 1'
    if image_size and (width, height) not in ((1, 1), image_size):
        image_width, image_height = image_size
        aspect_ratio_error = abs(math.log(width / height * image_height / image_width))
        if aspect_ratio_error > _MAX_LOG_ASPECT_RATIO_ERROR or (height, width) == image_size:
            return (
                f"it states {width} × {height}, but the image is {image_width} × {image_height}; "
                "give the boxes and size of the image as displayed"
            )
    right, bottom = max_corner or (0, 0)
    if right > _MAX_EXTENT_RATIO * width or bottom > _MAX_EXTENT_RATIO * height:
        return (
            f"its boxes reach {math.ceil(right)} × {math.ceil(bottom)}, far outside {width} × {height}; "
            'add the "width" and "height" that they refer to'
        )
    return None


def _get_max_corner(graph: SceneGraph) -> tuple[float, float] | None:
    boxes = [scene_object.box for scene_object in graph.objects if scene_object.box]
    return (max(box[2] for box in boxes), max(box[3] for box in boxes)) if boxes else None

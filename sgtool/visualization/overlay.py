"""An image with its bounding boxes and their labels, each in the color of the object's node."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from sgtool.structures.boxes import compute_area, compute_intersection
from sgtool.structures.marks import MissedObject
from sgtool.structures.scene_graph import Box, SceneGraph, get_related_indices
from sgtool.visualization.dot import escape_label
from sgtool.visualization.image_loader import EmbeddedImage
from sgtool.visualization.labels import format_object_names
from sgtool.visualization.layout import Drawing, Size, measure_nodes
from sgtool.visualization.style import BOX_LABEL_FILL_OPACITY, blend_with_white, get_object_colors

_MAX_BOX_LABELS = 60  # more would hide the image
_MAX_LABEL_LENGTH = 30  # characters
_INTERSECTION_TOLERANCE = 1e-6  # adjacent labels intersect by a rounding error


def draw_overlay(graph: SceneGraph, image: EmbeddedImage, image_path: Path, height: float) -> Drawing:
    """Draw the graph's boxes over `image`.

    Args:
        graph: Supplies the boxes.
        image: The graph's image.
        image_path: A temporary file that receives the JPEG. It must exist until Graphviz renders the result.
        height: The height of the result, in points.
    """
    image_path.write_bytes(image.jpeg)
    drawing, frame = Drawing(), Size(height * image.aspect_ratio, height)
    image_node = {"label": "", "shape": "none", "image": image_path.as_posix(), "imagescale": "both"}
    drawing.add_node(image_node, 0, 0, frame)

    boxes = {  # in points
        index: np.multiply(normalize_box(scene_object.box, image.width, image.height), (*frame, *frame))
        for index, scene_object in enumerate(graph.objects)
        if scene_object.box
    }
    names, colors = format_object_names(graph), get_object_colors(graph)
    for index in sorted(boxes, key=lambda index: -compute_area(boxes[index])):
        left, top, right, bottom = boxes[index]
        line_style = "dashed" if isinstance(graph.objects[index], MissedObject) else "solid"
        outline = {"label": "", "color": colors[index], "penwidth": "2", "style": line_style}
        drawing.add_node(outline, left, top, Size(right - left, bottom - top))

    labeled_indices = select_labeled_objects(graph)
    labels = [
        {
            "label": f"<<B>{escape_label(names[index][:_MAX_LABEL_LENGTH])}</B>>",
            "fontsize": "11",
            "style": "filled",
            "color": colors[index],
            "fillcolor": blend_with_white(colors[index], BOX_LABEL_FILL_OPACITY),
            "margin": "0.05,0.02",
        }
        for index in labeled_indices
    ]
    sizes = measure_nodes(labels)
    positions = compute_label_positions([boxes[index] for index in labeled_indices], sizes, frame)
    for label, size, position in zip(labels, sizes, positions, strict=True):
        if position:
            drawing.add_node(label, *position, size)
    return drawing


def normalize_box(box: Box, width: float, height: float) -> list[float]:
    """Divide `box` by the image size and clip it to [0, 1]."""
    return [min(max(value / side, 0), 1) for value, side in zip(box, (width, height) * 2, strict=True)]


def select_labeled_objects(graph: SceneGraph) -> list[int]:
    """Return the indices of the boxes that get a label, by priority: related objects, then small ones."""
    related_indices = get_related_indices(graph.relations)
    areas = {
        index: compute_area(np.array(scene_object.box))
        for index, scene_object in enumerate(graph.objects)
        if scene_object.box
    }
    return sorted(areas, key=lambda index: (index not in related_indices, areas[index]))[:_MAX_BOX_LABELS]


def compute_label_positions(
    boxes: Iterable[np.ndarray], sizes: Iterable[tuple[float, float]], frame_size: tuple[float, float]
) -> Iterator[tuple[float, float] | None]:
    """Position labels greedily at the edges of their boxes. `positionBoxLabels` in card.js mirrors this.

    Args:
        boxes: One box [4] per label, by priority.
        sizes: The (width, height) of each label, in the unit of the boxes.
        frame_size: The (width, height) of the image, which contains every label.

    Yields:
        The top left corner of each label, or None if every candidate overlaps an earlier label.
    """
    occupied = np.zeros((0, 4))
    for (left, top, right, bottom), (width, height) in zip(boxes, sizes, strict=True):
        x_values = (left, right - width, right, left - width)
        y_values = (top - height, top, bottom, bottom - height, *np.arange(top + height, bottom, height))
        corners = np.array([(x, y) for x in x_values for y in y_values])  # [candidates, 2], best first
        corners = np.maximum(np.minimum(corners, np.subtract(frame_size, (width, height))), 0)
        candidates = np.hstack([corners, np.add(corners, (width, height))])  # [candidates, 4]
        is_free = (compute_intersection(candidates[:, None], occupied) < _INTERSECTION_TOLERANCE).all(axis=1)
        best = candidates[is_free][:1]  # [0 or 1, 4]
        occupied = np.vstack([occupied, best])
        yield (best[0, 0], best[0, 1]) if len(best) else None

"""A video with its graphs drawn on every frame.

Pillow draws the frames, because Graphviz would take longer per frame than the detector.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sgtool.errors import ErrorHandler, SgtoolError, raise_error
from sgtool.io.image_resolver import ImageResolver
from sgtool.io.video import sample_frames, write_video
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import check_output_path
from sgtool.utils.terminal import escape_control_characters
from sgtool.visualization.labels import format_object_names
from sgtool.visualization.output_paths import NAME_PLACEHOLDER, is_output_pattern
from sgtool.visualization.overlay import compute_label_positions, normalize_box, select_labeled_objects
from sgtool.visualization.style import BOX_LABEL_FILL_OPACITY, TEXT_COLOR, blend_with_white, get_object_colors

_Frame = tuple[float, Image.Image]  # the timestamp in seconds, and the pixels

_ALL_FRAMES_FPS = 1000  # a sampling rate that skips no frame
# The last graph stays for one sampling interval, plus a tolerance; in intervals from the previous graph.
_MAX_PROGRESS = 2.1
_FONT_PATH = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
_MIN_FONT_SIZE = 11  # pixels
_IMAGE_SIDE_PER_FONT_SIZE = 55
_FONT_SIZE_PER_LINE_WIDTH = 5
_ARROWHEAD_HALF_ANGLE = 0.4  # radians
_LABEL_PADDING_X, _LABEL_PADDING_Y = 4, 3  # pixels
_MAX_LABEL_LENGTH = 40  # characters


def write_annotated_video(
    graphs: Iterable[SceneGraph],
    path: Path,
    resolver: ImageResolver | None = None,
    on_error: ErrorHandler = raise_error,
) -> None:
    """Draw the graphs of one video on its frames, and encode the result.

    Args:
        graphs: Graphs with `time` and `digest`, in order of time.
        path: The output file.
        resolver: Finds the video. By default, relative paths start in the working directory.
        on_error: Receives a decoding error. If it returns, the output ends at the last decoded frame.

    Raises:
        SgtoolError: The graphs are not those of one video in order of time, or the video is not found.
    """
    if is_output_pattern(path):
        raise SgtoolError(f"{path}: is drawn on one video; name it without {NAME_PLACEHOLDER}")
    graphs = iter(graphs)
    first_graph = next(graphs, None)
    if not (first_graph and first_graph.time is not None and first_graph.digest):
        raise SgtoolError(f"{path}: needs the graphs that `detect` made of a video; or write .html or .png")
    video_path = (resolver or ImageResolver()).find_authorized_file(first_graph.image, first_graph.digest)
    if not video_path:
        raise SgtoolError(
            f"{first_graph.image}: is missing or has changed; name the video's directory with `photo_folders`"
        )
    check_output_path(path, [video_path], overwrite=True)
    write_video(_annotate_frames(_read_frames(video_path, on_error), first_graph, graphs, path), path)


def _read_frames(video_path: Path, on_error: ErrorHandler) -> Iterator[_Frame]:
    try:
        for time, frame in sample_frames(video_path, _ALL_FRAMES_FPS):
            yield time, frame.pixels
    except SgtoolError as error:
        on_error(error)


def _annotate_frames(
    frames: Iterable[_Frame], first_graph: SceneGraph, later_graphs: Iterator[SceneGraph], path: Path
) -> Iterator[_Frame]:
    """Draw on each frame the graph that is nearest in time. Errors name `path`."""
    previous_graph = next_graph = first_graph
    for time, image in frames:
        while (next_graph.time or 0) <= time and (graph := next(later_graphs, None)):
            if graph.digest != next_graph.digest:
                raise SgtoolError(f"{path}: is drawn on one video; select it with `image`")
            if (graph.time or 0) < (next_graph.time or 0):
                raise SgtoolError(f"{path}: needs its graphs in the order of time; or write .html")
            previous_graph, next_graph = next_graph, graph
        start_time, end_time = previous_graph.time or 0, next_graph.time or 0
        progress = (time - start_time) / (end_time - start_time) if end_time > start_time else 0
        if start_time <= time and progress < 0.5:
            _draw_graph(image, previous_graph, next_graph, progress)
        elif 0.5 <= progress < _MAX_PROGRESS:
            _draw_graph(image, next_graph, previous_graph, max(1 - progress, 0))
        yield time, image


def _draw_graph(image: Image.Image, graph: SceneGraph, neighbor: SceneGraph, weight: float) -> None:
    """Draw `graph` in place, with its boxes interpolated by `weight` toward those of `neighbor`."""
    boxes = _interpolate_boxes(graph, neighbor, weight, image.size)
    names, colors = format_object_names(graph), get_object_colors(graph)
    font_size = max(_MIN_FONT_SIZE, max(image.size) // _IMAGE_SIDE_PER_FONT_SIZE)
    canvas = ImageDraw.Draw(image)
    for index, box in boxes.items():
        canvas.rectangle(box.tolist(), outline=colors[index], width=font_size // _FONT_SIZE_PER_LINE_WIDTH)

    anchors, labels = [], []
    for index in select_labeled_objects(graph):
        fill_color = blend_with_white(colors[index], BOX_LABEL_FILL_OPACITY)
        anchors.append(boxes[index])
        labels.append(_render_label(names[index], TEXT_COLOR, fill_color, colors[index], font_size))
    for relation in graph.relations:
        if relation.subject in boxes and relation.object in boxes:
            color = colors[relation.subject]
            midpoint = _draw_arrow(canvas, boxes[relation.subject], boxes[relation.object], color, font_size)
            anchors.append(np.tile(midpoint, 2))  # a box of zero size
            text = f"{relation.predicate} {graph.objects[relation.object].label}"
            labels.append(_render_label(text, "white", TEXT_COLOR, color, font_size))
    positions = compute_label_positions(anchors, [label.size for label in labels], image.size)
    for label, position in zip(labels, positions, strict=True):
        if position:
            image.paste(label, (round(position[0]), round(position[1])))


def _interpolate_boxes(
    graph: SceneGraph, neighbor: SceneGraph, weight: float, image_size: tuple[int, int]
) -> dict[int, np.ndarray]:
    """Return boxes [4] in frame pixels by object index. A box whose track is not in `neighbor` is static."""
    boxes_by_track = {scene_object.id: scene_object.box for scene_object in neighbor.objects}
    boxes_by_track.pop(None, None)
    graph_size = graph.width or image_size[0], graph.height or image_size[1]
    boxes = {}
    for index, scene_object in enumerate(graph.objects):
        if scene_object.box:
            neighbor_box = boxes_by_track.get(scene_object.id) or scene_object.box
            endpoints = [
                normalize_box(box, *graph_size) for box in (scene_object.box, neighbor_box)
            ]  # [2, 4]
            boxes[index] = np.dot([1 - weight, weight], endpoints) * (*image_size, *image_size)
    return boxes


def _draw_arrow(
    canvas: ImageDraw.ImageDraw, subject_box: np.ndarray, object_box: np.ndarray, color: str, font_size: int
) -> np.ndarray:
    """Draw an arrow between two boxes [4], and return its midpoint [2].

    It ends at the nearest point of the object's long axis, since the center of a floor may be far away.
    """
    tail = (subject_box[:2] + subject_box[2:]) / 2
    inset = min(object_box[2:] - object_box[:2]) / 2
    head = tail.clip(object_box[:2] + inset, object_box[2:] - inset)
    x_offset, y_offset = tail - head
    angles = math.atan2(y_offset, x_offset) + np.array([-_ARROWHEAD_HALF_ANGLE, _ARROWHEAD_HALF_ANGLE])
    corners = head + font_size * np.column_stack([np.cos(angles), np.sin(angles)])  # [2, 2]
    canvas.line([*tail, *head], color, font_size // _FONT_SIZE_PER_LINE_WIDTH)
    canvas.polygon([*head, *corners.flat], color)
    return (tail + head) / 2


@lru_cache(maxsize=256)
def _render_label(
    text: str, text_color: str, fill_color: str, border_color: str, font_size: int
) -> Image.Image:
    text = escape_control_characters(text)[:_MAX_LABEL_LENGTH]
    font = ImageFont.truetype(_FONT_PATH, font_size)
    size = math.ceil(font.getlength(text)) + 2 * _LABEL_PADDING_X, font_size + 2 * _LABEL_PADDING_Y
    label = Image.new("RGB", size, fill_color)
    canvas = ImageDraw.Draw(label)
    canvas.rectangle((0, 0, label.width - 1, label.height - 1), outline=border_color)
    canvas.text((_LABEL_PADDING_X, label.height / 2), text, text_color, font, anchor="lm")
    return label

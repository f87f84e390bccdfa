"""Cropping of an image to the boxes of its graph."""

import math
from os import PathLike
from pathlib import Path

from PIL import Image

from sgtool.errors import SgtoolError
from sgtool.io.image_resolver import ImageResolver
from sgtool.io.images import DecodedImage, ImageSource
from sgtool.structures.adapters import list_boxes
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import StrPath
from sgtool.visualization.image_loader import ImageLoader


def crop_objects(
    graph: SceneGraph, source: StrPath | ImageSource | None, padding: float
) -> list[Image.Image]:
    """Implement `SceneGraph.crop_objects`."""
    if not 0 <= padding < math.inf:
        raise SgtoolError(f"padding={padding} is out of range; give a fraction of 0 or more")
    if not (boxes := list_boxes(graph)):
        return []
    loader = ImageLoader(ImageResolver())
    if source is None:
        image = _find_own_image(graph, loader)
    else:
        image = loader.decode_image(graph, Path(source) if isinstance(source, str | PathLike) else source)

    width, height = image.pixels.size
    x_scale, y_scale = width / (graph.width or image.width), height / (graph.height or image.height)
    crops = []
    for left, top, right, bottom in boxes:
        x_start, x_stop = _compute_pixel_range(left * x_scale, right * x_scale, padding, width)
        y_start, y_stop = _compute_pixel_range(top * y_scale, bottom * y_scale, padding, height)
        crops.append(image.pixels.crop((x_start, y_start, x_stop, y_stop)))
    return crops


def _find_own_image(graph: SceneGraph, loader: ImageLoader) -> DecodedImage:
    try:
        if image := loader.find_image(graph):
            return image
        cause = f"{graph.image or 'the image'}: is not found"
    except SgtoolError as error:
        cause, _, _ = str(error).partition("; ")  # the loader's remedies are options of drawings
    raise SgtoolError(f"{cause}; pass the image or its path to crop_objects")


def _compute_pixel_range(start: float, stop: float, padding: float, size: int) -> tuple[int, int]:
    """Pad and round an interval, and clip it to at least one pixel of [0, `size`)."""
    margin = padding * (stop - start)
    first_pixel = min(max(round(start - margin), 0), size - 1)
    return first_pixel, min(max(round(stop + margin), first_pixel + 1), size)

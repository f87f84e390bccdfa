"""Loading of the images and video frames that drawings embed."""

import logging
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sgtool.datasets.geometry import describe_size_mismatch
from sgtool.errors import SgtoolError, format_names
from sgtool.io.image_resolver import ImageResolver
from sgtool.io.images import DecodedImage, ImageSource, read_image
from sgtool.io.video import FrameReader, is_video
from sgtool.structures.scene_graph import SceneGraph

_MAX_LOGGED_ERRORS = 5

logger = logging.getLogger("sgtool")


class JpegSettings(NamedTuple):
    max_side: int  # pixels
    quality: int


class EmbeddedImage(NamedTuple):
    """A downscaled image without metadata.

    Attributes:
        jpeg: The encoded pixels.
        width: The width of the coordinate frame of the graph's boxes.
        height: The height of that frame.
        aspect_ratio: The displayed width divided by the displayed height.
    """

    jpeg: bytes
    width: float
    height: float
    aspect_ratio: float


class ImageLoader:
    """Load the images that `resolver` authorizes, and record why others could not be loaded.

    Args:
        resolver: Maps a graph to its file.
        enabled: If false, no image is loaded and no failure is recorded.
    """

    def __init__(self, resolver: ImageResolver, enabled: bool = True) -> None:
        self._resolver = resolver
        self._enabled = enabled
        self._frame_reader = FrameReader()
        self._missing_images: list[str] = []
        self._errors_by_image: dict[str, str] = {}

    def load_image(self, graph: SceneGraph, settings: JpegSettings) -> EmbeddedImage | None:
        """Return the graph's image, or None if it is missing, damaged, unauthorized or of another size."""
        if not (self._enabled and graph.image):
            return None
        try:
            image = self.find_image(graph, settings.max_side)
        except SgtoolError as error:
            self._errors_by_image[graph.image] = str(error)
            return None
        if not image:
            self._missing_images.append(graph.image)
            return None
        scale = min(1, settings.max_side / max(image.pixels.size))
        width, height = (max(1, round(side * scale)) for side in image.pixels.size)
        buffer = BytesIO()
        image.pixels.resize((width, height), reducing_gap=2).save(buffer, "JPEG", quality=settings.quality)
        frame_size = graph.width or image.width, graph.height or image.height
        return EmbeddedImage(buffer.getvalue(), *frame_size, aspect_ratio=image.width / image.height)

    def describe_failure(self, graph: SceneGraph) -> str:
        """Explain to a page's reader why `load_image` returned None, without naming any path."""
        if not (self._enabled and graph.image):
            return ""
        if graph.image in self._errors_by_image:
            return "The photo is left out: its file is damaged, or is not known to be this graph's own."
        return "The photo was not found when this page was made. Name its directory with --photos."

    def log_failures(self) -> None:
        """Log the missing images in one line, and the first few errors in one line each."""
        if self._missing_images:
            names = format_names(list(dict.fromkeys(self._missing_images)), 1, str)
            logger.info("drawn without a photo: %s; name the image directory with `photo_folders`", names)
        for error in islice(self._errors_by_image.values(), _MAX_LOGGED_ERRORS):
            logger.warning("drawn without a photo: %s", error)
        if (remaining_count := len(self._errors_by_image) - _MAX_LOGGED_ERRORS) > 0:
            logger.warning("drawn without a photo: %d more", remaining_count)

    def find_image(self, graph: SceneGraph, min_side: int | None = None) -> DecodedImage | None:
        """Decode the first valid file that matches the graph's `image`, or return None if none matches.

        `min_side` permits downscaling, as in `read_image`.

        Raises:
            SgtoolError: Each matching file is damaged or unauthorized, or has another size or digest.
        """
        errors = []
        for path in self._resolver.iter_files(graph.image, graph.digest):
            try:
                self._check_authorized(graph, path)
                return self.decode_image(graph, path, min_side)
            except SgtoolError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        if graph.digest and (same_name_path := self._resolver.find_file(graph.image)):
            raise SgtoolError(
                f"{same_name_path}: is not the file that the graph was made from; "
                "name that file's directory with `photo_folders`, or remove the graph's \"digest\""
            )
        return None

    def decode_image(
        self, graph: SceneGraph, source: ImageSource, min_side: int | None = None
    ) -> DecodedImage:
        """Decode `source`, or its frame at the graph's `time` if it is the path of a video.

        Raises:
            SgtoolError: The source is damaged, or its size does not fit the graph.
        """
        if isinstance(source, Path) and is_video(source.name):
            image = self._frame_reader.read_frame(source, graph.time or 0)
            if graph.height == image.height:  # the graph's width may lack the pixel aspect ratio
                return image
        else:
            image = read_image(source, min_side)
        sized_graph = replace(graph, width=graph.width or image.width, height=graph.height or image.height)
        if mismatch := describe_size_mismatch(sized_graph, (image.width, image.height)):
            name = source if isinstance(source, Path) else "the image"
            raise SgtoolError(f"{name}: does not fit its graph: {mismatch}")
        return image

    def _check_authorized(self, graph: SceneGraph, path: Path) -> None:
        if not self._resolver.is_authorized(path, graph.image, graph.digest):
            raise SgtoolError(
                f"{path}: lies outside the graph file's directory, and no digest confirms it; "
                "if it is the graph's image, name its directory with `photo_folders`"
            )

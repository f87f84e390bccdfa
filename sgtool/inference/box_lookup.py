"""Assignment of the user's own boxes to the images and frames of a run."""

import logging
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from sgtool.errors import SgtoolError, format_value
from sgtool.io.image_resolver import ImageIndex
from sgtool.io.video import is_video
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import compute_digest

logger = logging.getLogger("sgtool")


def create_empty_graph(image: str | None, time: float | None = None) -> SceneGraph:
    """Return a graph that only names an image or a frame."""
    return SceneGraph(image=image, time=time, objects=[], relations=[])


class BoxLookup:
    """Finds the input boxes of each source file.

    Args:
        graphs: The content of the boxes file. If it is empty, no image has any objects.
        path: The boxes file or directory. Image paths in it are relative to its parent.
        iter_files: Lists the run's source files. It is called more than once.

    Raises:
        SgtoolError: `graphs` belong to none of the files.
    """

    def __init__(self, graphs: list[SceneGraph], path: Path, iter_files: Callable[[], Iterator[str]]) -> None:
        self._path, self._is_empty = path, not graphs
        if len(graphs) == 1 and graphs[0].image is None and len(files := list(islice(iter_files(), 2))) == 1:
            graphs = [replace(graphs[0], image=files[0], digest=graphs[0].digest or compute_digest(files[0]))]
        self._box_index = ImageIndex(graphs, path, [path.parent])
        files = [file for file in iter_files() if is_video(file) or self._box_index.has_name(file)]
        self._file_index = ImageIndex(map(create_empty_graph, files))
        if graphs and not any(is_video(file) or self._find_match(file) is not None for file in files):
            if files:
                self._check_same_image(files[0])
            raise SgtoolError(
                f"{path}: names none of these images (its first is {format_value(graphs[0].image)}); "
                'give each graph its file\'s name as "image"'
            )

    def find_boxes(self, file: str, time: float | None) -> SceneGraph:
        """Return the boxes of an image, or of the frame at `time` seconds; an empty graph if there are none.

        Raises:
            SgtoolError: Boxes have the file's name, but belong to a file with other content.
        """
        if (graph := self._find_match(file, time)) is not None:
            return graph
        self._check_same_image(file, time)
        if not self._is_empty:
            logger.warning("%s: has no boxes for %s", self._path, file)
        return create_empty_graph(None)

    def _find_match(self, file: str, time: float | None = None) -> SceneGraph | None:
        if (graph := self._box_index.find_match(create_empty_graph(file, time))) is None:
            return None
        # Of two copies with one name, the boxes go only to the one that their own path points to.
        owner = self._file_index.find_match(replace(graph, time=None), [self._path.parent])
        return graph if owner is not None and owner.image == file else None

    def _check_same_image(self, file: str, time: float | None = None) -> None:
        """For a file without a match, raise if the names alone would match."""
        graph = self._box_index.find_by_name(file, time)
        owner = None if graph is None else self._file_index.find_by_name(graph.image)
        if graph is not None and owner is not None and owner.image == file:
            raise SgtoolError(
                f"{self._path}: its boxes for {format_value(graph.image)} are of another image than {file}; "
                'give that image, or, to use them on this one, make it their "image" and remove any "digest"'
            )

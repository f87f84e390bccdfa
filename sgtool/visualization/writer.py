"""`write_graphs`, which dispatches on the suffix of the output path.

The drawing modules are imported on use, so that a data format loads neither NumPy nor Graphviz.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from pathlib import Path

from sgtool.errors import SgtoolError
from sgtool.io.graph_files import write_graph_file
from sgtool.io.image_resolver import ImageResolver
from sgtool.structures.scene_graph import SceneGraph, convert_to_builtins
from sgtool.utils.files import StrPath, check_output_path
from sgtool.utils.progress import show_progress
from sgtool.visualization.exports import EXPORT_WRITERS
from sgtool.visualization.labels import CaptionedGraph
from sgtool.visualization.output_paths import (
    DATA_SUFFIXES,
    MAX_GRAPHS_BY_SUFFIX,
    PathAllocator,
    check_format,
    check_output_pattern,
    get_format_suffix,
    is_output_pattern,
)
from sgtool.visualization.selection import reject_marks
from sgtool.visualization.tables import get_parquet_paths, write_parquet

_OutputFile = tuple[Path, Iterable[CaptionedGraph]]


def write_graphs(
    graphs: SceneGraph | Iterable[SceneGraph],
    path: StrPath,
    *,
    photo_folders: Sequence[StrPath] = (),
    search_directories: Sequence[StrPath] = (),
    notes: Sequence[str] | None = None,
    photo: bool = True,
    overwrite: bool = False,
    inputs: Iterable[Path] = (),
) -> None:
    """Write graphs in the format that the suffix of `path` selects.

    Args:
        graphs: One graph, or any iterable of graphs. NumPy and torch numbers are accepted.
        path: The output file, which is replaced if it exists. With `{name}` in its file name, each graph is
            written to a file named after its image. For a sequence, all of those paths are validated before
            the first write; for an iterator, each file is written when its graph arrives.
        photo_folders: Trusted directories in which the graphs' images are searched first.
        search_directories: Directories that come with the graphs, such as that of their file. They are
            searched next; see `ImageResolver` for which files may be embedded.
        notes: One caption per graph, for drawings.
        photo: Whether drawings show the image beside the graph.
        overwrite: Whether files with derived names, which are those of `{name}` and the two tables of
            .parquet, may be replaced.
        inputs: Files that a derived name must never replace. The graphs' images are always protected.

    Raises:
        SgtoolError: The suffix is unknown, the format cannot hold the graphs, or a file cannot be written.
    """
    path, inputs = Path(path), list(inputs)
    suffix = get_format_suffix(path)
    graphs = [graphs] if isinstance(graphs, SceneGraph) else graphs
    resolver = ImageResolver(search_directories, photo_folders)
    directories = [*photo_folders, *search_directories]
    if suffix == ".mp4":
        from sgtool.visualization.video import write_annotated_video

        return write_annotated_video(reject_marks(graphs, path), path, resolver)

    # Unless the inputs are known, an overwritten file could be the image of a later graph.
    if is_output_pattern(path) and (isinstance(graphs, Sequence) or (overwrite and not inputs)):
        graphs = list(graphs)
        resolver.add_images(graph.image for graph in graphs)
        inputs += _iter_replaceable_images(graphs, suffix, directories)
        check_output_pattern(graphs, path, inputs, overwrite)
    graph_count = len(graphs) if isinstance(graphs, Sequence) else None
    graphs = map(convert_to_builtins, graphs)
    if suffix in DATA_SUFFIXES:
        graphs = reject_marks(graphs, path)
    if search_directories and suffix in (".json", ".jsonl"):
        graphs = resolver.iter_copies(graphs, path.parent)
    captioned_graphs = zip(graphs, repeat("") if notes is None else notes, strict=notes is not None)

    files: Iterable[_OutputFile] = [(path, captioned_graphs)]
    if is_output_pattern(path):
        allocator = PathAllocator(path, inputs, overwrite)
        files = ((allocator.allocate_path(graph), [(graph, note)]) for graph, note in captioned_graphs)
        if graph_count:  # the producer of a stream shows its own progress
            files = show_progress(files, "Writing", graph_count)
    if suffix in DATA_SUFFIXES:
        for file_path, content in files:
            _write_data_file((graph for graph, _ in content), file_path, suffix, inputs, overwrite)
    else:
        _write_drawings(files, suffix, resolver, directories, load_images=photo)


def _write_data_file(
    graphs: Iterable[SceneGraph], path: Path, suffix: str, inputs: list[Path], overwrite: bool
) -> None:
    if suffix == ".parquet":
        for table_path in get_parquet_paths(path):
            check_output_path(table_path, inputs, overwrite)
        write_parquet(graphs, path)
    elif suffix in EXPORT_WRITERS:
        EXPORT_WRITERS[suffix](graphs, path)
    else:
        write_graph_file(_collect_within_limit(graphs, path) if suffix == ".json" else graphs, path)


def _write_drawings(
    files: Iterable[_OutputFile],
    suffix: str,
    resolver: ImageResolver,
    directories: Sequence[StrPath],
    load_images: bool,
) -> None:
    from sgtool.visualization.image_loader import ImageLoader
    from sgtool.visualization.page import write_page
    from sgtool.visualization.picture import write_dot, write_picture

    loader = ImageLoader(resolver, enabled=load_images)
    write_drawing = write_page if suffix == ".html" else write_picture
    for path, content in files:
        if suffix == ".dot":
            write_dot(content, path)
            continue
        captioned_graphs = _collect_within_limit(content, path)
        graphs = [graph for graph, _ in captioned_graphs]
        resolver.add_images(graph.image for graph in graphs)
        check_output_path(path, _iter_replaceable_images(graphs, suffix, directories), overwrite=True)
        write_drawing(captioned_graphs, path, loader)
    loader.log_failures()


def _collect_within_limit[T](items: Iterable[T], path: Path) -> list[T]:
    """Collect one item per graph, and raise as soon as there are more than the format of `path` holds."""
    collected = list(islice(items, MAX_GRAPHS_BY_SUFFIX[get_format_suffix(path)] + 1))
    check_format(path, len(collected))
    if not collected:
        raise SgtoolError(
            f"{path}: not written, as there is no graph; write .jsonl or .csv, which can be empty"
        )
    return collected


def _iter_replaceable_images(
    graphs: Iterable[SceneGraph], suffix: str, directories: Sequence[StrPath]
) -> Iterator[Path]:
    """Yield the image files that an output with `suffix` could replace, whether or not they are drawn."""
    if suffix == ".png":
        for graph in graphs:
            resolver = ImageResolver(directories)  # a shared one would skip files that two graphs match
            yield from filter(
                None, (resolver.find_file(graph.image, digest) for digest in {None, graph.digest})
            )

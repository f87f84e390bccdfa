"""Image names for outputs that are shared, which must not disclose the author's directory tree."""

import pickle
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sgtool.structures.scene_graph import SceneGraph
from sgtool.visualization.labels import format_frame_name

# An absolute path, a home-relative path, a URL, or a path with a `..` component.
_PRIVATE_PATH = re.compile(r"^([/\\]|~[^/\\]*[/\\]|[A-Za-z][\w+.-]*:[/\\])|(^|[/\\])\.\.[/\\]")
_URL = re.compile(r"[A-Za-z][\w+.-]+://(?:[^/]*@)?(?P<host_and_path>[^?#]*)")


def get_public_names(paths: Iterable[str]) -> dict[str, str]:
    """Map each path to the name under which a shared output shows it.

    A relative path without `..` is kept. Any other path is reduced to its file name, preceded by as few
    directories as distinguish it from the other `paths`. A URL also loses its credentials and its query.
    """
    names = {path: path for path in paths}
    pending = {path: _split_path(path) for path in names if _PRIVATE_PATH.search(path)}
    kept_paths = {path.replace("\\", "/").removeprefix("./") for path in names if path not in pending}
    tail_length = 1
    while pending:
        tail_counts = Counter(parts[-tail_length:] for parts in set(pending.values()))
        for path, parts in list(pending.items()):
            tail = parts[-tail_length:]
            names[path] = "/".join(tail)
            if tail == parts or (tail_counts[tail] == 1 and names[path] not in kept_paths):
                del pending[path]
        tail_length += 1
    return names


def format_public_titles(graphs: Sequence[SceneGraph]) -> list[str]:
    """Return the public image name of each graph, followed by the timestamp for a video frame."""
    names = get_public_names(graph.image or "" for graph in graphs)
    return [format_frame_name(names[graph.image or ""], graph.time) for graph in graphs]


def replace_with_public_names[T](
    records: Iterable[tuple[str | None, T]], spool_directory: Path
) -> Iterator[tuple[str, T]]:
    """Replace the path of each (path, payload) record by its public name; None becomes "".

    A name depends on all paths, so the payloads are spooled to a temporary file in `spool_directory`
    instead of being held in memory.
    """
    entries = []  # (path, payload size in bytes)
    with tempfile.TemporaryFile(dir=spool_directory) as spool:
        for path, payload in records:
            entries.append((path or "", spool.write(pickle.dumps(payload))))
        names = get_public_names(path for path, _ in entries)
        spool.seek(0)
        for path, size in entries:
            yield names[path], pickle.loads(spool.read(size))


def _split_path(path: str) -> tuple[str, ...]:
    if url := _URL.match(path):
        path = url["host_and_path"]
    return tuple(part for part in re.split(r"[/\\]", path) if part not in ("", ".", ".."))

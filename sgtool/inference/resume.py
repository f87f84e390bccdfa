"""A JSONL output that grows by whole lines, so that a run can be interrupted and resumed."""

# ruff: noqa: PTH100  # Path.resolve would access the disk for each of a million images

import hashlib
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import FileIO
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from sgtool.errors import SgtoolError
from sgtool.io.graph_files import encode_graph
from sgtool.io.text_files import decode_json
from sgtool.io.urls import is_url
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import atomic_output, compute_digest, get_file_state, write_bytes_atomically

_STAMP_LENGTH = 16  # hexadecimal digits


class _Header(msgspec.Struct, rename={"working_directory": "folder"}):
    """The first line of the journal file."""

    working_directory: str  # image paths are relative to it
    settings: dict[str, Any]


class _Entry(msgspec.Struct, gc=False):
    """The fields of an output line that identify its image."""

    image: str = ""
    time: float | None = None
    digest: str | None = None


class Journal:
    """Appends graphs to a JSONL file, and records in `NAME.run` what is needed to resume it.

    That file has a header with the run's settings, and then one stamp per source file. A stamp is a hash of
    the file's state and digest, so a resumed run rereads only the files whose state has changed.

    Args:
        path: The JSONL output.
        settings: All that affects the graphs, as JSON-serializable values.
    """

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self._path = path
        self._journal_path = path.with_name(f"{path.name}.run")
        self._header = _Header(str(Path.cwd()), msgspec.json.decode(msgspec.json.encode(settings)))
        self._start_time_ns = time.time_ns()
        self._progress: dict[int, float] = {}  # by `_hash_name`
        self._valid_stamps = bytearray()
        self._valid_size = 0  # bytes of the output's complete lines

    def get_progress(self, name: str) -> float:
        """Return the time of a video's last graph, inf for an image with a graph, and else -inf."""
        return self._progress.get(_hash_name(name), -math.inf)

    def read_graphs(self, name: str) -> Iterator[SceneGraph]:
        """Yield the graphs that an earlier run wrote for the video `name`."""
        if (key := _hash_name(name)) in self._progress:
            for entry, line in self._iter_entries():
                if _hash_name(entry.image) == key:
                    yield decode_json(msgspec.Raw(line), SceneGraph, str(self._path))

    def resume(self, names: Iterable[str]) -> None:
        """Keep the existing graphs, except for those files among `names` whose content has changed.

        Raises:
            SgtoolError: The output was started with other settings or in another directory, or is damaged.
        """
        if not (self._path.exists() and self._path.stat().st_size):
            return
        recorded_stamps = self._read_stamps()
        changed_keys = set()
        for entry, line in self._iter_entries():
            self._valid_size += len(line)
            if (key := _hash_name(entry.image)) not in self._progress and entry.digest:
                stamp = self._compute_stamp(entry)
                if stamp in recorded_stamps or compute_digest(entry.image) in (entry.digest, None):
                    self._valid_stamps += stamp
                else:
                    changed_keys.add(key)
            self._progress[key] = math.inf if entry.time is None else entry.time
        if changed_keys and (stale_keys := changed_keys.intersection(map(_hash_name, names))):
            self._remove_graphs(stale_keys)

    def extend(self, graphs: Iterable[SceneGraph]) -> None:
        """Append each graph as it arrives. An earlier output is replaced only once there is a first graph.

        Raises:
            SgtoolError: The disk is full. The output then ends with a complete line.
        """
        graphs = iter(graphs)
        first_graph = next(graphs, None)
        if first_graph is None and not self._valid_size:
            return
        with self._path.open("ab", buffering=0) as output:
            output.truncate(self._valid_size)
            header_line = msgspec.json.encode(self._header) + b"\n"
            write_bytes_atomically(self._journal_path, header_line + self._valid_stamps)
            # A stamp that is lost only makes a resumed run reread its file, so stamps are buffered.
            journal = self._journal_path.open("ab")
            try:
                for graph in () if first_graph is None else chain([first_graph], graphs):
                    self._append_line(output, encode_graph(graph))
                    if not graph.time:
                        with suppress(OSError):
                            journal.write(self._compute_stamp(graph))
            finally:
                with suppress(OSError):
                    journal.close()

    def _append_line(self, output: FileIO, line: bytes) -> None:
        try:
            if output.write(line) == len(line):
                self._valid_size += len(line)
                return
            cause = "no space left"
        except OSError as error:
            cause = str(error.strerror)
        output.truncate(self._valid_size)
        raise SgtoolError(f"{self._path}: cannot be written ({cause}); free some space, then `resume=True`")

    def _remove_graphs(self, keys: set[int]) -> None:
        with atomic_output(self._path.resolve()) as temporary_path, temporary_path.open("wb") as file:
            file.writelines(
                line for entry, line in self._iter_entries() if _hash_name(entry.image) not in keys
            )
            self._valid_size = file.tell()
        for key in keys:
            del self._progress[key]

    def _compute_stamp(self, graph: SceneGraph | _Entry) -> bytes:
        """Return a line, or nothing for a file that changed during this run, possibly after it was read."""
        state = get_file_state(graph.image or "")
        if not state or state.ctime_ns >= self._start_time_ns:
            return b""
        stamp = hashlib.sha256(repr((*state, graph.digest)).encode()).hexdigest()[:_STAMP_LENGTH]
        return f"{stamp}\n".encode()

    def _read_stamps(self) -> set[bytes]:
        """Return the recorded stamps, after checking that the recorded header matches this run."""
        if not self._journal_path.exists():
            raise SgtoolError(
                f"{self._path}: has no {self._journal_path.name} beside it; start anew with `overwrite=True`"
            )
        with self._journal_path.open("rb") as journal:
            recorded = decode_json(msgspec.Raw(journal.readline()), _Header, str(self._journal_path))
            stamps = set(journal)
        settings = self._header.settings
        if changed := [key for key, value in settings.items() if recorded.settings.get(key) != value]:
            raise SgtoolError(
                f"{self._path}: was started with other settings ({', '.join(changed)}); "
                "resume with the same ones, or choose another output"
            )
        directory = recorded.working_directory
        if directory != self._header.working_directory and Path(directory).is_dir():
            names = (entry.image for entry, _ in self._iter_entries())
            if not all(is_url(name) or Path(name).is_absolute() for name in names):
                raise SgtoolError(f"{self._path}: its paths start at {directory}; resume from there")
        return stamps

    def _iter_entries(self) -> Iterator[tuple[_Entry, bytes]]:
        """Yield each complete line with the blank lines before it. A truncated last line is omitted."""
        blank_lines = b""
        with self._path.open("rb") as file:
            for line_number, line in enumerate(file, 1):
                if line.isspace():
                    blank_lines += line
                elif line.endswith(b"\n"):
                    entry = decode_json(msgspec.Raw(line), _Entry, f"{self._path}, line {line_number}")
                    yield entry, blank_lines + line
                    blank_lines = b""


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on `path`. The lock file is beside it, where every writer can see it.

    Raises:
        SgtoolError: Another run holds the lock, or the directory is not writable.
    """
    from filelock import FileLock, Timeout

    resolved_path = path.resolve()
    lock_path = resolved_path.with_name(f".{resolved_path.name}.lock")
    try:
        resolved_path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_path).acquire(timeout=0)
    except Timeout:
        raise SgtoolError(
            f"{path}: another run is writing it; wait for that one, or choose another name"
        ) from None
    except OSError as error:
        raise SgtoolError(f"{path}: cannot be written ({error.strerror}); choose another path") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file; there filelock removes it
                lock_path.unlink()


def _hash_name(name: str) -> int:
    return hash(name if is_url(name) else os.path.abspath(name))

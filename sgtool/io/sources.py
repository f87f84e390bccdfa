"""Expansion of sources (files, directories, globs, URLs, stdin and images in memory) to single items."""

# A directory may hold a million files, where pathlib takes several times as long as os.path.
# ruff: noqa: PTH100, PTH110, PTH111, PTH112, PTH113, PTH118, PTH119, PTH122, PTH207

import codecs
import glob
import logging
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import Enum
from itertools import chain, islice
from typing import Any

import numpy as np
from PIL import Image

from sgtool.errors import ErrorHandler, SgtoolError, raise_error, shorten_text
from sgtool.io.images import IMAGE_SUFFIXES, DecodedImage, NamedBytes, read_image, read_image_bytes
from sgtool.io.urls import is_url, redact_url
from sgtool.io.video import VIDEO_SUFFIXES, VideoFrame
from sgtool.utils.files import StrPath, get_file_state, is_path

STDIN = "-"

_UNSUPPORTED_IMAGE_SUFFIXES = frozenset(
    {".jxl", ".jp2", ".ppm", ".pgm", ".tga", ".exr", ".psd"}
    | {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"}
)
_STDIN_CHUNK_SIZE = 1 << 16  # bytes; also the longest line
_MAX_SOURCE_WAIT = 0.25  # seconds spent in a slow iterator before pending results are delivered
_MAX_NAME_LENGTH = 300  # characters of a source that a message quotes

logger = logging.getLogger("sgtool")


class Signal(Enum):
    """A marker between items."""

    FLUSH = "the next item may take long to arrive, so pending results should be delivered first"


Item = str | NamedBytes | DecodedImage | SgtoolError | Signal
"""A file path or a URL; an image in memory; the error of one source; or a signal."""


class Sources:
    """The `sources` argument of `detect`. An iterator and stdin are consumed lazily.

    Args:
        sources: One source or an iterable of them.
        include_videos: Whether directories and globs also give their videos.
    """

    def __init__(self, sources: Any, include_videos: bool) -> None:
        self._suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES if include_videos else IMAGE_SUFFIXES
        self._sources: Iterable[Any] = [sources] if _is_single_source(sources) else sources
        if isinstance(self._sources, Collection):
            self._sources = list(self._sources)
        self._is_consumed = False

    @property
    def is_lazy(self) -> bool:
        """Whether the sources can be read only once, and their number is unknown."""
        return not isinstance(self._sources, list) or any(map(_is_stdin, self._sources))

    @property
    def is_single(self) -> bool:
        return isinstance(self._sources, list) and len(self._sources) == 1 and not self.is_lazy

    def starts_in_memory(self) -> bool:
        """Return whether the first source is an image in memory. This advances an iterator by one item."""
        iterator = iter(self._sources)
        head = list(islice(iterator, 1))
        if not isinstance(self._sources, list):
            self._sources = chain(head, iterator)
        return bool(head) and not is_path(head[0])

    def read_to_end(self) -> None:
        """Consume an iterator or stdin, so that the sources can be listed more than once."""
        if self.is_lazy:
            sources = (source for source in self._iter_sources() if source is not Signal.FLUSH)
            self._sources = [_snapshot_source(source, index) for index, source in enumerate(sources)]

    def iter_names(self) -> Iterator[str]:
        """Yield the file paths and URLs, without reporting errors. The sources must not be lazy."""
        paths = [source for source in self._sources if is_path(source)]
        items = _expand_sources(paths, self._suffixes, deduplicate=len(paths) > 1)
        return (item for item in items if isinstance(item, str))

    def iter_items(self) -> Iterator[Item]:
        """Yield the items in order. At the end, log a warning for the media files that were skipped."""
        skipped_counts: Counter[str] = Counter()  # by remedy
        first_skipped: dict[str, str] = {}
        named_files = set() if self.is_lazy else {str(source) for source in self._sources if is_path(source)}

        def record_skipped(file: str, suffix: str) -> None:
            if file in named_files:
                return
            if suffix in VIDEO_SUFFIXES:
                message = "videos were skipped: %s; pass `fps` to read them too"
            elif suffix in _UNSUPPORTED_IMAGE_SUFFIXES:
                message = "images of unsupported formats were skipped: %s; convert them to JPEG"
            else:
                return
            skipped_counts[message] += 1
            first_skipped.setdefault(message, file)

        yield from _expand_sources(self._iter_sources(), self._suffixes, record_skipped, not self.is_single)
        for message, count in skipped_counts.items():
            logger.warning(
                message, first_skipped[message] + (f" and {count - 1:,} more" if count > 1 else "")
            )

    def _iter_sources(self) -> Iterator[Any]:
        if self.is_lazy and self._is_consumed:
            raise SgtoolError("`sources` is an iterator that was already consumed; pass a list to repeat it")
        self._is_consumed = True
        for source in self._sources if isinstance(self._sources, list) else _flush_when_slow(self._sources):
            yield from _read_stdin_lines() if _is_stdin(source) else [source]


def list_files(
    sources: Sequence[StrPath],
    suffixes: Collection[str] = IMAGE_SUFFIXES,
    on_error: ErrorHandler = raise_error,
) -> Iterator[str]:
    """Yield each local file of `sources` once.

    Args:
        sources: Files, which are taken whatever their suffix; directories, which are searched recursively
            in sorted order without hidden entries; and globs.
        suffixes: The lowercase suffixes to take from directories and globs.
        on_error: Receives the error of a source that gives no file or cannot be listed.
    """
    for item in _expand_sources(sources, suffixes, deduplicate=len(sources) > 1):
        if isinstance(item, SgtoolError):
            on_error(item)
        elif isinstance(item, str) and is_url(item):
            on_error(SgtoolError(f"{redact_url(item)}: only `detect` reads URLs; download the file"))
        elif isinstance(item, str):
            yield item


def _expand_sources(
    sources: Iterable[Any],
    suffixes: Collection[str],
    on_skip: Callable[[str, str], None] = lambda file, suffix: None,
    deduplicate: bool = True,
) -> Iterator[Item]:
    seen_files: set[int] = set()
    index = 0
    for source in sources:
        if source is Signal.FLUSH:
            yield source
            continue
        if not is_path(source):
            yield _snapshot_source(source, index)
        elif is_url(path := os.fsdecode(source)):
            yield path
        else:
            for item in _expand_path(path, suffixes, on_skip):
                if deduplicate and isinstance(item, str):
                    # With the file's state in the key, a watcher may name a file again after rewriting it.
                    if (key := hash((os.path.abspath(item), get_file_state(item)))) in seen_files:
                        continue
                    seen_files.add(key)
                yield item
        index += 1


def _expand_path(
    source: str, suffixes: Collection[str], on_skip: Callable[[str, str], None]
) -> Iterator[str | SgtoolError]:
    """Yield the files of one file, directory or glob, and an error if it has none."""
    if os.path.isfile(source):
        yield source
        return
    has_files = False
    for item in _iter_visible_files(source):
        if isinstance(item, SgtoolError):
            yield item
        elif (suffix := os.path.splitext(item)[1].lower()) in suffixes:
            has_files = True
            yield item
        else:
            on_skip(item, suffix)
    if not has_files:
        cause = "contains no image" if os.path.exists(source) else "matches no image"
        name = shorten_text(_remove_user_info(source), _MAX_NAME_LENGTH)
        yield SgtoolError(f"{name}: {cause}; give images, directories of them or a glob")


def _remove_user_info(source: str) -> str:
    """Drop "name:password@" from what may be a URL whose scheme is missing or mistyped."""
    prefix, _, remainder = source.rpartition("@")
    return remainder if ":" in os.path.splitdrive(prefix)[1] else source


def _iter_visible_files(source: str) -> Iterator[str | SgtoolError]:
    is_directory = os.path.isdir(source)
    for match in [source] if is_directory else sorted(glob.glob(os.path.expanduser(source), recursive=True)):
        if not os.path.isdir(match):
            if not os.path.basename(match).startswith("."):
                yield match
        elif is_directory or "**" not in source:  # ** has already matched the directory's files
            errors: list[OSError] = []
            for directory, subdirectories, files in os.walk(match, onerror=errors.append):
                subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
                yield from (os.path.join(directory, name) for name in sorted(files) if name[0] != ".")
            for error in errors:
                yield SgtoolError(
                    f"{error.filename}: cannot be listed ({error.strerror}); check its permissions"
                )


def _is_stdin(source: object) -> bool:
    return isinstance(source, str) and source == STDIN


def _is_single_source(sources: object) -> bool:
    if isinstance(sources, np.ndarray):  # [N, H, W, channels] is a batch, and so is an array of paths
        return sources.ndim != 4 and sources.dtype.kind not in "UO"
    return (
        isinstance(sources, str | bytes | bytearray | memoryview | DecodedImage)
        or not isinstance(sources, Iterable)
        or hasattr(sources, "read")
        or hasattr(sources, "__dlpack__")  # a tensor gets one error, not one per row
    )


def _snapshot_source(source: Any, index: int) -> Any:
    """Copy an image out of memory that its owner may reuse or close. Return the error for an invalid one."""
    if is_path(source) or isinstance(source, SgtoolError):
        return source
    name = f"sources[{index}]"
    try:
        if isinstance(source, DecodedImage | Image.Image | np.ndarray):
            return read_image(source)
        if isinstance(source, bytes | bytearray | memoryview) or hasattr(source, "read"):
            return NamedBytes(read_image_bytes(source), name)
        if type(source).__module__ == "av.video.frame":
            return VideoFrame(0, source, 1).render("the frame")
    except SgtoolError as error:
        return SgtoolError(f"{name}: {error}")
    return SgtoolError(
        f"{name}: has type {type(source).__name__}; pass a path, a URL, a file's bytes, a binary file, "
        "a PIL image or a uint8 NumPy array"
    )


def _flush_when_slow(sources: Iterable[Any]) -> Iterator[Any]:
    """Insert FLUSH after each _MAX_SOURCE_WAIT seconds of waiting, to bound the latency of read-ahead."""
    waited, start = 0.0, time.monotonic()
    for source in sources:
        waited += time.monotonic() - start
        yield source
        if waited >= _MAX_SOURCE_WAIT:
            waited = 0.0
            yield Signal.FLUSH
        start = time.monotonic()


def _read_stdin_lines() -> Iterator[str | SgtoolError | Signal]:
    """Yield the non-blank lines of stdin as they arrive, with FLUSH before each read that may block."""
    stdin: Any = sys.stdin.buffer
    partial_line = b""
    yield Signal.FLUSH
    while chunk := stdin.read1(_STDIN_CHUNK_SIZE):
        *lines, partial_line = re.split(rb"[\r\n]", partial_line + chunk)
        if b"\0" in chunk or len(partial_line) > _STDIN_CHUNK_SIZE:
            yield SgtoolError("stdin: is not a list in UTF-8; give one path or URL per line")
            return
        yield from filter(None, map(_parse_line, lines))
        yield Signal.FLUSH
    yield from filter(None, [_parse_line(partial_line)])


def _parse_line(line: bytes) -> str:
    source = os.fsdecode(line.removeprefix(codecs.BOM_UTF8))
    if not os.path.exists(source):  # else the spaces or quotes are part of the name
        source = source.strip().strip('"')
    return f"./{source}" if source == STDIN else source

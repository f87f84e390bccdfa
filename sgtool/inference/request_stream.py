"""Conversion of source items to the predictor's requests: URLs are fetched and videos are sampled."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import IO

from sgtool.errors import SgtoolError
from sgtool.inference.preprocessing import ImageRequest
from sgtool.io.images import IMAGE_SUFFIXES, NamedBytes
from sgtool.io.live import LiveStream
from sgtool.io.sources import Item, Signal
from sgtool.io.urls import REDACTED, is_url, redact_url
from sgtool.io.video import TIME_DECIMALS, VIDEO_SUFFIXES, is_video, sample_frames
from sgtool.utils.files import compute_digest
from sgtool.utils.parallel import submit_in_order

_DOWNLOAD_THREAD_COUNT = 8

Event = ImageRequest | SgtoolError | LiveStream | Signal
"""A request, or something that the consumer handles once all earlier requests have their results."""

_Download = NamedBytes | IO[bytes] | LiveStream | SgtoolError


class RequestStream:
    """Generates the events of one run.

    Args:
        fps: Samples per second of video.
        memory_images_are_frames: Whether images in memory are consecutive frames, 1 / `fps` seconds apart.
        get_progress: For a resumed run, returns the time up to which a source is done: infinity for an image
            that has its graph, and minus infinity for a source without any.

    Attributes:
        video_digests: The digest of each video that was opened, by name.
    """

    def __init__(
        self,
        fps: float,
        memory_images_are_frames: bool = False,
        get_progress: Callable[[str], float] | None = None,
    ) -> None:
        self.video_digests: dict[str | None, str | None] = {}
        self._fps = fps
        self._memory_images_are_frames = memory_images_are_frames
        self._get_progress = get_progress or (lambda name: -math.inf)
        self._frame_count = 0
        self._url_counts: Counter[str] = Counter()

    def iter_events(self, items: Iterable[Item]) -> Iterator[Event]:
        """Yield the events of `items` in order. A source that fails gives its error as an event."""
        for are_prefetched, group in groupby(items, _is_prefetchable):
            if are_prefetched:
                yield from self._iter_prefetched_events(map(str, group))
            else:
                for item in group:
                    yield from self._iter_item_events(item)

    def _iter_prefetched_events(self, urls: Iterable[str]) -> Iterator[Event]:
        named_urls = filter(None, map(self._name_url, urls))
        with ThreadPoolExecutor(_DOWNLOAD_THREAD_COUNT) as pool:
            for name, download in submit_in_order(
                lambda named_url: pool.submit(self._download, named_url), named_urls, _DOWNLOAD_THREAD_COUNT
            ):
                yield from self._iter_download_events(name, download)

    def _iter_item_events(self, item: Item) -> Iterator[Event]:
        if isinstance(item, Signal):
            yield item
        elif isinstance(item, SgtoolError):
            self._frame_count += 1  # an invalid frame keeps its time slot
            yield item
        elif not isinstance(item, str):
            time = round(self._frame_count / self._fps, TIME_DECIMALS)
            self._frame_count += 1
            yield ImageRequest(None, item, time=time if self._memory_images_are_frames else None)
        elif not item.isascii() and any("\ud800" <= character <= "\udfff" for character in item):
            name = redact_url(item) if is_url(item) else item
            yield SgtoolError(f"{name}: its name is not UTF-8, so no graph can name it; rename the file")
        elif is_url(item):
            if named_url := self._name_url(item):
                yield from self._iter_download_events(*self._download(named_url))
        elif is_video(item):
            yield from self._iter_video_events(item, Path(item))
        elif self._get_progress(item) < 0:
            yield ImageRequest(item, Path(item))

    def _name_url(self, url: str) -> tuple[str, str] | None:
        """Return (unique name without credentials, url), or None for an image that already has its graph."""
        name = redact_url(url)
        self._url_counts[name] += 1
        if (count := self._url_counts[name]) > 1:
            name += f"#{count}"
        is_done = self._get_progress(name) == math.inf and _identifies_file(name)
        return None if is_done else (name, url)

    def _download(self, named_url: tuple[str, str]) -> tuple[str, _Download]:
        from sgtool.io.remote import fetch_url  # runs on local files do not import the HTTP client

        name, url = named_url
        if self._get_progress(name) >= 0 and not _identifies_file(name):
            return name, SgtoolError(
                f"{name}: cannot be matched to its earlier graph, as its query is not recorded; "
                "leave out the URLs that are done, and write to another output"
            )
        try:
            return name, fetch_url(url)
        except SgtoolError as error:
            return name, error

    def _iter_download_events(self, name: str, download: _Download) -> Iterator[Event]:
        if isinstance(download, SgtoolError | LiveStream):
            yield download
        elif isinstance(download, bytes):
            yield ImageRequest(name, download)
        else:
            with download:
                yield from self._iter_video_events(name, Path(download.name))

    def _iter_video_events(self, name: str, path: Path) -> Iterator[Event]:
        self.video_digests[name] = compute_digest(path)
        try:
            for time, image in sample_frames(path, self._fps, self._get_progress(name), name=name, warn=True):
                yield ImageRequest(name, image, time=time)
        except SgtoolError as error:
            yield error


def _is_prefetchable(item: Item) -> bool:
    """Return whether `item` is a URL to download ahead. Videos are not, to bound temporary disk space."""
    return isinstance(item, str) and is_url(item) and item.isascii() and not is_video(item.partition("?")[0])


def _identifies_file(name: str) -> bool:
    """Return whether the redacted part of a URL, if any, is unlikely to select the content."""
    suffix = PurePosixPath(name.partition("?")[0]).suffix.lower()
    return REDACTED not in name or suffix in IMAGE_SUFFIXES | VIDEO_SUFFIXES

"""What a URL refers to: an image, a video file or a live stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from io import BytesIO
from pathlib import PurePosixPath
from tempfile import NamedTemporaryFile
from typing import IO, Any

from sgtool.errors import SgtoolError, import_extra
from sgtool.io.http_client import copy_response, open_url
from sgtool.io.images import NamedBytes
from sgtool.io.live import FAST_START_OPTIONS, LiveStream, open_rtsp_stream
from sgtool.io.urls import parse_url, redact_url
from sgtool.io.video import NO_PROTOCOLS, is_video

MAX_IMAGE_DOWNLOAD_SIZE = 256 << 20  # bytes, held in memory
MAX_VIDEO_DOWNLOAD_SIZE = 8 << 30  # bytes, held in a temporary file

_MJPEG_CONTENT_TYPE = "multipart/x-mixed-replace"
_FORMAT_BY_LIVE_CONTENT_TYPE = {_MJPEG_CONTENT_TYPE: "mpjpeg", "video/mp2t": "mpegts", "video/x-flv": "flv"}


def fetch_url(url: str) -> NamedBytes | IO[bytes] | LiveStream:
    """Download or open what `url` refers to.

    Returns:
        An image's content; a video as a named temporary file, which the caller exits as a context manager;
        or a live stream. RTSP and MJPEG are live, and so are MPEG-TS and FLV without a Content-Length.

    Raises:
        SgtoolError: The URL is invalid, or the download failed or exceeds its size limit.
    """
    parts, name = parse_url(url), redact_url(url)
    if parts.scheme.startswith("rtsp"):
        return open_rtsp_stream(parts.geturl())
    response = open_url(url)
    content_type = response.headers.get_content_type()
    live_format = _FORMAT_BY_LIVE_CONTENT_TYPE.get(content_type)
    if live_format and (response.length is None or content_type == _MJPEG_CONTENT_TYPE):
        return _open_http_stream(url, response, live_format)
    with response:
        if content_type.endswith(("mpegurl", "dash+xml")) or parts.path.lower().endswith((".m3u8", ".mpd")):
            raise SgtoolError(f"{name}: is an HLS or DASH playlist; give an RTSP, MJPEG or video file URL")
        if not (content_type.startswith("video/") or is_video(parts.path)):
            copy_response(url, response, content := BytesIO(), MAX_IMAGE_DOWNLOAD_SIZE)
            return NamedBytes(content.getvalue(), name)
        suffix = PurePosixPath(parts.path).suffix if is_video(parts.path) else ""
        file = NamedTemporaryFile(prefix="sgtool-", suffix=suffix, delete_on_close=False)  # noqa: SIM115
        try:
            copy_response(url, response, file, MAX_VIDEO_DOWNLOAD_SIZE)
        except BaseException:
            file.__exit__(None, None, None)
            raise
        return file


def _open_http_stream(url: str, first_response: HTTPResponse, container_format: str) -> LiveStream:
    """Return the stream that starts with the open `first_response`, in FFmpeg's `container_format`."""
    unread_responses = [first_response]

    @contextmanager
    def connect() -> Iterator[Any]:
        av, options = import_extra("av", "video"), {**FAST_START_OPTIONS, **NO_PROTOCOLS}
        with (
            unread_responses.pop() if unread_responses else open_url(url) as response,
            av.open(_ResponseReader(response), "r", format=container_format, options=options) as container,
        ):
            yield container

    return LiveStream(redact_url(url), connect)


class _ResponseReader:
    """A response as an unseekable file whose reads return as soon as any data has arrived."""

    def __init__(self, response: HTTPResponse) -> None:
        self._response = response

    def read(self, size: int) -> bytes:
        try:
            return self._response.read1(size)
        except (OSError, HTTPException):  # any break ends the stream, and leads to a reconnect
            self._response.close()
            return b""

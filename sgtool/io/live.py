"""Live streams: RTSP, HTTP and local cameras. A thread receives all frames and keeps only the latest."""

import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from sgtool.errors import SgtoolError, import_extra
from sgtool.io.images import DecodedImage
from sgtool.io.urls import NETWORK_TIMEOUT, is_url, redact_url
from sgtool.io.video import TIME_DECIMALS, VideoFrame, get_sample_index, select_video_stream

_RECONNECT_INTERVAL = 1.0  # seconds
_SHUTDOWN_TIMEOUT = 2.0  # seconds to wait for a receiver that is blocked on the network
_END_TOLERANCE = 1.0  # seconds by which a recording may end before its declared duration
# By default FFmpeg analyzes up to five seconds of a stream before it returns the first frame.
FAST_START_OPTIONS = {"analyzeduration": "200000", "fpsprobesize": "0"}

logger = logging.getLogger("sgtool")


class LiveStream:
    """A stream that plays in real time, whether or not its frames are consumed.

    Args:
        name: The name for graphs and messages. It contains no credentials.
        connect: Opens a connection as a PyAV container. It is called again after a break.
    """

    def __init__(self, name: str, connect: Callable[[], AbstractContextManager[Any]]) -> None:
        self.name = name
        self._connect = connect
        self._stop_requested = threading.Event()
        self._condition = threading.Condition()  # guards the next three attributes
        self._latest_frame: VideoFrame | None = None
        self._has_ended = False
        self._error: Exception | None = None
        self._first_arrival: float | None = None  # on the monotonic clock
        self._last_arrival = -math.inf

    def sample_frames(self, fps: float, reconnect_timeout: float) -> Iterator[tuple[float, DecodedImage]]:
        """Yield (time, image) for the latest frame, at most once per 1 / `fps` seconds.

        The time is that of the frame's arrival, in seconds since the first frame. Frames that arrive while
        the consumer is busy are dropped.

        Raises:
            SgtoolError: The first connection failed, or no frame came for `reconnect_timeout` seconds.
        """
        import_extra("av", "video")
        receiver = threading.Thread(target=self._run_receiver, args=(reconnect_timeout,), daemon=True)
        receiver.start()
        try:
            last_index = -1
            while frame := self._wait_for_frame(fps, last_index):
                last_index = get_sample_index(frame.time, fps)
                yield frame.time, frame.render(self.name)
        finally:
            self._stop_requested.set()
            receiver.join(_SHUTDOWN_TIMEOUT)

    def _wait_for_frame(self, fps: float, last_index: int) -> VideoFrame | None:
        """Return the latest frame once its sample index exceeds `last_index`, or None at the end."""
        with self._condition:
            while not ((frame := self._latest_frame) and get_sample_index(frame.time, fps) > last_index):
                if self._error:
                    raise self._error
                if self._has_ended:
                    return None
                self._condition.wait()
            return frame

    def _run_receiver(self, reconnect_timeout: float) -> None:
        error = None
        try:
            self._receive_with_reconnects(reconnect_timeout)
        except Exception as exception:  # raised again in the consumer's thread
            error = exception
        with self._condition:
            self._has_ended, self._error = True, error
            self._condition.notify()

    def _receive_with_reconnects(self, reconnect_timeout: float) -> None:
        av = import_extra("av", "video")
        while not self._stop_requested.is_set():
            attempt_start = time.monotonic()
            try:
                with self._connect() as container:
                    if self._receive_frames(container):
                        return
                cause = "the stream ended"
            except (av.FFmpegError, OSError) as error:  # str(error) would quote the URL
                cause = "timed out" if isinstance(error, av.ExitError) else str(error.strerror)
            except SgtoolError:
                if self._first_arrival is None:
                    raise
                cause = "the server is unavailable"
            if self._first_arrival is None:
                raise SgtoolError(
                    f"{self.name}: gives no frames ({cause}); check the address, and that access is permitted"
                )
            if time.monotonic() - self._last_arrival >= reconnect_timeout:
                raise SgtoolError(
                    f"{self.name}: gave no frame within `reconnect_timeout={reconnect_timeout:g}` seconds "
                    f"({cause}); check the source, or raise the timeout"
                )
            if self._last_arrival >= attempt_start:  # once per break, not per attempt
                logger.warning("%s: the connection was lost (%s); reconnecting", self.name, cause)
            self._stop_requested.wait(_RECONNECT_INTERVAL)

    def _receive_frames(self, container: Any) -> bool:
        """Publish one connection's frames. Return True if a stop was requested or a recording is complete."""
        av = import_extra("av", "video")
        stream = select_video_stream(container, self.name)
        pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        position = -math.inf
        for packet in container.demux(stream):
            if self._stop_requested.is_set():
                return True
            try:
                frames = [] if packet.is_corrupt else packet.decode()
            except av.FFmpegError:
                continue
            for frame in frames:
                if not frame.is_corrupt:
                    position = frame.time or 0
                    self._publish_frame(frame, pixel_aspect_ratio)
        # An RTSP server declares a duration only for a recording.
        is_recording = container.format.name == "rtsp" and container.duration
        return bool(is_recording and position >= container.duration / av.time_base - _END_TOLERANCE)

    def _publish_frame(self, frame: Any, pixel_aspect_ratio: float) -> None:
        self._last_arrival = time.monotonic()
        if self._first_arrival is None:
            self._first_arrival = self._last_arrival
        elapsed = round(self._last_arrival - self._first_arrival, TIME_DECIMALS)
        with self._condition:
            self._latest_frame = VideoFrame(elapsed, frame, pixel_aspect_ratio)
            self._condition.notify()


def open_rtsp_stream(url: str) -> LiveStream:
    """Return the stream of an RTSP URL. It connects, over TCP, when it is sampled."""
    options = {**FAST_START_OPTIONS, "rtsp_transport": "tcp", "allowed_media_types": "video"}

    def connect() -> Any:
        return import_extra("av", "video").open(url, format="rtsp", options=options, timeout=NETWORK_TIMEOUT)

    return LiveStream(redact_url(url), connect)


def open_camera(camera: int | str) -> LiveStream:
    """Return the stream of a local camera, given by its index, device path or, on Windows, name.

    Raises:
        SgtoolError: `camera` is a URL.
    """
    if is_url(str(camera)):
        raise SgtoolError(f"{redact_url(str(camera))}: is not a local `camera`; give the URL as a source")
    device, input_format, options = _get_camera_input(str(camera))
    return LiveStream(
        f"camera:{camera}",
        lambda: import_extra("av", "video").open(device, format=input_format, options=options),
    )


def _get_camera_input(camera: str) -> tuple[str, str, dict[str, str]]:
    """Return FFmpeg's device name, input format and options for this platform."""
    if sys.platform == "darwin":
        return camera, "avfoundation", {"framerate": "30"}  # most cameras reject the default of 29.97
    if sys.platform == "win32":
        return f"video={camera}", "dshow", {}
    return f"/dev/video{camera}" if camera.isdecimal() else camera, "v4l2", {}

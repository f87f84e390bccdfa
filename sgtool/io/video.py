"""Video decoding and encoding with PyAV. Decoded frames are what a player displays."""

import logging
import math
import struct
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from sgtool.errors import SgtoolError, import_extra
from sgtool.io.color import convert_frame_to_srgb
from sgtool.io.images import DecodedImage
from sgtool.utils.files import FileState, atomic_output, get_file_state

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".divx", ".wmv", ".asf"}
    | {".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".flv", ".f4v", ".ogv", ".mxf", ".dv"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m"}
)
TIME_DECIMALS = 3  # frame times are reported in whole milliseconds
# With a file object as input and no protocol allowed, a playlist cannot make FFmpeg open anything else.
NO_PROTOCOLS = {"protocol_whitelist": "none"}

_MAX_FRAME_SIDE = 1344  # pixels; no detector uses more, and many frames are in memory at once
_MIN_SEEK_DISTANCE = 5.0  # seconds; a shorter distance is decoded faster than it is sought
_DURATION_TOLERANCE = 0.25  # seconds by which a complete file may end before its declared duration
_MAX_REORDERED_FRAMES = 4  # frames that may be displayed after the last stored one
_DEFAULT_FRAME_RATE = 25
_INDEXED_FORMATS = ("mov", "matroska", "avi", "asf")  # their timestamps do not restart
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_FILE_PROPERTIES = struct.Struct("<24xQ40xI")  # the file size and the flags
_ASF_BROADCAST_FLAG = 1
_ASF_MAX_HEADER_SIZE = 1 << 20

logger = logging.getLogger("sgtool")


class VideoFrame(NamedTuple):
    """A decoded frame that is not converted to RGB yet, as most frames are never sampled."""

    time: float  # seconds since the first frame
    frame: Any  # av.VideoFrame
    pixel_aspect_ratio: float

    def render(self, name: object) -> DecodedImage:
        """Return the frame in sRGB, stretched, rotated and mirrored for display. Errors start with `name`."""
        width, height = max(1, round(self.frame.width * self.pixel_aspect_ratio)), self.frame.height
        scale = min(1, _MAX_FRAME_SIDE / max(width, height))
        try:
            pixels = convert_frame_to_srgb(self.frame, math.ceil(scale * width), math.ceil(scale * height))
        except (OSError, import_extra("av", "video").FFmpegError):
            raise SgtoolError(
                f"{name}: has a color space that FFmpeg cannot convert to RGB; re-encode it as BT.709"
            ) from None
        if (matrix := self.frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # (x, y) is shown at (ax + cy, bx + dy)
            if abs(b) > abs(a):
                pixels = pixels.transpose(Image.Transpose.TRANSPOSE)
                width, height, a, d = height, width, c, b
            if a < 0:
                pixels = pixels.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            if d < 0:
                pixels = pixels.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        return DecodedImage(pixels, width, height)


def is_video(file: str) -> bool:
    """Return whether the file name has one of VIDEO_SUFFIXES, in any letter case."""
    return file[file.rfind(".") :].lower() in VIDEO_SUFFIXES


def get_sample_index(time: float, fps: float) -> int:
    """Return the index of the interval of 1 / `fps` seconds that contains `time`."""
    return math.floor(time * fps + 1e-6)


def sample_frames(
    path: Path, fps: float, after: float = -math.inf, *, name: str | None = None, warn: bool = False
) -> Iterator[tuple[float, DecodedImage]]:
    """Yield (time in seconds, image) for the first frame of every 1 / `fps` seconds.

    Args:
        path: The video file.
        fps: Samples per second of video.
        after: Only samples later than this time, in seconds, are yielded.
        name: The video's name in messages; by default `path`.
        warn: Whether to log a warning if frames are damaged. Those that cannot be decoded are skipped.

    Raises:
        SgtoolError: The file is not a readable video, or is truncated. The latter follows its last frame.
    """
    name = name or str(path)
    last_index = -1
    for frame in _decode_file(path, name, start_time=after, warn=warn):
        if (index := get_sample_index(frame.time, fps)) > last_index:
            last_index = index
            if (time := round(frame.time, TIME_DECIMALS)) > after:
                yield time, frame.render(name)


class FrameReader:
    """Random access to sampled frames. Requests in time order share one decoding pass."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._time = 0.0
        self._frames: Iterator[VideoFrame] = iter(())

    def read_frame(self, path: Path, time: float) -> DecodedImage:
        """Return the first frame at or after `time` seconds.

        Raises:
            SgtoolError: The video is unreadable, or ends before `time`.
        """
        is_ahead = path == self._path and time > self._time
        if not is_ahead or (time >= self._time + _MIN_SEEK_DISTANCE and _is_seekable(path)):
            self._path, self._frames = path, _decode_file(path, str(path), start_time=time)
        self._time = math.inf  # after a failure, the next call reopens the file
        for frame in self._frames:
            if round(frame.time, TIME_DECIMALS) >= time:
                self._time = time
                return frame.render(path)
        raise SgtoolError(f"{path}: ends before {time:g} s; give the video that the graphs were made from")


def write_video(frames: Iterable[tuple[float, Image.Image]], path: Path) -> None:
    """Write (time in seconds, image) pairs as H.264 in MP4. The file appears only when it is complete."""
    av = import_extra("av", "video")
    time_base = Fraction(1, 10**TIME_DECIMALS)
    with (
        atomic_output(path) as temporary_path,
        temporary_path.open("wb") as file,
        av.open(file, "w", "mp4") as container,
    ):
        stream = container.add_stream("h264", options={"preset": "veryfast", "colorspace": "smpte170m"})
        codec = stream.codec_context
        for time, image in frames:
            if not codec.is_open:  # chroma subsampling requires even sides
                codec.width, codec.height = (side + side % 2 for side in image.size)
                codec.time_base = time_base
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = round(time / time_base), time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def select_video_stream(container: Any, name: str) -> Any:
    """Return the first decodable video stream of an open PyAV container. Cover art comes last.

    Raises:
        SgtoolError: There is none. The message starts with `name`.
    """
    streams = [stream for stream in container.streams.video if stream.codec_context is not None]
    if not streams:
        raise SgtoolError(f"{name}: has no video stream that can be decoded; give a video or an image")
    return min(streams, key=lambda stream: bool(stream.disposition & type(stream.disposition).attached_pic))


def _decode_file(path: Path, name: str, start_time: float, warn: bool = False) -> Iterator[VideoFrame]:
    """Yield the frames in display order. Those long before `start_time` seconds may be omitted."""
    av = import_extra("av", "video")
    try:
        with path.open("rb") as file, av.open(file, options=NO_PROTOCOLS) as container:
            decoder = _FileDecoder(container, name)
            frames = decoder.iter_frames()
            if (first_frame := next(frames, None)) is None:
                raise SgtoolError(
                    f"{name}: has no frame that can be decoded; check the file or copy it again"
                )
            yield first_frame
            if start_time > _MIN_SEEK_DISTANCE and _is_seekable(path):
                decoder.seek(start_time - _MIN_SEEK_DISTANCE / 2)  # some formats seek imprecisely
                frames = decoder.iter_frames()
            yield from frames
            decoder.check_complete(path)
    except (av.FFmpegError, OSError) as error:
        raise SgtoolError(
            f"{name}: cannot be read ({error.strerror}); check the file or copy it again"
        ) from None
    if warn and decoder.damaged_frame_count:
        logger.warning("%s: damaged frames were skipped or concealed: %d", name, decoder.damaged_frame_count)


class _FileDecoder:
    """Decodes one video stream, skips damaged packets, and gives each frame an increasing time."""

    def __init__(self, container: Any, name: str) -> None:
        self.damaged_frame_count = 0
        self._container, self._name = container, name
        self._format = _get_format_name(container)
        self._stream = select_video_stream(container, name)
        self._stream.codec_context.thread_type = "AUTO"
        self._frame_interval = 1 / float(self._stream.guessed_rate or _DEFAULT_FRAME_RATE)
        self._stream_start = float((self._stream.start_time or 0) * self._stream.time_base)
        self._first_timestamp: float | None = None
        self._end_timestamp = self._stream_start  # of all that was read
        self._frames_since_damage = _MAX_REORDERED_FRAMES

    def seek(self, time: float) -> None:
        timestamp = (self._first_timestamp or 0) + time
        self._container.seek(int(timestamp / self._stream.time_base), stream=self._stream)

    def iter_frames(self) -> Iterator[VideoFrame]:
        """Yield frames from the current position. Where timestamps are missing or restart, time continues."""
        pixel_aspect_ratio = float(self._stream.sample_aspect_ratio or 1)
        time, previous_timestamp = -math.inf, -math.inf
        for frame in self._decode_packets():
            # AVI stores no presentation timestamps, and FFmpeg's substitutes are permuted by B-frames.
            ticks = frame.dts if self._format == "avi" else frame.pts
            step = float(frame.duration * self._stream.time_base) if frame.duration else self._frame_interval
            if ticks is not None:
                timestamp = float(ticks * self._stream.time_base)
            else:
                timestamp = previous_timestamp + step if math.isfinite(time) else self._stream_start
            if self._first_timestamp is None:
                self._first_timestamp = timestamp
            if timestamp - self._first_timestamp > time:
                time = timestamp - self._first_timestamp
            elif timestamp > previous_timestamp:
                time += min(step, timestamp - previous_timestamp)
            else:
                time += step
            previous_timestamp = timestamp
            yield VideoFrame(time, frame, pixel_aspect_ratio)

    def _decode_packets(self) -> Iterator[Any]:
        av = import_extra("av", "video")
        max_duration = self._frame_interval
        # Matroska declares the duration of its longest stream, which may be audio.
        streams = () if self._format == "matroska" else (self._stream,)
        for packet in self._container.demux(*streams):
            duration = float(packet.duration * packet.time_base) if packet.duration else 0.0
            if packet.stream.index != self._stream.index:
                if packet.pts is not None:
                    self._extend_end(float(packet.pts * packet.time_base) + duration)
                continue
            max_duration = max(max_duration, duration)
            try:
                frames = packet.decode()
            except av.FFmpegError:
                self._record_damage()
                continue
            for frame in frames:
                self._extend_end((frame.time or 0) + max_duration)
                if frame.is_corrupt:
                    self._record_damage()
                else:
                    self._frames_since_damage += 1
                yield frame

    def _extend_end(self, timestamp: float) -> None:
        self._end_timestamp = max(self._end_timestamp, timestamp)

    def _record_damage(self) -> None:
        self.damaged_frame_count += 1
        self._frames_since_damage = 0

    def check_complete(self, path: Path) -> None:
        """Raise if the file is truncated. FFmpeg reports that as a normal end of file."""
        time_base = self._stream.time_base
        declared_end = {
            "mov": self._stream_start + (self._stream.duration or 0) * time_base,
            "avi": float(self._stream.frames * time_base),
            "matroska": (self._container.duration or 0) / 1e6,
        }.get(self._format, 0)
        position = f"{self._end_timestamp - self._stream_start:.1f}"
        if self._end_timestamp + max(_DURATION_TOLERANCE, self._frame_interval) < declared_end:
            position += f" of {declared_end - self._stream_start:.1f}"
        elif not (
            # An MPEG program stream declares no length, so only a damaged last frame shows truncation.
            (self._format == "mpeg" and self._frames_since_damage < _MAX_REORDERED_FRAMES)
            or (self._format == "asf" and path.stat().st_size < _read_declared_asf_size(path))
        ):
            return
        raise SgtoolError(f"{self._name}: is truncated at {position} s; copy it again")


def _get_format_name(container: Any) -> str:
    return container.format.name.split(",")[0]


def _is_seekable(path: Path) -> bool:
    """Return whether a timestamp identifies one position in the file."""
    return _check_timestamps_increase(path, get_file_state(path))


@lru_cache(maxsize=16)
def _check_timestamps_increase(path: Path, file_state: FileState | None) -> bool:
    """Scan the packets without decoding them. `file_state` invalidates the cache when the file changes."""
    av = import_extra("av", "video")
    try:
        with path.open("rb") as file, av.open(file, options=NO_PROTOCOLS) as container:
            if _get_format_name(container) in _INDEXED_FORMATS:
                return True
            if container.format.flags & av.format.Flags.no_timestamps.value:
                return False
            last_timestamp = -math.inf
            for packet in container.demux(select_video_stream(container, str(path))):
                if packet.dts is not None:
                    if packet.dts < last_timestamp:
                        return False
                    last_timestamp = packet.dts
            return math.isfinite(last_timestamp)
    except (av.FFmpegError, OSError):  # decoding reports the error, after the frames that precede it
        return False


def _read_declared_asf_size(path: Path) -> int:
    """Return the byte count in a WMV header, or 0 for a broadcast. FFmpeg does not expose it."""
    with path.open("rb") as file:
        fields = file.read(_ASF_MAX_HEADER_SIZE).partition(_ASF_FILE_PROPERTIES_GUID)[2]
    size, flags = _ASF_FILE_PROPERTIES.unpack_from(fields.ljust(_ASF_FILE_PROPERTIES.size, b"\0"))
    return 0 if flags & _ASF_BROADCAST_FLAG else size

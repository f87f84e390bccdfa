"""Repair of files that viewers display but Pillow rejects: invalid metadata, or a missing end marker.

Pillow's own switch for these, LOAD_TRUNCATED_IMAGES, is global and also accepts a file that lacks pixels.
"""

import re
import struct
import zlib
from collections.abc import Collection, Iterator
from io import BytesIO
from itertools import product
from typing import BinaryIO

from PIL import Image

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_PNG_DISPLAY_CHUNKS = (b"eXIf", b"iCCP")

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")  # not a stuffed byte, padding or a restart marker
_JPEG_SCAN_MARKER, _JPEG_PROGRESSIVE_MARKER = 0xDA, 0xC2
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, _JPEG_PROGRESSIVE_MARKER)
_JPEG_METADATA_MARKERS = (*range(0xE0, 0xF0), 0xFE)  # APP0 to APP15, and comments
_JPEG_DISPLAY_SEGMENTS = (b"Exif\0", b"ICC_PROFILE\0")
_JPEG_ADOBE_SEGMENT = re.compile(rb"\xff\xee\x00\x0eAdobe")  # states the color transform of the pixels
_JPEG_COEFFICIENTS = range(64)
_JPEG_TEST_PADDINGS = (b"\x00" * 64, b"\xa5" * 64)
_JPEG_FILL_COLOR = (128, 128, 128)  # libjpeg's output for blocks without data


def iter_repaired_files(stream: BinaryIO, max_pixels: int) -> Iterator[bytes]:
    """Yield copies of an image file with less and less metadata. Orientation and color profile go last.

    Nothing is yielded for other formats than JPEG, PNG and AVIF, or for a JPEG that lacks pixel data or
    has over `max_pixels` pixels. A malformed file may raise any exception.
    """
    header = stream.read(12)
    if header.startswith(_PNG_SIGNATURE):
        chunks = list(_split_png(header + stream.read()))
        for display_chunks in _iter_subsets(_PNG_DISPLAY_CHUNKS):
            kept_types = (*_PNG_PIXEL_CHUNKS, *display_chunks)
            yield _PNG_SIGNATURE + b"".join(chunk for chunk in chunks if chunk[4:8] in kept_types)
    elif header.startswith(_JPEG_START):
        segments = _split_jpeg(header + stream.read())
        if segments and _has_all_blocks(_join_jpeg(segments, ()), max_pixels):
            for display_segments in _iter_subsets(_JPEG_DISPLAY_SEGMENTS):
                yield _join_jpeg(segments, display_segments) + _JPEG_END
    elif header[4:] == b"ftypavif":
        # The decoder skips an item of unknown type. AVIF stores its orientation outside the EXIF item.
        yield (header + stream.read()).replace(b"Exif", b"skip", 1)


def _iter_subsets(pair: tuple[bytes, bytes]) -> Iterator[tuple[bytes, ...]]:
    yield from (pair, pair[:1], pair[1:], ())


def _split_png(content: bytes) -> Iterator[bytes]:
    """Yield each chunk with its length, type and checksum, except metadata chunks that fail the checksum."""
    start = len(_PNG_SIGNATURE)
    while start + 12 <= len(content):
        length, chunk_type = struct.unpack_from(">I4s", content, start)
        chunk = content[start : start + length + 12]
        if chunk_type in _PNG_PIXEL_CHUNKS or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            yield chunk
        start += len(chunk)


def _split_jpeg(content: bytes) -> list[bytes]:
    """Return the segments up to the scan that completes the image, or [] if that scan is missing.

    A scan's segment includes its entropy-coded data.
    """
    segments = []
    missing: set[tuple[int, int]] = set()  # (component id, coefficient index)
    is_progressive = False
    match = _JPEG_MARKER.search(content, len(_JPEG_START))
    while match and match[0] != _JPEG_END:
        start, marker = match.start(), match[0][1]
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        payload = content[start + 4 : end]
        match = _JPEG_MARKER.search(content, end)
        if marker == _JPEG_SCAN_MARKER:
            end = match.start() if match else len(content)
        segments.append(content[start:end])
        if marker in _JPEG_FRAME_MARKERS:
            is_progressive = marker == _JPEG_PROGRESSIVE_MARKER
            missing = set(product(payload[6::3], _JPEG_COEFFICIENTS))
        elif marker == _JPEG_SCAN_MARKER:
            first, last, approximation = payload[-3:]
            if not is_progressive:
                missing -= set(product(payload[1:-3:2], _JPEG_COEFFICIENTS))
            elif approximation & 0x0F == 0:  # the scan holds the coefficients' lowest bit
                missing -= set(product(payload[1:-3:2], range(first, last + 1)))
            if not missing:
                return segments
    return []


def _join_jpeg(segments: list[bytes], kept_metadata: Collection[bytes]) -> bytes:
    """Return a file without an end marker. It keeps the metadata whose identifier is in `kept_metadata`."""
    return _JPEG_START + b"".join(
        segment
        for segment in segments
        if segment[1] not in _JPEG_METADATA_MARKERS
        or segment.startswith(tuple(kept_metadata), 4)
        or _JPEG_ADOBE_SEGMENT.match(segment)
    )


def _has_all_blocks(content: bytes, max_pixels: int) -> bool:
    """Return whether the last scan is complete: then bytes that are appended to it change no pixel."""
    checksums = set()
    for padding in _JPEG_TEST_PADDINGS:
        image = Image.open(BytesIO(content + padding + _JPEG_END), formats=["JPEG"])
        if image.width * image.height > max_pixels:
            return False
        checksums.add(zlib.crc32(image.tobytes()))
    # The decoder skips padding that directly precedes a restart marker, and fills in the remaining blocks.
    corner = image.crop((image.width - 1, image.height - 1, *image.size)).convert("RGB").getpixel((0, 0))
    has_restart_markers = b"\xff\xdd\x00\x04" in content
    return len(checksums) == 1 and not (has_restart_markers and corner == _JPEG_FILL_COLOR)

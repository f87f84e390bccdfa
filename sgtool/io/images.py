"""Image decoding. The result is what a viewer displays, whatever the format, color mode or orientation."""

import struct
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from sgtool.errors import SgtoolError, import_extra
from sgtool.io.color import HDR_TRANSFERS, WHITE_LEVELS, convert_to_8_bits, convert_to_srgb
from sgtool.io.image_repair import iter_repaired_files

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".webp", ".bmp", ".tif", ".tiff"}
    | {".heic", ".heif", ".hif", ".avif"}
)
MAX_PIXELS = 300_000_000

_PILLOW_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
_AVIF_HEADER_SIZE = 1 << 14  # bytes that are searched for the color box
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)

# Pillow's default limit would refuse a 200-megapixel phone image. `_open_image` enforces MAX_PIXELS.
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS) if Image.MAX_IMAGE_PIXELS else None
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# These plugins warn about invalid metadata, which is ignored.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Jpeg|Png|Tiff)ImagePlugin")


class DecodedImage(NamedTuple):
    """An image as it is displayed.

    Attributes:
        pixels: 8-bit sRGB, possibly downscaled.
        width: Full displayed width in pixels. Boxes refer to this size, not to that of `pixels`.
        height: Full displayed height in pixels.
    """

    pixels: Image.Image
    width: int
    height: int


class NamedBytes(bytes):
    """The content of an image file that has no path, with the name that error messages use for it."""

    name: str

    def __new__(cls, content: bytes, name: str = "") -> "NamedBytes":
        instance = super().__new__(cls, content)
        instance.name = name
        return instance


ImageSource = Path | bytes | BinaryIO | DecodedImage | Image.Image | np.ndarray


def read_image(source: ImageSource, min_side: int | None = None) -> DecodedImage:
    """Decode an image to sRGB, apply its orientation and drop its metadata.

    Args:
        source: A path, an encoded file as bytes or as a binary file object (read from its current
            position), a PIL image, or a uint8 array of shape [H, W], [H, W, 3] (RGB) or [H, W, 4].
        min_side: If set, the pixels may be downscaled while both sides keep at least this length.

    Returns:
        The pixels, which share no memory with a PIL or array `source`, and the full displayed size.

    Raises:
        SgtoolError: The source is not an image, is damaged, or has more than MAX_PIXELS pixels.
    """
    if isinstance(source, DecodedImage):
        return source
    if isinstance(source, np.ndarray):
        source = _convert_array(source)
    if isinstance(source, Image.Image):
        with _translate_errors("the PIL image"):
            _check_size(*source.size)
            pixels = _render_image(source)
        return DecodedImage(pixels, *pixels.size)
    file = source if isinstance(source, Path | bytes) else read_image_bytes(source)
    return _read_with_repair(file, lambda content: _decode_file(content, min_side))


def read_image_size(source: ImageSource) -> tuple[int, int]:
    """Return the displayed (width, height) in pixels, from the header where the format allows it.

    Raises:
        SgtoolError: As `read_image`.
    """
    if not isinstance(source, Path | bytes):
        image = read_image(source)
        return image.width, image.height
    return _read_with_repair(source, _read_file_size)


def read_image_orientation(path: Path) -> int:
    """Return the EXIF orientation, 1 to 8, of the pixels as Pillow decodes them. It turns a TIFF itself."""

    def read_orientation(file: Path | bytes) -> int:
        with _open_image(file) as image:
            return 1 if image.format == "TIFF" else _read_orientation(image)

    return _read_with_repair(path, read_orientation)


def read_image_bytes(source: bytes | BinaryIO) -> bytes:
    """Return the encoded content of a bytes-like object or a binary file object.

    Raises:
        SgtoolError: The file object is closed, unreadable or in text mode.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    try:
        if isinstance(source.read(0), bytes):
            return source.read()
    except (OSError, ValueError) as error:
        raise SgtoolError(f"the image file cannot be read ({error}); open it with 'rb'") from None
    raise SgtoolError("the image file is open in text mode; open it with 'rb'")


def _convert_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or not array.size:
        raise SgtoolError(
            f"a {array.dtype} array of shape {array.shape} is not an image; pass uint8 [height, width, 3]"
        )
    return Image.fromarray(array)


def _read_with_repair[T](file: Path | bytes, read: Callable[[Path | bytes], T]) -> T:
    """Call `read(file)`. If it fails, retry on repaired copies, and else report the first failure."""
    with _translate_errors(str(file) if isinstance(file, Path) else getattr(file, "name", "the given file")):
        try:
            return read(file)
        except (Image.DecompressionBombError, SgtoolError):
            raise
        except Exception:
            with _open_stream(file) as stream, suppress(Exception):
                for content in iter_repaired_files(stream, MAX_PIXELS):
                    with suppress(Exception):
                        return read(content)
            raise


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Convert any decoder failure to an SgtoolError that starts with `name`."""
    try:
        yield
    except SgtoolError as error:
        raise SgtoolError(f"{name}: {error}") from None
    except Image.DecompressionBombError:
        raise SgtoolError(f"{name}: has over {MAX_PIXELS // 10**6} megapixels; scale it down first") from None
    except Image.UnidentifiedImageError:
        formats = ", ".join([*_PILLOW_FORMATS, "HEIC"])
        raise SgtoolError(f"{name}: is empty or not an image; use one of {formats}") from None
    except Exception as error:  # the parsers raise struct.error, KeyError, TypeError and more
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise SgtoolError(f"{name}: cannot be read ({cause}); check the file or copy it again") from None


def _decode_file(file: Path | bytes, min_side: int | None) -> DecodedImage:
    with _open_image(file) as image:
        _restore_low_bytes(image, file)
        width, height = _get_displayed_size(image)
        if min_side:
            image.draft("RGB", (min_side, min_side))
        return DecodedImage(_render_image(image, min_side), width, height)


def _read_file_size(file: Path | bytes) -> tuple[int, int]:
    with _open_image(file) as image:
        return _get_displayed_size(image)


def _open_stream(file: Path | bytes) -> BinaryIO:
    return file.open("rb") if isinstance(file, Path) else BytesIO(file)


@contextmanager
def _open_image(file: Path | bytes) -> Iterator[Image.Image]:
    with _open_stream(file) as stream:
        try:
            image: Image.Image = Image.open(stream, formats=_PILLOW_FORMATS)
        except Image.UnidentifiedImageError:
            stream.seek(0)
            is_heif = stream.read(12)[4:].removeprefix(b"ftyp") in _HEIF_BRANDS
            stream.seek(0)
            image = _open_heif(stream) if is_heif else _open_float_tiff(stream)
        _check_size(*image.size)
        if image.format == "AVIF":
            image.info["nclx_profile"] = _read_avif_hdr_profile(stream)
        yield image


def _read_avif_hdr_profile(stream: BinaryIO) -> dict[str, int] | None:
    """Return the first color box as pillow-heif would, if it declares HDR. Pillow does not expose it."""
    stream.seek(0)
    color_box = stream.read(_AVIF_HEADER_SIZE).partition(b"colr")[2]
    color_type, primaries, transfer = struct.unpack_from(">4sHH", color_box.ljust(8))
    if color_type != b"nclx" or transfer not in HDR_TRANSFERS:
        return None
    return {"color_primaries": primaries, "transfer_characteristics": transfer}


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not width * height:
        raise Image.UnidentifiedImageError


def _open_heif(stream: BinaryIO) -> Image.Image:
    # The plugin class is used directly, so that Pillow's global registry stays as the application set it.
    return import_extra("pillow_heif", "heic").HeifImageFile(stream)


def _open_float_tiff(stream: BinaryIO) -> Image.Image:
    """Decode a floating-point TIFF. Pillow opens only those with a single 32-bit channel."""
    import tifffile

    try:
        page = tifffile.TiffFile(stream).pages.first
    except Exception:  # the parser raises many types for a file that is not a TIFF
        raise Image.UnidentifiedImageError from None
    if page.sampleformat != tifffile.SAMPLEFORMAT.IEEEFP or page.samplesperpixel not in (1, 3, 4):
        raise Image.UnidentifiedImageError
    if page.size > MAX_PIXELS * page.samplesperpixel:
        raise Image.DecompressionBombError
    values = page.asarray()
    image = convert_to_8_bits(np.moveaxis(values, 0, -1) if page.axes == "SYX" else values)
    image.info["icc_profile"] = page.tags.valueof("InterColorProfile")
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image


def _restore_low_bytes(image: Any, file: Path | bytes) -> None:
    """Rescale, in place, a 16-bit color image whose samples use only 10 to 14 bits.

    Pillow keeps the high byte of each sample, which is nearly zero in such an image. Decoding again with
    the opposite byte order yields the low byte.
    """
    tiles = getattr(image, "tile", None)
    if image.mode not in ("RGB", "RGBA") or not tiles:
        return
    arguments = tiles[0].args
    raw_mode = str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)  # "RGB;16L"
    layout, byte_order = raw_mode[:-1], raw_mode[-1:]
    if not layout.endswith(";16"):
        return
    high_bytes = np.asarray(image)  # [H, W, channels]
    if high_bytes[..., :3].max() > WHITE_LEVELS[-2] >> 8:
        return
    is_little_endian = byte_order == "L" or (byte_order == "N" and sys.byteorder == "little")
    swapped_mode = layout + ("B" if is_little_endian else "L")
    swapped_image: Any
    with _open_image(file) as swapped_image:
        swapped_image.tile = [
            tile._replace(args=swapped_mode if isinstance(tile.args, str) else (swapped_mode, *tile.args[1:]))
            for tile in swapped_image.tile
        ]
        image.paste(convert_to_8_bits(high_bytes.astype(np.uint16) << 8 | np.asarray(swapped_image)))


def _read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, 1 to 8. Missing or invalid metadata counts as 1, upright."""
    if image.format == "PNG" and "exif" not in image.info:
        image.load()  # EXIF may follow the pixels; errors in those must not be suppressed below
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Pillow's EXIF parser raises struct.error, SyntaxError, ValueError and more
        return 1
    return orientation if orientation in _TRANSPOSE_BY_ORIENTATION else 1


def _get_displayed_size(image: Image.Image) -> tuple[int, int]:
    # Pillow has already applied the orientation to the size of a TIFF.
    if image.format != "TIFF" and _read_orientation(image) in _AXIS_SWAPPING_ORIENTATIONS:
        return image.height, image.width
    return image.size


def _render_image(image: Image.Image, min_side: int | None = None) -> Image.Image:
    """Return an upright sRGB copy of `image` without metadata."""
    image.load()
    # ImageOps.exif_transpose serializes the EXIF data again, and fails on a single invalid tag.
    transpose = _TRANSPOSE_BY_ORIENTATION.get(_read_orientation(image))
    image = convert_to_srgb(image.copy() if transpose is None else image.transpose(transpose), min_side)
    image.info = {}  # Pillow would copy a comment into any file that is saved from these pixels
    return image

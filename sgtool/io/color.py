"""Conversion of any bit depth and color space to the 8-bit sRGB that the models take."""

import threading
from functools import cache, lru_cache
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from sgtool.errors import import_extra

# The maxima of 8, 10, 12, 14 and 16 bits. A 16-bit file does not state how many bits the camera used.
WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)

_MAX_UNIT_RANGE_PEAK = 16  # a float image with a lower peak has its white at 1.0
_MODE_BY_ICC_COLOR_SPACE = {b"GRAY": "L", b"CMYK": "CMYK"}
_ICC_COLOR_SPACE_FIELD = slice(16, 20)

# Code points of ITU-T H.273, which FFmpeg and HEIF share.
_BT709, _UNSPECIFIED, _RESERVED = 1, 2, 3
HDR_TRANSFERS = (16, 18)  # PQ, HLG
_WIDE_GAMUT_PRIMARIES = (9, 11, 12)  # BT.2020, DCI-P3, Display P3

_color_mapper_lock = threading.Lock()


def convert_to_8_bits(values: np.ndarray) -> Image.Image:
    """Scale integer or float samples of shape [H, W] or [H, W, channels] to an 8-bit image.

    White is 1.0 for floats near the unit range, and else the first of WHITE_LEVELS that no sample exceeds.
    Alpha is scaled separately.
    """
    samples = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    for channels in (samples[..., :3], samples[..., 3:]) if samples.ndim == 3 else (samples,):
        peak = float(channels.max(initial=0))
        if values.dtype.kind == "f" and peak < _MAX_UNIT_RANGE_PEAK:
            channels *= 255
        else:
            channels *= 255 / next((level for level in WHITE_LEVELS if peak <= level), peak)
    return Image.fromarray(samples.clip(0, 255, out=samples).round(out=samples).astype(np.uint8))


def convert_to_srgb(image: Image.Image, min_side: int | None = None) -> Image.Image:
    """Convert `image` to mode RGB: composite it on white, and apply its ICC or HEIF color profile.

    Args:
        image: A loaded image of any mode. It may be returned as it is.
        min_side: If set, an image that needs a color transform is first downscaled, to no less than this
            many pixels a side, because the transform costs more than decoding.
    """
    icc_profile, nclx_profile = image.info.get("icc_profile"), image.info.get("nclx_profile")
    reduction = max(1, min(image.size) // min_side) if min_side else 1
    if image.mode.startswith(("I", "F")):  # Image.convert would clip the samples at 255
        image = convert_to_8_bits(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if icc_profile and isinstance(icc_profile, bytes):
        if transform := _build_icc_transform(icc_profile):
            if image.mode != "CMYK":
                image = image.convert("L" if transform.input_mode == "L" else "RGB")
            if image.mode == transform.input_mode:
                image = transform.apply(image.reduce(reduction))
    elif nclx_profile:
        transfer, primaries = nclx_profile["transfer_characteristics"], nclx_profile["color_primaries"]
        if _needs_color_mapping(transfer, primaries):
            frame = import_extra("av", "heic").VideoFrame.from_image(image.convert("RGB").reduce(reduction))
            frame.color_trc, frame.color_primaries = transfer, primaries
            image = convert_frame_to_srgb(frame, frame.width, frame.height)
    return image if image.mode == "RGB" else image.convert("RGB")


def convert_frame_to_srgb(frame: Any, width: int, height: int) -> Image.Image:
    """Scale an `av.VideoFrame` to `width` × `height` RGB pixels. FFmpeg's scaler maps HDR and wide gamuts.

    Raises:
        OSError: FFmpeg does not support the frame's color space.
    """
    if frame.colorspace == _RESERVED:  # written by some cameras, and ignored by players
        frame.colorspace = _UNSPECIFIED
    if not _needs_color_mapping(frame.color_trc, frame.color_primaries):
        return frame.to_image(width=width, height=height)
    with _color_mapper_lock:
        mapped_frame = _get_color_mapper().reformat(
            frame, width, height, "rgb24", dst_color_trc=_BT709, dst_color_primaries=_BT709
        )
    return Image.fromarray(mapped_frame.to_ndarray())


def _needs_color_mapping(transfer: int, primaries: int) -> bool:
    return transfer in HDR_TRANSFERS or primaries in _WIDE_GAMUT_PRIMARIES


@cache
def _get_color_mapper() -> Any:
    """Return the shared scaler. Its lookup table takes seconds to build, and is reused for like frames."""
    from av.video.reformatter import VideoReformatter

    return VideoReformatter()


@lru_cache(maxsize=16)
def _build_icc_transform(profile: bytes) -> Any:
    """Return the transform from `profile` to sRGB, or None if the profile is invalid or equals sRGB."""
    from PIL import ImageCms

    mode = _MODE_BY_ICC_COLOR_SPACE.get(profile[_ICC_COLOR_SPACE_FIELD], "RGB")
    try:
        transform = ImageCms.buildTransform(BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    color_cube = (51 * np.indices((6, 6, 6), np.uint8)).T.reshape(1, -1, 3)  # [1, 216, 3]
    probe = Image.fromarray(color_cube).convert(mode)
    difference = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(difference).max() > 1 else None

"""The box of a COCO annotation or result: its `bbox`, or else the bounds of its other geometry."""

from collections.abc import Iterator

import msgspec

from sgtool.datasets.geometry import convert_center_to_box, convert_xywh_to_box, enclose_points
from sgtool.errors import format_value
from sgtool.structures.scene_graph import Box

type CocoBbox = tuple[float, ...] | None  # left, top, width, height; empty or None if there is no box

# COCO's compressed run lengths: 5 data bits and a continuation bit per character, from "0" upwards.
_RLE_DATA_BITS = 5
_RLE_DATA_MASK = 0b011111
_RLE_SIGN_BIT = 0b010000
_RLE_CONTINUATION_BIT = 0b100000


class _RunLengthMask(msgspec.Struct):
    size: tuple[int, int]  # height, width
    counts: list[int] | str  # alternating runs of 0 and 1, in column-major order


class CocoGeometry(msgspec.Struct):
    """The fields that define a box when `bbox` does not. They are large, so they are decoded on demand."""

    segmentation: list[list[float] | float] | _RunLengthMask | None = None
    keypoints: list[float] | None = None  # x, y, visibility
    poly: list[float] | None = None  # the corners of an oriented box, in Ultralytics' results

    def compute_box(self) -> Box | None:
        """Return the bounds of the geometry in pixels, or None if there is none."""
        if isinstance(self.segmentation, _RunLengthMask):
            return _compute_mask_box(self.segmentation)
        coordinates = self.poly or [
            value
            for polygon in self.segmentation or ()
            for value in (polygon if isinstance(polygon, list) else [polygon])
        ]
        if not coordinates and self.keypoints:
            triples = zip(*(self.keypoints[offset::3] for offset in range(3)), strict=False)
            coordinates = [value for x, y, visibility in triples if visibility for value in (x, y)]
        return enclose_points(coordinates[::2], coordinates[1::2]) if len(coordinates) > 1 else None


def convert_coco_bbox(bbox: CocoBbox, image: object, degrees: float | None = None) -> Box | None:
    """Convert a `bbox` that is rotated by `degrees` about its center.

    Returns:
        The axis-aligned box, or None for the placeholders `[]`, null and `[0, 0, 0, 0]`.

    Raises:
        ValueError: `bbox` does not have four numbers. The message names `image`.
    """
    if not bbox or not any(bbox):
        return None
    if len(bbox) != 4:
        raise ValueError(
            f"image {image!r}: bbox {format_value(list(bbox))} is invalid; give left, top, width, height"
        )
    left, top, width, height = bbox
    if degrees:
        return convert_center_to_box(left + width / 2, top + height / 2, width, height, degrees)
    return convert_xywh_to_box(left, top, width, height)


def _compute_mask_box(mask: _RunLengthMask) -> Box | None:
    height = max(mask.size[0], 1)
    run_lengths = _decode_run_lengths(mask.counts) if isinstance(mask.counts, str) else mask.counts
    xs: list[int] = []
    ys: list[int] = []
    offset = 0
    for index, length in enumerate(run_lengths):
        if index % 2 and length > 0:
            first_x, first_y = divmod(offset, height)
            last_x, last_y = divmod(offset + length - 1, height)
            xs += first_x, last_x + 1
            # A run that continues in the next column touches the bottom and the top row.
            ys += (first_y, last_y + 1) if first_x == last_x else (0, height)
        offset += length
    return enclose_points(xs, ys) if xs else None


def _decode_run_lengths(text: str) -> list[int]:
    run_lengths: list[int] = []
    for index, value in enumerate(_decode_signed_integers(text)):
        # From the fourth on, a value is the difference from the previous run of the same kind.
        run_lengths.append(value + run_lengths[-2] if index > 2 else value)
    return run_lengths


def _decode_signed_integers(text: str) -> Iterator[int]:
    value = shift = 0
    for character in text:
        bits = ord(character) - ord("0")
        value |= (bits & _RLE_DATA_MASK) << shift
        shift += _RLE_DATA_BITS
        if not bits & _RLE_CONTINUATION_BIT:
            yield value - (1 << shift) if bits & _RLE_SIGN_BIT else value
            value = shift = 0

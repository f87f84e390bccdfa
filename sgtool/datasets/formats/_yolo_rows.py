"""Parse the rows of YOLO label files.

A row is a class id followed by a box (center and size), a polygon, or a box and keypoints, then optionally a
score and a track id. Nothing marks which, so some rows have several readings. Those are resolved by the other
rows of the split, or refused.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sgtool.datasets.annotations import CocoIds
from sgtool.datasets.class_names import get_class_name
from sgtool.datasets.geometry import convert_center_to_box, enclose_points
from sgtool.datasets.parsing import report_value_errors
from sgtool.errors import SgtoolError
from sgtool.io.text_files import open_text
from sgtool.structures.scene_graph import Box, SceneObject

_BOX_LENGTH = 4
_ORIENTED_BOX_LENGTH = 8
_MAX_OVERHANG = 0.5  # how far a coordinate may lie outside 0..1
_ROUNDING_TOLERANCE = 0.01  # as in Ultralytics' label check
_PARALLELOGRAM_TOLERANCE = 0.001
_KEYPOINT_MARGIN = 0.1  # how far a keypoint may lie outside its box, as a fraction of the box size
_MIN_KEYPOINT_CONFIDENCE = 0.5
_VISIBILITY_FLAGS = {0, 1, 2}
_SUFFIX_LENGTHS = (0, 1, 2)  # nothing; a score or a track id; both


@dataclass(frozen=True)
class RowFormat:
    """What the dataset's `data.yaml` states about its rows.

    Attributes:
        keypoint_length: The number of keypoint values after each box, from `kpt_shape`.
        task: "detect" if all rows are boxes, "segment" or "obb" if longer rows are polygons, or None.
        is_training_data: Whether the file lists the split, so that its rows are labels, not predictions.
    """

    keypoint_length: int | None = None
    task: str | None = None
    is_training_data: bool = False

    @property
    def has_polygons(self) -> bool:
        return self.task in ("segment", "obb")


class _Reading(NamedTuple):
    """One interpretation of a row."""

    box: Box
    score: float | None
    shape: str  # "box", "polygon" or "oriented box"

    @property
    def layout(self) -> tuple[bool, bool]:
        """What all rows from one tool have in common."""
        return self.shape == "box", self.score is None


class _PendingRow(NamedTuple):
    """A row whose reading depends on the other rows."""

    objects: list[SceneObject]
    object_index: int
    location: str
    readings: list[_Reading]
    pose_reading: _Reading | None


@dataclass
class RowParser:
    """Parses the label files of one split. Call `parse_file` for each, then `resolve_ambiguous_rows`."""

    class_ids: CocoIds
    row_format: RowFormat
    _pending_rows: list[_PendingRow] = field(default_factory=list)
    _certain_layouts: set[tuple[bool, bool]] = field(default_factory=set)
    _has_certain_pose: bool = False
    _long_row_count: int = 0  # rows with more than a box
    _long_row_lengths: set[int] = field(default_factory=set)

    def parse_file(self, file: Path, image: str) -> list[SceneObject]:
        """Return the file's objects, with boxes in 0..1. `resolve_ambiguous_rows` may update the list."""
        objects: list[SceneObject] = []
        for line_number, cells in _iter_rows(file):
            location = f"{file}, line {line_number}"
            class_id, readings, pose_reading = self._parse_row(cells, location)
            if len(readings) == 1 and not pose_reading:
                self._certain_layouts.add(readings[0].layout)
            elif not readings:
                self._has_certain_pose = True
            else:
                self._pending_rows.append(
                    _PendingRow(objects, len(objects), location, readings, pose_reading)
                )
            reading = next(filter(None, [*readings, pose_reading]))
            with report_value_errors(file):
                label = get_class_name(class_id, self.class_ids, image)
            objects.append(SceneObject(label, reading.box, reading.score))
        return objects

    def resolve_ambiguous_rows(self) -> None:
        """Update the objects of the rows that have several readings.

        Raises:
            SgtoolError: The other rows do not determine the reading.
        """
        pose_rows = [row for row in self._pending_rows if row.pose_reading]
        if (
            not self._has_certain_pose
            and len(pose_rows) > self._long_row_count / 2
            and self._have_equal_lengths()
        ):
            raise SgtoolError(
                f"{pose_rows[0].location}: may be a polygon or a box with keypoints; in a data.yaml beside "
                'the labels, write "task: segment" or "kpt_shape: [keypoint count, 2 or 3]"'
            )
        for row in self._pending_rows:
            reading = (self._has_certain_pose and row.pose_reading) or self._select_reading(row)
            scene_object = row.objects[row.object_index]
            row.objects[row.object_index] = replace(scene_object, box=reading.box, score=reading.score)

    def _have_equal_lengths(self) -> bool:
        """Return whether the long rows differ by at most a track id, as those of a pose dataset do."""
        lengths = self._long_row_lengths
        return len(lengths) <= 2 and max(lengths) - min(lengths) <= 1

    def _parse_row(self, cells: list[str], location: str) -> tuple[int, list[_Reading], _Reading | None]:
        """Return the class id, the readings as a box or polygon, and the reading as a box with keypoints."""
        try:
            class_id, *values = map(float, cells)
        except ValueError:
            class_id, values = 0, []
        ends_with_integer = cells[-1].isdecimal()
        pose_reading = None
        keypoint_length = self.row_format.keypoint_length
        if keypoint_length and len(values) > _BOX_LENGTH + 1:
            suffix = values[_BOX_LENGTH + keypoint_length :]
            if len(values) < _BOX_LENGTH + keypoint_length or len(suffix) not in _SUFFIX_LENGTHS:
                raise SgtoolError(
                    f"{location}: has {len(cells)} numbers, and kpt_shape requires "
                    f"{1 + _BOX_LENGTH + keypoint_length}; correct the row or kpt_shape"
                )
            values = values[:_BOX_LENGTH] + suffix
            readings = [
                reading for reading in _list_readings(values, ends_with_integer) if reading.shape == "box"
            ]
        else:
            readings = _list_readings(values, ends_with_integer)
            if len(values) > _BOX_LENGTH + 1 and not self.row_format.has_polygons:
                self._long_row_count += 1
                self._long_row_lengths.add(len(values))
                if self._has_certain_pose or not readings or self._have_equal_lengths():
                    pose_reading = self._find_pose_reading(values, ends_with_integer, readings)
        if not class_id.is_integer() or not (readings or pose_reading):
            raise SgtoolError(
                f"{location}: is not a YOLO label; write a class id, then the box's center x, center y, "
                'width and height and an optional score, all from 0 to 1, as in "0 0.5 0.5 0.2 0.1"'
            )
        return int(class_id), readings, pose_reading

    def _find_pose_reading(
        self, values: list[float], ends_with_integer: bool, readings: list[_Reading]
    ) -> _Reading | None:
        if any(reading.shape == "oriented box" for reading in readings):
            return None
        # Any polygon is formally a box with 2D keypoints. Without kpt_shape, Ultralytics trains on a polygon.
        for dimensions in (3,) if self.row_format.is_training_data else (3, 2):
            for suffix_length in _SUFFIX_LENGTHS:
                end = len(values) - suffix_length
                if end <= _BOX_LENGTH or (end - _BOX_LENGTH) % dimensions:
                    continue
                if _are_plausible_keypoints(values[:end], dimensions):
                    box_readings = _list_readings(values[:_BOX_LENGTH] + values[end:], ends_with_integer)
                    if reading := next((reading for reading in box_readings if reading.shape == "box"), None):
                        return reading
        return None

    def _select_reading(self, row: _PendingRow) -> _Reading:
        readings = row.readings
        is_label = self.row_format.has_polygons or self.row_format.is_training_data
        for is_preferred in (
            lambda reading: self.row_format.task == "detect" and reading.shape == "box",
            lambda reading: reading.layout in self._certain_layouts,
            lambda reading: reading.shape == "oriented box",
            lambda reading: reading.shape != "box" or _is_inside_image(reading.box),  # detectors clip boxes
            lambda reading: is_label and reading.score is None,
        ):
            readings = list(filter(is_preferred, readings)) or readings
            if len({reading.box for reading in readings}) == 1:
                return readings[0]
        raise SgtoolError(
            f"{row.location}: ends with either a polygon's corner or a score and a track id; "
            'in a data.yaml beside the labels, write "task: segment" or "task: detect"'
        )


def _iter_rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    with open_text(file) as text:
        for line_number, line in enumerate(text, 1):
            cells = line.lstrip("\ufeff").replace(";", " ").split()
            if len(cells) == 1:
                cells = cells[0].split(",")
            elif "," in line:  # a delimiter before a space, or else a decimal mark
                cells = [cell.strip(",").replace(",", ".") for cell in cells]
            if any(cells) and not cells[0].startswith("#"):
                yield line_number, cells


def _list_readings(values: list[float], ends_with_integer: bool) -> list[_Reading]:
    """Return the valid readings as a box or a polygon. Those without a score come first."""
    count = len(values)
    layouts: list[tuple[int, float | None]] = []  # the number of coordinates, and the score
    if count % 2:
        if ends_with_integer:
            layouts.append((count - 1, None))
        layouts.append((count - 1, values[-1]))
    elif count:
        layouts.append((count, None))
        # Ultralytics' track ids start at 1, and polygons often end on the top edge.
        if ends_with_integer and (values[-1] > 0 or count == _BOX_LENGTH + 2):
            layouts.append((count - 2, values[-2]))
    readings = []
    for length, score in layouts:
        if length < _BOX_LENGTH or not 0 <= (score or 0) <= 1:
            continue
        coordinates = values[:length]
        if length == _BOX_LENGTH:
            x, y, width, height = coordinates
            if _are_normalized([x, y, abs(width), abs(height)]):
                readings.append(_Reading(convert_center_to_box(x, y, width, height), score, "box"))
        elif _are_normalized(coordinates):
            shape = "oriented box" if _is_parallelogram(coordinates) else "polygon"
            readings.append(_Reading(enclose_points(coordinates[::2], coordinates[1::2]), score, shape))
    return readings


def _are_normalized(values: list[float]) -> bool:
    return min(values) >= -_MAX_OVERHANG and max(values) <= 1 + _MAX_OVERHANG and not math.isnan(sum(values))


def _is_inside_image(box: Box) -> bool:
    return all(-_ROUNDING_TOLERANCE <= side <= 1 + _ROUNDING_TOLERANCE for side in box)


def _is_parallelogram(coordinates: list[float]) -> bool:
    """Return whether the points are an oriented box, which normalization skews into a parallelogram."""
    if len(coordinates) != _ORIENTED_BOX_LENGTH:
        return False
    return all(
        abs(first + third - second - fourth) < _PARALLELOGRAM_TOLERANCE
        for first, second, third, fourth in (coordinates[::2], coordinates[1::2])
    )


def _are_plausible_keypoints(values: list[float], dimensions: int) -> bool:
    """Return whether `values` look like a box followed by keypoints of x, y and, in 3D, a visibility."""
    center_x, center_y, width, height = values[:_BOX_LENGTH]
    xs, ys = values[_BOX_LENGTH::dimensions], values[_BOX_LENGTH + 1 :: dimensions]
    visibilities = values[_BOX_LENGTH + 2 :: 3] if dimensions == 3 else [1.0] * len(xs)
    if dimensions == 3 and len(xs) > 1 and set(visibilities) <= _VISIBILITY_FLAGS:
        return True
    if not _is_inside_image(convert_center_to_box(center_x, center_y, width, height)):
        return False
    max_offset = 0.5 + _KEYPOINT_MARGIN
    return all(
        (0 <= visibility <= 1 or visibility in _VISIBILITY_FLAGS)
        and (
            visibility < _MIN_KEYPOINT_CONFIDENCE
            or (x, y) == (0, 0)
            or (abs(x - center_x) <= max_offset * width and abs(y - center_y) <= max_offset * height)
        )
        for x, y, visibility in zip(xs, ys, visibilities, strict=True)
    )

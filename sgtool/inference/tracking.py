"""Object ids that persist across a video's frames, by SORT with buffered IoU from the `trackers` library."""

import sys
import warnings
from collections import defaultdict
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from msgspec.structs import replace

from sgtool.errors import import_extra
from sgtool.structures.scene_graph import SceneGraph, SceneObject, normalize_label

_TRACK_TIMEOUT = 2.5  # seconds that an undetected object keeps its id, in addition to one frame interval
_MAX_FRAME_INTERVAL = 1.0  # seconds; sparser sampling extends neither the timeout nor the box buffer
_MIN_IOU = 0.1
_MIN_BOX_BUFFER = 0.3  # fraction of its size by which a box is enlarged for matching
_LIBRARY_FRAME_RATE = 30  # `trackers` counts lost_track_buffer in frames at this rate
_UNASSIGNED_ID = -1


class Tracker:
    """Assigns ids within one video. Each label is tracked separately, as a coat has its wearer's box.

    Args:
        fps: The number of graphs per second.
    """

    def __init__(self, fps: float) -> None:
        self._library, self._supervision = _import_libraries()
        self._fps = fps
        self._frame_interval = min(1 / fps, _MAX_FRAME_INTERVAL)
        self._last_id = 0
        self._label_trackers: dict[str, Any] = defaultdict(self._create_label_tracker)

    def update(self, graph: SceneGraph) -> SceneGraph:
        """Return the next frame's graph with an id on each detected object. Existing ids are kept.

        Objects with score 0 were interpolated and are ignored, so replaying a run's output restores the
        state of that run.
        """
        objects = list(graph.objects)
        indices_by_label: dict[str, list[int]] = {label: [] for label in self._label_trackers}
        for index, scene_object in enumerate(objects):
            if scene_object.score != 0:
                indices_by_label.setdefault(normalize_label(scene_object.label), []).append(index)
                self._last_id = max(self._last_id, scene_object.id or 0)
        for label, indices in indices_by_label.items():
            track_ids = self._match_tracks(label, [objects[index] for index in indices], graph.time)
            for index, track_id in zip(indices, track_ids, strict=True):
                if objects[index].id is None:
                    objects[index] = replace(objects[index], id=track_id)
        return replace(graph, objects=objects)

    def _match_tracks(self, label: str, objects: list[SceneObject], time: float | None) -> list[int]:
        """Update the tracker of `label`, and return the track id of each object."""
        tracker = self._label_trackers[label]
        boxes = np.array([scene_object.box for scene_object in objects], float).reshape(-1, 4)
        track_ids = tracker.update(self._supervision.Detections(boxes), timestamp=time).tracker_id.tolist()
        # The library assigns an id only at a track's second box, and counts from 0 in each tracker.
        new_tracks = (track for track in tracker.tracks if track.tracker_id == _UNASSIGNED_ID)
        for index, scene_object in enumerate(objects):
            if track_ids[index] == _UNASSIGNED_ID:
                if scene_object.id is None:
                    self._last_id += 1
                next(new_tracks).tracker_id = track_ids[index] = scene_object.id or self._last_id
        if not tracker.tracks:
            del self._label_trackers[label]
        return track_ids

    def _create_label_tracker(self) -> Any:
        return self._library.SORTTracker(
            lost_track_buffer=round(_LIBRARY_FRAME_RATE * (_TRACK_TIMEOUT + self._frame_interval)),
            frame_rate=min(self._fps, _LIBRARY_FRAME_RATE),
            minimum_consecutive_frames=1,
            minimum_iou_threshold=_MIN_IOU,
            iou=self._library.BIoU(max(self._frame_interval, _MIN_BOX_BUFFER)),  # more motion at a low fps
        )


@cache
def _import_libraries() -> tuple[ModuleType, ModuleType]:
    """Return (trackers, supervision), also on a server where OpenCV cannot load for lack of libGL.

    `trackers` imports OpenCV, but SORT does not use it.
    """
    with warnings.catch_warnings(action="ignore"):  # supervision warns if OpenCV is missing
        supervision = import_extra("supervision", "video")
    try:
        import cv2  # noqa: F401
    except ImportError:
        sys.modules["cv2"] = ModuleType("cv2")
        try:
            return import_extra("trackers", "video"), supervision
        finally:
            del sys.modules["cv2"]
    return import_extra("trackers", "video"), supervision

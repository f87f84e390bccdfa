"""Temporal smoothing: objects and relations that the detector misses briefly are filled in."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sgtool.inference.tracking import Tracker
from sgtool.models.postprocess import PostProcessOptions
from sgtool.structures.boxes import compute_area, compute_iou
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject

# Both are one second, with a tolerance for the jitter of frame times.
_LOOKAHEAD = 0.95  # seconds of later frames that are buffered
_MAX_FILL_DISTANCE = 1.1  # seconds between a frame and those that it is filled in from
_SAME_ID_BONUS = 0.1  # added to the IoU when a relation's object is matched


class _RelationKey(NamedTuple):
    """Identifies a relation across frames. It has the object's label, as small objects lose their ids."""

    subject_id: int | None
    predicate: str
    object_label: str


class _Frame(NamedTuple):
    graph: SceneGraph
    time: float
    objects: dict[int | None, SceneObject]  # by id
    relations: dict[_RelationKey, Relation]


def track_and_smooth(
    graphs: Iterable[SceneGraph],
    fps: float,
    options: PostProcessOptions,
    read_history: Callable[[str], Iterable[SceneGraph]] | None = None,
) -> Iterator[SceneGraph]:
    """Assign ids to the objects of each video, and fill gaps of up to a second.

    A result depends only on earlier results and on the next second's graphs, so a resumed run needs no
    other state than its earlier output.

    Args:
        graphs: Graphs in time order within each video. Those without a `time` pass unchanged.
        fps: The number of graphs per second of video.
        options: Its `top` and `per_pair` also limit the smoothed graphs.
        read_history: Returns the results of an earlier run for a video's name.
    """
    for (is_video, name), group in groupby(graphs, lambda graph: (graph.time is not None, graph.image)):
        if not is_video:
            yield from group
            continue
        tracker = Tracker(fps)
        result = SceneGraph(objects=[], relations=[])
        for graph in read_history(name) if read_history and name else ():
            result = tracker.update(graph)
        for frame, later_frames in _iter_with_lookahead(map(tracker.update, group)):
            result = _smooth_frame(_index_frame(result), frame, later_frames, options)
            yield result


def _iter_with_lookahead(graphs: Iterable[SceneGraph]) -> Iterator[tuple[_Frame, Sequence[_Frame]]]:
    """Yield each frame with its successors, up to the first that is at least _LOOKAHEAD seconds later."""
    window: deque[_Frame] = deque()
    for graph in graphs:
        window.append(_index_frame(graph))
        while window[-1].time - window[0].time >= _LOOKAHEAD:
            yield window.popleft(), window
    while window:
        yield window.popleft(), window


def _index_frame(graph: SceneGraph) -> _Frame:
    return _Frame(
        graph,
        graph.time or 0,
        {scene_object.id: scene_object for scene_object in graph.objects if scene_object.id is not None},
        {_get_relation_key(graph.objects, relation): relation for relation in graph.relations},
    )


def _get_relation_key(objects: Sequence[SceneObject], relation: Relation) -> _RelationKey:
    return _RelationKey(objects[relation.subject].id, relation.predicate, objects[relation.object].label)


def _smooth_frame(
    previous: _Frame, current: _Frame, later_frames: Sequence[_Frame], options: PostProcessOptions
) -> SceneGraph:
    """Add what occurs both before and after `current`. At the ends of a track, one side suffices."""
    near_frames = [frame for frame in later_frames if frame.time - current.time <= _MAX_FILL_DISTANCE]
    next_frame_by_key = {key: frame for frame in reversed(near_frames) for key in frame.relations}
    source_frames = {
        key: frame for key, frame in next_frame_by_key.items() if key.subject_id not in previous.objects
    }
    objects = list(current.graph.objects)
    confirmed_keys: set[_RelationKey] = set()  # present on both sides
    if current.time - previous.time <= _MAX_FILL_DISTANCE:
        objects += _interpolate_objects(previous, current, near_frames)
        confirmed_keys = previous.relations.keys() & next_frame_by_key.keys()
        continuing_ids = {
            object_id
            for frame in later_frames
            if frame.time - current.time >= _LOOKAHEAD or frame.time - previous.time > _MAX_FILL_DISTANCE
            for object_id in frame.objects
        }
        for key in previous.relations:
            if key in confirmed_keys or key.subject_id not in continuing_ids:
                source_frames[key] = previous

    relations = list(current.graph.relations)
    index_by_id = {scene_object.id: index for index, scene_object in enumerate(objects)}
    for key, source in source_frames.items():
        if key in current.relations or key.subject_id is None or key.subject_id not in index_by_id:
            continue
        relation, subject_index = source.relations[key], index_by_id[key.subject_id]
        object_index = _find_or_add_object(source.graph, relation, subject_index, objects, current.graph)
        if object_index != subject_index:
            rank = source.graph.relations.index(relation) if key in confirmed_keys else len(relations)
            relations.insert(rank, replace(relation, subject=subject_index, object=object_index))
    if len(relations) > len(current.graph.relations):
        keys = {relation: _get_relation_key(objects, relation) for relation in relations}
        priorities = {
            relation: (key in confirmed_keys, key in current.relations) for relation, key in keys.items()
        }
        relations = _limit_relations(relations, priorities, options)
    return replace(current.graph, objects=objects, relations=relations)


def _interpolate_objects(
    previous: _Frame, current: _Frame, later_frames: Sequence[_Frame]
) -> Iterator[SceneObject]:
    """Yield the objects that `current` lacks and both sides have, with linearly interpolated boxes."""
    for object_id, scene_object in previous.objects.items():
        if object_id in current.objects:
            continue
        if following := next((frame for frame in later_frames if object_id in frame.objects), None):
            fraction = (current.time - previous.time) / (following.time - previous.time)
            boxes = [_get_box(scene_object), _get_box(following.objects[object_id])]
            box = np.average(boxes, axis=0, weights=[1 - fraction, fraction])
            yield _create_filled_object(scene_object, box, current.graph)


def _find_or_add_object(
    source: SceneGraph, relation: Relation, subject_index: int, objects: list[SceneObject], frame: SceneGraph
) -> int:
    """Return the index in `objects` of the object that `relation` has in `source`. Append it if absent."""
    source_object = source.objects[relation.object]
    box, source_subject_box = _get_box(source_object), _get_box(source.objects[relation.subject])
    if compute_area(box) < compute_area(
        source_subject_box
    ):  # a helmet moves with its wearer; a floor does not
        displacement = (_get_box(objects[subject_index]) - source_subject_box).reshape(2, 2).mean(0)  # [x, y]
        box += np.tile(displacement, 2)
    match_scores = np.zeros(len(objects))
    for index, candidate in enumerate(objects):
        if candidate.label == source_object.label and index != subject_index:
            match_scores[index] += compute_iou(box, _get_box(candidate))
        if candidate.id == source_object.id:
            match_scores[index] += _SAME_ID_BONUS
    if match_scores.max() > 0:
        return int(match_scores.argmax())
    objects.append(_create_filled_object(source_object, box, frame))
    return len(objects) - 1


def _limit_relations(
    relations: list[Relation], priorities: Mapping[Relation, tuple[bool, bool]], options: PostProcessOptions
) -> list[Relation]:
    """Apply `options.per_pair` and `options.top`, keeping the relations with the highest priorities."""
    kept: list[Relation] = []
    pair_counts: Counter[tuple[int, int]] = Counter()
    for relation in sorted(relations, key=priorities.__getitem__, reverse=True):
        pair = relation.subject, relation.object
        pair_counts[pair] += 1
        if options.per_pair is None or pair_counts[pair] <= options.per_pair:
            kept.append(relation)
    kept = kept[: options.top]
    return sorted(
        kept, key=relations.index if options.is_tidy_enabled else lambda relation: -(relation.score or 0)
    )


def _create_filled_object(template: SceneObject, box: np.ndarray, frame: SceneGraph) -> SceneObject:
    """Return `template` at `box`, clipped to the frame. Score 0 marks it as not detected."""
    box = box.round(1).clip(0, [frame.width or np.inf, frame.height or np.inf] * 2)
    return replace(template, box=tuple(box.tolist()), score=0.0)


def _get_box(scene_object: SceneObject) -> np.ndarray:
    return np.array(scene_object.box, float)

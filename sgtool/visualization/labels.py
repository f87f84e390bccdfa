"""The text that all views of a graph share: object names, titles and scores."""

from collections import Counter

from sgtool.structures.marks import Mark
from sgtool.structures.scene_graph import SceneGraph, normalize_label

CaptionedGraph = tuple[SceneGraph, str]
"""A graph and its note, which may be empty."""

MARK_SYMBOLS: dict[Mark, str] = {"correct": "✓", "wrong": "✗", "missed": "○"}

_FIXED_POINT_RANGE = (0.01, 1000)  # scores outside it are shown with two significant digits


def format_object_names(graph: SceneGraph) -> list[str]:
    """Return a display name per object: "horse", or "person 1" and "person 2" for a repeated label.

    A tracked object is named by its id, "person #7", so that it has the same name in every frame.
    """
    total_counts = Counter(normalize_label(scene_object.label) for scene_object in graph.objects)
    running_counts: Counter[str] = Counter()
    names = []
    for scene_object in graph.objects:
        key = normalize_label(scene_object.label)
        running_counts[key] += 1
        if scene_object.id is not None:
            names.append(f"{scene_object.label} #{scene_object.id}")
        elif total_counts[key] > 1:
            names.append(f"{scene_object.label} {running_counts[key]}")
        else:
            names.append(scene_object.label)
    return names


def format_title(graph: SceneGraph) -> str:
    """Return the graph's image path, followed by the timestamp for a video frame."""
    return format_frame_name(graph.image, graph.time)


def format_frame_name(image: str | None, time: float | None) -> str:
    """Return "street.mp4 at 1.5 s" for `time` in seconds, without the parts that are None."""
    timestamp = "" if time is None else f"at {round(time, 3)} s"
    return f"{image or ''} {timestamp}".strip()


def format_score(score: float | None) -> str:
    """Return the score with two decimals, or an empty string for None."""
    if score is None:
        return ""
    lower, upper = _FIXED_POINT_RANGE
    return f"{score:.2f}" if score == 0 or lower <= abs(score) < upper else f"{score:.2g}"

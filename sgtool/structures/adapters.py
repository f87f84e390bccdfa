"""Conversion between graphs and the types of networkx and supervision.

`SceneGraph` exposes these as methods. The readers return unvalidated fields, which it checks.
"""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sgtool.errors import SgtoolError, format_value

if TYPE_CHECKING:
    import networkx

    from sgtool.structures.scene_graph import Box, SceneGraph

BOX_FIELDS = ("left", "top", "right", "bottom")
IMAGE_FIELDS = ("image", "time", "width", "height", "digest")
LIST_SEPARATOR = "; "  # joins attributes or tags in formats that have no list type

ClassNames = Sequence[str] | Mapping[int, str]


def build_network(graph: "SceneGraph") -> "networkx.MultiDiGraph":
    """Implement `SceneGraph.to_networkx` for a graph with builtin values."""
    import networkx

    image_fields = {name: getattr(graph, name) for name in IMAGE_FIELDS}
    network = networkx.MultiDiGraph(**_omit_none(**image_fields, tags=_join_list(graph.tags)))
    for index, scene_object in enumerate(graph.objects):
        box = scene_object.box
        fields = _omit_none(
            label=scene_object.label,
            score=scene_object.score,
            attributes=_join_list(scene_object.attributes),
            **(dict(zip(BOX_FIELDS, map(float, box), strict=True)) if box else {}),
            track=scene_object.id,
        )
        network.add_node(index, **fields)
    for index, relation in enumerate(graph.relations):
        fields = _omit_none(predicate=relation.predicate, score=relation.score)
        network.add_edge(relation.subject, relation.object, index, **fields)
    return network


def read_network(network: "networkx.DiGraph") -> dict[str, Any]:
    """Return the fields for `SceneGraph.from_networkx`."""
    if not network.is_directed():
        raise SgtoolError("this networkx graph is undirected; pass a DiGraph or a MultiDiGraph")
    objects = []
    for name, data in network.nodes(data=True):
        fields = {"label": str(name), **data, "id": data.get("track")}
        fields["attributes"] = _split_list(data.get("attributes", ()))
        if all(field in data for field in BOX_FIELDS):
            fields["box"] = [data[field] for field in BOX_FIELDS]
        objects.append(fields)
    indices = {name: index for index, name in enumerate(network)}
    relations = [
        {"predicate": data.get("label"), **data, "subject": indices[source], "object": indices[target]}
        for source, target, data in _list_edges(network)
    ]
    return {
        **{name: network.graph.get(name) for name in IMAGE_FIELDS},
        "tags": _split_list(network.graph.get("tags", ())),
        "objects": objects,
        "relations": relations,
    }


def build_detections(graph: "SceneGraph", class_names: ClassNames | None) -> Any:
    """Implement `SceneGraph.to_supervision` for a graph with builtin values."""
    import numpy as np

    try:
        supervision = importlib.import_module("supervision")
    except ImportError:
        raise SgtoolError(
            "to_supervision needs the supervision package; run pip install supervision"
        ) from None
    labels = [scene_object.label for scene_object in graph.objects]
    class_names = sorted(set(labels)) if class_names is None else class_names
    items = class_names.items() if isinstance(class_names, Mapping) else enumerate(class_names)
    class_ids = {name: class_id for class_id, name in items}
    if unknown_labels := [label for label in labels if label not in class_ids]:
        raise SgtoolError(f"class_names lacks the label {format_value(unknown_labels[0])}; add it")
    scores = [scene_object.score for scene_object in graph.objects]
    track_ids = [scene_object.id for scene_object in graph.objects]
    return supervision.Detections(
        xyxy=np.array(list_boxes(graph), np.float32).reshape(-1, 4),
        confidence=None if None in scores else np.array(scores, np.float32),
        class_id=np.array([class_ids[label] for label in labels], int),
        tracker_id=np.array(track_ids, int) if track_ids and None not in track_ids else None,
        data={"class_name": np.array(labels, str)},
    )


def read_detections(detections: Any, class_names: ClassNames | None) -> list[dict[str, Any]]:
    """Return the fields of each object for `SceneGraph.from_supervision`."""
    count = len(detections.xyxy)
    try:
        if class_names is None:
            labels = detections.data["class_name"] if count else []
        else:
            labels = [class_names[int(class_id)] for class_id in detections.class_id]
    except (LookupError, TypeError):
        raise SgtoolError(
            "these detections lack class names; pass class_names, with a name for each class_id"
        ) from None
    scores = [None] * count if detections.confidence is None else detections.confidence
    track_ids = getattr(detections, "tracker_id", None)
    track_ids = [-1] * count if track_ids is None else track_ids  # trackers give -1 to an unconfirmed track
    return [
        {"label": str(label), "box": box, "score": score, "id": None if track_id < 0 else int(track_id)}
        for label, box, score, track_id in zip(labels, detections.xyxy, scores, track_ids, strict=True)
    ]


def list_boxes(graph: "SceneGraph") -> "list[Box]":
    """Return the box of every object, so that relations index the result.

    Raises:
        SgtoolError: An object has no box.
    """
    boxes = []
    for index, scene_object in enumerate(graph.objects):
        if not scene_object.box:
            raise SgtoolError(
                f"object {index} ({format_value(scene_object.label)}) has no box; "
                "select the objects that have one with `subgraph`"
            )
        boxes.append(scene_object.box)
    return boxes


def _list_edges(network: "networkx.DiGraph") -> list[tuple[Any, Any, dict[str, Any]]]:
    """Return (source, target, data) of each edge. Integer keys of a multigraph give the order."""
    if network.is_multigraph() and all(isinstance(key, int) for _, _, key in network.edges):
        edges = sorted(network.edges(keys=True, data=True), key=lambda edge: edge[2])
        return [(source, target, data) for source, target, _, data in edges]
    return list(network.edges(data=True))


def _join_list(words: Iterable[str]) -> str | None:
    return LIST_SEPARATOR.join(words) or None


def _split_list(value: Any) -> Any:
    """Invert `_join_list`. Other values than strings are left to validation."""
    if isinstance(value, str):
        return value.split(LIST_SEPARATOR) if value else []
    return value


def _omit_none(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}

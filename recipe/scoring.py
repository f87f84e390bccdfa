"""Matching a graph's objects with COCO's annotations."""

import numpy as np

from sgtool.structures.boxes import compute_iou

# COCO's classes include these labels too.
COCO_SUBCLASSES = {
    "bird": ["duck", "chicken", "penguin"], "car": ["van"], "truck": ["van", "tractor", "trailer"],
    "motorcycle": ["scooter"], "sheep": ["goat"], "handbag": ["bag"], "kite": ["parachute"],
    "bottle": ["jar", "can"], "cup": ["glass", "jar", "can"], "bowl": ["container", "pot", "basket"],
    "sandwich": ["hamburger"], "donut": ["bagel"], "cake": ["cupcake", "pie", "pastry"], "chair": ["stool"],
    "table": ["desk", "counter"], "toilet": ["urinal"], "tv": ["monitor"], "oven": ["stove"],
    "book": ["magazine", "notebook"], "potted plant": ["flower", "plant"],
}  # fmt: skip
MIN_IOU = 0.5


def compute_box_iou(first, second):
    return float(compute_iou(np.array(first), np.array(second)))


def normalize_boxes(graph):
    """Return the graph's boxes [N, 4] in 0..1 of its size."""
    boxes = np.array([scene_object.box for scene_object in graph.objects]).reshape(-1, 4)
    return boxes / ([graph.width, graph.height] * 2)


def match_coco_objects(graph, annotations):
    """Return, per object, the index of the (label, normalized box) annotation that it finds, or None."""
    boxes, matches = normalize_boxes(graph), [None] * len(graph.objects)
    for index in np.argsort([-scene_object.score for scene_object in graph.objects], kind="stable"):
        overlaps = {
            candidate: compute_box_iou(boxes[index], box)
            for candidate, (label, box) in enumerate(annotations)
            if graph.objects[index].label in (label, *COCO_SUBCLASSES.get(label, ()))
            and candidate not in matches
        }
        if max(overlaps.values(), default=0) >= MIN_IOU:
            matches[index] = max(overlaps, key=overlaps.get)
    return matches

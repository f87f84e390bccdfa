"""Helpers for tests that inspect the output of `sgtool detect`."""

import json

import numpy as np

from sgtool import SceneGraph, SceneObject
from sgtool.structures.boxes import compute_iou

FULL_RANKING = ("--top", 100, "--min-score", 0, "--per-pair", 70)


def parse_graphs(text):
    return [json.loads(line) for line in text.splitlines()]


def parse_objects(result):
    return json.loads(result.out)["objects"]


def get_triplets(graph):
    labels = [node["label"] for node in graph["objects"]]
    return [(labels[r["subject"]], r["predicate"], labels[r["object"]]) for r in graph["relations"]]


def compute_best_iou(objects, label, box):
    ious = (compute_iou(np.array(node["box"]), np.array(box)) for node in objects if node["label"] == label)
    return max(ious, default=0)


def create_boxes(*objects):
    """Return a graph of (label, box[, score]) tuples, without relations."""
    return SceneGraph(objects=[SceneObject(*fields) for fields in objects], relations=[])

"""Graphs that are small enough to score by hand."""

import json

from msgspec.structs import replace

from sgtool import Relation, SceneGraph, SceneObject

MAN, HORSE, HAT = (0, 0, 10, 30), (20, 10, 60, 30), (2, 0, 8, 4)
OBJECTS = [SceneObject("man", MAN), SceneObject("horse", HORSE), SceneObject("hat", HAT)]
RIDE, WEAR = (0, "ride", 1), (0, "wear", 2)

SIZED_GRAPH = SceneGraph(
    image="a.jpg",
    width=400,
    height=300,
    objects=[SceneObject("person", (10, 10, 100, 200)), SceneObject("horse", (50, 100, 300, 290))],
    relations=[Relation(*RIDE)],
)


def make_graph(image, *relations, objects=OBJECTS, **fields):
    return SceneGraph(image=image, objects=objects, relations=[Relation(*row) for row in relations], **fields)


def transform_boxes(graph, transform):
    objects = [
        replace(scene_object, box=tuple(transform(scene_object.box))) for scene_object in graph.objects
    ]
    return replace(graph, objects=objects)


def shift_boxes(graph):
    """Move the boxes slightly, so that they count as a detector's."""
    return transform_boxes(graph, lambda box: [coordinate + 3 for coordinate in box])


def remove_size(graph):
    return replace(graph, width=None, height=None)


def parse_results(completed):
    """Return the first method's results from `eval --json`, by task, k and K."""
    results = json.loads(completed.out)["results"]
    return {(result["task"], result["per_pair"], result["top"]): result for result in results}


def get_first_recall(report):
    return report["results"][0]["recall"]["value"]


def split_lines(text):
    """Return the lines with runs of spaces collapsed."""
    return [" ".join(line.split()) for line in text.splitlines()]

"""Graphs, and readers of outputs, for the tests of drawings and exports."""

import base64
import csv
import re
from io import BytesIO
from xml.etree import ElementTree

from PIL import Image

from sgtool import Relation, SceneGraph, SceneObject

SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"
MARKUP_LABELS = ["<b>", 'a"b\\', "[red]", "=1+1", "人", "&amp;", "\\N", "]]>"]
IMAGE_SIZE = (200, 100)
PHONE_VIEWPORT = {"width": 360, "height": 640}


def create_riding_graph(image="ride.png"):
    """The first relation has the lower score, and the tree has no relation."""
    objects = [
        SceneObject("person", (20, 10, 60, 70), 0.9),
        SceneObject("horse", (80, 40, 180, 90), 0.8, ("brown",)),
        SceneObject("Person", (150, 0, 190, 30), 0.4),
        SceneObject("tree", (0, 80, 10, 100), 0.7),
    ]
    relations = [Relation(2, "next to", 1, 0.2), Relation(0, "ride", 1, 0.7)]
    return SceneGraph(image=image, width=200, height=100, objects=objects, relations=relations)


def create_page_graph(image, animal="horse"):
    """A person (o0) rides (r0) the animal (o1) and, with a low score, wears (r1) a hat (o2)."""
    objects = [
        SceneObject("person", (20, 10, 60, 70), 0.9),
        SceneObject(animal, (80, 40, 180, 90), 0.5, ("brown",)),
        SceneObject("hat", (30, 10, 50, 25), 0.95),
    ]
    relations = [Relation(0, "ride", 1, 0.9), Relation(0, "wear", 2, 0.3)]
    return SceneGraph(image=image, objects=objects, relations=relations)


def create_cycle_graph(labels):
    """Each label occurs three times: as an object, as its attribute and as a predicate."""
    return SceneGraph(
        objects=[SceneObject(label, attributes=(label,)) for label in labels],
        relations=[Relation(index, label, (index + 1) % len(labels)) for index, label in enumerate(labels)],
    )


def create_edgeless_graph(image, *labels, **fields):
    objects = [SceneObject(label, (0, 0, 9, 9)) for label in labels]
    return SceneGraph(image=image, objects=objects, relations=[], **fields)


def save_image(path, color="black"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", IMAGE_SIZE, color).save(path)


def read_svg_texts(path):
    return [element.text.strip() for element in ElementTree.parse(path).iter(f"{SVG_NAMESPACE}text")]


def read_embedded_images(path):
    payloads = re.findall(r'"data:image/jpeg;base64,([^"]+)"', path.read_text())
    return [Image.open(BytesIO(base64.b64decode(payload))) for payload in payloads]


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))

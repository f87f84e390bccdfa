"""Graph constructors for the tests of retrieval, matching and text."""

from sgtool import Relation, SceneGraph, SceneObject


def create_graph(image, labels, *relations, tags=()):
    """Each label is "horse", or "horse:brown" with attributes. Relations are (subject, predicate, object)."""
    fields = [label.split(":") for label in labels]
    return SceneGraph(
        image=image,
        tags=tags,
        objects=[SceneObject(label, attributes=tuple(attributes)) for label, *attributes in fields],
        relations=[Relation(*relation) for relation in relations],
    )

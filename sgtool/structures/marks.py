"""Objects and relations that were compared with the ground truth. Evaluation makes them for drawing."""

from typing import Literal

from sgtool.structures.scene_graph import Relation, SceneObject

Mark = Literal["correct", "wrong", "missed"]


class MarkedRelation(Relation, frozen=True, kw_only=True, gc=False):
    """A predicted relation that is correct or wrong, or a ground-truth relation that was missed."""

    mark: Mark


class MissedObject(SceneObject, frozen=True, gc=False):
    """The subject or object of a missed relation, for which the prediction has no box."""


def get_mark(relation: Relation) -> Mark | None:
    """Return the relation's mark, or None if it was not compared with the ground truth."""
    return relation.mark if isinstance(relation, MarkedRelation) else None

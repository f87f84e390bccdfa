"""A graph as a set of features: its labels, attributes and relations (Champin and Solnon, 2003)."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from sgtool.errors import SgtoolError
from sgtool.structures.scene_graph import SceneGraph, normalize_label

MAX_OBJECTS = 5_000
MAX_RELATIONS = 100_000


class Feature(NamedTuple):
    """A label or attribute of the object `subject`, or its relation to `object`. Both are object indices."""

    subject: int
    word: str
    object: int | None = None


FeatureKey = tuple[int, str, int | None]
"""A feature with its word in the form that is compared."""


def check_size(graph: SceneGraph, source: object = None) -> None:
    """Raise SgtoolError, naming `source`, if `graph` exceeds MAX_OBJECTS or MAX_RELATIONS."""
    if len(graph.objects) > MAX_OBJECTS or len(graph.relations) > MAX_RELATIONS:
        location = ", ".join(str(part) for part in (source, graph.image) if part) or "a graph"
        raise SgtoolError(
            f"{location}: has {len(graph.objects):,} objects and {len(graph.relations):,} relations, and at "
            f"most {MAX_OBJECTS:,} and {MAX_RELATIONS:,} can be matched; keep fewer with `sgtool graph --top`"
        )


@dataclass
class FeatureSet:
    """The distinct features of a graph. A feature's index is its position in `words`.

    Attributes:
        object_count: The number of objects in the graph.
        words: The display text of each feature.
    """

    object_count: int
    words: dict[FeatureKey, str]

    @classmethod
    def from_graph(cls, graph: SceneGraph) -> Self:
        """Return the features in file order. Words that differ only in case or spacing are equal."""
        check_size(graph)
        words: dict[FeatureKey, str] = {}
        for index, scene_object in enumerate(graph.objects):
            for word in (scene_object.label, *scene_object.attributes):
                words.setdefault((index, normalize_label(word), None), word)
        for relation in graph.relations:
            key = relation.subject, normalize_label(relation.predicate), relation.object
            words.setdefault(key, relation.predicate)
        return cls(len(graph.objects), words)

    def __len__(self) -> int:
        return len(self.words)

    def partition(self, indices: set[int], offset: int = 0) -> tuple[list[Feature], list[Feature]]:
        """Return the features whose index plus `offset` is in `indices`, and the remaining ones."""
        selected: list[Feature] = []
        remaining: list[Feature] = []
        for index, ((subject, _, target), word) in enumerate(self.words.items(), offset):
            (selected if index in indices else remaining).append(Feature(subject, word, target))
        return selected, remaining

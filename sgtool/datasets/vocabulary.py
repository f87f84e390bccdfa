"""Label and predicate vocabularies. Names are compared by `normalize_label`."""

from collections import Counter
from collections.abc import Iterable

from sgtool.datasets.annotations import Annotations
from sgtool.structures.scene_graph import SceneGraph, normalize_label


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Return the first spelling of each distinct name, in order."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(normalize_label(name), name)
    return list(spellings.values())


def build_name_index(names: Iterable[str], start: int = 0) -> dict[str, int]:
    """Map each normalized name to its index, counted from `start`."""
    return {normalize_label(name): index for index, name in enumerate(names, start)}


def build_vocabulary(declared_names: list[str], used_names: Iterable[str]) -> list[str]:
    """Return the declared names, then the other used ones, sorted and in their most frequent spelling."""
    by_frequency = (name.strip() for name, _ in Counter(used_names).most_common())
    return deduplicate_names(declared_names + sorted(deduplicate_names(by_frequency)))


def count_labels(graphs: Iterable[SceneGraph]) -> Counter[str]:
    """Count the objects per normalized label."""
    return Counter(normalize_label(scene_object.label) for graph in graphs for scene_object in graph.objects)


def count_predicates(graphs: Iterable[SceneGraph]) -> Counter[str]:
    """Count the relations per normalized predicate."""
    return Counter(normalize_label(relation.predicate) for graph in graphs for relation in graph.relations)


def keep_most_frequent(
    annotations: Annotations,
    reference_graphs: list[SceneGraph],
    top_labels: int | None,
    top_predicates: int | None,
) -> None:
    """Restrict `annotations`, in place, to the most frequent labels and predicates.

    Args:
        annotations: The split to filter. What is removed is counted in its `skipped`.
        reference_graphs: The graphs in which frequencies are counted.
        top_labels: The number of labels to keep, or None for all.
        top_predicates: The number of predicates to keep, or None for all.
    """
    labels = predicates = None
    if top_labels:
        labels = dict(count_labels(reference_graphs).most_common(top_labels))
        annotations.labels = list(labels)
    if top_predicates:
        predicates = dict(count_predicates(reference_graphs).most_common(top_predicates))
        annotations.predicates = list(predicates)
    for graph_index, graph in enumerate(annotations.graphs):
        filtered = graph.subgraph(
            index
            for index, scene_object in enumerate(graph.objects)
            if labels is None or normalize_label(scene_object.label) in labels
        )
        if predicates is not None:
            filtered.relations = [
                relation
                for relation in filtered.relations
                if normalize_label(relation.predicate) in predicates
            ]
        annotations.skipped.update(
            {
                "objects with a rarer label": len(graph.objects) - len(filtered.objects),
                "relations with a rarer label or predicate": len(graph.relations) - len(filtered.relations),
            }
        )
        annotations.graphs[graph_index] = filtered

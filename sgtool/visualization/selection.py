"""Filters and checks on a stream of graphs."""

import logging
from collections.abc import Iterable, Iterator, Sequence

from sgtool.errors import SgtoolError, format_value, suggest_choices
from sgtool.io.image_resolver import matches_image_pattern
from sgtool.structures.marks import get_mark
from sgtool.structures.scene_graph import SceneGraph, normalize_label, normalize_labels

logger = logging.getLogger("sgtool")


def select_by_image(graphs: Iterable[SceneGraph], patterns: Sequence[str]) -> Iterator[SceneGraph]:
    """Yield the graphs whose image matches one of `patterns`: a file name, a path tail or a `*` glob.

    Raises:
        SgtoolError: After the last graph, if a pattern matched none.
    """
    unmatched_patterns = list(patterns)
    for graph in graphs:
        if matches := [pattern for pattern in patterns if matches_image_pattern(graph.image or "", pattern)]:
            unmatched_patterns = [pattern for pattern in unmatched_patterns if pattern not in matches]
            yield graph
    if unmatched_patterns:
        raise SgtoolError(
            f"no graph has the image {format_value(unmatched_patterns[0])}; "
            "give its file name, or a pattern with *"
        )


def warn_on_unknown_names(graphs: Iterable[SceneGraph], labels: str, predicates: str) -> Iterator[SceneGraph]:
    """Yield all graphs, then log a warning for each of `labels` and `predicates` that none contains.

    Both are comma-separated. Without the warning, a misspelled filter would only produce less output.
    """
    seen_labels: set[str] = set()
    seen_predicates: set[str] = set()
    for graph in graphs:
        seen_labels.update(scene_object.label for scene_object in graph.objects)
        seen_predicates.update(relation.predicate for relation in graph.relations)
        yield graph
    for kind, requested, seen in ("object", labels, seen_labels), ("predicate", predicates, seen_predicates):
        known_names = set(map(normalize_label, seen))
        for name in sorted(normalize_labels(requested) - known_names):
            hint = f"; {suggest_choices(name, known_names)}" if known_names else ""
            logger.warning("no graph has the %s %s%s", kind, format_value(name), hint)


def reject_marks(graphs: Iterable[SceneGraph], destination: object) -> Iterator[SceneGraph]:
    """Yield the graphs for a `destination` in which missed relations would look like predictions.

    Raises:
        SgtoolError: A graph was marked against the ground truth.
    """
    for graph in graphs:
        if graph.relations and get_mark(graph.relations[0]):
            raise SgtoolError(
                f"{destination}: cannot show correct, wrong and missed; write a picture or .html"
            )
        yield graph

"""Matching a sequence of graphs, and merging consecutive frames of a video into spans."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from sgtool.errors import SgtoolError
from sgtool.matching.features import Feature
from sgtool.matching.problem import Pair
from sgtool.matching.solver import Solution
from sgtool.retrieval.containment import QueryMatcher
from sgtool.retrieval.query import Query
from sgtool.retrieval.selection import add_tag_objects
from sgtool.retrieval.term_index import TermIndex
from sgtool.structures.scene_graph import SceneGraph

SCORE_EPSILON = 1e-7  # less than the difference between any two scores
_TIME_EPSILON = 1e-6  # seconds


@dataclass(frozen=True)
class Hit:
    """A graph that contains some of the query, or the first frame of a span of such graphs.

    Attributes:
        score: The fraction of the query's features that are found, in 0..1.
        exact: Whether `score` is proven optimal. Otherwise it is a lower bound.
        index: The position of `graph` in the collection, from 0.
        mapping: Pairs of an object index in `query` and an object index in `graph`.
        found: The features of `query` that `graph` has.
        missing: The features of `query` that `graph` lacks.
        graph: The graph.
        query: The alternative of the query that matches best, as a graph.
        subjects: Indices of the objects in `graph` that a negation holds for, or of the one a span follows.
        end: The time of the span's last frame in seconds, or None for an image.
    """

    score: float
    exact: bool
    index: int
    mapping: list[Pair]
    found: list[Feature] = field(repr=False)
    missing: list[Feature]
    graph: SceneGraph = field(repr=False)
    query: SceneGraph = field(repr=False)
    subjects: list[int]
    end: float | None


class _Match(NamedTuple):
    matcher: QueryMatcher
    solution: Solution


class Span(Struct, eq=False):
    """A matching image, or consecutive frames with the same score. `end` grows while the span is open."""

    score: float
    index: int
    graph: SceneGraph
    tagged_graph: SceneGraph  # `graph` with an object for each relevant scene tag
    matches: list[_Match]
    subject: int | None
    end: float | None
    is_reported: bool = False

    def __lt__(self, other: "Span") -> bool:
        """Order by score. Among equal scores, earlier graphs and earlier subjects are greater."""
        return (self.score, other.index, other.subject or 0) < (other.score, self.index, self.subject or 0)

    def to_hit(self) -> Hit:
        matcher, solution = self.matches[0]
        found, missing = matcher.query.features.partition(solution.shared_features)
        subjects = self._find_filtered_subjects() if self.subject is None else {self.subject}
        object_count = len(self.graph.objects)  # larger indices are scene tags
        return Hit(
            score=self.score,
            exact=solution.is_exact,
            index=self.index,
            mapping=[pair for pair in solution.mapping if pair[1] < object_count],
            found=found,
            missing=missing,
            graph=self.graph,
            query=matcher.query.graph,
            subjects=sorted(index for index in subjects if index < object_count),
            end=self.end,
        )

    def _find_filtered_subjects(self) -> set[int]:
        return {
            subject
            for matcher, solution in self.matches
            if matcher.query.subjects
            for subject, _ in matcher.iter_subjects(self.tagged_graph, solution)
        }


class SpanTracker:
    """Matches graphs in order against the alternatives of a query, and keeps the open spans of a video."""

    def __init__(self, queries: list[Query], index: TermIndex, min_duration: float) -> None:
        self._matchers = [QueryMatcher(query, index) for query in queries]
        self._index = index
        self._min_duration = min_duration
        self._open_spans: dict[tuple[float, int | None], Span] = {}  # by score and track id
        self._last_structure: Hashable = None

    def update(self, index: int, graph: SceneGraph, threshold: float) -> list[Span]:
        """Match the next graph, and return the spans that reach `min_duration` with it.

        Args:
            index: The position of `graph` in the collection.
            graph: The graph.
            threshold: A new span needs a higher score than this. An open span continues at an equal score.

        Raises:
            SgtoolError: If `min_duration` is positive and `graph` is not a frame of a video.
        """
        if graph.time is None and self._min_duration:
            raise SgtoolError(
                f"`min_duration={self._min_duration:g}` applies to video frames, and graph {index + 1} has "
                "no time; leave it out, or search the graphs of a video"
            )
        previous = self._open_spans
        continuing = previous and {key: span for key, span in previous.items() if _is_next_frame(span, graph)}
        if threshold == 1 and not continuing:
            self._open_spans, self._last_structure = continuing, None
            return []

        tags = graph.tags and [tag for tag in graph.tags if self._index.tags[tag]]
        tagged_graph = add_tag_objects(graph, tags) if tags else graph
        last_structure = self._last_structure
        self._last_structure = None if graph.time is None else self._get_structure(tagged_graph)
        if (
            self._last_structure
            and self._last_structure == last_structure
            and len(continuing) == len(previous)
        ):
            spans = continuing  # as in most frames, nothing that the query sees has changed
        elif matches := self._match(
            tagged_graph, max(threshold - SCORE_EPSILON, 0) if continuing else threshold
        ):
            spans = {}
            score = matches[0].matcher.get_score(matches[0].solution)
            for track_id, (subject, own_matches) in _group_by_track(tagged_graph, matches).items():
                if span := continuing.get((score, track_id)):
                    spans[score, track_id] = span
                elif score > threshold:
                    spans[score, track_id] = Span(
                        score, index, graph, tagged_graph, own_matches, subject, None
                    )
        else:
            self._open_spans = {} if previous else previous
            return []
        self._open_spans = {} if graph.time is None else spans
        return [span for span in spans.values() if self._extend_span(span, graph.time)]

    def _extend_span(self, span: Span, time: float | None) -> bool:
        """Set the end of `span`, and return whether it reaches `min_duration` for the first time."""
        span.end = time
        if span.is_reported:
            return False
        duration = (time or 0) - (span.graph.time or 0)
        span.is_reported = duration >= self._min_duration - _TIME_EPSILON
        return span.is_reported

    def _match(self, graph: SceneGraph, threshold: float) -> list[_Match]:
        """Return the alternatives that share the best score, if it exceeds `threshold`."""
        matches = [
            _Match(matcher, solution)
            for matcher in self._matchers
            if (solution := matcher.match(graph, threshold))
        ]
        if len(matches) < 2:
            return matches
        scores = [matcher.get_score(solution) for matcher, solution in matches]
        return [match for match, score in zip(matches, scores, strict=True) if score == max(scores)]

    def _get_structure(self, frame: SceneGraph) -> Hashable:
        """Return all that the query can see of a frame, independent of the order of its tracked objects."""
        label_index, predicate_index = self._index.labels, self._index.predicates
        objects = {
            index: ((index,) if item.id is None else item.id, label_ids, item.attributes)
            for index, item in enumerate(frame.objects)
            if (label_ids := label_index[item.label])
        }
        relations = {
            (objects[relation.subject][0], predicate_ids, objects[relation.object][0])
            for relation in frame.relations
            if relation.subject in objects
            and relation.object in objects
            and (predicate_ids := predicate_index[relation.predicate])
        }
        return frozenset(objects.values()), frozenset(relations)


def _is_next_frame(span: Span, frame: SceneGraph) -> bool:
    is_same_video = frame.image == span.graph.image and frame.digest == span.graph.digest
    return is_same_video and frame.time is not None and span.end is not None and frame.time > span.end


def _group_by_track(
    graph: SceneGraph, matches: list[_Match]
) -> dict[int | None, tuple[int | None, list[_Match]]]:
    """Return, by track id, each object of a frame that can be the query's subject, with its match."""
    groups: dict[int | None, tuple[int | None, list[_Match]]] = {}
    if graph.time is not None and any(scene_object.id is not None for scene_object in graph.objects):
        for matcher, best in matches:
            for subject, solution in matcher.iter_subjects(graph, best):
                groups.setdefault(graph.objects[subject].id, (subject, [_Match(matcher, solution)]))
    return groups or {None: (None, matches)}

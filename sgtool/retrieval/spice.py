"""SPICE (Anderson et al., 2016): the F-score over the object, attribute and relation tuples of two scenes."""

import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from statistics import fmean, harmonic_mean
from typing import NamedTuple

from sgtool.datasets.collection import GraphSource, open_collections
from sgtool.errors import SgtoolError, format_value
from sgtool.matching.features import check_size
from sgtool.matching.similarity import pair_collections
from sgtool.retrieval.lexicon import Lexicon, Term
from sgtool.retrieval.ranking import is_file_name
from sgtool.retrieval.suggestions import parse_query
from sgtool.retrieval.syntax import Conjunction, expand_formula
from sgtool.retrieval.thesaurus import WILDCARD, Kind, get_name_keys, invert_key
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.progress import show_progress

TUPLE_TYPES = {1: "object", 2: "attribute", 3: "relation"}  # by tuple length


@dataclass(frozen=True)
class SpiceScore:
    """The SPICE score of one pair of scenes, with A as the candidate and B as the reference.

    Attributes:
        value: The harmonic mean of `precision` and `recall`, in 0..1.
        precision: The fraction of A's tuples that B has.
        recall: The fraction of B's tuples that A has.
        by_type: The F-score over the "object", "attribute" and "relation" tuples, for the types that occur.
        shared_a: The tuples of A that B has, as words.
        only_a: The other tuples of A.
        only_b: The tuples of B that A lacks.
        graph: The graph of A, or that of B if A is a sentence. None for two sentences.
    """

    value: float
    precision: float
    recall: float
    by_type: dict[str, float]
    shared_a: list[tuple[str, ...]] = field(repr=False)
    only_a: list[tuple[str, ...]] = field(repr=False)
    only_b: list[tuple[str, ...]] = field(repr=False)
    graph: SceneGraph | None = field(repr=False)


@dataclass(frozen=True)
class SpiceResult:
    """The mean SPICE score, the score of each pair, and the graphs that have no counterpart."""

    value: float
    scores: list[SpiceScore] = field(repr=False)
    unpaired_a: list[SceneGraph] = field(repr=False)
    unpaired_b: list[SceneGraph] = field(repr=False)


class _Element(NamedTuple):
    """A word of a tuple. Two elements match if one has a key that the other implies."""

    kind: Kind
    keys: frozenset[str]
    implied_keys: frozenset[str]

    def matches(self, other: "_Element") -> bool:
        is_disjoint = self.keys.isdisjoint(other.implied_keys) and other.keys.isdisjoint(self.implied_keys)
        return self.kind == other.kind and not is_disjoint

    def invert(self) -> "_Element":
        keys, implied_keys = (frozenset(map(invert_key, keys)) for keys in (self.keys, self.implied_keys))
        return _Element(self.kind, keys, implied_keys)


_Tuples = dict[tuple[_Element, ...], tuple[str, ...]]
"""The distinct tuples of a scene, each with its words."""


def compute_spice(
    a: GraphSource | SceneGraph, b: GraphSource | SceneGraph, split: str | None = None
) -> SpiceResult:
    """Compare two scenes or collections by SPICE. A word matches its synonyms, subclasses and superclasses.

    Args:
        a: The candidate: a graph, a graph file, a dataset, an iterable of graphs, or a sentence in the query
            grammar. A string is a sentence unless it is an existing path or has the suffix of a graph file.
        b: The reference, likewise. A sentence is compared with every graph of the other side; two
            collections are paired by image.
        split: The split of a dataset.

    Raises:
        SgtoolError: If a sentence is refused or has a negation, or the collections have no image in common.
    """
    sources = [[side] if isinstance(side, SceneGraph) else side for side in (a, b)]
    is_sentence = list(map(_is_sentence, sources))
    if not any(is_sentence):
        pairs, unpaired_a, unpaired_b = pair_collections(sources[0], sources[1], split)
        scores = [
            _score_tuples(_extract_from_graph(graph_a), _extract_from_graph(graph_b), graph_a)
            for graph_a, graph_b in show_progress(pairs, "Comparing", len(pairs))
        ]
        return SpiceResult(fmean(score.value for score in scores), scores, unpaired_a, unpaired_b)

    lexicon = Lexicon()
    graph_sources = [source for source, flag in zip(sources, is_sentence, strict=True) if not flag]
    graphs = [
        lexicon.add_graph(graph) for side in open_collections(*graph_sources, split=split) for graph in side
    ]
    if graph_sources and not graphs:
        raise SgtoolError("there are no graphs to compare; give at least one")
    readings = [
        _extract_from_sentence(str(source), lexicon) if flag else None
        for source, flag in zip(sources, is_sentence, strict=True)
    ]
    scores = []
    compared_graphs: Sequence[SceneGraph | None] = graphs or [None]
    for graph in compared_graphs:
        graph_tuples = [_extract_from_graph(graph)] if graph else []
        combinations = product(readings[0] or graph_tuples, readings[1] or graph_tuples)
        scores.append(
            max((_score_tuples(*pair, graph) for pair in combinations), key=lambda score: score.value)
        )
    return SpiceResult(fmean(score.value for score in scores), scores, [], [])


def _is_sentence(source: GraphSource) -> bool:
    # Unlike Path.exists on Python 3.12, os.path.exists accepts a string that is too long for a path.
    return isinstance(source, str) and not is_file_name(source) and not os.path.exists(source)  # noqa: PTH110


def _extract_from_graph(graph: SceneGraph) -> _Tuples:
    check_size(graph)
    named_tuples: list[tuple[tuple[Kind, str], ...]] = [(("label", tag),) for tag in graph.tags]
    for scene_object in graph.objects:
        named_tuples.append((("label", scene_object.label),))
        named_tuples += [
            (("label", scene_object.label), ("attribute", name)) for name in scene_object.attributes
        ]
    for subject, predicate, target in graph.triplets():
        named_tuples.append((("label", subject), ("predicate", predicate), ("label", target)))
    tuples: _Tuples = {}
    for names in dict.fromkeys(named_tuples):
        tuples.setdefault(tuple(_convert_name(*name) for name in names), tuple(name for _, name in names))
    return tuples


def _extract_from_sentence(sentence: str, lexicon: Lexicon) -> list[_Tuples]:
    """Return the tuples of each reading of `sentence`."""
    readings = expand_formula(parse_query(sentence, lexicon))
    nouns = [noun for clauses in readings for clause in clauses for noun in clause.iter_nouns()]
    if any(noun.min_count == 0 or noun.excluded_attributes for noun in nouns):
        raise SgtoolError(
            f"SPICE has no tuple for the negation or upper bound in {format_value(sentence)}; remove it, or "
            "use `sgtool search`"
        )
    return [
        {
            tuple(map(_convert_term, terms)): tuple(term.word for term in terms)
            for terms in _iter_terms(clauses)
        }
        for clauses in readings
    ]


def _iter_terms(clauses: Conjunction) -> Iterator[tuple[Term, ...]]:
    for clause in clauses:
        for noun in clause.iter_nouns():
            if WILDCARD not in noun.label.keys:
                yield (noun.label,)
            yield from ((noun.label, attribute) for attribute in noun.attributes)
            yield from ((noun.label, link.predicate, link.target.label) for link in noun.links)


def _convert_name(kind: Kind, name: str) -> _Element:
    implied_keys = get_name_keys(kind, name)
    own_keys = frozenset(key.replace("=", "", 1) for key in implied_keys if key.startswith(("=", "~=")))
    return _Element(kind, own_keys, implied_keys)


def _convert_term(term: Term) -> _Element:
    return _Element(term.kind, term.keys, get_name_keys(term.kind, term.word))


def _score_tuples(a: _Tuples, b: _Tuples, graph: SceneGraph | None) -> SpiceScore:
    shared_a, shared_b = _find_shared(a, b), _find_shared(b, a)

    def compute_rates(lengths: Container[int]) -> list[float]:
        """Return precision and recall. An empty side scores 1 only against an empty side."""
        sides = [
            [key in shared for key in tuples if len(key) in lengths]
            for tuples, shared in ((a, shared_a), (b, shared_b))
        ]
        return [fmean(flags) if flags else float(not any(sides)) for flags in sides]

    precision, recall = compute_rates(TUPLE_TYPES)
    lengths = sorted(set(map(len, [*a, *b])))
    return SpiceScore(
        value=float(harmonic_mean([precision, recall])),
        precision=precision,
        recall=recall,
        by_type={TUPLE_TYPES[length]: float(harmonic_mean(compute_rates([length]))) for length in lengths},
        shared_a=[words for key, words in a.items() if key in shared_a],
        only_a=[words for key, words in a.items() if key not in shared_a],
        only_b=[words for key, words in b.items() if key not in shared_b],
        graph=graph,
    )


def _find_shared(tuples: _Tuples, others: _Tuples) -> set[tuple[_Element, ...]]:
    """Return the keys of `tuples` that match one of `others`. A relation also matches its inverse."""
    elements = {element for key in tuples for element in key}
    elements |= {element.invert() for element in elements if element.kind == "predicate"}
    other_elements = {element for key in others for element in key}
    matches = {element: list(filter(element.matches, other_elements)) for element in elements}

    def is_shared(key: tuple[_Element, ...]) -> bool:
        return any(candidate in others for candidate in product(*(matches[element] for element in key)))

    return {
        key
        for key in tuples
        if is_shared(key) or (len(key) == 3 and is_shared((key[2], key[1].invert(), key[0])))
    }

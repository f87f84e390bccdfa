"""Memoized translation of a collection's names to the term ids of a query."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from sgtool.retrieval.lexicon import Term
from sgtool.retrieval.thesaurus import KINDS, TAG_PREFIX, WILDCARD
from sgtool.structures.scene_graph import SceneGraph, normalize_label

T = TypeVar("T")

TermIds = tuple[str, ...]
DirectedTermIds = tuple[tuple[str, bool], ...]
"""Ids of predicates, each with whether it matches with subject and object swapped."""


class _MemoTable(dict[str, T]):
    """A function as a dict. Lookups are on the hot path, and a dict is faster than `functools.cache`."""

    def __init__(self, compute: Callable[[str], T]) -> None:
        self._compute = compute

    def __missing__(self, name: str) -> T:
        return self.setdefault(name, self._compute(name))


class TermIndex(NamedTuple):
    """For each name of a graph, the ids of the terms that match it."""

    labels: dict[str, TermIds]
    predicates: dict[str, DirectedTermIds]
    attributes: dict[str, TermIds]
    tags: dict[str, TermIds]


def index_terms(terms: Iterable[Term]) -> TermIndex:
    """Return the index for the terms of a typed query."""
    unique = {variant.id: variant for term in terms for variant in (term, term.widened)}.values()
    labels, predicates, attributes = ([term for term in unique if term.kind == kind] for kind in KINDS)

    def match_predicate(name: str) -> DirectedTermIds:
        forward = [(term.id, False) for term in predicates if term.matches(name)]
        return (*forward, *((term.id, True) for term in predicates if term.inverse.matches(name)))

    return TermIndex(
        _MemoTable(lambda name: tuple(term.id for term in labels if term.matches(name))),
        _MemoTable(match_predicate),
        _MemoTable(lambda name: tuple(term.id for term in attributes if term.matches(name))),
        _MemoTable(lambda name: tuple(term.id for term in labels if term.matches(TAG_PREFIX + name))),
    )


def index_graph(query: SceneGraph) -> TermIndex:
    """Return the index for a graph that is matched literally. Labels and attributes are interchangeable."""
    words = {normalize_label(word) for item in query.objects for word in (item.label, *item.attributes)}
    predicates = {normalize_label(relation.predicate) for relation in query.relations}

    def match_name(name: str, term_ids: set[str]) -> TermIds:
        return tuple(sorted({normalize_label(name), WILDCARD} & term_ids))

    word_table = _MemoTable(lambda name: match_name(name, words))
    predicate_table = _MemoTable(lambda name: tuple((word, False) for word in match_name(name, predicates)))
    return TermIndex(word_table, predicate_table, word_table, _MemoTable(lambda name: ()))

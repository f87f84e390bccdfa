"""Resolving the phrases of a query to terms, with the built-in vocabulary and the collection's own."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from sgtool.retrieval.thesaurus import (
    KINDS,
    WILDCARD,
    Kind,
    get_exact_key,
    get_name_keys,
    invert_key,
    load_thesaurus,
)
from sgtool.retrieval.tokenizer import is_quoted, join_words, split_words
from sgtool.structures.scene_graph import SceneGraph, normalize_label

CATEGORIES = ("person", "animal", "pet", "furniture", "food", "@wearable", "@ridable", "@surface", "@area")
"""The classes of labels by which the parser resolves coordination and attachment."""

ANONYMOUS_WORDS = ("something", "anything", "thing", "things", "object", "objects")


class Term(Struct, frozen=True, dict=True):
    """A label, predicate or attribute of a query.

    Attributes:
        kind: What the term is matched against.
        word: The display text.
        keys: The term matches the names that have one of these keys; see `thesaurus`.
        broader: Concepts that a graph may state in its place, such as "person" for "man". Nearest first.
        categories: The `CATEGORIES` that a label belongs to.
    """

    kind: Kind
    word: str
    keys: frozenset[str]
    broader: tuple[str, ...] = ()
    categories: frozenset[str] = frozenset()

    @cached_property
    def id(self) -> str:
        """A string that is equal for terms that match the same names."""
        return "\n".join([self.kind, *sorted(self.keys)])

    @cached_property
    def widened(self) -> "Term":
        """The term that also matches the names from which it cannot be ruled out."""
        return replace(self, keys=self.keys.union(map(get_exact_key, self.broader)))

    @cached_property
    def inverse(self) -> "Term":
        """The predicate with subject and object swapped."""
        keys, broader = frozenset(map(invert_key, self.keys)), tuple(map(invert_key, self.broader))
        return replace(self, keys=keys, broader=broader)

    def matches(self, name: str) -> bool:
        return not self.keys.isdisjoint(get_name_keys(self.kind, name))

    def merge(self, other: "Term") -> "Term":
        """Return the term "self or other"."""
        words = self.word[1:-1] if self.word.startswith("(") and " or " in self.word else self.word
        return Term(
            self.kind,
            f"({words} or {other.word})",
            self.keys | other.keys,
            self.broader + other.broader,
            self.categories & other.categories,
        )


ANY_LABEL = Term("label", "something", frozenset({WILDCARD}))


class Lexicon:
    """The names that occur in a collection, indexed by their keys.

    Attributes:
        names: The names of each kind. Scene tags count as labels.
    """

    def __init__(self) -> None:
        self.names: dict[Kind, set[str]] = {kind: set() for kind in KINDS}
        self._names_by_key: dict[Kind, dict[str, set[str]]] = {kind: defaultdict(set) for kind in KINDS}

    def add_graph(self, graph: SceneGraph) -> SceneGraph:
        """Add the names of `graph`, and return it so that the method can be mapped over a stream."""
        labels, predicates, attributes = self.names.values()
        for scene_object in graph.objects:
            if scene_object.label not in labels:
                self.add_name("label", scene_object.label)
            for attribute in scene_object.attributes:
                if attribute not in attributes:
                    self.add_name("attribute", attribute)
        for relation in graph.relations:
            if relation.predicate not in predicates:
                self.add_name("predicate", relation.predicate)
        for tag in graph.tags:
            if tag not in labels:
                self.add_name("label", tag)
        return graph

    def add_name(self, kind: Kind, name: str) -> None:
        self.names[kind].add(name)
        for key in get_name_keys(kind, name):
            self._names_by_key[kind][key].add(name)

    def get_names(self, term: Term) -> set[str]:
        """Return the names that `term` matches. A predicate matches in the stated direction only."""
        names_by_key = self._names_by_key[term.kind]
        return set().union(*(names_by_key.get(key, ()) for key in term.keys))

    def contains(self, term: Term) -> bool:
        """Return whether `term` matches a name, in either direction."""
        names_by_key = self._names_by_key[term.kind]
        return any(key in names_by_key or invert_key(key) in names_by_key for key in term.keys)

    def find_fallback(self, term: Term) -> Term | None:
        """Return the nearest broader label that occurs, if `term` itself does not."""
        if self.contains(term):
            return None
        candidates = (Term("label", name, frozenset({get_exact_key(name)})) for name in term.broader)
        return next(filter(self.contains, candidates), None)

    def find_term(self, kind: Kind, words: Sequence[str]) -> Term | None:
        """Return the term for a phrase, or None unless it is built in, in the collection or quoted."""
        if len(words) > 1 or not is_quoted(words[0]):
            return self._find_known_term(kind, words)
        words = split_words(words[0][1:-1]) or words
        if any(self._find_known_term(other, words) for other in KINDS):
            return self._find_known_term(kind, words)
        return _create_custom_term(kind, words)

    def _find_known_term(self, kind: Kind, words: Sequence[str]) -> Term | None:
        if list(words) == [WILDCARD]:
            return None if kind == "attribute" else Term(kind, WILDCARD, frozenset(words))
        thesaurus = load_thesaurus(kind)
        if kind == "predicate" and (verb := _get_passive_verb(words)):
            active = self._find_known_term(kind, [verb])
            return active and replace(active.inverse, word=f"{verb} by")
        if entry := thesaurus.entries.get(thesaurus.normalize_spelling(words)):
            term = _create_builtin_term(kind, entry.phrase, entry.concept)
            if entry.phrase == "in":  # "in a hat", but not "inside a hat"
                return replace(term, keys=term.keys | {"wear"})
            if entry.phrase == "glasses" and not self.contains(term) and "=glass" in self._names_by_key[kind]:
                return _create_builtin_term(kind, "glass", "glass")
            return term
        term = _create_custom_term(kind, words)
        if self.contains(allow_any_particle(term)):
            # The tokenizer splits "AT&T" into three words, so show the collection's spelling.
            names = self.get_names(term) if len(words) > 1 else ()
            return replace(term, word=normalize_label(min(names))) if names else term
        return ANY_LABEL if kind == "label" and " ".join(words) in ANONYMOUS_WORDS else None


def allow_any_particle(verb: Term) -> Term:
    """Return the term for a verb without an object: "sit" then also matches "sit behind"."""
    keys = verb.keys.union([key + WILDCARD for key in verb.keys])
    return Term(verb.kind, verb.word, keys, verb.broader)


def _get_passive_verb(words: Sequence[str]) -> str | None:
    """Return the participle of "pulled by", "being pulled" or "being pulled by"."""
    if words[0] == "being" and len(words) > 1 and list(words[2:]) in ([], ["by"]):
        return words[1] if words[1] in load_thesaurus("predicate").verbs else None
    return words[0] if load_thesaurus("predicate").is_passive(words) else None


def _create_builtin_term(kind: Kind, phrase: str, concept: str) -> Term:
    thesaurus = load_thesaurus(kind)
    categories = frozenset(thesaurus.get_ancestors(concept)).intersection(CATEGORIES)
    return Term(
        kind, phrase, frozenset({concept}), tuple(thesaurus.get_broader_concepts(concept)), categories
    )


def _create_custom_term(kind: Kind, words: Sequence[str]) -> Term:
    return Term(kind, join_words(words), frozenset({load_thesaurus(kind).normalize_spelling(words)}))

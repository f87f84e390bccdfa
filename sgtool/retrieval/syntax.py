"""The syntax tree of a parsed query."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, product

from msgspec import Struct
from msgspec.structs import replace

from sgtool.errors import SgtoolError
from sgtool.retrieval.grammar import MAX_ALTERNATIVES
from sgtool.retrieval.lexicon import ANY_LABEL, Term

_PERSON = Term("label", "person", frozenset({"person"}))


class QueryError(SgtoolError):
    """The query does not follow the grammar, or is ambiguous.

    Attributes:
        position: The index of the first word that the parser could not use, if that is the cause.
        rewrite: The words of an unambiguous query, if the parser knows one.
        suggestion: The nearest valid query, if there is one.
    """

    def __init__(self, message: str, position: int | None = None, rewrite: list[str] | None = None) -> None:
        super().__init__(message)
        self.position = position
        self.rewrite = rewrite
        self.suggestion: str | None = None


class Noun(Struct, frozen=True):
    """A description of objects, and how many of them are required. `max_count=0` is a negation.

    Attributes:
        number: Identifies one object across clauses, as in "person 1".
        determiner: The article, "count" after a count, or "".
        is_anonymous: Whether the objects may coincide with other objects of the query, as for "something".
    """

    label: Term = ANY_LABEL
    attributes: tuple[Term, ...] = ()
    excluded_attributes: tuple[Term, ...] = ()
    links: tuple["Link", ...] = ()
    min_count: int = 1
    max_count: int | None = None
    number: int | None = None
    determiner: str = ""
    is_anonymous: bool = False

    @property
    def has_count(self) -> bool:
        return (self.min_count, self.max_count) != (1, None)

    @property
    def is_person(self) -> bool:
        return "person" in self.label.categories

    @property
    def is_animate(self) -> bool:
        return self.is_person or "animal" in self.label.categories

    @property
    def is_wearable(self) -> bool:
        return "@wearable" in self.label.categories

    @property
    def peer_label(self) -> Term:
        """The label of the other objects that a "without" compares this one with."""
        return _PERSON if self.is_person else self.label

    def extend(self, modifier: "Noun") -> "Noun":
        """Return this noun with the attributes and links of `modifier` added."""
        return replace(
            self,
            attributes=self.attributes + modifier.attributes,
            excluded_attributes=self.excluded_attributes + modifier.excluded_attributes,
            links=self.links + modifier.links,
        )

    def negate(self) -> "Noun":
        """Return the logical negation.

        Raises:
            QueryError: If the noun has a count or a number.
        """
        if self.max_count == 0:
            return replace(self, min_count=1, max_count=None)
        if self.has_count or any(noun.number is not None for noun in self.iter_nouns()):
            raise QueryError(
                f"a negation excludes every '{self.label.word}', so leave out its number or count, or write "
                "'fewer than' or 'at most'"
            )
        return replace(self, min_count=0, max_count=0)

    def iter_nouns(self) -> Iterator["Noun"]:
        """Yield this noun and all nouns that it links to."""
        yield self
        for link in self.links:
            yield from link.target.iter_nouns()

    def iter_terms(self) -> Iterator[Term]:
        for noun in self.iter_nouns():
            yield from (noun.label, *noun.attributes, *noun.excluded_attributes)
            yield from (link.predicate for link in noun.links)

    def __str__(self) -> str:
        number = "" if self.number is None else str(self.number)
        head = [self._format_count(), *(term.word for term in self.attributes), self.label.word, number]
        modifiers = [*(f"not {term.word}" for term in self.excluded_attributes), *map(str, self.links)]
        return " ".join(filter(None, [*head, " and ".join(modifiers)]))

    def _format_count(self) -> str:
        if self.max_count is None:
            return f"at least {self.min_count}" if self.has_count else ""
        if self.min_count == self.max_count:
            return f"exactly {self.max_count}" if self.max_count else "no"
        return f"{self.min_count} to {self.max_count}" if self.min_count else f"at most {self.max_count}"


class Link(Struct, frozen=True):
    """A relation from a noun to `target`, whose count says how many objects must be related.

    Attributes:
        is_exclusive: Whether every object that matches `target` must be related to a peer of the noun. With
            it, "street without cars" rejects an image whose car has no relation to the street.
    """

    predicate: Term
    target: Noun
    is_exclusive: bool = False

    @property
    def is_negated(self) -> bool:
        return self.target.max_count == 0

    def __str__(self) -> str:
        target = self.target.negate() if self.is_negated else self.target
        text = f"({target})" if target.links else str(target)
        return f"{'not ' if self.is_negated else ''}{self.predicate.word} {text}"


Conjunction = tuple[Noun, ...]
"""Clauses that must all hold. A clause is its subject."""

Disjunction = list[Conjunction]
"""Alternatives of which one must hold."""

Formula = list[Disjunction]
"""Disjunctions that must all hold."""


def check_alternative_count(count: int) -> None:
    if count > MAX_ALTERNATIVES:
        raise QueryError(
            f"it has over {MAX_ALTERNATIVES} alternatives; use fewer 'or's, and put 'and' or 'that' between "
            "the relations of a clause"
        )


def expand_formula(formula: Formula) -> Disjunction:
    """Return the disjunctive normal form of `formula`."""
    check_alternative_count(math.prod(map(len, formula)))
    return [tuple(chain.from_iterable(conjunctions)) for conjunctions in product(*formula)]


def negate_formula(formula: Formula) -> Formula:
    return [[(clause.negate(),) for clause in conjunction] for conjunction in expand_formula(formula)]


def iter_clauses(formula: Formula) -> Iterator[Noun]:
    return chain.from_iterable(chain.from_iterable(formula))


def format_formula(formula: Formula) -> str:
    """Return the normalized text of a query, with every reading of an ambiguous attachment."""

    def format_conjunction(clauses: Sequence[Noun], needs_parentheses: bool) -> str:
        text = ", ".join(map(str, clauses))
        return f"({text})" if needs_parentheses and len(clauses) > 1 else text

    return ", ".join(
        " or ".join(format_conjunction(clauses, len(disjunction) > 1) for clauses in disjunction)
        for disjunction in formula
    )

"""Attaching the modifiers of a clause to its nouns.

English leaves the attachment open in "flowers in a vase on a table". A positive modifier may hold for the
subject or for the nearest noun, and both readings are searched. A negated modifier must hold for both nouns,
so that no reading of the query is violated by a hit.
"""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from sgtool.retrieval import grammar
from sgtool.retrieval.lexicon import Term
from sgtool.retrieval.syntax import Link, Noun, check_alternative_count
from sgtool.retrieval.thesaurus import WILDCARD, invert_key

_SUBJECT = -1
POSSESSIVE_KEYS = frozenset({"with", "have"})


class Modifier(Struct):
    """What follows a noun: "riding a horse", "that is not red".

    Attributes:
        options: Alternatives that "or" joins, each as a noun that has only attributes or links.
        is_coordinated: Whether "and" or a comma precedes it.
        is_main_verb: Whether an auxiliary without a relative pronoun precedes it.
        relative: The relative pronoun that precedes it.
    """

    options: list[Noun]
    is_coordinated: bool = False
    is_main_verb: bool = False
    relative: str | None = None

    @property
    def is_negated(self) -> bool:
        return any(
            option.excluded_attributes or (option.links and option.links[0].is_negated)
            for option in self.options
        )

    @property
    def last_target(self) -> Noun | None:
        """The noun that ends the modifier, if later modifiers can attach to it."""
        if all(option.links and option.links[-1].target.min_count for option in self.options):
            target = self.options[-1].links[-1].target
            return None if target.determiner == "omitted" else target
        return None


class _Attachment(NamedTuple):
    option: Noun
    parents: tuple[int, ...]  # _SUBJECT, or the index of the modifier whose last target is modified


def create_link(predicate: Term, target: Noun) -> Link:
    """Return the link for a predicate, with the keys that it matches for this kind of target."""
    if target.max_count == 0 and not target.is_wearable and predicate.keys <= POSSESSIVE_KEYS:
        any_relation = frozenset({WILDCARD, invert_key(WILDCARD)})
        return Link(replace(predicate, keys=any_relation), target, is_exclusive=not target.is_anonymous)
    expansions = grammar.PREDICATE_EXPANSIONS
    if target.is_wearable:
        expansions = grammar.WEARABLE_EXPANSIONS
    elif "@area" in target.label.categories:
        expansions = grammar.AREA_EXPANSIONS
    keys = predicate.keys.union(*(expansions.get(key, ()) for key in predicate.keys))
    return Link(replace(predicate, keys=keys), target)


def attach_modifiers(modifiers: list[Modifier]) -> list[Noun]:
    """Return each reading of `modifiers`, as a noun that holds all that is said about the subject."""
    readings: list[tuple[_Attachment, ...]] = [()]
    nearest = None
    for index, modifier in enumerate(modifiers):
        readings = [
            (*reading, _Attachment(option, parents))
            for reading in readings
            for parents in _get_parent_choices(modifier, modifiers, nearest, reading)
            for option in modifier.options
        ]
        check_alternative_count(len(readings))
        if modifier.last_target:
            nearest = index
    return list(map(_build_tree, readings))


def _get_parent_choices(
    modifier: Modifier, modifiers: list[Modifier], nearest: int | None, reading: tuple[_Attachment, ...]
) -> list[tuple[int, ...]]:
    if nearest is None or (modifier.is_main_verb and not modifier.is_coordinated):
        return [(_SUBJECT,)]
    target = modifiers[nearest].last_target
    is_person = target is not None and target.is_person
    if modifier.is_coordinated:
        candidates = tuple(dict.fromkeys([reading[-1].parents[0], _SUBJECT]))
    elif modifier.relative == "who":
        candidates = (nearest if is_person else _SUBJECT,)
    elif modifier.relative or (modifier.is_negated and is_person) or modifier.options[0].attributes:
        candidates = (nearest,)
    else:
        candidates = (_SUBJECT, nearest)
    return [candidates] if modifier.is_negated else [(parent,) for parent in candidates]


def _build_tree(reading: tuple[_Attachment, ...]) -> Noun:
    attached = dict.fromkeys(range(_SUBJECT, len(reading)), Noun())
    for index, (option, parents) in reversed(list(enumerate(reading))):
        if option.links:
            *links, last = option.links
            option = replace(
                option, links=(*links, replace(last, target=last.target.extend(attached[index])))
            )
        for parent in parents:
            attached[parent] = option.extend(attached[parent])
            # Only the first parent is compared with its peers.
            option = replace(option, links=tuple(replace(link, is_exclusive=False) for link in option.links))
    return attached[_SUBJECT]

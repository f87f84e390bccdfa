"""Conjugation of predicates for captions."""

import re
from functools import lru_cache
from typing import NamedTuple

from sgtool.text import inflection

# Predicates that datasets abbreviate or misspell.
_PREDICATE_CORRECTIONS = {
    "in the front of": "in front of",
    "on the top of": "on top of",
    "on front of": "on the front of",
    "on back of": "on the back of",
    "on side of": "on the side of",
    "on bottom of": "on the bottom of",
    "left of": "to the left of",
    "right of": "to the right of",
    "park next": "park next to",
    "laying on": "lying on",
    "laying in": "lying in",
    "look": "look at",
    "talk": "talk to",
    "no interaction": "do not interact with",
}
_PASSIVE_PREDICATE = re.compile(
    r"(attach|connect|fasten|mount|park|tie) .+|(reflect|dress|cover|wrap) in|(cover|fill|top) with|make of"
    r"|(?!(sit|stand|lie|sleep|walk|run|pass|drive|ride|fly|go|swim) )\S+ by"
)
_NEGATED_PREDICATE = re.compile("(?:not|do not|does not|don't|doesn't) (.+)")
_STATIVE_VERBS = ("belong", "contain", "have")  # have no progressive form
_POSTURE_VERBS = ("sit", "stand", "lie")  # their past forms are not passive


class VerbPhrase(NamedTuple):
    """A predicate in the present tense."""

    singular: str
    plural: str
    key: str  # equal for all inflections of a predicate: "wear", "wears" and "wearing" give "wearing"


@lru_cache(maxsize=4096)
def conjugate_predicate(predicate: str) -> VerbPhrase:
    """Return the finite forms of `predicate`: "park on" gives "is parked on" and "are parked on"."""
    predicate = " ".join(predicate.replace("_", " ").lower().split()) or "related to"
    predicate = _PREDICATE_CORRECTIONS.get(predicate, predicate)
    if match := _NEGATED_PREDICATE.fullmatch(predicate):
        return _negate_phrase(conjugate_predicate(match[1]))
    if predicate.startswith(("can ", "cannot ")):
        return VerbPhrase(predicate, predicate, predicate)

    verb, particle = inflection.split_predicate(predicate)
    if particle.startswith(("in ", "on ")):
        particle = _PREDICATE_CORRECTIONS.get(particle, particle)
    if not verb or verb in inflection.COPULAS:
        return _add_copula("with" if particle == "and" else particle, key=particle)

    base = inflection.get_base_form(verb)
    key = f"{inflection.get_present_participle(base)} {particle}".strip()
    if verb.endswith("ing") and verb != base and base not in _STATIVE_VERBS:
        return _add_copula(f"{verb} {particle}", key)
    is_participle = particle and inflection.is_past_form(verb) and base not in _POSTURE_VERBS
    if is_participle or _PASSIVE_PREDICATE.fullmatch(f"{base} {particle}"):
        participle = verb if verb.endswith("ed") else inflection.get_past_participle(base)
        return _add_copula(f"{participle} {particle}", key)
    singular = inflection.get_third_person(base)
    return VerbPhrase(f"{singular} {particle}".strip(), f"{base} {particle}".strip(), key)


def _add_copula(complement: str, key: str) -> VerbPhrase:
    return VerbPhrase(f"is {complement}".strip(), f"are {complement}".strip(), key)


def _negate_phrase(phrase: VerbPhrase) -> VerbPhrase:
    key = f"not {phrase.key}"
    if phrase.singular.startswith("is "):
        return _add_copula(f"not {phrase.singular.removeprefix('is ')}", key)
    return VerbPhrase(f"does not {phrase.plural}", f"do not {phrase.plural}", key)

"""Noun phrases for captions: letter case, adjective order, articles and references to earlier mentions."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from sgtool.text import inflection
from sgtool.text.inflection import parse_word_set

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_MASS_NOUNS = parse_word_set(
    """air art asphalt bacon baggage bark beef bread broccoli butter cabbage cauliflower celery cereal cheese
    chocolate clothing concrete corn cream cutlery debris dirt dough dust equipment fog foliage food footwear
    frosting fruit fur furniture garbage garlic gear graffiti grass gravel hair ham handwriting hay ice icing
    jewelry juice ketchup land lettuce luggage machinery meat milk money moss mud nature night oil paint paper
    pasta pepperoni popcorn pork produce rain rice salt sand sauce scaffolding seafood seaweed silverware
    smoke snow soap soil soup spaghetti spinach steam sugar sunlight sushi tableware tape tea text toast
    toothpaste traffic trash underwater underwear vegetation water wildlife wine wood wool writing"""
)
_DEFINITE_NOUNS = parse_word_set(
    "air background ceiling countryside floor foreground ground horizon moon ocean sea sky sun"
)
_PAIR_NOUNS = parse_word_set(
    """binoculars boots chopsticks earrings eyeglasses glasses gloves goggles headphones jeans leggings pants
    pliers sandals scissors shoes shorts skates skis slacks sneakers socks sunglasses tongs trousers"""
)
# Labels that datasets lemmatize or write in lowercase.
_LABEL_CORRECTIONS = {"jean": "jeans", "pant": "pants", "short": "shorts"}
_CAPITALIZED_WORDS = {
    word.lower(): word for word in parse_word_set("ATM ATV CD Christmas CPU DVD French LED PC SUV TV USB")
}
_VOWEL_SOUND = re.compile(
    r"[AEFHILMNORSX](?![a-z])|(?!U[A-Z])(?i:(?!uni[^dmn]|u[krst][aeiou]|eu|ewe|one\b)[aeiou]|hour|honest|x-|8)"
)
# English adjective order. Adjectives that are in no class precede all of these.
_ADJECTIVE_CLASSES = (
    parse_word_set("big giant huge large little long narrow short small tall thick thin tiny wide"),
    parse_word_set("ancient antique modern new old vintage young"),
    parse_word_set("circular curved flat oval rectangular round square triangular"),
    parse_word_set("bright dark light pale"),
    inflection.COLORS,
    parse_word_set("checkered dotted floral patterned plaid spotted striped"),
    parse_word_set(
        """aluminum brass brick cardboard cement ceramic chrome concrete cotton denim glass iron leather
        marble metal metallic paper plastic porcelain rubber silk steel stone straw tile wicker wood wooden
        wool"""
    ),
)


class Noun(NamedTuple):
    """What the caption says about an object. Objects with equal nouns can be counted together."""

    label: str
    adjectives: str = ""  # with a trailing space, unless empty

    @property
    def head(self) -> str:
        return inflection.split_noun(self.label)[1]

    @property
    def is_uncountable(self) -> bool:
        return self.label in _DEFINITE_NOUNS or self.head in _MASS_NOUNS

    @property
    def is_plural(self) -> bool:
        return not self.head.isupper() and inflection.is_plural(self.head.lower())

    def format(self, plural: bool = False) -> str:
        """Return the adjectives and the label, without a determiner."""
        prefix, head, suffix = inflection.split_noun(self.label)
        if plural:
            inflected = inflection.pluralize(head.lower())
            pairs = zip(head.lower(), inflected, strict=False)
            stem_length = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
            head = head[:stem_length] + inflected[stem_length:]
        return _restore_capitals(self.adjectives + prefix + head + suffix)


class NounPhrase(NamedTuple):
    text: str
    is_plural: bool


def normalize_case(names: Sequence[str]) -> list[str]:
    """Convert the labels of one graph to their mid-sentence spelling.

    Capitals are dropped if they are a convention that all names follow ("Coffee cup", "PERSON"), or if the
    name also occurs in lowercase. Other capitals are part of the name ("iPhone", "USB-C cable").
    """
    names = [" ".join(name.replace("_", " ").split()) or "thing" for name in names]
    are_uppercase = all(name.isupper() for name in names)
    are_capitalized = not any(name.islower() for name in names)
    spellings = {name: name for name in names if name.islower()}
    for name in names:
        is_convention = (are_capitalized and name == name.capitalize()) or (
            are_uppercase and re.fullmatch("[A-Z ]*[AEOU][A-Z ]*", name)
        )
        spelling = name.lower() if is_convention else name
        spellings.setdefault(name.lower(), spelling)
    return [_LABEL_CORRECTIONS.get(name.lower()) or spellings[name.lower()] for name in names]


def create_noun(label: str, attributes: Iterable[str] = ()) -> Noun:
    """Return the noun for `label`, with those `attributes` that can precede it in English adjective order."""
    adjectives = []
    for attribute in attributes:
        words = attribute.replace("_", " ").split()
        is_redundant = set(attribute.lower().split()) <= set(label.lower().split())
        if words and not is_redundant and inflection.PREPOSITIONS.isdisjoint(map(str.lower, words)):
            adjectives.append(" ".join(word.lower() if word.istitle() else word for word in words))

    groups: dict[int, list[str]] = defaultdict(list)
    for adjective in dict.fromkeys(adjectives):
        groups[_get_adjective_rank(adjective)].append(adjective)
    color_rank = _ADJECTIVE_CLASSES.index(inflection.COLORS)
    phrases = [
        join_phrases(group) if rank == color_rank else " ".join(group)
        for rank, group in sorted(groups.items())
    ]
    return Noun(label, "".join(f"{phrase} " for phrase in phrases))


def join_phrases(phrases: Iterable[str]) -> str:
    """Join one or more phrases as "a, b and c"."""
    *leading, last = phrases
    if not leading:
        return last
    serial_comma = "," if any(" and " in phrase for phrase in leading) else ""
    return f"{', '.join(leading)}{serial_comma} and {last}"


class MentionTracker:
    """Refers to the objects of one graph: "a horse" at the first mention, "the horse" afterwards."""

    def __init__(self, nouns: Sequence[Noun]) -> None:
        self._nouns = nouns
        self._mention_order: dict[str, dict[int, int]] = defaultdict(dict)  # label -> object index -> rank

    def is_mentioned(self, index: int) -> bool:
        return index in self._mention_order[self._nouns[index].label]

    def get_unmentioned_groups(self) -> list[list[int]]:
        """Return the indices of the objects that the caption still lacks, grouped by noun."""
        groups = defaultdict(list)
        for index, noun in enumerate(self._nouns):
            is_covered = noun.is_uncountable and not noun.adjectives and self._mention_order[noun.label]
            if not self.is_mentioned(index) and not is_covered:
                groups[noun].append(index)
        return list(groups.values())

    def mention(
        self, group: Collection[int], subjects: Collection[int] = (), is_worn: bool = False
    ) -> NounPhrase:
        """Return the phrase for a group of objects, and record them as mentioned.

        Args:
            group: Indices of objects that have the same noun.
            subjects: Indices of the sentence's subjects, if `group` is its grammatical object.
            is_worn: Whether the subjects wear the objects, which identifies them without "another".
        """
        noun = self._nouns[min(group)]
        order = self._mention_order[noun.label]
        previous = set(order)
        for index in sorted(group):
            order.setdefault(index, len(order))

        is_definite = previous.issuperset(group)
        if previous == set(group):
            noun = Noun(noun.label)  # the label alone is unambiguous
        if noun.is_uncountable:
            has_article = is_definite or noun.label in _DEFINITE_NOUNS
            return NounPhrase(f"the {noun.format()}" if has_article else noun.format(), False)
        if set(group) == set(subjects):
            return NounPhrase("each other", True)
        if set(group).intersection(subjects):
            return NounPhrase(f"other {noun.format(plural=True)}", True)
        if is_definite:
            return self._format_definite(noun, group)
        is_additional = (
            not is_worn
            and previous.isdisjoint(group)
            and any(not noun.adjectives or self._nouns[index] == noun for index in previous)
        )
        return _format_indefinite(noun, len(group), len(subjects), is_additional)

    def _format_definite(self, noun: Noun, group: Collection[int]) -> NounPhrase:
        order = self._mention_order[noun.label]
        candidate_count = sum(not noun.adjectives or self._nouns[index] == noun for index in order)
        if len(group) == candidate_count:
            is_plural = len(group) > 1 or noun.is_plural
            return NounPhrase(f"the {noun.format(is_plural)}", is_plural)
        if noun.is_plural:
            return NounPhrase(f"some of the {noun.format()}", True)
        if len(group) == 1 and (rank := order[min(group)]) < len(_ORDINALS):
            return NounPhrase(f"the {_ORDINALS[rank]} {Noun(noun.label).format()}", False)
        return NounPhrase(f"{_format_number(len(group))} of the {noun.format(plural=True)}", len(group) > 1)


def _format_indefinite(noun: Noun, count: int, subject_count: int, is_additional: bool) -> NounPhrase:
    if count == 1 and not noun.is_plural:
        text = noun.format()
        article = "an" if _VOWEL_SOUND.match(text) else "a"
        return NounPhrase(f"{'another' if is_additional else article} {text}", False)
    other = "other " if is_additional else ""
    text = noun.format(plural=True)
    # "Two people ride horses": one object per subject needs no number.
    if count in (1, subject_count) or (noun.is_plural and noun.head not in _PAIR_NOUNS):
        return NounPhrase(other + text, True)
    unit = "pairs of " if noun.is_plural else ""
    return NounPhrase(f"{_format_number(count)} {other}{unit}{text}", True)


def _format_number(count: int) -> str:
    return inflection.NUMBER_WORDS[count] if count < len(inflection.NUMBER_WORDS) else f"{count:,}"


def _get_adjective_rank(adjective: str) -> int:
    last_word = adjective.lower().split()[-1]
    return next((rank for rank, words in enumerate(_ADJECTIVE_CLASSES) if last_word in words), -1)


def _restore_capitals(phrase: str) -> str:
    def restore_word(match: re.Match[str]) -> str:
        word, stem, plural_suffix = match[0], match[1], match[2]
        return _CAPITALIZED_WORDS.get(word) or _CAPITALIZED_WORDS.get(stem, stem) + plural_suffix

    return re.sub(r"\b([a-z]+?)(s?)\b", restore_word, phrase)

"""The built-in vocabulary: synonyms, subclasses and inverse predicates.

A *concept* is a set of synonyms, identified by the first of them. Each label, predicate or attribute of a
graph has a set of *keys*, and a query term matches it if they have a key in common:

    "bicycle"   the name is this concept or a subclass of it
    "=bicycle"  the name is exactly this concept
    "sit*"      the name is this verb, with any particle
    "~under"    the key holds with subject and object swapped
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

import msgspec

from sgtool.retrieval.tokenizer import get_spelling, split_words
from sgtool.structures.scene_graph import split_names
from sgtool.text import inflection
from sgtool.text.inflection import parse_word_set
from sgtool.utils.files import get_bundled_model_directory

Kind = Literal["label", "predicate", "attribute"]
KINDS: tuple[Kind, ...] = ("label", "predicate", "attribute")

_THESAURUS_PATH = Path(__file__).with_name("thesaurus.txt")  # importlib.resources is slow to import

WILDCARD = "*"
RELATED = "@related"  # the key of every predicate that "with" matches

# A scene tag is searched as an object with the label TAG_PREFIX + tag, to which every object is related.
TAG_PREFIX = "\0"
TAG_PREDICATE = "\0in"
_TAG_PREDICATE_KEYS = frozenset({WILDCARD, RELATED, f"~{RELATED}", "in", "on", "at", "~contain", "~have"})

INTRANSITIVE_VERBS = parse_word_set("dance float graze jump kneel lie park perch run sit sleep stand swim")
ACTIVE_VERBS = INTRANSITIVE_VERBS | {"pass", "walk"}  # followed by "by", these state a position

# "sit on" implies "on", but "work on" does not.
_NON_LOCATIVE_VERBS = parse_word_set(
    "aim blow draw focus hold laugh look point reflect sing smile speak stare talk throw type wave work write"
)
# Predicates that hold between distant objects, and therefore do not imply "with".
_DISTANT_PREDICATES = frozenset({"behind", "in front of", "left of", "right of", "look at", "taller than"})


class Entry(msgspec.Struct, frozen=True, gc=False):
    phrase: str  # in its base form
    concept: str


class _ModelVocabulary(msgspec.Struct):
    """The fields of the default model's config.json that extend thesaurus.txt."""

    labels: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    predicates: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    parents: dict[str, str] = {}
    aliases: dict[str, str] = {}
    predicate_aliases: dict[str, str] = {}


class Thesaurus:
    """The built-in phrases of one kind.

    Attributes:
        entries: The entry for each spelling, plurals included.
        verbs: The base form of each inflected verb.
        particles: For the spelling of each preposition, that of its first synonym.
    """

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.entries: dict[str, Entry] = {}
        self.verbs: dict[str, str] = {}
        self.particles: dict[str, str] = {}
        self._parents: dict[str, list[str]] = defaultdict(list)
        self._substitutes: dict[str, str] = {}

    def normalize_spelling(self, words: Sequence[str]) -> str:
        """Return the key of `entries` for a phrase: "sitting beside" gives that of "sit next to"."""
        spelling = get_spelling(words)
        if self.kind != "predicate" or spelling in self.entries or not words:
            return spelling
        verb, particle = get_spelling(words[:1]), get_spelling(words[1:])
        return self.verbs.get(verb, verb) + self.particles.get(particle, particle)

    def get_concept(self, words: Sequence[str]) -> str:
        """Return the concept of a phrase, or its normalized spelling if it is not built in."""
        spelling = self.normalize_spelling(words)
        return self.entries[spelling].concept if spelling in self.entries else spelling

    def get_ancestors(self, concept: str) -> list[str]:
        """Return `concept` and all that it implies, nearest first."""
        ancestors = [concept]
        for key in ancestors:  # breadth-first: the list grows during the loop
            parents = self._parents.get(key.removeprefix("~"), [])
            implied = map(invert_key, parents) if key.startswith("~") else parents
            ancestors.extend(parent for parent in implied if parent not in ancestors)
        return ancestors

    def get_broader_concepts(self, concept: str) -> list[str]:
        """Return the concepts that a graph may state in place of `concept`, nearest first."""
        substitute = [self._substitutes[concept]] if concept in self._substitutes else []
        return list(dict.fromkeys(substitute + self.get_ancestors(concept)[1:]))

    def is_passive(self, words: Sequence[str]) -> bool:
        """Return whether a predicate has the form of "pulled by"."""
        if len(words) != 2 or words[1] != "by" or words[0].endswith(("s", "ing")):
            return False
        is_active = self.verbs.get(words[0]) in ACTIVE_VERBS and words[0] != "walked"
        return not is_active and words[0] not in inflection.PREPOSITIONS

    def add_phrase(self, phrase: str, concept: str | None = None) -> str:
        """Add `phrase` unless it is present, as a synonym of `concept` if given. Return its concept."""
        spelling = get_spelling(phrase.split())
        if entry := self.entries.get(spelling):
            return entry.concept
        if self.kind != "predicate":
            self.entries[spelling] = entry = Entry(phrase, concept or phrase)
            return entry.concept
        verb, particle = inflection.split_predicate(phrase)
        if verb and verb not in self.verbs:
            base = inflection.get_base_form(verb)
            for form in inflection.get_verb_forms(verb):
                self.verbs.setdefault(form, base)
        spelling = self.normalize_spelling(phrase.split())
        entry = self.entries.setdefault(spelling, Entry(phrase, concept or phrase))
        if not verb:
            self.particles[spelling] = get_spelling(entry.concept.split())
        elif entry.concept == phrase and is_locative(verb, particle):
            self.add_parent(entry.concept, self.get_concept(particle.split()))
        return entry.concept

    def add_parent(self, child: str, parent: str) -> None:
        """Record that the concept `child` implies the key `parent`."""
        if parent != child and parent not in self._parents[child]:
            self._parents[child].append(parent)

    def add_substitute(self, phrase: str, model_phrase: str) -> None:
        """Record that the default model says `model_phrase` for `phrase`, as it says "grass" for "field"."""
        concept, substitute = self.add_phrase(phrase), self.add_phrase(model_phrase)
        if substitute == "person":
            self.add_parent(concept, substitute)
        elif concept not in self.get_ancestors(substitute):
            self._substitutes[concept] = substitute

    def add_inflections(self) -> None:
        """Add the other forms of all phrases. A phrase's own spelling takes precedence over these."""
        for entry in list(self.entries.values()) if self.kind == "label" else ():
            for form in inflection.get_noun_forms(entry.phrase) - {entry.phrase}:
                self.entries.setdefault(get_spelling(form.split()), entry)
        for verb in sorted(set(self.verbs.values())):
            self.add_phrase(verb)


def invert_key(key: str) -> str:
    """Return the key with subject and object swapped."""
    return key[1:] if key.startswith("~") else f"~{key}"


def get_exact_key(concept: str) -> str:
    """Return the key of the names that are `concept` itself, not a subclass."""
    return f"~={concept[1:]}" if concept.startswith("~") else f"={concept}"


def is_locative(verb: str, particle: str) -> bool:
    """Return whether the predicate `verb particle` implies the preposition `particle`."""
    if not verb or particle.partition(" ")[0] not in inflection.PREPOSITIONS:
        return False
    return _NON_LOCATIVE_VERBS.isdisjoint(inflection.get_verb_forms(verb))


@cache
def load_thesaurus(kind: Kind) -> Thesaurus:
    """Return the phrases of thesaurus.txt and of the default model."""
    thesaurus = Thesaurus(kind)
    text = _THESAURUS_PATH.read_text("utf-8")
    lines = text.partition(f"[{kind}]")[2].partition("[")[0].strip().splitlines()
    rows = [(split_names(left), split_names(right)) for left, _, right in (x.partition(":") for x in lines)]
    for (first, *synonyms), _ in rows:
        concept = thesaurus.add_phrase(first)
        for synonym in synonyms:
            thesaurus.add_phrase(synonym, concept)
    for (first, *_), subclasses in rows:
        parent = thesaurus.add_phrase(first)
        for subclass in subclasses:
            child = thesaurus.add_phrase(subclass.removeprefix("~"))
            thesaurus.add_parent(child, invert_key(parent) if subclass.startswith("~") else parent)
    _add_model_vocabulary(thesaurus)
    thesaurus.add_inflections()
    return thesaurus


def _add_model_vocabulary(thesaurus: Thesaurus) -> None:
    config = (get_bundled_model_directory() / "config.json").read_bytes()
    vocabulary = msgspec.json.decode(config, type=_ModelVocabulary)
    phrases: Iterable[str]
    if thesaurus.kind == "label":
        phrases, aliases = vocabulary.labels + vocabulary.tags, vocabulary.aliases
        for child, parent in vocabulary.parents.items():
            thesaurus.add_parent(thesaurus.add_phrase(child), thesaurus.add_phrase(parent))
    elif thesaurus.kind == "predicate":
        # A longer alias such as "eat at" would keep the parser from reading it as two predicates.
        aliases = {alias: name for alias, name in vocabulary.predicate_aliases.items() if " " not in alias}
        phrases = vocabulary.predicates
    else:
        phrases, aliases = (*vocabulary.attributes, *sorted(inflection.COLORS)), {}
    for phrase in phrases:
        thesaurus.add_phrase(phrase)
    for alias, name in aliases.items():
        # "men" and "potatoes" are forms of a phrase, not concepts of their own.
        forms = inflection.get_noun_forms(alias) if thesaurus.kind == "label" else ()
        if not any(form != alias and get_spelling(form.split()) in thesaurus.entries for form in forms):
            thesaurus.add_substitute(alias, name)


@lru_cache(maxsize=1 << 16)
def get_name_keys(kind: Kind, name: str) -> frozenset[str]:
    """Return the keys of a label, predicate or attribute, as a graph spells it."""
    if name == TAG_PREDICATE and kind == "predicate":
        return _TAG_PREDICATE_KEYS
    if name.startswith(TAG_PREFIX):
        return get_name_keys(kind, name.removeprefix(TAG_PREFIX)) - {WILDCARD}
    words = split_words(name)
    if kind == "predicate":
        keys = _get_predicate_keys(" ".join(words))
        if _DISTANT_PREDICATES.isdisjoint(keys):
            keys |= {RELATED, invert_key(RELATED)}
        return frozenset({WILDCARD, *keys})

    if len(words) > 1 and words[0] in ("a", "an", "the"):
        del words[0]
    thesaurus = load_thesaurus(kind)
    keys = _get_concept_keys(thesaurus, words)
    if kind == "label" and get_spelling(words) not in thesaurus.entries:
        keys.update(get_spelling(form.split()) for form in inflection.get_noun_forms(" ".join(words)))
    elif kind == "attribute" and words and words[-1] in inflection.COLORS:  # "dark brown" is brown
        keys.add(thesaurus.get_concept(words[-1:]))
    return frozenset({WILDCARD, *keys})


def _get_concept_keys(thesaurus: Thesaurus, words: Sequence[str]) -> set[str]:
    concept = thesaurus.get_concept(words)
    return {get_exact_key(concept), *thesaurus.get_ancestors(concept)}


def _get_predicate_keys(name: str) -> set[str]:
    thesaurus = load_thesaurus("predicate")
    verb, particle = inflection.split_predicate(name)
    if not verb:
        return _get_concept_keys(thesaurus, particle.split())
    words = [verb, *particle.split()]
    if thesaurus.is_passive(words):
        return set(map(invert_key, _get_predicate_keys(verb)))
    keys = _get_concept_keys(thesaurus, words)
    for form in [verb] if verb in thesaurus.verbs else inflection.get_verb_forms(verb):
        keys |= {thesaurus.get_concept([form, *words[1:]]), thesaurus.get_concept([form]) + WILDCARD}
    if is_locative(verb, particle):
        keys.update(thesaurus.get_ancestors(thesaurus.get_concept(words[1:])))
    return keys

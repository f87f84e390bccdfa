"""The lowest layer of the query parser: keywords, terms, counts and noun phrases."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from msgspec.structs import replace

from sgtool.retrieval import grammar
from sgtool.retrieval.grammar import KEYWORDS, Bounds
from sgtool.retrieval.lexicon import ANY_LABEL, Lexicon, Term, allow_any_particle
from sgtool.retrieval.syntax import Link, Noun, QueryError
from sgtool.retrieval.thesaurus import INTRANSITIVE_VERBS, Kind
from sgtool.retrieval.tokenizer import is_quoted

ANYTHING = Noun(is_anonymous=True)
_MAX_NUMBER_DIGITS = 4


class PhraseParser:
    """A cursor over the words of a query.

    Each `parse_` method consumes a phrase and returns its value, or consumes nothing and returns None.
    """

    def __init__(self, words: list[str], lexicon: Lexicon) -> None:
        self.words = words
        self.position = 0
        self._lexicon = lexicon
        self._term_cache: dict[tuple[Kind, int], list[tuple[Term, int]]] = {}

    @property
    def word(self) -> str:
        """The next word, or "" at the end."""
        return self.words[self.position] if self.position < len(self.words) else ""

    @contextmanager
    def look_ahead(self) -> Iterator[None]:
        """Restore the position on exit."""
        start = self.position
        try:
            yield
        finally:
            self.position = start

    def is_at(self, *keyword_classes: str) -> bool:
        return any(self.word in KEYWORDS[name] for name in keyword_classes)

    def is_at_boundary(self) -> bool:
        """Return whether the next word can follow a complete clause."""
        return not self.word or self.is_at("boundary", "and", "or", "exclusion")

    def is_at_noun(self) -> bool:
        with self.look_ahead():
            return self.parse_noun() is not None

    def is_at_subject(self) -> bool:
        """Return whether a noun follows that is not a verb with its object, as "watch" is in "watch tv"."""
        is_verb = bool(self.find_terms("predicate"))
        with self.look_ahead():
            if self.parse_noun() is None:
                return False
            return not (is_verb and self.is_at_noun() and not self.find_terms("predicate"))

    def parse_keyword(self, keyword_class: str) -> str | None:
        word = self.word
        if word not in KEYWORDS[keyword_class]:
            return None
        self.position += 1
        return word

    def parse_phrase(self, phrase: str) -> bool:
        words = phrase.split()
        is_match = self.words[self.position : self.position + len(words)] == words
        self.position += len(words) if is_match else 0
        return is_match

    def parse_negation(self, keyword_class: str) -> bool:
        """Consume a negation, unless it begins a noun phrase such as "no more than two dogs"."""
        return self.is_at(keyword_class) and not self.is_at_noun() and bool(self.parse_keyword(keyword_class))

    def skip_auxiliaries(self) -> bool:
        start = self.position
        while self.is_at("auxiliary") and not self.find_terms("predicate"):
            self.position += 1
        return self.position > start

    def find_terms(self, kind: Kind) -> list[tuple[Term, int]]:
        """Return the terms that begin at the next word, each with its end position, longest first."""
        start = self.position
        if (kind, start) not in self._term_cache:
            # Visual Genome has the predicate "and", and Open Images "is". Unquoted, they stay keywords.
            min_end = start + 1 if kind == "predicate" and self.is_at("and", "or", "auxiliary") else start
            ends = range(min(start + grammar.MAX_PHRASE_WORDS, len(self.words)), min_end, -1)
            terms = ((self._lexicon.find_term(kind, self.words[start:end]), end) for end in ends)
            self._term_cache[kind, start] = [(term, end) for term, end in terms if term]
        return self._term_cache[kind, start]

    def parse_term(self, kind: Kind) -> Term | None:
        if not (terms := self.find_terms(kind)):
            return None
        term, self.position = terms[0]
        return term

    def parse_predicate(self) -> Term | None:
        """Parse a predicate, or several that "or" joins."""
        predicate = self._parse_single_predicate()
        while predicate:
            start = self.position
            if (
                self.parse_keyword("or")
                and not self.is_at_subject()
                and (other := self._parse_single_predicate())
            ):
                predicate = predicate.merge(other)
            else:
                self.position = start
                break
        return predicate

    def _parse_single_predicate(self) -> Term | None:
        # The longest match can be wrong: "walk in front of" must not be cut after "walk in".
        start, terms = self.position, self.find_terms("predicate")
        for term, self.position in terms:
            if self.is_at_boundary() or self.is_at_noun() or self.find_terms("predicate"):
                return term
        self.position = start
        return self.parse_term("predicate")

    def parse_attribute(self, is_first: bool) -> Term | None:
        """Parse "red" or "red or blue". Any attribute but the first may follow an "and"."""
        start = self.position
        if not is_first:
            self.parse_phrase("and")
        attribute, end = self.parse_term("attribute"), self.position
        while attribute and self.parse_keyword("or") and (other := self.parse_term("attribute")):
            attribute, end = attribute.merge(other), self.position
        self.position = end if attribute else start
        return attribute

    def parse_noun(self) -> Noun | None:
        """Parse a noun with its determiner, attributes and number."""
        # A label of the collection may begin like a determiner ("2 euro"), so the longer reading wins.
        start = self.position
        noun, end = self._parse_nominal(), self.position
        self.position = start
        determiner = self.parse_determiner()
        if self.position > start and (nominal := self._parse_nominal()) and self.position > end:
            noun, end = replace(nominal, determiner=determiner.determiner), self.position
            noun = replace(noun, min_count=determiner.min_count, max_count=determiner.max_count)
        self.position = end
        if noun and not noun.has_count and (number := self._parse_object_number()) is not None:
            return replace(noun, number=number, is_anonymous=False)
        return noun

    def _parse_object_number(self) -> int | None:
        """Parse the 2 of "person 2", but not of "dogs 2" or "bus 42", where it distinguishes no objects."""
        start = self.position
        number = self._parse_digits()
        if number is None or number <= 1 or str(number - 1) in self.words:
            return number
        if self.words.count(self.words[start - 1]) > 1:
            return number
        self.position = start
        return None

    def _parse_nominal(self) -> Noun | None:
        """Parse the longest sequence of attributes and a label. Without a label, it means "something"."""
        best, best_end = None, self.position
        prefix = ANYTHING
        while True:
            start = self.position
            is_after_quoted = prefix.attributes and is_quoted(self.words[start - 1])
            label = None if is_after_quoted and is_quoted(self.word) else self.parse_term("label")
            if label and (self.position > best_end or best is None or best.is_anonymous):
                best, best_end = replace(prefix, label=label, is_anonymous=label == ANY_LABEL), self.position
            self.position = start
            if not is_after_quoted and (attribute := self.parse_attribute(not prefix.attributes)):
                prefix = prefix.extend(Noun(attributes=(attribute,)))
                if self.position > best_end:
                    best, best_end = prefix, self.position
            elif verb := self._parse_participle():
                prefix = prefix.extend(Noun(links=(Link(verb, ANYTHING),)))
            else:
                self.position = best_end
                return best

    def _parse_participle(self) -> Term | None:
        """Parse the verb of "sleeping cat" or "parked car"."""
        for verb, end in self.find_terms("predicate"):
            if verb.word in INTRANSITIVE_VERBS and self.word.endswith(("ing", "ed")):
                self.position = end
                return allow_any_particle(verb)
        return None

    def parse_determiner(self) -> Noun:
        """Parse articles and a count into the fields of an otherwise empty noun."""
        determiner = Noun()
        while True:
            if determiner.determiner != "count" and (bounds := self._parse_count()):
                min_count, max_count = bounds[0] or 0, bounds[1]
                _check_bounds(min_count, max_count)
                determiner = Noun(min_count=min_count, max_count=max_count, determiner="count")
            elif article := self.parse_keyword("article"):
                determiner = determiner if determiner.determiner == "count" else Noun(determiner=article)
            else:
                return determiner

    def _parse_count(self) -> Bounds | None:
        start = self.position
        if bounds := self._parse_table_entry(grammar.QUANTIFIERS):
            return bounds
        offsets = self._parse_table_entry(grammar.COUNT_PREFIXES)
        is_between = not offsets and self.parse_phrase("between")
        value = self._parse_number()
        if value is not None and not offsets:
            if (upper := self._parse_range_end(value, is_between)) is not None:
                return value, upper
            # A bare number is a minimum, but "at least one" would say nothing.
            offsets = self._parse_table_entry(grammar.COUNT_SUFFIXES) or (0, None if value > 1 else 0)
        if value is None or offsets is None or is_between:
            self.position = start
            return None
        lower_offset, upper_offset = offsets
        return (
            None if lower_offset is None else value + lower_offset,
            None if upper_offset is None else value + upper_offset,
        )

    def _parse_range_end(self, lower: int, is_between: bool) -> int | None:
        start, separator = self.position, self.word
        self.position += 1
        upper = self._parse_number()
        is_range = separator == ("and" if is_between else "to") or (separator == "or" and upper == lower + 1)
        if is_range and upper is not None:
            return upper
        self.position = start
        return None

    def _parse_table_entry(self, table: Mapping[str, Bounds]) -> Bounds | None:
        word = self.word
        phrases = (phrase for phrase in table if phrase.startswith(word))
        return next((table[phrase] for phrase in phrases if self.parse_phrase(phrase)), None)

    def _parse_number(self) -> int | None:
        if (value := grammar.NUMBERS.get(self.word)) is None:
            return self._parse_digits()
        self.position += 1
        return value

    def _parse_digits(self) -> int | None:
        word = self.word
        if not (word.isascii() and word.isdecimal() and len(word) <= _MAX_NUMBER_DIGITS):
            return None
        self.position += 1
        return int(word)


def add_noun_option(options: list[Noun], noun: Noun, is_negated: bool) -> None:
    """Append `noun` to the nouns that "or" joins, merged into the last one if only their labels differ."""

    def is_plain(candidate: Noun) -> bool:
        return replace(candidate, label=ANY_LABEL, determiner="") == Noun()

    last = options[-1]
    # "red car or bike" is a red bike, but "red car or a bike" is any bike. A negation excludes any bike.
    shares_modifiers = not noun.determiner and not (is_negated and last.attributes)
    if is_plain(noun) and last.number is None and (is_plain(last) or shares_modifiers):
        options[-1] = replace(last, label=last.label.merge(noun.label))
    else:
        options.append(noun)


def _check_bounds(min_count: int, max_count: int | None) -> None:
    if min_count > grammar.MAX_COUNT:
        raise QueryError(f"its count is over the limit; require at most {grammar.MAX_COUNT} objects")
    if (max_count is None and min_count == 0) or (max_count is not None and max_count < min_count):
        raise QueryError("its count is always or never true; change or remove the count")

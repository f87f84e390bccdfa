"""A recursive-descent parser for the query grammar in docs/search.md. `parser.js` mirrors it."""

import re
from itertools import accumulate, chain, groupby, product

from msgspec.structs import replace

from sgtool.retrieval import grammar
from sgtool.retrieval.lexicon import Lexicon
from sgtool.retrieval.modifier_parser import EXCEPTION_MESSAGE, OMITTED, ModifierParser, check_exception
from sgtool.retrieval.modifiers import attach_modifiers, create_link
from sgtool.retrieval.syntax import (
    Disjunction,
    Formula,
    Link,
    Noun,
    QueryError,
    expand_formula,
    iter_clauses,
    negate_formula,
)
from sgtool.retrieval.thesaurus import KINDS, WILDCARD
from sgtool.retrieval.tokenizer import is_quoted, split_words
from sgtool.text.inflection import PREPOSITIONS

EXAMPLE_QUERY = '"person ride horse, person not wear hat"'


def split_query(text: str, lexicon: Lexicon) -> list[str]:
    """Return the words of a query, without a lead-in such as "show me photos of"."""
    words = [part for word in split_words(text) for part in _remove_needless_quotes(word, lexicon)]
    if len(words) == 2 and words[1] in grammar.IMAGE_NOUNS and lexicon.find_term("label", words[:1]):
        return words[:1]
    text = re.sub(grammar.TRAILER_PATTERN, "", " ".join(words))
    if request := re.match(grammar.REQUEST_PATTERN, text):
        text = text[request.end() :]
    if lead_in := re.match(grammar.LEAD_IN_PATTERN, text):
        noun, plural_suffix, predicate, negation = lead_in.groups()
        # "picture of dog" is a triplet if the collection has that label and that predicate.
        terms = lexicon.find_term("label", [noun]), predicate and lexicon.find_term("predicate", [predicate])
        if request or plural_suffix or not all(term and lexicon.contains(term) for term in terms):
            text = (negation or "") + text[lead_in.end() :]
    return split_words(text)


def is_unknown_word(word: str, lexicon: Lexicon) -> bool:
    """Return whether `word` alone is neither a keyword, a number, a known term nor quoted."""
    is_keyword = word in grammar.NUMBERS or any(word in keywords for keywords in grammar.KEYWORDS.values())
    return not (is_keyword or is_quoted(word) or any(lexicon.find_term(kind, [word]) for kind in KINDS))


def _remove_needless_quotes(word: str, lexicon: Lexicon) -> list[str]:
    """Split '"red shirt"' into its words if they are all known, and the collection has no such name."""
    words = split_words(word[1:-1]) if is_quoted(word) and lexicon.names["label"] else []
    if len(words) < 2 or any(is_unknown_word(part, lexicon) for part in words):
        return [word]
    return [word] if any(lexicon.find_term(kind, words) for kind in KINDS) else words


def parse_words(words: list[str], lexicon: Lexicon) -> Formula:
    """Parse the words of a query.

    Raises:
        QueryError: If a word is unused, the query is ambiguous, or it exceeds a limit.
    """
    _check_length(words)
    formula = _Parser(words, lexicon).parse_query()
    clauses = list(iter_clauses(formula))
    if all(clause == Noun(clause.label) and clause.label.word == WILDCARD for clause in clauses):
        raise QueryError("it asks for nothing; give a label or a relation")
    expand_formula(formula)  # checks the number of alternatives
    return formula


def _check_length(words: list[str]) -> None:
    clauses = [list(group) for is_comma, group in groupby(words, ",".__eq__) if not is_comma]
    if not clauses:
        raise QueryError(f"it is empty; give a graph file, or words such as {EXAMPLE_QUERY}")
    if len(words) > grammar.MAX_QUERY_WORDS or max(map(len, clauses)) > grammar.MAX_CLAUSE_WORDS:
        raise QueryError(
            f"it is too long; use at most {grammar.MAX_CLAUSE_WORDS} words between commas, and "
            f"{grammar.MAX_QUERY_WORDS} in total"
        )
    if max(accumulate((word == "(") - (word == ")") for word in words)) > grammar.MAX_NESTING_DEPTH:
        raise QueryError(f"it nests over {grammar.MAX_NESTING_DEPTH} parentheses; remove some")


class _Parser(ModifierParser):
    """Parses clauses and the connectives between them."""

    def parse_query(self) -> Formula:
        formula = self._parse_list()
        if self.word:
            raise self.create_error()
        return formula

    def _parse_list(self) -> Formula:
        """Parse the parts that commas separate."""
        parts: list[Formula] = []
        while True:
            comma = self.position
            while self.parse_phrase(","):
                pass
            if parts and (self.position == comma or not self.word):
                return list(chain.from_iterable(parts))
            is_alternative = bool(parts) and self.parse_phrase("or")
            has_connective = is_alternative or bool(parts and self.parse_keyword("and"))
            start = self.position
            part = self._parse_conjunction()
            if parts and _is_noun_list(part):
                self._check_list_end(parts, part, comma, start, has_connective)
            if is_alternative:
                first = len(parts) - 1
                while first and all(map(_is_noun_list, [part, *parts[first - 1 :]])):  # "dog, cat, or horse"
                    first -= 1
                parts[first:] = [[list(chain.from_iterable(map(expand_formula, [*parts[first:], part])))]]
            else:
                parts.append(part)

    def _check_list_end(
        self, parts: list[Formula], part: Formula, comma: int, start: int, has_connective: bool
    ) -> None:
        """Refuse nouns after a comma that may end an English list, as in "no dogs, cats or birds".

        `part` has been parsed from `start`, and `parts` precede the comma at position `comma`.
        """
        connectives = {"and", "or"}.intersection(self.words[comma : self.position])
        if not connectives:
            return
        connective = max(connectives)
        clause = next((other[-1][-1][-1] for other in reversed(parts) if not _is_noun_list(other)), None)
        last_noun = clause and (clause.links[-1].target if clause.links else clause)
        if clause and last_noun and 0 in (clause.max_count, last_noun.max_count):
            message = "it is unclear whether the negation extends past the comma"
            raise self.create_ambiguity(message, comma, start, "or")
        continues_objects = last_noun and last_noun.label.categories & part[0][0][0].label.categories
        if continues_objects or (connective == "or" and not has_connective and _is_noun_list(parts[-1])):
            message = "a comma starts a new clause, but these nouns may continue a list"
            raise self.create_ambiguity(message, comma, start, connective)

    def _parse_conjunction(self) -> Formula:
        formula = self._parse_disjunction()
        while self.parse_keyword("and") or self.is_at("exclusion"):
            last_clause = formula[-1][-1][-1]
            if self.word in ("except", "excluding") and any(
                noun.max_count == 0 for noun in last_clause.iter_nouns()
            ):
                raise QueryError(EXCEPTION_MESSAGE)
            formula += self._parse_disjunction()
        return formula

    def _parse_disjunction(self) -> Formula:
        is_negated = self.is_at("exclusion") and not self.is_at_noun()
        formula = self._parse_unit()
        while self.word != "nor" and self.parse_keyword("or"):
            if is_negated and not self.is_at("exclusion"):
                message = "it is unclear whether the negation extends past 'or'"
                raise self.create_ambiguity(message, self.position - 1, self.position, ", no")
            is_negated = self.is_at("exclusion") and not self.is_at_noun()
            formula = [expand_formula(formula) + expand_formula(self._parse_unit())]
        return formula

    def _parse_unit(self) -> Formula:
        while self.is_at("opening") and not self.is_at_noun():
            self.position += 1
        start = self.position
        is_negated = self.parse_negation("exclusion")
        while is_negated and self.is_at("opening"):
            self.position += 1
        if is_negated and not self.is_at_subject() and self.find_terms("predicate"):
            raise self.create_ambiguity("a negated verb needs a subject", start, start, "person")
        formula = self._parse_clause(is_negated)
        if formula is None:
            if not self.parse_phrase("("):
                raise self.create_error()
            opening = self.position - 1
            formula = self._parse_list()
            if not self.word:
                raise QueryError("a parenthesis is not closed", opening)
            if not self.parse_phrase(")"):
                raise self.create_error()
        return negate_formula(formula) if is_negated else formula

    def _parse_clause(self, is_negated: bool) -> Formula | None:
        is_verb_first = not self.is_at_subject() and bool(self.find_terms("predicate"))
        subjects = [[OMITTED]] if is_verb_first else self._parse_subjects(is_negated)
        if not subjects:
            return None
        if reciprocal := self._parse_reciprocal(subjects):
            return reciprocal
        *leading, last = subjects
        readings = attach_modifiers(self.parse_modifiers(last[-1]))
        formula = []
        for options in leading:
            is_shared = _is_shared_modifier(readings[0], options[-1], last[-1])
            formula.append(_combine(options, list(map(_detach_targets, readings)) if is_shared else [Noun()]))
        return [*formula, _combine(last, readings)]

    def _parse_subjects(self, is_negated: bool) -> list[list[Noun]]:
        """Parse nouns that "and" joins, each with its alternatives."""
        subjects: list[list[Noun]] = []
        start = self.position
        while options := self.parse_noun_options(is_negated):
            if subjects and is_negated:
                check_exception(subjects[-1][-1], self.words[start], options[0])
                if options[0].determiner or self.words[start] == "but":
                    break
                message = "it is unclear whether the negation extends past 'and'"
                raise self.create_ambiguity(message, start, start + 1, "or")
            if subjects and self.words[start] == "but":
                raise self.create_but_error(start)
            subjects.append(options)
            start = self.position
            if not (self.parse_keyword("and") and self.is_at_subject()):
                break
        self.position = start
        return subjects

    def _parse_reciprocal(self, subjects: list[list[Noun]]) -> Formula | None:
        """Parse "next to each other" after one or two subjects."""
        start = self.position
        self.skip_auxiliaries()
        predicate = self.parse_predicate()
        nouns = list(chain.from_iterable(subjects))
        is_pair = len(nouns) == len(subjects) and sum(noun.min_count for noun in nouns) <= 2
        if not (predicate and is_pair and nouns[0].max_count is None and self.parse_keyword("reciprocal")):
            self.position = start
            return None
        second_number = 2 if nouns[0].label.keys == nouns[-1].label.keys else 1
        first = replace(nouns[0], min_count=1, number=1, is_anonymous=False)
        second = replace(nouns[-1], min_count=1, number=second_number, is_anonymous=False)
        return [
            [(subject.extend(Noun(links=(create_link(predicate, target),))),)]
            for subject, target in ((first, second), (second, first))
        ]


def _combine(subjects: list[Noun], readings: list[Noun]) -> Disjunction:
    return [(subject.extend(reading),) for subject, reading in product(subjects, readings)]


def _is_shared_modifier(reading: Noun, subject: Noun, last_subject: Noun) -> bool:
    """Return whether the modifiers of "A and B on C" also apply to A."""
    if subject.label.categories & last_subject.label.categories:
        return True
    if not reading.links or reading.links[0].is_negated or reading.links[0].target.is_wearable:
        return False
    return reading.links[0].predicate.word.split()[-1] in PREPOSITIONS - {"with"}


def _detach_targets(reading: Noun) -> Noun:
    """Let the objects of a shared modifier be the same for all subjects, or different."""

    def detach(link: Link) -> Link:
        return replace(link, target=replace(link.target, is_anonymous=link.target.number is None))

    return replace(reading, links=tuple(map(detach, reading.links)))


def _is_noun_list(formula: Formula) -> bool:
    return not any(clause.links or clause.max_count == 0 for clause in iter_clauses(formula))

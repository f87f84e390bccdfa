"""The middle layer of the query parser: modifiers, and the objects of their predicates."""

from itertools import product

from msgspec.structs import replace

from sgtool.retrieval import grammar
from sgtool.retrieval.lexicon import Term, allow_any_particle
from sgtool.retrieval.modifiers import POSSESSIVE_KEYS, Modifier, create_link
from sgtool.retrieval.phrase_parser import ANYTHING, PhraseParser, add_noun_option
from sgtool.retrieval.syntax import (
    Noun,
    QueryError,
    check_alternative_count,
)
from sgtool.retrieval.thesaurus import KINDS, WILDCARD

EXCEPTION_MESSAGE = "a negation cannot have an exception; name what is required and what is excluded"
OMITTED = replace(ANYTHING, determiner="omitted")
_WITH = Term("predicate", "with", frozenset({"with"}))


class ModifierParser(PhraseParser):
    """Parses what follows the subject of a clause."""

    def create_error(self) -> QueryError:
        """Return the error for the word at which no rule applies."""
        start = self.position
        # Blame the unknown word in "person not weer hat", not the keyword before it.
        while self.word and self.is_at(*grammar.KEYWORDS):
            self.position += 1
        self.parse_determiner()
        if self.word and not any(map(self.find_terms, KINDS)):
            return QueryError(f"{self.word!r} is not a known word here", self.position)
        if start == len(self.words):
            return QueryError(f"it is incomplete after {self.words[-1]!r}", start - 1)
        return QueryError(f"{self.words[start]!r} cannot follow the words before it", start)

    def create_ambiguity(self, message: str, start: int, end: int, replacement: str) -> QueryError:
        return QueryError(message, rewrite=[*self.words[:start], *replacement.split(), *self.words[end:]])

    def create_but_error(self, position: int) -> QueryError:
        message = "'but' before a noun may mean 'and' or 'except'"
        return self.create_ambiguity(message, position, position + 1, "but not")

    def parse_noun_options(self, is_negated: bool) -> list[Noun]:
        start = self.position
        is_parenthesized = not self.is_at_noun() and self.parse_phrase("(")
        options = [noun] if (noun := self.parse_noun()) else []
        end = self.position
        while options and self.parse_keyword("or") and self.is_at_subject() and (noun := self.parse_noun()):
            add_noun_option(options, noun, is_negated)
            end = self.position
        self.position = end
        if not options or (is_parenthesized and not self.parse_phrase(")")):
            self.position = start
            return []
        return options

    def parse_modifiers(self, subject: Noun) -> list[Modifier]:
        modifiers: list[Modifier] = []
        while True:
            start = self.position
            has_comma = self.parse_phrase(",")
            is_alternative = bool(modifiers) and not has_comma and bool(self.parse_keyword("or"))
            is_coordinated = bool(not is_alternative and self.parse_keyword("and")) or has_comma
            options = []
            if not ((is_coordinated or is_alternative) and self._is_at_clause()):
                relative = self.parse_keyword("relative")
                is_main_verb = self.skip_auxiliaries() and not relative
                options = self._parse_relations(subject) or self._parse_attributes()
            # "horse, riding" is two clauses, and "person riding a horse, wearing a hat" is one.
            if not options or (has_comma and not _has_stated_object(options[0])):
                self.position = start
                return modifiers
            modifier = Modifier(options, is_coordinated, is_main_verb, relative)
            if not is_alternative:
                modifiers.append(modifier)
            elif modifiers[-1].is_negated and not modifier.is_negated:
                message = "it is unclear whether the negation extends past 'or'"
                raise self.create_ambiguity(message, start, start + 1, "and not")
            else:
                modifiers[-1].options += options

    def _is_at_clause(self) -> bool:
        with self.look_ahead():
            is_negated = self.parse_negation("no")
            noun = self.parse_noun() if self.is_at_subject() else None
            # "dog but not black" continues the clause.
            return noun is not None and not (is_negated and noun.is_anonymous and noun.attributes)

    def _is_at_modifier(self) -> bool:
        with self.look_ahead():
            if self.parse_keyword("relative") or self.skip_auxiliaries() or self.parse_keyword("without"):
                return True
            self.parse_keyword("not")
            return self.parse_predicate() is not None and not self.is_at("pronoun")

    def _parse_attributes(self) -> list[Noun]:
        """Parse the end of "dog that is not black"."""
        start = self.position
        is_negated = bool(self.parse_keyword("not"))
        noun_start = self.position
        noun = self.parse_noun()
        noun_end, self.position = self.position, noun_start
        attributes: tuple[Term, ...] = ()
        while attribute := self.parse_attribute(not attributes):
            attributes += (attribute,)
        if not attributes or (noun and noun_end > self.position):  # they belong to a following label
            self.position = start
            return []
        return [Noun(excluded_attributes=attributes) if is_negated else Noun(attributes=attributes)]

    def _parse_relations(self, subject: Noun) -> list[Noun]:
        """Parse a predicate and its objects. Return the alternatives, each a noun that has only links."""
        start = self.position
        predicate, is_negated = self.parse_predicate(), False  # a collection may have "not wearing"
        if not predicate and self.parse_keyword("without"):
            self.parse_phrase("having")
            predicate, is_negated = (None if self.is_at_subject() else self.parse_predicate()) or _WITH, True
        elif not predicate and self.parse_keyword("not"):
            self.skip_auxiliaries()
            predicate, is_negated = self.parse_predicate(), True
        if not predicate:
            self.position = start
            return []

        targets = self._parse_objects(subject, predicate, is_negated)
        if not targets:
            if predicate is _WITH or (is_negated and self.find_terms("predicate")):
                raise self.create_error()
            predicate = allow_any_particle(predicate)
            targets = [[OMITTED.negate() if is_negated else OMITTED]]
        elif predicate.keys <= POSSESSIVE_KEYS:  # "table with a cup on it"
            end = self.position
            if (inner := self.parse_predicate()) and self.parse_keyword("pronoun"):
                predicate = replace(inner.inverse, word=f"with ({inner.word} it)")
            else:
                self.position = end
        check_alternative_count(len(combinations := list(product(*targets))))
        return [Noun(links=tuple(create_link(predicate, target) for target in row)) for row in combinations]

    def _parse_objects(self, subject: Noun, predicate: Term, is_verb_negated: bool) -> list[list[Noun]]:
        """Parse objects that "and" joins, each with its alternatives. Negated ones have `max_count=0`."""
        start = self.position
        is_negated = is_verb_negated or self.parse_negation("no")
        if self.word == "(" and (options := self.parse_noun_options(is_negated)):
            groups = [(options, is_negated)]
        elif self.is_at_subject() and (noun := self.parse_noun()):
            groups = [([noun], is_negated)]
        else:
            self.position = start
            return []

        while True:
            start = self.position
            is_alternative = bool(self.parse_keyword("or"))
            connective = is_alternative or self.parse_keyword("and")
            is_excluded = not is_alternative and self.parse_negation("no")
            options, is_negated = groups[-1]
            noun = self.parse_noun() if (connective or is_excluded) and self.is_at_subject() else None
            if not noun or not self._continues_list(subject, predicate, options[-1], noun, start):
                break
            if is_alternative:
                add_noun_option(options, noun, is_negated)
                continue
            if connective == "but" and not (is_negated or is_excluded):
                raise self.create_but_error(start)
            if is_negated and not is_excluded:
                check_exception(options[-1], self.words[start], noun)
            # In "with no helmet and a vest", the article ends the negation.
            ends_negation = bool(noun.determiner and not options[-1].determiner) or connective == "but"
            if is_verb_negated and ends_negation and not is_excluded:
                break
            groups.append(([noun], is_excluded or (is_negated and not ends_negation)))
        self.position = start

        targets = []
        for options, is_negated in groups:
            targets += [[noun.negate()] for noun in options] if is_negated else [options]
        return targets

    def _continues_list(self, subject: Noun, predicate: Term, previous: Noun, noun: Noun, start: int) -> bool:
        """Return whether `noun` is another object of `predicate`, rather than the subject of a new clause.

        The parser is at the end of `noun`, and `start` is the position of the connective before it.
        """
        shared_categories = (previous.label.categories & noun.label.categories) - {"animal"}
        if any(word in grammar.KEYWORDS["no"] for word in self.words[start : start + 2]):
            return bool(shared_categories) and not self._is_at_modifier()  # "wearing a vest but no helmet"
        if not self._is_at_modifier():
            is_new_subject = noun.is_animate and not previous.is_animate and not shared_categories
            if not is_new_subject or not predicate.keys.isdisjoint(grammar.LIST_PREDICATES):
                return True
            if self.words[start] in grammar.KEYWORDS["and"]:  # "dog on a sofa and a person"
                return False
        elif shared_categories - subject.label.categories:
            return True
        elif noun.is_animate or not subject.is_animate:
            return False
        message = f"{noun.label.word!r} may be an object of {predicate.word!r} or a new subject"
        raise self.create_ambiguity(message, start, start, ",")


def check_exception(negated: Noun, connective: str, noun: Noun) -> None:
    """Refuse "nothing but a dog" and "no animals but dogs"."""
    if connective == "but" and not negated.label.keys.isdisjoint([WILDCARD, *noun.label.broader]):
        raise QueryError(EXCEPTION_MESSAGE)


def _has_stated_object(option: Noun) -> bool:
    return any(link.is_negated or link.target.determiner != "omitted" for link in option.links)

"""Parsing a typed query, and finding the nearest valid query for one that is refused."""

import difflib
from collections.abc import Iterator
from itertools import chain

from sgtool.errors import format_names, format_value
from sgtool.retrieval import grammar
from sgtool.retrieval.lexicon import Lexicon
from sgtool.retrieval.parser import EXAMPLE_QUERY, is_unknown_word, parse_words, split_query
from sgtool.retrieval.syntax import Formula, QueryError
from sgtool.retrieval.thesaurus import KINDS, load_thesaurus
from sgtool.retrieval.tokenizer import join_words, split_words

MIN_SIMILARITY = 0.75  # between a misspelled word and its correction, as difflib measures it
MIN_BUILTIN_SIMILARITY = 0.82
MAX_REPAIR_ATTEMPTS = 40
_MAX_CORRECTIONS = 3


def parse_query(text: str, lexicon: Lexicon) -> Formula:
    """Parse a typed query.

    Args:
        text: The query, in the grammar of docs/search.md.
        lexicon: The collection's names, which extend the built-in vocabulary.

    Raises:
        QueryError: If the grammar does not use every word, or the query is ambiguous. The message and the
            attribute `suggestion` give the nearest valid query.
    """
    words = split_query(text, lexicon)
    try:
        return parse_words(words, lexicon)
    except QueryError as cause:
        suggestion = _repair_query(words, cause, lexicon)
        remedy = f"; the nearest valid query is {suggestion!r}" if suggestion else ""
        if cause.position is not None and is_unknown_word(words[cause.position], lexicon):
            labels = sorted(lexicon.names["label"])
            known = f"; the labels are {format_names(labels)}" if labels else f"; try {EXAMPLE_QUERY}"
            remedy = f"{remedy or known}; to search for an unknown word as it is, put it in double quotes"
        error = QueryError(f"cannot read the query {format_value(text)}: {cause}{remedy}", cause.position)
        error.suggestion = suggestion
        raise error from None


def parse_provisionally(text: str, lexicon: Lexicon) -> Formula | None:
    """Parse a query as if its unknown words occurred in the collection. Return None if it is invalid."""
    words = split_query(text, lexicon)
    while True:
        try:
            return parse_words(words, lexicon)
        except QueryError as error:
            if error.position is None or not is_unknown_word(words[error.position], lexicon):
                return None
            words[error.position] = '"{}"'.format(words[error.position].replace('"', "") or "-")


def _repair_query(words: list[str], error: QueryError, lexicon: Lexicon) -> str | None:
    """Search depth-first for a valid query, editing at the position of each error."""
    stack = [_iter_edits(words, error, lexicon)]
    visited = {tuple(words)}
    while stack and len(visited) <= MAX_REPAIR_ATTEMPTS:
        edit = next(stack[-1], None)
        if edit is None:
            stack.pop()
        elif tuple(edit) not in visited:
            visited.add(tuple(edit))
            try:
                parse_words(edit, lexicon)
            except QueryError as next_error:
                stack.append(_iter_edits(edit, next_error, lexicon))
            else:
                return join_words(edit)
    return None


def _iter_edits(words: list[str], error: QueryError, lexicon: Lexicon) -> Iterator[list[str]]:
    """Yield the edits that may resolve `error`, the smallest change in meaning first."""
    if error.rewrite:
        yield error.rewrite
    if error.position is None:
        return
    before, word, after = words[: error.position], words[error.position], words[error.position + 1 :]
    if is_unknown_word(word, lexicon):
        for correction in _find_corrections(word, lexicon):
            edit = [*before, correction, *after]
            if _is_word_used(edit, error.position, lexicon):
                yield edit
    elif before and before[-1] != "," and lexicon.find_term("label", [word]):
        yield [*before, ",", word, *after]
    yield before + after


def _is_word_used(words: list[str], position: int, lexicon: Lexicon) -> bool:
    try:
        parse_words(words, lexicon)
    except QueryError as error:
        if error.position is None or error.position > position + 1:
            return True
        return error.position > position and is_unknown_word(words[error.position], lexicon)
    return True


def _find_corrections(word: str, lexicon: Lexicon) -> list[str]:
    """Return similar words: those of the collection first, then keywords and built-in words."""
    collection_words = {
        part for names in lexicon.names.values() for name in names for part in split_words(name)
    }
    builtin_words = set(chain(*grammar.KEYWORDS.values(), load_thesaurus("predicate").verbs))
    for kind in KINDS:
        for spelling, entry in load_thesaurus(kind).entries.items():
            builtin_words.update(entry.phrase.split() if " " in entry.phrase else [spelling])
    corrections = []
    # There are so many built-in words that a loose match among them is usually unrelated.
    for words, cutoff in (collection_words, MIN_SIMILARITY), (builtin_words, MIN_BUILTIN_SIMILARITY):
        candidates = [candidate for candidate in words if candidate[0] == word[0]]
        corrections += difflib.get_close_matches(word, candidates, _MAX_CORRECTIONS, cutoff)
    return corrections

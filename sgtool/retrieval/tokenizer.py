"""Splitting queries and names into words. `tokenizer.js` applies the same regular expressions."""

import re
from collections.abc import Sequence

from sgtool.structures.scene_graph import normalize_label
from sgtool.text.inflection import ARTICLES

MINUS = "−"  # the token for the hyphen in "dog -cat"

REWRITES = (
    (r"_", " "),
    (r"[“”]", '"'),
    (r";", ","),
    (r"[.?!\s]+$", ""),
    (r"n['’]t\b|(?<=\bdo)nt\b|(?<=\bdoes)nt\b|(?<=\bis)nt\b|(?<=\bare)nt\b", " not"),
    (r"\bw/o\b", "without"),
    (r"\bw/(?= )", "with"),
    (r"\b(?:nobody|no[ -]?one)\b", "no person"),
    (r"\bnothing\b", "no thing"),
    (r"\b(?:other than|apart from|except for)\b", "except"),
    (r"\bas well as\b", "and"),
    (r"\b(?:each other|one another)\b", "each-other"),
    (r"(?<=[<>=])(?=\d)", " "),
    (r"&&", "&"),
    (r"\|\|", "|"),
    (r"(?<![^\s,(])[-!](?=[^\s-])", f"{MINUS} "),
)
"""Substitutions that are applied in order to the lowercase text."""

TOKEN_PATTERN = r'"[^"]+"(?![^\s,)])|[,()/&+|]|[^\s,()/&+|]+'

_COMPILED_REWRITES = [(re.compile(pattern), replacement) for pattern, replacement in REWRITES]


def split_words(text: str) -> list[str]:
    """Return the lowercase words and punctuation marks of `text`. A quoted phrase is one word."""
    text = normalize_label(text.replace("\n", ","))
    for pattern, replacement in _COMPILED_REWRITES:
        text = pattern.sub(replacement, text)
    return re.findall(TOKEN_PATTERN, text)


def join_words(words: Sequence[str]) -> str:
    """Return a text that `split_words` splits into `words`."""
    text = " ".join(words).replace(f"{MINUS} ", "-").replace("each-other", "each other")
    return re.sub(r" (?=[,)])|(?<=\() ", "", text)


def is_quoted(word: str) -> bool:
    return len(word) > 2 and word[0] == word[-1] == '"'


def get_spelling(words: Sequence[str]) -> str:
    """Return the lookup key of a phrase, which lacks spaces, hyphens, quotes and inner articles."""
    if len(words) > 2:
        words = [words[0], *(word for word in words[1:-1] if word not in ARTICLES), words[-1]]
    return "".join(words).replace("-", "").replace('"', "").replace(" ", "")

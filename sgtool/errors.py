"""The exception for expected failures, and helpers that format its messages.

A message is one line: the file, the cause and the remedy. It names an option as a Python keyword in
backticks, such as `min_score=2` or `overwrite=True`. The CLI shows that as the flag: `--min-score 2`.
"""

import difflib
import importlib
import reprlib
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType

_MAX_SUGGESTIONS = 3
_MAX_LISTED_CHOICES = 12
_MAX_VALUE_LENGTH = 120  # characters


class SgtoolError(Exception):
    """An expected failure that the user can correct, such as an unreadable file or an invalid option."""


ErrorHandler = Callable[[SgtoolError], None]
"""Receives the error of one item of a batch. If it returns, the batch continues."""


def raise_error(error: SgtoolError) -> None:
    """The `ErrorHandler` that aborts the batch."""
    raise error


def ignore_error(error: SgtoolError) -> None:
    """The `ErrorHandler` that skips the item silently."""


def format_value(value: object) -> str:
    """Return `repr(value)` on one line, abbreviated if it is long."""
    text = reprlib.Repr(maxlevel=2, maxstring=_MAX_VALUE_LENGTH, maxother=_MAX_VALUE_LENGTH).repr(value)
    return shorten_text(" ".join(text.splitlines()), _MAX_VALUE_LENGTH)


def shorten_text(text: str, max_length: int) -> str:
    """Replace the middle of `text` by an ellipsis if it is longer than `max_length` characters."""
    if len(text) <= max_length:
        return text
    kept_length = (max_length - len("...")) // 2
    return f"{text[:kept_length]}...{text[-kept_length:]}"


def format_names(names: Sequence[str], limit: int = 5, formatter: Callable[[str], str] = format_value) -> str:
    """Join the first `limit` names, and append the count of the remaining ones."""
    remainder = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(formatter, names[:limit])) + remainder


def suggest_choices(name: str, choices: Iterable[str]) -> str:
    """Return the remedy for an unknown `name`: the closest matches, or else the first valid choices."""
    choices = sorted(choices)
    if matches := difflib.get_close_matches(name, choices, n=_MAX_SUGGESTIONS):
        return f"did you mean {' or '.join(map(repr, matches))}?"
    ellipsis = ", ..." if len(choices) > _MAX_LISTED_CHOICES else ""
    return f"choose from {', '.join(choices[:_MAX_LISTED_CHOICES])}{ellipsis}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, an optional dependency that the extra named `extra` installs.

    Raises:
        SgtoolError: The module is not installed. The message gives the install command.
    """
    try:
        return importlib.import_module(module)
    except ImportError:
        raise SgtoolError(
            f"this needs the '{extra}' extra: in sgtool's source directory, run pip install \".[{extra}]\""
        ) from None

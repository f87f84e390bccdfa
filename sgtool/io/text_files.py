"""Read and write text and JSON files, with errors that name the file, the record and the cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import msgspec

from sgtool.errors import SgtoolError
from sgtool.utils.files import write_bytes_atomically

MAX_FILE_BYTES = 2_000_000_000  # for a file that is read whole; Visual Genome's largest is under half of it

_HEAD_LENGTH = 1 << 16  # characters that format detection reads
_MAX_NESTING_DEPTH = 1000
_ERROR_CONTEXT_BYTES = 20
_SCHEMA_HINT = "correct it as docs/formats.md describes"


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file, with or without a byte order mark, for reading.

    Raises:
        SgtoolError: The file cannot be read or is not UTF-8.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise SgtoolError(f"{path}: is not UTF-8 text; save it again as UTF-8") from None
    except OSError as error:
        raise SgtoolError(f"{path}: cannot be read ({error.strerror}); check the path") from None


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Return the whole content of a UTF-8 file.

    Raises:
        SgtoolError: The file is unreadable, blank or larger than `max_bytes`.
    """
    with open_text(path) as file:
        if path.stat().st_size > max_bytes:
            raise SgtoolError(
                f"{path}: is over the limit of {max_bytes // 10**6:,} MB; "
                "split it, or use .jsonl, which is streamed"
            )
        text = file.read()
    if not text or text.isspace():
        raise SgtoolError(f"{path}: is empty; write or copy it again")
    return text


def read_head(path: Path, length: int = _HEAD_LENGTH) -> str:
    """Return the first `length` characters of a UTF-8 file."""
    with open_text(path) as file:
        return file.read(length)


def matches_json_head(path: Path, pattern: str) -> bool:
    """Return whether `path` is a `.json` file whose first 64 KiB contain the regular expression `pattern`."""
    if path.suffix.lower() != ".json" or path.is_dir():
        return False
    return re.search(pattern, read_head(path)) is not None


def read_json[T](path: Path, schema: type[T]) -> T:
    """Read a JSON file as `schema`, which is any type that msgspec decodes.

    Raises:
        SgtoolError: The file is unreadable, is not JSON or does not match `schema`.
    """
    return decode_json(read_text(path), schema, str(path))


def write_json(content: object, path: Path) -> None:
    """Write `content` to `path` as JSON, atomically."""
    write_bytes_atomically(path, msgspec.json.encode(content))


def decode_json[T](text: str | msgspec.Raw, schema: type[T], location: str) -> T:
    """Decode `text` as `schema`.

    Args:
        text: One JSON value.
        schema: Any type that msgspec decodes.
        location: The file and record, with which an error message starts.

    Raises:
        SgtoolError: `text` is not JSON or does not match `schema`.
    """
    try:
        return msgspec.json.decode(text, type=schema, strict=False)  # MATLAB and pandas write 640 as 640.0
    except msgspec.ValidationError as error:
        cause, _, json_path = str(error).partition(" - at ")
        if not error.__cause__:  # a `__post_init__` check states its own remedy
            cause += f" at {json_path}; {_SCHEMA_HINT}" if json_path else f"; {_SCHEMA_HINT}"
    except msgspec.DecodeError as error:
        cause = _describe_syntax_error(text.encode() if isinstance(text, str) else bytes(text), str(error))
    except RecursionError:
        cause = f"is nested too deeply; {_SCHEMA_HINT}"
    raise SgtoolError(f"{location}: {cause}")


def _describe_syntax_error(content: bytes, message: str) -> str:
    if position := re.search(r"\(byte (\d+)\)", message):
        offset = int(position[1])
        start = max(offset - _ERROR_CONTEXT_BYTES, 0)
        context = content[start : offset + _ERROR_CONTEXT_BYTES].decode(errors="ignore")
        if re.search("NaN|Infinity", context):
            return f"a number is not finite, near {context!r}; write a finite one"
        return f"{message}, near {context!r}; correct the syntax there"
    # Since Python 3.14 the stack size limits recursion, so the parser may reach the end of such input.
    unclosed_count = sum(map(content.count, b"[{")) - sum(map(content.count, b"]}"))
    if unclosed_count > _MAX_NESTING_DEPTH:
        return f"is nested too deeply; {_SCHEMA_HINT}"
    return "the JSON ends early; copy the file again, or remove its incomplete last record"

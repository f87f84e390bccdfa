"""The user's cache of compiled modules, text embeddings and image features. Entries carry a checksum."""

import hashlib
import logging
import os
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import platformdirs

from sgtool.errors import SgtoolError
from sgtool.utils.files import atomic_output, get_file_state

_FINGERPRINT_LENGTH = 24  # hexadecimal digits
_CHECKSUM_SIZE = 4  # bytes

logger = logging.getLogger("sgtool")


def get_cache_directory() -> Path:
    """Return $SGTOOL_CACHE, or else the platform's user cache directory for sgtool."""
    return Path(os.environ.get("SGTOOL_CACHE") or platformdirs.user_cache_dir("sgtool"))


def compute_fingerprint(*values: object) -> str:
    """Return a hash of `values`, which are bytes or have a stable `repr`."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(value if isinstance(value, bytes) else repr(value).encode())
    return digest.hexdigest()[:_FINGERPRINT_LENGTH]


def compute_file_fingerprint(path: Path) -> str:
    """Return a hash that changes when the file is modified or replaced, without reading it."""
    return compute_fingerprint(path.resolve(), get_file_state(path))


def read_entry(key: str) -> bytes | None:
    """Return the entry at the relative path `key`; None if it is absent, or damaged and now deleted."""
    path = get_cache_directory() / key
    try:
        with path.open("rb", buffering=0) as file:
            checksum, content = file.read(_CHECKSUM_SIZE), file.read()
    except OSError:
        return None
    if checksum == _compute_checksum(content):
        return content
    logger.warning("%s: is damaged, and will be recreated", path)
    with suppress(OSError):
        path.unlink()
    return None


def write_entry(key: str, content: bytes) -> None:
    """Write an entry atomically. If the cache is not writable, warn once and continue."""
    try:
        with atomic_output(get_cache_directory() / key) as temporary_path, temporary_path.open("wb") as file:
            file.writelines([_compute_checksum(content), content])
    except SgtoolError:
        _warn_unwritable(get_cache_directory())


def get_or_create_entry(key: str, create_content: Callable[[], bytes]) -> bytes:
    """Return the cached bytes for `key`; on a miss, call `create_content` under a file lock."""
    if (content := read_entry(key)) is not None:
        return content
    from filelock import FileLock

    path = get_cache_directory() / key
    with ExitStack() as stack:
        with suppress(OSError):  # a read-only cache needs no lock
            stack.enter_context(FileLock(f"{path}.lock"))
            for temporary_path in path.parent.glob(f".{path.stem}.*.part*"):
                temporary_path.unlink()  # left by a killed process
        if (content := read_entry(key)) is None:
            content = create_content()
            write_entry(key, content)
    return content


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_SIZE)


@cache
def _warn_unwritable(directory: Path) -> None:
    logger.warning(
        "%s: cannot be written, so every run starts slowly; set SGTOOL_CACHE to another directory", directory
    )

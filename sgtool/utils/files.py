"""File system helpers: atomic writes, output checks, content digests and the bundled models' location."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeGuard

from sgtool.errors import SgtoolError

StrPath = str | os.PathLike[str]

# These three define the `digest` field of graph files.
_DIGEST_BLOCK_SIZE = 1 << 20  # bytes
_DIGEST_BLOCK_COUNT = 64
_DIGEST_LENGTH = 16  # hexadecimal digits


class FileState(NamedTuple):
    """Metadata that changes whenever a file is written or replaced."""

    size: int
    mtime_ns: int
    ctime_ns: int  # a copy can preserve mtime, but not ctime
    inode: int


def is_path(source: object) -> TypeGuard[StrPath]:
    """Return whether `source` is a string or a path object."""
    return isinstance(source, str | os.PathLike)


def get_bundled_model_directory(name: str = "default") -> Path:
    """Return a bundled model's directory: inside the package if installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package if (package / "weights").is_dir() else package.parent) / "weights" / name


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the directory and suffix of `path`, and rename it to `path` on success.

    Missing parent directories are created. On failure the temporary file is removed.

    Raises:
        SgtoolError: The file cannot be written.
    """
    temporary_path = path.with_name(f".{path.stem}.{os.getpid()}-{threading.get_ident()}.part{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if error.filename is None or Path(error.filename) in (temporary_path, *path.parents):
            raise SgtoolError(
                f"{path}: cannot be written ({error.strerror or error}); free space or choose another path"
            ) from None
        raise
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def write_bytes_atomically(path: Path, content: bytes) -> None:
    """Replace `path` by a file with `content`, as `atomic_output` does."""
    with atomic_output(path) as temporary_path:
        temporary_path.write_bytes(content)


def check_output_path(path: Path, inputs: Iterable[object] = (), overwrite: bool = False) -> None:
    """Check that `path` may be written.

    Args:
        path: The output path.
        inputs: The command's inputs. Those that are not paths, such as graphs in memory, are ignored.
        overwrite: Whether an existing file may be replaced.

    Raises:
        SgtoolError: `path` is one of `inputs`, or exists while `overwrite` is false.
    """
    if not path.exists():
        return
    if any(is_path(source) and Path(source).exists() and path.samefile(source) for source in inputs):
        raise SgtoolError(f"{path}: is also an input; choose another output name")
    if not overwrite:
        raise SgtoolError(f"{path}: already exists; choose another name or pass `overwrite=True`")


def get_file_state(path: StrPath) -> FileState | None:
    """Return the state of the file at `path`, or None if it is not accessible."""
    try:
        status = os.stat(path)  # noqa: PTH116  # called per image, and faster than pathlib
    except (OSError, ValueError):
        return None
    return FileState(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def compute_digest(source: object) -> str | None:
    """Return the `digest` of a file, given as a path or as bytes; None for a missing file or another type."""
    if isinstance(source, bytes):
        return _hash_stream(BytesIO(source), len(source))
    if is_path(source) and (state := get_file_state(source)):
        return _hash_file(os.fspath(source), state)
    return None


@lru_cache(maxsize=1024)
def _hash_file(path: str, state: FileState) -> str | None:
    if not state.size:  # also a pipe or a device, where reading would consume data or block
        return _hash_stream(BytesIO(), 0)
    try:
        with Path(path).open("rb") as file:
            return _hash_stream(file, state.size)
    except OSError:
        return None


def _hash_stream(stream: BinaryIO, size: int) -> str:
    """Hash the whole content, or for a large file its size and evenly spaced blocks."""
    digest = hashlib.sha256()
    if size <= _DIGEST_BLOCK_SIZE * _DIGEST_BLOCK_COUNT:
        digest.update(stream.read())
    else:
        digest.update(b"%d" % size)
        for index in range(_DIGEST_BLOCK_COUNT):
            stream.seek(index * (size - _DIGEST_BLOCK_SIZE) // (_DIGEST_BLOCK_COUNT - 1))
            digest.update(stream.read(_DIGEST_BLOCK_SIZE))
    return digest.hexdigest()[:_DIGEST_LENGTH]

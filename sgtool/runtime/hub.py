"""Downloads from the Hugging Face hub. Cached files cause no request, and public ones get no token."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sgtool.errors import SgtoolError

# The HTTP client passes its timeout to epoll, which takes milliseconds as a C int and overflows at 25 days.
_MAX_TIMEOUT = 24 * 60 * 60  # seconds
_MAX_CAUSE_LENGTH = 200  # characters

logger = logging.getLogger("sgtool")


def download_files(
    repository: str,
    filenames: Sequence[str],
    revision: str | None = None,
    force_download: bool = False,
    optional_filenames: Sequence[str] = (),
) -> Path:
    """Return the local snapshot directory of `repository`, after downloading the files that it lacks.

    Args:
        repository: "owner/name".
        filenames: Paths within the repository.
        revision: A branch, tag or commit; None for the main branch. A cached branch is not updated.
        force_download: Whether to replace cached files.
        optional_filenames: Downloaded together with `filenames`, if the repository has them.

    Raises:
        SgtoolError: A download failed.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    with guard_model_loading(repository):
        paths: list[Any] = [try_to_load_from_cache(repository, name, revision=revision) for name in filenames]
        if force_download or not all(isinstance(path, str) for path in paths):
            # All files, since the branch may have moved to a commit that has none of them cached.
            download = partial(hf_hub_download, repository, revision=revision, force_download=force_download)
            for name in optional_filenames:  # first, so that an interrupted download is repeated
                with suppress(RemoteEntryNotFoundError):
                    _download_with_token_if_required(partial(download, name))
            paths = [_download_with_token_if_required(partial(download, name)) for name in filenames]
    return Path(paths[0]).parents[len(Path(filenames[0]).parts) - 1]


def download_snapshot(repository: str, patterns: list[str], local_files_only: bool = False) -> Path:
    """Return the local snapshot directory with the files that match `patterns`. Raises SgtoolError."""
    from huggingface_hub import snapshot_download

    with guard_model_loading(repository):
        download = partial(
            snapshot_download, repository, allow_patterns=patterns, local_files_only=local_files_only
        )
        return Path(_download_with_token_if_required(download))


@contextmanager
def guard_model_loading(name: str) -> Iterator[None]:
    """Configure the hub client, and turn any failure to load the model `name` into a one-line SgtoolError."""
    _configure_libraries()
    try:
        yield
    except SgtoolError:
        raise
    except Exception as error:  # the network, disk and parsing errors of three libraries share no base class
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)[:_MAX_CAUSE_LENGTH].rstrip(
            "."
        )
        raise SgtoolError(
            f"{name}: cannot be loaded ({cause}); "
            "check the name, and that huggingface.co can be reached on first use"
        ) from None


def _download_with_token_if_required(download: Callable[..., Any]) -> Any:
    from huggingface_hub import get_token
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        return download(token=False)
    except RepositoryNotFoundError:  # also raised for a private or gated repository
        if get_token() is None:
            raise
        return download(token=None)


def _configure_libraries() -> None:
    from huggingface_hub import constants, utils

    # The client copies its environment variables into these on import, which may precede sgtool's.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT)

    if transformers := sys.modules.get("transformers"):  # importing it takes seconds
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
    utils.logging.set_verbosity_error()
    if sys.stderr.isatty() and logger.isEnabledFor(logging.INFO):
        utils.enable_progress_bars()
    else:
        utils.disable_progress_bars()

"""The output directory of a training run.

A run holds a lock and works in `last/`. It replaces the model at the top level only when it has finished,
so an interrupted run never destroys an earlier model and is never mistaken for a finished one.
"""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from sgtool.errors import SgtoolError
from sgtool.models.checkpoint import (
    CONFIG_FILENAME,
    LAST_DIRECTORY_NAME,
    UNFINISHED_FILENAME,
    WEIGHTS_FILENAME,
    read_config,
    write_config,
)
from sgtool.models.model_card import MODEL_CARD_FILENAME
from sgtool.training.model_card import is_generated_model_card
from sgtool.utils.files import atomic_output, write_bytes_atomically

METRICS_FILENAME, CURVES_FILENAME = "metrics.jsonl", "curves.png"
DETECTOR_DIRECTORY_NAME = "detector"  # the model's copy of a transformers detector

_LOCK_FILENAME, _PROVENANCE_FILENAME, _BEST_WEIGHTS_FILENAME = ".train.lock", "run.json", "best.safetensors"
_RESUME_SUFFIX = ".resume"
_RUN_FILENAMES = (CONFIG_FILENAME, WEIGHTS_FILENAME, METRICS_FILENAME, CURVES_FILENAME)
_IGNORED_DETECTOR_FILES = (".*", "*.bin", "*.pt", "*.pth", "*.py", "checkpoint-*", LAST_DIRECTORY_NAME)


@dataclass(frozen=True)
class RunDirectory:
    """The paths and state transitions of an output directory. Only the main process calls its methods."""

    path: Path

    @property
    def last_directory(self) -> Path:
        """The directory of the latest epoch's model and of the state that `resume` needs."""
        return self.path / LAST_DIRECTORY_NAME

    @property
    def best_weights_path(self) -> Path:
        """The weights that `commit` publishes."""
        return self.last_directory / _BEST_WEIGHTS_FILENAME

    @property
    def report_directories(self) -> list[Path]:
        """Where the metrics go after each epoch. Those of an earlier model stay until `commit`."""
        has_model = (self.path / CONFIG_FILENAME).exists()
        return [self.last_directory] if has_model else [self.last_directory, self.path]

    def get_resume_path(self, stage_name: str) -> Path:
        """Return the file with the weights and optimizer state of one stage."""
        return self.last_directory / f"{stage_name}{_RESUME_SUFFIX}"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other runs. The lock ends with the process, and a directory left empty is removed.

        Raises:
            SgtoolError: Another run holds the lock, or the directory cannot be written.
        """
        if self.path.exists() and not self.path.is_dir():
            raise SgtoolError(f"{self.path}: is a file; name a directory for the model")
        existed, lock_path = self.path.exists(), self.path / _LOCK_FILENAME
        lock = FileLock(lock_path)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise SgtoolError(
                f"{self.path}: another training run is writing to it; wait, or choose another directory"
            ) from None
        except OSError as error:
            raise SgtoolError(
                f"{self.path}: cannot be written ({error.strerror or error}); choose another directory"
            ) from None
        try:
            yield
        finally:
            with suppress(OSError):  # before the release, so that it is never the next run's lock file
                lock_path.unlink()
            lock.release()
            if not existed:
                with suppress(OSError):
                    self.path.rmdir()

    def check_usable(self, base_path: Path | None, *, resume: bool, overwrite: bool) -> None:
        """Raise `SgtoolError` if the run would replace its base model at `base_path`, or a file unasked."""
        if base_path and base_path.resolve() in (self.path.resolve(), self.last_directory.resolve()):
            raise SgtoolError(f"{self.path}: is the model being fine-tuned; choose another output directory")
        card_path = self.path / MODEL_CARD_FILENAME
        if card_path.exists() and not is_generated_model_card(card_path):
            raise SgtoolError(
                f"{card_path}: was not written by sgtool, and the model card would replace it; "
                "move it, or choose another output directory"
            )
        if overwrite or (resume and (self.last_directory / _PROVENANCE_FILENAME).exists()):
            return
        if resume and not any((self.path / name).exists() for name in _RUN_FILENAMES):
            return  # interrupted before its first file
        if resume:
            raise SgtoolError(
                f"{self.path}: has no run to resume; choose another directory, or pass `overwrite=True`"
            )
        if any((self.path / name).exists() for name in (*_RUN_FILENAMES, LAST_DIRECTORY_NAME)):
            raise SgtoolError(
                f"{self.path}: already holds a run; "
                "choose another directory, or pass `resume=True` or `overwrite=True`"
            )

    def begin(self, provenance: Mapping[str, object], *, resume: bool) -> None:
        """Mark the run as unfinished. Unless it resumes, remove the earlier run's files from `last/`.

        Raises:
            SgtoolError: The run to resume had other settings, data or another process count.
        """
        provenance_path = self.last_directory / _PROVENANCE_FILENAME
        if resume and provenance_path.exists():
            self._check_provenance(provenance_path, provenance)
        else:
            provenance_path.unlink(missing_ok=True)  # first, so that a partly removed run is never resumed
            stale_paths = [self.last_directory / name for name in (*_RUN_FILENAMES, _BEST_WEIGHTS_FILENAME)]
            for path in (*stale_paths, *self.last_directory.glob(f"*{_RESUME_SUFFIX}")):
                path.unlink(missing_ok=True)
        for path in self.last_directory.glob(".*.part*"):  # temporary files of a killed run
            path.unlink()
        note = f"This run has not finished. To continue it: {provenance['command']} --resume\n"
        write_bytes_atomically(self.last_directory / UNFINISHED_FILENAME, note.encode())
        write_bytes_atomically(provenance_path, json.dumps(provenance).encode())

    def copy_detector(self, source_directory: Path) -> None:
        """Copy a transformers detector into `last/`, so that the model works wherever it is moved."""
        target_directory = self.last_directory / DETECTOR_DIRECTORY_NAME
        if source_directory.resolve() != target_directory.resolve():
            shutil.rmtree(target_directory, ignore_errors=True)
            ignore = shutil.ignore_patterns(*_IGNORED_DETECTOR_FILES)
            shutil.copytree(source_directory, target_directory, ignore=ignore)

    def commit(self, model_card: str) -> None:
        """Publish the best epoch at the top level.

        The config is removed first and written last. In between, the directory reads as unfinished and
        never as a mixture of two models, and `resume` repeats this step.
        """
        config = read_config(self.last_directory)
        (self.path / CONFIG_FILENAME).unlink(missing_ok=True)
        _copy_atomically(self.best_weights_path, self.path / WEIGHTS_FILENAME)
        for name in (METRICS_FILENAME, CURVES_FILENAME):
            _copy_atomically(self.last_directory / name, self.path / name)
        if config.detector.startswith("."):
            shutil.copytree(
                self.last_directory / DETECTOR_DIRECTORY_NAME,
                self.path / DETECTOR_DIRECTORY_NAME,
                dirs_exist_ok=True,
            )
        write_bytes_atomically(self.path / MODEL_CARD_FILENAME, model_card.encode())
        write_config(config, self.path)
        write_bytes_atomically(self.last_directory / MODEL_CARD_FILENAME, model_card.encode())
        (self.last_directory / UNFINISHED_FILENAME).unlink()

    def _check_provenance(self, path: Path, provenance: Mapping[str, object]) -> None:
        try:
            recorded = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise SgtoolError(f"{path}: is damaged; start again with `overwrite=True`") from None
        for key in ("settings", "data", "processes"):
            if recorded.get(key) != provenance[key]:
                raise SgtoolError(
                    f"{self.path}: was started with other {key}; "
                    f"resume it with: {recorded.get('command')} --resume"
                )


def _copy_atomically(source_path: Path, target_path: Path) -> None:
    with atomic_output(target_path) as temporary_path:
        shutil.copyfile(source_path, temporary_path)

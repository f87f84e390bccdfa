"""Discover the format modules, and detect the format of a path."""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from sgtool.datasets import formats
from sgtool.datasets.interface import DatasetFormat, DatasetWriter
from sgtool.datasets.parsing import list_files_by_name, normalize_split_name
from sgtool.errors import SgtoolError, format_names
from sgtool.io.text_files import matches_json_head

NATIVE_FORMAT_NAME = "sgtool"

_NATIVE_OBJECTS_PATTERN = r'"objects"\s*:\s*\[\s*(\]|\{[^{}]*"label")'
_MAX_CANDIDATE_FILES = 20  # a directory with more `.json` files holds per-image files, not one export

type DetectedFormat = tuple[DatasetFormat, dict[str, Path]]


@cache
def list_formats() -> tuple[DatasetFormat, ...]:
    """Return the `FORMAT` of every module of `formats` whose name has no leading underscore, in order."""
    dataset_formats = []
    for module_info in pkgutil.iter_modules(formats.__path__):
        if module_info.name.startswith("_"):
            continue
        module = importlib.import_module(f"{formats.__name__}.{module_info.name}")
        dataset_format = getattr(module, "FORMAT", None)
        if not isinstance(dataset_format, DatasetFormat):
            raise SgtoolError(
                f"{module.__file__}: defines no FORMAT = DatasetFormat(...); "
                "add it, or start the file name with an underscore"
            )
        dataset_formats.append(dataset_format)
    return tuple(sorted(dataset_formats, key=lambda dataset_format: dataset_format.detection_order))


def get_writers() -> dict[str, DatasetWriter]:
    """Return the writers of all formats by name."""
    writers = (dataset_format.writer for dataset_format in list_formats())
    return {writer.name: writer for writer in writers if writer}


def detect_format(path: Path) -> DetectedFormat:
    """Return the format of a dataset's directory or annotation file, and its files by split name.

    Raises:
        SgtoolError: `path` does not exist, matches no format or contains several unrelated exports.
    """
    if not path.exists():
        raise SgtoolError(f"{path}: does not exist; give a dataset's directory or its annotation file")
    if detected := _match_format(path) or _match_only_export(path):
        return detected
    names = ", ".join(dataset_format.name for dataset_format in list_formats())
    raise SgtoolError(f"{path}: is in none of the known layouts ({names}); docs/formats.md lists their files")


def is_foreign_file(path: Path) -> bool:
    """Return whether `path` is an annotation file in a format other than the native one."""
    detected = _match_format(path) if path.is_file() else None
    return detected is not None and detected[0].name != NATIVE_FORMAT_NAME


def _match_format(path: Path) -> DetectedFormat | None:
    # A native graph may have extra keys that look like another format's.
    is_native = matches_json_head(path, _NATIVE_OBJECTS_PATTERN)
    for dataset_format in list_formats():
        if is_native and dataset_format.detection_order > 0 and dataset_format.name != NATIVE_FORMAT_NAME:
            continue
        if files := dataset_format.find_splits(path):
            return dataset_format, _normalize_split_names(files)
    return None


def _match_only_export(directory: Path) -> DetectedFormat | None:
    """Match the one annotation file of a directory whatever its name, such as Label Studio's result.json."""
    candidates = [
        file
        for parent in (directory, directory / "annotations")
        for file in list_files_by_name(parent, ".json").values()
    ]
    if len(candidates) > _MAX_CANDIDATE_FILES:
        return None
    exports = list(filter(is_foreign_file, candidates))
    if len(exports) > 1:
        names = format_names([file.name for file in exports])
        raise SgtoolError(f"{directory}: contains several annotation files ({names}); give one of them")
    return _match_format(exports[0]) if exports else None


def _normalize_split_names(files: Mapping[str, Path]) -> dict[str, Path]:
    """Rename `valid` and `validation` to `val`, unless two splits would then have the same name."""
    normalized = {normalize_split_name(name): file for name, file in files.items()}
    return (
        normalized if len(normalized) == len(files) else {name.lower(): file for name, file in files.items()}
    )

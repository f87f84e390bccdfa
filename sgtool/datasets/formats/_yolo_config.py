"""Ultralytics' `data.yaml`: class names, the row format, and the images of each split."""

import math
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sgtool.datasets.class_names import YAML_SUFFIXES, read_yaml
from sgtool.datasets.formats._yolo_rows import RowFormat
from sgtool.datasets.parsing import SPLIT_NAMES, list_files_by_name, normalize_split_name
from sgtool.errors import SgtoolError, format_value
from sgtool.io.image_resolver import normalize_separators
from sgtool.io.text_files import read_head

_CONFIG_KEY = re.compile(
    r"""^["']?(names|nc|kpt_shape)["']?\s*:|^task\s*:\s*(detect|segment|obb)\s*\Z""", re.MULTILINE
)
_MAX_CONFIG_LENGTH = 1 << 24
_NULL_VALUES = ("", "~", "null", "None")


@dataclass
class YoloConfig:
    """The content of a `data.yaml`, with lower-case keys."""

    file: Path
    content: dict[str, Any]

    @classmethod
    def from_file(cls, file: Path) -> Self:
        """Read `file`. Anything but a mapping counts as empty."""
        content = read_yaml(file)
        items = content.items() if isinstance(content, dict) else ()
        return cls(file, {str(key).lower(): value for key, value in items if value not in _NULL_VALUES})

    @cached_property
    def split_entries(self) -> dict[str, list[str]]:
        """Per split, the directories, list files or images that the config names."""
        splits = {}
        for name in SPLIT_NAMES:
            value = self.content.get(name, [])
            entries = [value] if isinstance(value, str) else value
            if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
                raise SgtoolError(
                    f"{self.file}: {name} is {format_value(value)}; give a path or a list of paths"
                )
            if entries:
                splits[normalize_split_name(name)] = entries
        return splits

    @cached_property
    def roots(self) -> list[Path]:
        """The directories at which the entries may start, in order of preference."""
        directory, path = self.file.parent, self.content.get("path")
        if not isinstance(path, str):
            return [directory]
        # Ultralytics starts a relative `path` at the working directory or at its own datasets directory. The
        # config's location comes first here, so that the result does not depend on the working directory.
        path = normalize_separators(path)
        return [
            directory / path,
            directory,
            Path(path),
            directory / "datasets" / path,
            directory / ".." / path,
        ]

    def get_row_format(self, is_training_data: bool) -> RowFormat:
        """Return what `kpt_shape` and `task` state."""
        shape = self.content.get("kpt_shape")
        if shape is not None and not (
            isinstance(shape, list) and all(str(size).isdecimal() for size in shape)
        ):
            raise SgtoolError(f"{self.file}: kpt_shape is {format_value(shape)}; write it as in [17, 3]")
        keypoint_length = math.prod(map(int, shape)) if shape else None
        return RowFormat(keypoint_length, self.content.get("task"), is_training_data)


def list_config_files(directory: Path) -> list[Path]:
    """Return the YAML files of `directory` that describe a YOLO dataset."""
    files = (file for suffix in YAML_SUFFIXES for file in list_files_by_name(directory, suffix).values())
    return [file for file in files if _CONFIG_KEY.search(read_head(file, _MAX_CONFIG_LENGTH))]


def get_label_path(image_path: Path) -> Path:
    """Replace the last `images` component by `labels`, as Ultralytics does. The suffix is kept."""
    return replace_last_component(image_path, "images", "labels")


def replace_last_component(path: Path, old: str, new: str) -> Path:
    """Return the absolute `path` with its last component `old` replaced by `new`, if there is one."""
    head, separator, tail = f"{path.absolute().as_posix()}/".rpartition(f"/{old}/")
    return Path(f"{head}/{new}/{tail}") if separator else path.absolute()


def resolve_entry(entry: str, roots: list[Path], min_tail_length: int = 1) -> Path | None:
    """Find the image, list file or image directory that a config or a list file names.

    Exports often keep a prefix from elsewhere, such as Roboflow's `../`, CVAT's `data/` or the absolute path
    on another machine, so leading components are dropped until the entry or its labels exist.

    Args:
        entry: The path as written.
        roots: The directories at which it may start.
        min_tail_length: The number of trailing components that are never dropped.

    Returns:
        An absolute path, or None.
    """
    path = normalize_separators(entry)
    parts = path.split("/")
    tails = ["/".join(parts[start:]) for start in range(1, len(parts) - min_tail_length + 1)]
    # Roboflow's ../train/images means the train/ beside the config, even if the parent has one too.
    for tail in [*tails[:1], path, *tails[1:]] if parts[0] == ".." else [path, *tails]:
        for root in roots:
            candidate = Path(os.path.normpath(root.absolute() / tail))
            if tail and (candidate.exists() or _has_labels(candidate)):
                return candidate
    return None


def _has_labels(image_path: Path) -> bool:
    label_path = get_label_path(image_path)
    if label_path.is_dir():
        return True
    return label_path.suffix.lower() not in ("", ".txt") and label_path.with_suffix(".txt").is_file()

"""The interface that a module in `sgtool/datasets/formats/` implements. See docs/formats.md."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sgtool.datasets.annotations import Annotations

if TYPE_CHECKING:
    from sgtool.datasets.dataset import Dataset


@dataclass(frozen=True, kw_only=True)
class DatasetWriter:
    """How `convert` writes a format.

    Attributes:
        name: The value of `convert`'s `to` argument, in lower case.
        suffix: The suffix of an output file, such as ".json". None if the output must be a directory.
        write: `write(dataset, file)` writes one split. It may return counts of what the format cannot store.
        split_file_template: The path of a split's file in an output directory.
        list_companion_files: Returns the other files that `write` creates beside `file`, so that `convert`
            refuses to overwrite them.
        validate: `validate(dataset, files)` raises `SgtoolError` if a split cannot be written. It is called
            for every split before anything is written; `files` are the outputs of all splits.
        requires_boxes: Whether every graph needs a unique `image` and every object a box.
        records_digests: Whether the output states digests, which only authorized image files may get.
    """

    name: str
    suffix: str | None
    write: Callable[["Dataset", Path], Mapping[str, int] | None]
    split_file_template: str = "{split}{suffix}"
    list_companion_files: Callable[[Path], Sequence[Path]] = lambda file: ()
    validate: Callable[["Dataset", Sequence[Path]], None] = lambda dataset, files: None
    requires_boxes: bool = True
    records_digests: bool = False


@dataclass(frozen=True, kw_only=True)
class DatasetFormat:
    """A dataset format. The registry finds the instance named `FORMAT` in each format module.

    Attributes:
        name: The name in reports and messages.
        find_splits: `find_splits(path)` maps each split name to its annotation file. It is called with any
            existing file or directory, and returns `{}` unless `path` is in this format.
        read: `read(file, split)` returns the `Annotations` of one entry of that mapping. A `ValueError`
            that it raises is reported as one line that starts with `file`.
        protocol: The default evaluation protocol: "vrd", "vg" or "oi".
        detection_order: Formats are tried in ascending order. The built-in ones have 10 and above.
        accepts_class_names: Whether `read` takes a `class_names` keyword that names its class ids.
        writer: How `convert` writes the format, if it does.
    """

    name: str
    find_splits: Callable[[Path], Mapping[str, Path]]
    read: Callable[..., Annotations]
    protocol: str = "vrd"
    detection_order: int = 0
    accepts_class_names: bool = False
    writer: DatasetWriter | None = None

"""YOLO labels: one text file per image, with one object per row, and optionally Ultralytics' `data.yaml`."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sgtool.datasets.annotations import MISSING_IMAGES, SINGLE_SPLIT, Annotations, CocoIds, EmptySplitError
from sgtool.datasets.class_names import (
    YAML_SUFFIXES,
    YOLO_NAMES_FILE,
    ClassNames,
    parse_class_names,
    read_class_names,
    read_yolo_names,
)
from sgtool.datasets.formats._yolo_config import (
    YoloConfig,
    get_label_path,
    list_config_files,
    replace_last_component,
    resolve_entry,
)
from sgtool.datasets.formats._yolo_rows import RowFormat, RowParser
from sgtool.datasets.interface import DatasetFormat
from sgtool.datasets.parsing import SPLIT_NAMES, list_files_by_name, normalize_split_name
from sgtool.errors import SgtoolError, format_names
from sgtool.io.text_files import open_text, read_head
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import is_path

logger = logging.getLogger("sgtool")

_HEAD_LENGTH = 4096
_ROW_PATTERN = re.compile(r"^[ \t]*\d[\d.]*([ \t,;]+[-+\d.eE]+){4}", re.MULTILINE)
# Text files with these stems hold labels only if they contain rows: an image may have such a name too.
_METADATA_STEM = re.compile(
    r"classes|labels|notes|readme.*|(autosplit_)?(train|val|valid|validation|test)", re.I
)
_SUBDIRECTORY_NAME = re.compile(r"labels|obj(_\w+_data)?|(train|val|valid|validation|test)\d*", re.IGNORECASE)
_STANDARD_CONFIG_STEMS = ("data", "dataset")


class _Sample(NamedTuple):
    """An image and its label file, as absolute paths. The image need not exist."""

    image: Path
    label_file: Path | None


def find_splits(path: Path) -> dict[str, Path]:
    """Map each split to its `data.yaml`, list file or label directory, in that order of precedence."""
    is_config = path.is_file() and path.suffix.lower() in YAML_SUFFIXES
    if path.is_file() and not is_config:
        return _match_label_file(path)
    directory = path.parent if is_config else path
    configs = [YoloConfig.from_file(file) for file in ([path] if is_config else list_config_files(directory))]
    configs = [config for config in configs if config.split_entries]
    configs = [config for config in configs if config.file.stem.lower() in _STANDARD_CONFIG_STEMS] or configs
    if len(configs) == 1 and (splits := _find_config_splits(configs[0])):
        return splits

    label_directories = _find_label_directories(directory)
    if label_directories and SINGLE_SPLIT not in label_directories:
        return label_directories
    if list_files := _find_list_files(directory):
        return list_files
    if label_directories:
        _check_no_merged_splits(configs)
    return label_directories


def read(path: Path, split: str, class_names: ClassNames | None = None) -> Annotations:
    """Read the split that a `data.yaml`, a list file, a label directory or one label file defines."""
    config = None
    missing_count = 0
    directory = path if path.is_dir() else path.parent
    if path.is_dir() or split == SINGLE_SPLIT:
        image_root = replace_last_component(directory, "labels", "images")
        image_root = image_root if image_root.is_dir() else directory.absolute()
        samples = _list_directory_samples(image_root, directory.absolute(), None if path.is_dir() else path)
        dataset_root = Path(os.path.commonpath([image_root, directory.absolute()]))
    else:
        if path.suffix.lower() in YAML_SUFFIXES:
            config = YoloConfig.from_file(path)
        sources = _resolve_split(config, split) if config else [path.absolute()]
        samples, missing_count, image_root = _list_samples(sources, config.roots if config else [])
        dataset_root = directory.absolute()
    # Image directories are trusted for embedding, so no path or link in the dataset may lead to an outer one.
    if not image_root.resolve().is_relative_to(dataset_root.resolve()):
        image_root = dataset_root

    class_ids, row_format = _read_metadata(directory, config, class_names)
    parser = RowParser(class_ids, row_format)
    images = [Path(os.path.relpath(sample.image, image_root)).as_posix() for sample in samples]
    objects = [
        parser.parse_file(sample.label_file, image) if sample.label_file else []  # no file means no objects
        for sample, image in zip(samples, images, strict=True)
    ]
    parser.resolve_ambiguous_rows()
    return Annotations(
        [
            SceneGraph(image=image, objects=found, relations=[])
            for image, found in zip(images, objects, strict=True)
        ],
        [image_root],
        list(class_ids.categories.values()),
        skipped=Counter({MISSING_IMAGES: missing_count}),
        has_normalized_boxes=True,
        missing_image_count=missing_count,
        listed_image_count=len(samples) + missing_count,
    )


def _has_rows(file: Path) -> bool:
    return _ROW_PATTERN.search(read_head(file, _HEAD_LENGTH)) is not None


def _is_blank(file: Path) -> bool:
    return not read_head(file, _HEAD_LENGTH).strip()


def _iter_label_files(directory: Path, recursive: bool = True) -> Iterator[Path]:
    for file in directory.glob("**/*.txt" if recursive else "*.txt", case_sensitive=False):
        if not file.name.startswith(".") and (not _METADATA_STEM.fullmatch(file.stem) or _has_rows(file)):
            yield file


def _match_label_file(file: Path) -> dict[str, Path]:
    if file.suffix.lower() != ".txt":
        return {}
    if _has_rows(file):
        return {SINGLE_SPLIT: file}
    if _is_blank(file):
        raise EmptySplitError(f"{file}: is empty; add boxes")
    return {split: path for split, path in _find_list_files(file.parent).items() if path.name == file.name}


def _find_label_directories(path: Path) -> dict[str, Path]:
    """Return the label directories of the first layout that has a row.

    Raises:
        EmptySplitError: There are label files or a `labels` directory, and all are empty.
    """
    labels = path if path.name == "labels" else path / "labels"
    layouts = (
        {SINGLE_SPLIT: labels},  # Label Studio, and Ultralytics' predictions
        {directory.name: directory for directory in labels.glob("*/")},  # Ultralytics
        {directory.parent.name: directory for directory in path.glob("*/labels/")},  # Roboflow
        {  # Darknet and CVAT
            directory.name.removeprefix("obj_").removesuffix("_data"): directory
            for directory in path.glob("obj_*_data/")
        },
        {SINGLE_SPLIT: path},  # labelImg
    )
    rowless_files: list[Path] = []
    for layout in layouts:
        recursive = SINGLE_SPLIT not in layout
        splits = {
            name: layout[name] for name in sorted(layout) if any(_iter_label_files(layout[name], recursive))
        }
        for directory in splits.values():
            for file in _iter_label_files(directory, recursive):
                if _has_rows(file):
                    return splits
                rowless_files.append(file)
    if rowless_files and all(map(_is_blank, rowless_files)):
        raise EmptySplitError(
            f"{path}: its YOLO label files, such as {rowless_files[0].name}, are all empty; add boxes"
        )
    if labels.is_dir() and not any(labels.iterdir()):
        raise EmptySplitError(f"{labels}: contains no YOLO label file; add boxes")
    return {}


def _find_list_files(directory: Path) -> dict[str, Path]:
    """Return the `SPLIT.txt` lists of Darknet or of Ultralytics' `autosplit`, if there are at least two."""
    files = list_files_by_name(directory, ".txt")
    lists = {
        name: files[file_name]
        for name in SPLIT_NAMES
        for file_name in (f"autosplit_{name}.txt", f"{name}.txt")
        if file_name in files and _is_image_list(files[file_name])
    }
    return lists if len(lists) > 1 else {}


def _is_image_list(file: Path) -> bool:
    return re.search(r"\.[A-Za-z]\w{1,3}[ \t]*$", read_head(file, _HEAD_LENGTH), re.MULTILINE) is not None


def _check_no_merged_splits(configs: list[YoloConfig]) -> None:
    """Refuse to read one label directory as a whole if a config divides it into splits."""
    if len(configs) > 1:
        names = format_names([config.file.name for config in configs])
        raise SgtoolError(f"{configs[0].file.parent}: several files define its splits ({names}); give one")
    for config in configs:
        if len(set(map(tuple, config.split_entries.values()))) > 1:
            entries = format_names([entries[0] for entries in config.split_entries.values()])
            raise SgtoolError(
                f"{config.file}: its splits {entries} do not exist; correct path, train and val"
            )


def _find_config_splits(config: YoloConfig) -> dict[str, Path]:
    """Return the splits that have an existing entry, or nothing if none has one."""
    splits = {
        split: config.file
        for split, entries in config.split_entries.items()
        if any(_resolve_config_entry(entry, config) for entry in entries)
    }
    if not splits:
        return {}
    # Roboflow lists all three splits even if it exported fewer, and some of its versions misname valid/.
    for split in sorted(config.split_entries.keys() - splits.keys()):
        names = [name for name in SPLIT_NAMES if normalize_split_name(name) == split]
        directories = [config.file.parent / name / "labels" for name in names]
        if directory := next(filter(Path.is_dir, directories), None):
            splits[split] = directory
        elif any(entry.lower().endswith(".txt") for entry in config.split_entries[split]) and split != "test":
            splits[split] = config.file  # reading it reports the absent list
    return splits


def _resolve_config_entry(entry: str, config: YoloConfig) -> Path | None:
    # The end of train/images alone would match the images of all splits.
    ends_with_images = entry.rstrip("/\\").endswith("images")
    return resolve_entry(entry.rstrip("/\\"), config.roots, min_tail_length=2 if ends_with_images else 1)


def _resolve_split(config: YoloConfig, split: str) -> list[Path]:
    sources = []
    for entry in config.split_entries[normalize_split_name(split)]:
        if not (source := _resolve_config_entry(entry, config)):
            raise SgtoolError(
                f"{config.file}: {entry!r} of split {split!r} does not exist; correct or remove it"
            )
        sources.append(source)
    return sources


def _list_samples(sources: list[Path], roots: list[Path]) -> tuple[list[_Sample], int, Path]:
    """List the samples of image directories, list files and single images.

    Returns:
        The samples, the number of listed images that have neither an image file nor a label file, and the
        common ancestor of the images.
    """
    samples: list[_Sample] = []
    missing_entries = []
    image_directories = set()
    for source in sources:
        if source.suffix.lower() == ".txt" and source.is_file():
            with open_text(source) as text:
                entries = list(filter(None, map(str.strip, text)))
            images = [resolve_entry(entry, [source.parent, *roots, Path()]) for entry in entries]
            missing_entries += [entry for entry, image in zip(entries, images, strict=True) if not image]
            if entries and not any(images):
                raise SgtoolError(
                    f"{source}: none of its images exists, not even {entries[0]!r}; correct the paths"
                )
        elif source.is_dir() or get_label_path(source).is_dir():
            samples += _list_directory_samples(source, get_label_path(source))
            image_directories.add(source)
            continue
        else:
            images = [source]
        for image in filter(None, images):
            label_file = get_label_path(image).with_suffix(".txt")
            samples.append(_Sample(image, label_file if label_file.is_file() else None))
            image_directories.add(image.parent)
    if missing_entries:
        logger.warning("%s: skipped the absent images %s", sources[0], format_names(missing_entries, 2))
    image_root = Path(os.path.commonpath(image_directories or [sources[0].parent]))
    return list(dict.fromkeys(samples)), len(missing_entries), image_root


def _list_directory_samples(
    image_directory: Path, label_directory: Path, only_file: Path | None = None
) -> list[_Sample]:
    """Pair the label files with the images of the same relative path. Unlabelled images come last."""
    from sgtool.io.images import IMAGE_SUFFIXES  # imports NumPy and Pillow

    images = {
        file.relative_to(image_directory).with_suffix(".txt"): file
        for file in sorted(image_directory.glob("[!.]*" if only_file else "**/[!.]*"))
        if file.suffix.lower() in IMAGE_SUFFIXES
    }
    samples = []
    for label_file in [only_file.absolute()] if only_file else sorted(_iter_label_files(label_directory)):
        key = label_file.relative_to(label_directory).with_suffix(".txt")
        samples.append(_Sample(images.pop(key, image_directory / key.with_suffix(".jpg")), label_file))
    return samples if only_file else samples + [_Sample(image, None) for image in images.values()]


def _read_metadata(
    directory: Path, config: YoloConfig | None, class_names: ClassNames | None
) -> tuple[CocoIds, RowFormat]:
    """Return the class names and the row format, from `class_names`, `config` or the nearest such files."""
    configs = [config] if config else []
    class_ids = None if class_names is None else read_class_names(class_names)
    if is_path(class_names) and Path(class_names).suffix.lower() in YAML_SUFFIXES:
        configs.insert(0, YoloConfig.from_file(Path(class_names)))
    for ancestor in _iter_dataset_directories(directory):
        nearby_configs = [config] if config else list(map(YoloConfig.from_file, list_config_files(ancestor)))
        configs += nearby_configs
        class_ids = class_ids or _read_own_names(ancestor, nearby_configs)
    row_formats = [candidate.get_row_format(is_training_data=config is not None) for candidate in configs]
    stated_formats = [
        row_format for row_format in row_formats if row_format.keypoint_length or row_format.task
    ]
    return class_ids or CocoIds({}, {}), next(iter(stated_formats or row_formats), RowFormat())


def _iter_dataset_directories(directory: Path) -> Iterator[Path]:
    """Yield `directory` and its ancestors up to the dataset's root."""
    directory = directory.resolve()
    for ancestor in (directory, *directory.parents):
        yield ancestor
        if not (_SUBDIRECTORY_NAME.fullmatch(ancestor.name) or ancestor.parent.name == "labels"):
            return


def _read_own_names(directory: Path, configs: list[YoloConfig]) -> CocoIds | None:
    """Return the names that a directory defines. If its files disagree, no id has a name."""
    candidates = [
        parse_class_names({"names": config.content["names"]}, config.file)
        for config in configs
        if "names" in config.content
    ]
    if not candidates:
        files = list_files_by_name(directory, ".names") | list_files_by_name(directory, YOLO_NAMES_FILE)
        candidates = [
            read_yolo_names(file)
            for name, file in files.items()
            if name == YOLO_NAMES_FILE or name.endswith(".names")
        ]
    if not candidates:
        return None
    return candidates[0] if all(candidate == candidates[0] for candidate in candidates) else CocoIds({}, {})


FORMAT = DatasetFormat(
    name="YOLO", find_splits=find_splits, read=read, detection_order=100, accepts_class_names=True
)

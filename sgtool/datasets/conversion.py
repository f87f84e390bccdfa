"""Write a dataset in another format."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec

from sgtool.datasets.class_names import ClassNames
from sgtool.datasets.dataset import Dataset, list_splits, load_dataset
from sgtool.datasets.input_boxes import require_boxes
from sgtool.datasets.interface import DatasetWriter
from sgtool.datasets.registry import get_writers
from sgtool.datasets.vocabulary import count_labels, count_predicates, deduplicate_names
from sgtool.errors import SgtoolError, format_names, suggest_choices
from sgtool.utils.files import StrPath, check_output_path, is_path

logger = logging.getLogger("sgtool")

_DEFAULT_DIRECTORY_WRITER = "jsonl"
_DEFAULT_FILE_WRITERS = {".jsonl": "jsonl", ".json": "coco"}


class ConversionSummary(msgspec.Struct):
    """What `convert` read from one split, and what did not reach the output."""

    format: str  # of the input
    split: str
    output: Path
    to: str  # the format of the output
    images: int
    images_without_relations: int
    images_without_photos: int
    images_without_size: int
    labels: Counter[str]
    predicates: Counter[str]
    skipped: dict[str, int]


def convert(
    dataset: StrPath,
    output: StrPath,
    *,
    to: str | None = None,
    split: str | None = None,
    top_labels: int | None = None,
    top_predicates: int | None = None,
    overwrite: bool = False,
    class_names: ClassNames | None = None,
    photos: StrPath | Sequence[StrPath] = (),
) -> list[ConversionSummary]:
    """Write a dataset in another format. Image files are not copied.

    Args:
        dataset: The dataset's directory or annotation file.
        output: A file for one split, or a directory for all splits.
        to: "jsonl", "coco", "vrd" or "label-studio". The default is "coco" for a `.json` file, else "jsonl".
        split: Convert only this split. For a file, the default is that of `load_dataset`.
        top_labels: Keep only this many of the most frequent labels.
        top_predicates: Keep only this many of the most frequent predicates.
        overwrite: Replace existing files. An input is never replaced.
        class_names: Names for the class ids of YOLO labels.
        photos: Further image directories. Images outside these and the dataset's own get no digest.

    Returns:
        One summary per written split.

    Raises:
        SgtoolError: The input is invalid, an output exists or the format cannot store the data. These checks
            precede all writing.
    """
    output = Path(output)
    is_single_file = bool(output.suffix) and not output.is_dir()
    writer = _select_writer(output, to, is_single_file)
    check_output_path(output, [Path(dataset)], overwrite or not is_single_file)
    splits = [
        load_dataset(
            dataset, name, top_labels=top_labels, top_predicates=top_predicates, class_names=class_names
        )
        for name in ([split] if split or is_single_file else list_splits(dataset))
    ]
    files = [output if is_single_file else _get_split_file(writer, output, loaded.split) for loaded in splits]
    inputs = [class_names, *(loaded.file for loaded in splits)]
    for file in files:
        for path in (file, *writer.list_companion_files(file)):
            check_output_path(path, inputs, overwrite)
    if is_single_file and not split and len(splits[0].splits) > 1:
        logger.info(
            "A file holds one split, here %s; pass `split`, or name a directory to write all.",
            splits[0].split,
        )

    labels = deduplicate_names(label for loaded in splits for label in loaded.labels)
    predicates = deduplicate_names(predicate for loaded in splits for predicate in loaded.predicates)
    for loaded in splits:
        loaded.labels, loaded.predicates = labels, predicates  # the same ids in all splits
        loaded.graphs = loaded.get_source_graphs()
        loaded.resolver = loaded.create_resolver([photos] if is_path(photos) else photos)  # type: ignore[arg-type]
        writer.validate(loaded, files)
        if writer.requires_boxes:
            _require_unique_images_and_boxes(loaded)
    return [_write_split(loaded, file, writer) for loaded, file in zip(splits, files, strict=True)]


def _select_writer(output: Path, to: str | None, is_single_file: bool) -> DatasetWriter:
    writers = get_writers()
    if to and to.lower() not in writers:
        raise SgtoolError(f"`to={to!r}` is not a format; {suggest_choices(to.lower(), writers)}")
    if not is_single_file:
        return writers[(to or _DEFAULT_DIRECTORY_WRITER).lower()]
    suffix = output.suffix.lower()
    names = [name for name, writer in writers.items() if writer.suffix == suffix]
    name = (to or _DEFAULT_FILE_WRITERS.get(suffix) or next(iter(names), "")).lower()
    if name not in names:
        choices = ", ".join(f"{writer.suffix} ({name})" for name, writer in writers.items() if writer.suffix)
        raise SgtoolError(f"{output}: has the wrong suffix; write {choices}, or a directory with `to`")
    return writers[name]


def _get_split_file(writer: DatasetWriter, directory: Path, split: str) -> Path:
    return directory / writer.split_file_template.format(split=split, suffix=writer.suffix or "")


def _require_unique_images_and_boxes(dataset: Dataset) -> None:
    images = set()
    for number, graph in enumerate(dataset, 1):
        if not graph.image or graph.image in images:
            raise SgtoolError(
                f'{dataset.file}: graph {number} has no unique "image"; give it one, or write .jsonl'
            )
        images.add(graph.image)
        require_boxes(graph, dataset.file)


def _write_split(dataset: Dataset, file: Path, writer: DatasetWriter) -> ConversionSummary:
    image_files = list(map(dataset.find_image, dataset))
    source_graphs = dataset.graphs
    dataset.graphs = list(dataset.resolver.iter_copies(source_graphs, file.parent))
    if writer.records_digests or dataset.graphs != source_graphs:
        _warn_about_unauthorized_files(dataset, image_files)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        dropped_counts = Counter(writer.write(dataset, file))
    except OSError as error:
        raise SgtoolError(f"{file}: cannot be written ({error.strerror}); choose another output") from None
    return ConversionSummary(
        format=dataset.format,
        split=dataset.split,
        output=file,
        to=writer.name,
        images=len(dataset),
        images_without_relations=sum(not graph.relations for graph in dataset),
        images_without_photos=image_files.count(None),
        images_without_size=len(dataset.estimated_size_indices),
        labels=count_labels(dataset),
        predicates=count_predicates(dataset),
        skipped=dict(dataset.skipped + dropped_counts),
    )


def _warn_about_unauthorized_files(dataset: Dataset, image_files: list[Path | None]) -> None:
    unauthorized_files = [
        str(file)
        for graph, file in zip(dataset, image_files, strict=True)
        if file and not dataset.resolver.find_authorized_file(graph.image, graph.digest)
    ]
    if unauthorized_files:
        logger.warning(
            "%s: paths lead outside its directory, so drawings and Label Studio will not show %s; "
            "if these are the dataset's images, name their directory with `photos`",
            dataset.file,
            format_names(unauthorized_files, 1),
        )

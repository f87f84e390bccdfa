"""Write pre-annotated Label Studio tasks and their labelling config."""

import html
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from sgtool.datasets.dataset import Dataset
from sgtool.datasets.vocabulary import deduplicate_names
from sgtool.errors import SgtoolError, format_names
from sgtool.io.text_files import write_json
from sgtool.structures.scene_graph import SceneGraph, normalize_label
from sgtool.utils.files import atomic_output, compute_digest
from sgtool.utils.terminal import escape_control_characters

logger = logging.getLogger("sgtool")

_LOCAL_FILE_URL = "/data/local-files/?d="
_BROWSER_UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".hif", ".tif", ".tiff")
_PERCENT_DECIMALS = 6


class _Spellings(NamedTuple):
    """The config's spelling per normalized name. The editor drops a value that is spelled differently."""

    labels: dict[str, str]
    predicates: dict[str, str]
    attributes: dict[str, str]


def list_companion_files(file: Path) -> list[Path]:
    """Return the path of the labelling config."""
    return [file.with_suffix(".xml")]


def validate(dataset: Dataset, files: Sequence[Path]) -> None:
    """Refuse video frames, and boxes on an image of unknown size."""
    for graph in dataset:
        if graph.time is not None:
            raise SgtoolError(
                f"{dataset.file}: {graph.image!r} is a video; save its frames as images, and detect on those"
            )
        if graph.width is None and graph.objects:
            raise SgtoolError(
                f"{dataset.file}: Label Studio needs the size of image {graph.image!r}; "
                'put the image beside the file, or give its "width" and "height"'
            )


def write(dataset: Dataset, file: Path) -> None:
    """Write one task per graph, and the labelling config beside them."""
    authorized_files = (dataset.resolver.find_authorized_file(graph.image, graph.digest) for graph in dataset)
    image_files = [path and path.parent.resolve() / path.name for path in authorized_files]
    existing_files = list(filter(None, image_files))
    output_directory = file.parent.resolve()
    # Label Studio serves a storage directory only if it lies below the document root.
    storage = Path(
        os.path.commonpath([path.parent for path in existing_files] or [output_directory / "photos"])
    )
    document_root = Path(os.path.commonpath([output_directory, storage.parent]))

    attributes = (
        name for graph in dataset for scene_object in graph.objects for name in scene_object.attributes
    )
    spellings = _Spellings(*map(_index_spellings, (dataset.labels, dataset.predicates, attributes)))
    tasks = [
        _build_task(graph, image_file, document_root, spellings)
        for graph, image_file in zip(dataset, image_files, strict=True)
    ]
    (config_file,) = list_companion_files(file)
    with atomic_output(config_file) as temporary_path:
        temporary_path.write_text(_build_config(spellings), encoding="utf-8")
        write_json(tasks, file)

    if names := [
        path.name for path in existing_files if path.suffix.lower() in _BROWSER_UNSUPPORTED_SUFFIXES
    ]:
        logger.warning("most browsers cannot show %s; save as JPEG, and detect again", format_names(names, 2))
    logger.info("The labelling config is %s; add your own labels and predicates to it.", config_file)
    if existing_files:
        logger.info(
            "Give Label Studio the document root %s and the local storage %s.", document_root, storage
        )


def _index_spellings(names: Iterable[str]) -> dict[str, str]:
    return {normalize_label(name): escape_control_characters(name) for name in deduplicate_names(names)}


def _build_task(
    graph: SceneGraph, image_file: Path | None, document_root: Path, spellings: _Spellings
) -> dict[str, Any]:
    location = image_file.relative_to(document_root).as_posix() if image_file else graph.image or ""
    digest = graph.digest or compute_digest(image_file)
    results = _build_regions(graph, spellings) + _build_relations(graph, spellings)
    return {
        "data": {"image": location if "://" in location else _LOCAL_FILE_URL + quote(location)},
        "meta": {"digest": digest} if digest else {},
        "predictions": [{"model_version": "sgtool", "result": results}],
    }


def _build_regions(graph: SceneGraph, spellings: _Spellings) -> list[dict[str, Any]]:
    width, height = graph.width or 1, graph.height or 1
    results = []
    for index, scene_object in enumerate(graph.objects):
        left, top, right, bottom = scene_object.box or (0, 0, 0, 0)
        fractions = {
            "x": left / width,
            "y": top / height,
            "width": (right - left) / width,
            "height": (bottom - top) / height,
            "rotation": 0,
        }
        shape = {name: round(100 * fraction, _PERCENT_DECIMALS) for name, fraction in fractions.items()}
        region: dict[str, Any] = {
            "id": f"o{index}",
            "to_name": "image",
            "image_rotation": 0,
            "original_width": width,
            "original_height": height,
        }
        if scene_object.score is not None:
            region["score"] = scene_object.score
        labels = [spellings.labels[normalize_label(scene_object.label)]]
        choices = [spellings.attributes[normalize_label(name)] for name in scene_object.attributes]
        for control, result_type, names in (
            ("label", "rectanglelabels", labels),
            ("attributes", "choices", choices),
        ):
            if names:
                value = {**shape, result_type: names}
                results.append(region | {"from_name": control, "type": result_type, "value": value})
    return results


def _build_relations(graph: SceneGraph, spellings: _Spellings) -> list[dict[str, Any]]:
    predicates_by_pair = defaultdict(list)  # the editor keeps one arrow per pair
    for relation in graph.relations:
        predicate = spellings.predicates[normalize_label(relation.predicate)]
        predicates_by_pair[relation.subject, relation.object].append(predicate)
    return [
        {
            "type": "relation",
            "from_id": f"o{subject_index}",
            "to_id": f"o{object_index}",
            "direction": "right",
            "labels": deduplicate_names(predicates),
        }
        for (subject_index, object_index), predicates in predicates_by_pair.items()
    ]


def _build_config(spellings: _Spellings) -> str:
    view = ElementTree.Element("View")
    rectangles = ElementTree.SubElement(
        view, "RectangleLabels", name="label", toName="image", strokeWidth="3", opacity="0"
    )
    _add_options(rectangles, "Label", spellings.labels.values())
    frame = ElementTree.SubElement(view, "View", style="padding-top: 30px")  # arrows pass above the boxes
    ElementTree.SubElement(frame, "Image", name="image", value="$image", zoomControl="true")
    _add_options(ElementTree.SubElement(view, "Relations"), "Relation", spellings.predicates.values())
    if spellings.attributes:
        choices = ElementTree.SubElement(
            view,
            "Choices",
            name="attributes",
            toName="image",
            perRegion="true",
            choice="multiple",
            showInline="true",
        )
        _add_options(choices, "Choice", spellings.attributes.values())
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode") + "\n"


def _add_options(control: ElementTree.Element, tag: str, names: Iterable[str]) -> None:
    for name in names:
        display = {"html": html.escape(name)} if "$" in name else {}  # else the editor expands a variable
        ElementTree.SubElement(control, tag, display, value=name)

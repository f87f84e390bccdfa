"""Read the boxes of a user's own detector or annotations."""

from pathlib import Path

from msgspec.structs import replace

from sgtool.datasets.annotations import CocoIds, EmptySplitError
from sgtool.datasets.class_names import ClassNames, get_class_name, read_class_names
from sgtool.datasets.parsing import report_value_errors
from sgtool.errors import SgtoolError
from sgtool.io.graph_files import GRAPH_SUFFIXES, read_box_file, validate_numbers
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import StrPath


def read_boxes(
    path: StrPath, coco_ids: CocoIds | None = None, class_names: ClassNames | None = None
) -> list[SceneGraph]:
    """Read input boxes as one graph per image.

    Args:
        path: A graph file, a COCO results list or a dataset, of which all splits are read.
        coco_ids: The ids of the dataset that is being evaluated, if it has any.
        class_names: Names for class ids. They take precedence over `coco_ids`.

    Returns:
        Graphs whose objects all have a box. The list is empty if the detector found nothing.

    Raises:
        SgtoolError: A record is invalid, or a class id has no name.
    """
    # Every command imports this module, and only those with input boxes need the formats.
    from sgtool.datasets.benchmark_predictions import is_benchmark_predictions, read_benchmark_predictions
    from sgtool.datasets.coco_results import is_coco_results, read_coco_results
    from sgtool.datasets.registry import is_foreign_file

    path = Path(path)
    ids = coco_ids or CocoIds({}, {})
    if class_names is not None:
        named_ids = read_class_names(class_names)
        ids = CocoIds(ids.images or named_ids.images, named_ids.categories, named_ids.numbering)
    if is_coco_results(path):
        graphs = read_coco_results(path, ids, use_category_names=class_names is None)
    elif is_benchmark_predictions(path):
        graphs = list(read_benchmark_predictions(path))
    elif path.exists() and (path.suffix.lower() not in GRAPH_SUFFIXES or is_foreign_file(path)):
        graphs = _read_all_splits(path, class_names)
    else:
        graphs = list(read_box_file(path))
        with report_value_errors(path):
            _name_class_ids(graphs, ids)
    for graph in graphs:
        validate_numbers(graph, path)
        require_boxes(graph, path)
    return graphs


def require_boxes(graph: SceneGraph, source: object) -> None:
    """Raise an `SgtoolError` that starts with `source` if an object of `graph` has no box."""
    for index, scene_object in enumerate(graph.objects):
        if scene_object.box is None:
            raise SgtoolError(
                f"{source}: image {graph.image!r}, object {index} ({scene_object.label!r}) has no box; "
                'add "box": [left, top, right, bottom]'
            )


def _read_all_splits(path: Path, class_names: ClassNames | None) -> list[SceneGraph]:
    from sgtool.datasets.dataset import list_splits, load_dataset

    try:
        splits = list_splits(path)
    except EmptySplitError:
        return []
    graphs: list[SceneGraph] = []
    for split in splits:
        try:
            dataset = load_dataset(path, split, class_names=class_names)
        except EmptySplitError:
            continue
        previous_graphs = {graph.image: graph for graph in graphs}
        for graph in dataset.get_source_graphs():
            if file := dataset.find_image(graph):  # two splits may use one file name for different images
                graph.image = str(file)
            if previous_graphs.get(graph.image) != graph:  # or both list the same image
                graphs.append(graph)
    return graphs


def _name_class_ids(graphs: list[SceneGraph], ids: CocoIds) -> None:
    """Replace the labels by class names, in place, if all of them are integers."""
    if not all(scene_object.label.isdecimal() for graph in graphs for scene_object in graph.objects):
        return
    for graph in graphs:
        graph.objects = [
            replace(scene_object, label=get_class_name(int(scene_object.label), ids, graph.image))
            for scene_object in graph.objects
        ]

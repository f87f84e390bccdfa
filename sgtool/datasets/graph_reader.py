"""Read the graphs of one file of predictions or annotations."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from sgtool.datasets.annotations import SINGLE_SPLIT
from sgtool.datasets.benchmark_predictions import is_benchmark_predictions, read_benchmark_predictions
from sgtool.datasets.formats import label_studio
from sgtool.datasets.parsing import report_value_errors
from sgtool.io.graph_files import read_graph_file
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import StrPath


def read_graphs(path: StrPath, *, sized: Iterable[SceneGraph] = ()) -> Iterator[SceneGraph]:
    """Stream the graphs of a file.

    Args:
        path: A native `.json` or `.jsonl` file, a Label Studio export, or Scene-Graph-Benchmark's
            `custom_prediction.json`.
        sized: Graphs that supply the image sizes for `custom_prediction.json` where an image file is absent.

    Raises:
        SgtoolError: During iteration, if the file is unreadable, contains no graph or has an invalid record.
    """
    path = Path(path)
    if is_benchmark_predictions(path):
        yield from read_benchmark_predictions(path, sized)
    elif label_studio.is_task_list(path):
        with report_value_errors(path):
            annotations = label_studio.read(path, SINGLE_SPLIT)
        yield from annotations.graphs
    else:
        yield from read_graph_file(path)

"""What all kinds of method share: the inputs of a task, and the stream of predictions that they produce."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from sgtool.errors import SgtoolError
from sgtool.evaluation.config import EvaluationConfig, MatchingRules
from sgtool.evaluation.evaluation_set import EvaluationSet, IndexedGraphs
from sgtool.evaluation.messages import format_image_names
from sgtool.evaluation.protocols import get_inference_task
from sgtool.evaluation.report import Report
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject

GraphsByIndex = dict[int, SceneGraph]
"""Graphs by the index of their image in the `EvaluationSet`."""


class Prediction(NamedTuple):
    """A method's output for one image."""

    image_index: int
    graph: SceneGraph
    default_graph: SceneGraph | None = None  # for similarity: a model's graph under its default thresholds


class PredictionRun(NamedTuple):
    """One pass of a method over the images, computed as it is read, and the tasks that score it."""

    tasks: list[str]
    predictions: Iterator[Prediction]


@dataclass(frozen=True)
class EvaluationContext:
    """The inputs that are the same for every method."""

    config: EvaluationConfig
    rules: MatchingRules
    evaluation_set: EvaluationSet
    input_boxes: GraphsByIndex | None  # replace the detectors


def create_runs(tasks: list[str], predict: Callable[[str], Iterator[Prediction]]) -> list[PredictionRun]:
    """Group the tasks that score the same predictions, and call `predict(inference_task)` once per group."""
    groups: dict[str, list[str]] = {}
    for task in tasks:
        groups.setdefault(get_inference_task(task), []).append(task)
    return [PredictionRun(group, predict(inference_task)) for inference_task, group in groups.items()]


def iter_task_inputs(
    evaluation_set: EvaluationSet, task: str, input_boxes: GraphsByIndex | None
) -> IndexedGraphs:
    """Yield what `task` lets a method know of each image. Hidden labels and predicates are ""."""
    for index, ground_truth in enumerate(evaluation_set.source_graphs):
        inputs = replace(ground_truth, objects=[], relations=[])
        if task != "sgdet":
            inputs.objects = [
                SceneObject("" if task == "sgcls" else scene_object.label, scene_object.box)
                for scene_object in ground_truth.objects
            ]
        elif input_boxes is not None:
            if index not in input_boxes:
                continue
            inputs.objects = list(input_boxes[index].objects)
        if task == "predicate":  # sorted, because the annotation order could reveal the predicates
            pairs = sorted({(relation.subject, relation.object) for relation in ground_truth.relations})
            inputs.relations = [Relation(subject, "", target) for subject, target in pairs]
        yield index, inputs


def drop_tasks_without_images(
    context: EvaluationContext, tasks: list[str], image_tasks: list[str], report: Report
) -> list[str]:
    """Return `tasks`, without `image_tasks` if image files are missing. The report says what was dropped.

    Raises:
        SgtoolError: A dropped task was requested explicitly, or no task remains.
    """
    if not image_tasks:
        return tasks
    evaluation_set = context.evaluation_set
    graphs = evaluation_set.graphs
    missing = [
        graph.image for graph, file in zip(graphs, evaluation_set.image_files, strict=True) if not file
    ]
    if not missing:
        return tasks
    example = format_image_names(missing[:1])
    cause = f"{len(missing):,} of {len(graphs):,} image files are missing, such as {example}"
    remedy = "add them"
    if found_count := len(graphs) - len(missing):
        remedy += f", or pass `only_with_images=True` to score the other {found_count:,}"
    task_names = " and ".join(image_tasks)
    if context.config.metrics.list_tasks() or image_tasks == tasks:
        raise SgtoolError(f"{evaluation_set.dataset.path}: {task_names} cannot be scored: {cause}; {remedy}")
    report.left_out[task_names] = f"{cause}; {remedy}"
    return [task for task in tasks if task not in image_tasks]

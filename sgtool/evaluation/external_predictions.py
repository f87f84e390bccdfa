"""Graphs from other tools: saved predictions, input boxes and Python functions. All of them are validated."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

from msgspec.structs import replace

from sgtool.datasets.graph_reader import read_graphs
from sgtool.datasets.input_boxes import read_boxes, require_boxes
from sgtool.errors import format_names
from sgtool.evaluation.box_checks import MIN_EVIDENCE, GraphPairs, find_copied_boxes, has_detected_boxes
from sgtool.evaluation.config import InferenceConfig
from sgtool.evaluation.evaluation_set import EvaluationSet, IndexedGraphs
from sgtool.evaluation.messages import MessageContext, find_unknown_names, shorten_path
from sgtool.evaluation.methods import Method
from sgtool.evaluation.prediction_runs import (
    EvaluationContext,
    GraphsByIndex,
    Prediction,
    PredictionRun,
    create_runs,
    drop_tasks_without_images,
    iter_task_inputs,
)
from sgtool.evaluation.protocols import DETECTION_TASKS, LABEL_PREDICTION_TASKS, TASK_INPUTS
from sgtool.evaluation.ranking import encode_pairs, find_canonical_indices
from sgtool.evaluation.report import Report
from sgtool.structures.scene_graph import SceneGraph, convert_to_builtins
from sgtool.utils.files import is_path
from sgtool.utils.progress import show_progress

log = logging.getLogger("sgtool")


def create_saved_run(method: Method, context: EvaluationContext, report: Report) -> PredictionRun:
    """Open saved predictions. Without requested tasks, their boxes determine the task.

    Raises:
        SgtoolError: The first graphs do not fit the dataset or the requested tasks.
    """
    evaluation_set, source = context.evaluation_set, method.source
    messages = MessageContext(
        str(source) if is_path(source) else report.scored, report.scored, report.warnings
    )
    if is_path(source):
        graphs = read_graphs(source, sized=evaluation_set.source_graphs)
    else:
        graphs = _iter_memory_graphs(source, messages)
    indexed_graphs, sample = evaluation_set.scale_and_check(
        evaluation_set.pair(graphs, source, messages), messages
    )

    requested_tasks = context.config.metrics.list_tasks()
    inferred_task = _check_tasks(sample, requested_tasks, messages)
    detection_tasks = [task for task in context.rules.protocol.tasks if task in DETECTION_TASKS]
    tasks = requested_tasks or ([inferred_task] if inferred_task else detection_tasks)

    def iter_predictions() -> Iterator[Prediction]:
        yield from _check_vocabulary(indexed_graphs, evaluation_set, messages, report)
        if not requested_tasks:
            log.info(
                "Scored %s as %s, inferred from its boxes; pass `task` to choose another task.",
                *(method.name, " and ".join(tasks)),
            )

    return PredictionRun(tasks, iter_predictions())


def create_function_runs(
    method: Method, context: EvaluationContext, tasks: list[str], report: Report
) -> list[PredictionRun]:
    """Prepare the calls of a `PredictionFunction`."""
    evaluation_set = context.evaluation_set
    messages = MessageContext(report.scored, report.scored, report.warnings)
    # A function may not need the images, so missing ones only rule out tasks that were not requested.
    image_tasks = [task for task in tasks if task in LABEL_PREDICTION_TASKS]
    if image_tasks != tasks and not context.config.metrics.list_tasks():
        tasks = drop_tasks_without_images(context, tasks, image_tasks, report)

    def call_function(task: str) -> IndexedGraphs:
        for index, inputs in iter_task_inputs(evaluation_set, task, context.input_boxes):
            graph = method.source(inputs, evaluation_set.image_files[index])
            if not isinstance(graph, SceneGraph):
                raise messages.create_error(f"returned {type(graph).__name__}; return a SceneGraph")
            ground_truth = evaluation_set.graphs[index]
            graph = replace(convert_to_builtins(graph), image=ground_truth.image, time=ground_truth.time)
            require_boxes(graph, messages.source)
            yield index, evaluation_set.remove_unauthorized_digest(index, graph)

    def predict(task: str) -> Iterator[Prediction]:
        graphs, _ = evaluation_set.scale_and_check(call_function(task), messages)
        yield from _check_vocabulary(graphs, evaluation_set, messages, report)

    return create_runs(tasks, predict)


def load_input_boxes(
    config: InferenceConfig, evaluation_set: EvaluationSet, warnings: list[str]
) -> GraphsByIndex | None:
    """Return `config.boxes` in the dataset's pixels, or None without them.

    Raises:
        SgtoolError: The boxes do not fit the dataset, or are the ground truth's.
    """
    if (source := config.boxes) is None:
        return None
    graphs: Iterable[SceneGraph]
    if is_path(source):
        messages = MessageContext(str(source), shorten_path(source), warnings)
        if not (graphs := read_boxes(source, evaluation_set.dataset.coco_ids, config.class_names)):
            raise messages.create_error(
                "contains no boxes, so nothing can be hit; check the detector's output"
            )
    else:
        messages = MessageContext("boxes", "boxes", warnings)
        graphs = _iter_memory_graphs(source, messages)
    indexed_graphs, sample = evaluation_set.scale_and_check(
        evaluation_set.pair(graphs, source, messages), messages
    )
    _check_tasks(sample, DETECTION_TASKS, messages)
    return dict(indexed_graphs)


def _iter_memory_graphs(source: object, messages: MessageContext) -> Iterator[SceneGraph]:
    is_collection = isinstance(source, Iterable) and not isinstance(source, SceneGraph)
    for graph in source if is_collection else [source]:  # type: ignore[attr-defined]
        if not isinstance(graph, SceneGraph):
            raise messages.create_error(
                f"contains a {type(graph).__name__}; pass a path or SceneGraph objects"
            )
        yield convert_to_builtins(graph)


def _check_tasks(sample: GraphPairs, tasks: Sequence[str], messages: MessageContext) -> str | None:
    """Check that the sample could stem from `tasks`. Return the task that it implies if it has true boxes."""
    copy_count, inferred_task = find_copied_boxes(sample)
    box_tasks = [task for task in tasks if task not in DETECTION_TASKS]
    if inferred_task is None:
        if box_tasks and has_detected_boxes(sample):
            raise messages.create_error(
                f"its boxes are not the ground truth's, which {box_tasks[0]} is given; "
                "score `task='sgdet'` or `task='phrase'`"
            )
    elif copy_count >= MIN_EVIDENCE:
        if len(box_tasks) < len(tasks):
            raise messages.create_error(
                "its boxes are the ground truth's, which sgdet and phrase are not given; "
                f"score `task={inferred_task!r}`, or pass a detector's boxes"
            )
        # A perfect method also reproduces what it was not given, so this is not an error.
        task_order = list(TASK_INPUTS)
        harder_tasks = [
            task for task in box_tasks if task_order.index(task) > task_order.index(inferred_task)
        ]
        if harder_tasks and any(prediction.relations for prediction, _ in sample):
            messages.warn(
                f"has only the ground truth's {TASK_INPUTS[inferred_task]}; if it was given them, "
                f"its {harder_tasks[0]} scores are too high, so score `task={inferred_task!r}`"
            )
    return inferred_task


def _check_vocabulary(
    graphs: IndexedGraphs, evaluation_set: EvaluationSet, messages: MessageContext, report: Report
) -> Iterator[Prediction]:
    """Yield the graphs, then compare their labels and predicates with the dataset's."""
    labels: set[str] = set()
    predicates: set[str] = set()
    has_scores = False
    for index, graph in show_progress(graphs, "Scoring", len(evaluation_set.graphs)):
        graph_predicates = [relation.predicate for relation in graph.relations]
        predicates.update(graph_predicates)
        labels.update([scene_object.label for scene_object in graph.objects])
        has_scores = has_scores or any(relation.score is not None for relation in graph.relations)
        report.most_per_pair = max(report.most_per_pair or 0, _count_max_per_pair(graph, graph_predicates))
        yield Prediction(index, graph)

    if not predicates:
        messages.warn("contains no relations; for a model to relate these objects, pass them as `boxes`")
    elif not has_scores:
        messages.warn('no relation has a "score", so they rank in the order given')
    for kind, used_names, vocabulary in (
        ("object labels", labels, evaluation_set.labels),
        ("predicates", predicates, evaluation_set.predicates),
    ):
        if not (unknown := find_unknown_names(used_names, vocabulary)):
            continue
        if len(unknown) == len(used_names):
            raise messages.create_error(
                f"none of its {kind} ({format_names(unknown, 3)}) is among the dataset's, "
                f"such as {format_names(vocabulary[:3])}; use the dataset's names"
            )
        messages.warn(
            f"{len(unknown):,} of its {len(used_names):,} {kind} are not in the dataset "
            f"and can never hit: {format_names(unknown)}"
        )


def _count_max_per_pair(graph: SceneGraph, predicates: list[str]) -> int:
    """Return the largest number of distinct `predicates`, one per relation, that an ordered pair has."""
    pairs = encode_pairs(graph.relations, find_canonical_indices(graph))
    if len(set(pairs)) == len(pairs):
        return min(len(pairs), 1)
    return max(Counter(map(itemgetter(0), set(zip(pairs, predicates, strict=True)))).values())

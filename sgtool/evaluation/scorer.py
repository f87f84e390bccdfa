"""Feeds prediction runs to an `Evaluator`, and records the metrics in the reports."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from sgtool.datasets.triplets import read_triplets
from sgtool.datasets.vocabulary import count_predicates
from sgtool.errors import format_names
from sgtool.evaluation.evaluation_set import EvaluationSet
from sgtool.evaluation.evaluator import Evaluator, Metrics, normalize_triplets
from sgtool.evaluation.messages import MessageContext, find_unknown_names, shorten_path
from sgtool.evaluation.prediction_runs import EvaluationContext, GraphsByIndex, PredictionRun
from sgtool.evaluation.ranking import Triplet, list_normalized_triplets, merge_duplicate_objects
from sgtool.evaluation.report import Report
from sgtool.io.graph_files import write_graph_file
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import is_path

_ZERO_SHOT_METRIC = "zero-shot recall"


class RunScorer:
    """Scores one run after another, and compares each with the first run that had the same task.

    Args:
        context: The evaluation's shared inputs.
        template: The report that each method's is copied from. It receives the zero-shot definition.
    """

    def __init__(self, context: EvaluationContext, template: Report) -> None:
        self._context = context
        self._references: dict[str, tuple[Metrics, str]] = {}  # by task: the metrics and the method's name
        evaluation_set, rules, config = context.evaluation_set, context.rules, context.config
        seen, zero_shot = _define_zero_shot(context, template)
        self._create_evaluator = partial(
            Evaluator,
            protocol=rules.protocol.name,
            top=rules.top,
            per_pair=rules.per_pair,
            iou=rules.iou,
            seen=seen,
            zero_shot=zero_shot,
            predicates=evaluation_set.predicates,
            predicate_counts=count_predicates(evaluation_set.train_graphs)
            if evaluation_set.train_graphs
            else None,
            diagnostics=bool(config.outputs.plot),
        )

    def score(self, run: PredictionRun, report: Report, objects: GraphsByIndex | None = None) -> None:
        """Consume `run`, save its graphs if configured, and add its metrics to `report`.

        Args:
            objects: If given, receives each image's predicted objects.
        """
        config, ground_truth = self._context.config, self._context.evaluation_set.source_graphs
        evaluator = self._create_evaluator(run.tasks)
        empty_graph = SceneGraph(objects=[], relations=[])
        missing_indices = set(range(len(ground_truth)))
        default_graphs = [empty_graph] * len(ground_truth)

        def iter_scored_graphs() -> Iterator[SceneGraph]:
            for index, graph, default_graph in run.predictions:
                evaluator.update(graph, ground_truth[index], [index])
                missing_indices.remove(index)
                if config.metrics.similarity:
                    default_graphs[index] = graph if default_graph is None else default_graph
                if objects is not None:
                    objects[index] = replace(graph, relations=[])
                yield graph

        if config.outputs.save:
            path, resolver = Path(config.outputs.save), self._context.evaluation_set.dataset.resolver
            write_graph_file(resolver.iter_copies(iter_scored_graphs(), path.parent), path)
        else:
            deque(iter_scored_graphs(), maxlen=0)
        for index in missing_indices:
            evaluator.update(empty_graph, ground_truth[index], [index])
        report.images_without_predictions = len(missing_indices)

        self._record_metrics(evaluator.compute(), run.tasks, report)
        if config.metrics.similarity:
            from sgtool.matching import mean_similarity  # imports SciPy

            graphs = map(merge_duplicate_objects, default_graphs)
            pairs = zip(graphs, map(merge_duplicate_objects, ground_truth), strict=True)
            report.similarity |= dict.fromkeys(run.tasks, mean_similarity(pairs))

    def _record_metrics(self, metrics: Metrics, tasks: list[str], report: Report) -> None:
        for task in tasks:
            if task in self._references:
                metrics.record_differences(task, *self._references[task])
            else:
                self._references[task] = metrics, report.method
        report.results += metrics.results
        report.object_recall |= metrics.object_recall
        report.mean_over_predicates, report.thirds = metrics.predicate_count, metrics.thirds


def _define_zero_shot(
    context: EvaluationContext, report: Report
) -> tuple[set[Triplet] | None, set[Triplet] | None]:
    """Return the `seen` and `zero_shot` arguments of `Evaluator`, and describe them in `report`."""
    evaluation_set, source = context.evaluation_set, context.config.data.zero_shot
    test_triplets = (
        triplet for graph in evaluation_set.graphs for triplet in list_normalized_triplets(graph)
    )
    if source is not None:
        if is_path(source):
            messages = MessageContext(str(source), shorten_path(source), report.warnings)
            triplets = normalize_triplets(read_triplets(Path(source), evaluation_set.dataset))
        else:
            messages = MessageContext("the zero-shot list", "the zero-shot list", report.warnings)
            triplets = normalize_triplets(source)  # type: ignore[arg-type]
        _check_triplet_names(triplets, evaluation_set, messages)
        report.zero_shot_rows = f"whose triplet is among the {len(triplets):,} of {messages.display_name}"
        if triplets.isdisjoint(test_triplets):
            report.left_out[_ZERO_SHOT_METRIC] = f"no relation has a triplet of {messages.display_name}"
        return None, triplets

    if not evaluation_set.train_graphs:
        report.left_out[_ZERO_SHOT_METRIC] = "there is no separate training split"
        return None, None
    seen = {triplet for graph in evaluation_set.train_graphs for triplet in list_normalized_triplets(graph)}
    report.zero_shot_rows = "whose triplet is absent from the training split"
    if all(triplet in seen for triplet in test_triplets):
        report.left_out[_ZERO_SHOT_METRIC] = "the training split has every triplet"
    return seen, None


def _check_triplet_names(
    triplets: set[Triplet], evaluation_set: EvaluationSet, messages: MessageContext
) -> None:
    labels = {label for subject, _, target in triplets for label in (subject, target)}
    predicates = {predicate for _, predicate, _ in triplets}
    for names, vocabulary in ((labels, evaluation_set.labels), (predicates, evaluation_set.predicates)):
        unknown = find_unknown_names(names, vocabulary)
        if len(unknown) > len(names) / 2:
            raise messages.create_error(
                f"the dataset has no {format_names(unknown, 3)}; "
                "list subject, predicate and object, in that order and by the dataset's names"
            )
        if unknown:
            messages.warn(f"the dataset has no {format_names(unknown)}")

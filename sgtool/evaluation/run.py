"""`evaluate`: load the data, open the methods, score them and write the outputs."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from sgtool.datasets.dataset import Dataset, create_dataset, resolve_dataset
from sgtool.datasets.formats import psg
from sgtool.errors import SgtoolError
from sgtool.evaluation.baseline import create_baseline_runs
from sgtool.evaluation.config import EvaluationConfig, InferenceConfig, MatchingRules
from sgtool.evaluation.evaluation_set import EvaluationSet
from sgtool.evaluation.evaluator import list_graphs
from sgtool.evaluation.external_predictions import create_function_runs, create_saved_run, load_input_boxes
from sgtool.evaluation.messages import shorten_path
from sgtool.evaluation.methods import Method, PredictionFunction, parse_methods
from sgtool.evaluation.plots import write_plot
from sgtool.evaluation.prediction_runs import EvaluationContext, GraphsByIndex, PredictionRun
from sgtool.evaluation.protocols import DETECTION_TASKS, LABEL_PREDICTION_TASKS, get_inference_task
from sgtool.evaluation.report import Report
from sgtool.evaluation.scorer import RunScorer
from sgtool.evaluation.table_files import write_table
from sgtool.structures.scene_graph import SceneGraph, convert_to_builtins
from sgtool.utils.files import StrPath, check_output_path, is_path

if TYPE_CHECKING:
    from sgtool.inference.predictor import Model

type OneOrMore[T] = T | Sequence[T] | Mapping[str, T]

_PSG_MASK_NOTE = "masks were not used; boxes are matched, so the scores are not those of PSG's papers"

log = logging.getLogger("sgtool")


class _OpenMethod(NamedTuple):
    report: Report
    runs: list[PredictionRun]


def evaluate(
    dataset: StrPath | Dataset | Iterable[SceneGraph],
    *,
    predictions: OneOrMore[StrPath | Iterable[SceneGraph]] | None = None,
    model: "OneOrMore[StrPath | Model | PredictionFunction] | None" = None,
    baseline: bool = False,
    format_message: Callable[[str], str] = str,
    **options: Any,
) -> Report:
    """Score and compare methods on one dataset split.

    Args:
        dataset: A path, a loaded dataset, or ground-truth graphs.
        predictions: Graph files or graphs in memory: one method, a list, or a dict by name.
        model: Likewise: model names, directories, loaded models, or `function(graph, image_file) -> graph`.
            With neither argument, a bundled model is scored.
        baseline: Also score the frequency baseline.
        format_message: Rewrites the report's warnings and notes. The CLI replaces keywords by flags.
        **options: The fields of the groups in `sgtool.evaluation.config`; see docs/evaluation.md.
            Data: `split`, `only_with_images`, `zero_shot`.
            Metrics: `task`, `protocol`, `per_pair`, `top`, `iou`, `similarity`.
            Inference: `boxes`, `class_names`, `vocabulary`, `detector`, `device`, `detail`, `relation_head`.
            Outputs: `output`, `save`, `plot`, `overwrite`.

    Returns:
        The first method's report, with the other methods' in `others`.

    Raises:
        SgtoolError: An input is invalid or does not fit the dataset, or an option would have no effect.
        TypeError: An option is unknown.
    """
    config = EvaluationConfig.from_keywords(options)
    methods = parse_methods(predictions, model)
    _check_options(config, methods, baseline)

    evaluation_set = EvaluationSet(_load_dataset(dataset, config.data.split), config.data.only_with_images)
    _check_files(config, methods, baseline, evaluation_set)
    rules = config.metrics.create_rules(evaluation_set.dataset.protocol)
    template = _create_report(evaluation_set, rules)
    input_boxes = load_input_boxes(config.inference, evaluation_set, template.warnings)
    context = EvaluationContext(config, rules, evaluation_set, input_boxes)
    scorer = RunScorer(context, template)

    # Every method is opened before any is scored, so that a mistyped name fails at once.
    open_methods = _open_methods(methods, context, template)
    reports, objects = _score_methods(open_methods, scorer, collect_objects=baseline and input_boxes is None)
    if baseline:
        reports.append(_score_baseline(open_methods, objects, context, scorer, template))

    _log_warnings(reports, template.warnings)
    for report in reports:
        report.warnings = list(map(format_message, report.warnings))
        report.left_out = {name: format_message(cause) for name, cause in report.left_out.items()}
    report, *report.others = reports
    if config.outputs.output:
        write_table(report, Path(config.outputs.output))
    if config.outputs.plot:
        write_plot(report, Path(config.outputs.plot))
    return report


def _load_dataset(source: Any, split: str | None) -> Dataset:
    if not (is_path(source) or isinstance(source, Dataset)):
        source = create_dataset(map(convert_to_builtins, list_graphs(source, "dataset")))
    return resolve_dataset(source, split)


def _check_options(config: EvaluationConfig, methods: list[Method], baseline: bool) -> None:
    """Refuse options that would have no effect."""
    inference = config.inference
    runs_inference = not methods or not all(method.is_saved for method in methods)
    runs_network = not methods or not all(method.is_saved or method.is_function for method in methods)
    model_keywords = inference.list_model_keywords()
    if model_keywords and not runs_network:
        raise SgtoolError(f"`{model_keywords[0]}` applies only to sgtool's models; omit it, or add `model`")
    if inference.boxes is not None:
        if not (runs_inference or baseline):
            raise SgtoolError("`predictions` are scored as they are; omit `boxes`, or add `model`")
        if set(config.metrics.list_tasks()) - set(DETECTION_TASKS):
            raise SgtoolError(
                "`boxes` applies to the tasks sgdet and phrase; the others use the dataset's boxes"
            )
    if config.outputs.save and (baseline or len(methods) > 1):
        raise SgtoolError(
            f"{config.outputs.save}: can hold one method's predictions; save each in its own run"
        )


def _check_files(
    config: EvaluationConfig, methods: list[Method], baseline: bool, evaluation_set: EvaluationSet
) -> None:
    inputs: list[object] = [*evaluation_set.annotation_files, config.inference.boxes]
    inputs += [config.inference.class_names, config.data.zero_shot, *(method.source for method in methods)]
    for path in config.outputs.list_paths():
        check_output_path(path, inputs, config.outputs.overwrite)
    if baseline and not any(graph.relations for graph in evaluation_set.train_graphs):
        raise SgtoolError(
            f"{evaluation_set.dataset.path}: has no separate training split for `baseline` to count; "
            "pass a directory that has one"
        )


def _create_report(evaluation_set: EvaluationSet, rules: MatchingRules) -> Report:
    """Return a report with the fields that all methods share."""
    dataset, graphs = evaluation_set.dataset, evaluation_set.graphs
    return Report(
        dataset=shorten_path(dataset.path),
        format=dataset.format,
        split=dataset.split,
        protocol=rules.protocol.name,
        iou=rules.iou,
        images=len(graphs),
        images_without_relations=sum(not graph.relations for graph in graphs),
        images_without_photos=len(dataset.graphs) - len(graphs),
        skipped=dict(+dataset.skipped),
        rows=sum(len(graph.relations) for graph in graphs),
        thirds_by="train" if evaluation_set.train_graphs else dataset.split,
        left_out={"mask IoU": _PSG_MASK_NOTE} if dataset.format == psg.NAME else {},
    )


def _open_methods(methods: list[Method], context: EvaluationContext, template: Report) -> list[_OpenMethod]:
    if not methods:
        from sgtool.evaluation.model_predictions import choose_default_model  # slow to import

        methods = parse_methods(None, choose_default_model(context.evaluation_set))
    open_methods: list[_OpenMethod] = []
    saved_runs: list[PredictionRun] = []
    for method in methods:
        report = replace(
            deepcopy(template), method=method.name, scored=_describe(method, context.config.inference)
        )
        if method.is_saved:
            runs = [create_saved_run(method, context, report)]
            saved_runs += runs
        elif method.is_function:
            runs = create_function_runs(method, context, _choose_tasks(context, saved_runs), report)
        else:
            from sgtool.evaluation.model_predictions import create_model_runs

            runs = create_model_runs(method, context, _choose_tasks(context, saved_runs), report)
        if context.config.outputs.save and len(runs) > 1:
            raise SgtoolError(
                f"{context.config.outputs.save}: can hold one task's predictions; "
                f"choose one of {', '.join(run.tasks[-1] for run in runs)} with `task`"
            )
        open_methods.append(_OpenMethod(report, runs))
    return open_methods


def _choose_tasks(context: EvaluationContext, earlier_runs: list[PredictionRun]) -> list[str]:
    """Return the requested tasks, else those of `earlier_runs`, else the protocol's."""
    if requested_tasks := context.config.metrics.list_tasks():
        return requested_tasks
    default_tasks = context.rules.protocol.tasks
    if context.input_boxes is not None:
        return [task for task in default_tasks if task in DETECTION_TASKS]
    return list(dict.fromkeys(task for run in earlier_runs for task in run.tasks) or default_tasks)


class _PredictedObjects(NamedTuple):
    graphs: GraphsByIndex
    description: str


def _score_methods(
    open_methods: list[_OpenMethod], scorer: RunScorer, collect_objects: bool
) -> tuple[list[Report], dict[str, _PredictedObjects]]:
    """Return the reports and, on request, the first method's objects in each task that predicts labels."""
    objects_by_task: dict[str, _PredictedObjects] = {}
    for report, runs in open_methods:
        for run in runs:
            label_tasks = {get_inference_task(task) for task in run.tasks if task in LABEL_PREDICTION_TASKS}
            new_tasks = label_tasks - objects_by_task.keys() if collect_objects else set()
            objects = _PredictedObjects({}, f"in {run.tasks[-1]}, on the objects of {report.method}")
            scorer.score(run, report, objects.graphs if new_tasks else None)
            objects_by_task |= dict.fromkeys(new_tasks, objects)
    return [method.report for method in open_methods], objects_by_task


def _score_baseline(
    open_methods: list[_OpenMethod],
    objects_by_task: dict[str, _PredictedObjects],
    context: EvaluationContext,
    scorer: RunScorer,
    template: Report,
) -> Report:
    description = "label frequencies of split train" + _describe_boxes(context.config.inference)
    descriptions = dict.fromkeys(
        [description, *(objects.description for objects in objects_by_task.values())]
    )
    report = replace(deepcopy(template), method="frequency", scored="; ".join(descriptions))
    graphs_by_task = {task: objects.graphs for task, objects in objects_by_task.items()}
    if context.input_boxes is not None:
        graphs_by_task["sgdet"] = context.input_boxes
    tasks = _choose_tasks(context, [run for method in open_methods for run in method.runs])
    for run in create_baseline_runs(context, tasks, graphs_by_task):
        scorer.score(run, report)
    return report


def _describe(method: Method, config: InferenceConfig) -> str:
    description = method.describe()
    if method.is_saved:
        return description
    if config.detector and not method.is_function:
        description += f" with detector {shorten_path(config.detector)}"
    if config.detail and not method.is_function:
        description += f" at detail {config.detail}"
    return description + _describe_boxes(config)


def _describe_boxes(config: InferenceConfig) -> str:
    if config.boxes is None:
        return ""
    return (
        f" on the boxes of {shorten_path(config.boxes)}"
        if is_path(config.boxes)
        else " on the boxes passed in"
    )


def _log_warnings(reports: list[Report], shared_warnings: list[str]) -> None:
    """Complete each report's warnings, and log them. Those that all reports share are logged once."""
    for warning in shared_warnings:
        log.warning("%s", warning)
    for report in reports:
        if not any(result.recall.hits for result in report.results):
            report.warnings.append(
                "nothing was hit; check the labels, and that boxes are left, top, right, bottom in pixels"
            )
        if report is not reports[0] and not any(result.against for result in report.results):
            report.warnings.append("shares no task with the methods before it; choose one with `task`")
        report.warnings = list(dict.fromkeys(report.warnings))
        for warning in report.warnings:
            if warning not in shared_warnings:
                needs_prefix = len(reports) > 1 and not warning.startswith(report.scored)
                log.warning("%s", f"{report.method}: {warning}" if needs_prefix else warning)

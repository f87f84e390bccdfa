"""Predictions of an sgtool model, computed by the same code as `detect`."""

import math
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from sgtool.errors import SgtoolError, format_names
from sgtool.evaluation.config import InferenceConfig
from sgtool.evaluation.evaluation_set import EvaluationSet, IndexedGraphs
from sgtool.evaluation.messages import MessageContext, find_unknown_names
from sgtool.evaluation.methods import Method
from sgtool.evaluation.prediction_runs import (
    EvaluationContext,
    Prediction,
    PredictionRun,
    create_runs,
    drop_tasks_without_images,
)
from sgtool.evaluation.protocols import DETECTION_TASKS, get_inference_task
from sgtool.evaluation.report import Report
from sgtool.inference.predictor import Model, load_model
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.checkpoint import BUNDLED_MODELS, read_config
from sgtool.models.postprocess import PostProcessOptions
from sgtool.models.training_images import count_recorded_images
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject
from sgtool.utils.files import StrPath, get_bundled_model_directory
from sgtool.utils.progress import show_progress

# A dataset counts as VRD if it has enough labels and predicates to tell, and nearly all are VRD's.
_MIN_VOCABULARY_SIZE, _MAX_UNKNOWN_FRACTION = 30, 0.05
_MAX_LISTED_PREDICATES = 50


def choose_default_model(evaluation_set: EvaluationSet) -> str:
    """Return "vrd" for a dataset with VRD's vocabulary, in any file format, and "default" otherwise."""
    vrd = read_config(get_bundled_model_directory("vrd"))
    unknown_names = find_unknown_names(evaluation_set.labels, vrd.labels)
    unknown_names += find_unknown_names(evaluation_set.predicates, vrd.predicates)
    size = len(evaluation_set.labels) + len(evaluation_set.predicates)
    is_vrd = size >= _MIN_VOCABULARY_SIZE and len(unknown_names) <= _MAX_UNKNOWN_FRACTION * size
    return "vrd" if is_vrd else "default"


def create_model_runs(
    method: Method, context: EvaluationContext, tasks: list[str], report: Report
) -> list[PredictionRun]:
    """Load a model and prepare its passes over the images. No network runs until they are read.

    Raises:
        SgtoolError: The model cannot be loaded, or fits neither the dataset nor the options.
    """
    config, evaluation_set = context.config.inference, context.evaluation_set
    model = _load_model(method.source, config)
    model = _select_vocabulary(model, config.vocabulary, evaluation_set, report)
    _count_training_images(model, evaluation_set, report)

    image_tasks = [
        task
        for task in tasks
        if model.requires_images(get_inference_task(task) if context.input_boxes is None else "predcls")
    ]
    tasks = drop_tasks_without_images(context, tasks, image_tasks, report)
    if config.detector:
        _require_detector_task(model, tasks)
    messages = MessageContext("the images", "the images", report.warnings)
    return create_runs(tasks, lambda task: _predict(model, task, context, messages))


def _load_model(source: StrPath | Model, config: InferenceConfig) -> Model:
    # These are registered instead of passed on, because each applies to only some of the compared models.
    for reference in config.list_relation_heads():
        from sgtool.models.relation_heads.registry import import_relation_head  # imports torch

        import_relation_head(reference)
    options = config.get_load_options()
    if not isinstance(source, Model):
        model = load_model(source, **options)
        model.compiled = model.options.model in BUNDLED_MODELS  # a user's model is often scored only once
        return model
    if options.get("device") in (source.options.device, source.device):
        del options["device"]
    if options:
        raise SgtoolError(f"a loaded model keeps its {' and '.join(options)}; pass that to load_model")
    return source


def _select_vocabulary(
    model: Model, vocabulary: str | None, evaluation_set: EvaluationSet, report: Report
) -> Model:
    """Return the model with its own labels and predicates, or with the dataset's.

    A bundled model was not trained on the dataset, so by default it gets the dataset's. Any other model keeps
    its own, as in `detect`: restricting it would hide labels that outrank the ones that it was taught.
    """
    dataset, options = evaluation_set.dataset, model.options
    unknown_predicates = find_unknown_names(dataset.predicates, model.predicates)
    if len(unknown_predicates) == len(dataset.predicates):
        raise SgtoolError(
            f"{dataset.path}: the model predicts none of its predicates "
            f"({format_names(unknown_predicates, 3)}); train one with sgtool train and pass it as `model`"
        )
    if unknown_predicates:
        report.warnings.append(
            f"the model cannot predict {len(unknown_predicates):,} of the dataset's "
            f"{len(dataset.predicates):,} predicates: "
            f"{format_names(unknown_predicates, _MAX_LISTED_PREDICATES)}"
        )

    uses_dataset = vocabulary == "dataset" or (vocabulary is None and options.model in BUNDLED_MODELS)
    uses_dataset_labels = uses_dataset and options.objects is None
    labels = evaluation_set.labels
    if uses_dataset_labels:
        if find_unknown_names(labels, model.labels) or find_unknown_names(model.labels, labels):
            options = options._replace(objects=tuple(labels))
    elif unknown_labels := find_unknown_names(dataset.labels, model.labels):
        report.warnings.append(
            f"the model was not trained on {len(unknown_labels):,} of the dataset's labels: "
            f"{format_names(unknown_labels)}"
        )

    predicate_summary = f"the model's {len(model.predicates):,} predicates"
    if uses_dataset:
        unused = set(find_unknown_names(model.predicates, evaluation_set.predicates))
        if unused:
            options = options._replace(
                predicates=tuple(name for name in model.predicates if name not in unused)
            )
        predicate_summary = (
            f"the {len(model.predicates) - len(unused):,} of {predicate_summary} that the dataset has"
        )
    label_owner = "dataset" if uses_dataset_labels else "model"
    report.vocabulary = (
        f"{predicate_summary}; the {label_owner}'s {len(options.objects or model.labels):,} labels"
    )
    return model if options == model.options else Model(model.checkpoint, options, model.compiled)


def _count_training_images(model: Model, evaluation_set: EvaluationSet, report: Report) -> None:
    images = zip(evaluation_set.graphs, evaluation_set.image_files, strict=True)
    report.images_trained_on = count_recorded_images(images, model.checkpoint.tensors)
    if report.images_trained_on:
        report.warnings.append(
            f"{report.images_trained_on:,} of the {len(evaluation_set.graphs):,} images are among the "
            "model's training images, so the scores are too high; score other images"
        )


def _require_detector_task(model: Model, tasks: list[str]) -> None:
    # A model that reads the image in every task classifies the boxes of sgcls itself.
    detector_classifies = "sgcls" in tasks and (model.options.objects or not model.requires_images("predcls"))
    if not detector_classifies and not set(tasks) & set(DETECTION_TASKS):
        raise SgtoolError(f"`detector` is not used in {' or '.join(tasks)}; omit it, or score sgdet")


def _predict(
    model: Model, task: str, context: EvaluationContext, messages: MessageContext
) -> Iterator[Prediction]:
    evaluation_set, rules = context.evaluation_set, context.rules
    inputs: dict[int, SceneGraph | None] = dict(enumerate(evaluation_set.graphs))
    if task == "sgdet":
        inputs = dict.fromkeys(inputs) if context.input_boxes is None else {**context.input_boxes}

    # Every detection is kept, because one that is in no relation would otherwise count as not found.
    selections = [
        PostProcessOptions(
            top=rules.max_rank, min_score=0.0, per_pair=per_pair, tidy=False, min_object_score=0.0
        )
        for per_pair in sorted(rules.per_pair, key=lambda limit: limit or math.inf, reverse=True)
    ]
    limit_count = len(selections)
    if context.config.metrics.similarity:
        selections.append(PostProcessOptions())
    requests = (_create_request(evaluation_set, index, boxes, task) for index, boxes in inputs.items())
    outputs = show_progress(model.predict_selections(requests, selections), task, len(inputs))
    default_graphs = {}

    def iter_merged_graphs() -> IndexedGraphs:
        for index, graphs in zip(inputs, outputs, strict=True):
            default_graphs[index] = graphs[-1]
            graph = evaluation_set.remove_unauthorized_digest(index, _merge_rankings(graphs[:limit_count]))
            has_size = evaluation_set.source_graphs[index].width
            yield index, graph if has_size else replace(graph, width=None, height=None)

    for index, graph in evaluation_set.scale(iter_merged_graphs(), messages):
        yield Prediction(index, graph, default_graphs.pop(index))


def _create_request(
    evaluation_set: EvaluationSet, index: int, boxes: SceneGraph | None, task: str
) -> ImageRequest:
    ground_truth = evaluation_set.source_graphs[index]
    if boxes is not None and not (boxes.width and boxes.height):
        boxes = replace(boxes, width=ground_truth.width, height=ground_truth.height)
    return ImageRequest(ground_truth.image, evaluation_set.image_files[index], boxes, task, ground_truth.time)


def _merge_rankings(graphs: list[SceneGraph]) -> SceneGraph:
    """Merge one image's graphs, ordered by descending k, into one that scores like each under its k.

    This holds even for equal scores: a smaller k adds only relations that rank below those of a larger one.
    """
    merged_indices: dict[tuple[SceneObject, int], int] = {}  # equal objects differ by their occurrence
    relations: dict[Relation, None] = {}
    for graph in graphs:
        occurrences: Counter[SceneObject] = Counter()
        indices = []
        for scene_object in graph.objects:
            occurrences[scene_object] += 1
            key = scene_object, occurrences[scene_object]
            indices.append(merged_indices.setdefault(key, len(merged_indices)))
        for relation in graph.relations:
            relations[
                replace(relation, subject=indices[relation.subject], object=indices[relation.object])
            ] = None
    return replace(
        graphs[0], objects=[scene_object for scene_object, _ in merged_indices], relations=list(relations)
    )

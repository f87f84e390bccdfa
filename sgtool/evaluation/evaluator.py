"""The Evaluator, which accumulates predictions and computes every metric."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from sgtool.datasets.input_boxes import require_boxes
from sgtool.errors import SgtoolError, format_value
from sgtool.evaluation.average_precision import AveragePrecision
from sgtool.evaluation.bootstrap import BootstrapSamples, compute_interval
from sgtool.evaluation.box_checks import has_estimated_size, scale_to_match
from sgtool.evaluation.config import DEFAULT_IOU, MetricConfig
from sgtool.evaluation.matcher import NO_PREDICATE, ObjectMatcher, RelationMatcher, RelationMatches
from sgtool.evaluation.metrics import RelationTable, average_recall, compute_f_score, compute_mean_recall
from sgtool.evaluation.protocols import DETECTION_TASKS, LABEL_PREDICTION_TASKS, get_protocol
from sgtool.evaluation.ranking import Triplet, list_normalized_triplets
from sgtool.evaluation.results import MISS_CAUSES, Difference, Recall, RecallLoss, Result
from sgtool.structures.scene_graph import SceneGraph, convert_to_builtins, normalize_label

_CURVE_THRESHOLDS = [step / 10 for step in range(1, 10)]


@dataclass
class Metrics:
    """The result of `Evaluator.compute`. Recalls are in 0..1.

    Attributes:
        results: One entry per task, k and K, in that order of nesting.
        object_recall: By task, for the tasks that predict labels.
        predicate_count: The number of predicates that mean recall averages over.
        thirds: The head, body and tail predicates.
    """

    results: list[Result]
    object_recall: dict[str, Recall]
    predicate_count: int
    thirds: dict[str, list[str]]
    samples: BootstrapSamples = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, float]:
        """Return flat scalars for a logger, such as {"R@50": 0.31, "mR@50": 0.12, "F@50": 0.17}.

        With several tasks or several k, the keys have prefixes: "sgdet/k=all/R@50".
        """
        has_several_tasks = len({result.task for result in self.results}) > 1
        has_several_limits = len({result.per_pair for result in self.results}) > 1
        scalars = {}
        for result in self.results:
            prefix = f"{result.task}/" if has_several_tasks else ""
            prefix += f"k={result.format_per_pair()}/" if has_several_limits else ""
            for metric, value in result.get_metrics().items():
                scalars[prefix + result.format_metric_name(metric)] = value
        return scalars

    def record_differences(self, task: str, reference: "Metrics", reference_name: str) -> None:
        """Fill in `differences` for `task`. `reference` has the same images, limits and protocol."""
        samples, reference_samples = self.samples.all_metrics, reference.samples.all_metrics
        index_pairs = zip(self._list_indices(task), reference._list_indices(task), strict=True)
        for index, reference_index in index_pairs:
            result, reference_values = self.results[index], reference.results[reference_index].get_metrics()
            result.against = reference_name
            for metric, value in result.get_metrics().items():
                interval = None
                if metric in samples:
                    interval = compute_interval(
                        samples[metric][index] - reference_samples[metric][reference_index]
                    )
                result.differences[metric] = Difference(value - reference_values[metric], interval)

    def _list_indices(self, task: str) -> list[int]:
        return [index for index, result in enumerate(self.results) if result.task == task]


class Evaluator:
    """Accumulates pairs of a predicted and a ground-truth graph, and computes recall metrics.

    It stores a few numbers per relation and no graphs, and it does not import torch.

    Args:
        task: One or more of "predicate", "predcls", "sgcls", "sgdet" and "phrase". The caller gives the model
            the task's inputs; here the task selects the matching rule and the possible causes of a miss.
        protocol: "vrd", "reldn", "vg" or "oi".
        top: One or more limits K on the relations per image. By default the protocol's.
        per_pair: One or more limits k on the predicates per ordered pair. None is unlimited.
        iou: The overlap that a hit requires.
        seen: The label triplets of the training split. All other triplets are zero-shot.
        zero_shot: The zero-shot triplets, as an alternative to `seen`.
        predicates: The dataset's predicates. Under "vg", mean recall counts these and those of `seen` as 0
            if the ground truth lacks them.
        predicate_counts: Training frequencies, which divide the predicates into head, body and tail. By
            default those of the ground truth.
        diagnostics: Also compute recall by IoU threshold and the predicate confusions.

    Raises:
        SgtoolError: An argument is invalid.
    """

    def __init__(
        self,
        task: str | Sequence[str] = "sgdet",
        *,
        protocol: str = "vrd",
        top: int | Sequence[int] = (),
        per_pair: int | Sequence[int | None] | None = 1,
        iou: float = DEFAULT_IOU,
        seen: Iterable[Triplet] | None = None,
        zero_shot: Iterable[Triplet] | None = None,
        predicates: Iterable[str] = (),
        predicate_counts: Mapping[str, int] | None = None,
        diagnostics: bool = False,
    ) -> None:
        config = MetricConfig(task, protocol, per_pair, top, iou)
        self._rules = config.create_rules()
        self._tasks = config.list_tasks()
        if not self._tasks:
            raise SgtoolError(f"`task={format_value(task)}` is empty; name at least one task")
        if seen is not None and zero_shot is not None:
            raise SgtoolError("`seen` and `zero_shot` both define the zero-shot triplets; pass only one")
        self._seen = None if seen is None else normalize_triplets(seen)
        self._zero_shot = normalize_triplets(() if zero_shot is None else zero_shot)
        self._predicates = [*predicates, *sorted({predicate for _, predicate, _ in self._seen or ()})]
        self._predicate_counts = predicate_counts
        self._diagnostics = diagnostics
        self._predicts_labels = any(task in LABEL_PREDICTION_TASKS for task in self._tasks)
        self.reset()

    def reset(self) -> None:
        """Discard all images, as at the start of an epoch."""
        rules = self._rules
        self._relation_matcher = RelationMatcher(rules.max_rank, rules.per_pair)
        self._object_matcher = ObjectMatcher(rules.iou)
        predicate_index = self._relation_matcher.predicate_index
        self._declared_predicate_count = len({predicate_index[name] for name in self._predicates})
        self._average_precisions = {
            per_pair: AveragePrecision(predicate_index)
            for per_pair in rules.per_pair
            if rules.protocol.weighted_map
        }
        self._dataset_indices: list[int] = []  # [images]
        self._is_zero_shot: list[bool] = []  # [relations]

    def update(
        self,
        predictions: SceneGraph | Iterable[SceneGraph],
        ground_truth: SceneGraph | Iterable[SceneGraph],
        indices: Iterable[int] | None = None,
    ) -> None:
        """Add one image, or a batch of images in matching order.

        Args:
            predictions: Graphs with xyxy pixel boxes, whose relations rank by `score`. Numbers may be NumPy's
                or torch's. Boxes are scaled to the ground truth's size if both graphs state theirs.
            ground_truth: The annotations of the same images.
            indices: Each image's index in its dataset, which makes the confidence intervals and the ties of
                weighted mAP independent of the order of the calls. By default, the order of arrival.

        Raises:
            SgtoolError: The counts differ, an item is no graph, a box is missing or a score is NaN. Nothing
                of the batch is then added.
        """
        predictions = [_check_scores(graph) for graph in list_graphs(predictions, "predictions")]
        ground_truth = list_graphs(ground_truth, "ground_truth")
        if indices is None:
            indices = range(len(self._dataset_indices), len(self._dataset_indices) + len(ground_truth))
        indices = list(map(int, indices))
        for keyword, items in (("predictions", predictions), ("indices", indices)):
            if len(items) != len(ground_truth):
                raise SgtoolError(
                    f"{keyword} has {len(items):,} items and ground_truth has {len(ground_truth):,}; "
                    "pass one per image, and an empty graph for an image without predictions"
                )
        for prediction, true_graph in zip(predictions, ground_truth, strict=True):
            self._add_image(prediction, true_graph)
        self._dataset_indices += indices

    def compute(self) -> Metrics:
        """Compute the metrics of the images added since the last `reset`. More may be added afterwards.

        Raises:
            SgtoolError: No ground-truth relation was added.
        """
        table, rules = self._create_table(), self._rules
        if not len(table.image_indices):
            raise SgtoolError("recall is undefined without ground-truth relations; call update with some")
        thirds = table.split_into_thirds(self._predicate_counts)
        matches = {per_pair: self._relation_matcher.get_matches(per_pair) for per_pair in rules.per_pair}
        weighted_maps = {
            per_pair: average_precision.compute(matches[per_pair], rules.iou, self._get_image_order())
            for per_pair, average_precision in self._average_precisions.items()
        }

        results, hit_masks = [], []
        for task, per_pair in product(self._tasks, rules.per_pair):
            hit_ranks = self._compute_hit_ranks(matches[per_pair], task, rules.iou)
            curve_ranks = {
                threshold: self._compute_hit_ranks(matches[per_pair], task, threshold)
                for threshold in (_CURVE_THRESHOLDS if self._diagnostics else ())
            }
            for top in rules.top:
                is_hit = hit_ranks < top
                predicted_ids = matches[per_pair].find_predicted_predicates(top, rules.iou)
                overall = table.compute_recall(is_hit)
                by_predicate = table.compute_predicate_recalls(is_hit)
                mean_recall = compute_mean_recall(by_predicate, table.averaged_predicates)
                result = Result(
                    task=task,
                    per_pair=per_pair,
                    top=top,
                    recall=overall,
                    mean_recall=mean_recall,
                    f_score=float(compute_f_score(overall.value, mean_recall)),
                    zero_shot=table.compute_recall(is_hit, table.is_zero_shot)
                    if table.is_zero_shot.any()
                    else None,
                    thirds={name: compute_mean_recall(by_predicate, names) for name, names in thirds.items()},
                    lost=self._compute_losses(table, task, is_hit, predicted_ids),
                    weighted_map=weighted_maps.get(per_pair),
                    predicates=by_predicate,
                    by_iou={
                        iou: table.compute_recall(ranks < top).value for iou, ranks in curve_ranks.items()
                    },
                    confusions=table.count_confusions(predicted_ids) if self._diagnostics else {},
                )
                results.append(result)
                hit_masks.append(is_hit)

        samples = BootstrapSamples(table, np.array(hit_masks))
        for index, result in enumerate(results):
            result.recall.interval = compute_interval(samples.recalls["R"][index])
            if result.zero_shot:
                result.zero_shot.interval = compute_interval(samples.recalls["zR"][index])
        return Metrics(
            results, self._compute_object_recall(), len(table.averaged_predicates), thirds, samples
        )

    def count_hits(self, *, zero_shot: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Count the hits of each image, over all relations or only the `zero_shot` ones.

        Returns:
            Hits of shape [results, images], ordered like `Metrics.results`, and totals of shape [images].
        """
        table, rules = self._create_table(), self._rules
        subset = table.is_zero_shot if zero_shot else np.ones_like(table.is_zero_shot)
        hits = []
        for task, per_pair in product(self._tasks, rules.per_pair):
            hit_ranks = self._compute_hit_ranks(self._relation_matcher.get_matches(per_pair), task, rules.iou)
            hits += [table.count_per_image((hit_ranks < top) & subset) for top in rules.top]
        return np.array(hits), table.count_per_image(subset)

    def _add_image(self, prediction: SceneGraph, ground_truth: SceneGraph) -> None:
        if not has_estimated_size(ground_truth, prediction):
            prediction = scale_to_match(prediction, ground_truth)
        rankings = self._relation_matcher.add(prediction, ground_truth)
        for per_pair, average_precision in self._average_precisions.items():
            average_precision.add(rankings[per_pair])
        if self._predicts_labels:
            self._object_matcher.add(prediction, ground_truth)

        if self._seen is not None:
            self._is_zero_shot += [key not in self._seen for key in list_normalized_triplets(ground_truth)]
        elif self._zero_shot:
            self._is_zero_shot += [key in self._zero_shot for key in list_normalized_triplets(ground_truth)]
        else:
            self._is_zero_shot += [False] * len(ground_truth.relations)

    def _get_image_order(self) -> np.ndarray:
        """Return [images]: the arrival indices, sorted by dataset index."""
        return np.argsort(self._dataset_indices, kind="stable")

    def _create_table(self) -> RelationTable:
        matcher = self._relation_matcher
        return RelationTable(
            protocol=self._rules.protocol,
            image_count=len(self._dataset_indices),
            image_indices=np.argsort(self._get_image_order()).repeat(matcher.relation_counts),
            predicate_ids=np.array(matcher.true_predicate_ids, np.int64),
            is_zero_shot=np.array(self._is_zero_shot, bool),
            predicate_names=list(matcher.predicate_index.names),
            declared_predicate_count=self._declared_predicate_count,
        )

    def _compute_hit_ranks(self, matches: RelationMatches, task: str, threshold: float) -> np.ndarray:
        one_to_one = self._rules.protocol.one_to_one
        return matches.compute_hit_ranks(threshold, phrase=task == "phrase", one_to_one=one_to_one)

    def _compute_losses(
        self, table: RelationTable, task: str, is_hit: np.ndarray, predicted_ids: np.ndarray
    ) -> dict[str, RecallLoss]:
        """Attribute each missed relation to its first cause. What the task provides is never a cause."""
        remaining = ~is_hit
        not_found = misnamed = np.zeros_like(is_hit)
        if task in DETECTION_TASKS:
            not_found = remaining & self._object_matcher.get_matches().has_undetected_object
            remaining &= ~not_found
        if task in LABEL_PREDICTION_TASKS:
            misnamed = remaining & self._object_matcher.get_matches().has_misclassified_object
            remaining &= ~misnamed
        is_wrong = (predicted_ids != NO_PREDICATE) & (predicted_ids != table.predicate_ids)
        losses = map(table.compute_recall, (not_found, misnamed, remaining & ~is_wrong, remaining & is_wrong))
        return {
            cause: RecallLoss(loss.value, loss.hits) for cause, loss in zip(MISS_CAUSES, losses, strict=True)
        }

    def _compute_object_recall(self) -> dict[str, Recall]:
        is_recalled = self._object_matcher.get_matches().is_recalled
        return {
            task: Recall(float(is_recalled.mean()), int(is_recalled.sum()), len(is_recalled))
            for task in self._tasks
            if task in LABEL_PREDICTION_TASKS
        }


def image_hits(
    predictions: Iterable[SceneGraph],
    truth: Sequence[SceneGraph],
    task: str = "sgdet",
    protocol: str = "vrd",
    top: int = 50,
    per_pair: int | None = None,
    *,
    seen: Iterable[Triplet] | None = None,
    iou: float = DEFAULT_IOU,
) -> tuple[np.ndarray, np.ndarray]:
    """Count the hits of each image. `predictions` is streamed, and is in the order of `truth`.

    The other arguments are those of `Evaluator`. With `seen`, only zero-shot relations count.

    Returns:
        The hit counts and the ground-truth relation counts, each of shape [images].

    Raises:
        SgtoolError: As `Evaluator` and its `update`.
        ValueError: `predictions` and `truth` differ in length.
    """
    evaluator = Evaluator(task, protocol=protocol, top=top, per_pair=per_pair, iou=iou, seen=seen)
    for prediction, true_graph in zip(predictions, truth, strict=True):
        evaluator.update(prediction, true_graph)
    hits, totals = evaluator.count_hits(zero_shot=seen is not None)
    return hits[0], totals


def recall(
    predictions: Iterable[SceneGraph],
    truth: Sequence[SceneGraph],
    task: str = "sgdet",
    protocol: str = "vrd",
    top: int = 50,
    per_pair: int | None = None,
    *,
    seen: Iterable[Triplet] | None = None,
    iou: float = DEFAULT_IOU,
) -> float:
    """Return recall at `top`, in 0..1; 0 without relations. See `image_hits` for arguments and errors."""
    hits, totals = image_hits(predictions, truth, task, protocol, top, per_pair, seen=seen, iou=iou)
    return average_recall(hits, totals, get_protocol(protocol))


def normalize_triplets(triplets: Iterable[Triplet]) -> set[Triplet]:
    """Return the distinct triplets in the form in which they are compared, or raise `SgtoolError`."""
    normalized = set()
    for triplet in triplets:
        match triplet:
            case (str(subject), str(predicate), str(target)):
                normalized.add(
                    (normalize_label(subject), normalize_label(predicate), normalize_label(target))
                )
            case _:
                raise SgtoolError(
                    f"{format_value(triplet)} is not a triplet; pass (subject, predicate, object) names, "
                    "as SceneGraph.triplets returns them"
                )
    return normalized


def list_graphs(graphs: SceneGraph | Iterable[SceneGraph], keyword: str) -> list[SceneGraph]:
    """Return one graph or several as a list, or raise `SgtoolError` unless all are graphs with boxes."""
    is_batch = not isinstance(graphs, SceneGraph | Mapping) and isinstance(graphs, Iterable)
    items = list(graphs) if is_batch else [graphs]  # type: ignore[arg-type]
    for item in items:
        if not isinstance(item, SceneGraph):
            raise SgtoolError(f"{keyword} contains a {type(item).__name__}; pass SceneGraph objects")
        require_boxes(item, keyword)
    return items  # type: ignore[return-value]


def _check_scores(graph: SceneGraph) -> SceneGraph:
    """Return the graph with Python's numbers, which sort far faster than tensors. NaN would not sort."""
    scores = [relation.score for relation in graph.relations if relation.score is not None]
    if scores and not isinstance(scores[0], float | int):
        return _check_scores(convert_to_builtins(graph))
    if math.isnan(sum(scores)) and any(map(math.isnan, scores)):  # the sum is the cheaper test
        raise SgtoolError(
            f"predictions: image {format_value(graph.image)} has a score of NaN; check the model"
        )
    return graph

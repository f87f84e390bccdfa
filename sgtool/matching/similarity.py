"""The similarity of two graphs or two collections (Champin and Solnon, 2003)."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from sgtool.datasets.collection import GraphSource, open_collections
from sgtool.errors import SgtoolError
from sgtool.io.image_resolver import ImageIndex, pair_graphs
from sgtool.matching.features import Feature, FeatureSet, check_size
from sgtool.matching.problem import Pair
from sgtool.matching.solver import DEFAULT_TIME_LIMIT, GraphMatcher, Solution
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.progress import show_progress

logger = logging.getLogger("sgtool")


@dataclass(frozen=True)
class Comparison:
    """The similarity of two graphs, and the mapping that explains it.

    Attributes:
        value: The similarity, in 0..1.
        exact: Whether `value` is proven optimal. Otherwise it is a lower bound.
        splits: The number of pairs that objects have beyond their first.
        split_cost: The cost of one split.
        mapping: Pairs of an object index in `a` and an object index in `b`.
        shared_a: The features of `a` that `b` shares; likewise `shared_b`.
        only_a: The other features of `a`; likewise `only_b`.
    """

    value: float
    exact: bool
    splits: int
    split_cost: float
    mapping: list[Pair]
    shared_a: list[Feature] = field(repr=False)
    shared_b: list[Feature] = field(repr=False)
    only_a: list[Feature] = field(repr=False)
    only_b: list[Feature] = field(repr=False)
    a: SceneGraph = field(repr=False)
    b: SceneGraph = field(repr=False)

    @property
    def shared(self) -> int:
        """The number of shared features in both graphs together."""
        return len(self.shared_a) + len(self.shared_b)

    @property
    def total(self) -> int:
        """The number of features in both graphs together."""
        return self.shared + len(self.only_a) + len(self.only_b)


@dataclass(frozen=True)
class CollectionComparison:
    """The mean similarity over the images that two collections have in common.

    Attributes:
        value: The mean of the comparisons' values.
        exact: Whether all comparisons are exact.
        comparisons: One comparison per image, in the order of the first collection.
        unpaired_a: The graphs of the first collection that have no counterpart; likewise `unpaired_b`.
    """

    value: float
    exact: bool
    comparisons: list[Comparison] = field(repr=False)
    unpaired_a: list[SceneGraph] = field(repr=False)
    unpaired_b: list[SceneGraph] = field(repr=False)


class PairedGraphs(NamedTuple):
    pairs: list[tuple[SceneGraph, SceneGraph]]
    unpaired_a: list[SceneGraph]
    unpaired_b: list[SceneGraph]


def compare(
    a: SceneGraph, b: SceneGraph, split_cost: float = 1.0, time_limit: float = DEFAULT_TIME_LIMIT
) -> Comparison:
    """Return the maximum over many-to-many mappings of (shared features - split costs) / all features.

    Args:
        a: The first graph.
        b: The second graph.
        split_cost: The cost of each pair that an object has beyond its first.
        time_limit: Seconds for the integer program, which proves or improves the result of a tabu search.

    Raises:
        SgtoolError: If an argument is negative or not finite, or a graph exceeds the size limit.
    """
    for keyword, argument in ("split_cost", split_cost), ("time_limit", time_limit):
        if not 0 <= argument < math.inf:
            raise SgtoolError(f"`{keyword}={argument}` is out of range; give a finite number, 0 or more")
    features_a, features_b = FeatureSet.from_graph(a), FeatureSet.from_graph(b)
    # A canonical order makes ties and lower bounds independent of the order of the arguments.
    is_swapped = repr(list(features_a.words)) > repr(list(features_b.words))
    first, second = (features_b, features_a) if is_swapped else (features_a, features_b)
    solution = _find_mapping(first, second, split_cost, time_limit)

    shared_a, only_a = features_a.partition(solution.shared_features, len(first) if is_swapped else 0)
    shared_b, only_b = features_b.partition(solution.shared_features, 0 if is_swapped else len(first))
    feature_count = len(first) + len(second)
    score = len(solution.shared_features) - split_cost * solution.split_count
    return Comparison(
        value=score / feature_count if feature_count else 1.0,
        exact=solution.is_exact,
        splits=solution.split_count,
        split_cost=split_cost,
        mapping=sorted((j, i) for i, j in solution.mapping) if is_swapped else solution.mapping,
        shared_a=shared_a,
        shared_b=shared_b,
        only_a=only_a,
        only_b=only_b,
        a=a,
        b=b,
    )


def mean_similarity(pairs: Iterable[tuple[SceneGraph, SceneGraph]], split_cost: float = 1.0) -> float:
    """Return the mean of `compare` over `pairs`, and log a warning if it is only a lower bound.

    Raises:
        SgtoolError: If `pairs` is empty, or `compare` raises it.
    """
    values, inexact_count = [], 0
    for a, b in show_progress(pairs, "Comparing graphs"):
        comparison = compare(a, b, split_cost)
        values.append(comparison.value)
        inexact_count += not comparison.exact
    if not values:
        raise SgtoolError("there are no graphs to compare; give at least one pair")
    if inexact_count:
        logger.warning(
            "the mean similarity is a lower bound: %d values are not proven optimal", inexact_count
        )
    return fmean(values)


def compare_collections(
    a: GraphSource,
    b: GraphSource,
    split_cost: float = 1.0,
    time_limit: float = DEFAULT_TIME_LIMIT,
    split: str | None = None,
) -> CollectionComparison:
    """Compare the graphs that two collections have for the same image.

    Args:
        a: A graph file, a dataset, or an iterable of graphs.
        b: Likewise. If both hold a single graph, the two are compared whatever their images.
        split_cost: As for `compare`.
        time_limit: As for `compare`, per pair of graphs.
        split: The split of a dataset.

    Raises:
        SgtoolError: If a collection is unreadable, they have no image in common, or `compare` raises it.
    """
    pairs, unpaired_a, unpaired_b = pair_collections(a, b, split)
    comparisons = [
        compare(*pair, split_cost, time_limit) for pair in show_progress(pairs, "Comparing", len(pairs))
    ]
    value = fmean(comparison.value for comparison in comparisons)
    is_exact = all(comparison.exact for comparison in comparisons)
    return CollectionComparison(value, is_exact, comparisons, unpaired_a, unpaired_b)


def pair_collections(a: GraphSource, b: GraphSource, split: str | None) -> PairedGraphs:
    """Pair the graphs of two collections by image, and log a warning about unpaired graphs."""
    collection_a, collection_b = open_collections(a, b, split=split)
    name_a, name_b = collection_a.file or "the first collection", collection_b.file or "the second collection"
    graphs_a, graphs_b = list(collection_a), list(collection_b)
    for name, graphs in (name_a, graphs_a), (name_b, graphs_b):
        for graph in graphs:
            check_size(graph, name)
    if len(graphs_a) == len(graphs_b) == 1:
        return PairedGraphs([(graphs_a[0], graphs_b[0])], [], [])

    pairs = pair_graphs(
        ImageIndex(graphs_a, name_a, collection_a.image_directories),
        ImageIndex(graphs_b, name_b, collection_b.image_directories),
    )
    if not pairs:
        raise SgtoolError(
            f"{name_a} and {name_b} have no image in common; give graphs of the same image files, with "
            'the same "image", or compare files of one graph each'
        )
    paired_a, paired_b = zip(*pairs, strict=True)
    unpaired_a = _find_unpaired(graphs_a, paired_a, name_a)
    return PairedGraphs(pairs, unpaired_a, _find_unpaired(graphs_b, paired_b, name_b))


def _find_unpaired(graphs: list[SceneGraph], paired: Iterable[SceneGraph], name: object) -> list[SceneGraph]:
    paired_ids = set(map(id, paired))
    unpaired = [graph for graph in graphs if id(graph) not in paired_ids]
    if unpaired:
        logger.warning(
            "%s: %d of %d graphs have no counterpart and are left out", name, len(unpaired), len(graphs)
        )
    return unpaired


def _find_mapping(a: FeatureSet, b: FeatureSet, split_cost: float, time_limit: float) -> Solution:
    feature_count = len(a) + len(b)
    if a.words.keys() == b.words.keys():
        identity = [(index, index) for index in range(a.object_count)]
        return Solution(identity, set(range(feature_count)), split_count=0, is_exact=True)
    # No split pays once it costs as much as all features, and a larger cost would ill-condition the program.
    matcher = GraphMatcher(a, b, [range(b.object_count)] * a.object_count, min(split_cost, feature_count))
    return matcher.solve(_compute_upper_bound(a, b), time_limit)


def _compute_upper_bound(a: FeatureSet, b: FeatureSet) -> int:
    """Return the number of features whose word occurs in both graphs."""
    words_a, words_b = ([(word, target is None) for _, word, target in side.words] for side in (a, b))
    shared_words = set(words_a).intersection(words_b)
    return sum(word in shared_words for word in words_a + words_b)

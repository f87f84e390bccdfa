"""The optimization problem that all solvers share: which pairs of objects to map."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from sgtool.matching.features import FeatureSet

Pair = tuple[int, int]
"""An object index in each of the two graphs."""

FeatureMatch = tuple[Pair, Pair, tuple[int, ...]]
"""A pair of subjects, a pair of objects, and the indices of the features shared if both pairs are mapped.

For a label or an attribute, the two pairs are equal.
"""

Candidates = Sequence[Collection[int]]
"""For each object of the first graph, the objects of the second graph that it may map to."""


class MappingProblem:
    """Select the pairs that maximize the number of shared features minus the cost of the splits.

    A split is each pair that an object has beyond its first.

    Attributes:
        split_cost: The cost of one split.
        pairs: The pairs that can share a feature. Everywhere else, a pair is an index into this list.
        matches: The feature matches, with pair indices.
        pair_nodes: The two nodes of each pair. Nodes number the objects of both graphs in one sequence.
        pairs_by_node: The pairs that each node belongs to.
    """

    def __init__(self, matches: Iterable[FeatureMatch], split_cost: float) -> None:
        self.split_cost = split_cost
        indices: dict[Pair, int] = {}
        self.matches = [
            (indices.setdefault(subjects, len(indices)), indices.setdefault(targets, len(indices)), features)
            for subjects, targets, features in matches
        ]
        self.pairs = list(indices)
        nodes: dict[int, int] = {}  # the objects of the second graph have negative keys
        self.pair_nodes = [
            (nodes.setdefault(index_a, len(nodes)), nodes.setdefault(-1 - index_b, len(nodes)))
            for index_a, index_b in self.pairs
        ]
        self.pairs_by_node: list[list[int]] = [[] for _ in nodes]
        for pair, pair_nodes in enumerate(self.pair_nodes):
            for node in pair_nodes:
                self.pairs_by_node[node].append(pair)

    def get_shared_features(self, selected: Collection[int]) -> set[int]:
        return {
            feature
            for subject_pair, target_pair, features in self.matches
            if subject_pair in selected and target_pair in selected
            for feature in features
        }

    def count_splits(self, selected: Collection[int]) -> int:
        return 2 * len(selected) - len({node for pair in selected for node in self.pair_nodes[pair]})

    def compute_score(self, selected: Collection[int]) -> float:
        return len(self.get_shared_features(selected)) - self.split_cost * self.count_splits(selected)


def iter_feature_matches(a: FeatureSet, b: FeatureSet, candidates: Candidates) -> Iterator[FeatureMatch]:
    """Yield every way in which a feature of `a` can equal one of `b`, whose indices start at `len(a)`."""
    unary_features: dict[str, dict[int, int]] = {}  # word -> object -> feature
    relation_features: dict[str, dict[int, dict[int, int]]] = {}  # word -> subject -> object -> feature
    for feature, (subject, word, target) in enumerate(b.words, len(a)):
        if target is None:
            unary_features.setdefault(word, {})[subject] = feature
        else:
            relation_features.setdefault(word, {}).setdefault(subject, {})[target] = feature

    for feature, (subject, word, target) in enumerate(a.words):
        if target is None:
            for subject_b in _intersect(unary_features.get(word, ()), candidates[subject]):
                yield (subject, subject_b), (subject, subject_b), (feature, unary_features[word][subject_b])
        else:
            for subject_b in _intersect(relation_features.get(word, ()), candidates[subject]):
                features_b = relation_features[word][subject_b]
                for target_b in _intersect(features_b, candidates[target]):
                    yield (subject, subject_b), (target, target_b), (feature, features_b[target_b])


def _intersect(first: Collection[int], second: Collection[int]) -> Iterable[int]:
    """Return the intersection, in time proportional to the smaller collection."""
    smaller, larger = (first, second) if len(first) <= len(second) else (second, first)
    return filter(larger.__contains__, smaller)

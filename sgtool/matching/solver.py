"""Choosing and combining the solvers. NumPy and SciPy are imported only for problems that need them."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from sgtool.matching.features import FeatureSet
from sgtool.matching.problem import Candidates, FeatureMatch, MappingProblem, Pair, iter_feature_matches
from sgtool.matching.tabu_search import run_tabu_search

DEFAULT_TIME_LIMIT = 10.0  # seconds for the integer program of one pair of graphs
MIN_MATCHES_FOR_ALIGNMENT = 300  # from this size, an alignment is a better start than the empty mapping
MAX_MATCHES = 20_000  # above this size the solvers are too slow, and the alignment is only hill-climbed


class Solution(NamedTuple):
    mapping: list[Pair]
    shared_features: set[int]  # indices; those of the second graph start after those of the first
    split_count: int
    is_exact: bool


class GraphMatcher:
    """Finds the best mapping between the objects of two graphs.

    Args:
        a: The features of the first graph.
        b: The features of the second graph.
        candidates: For each object of `a`, the objects of `b` that it may map to.
        split_cost: The cost of each pair that an object has beyond its first.
        one_sided: Whether only the features of `a` count toward the score.

    Attributes:
        problem: The full problem, or None if it has over MAX_MATCHES feature matches.
    """

    def __init__(
        self, a: FeatureSet, b: FeatureSet, candidates: Candidates, split_cost: float, one_sided: bool = False
    ) -> None:
        self._a, self._b, self._candidates = a, b, candidates
        self._split_cost, self._one_sided = split_cost, one_sided
        matches = list(islice(iter_feature_matches(a, b, candidates), MAX_MATCHES + 1))
        self.problem = self._create_problem(matches) if len(matches) <= MAX_MATCHES else None

    def solve(self, upper_bound: float, time_limit: float) -> Solution:
        """Return the best mapping found.

        Args:
            upper_bound: A score that no mapping exceeds. A mapping that reaches it is exact.
            time_limit: Seconds for the integer program; 0 skips it.
        """
        problem, selected = self.problem, set()
        if problem is None or len(problem.matches) >= MIN_MATCHES_FOR_ALIGNMENT:
            from sgtool.matching.alignment import align_graphs

            alignment, shortlists = align_graphs(self._a, self._b, self._candidates)
            problem = problem or self._create_problem(iter_feature_matches(self._a, self._b, shortlists))
            aligned_pairs = set(alignment)
            selected = {index for index, pair in enumerate(problem.pairs) if pair in aligned_pairs}
        if self.problem:
            selected = run_tabu_search(problem, upper_bound, selected)
        selected = _climb_hill(problem, selected)

        score = problem.compute_score(selected)
        is_exact = score >= upper_bound
        if not is_exact and time_limit and self.problem:
            from sgtool.matching.integer_program import solve_integer_program

            optimum = solve_integer_program(problem, time_limit)
            is_exact = optimum is not None
            if optimum and problem.compute_score(optimum) > score:
                selected = _climb_hill(problem, optimum)
        mapping = sorted(problem.pairs[pair] for pair in selected)
        return Solution(
            mapping, problem.get_shared_features(selected), problem.count_splits(selected), is_exact
        )

    def _create_problem(self, matches: Iterable[FeatureMatch]) -> MappingProblem:
        if self._one_sided:
            matches = ((subjects, targets, features[:1]) for subjects, targets, features in matches)
        return MappingProblem(matches, self._split_cost)


def _climb_hill(problem: MappingProblem, initial_pairs: set[int]) -> set[int]:
    """Add each pair with a positive gain and remove each pair without one, until nothing changes."""
    neighbors: list[list[tuple[int, tuple[int, ...]]]] = [[] for _ in problem.pairs]
    for subject_pair, target_pair, features in problem.matches:
        neighbors[subject_pair].append((target_pair, features))
        if subject_pair != target_pair:
            neighbors[target_pair].append((subject_pair, features))
    selected: set[int] = set()
    match_counts: dict[int, int] = defaultdict(int)  # for each feature, the selected matches that share it
    node_degrees = [0] * len(problem.pairs_by_node)

    def get_features(pair: int) -> list[int]:
        return [
            feature
            for other, features in neighbors[pair]
            if other == pair or other in selected
            for feature in features
        ]

    def flip_pair(pair: int, features: list[int]) -> None:
        change = -1 if pair in selected else 1
        (selected.remove if pair in selected else selected.add)(pair)
        for feature in features:
            match_counts[feature] += change
        for node in problem.pair_nodes[pair]:
            node_degrees[node] += change

    for pair in initial_pairs:
        flip_pair(pair, get_features(pair))
    previous = None
    while selected != previous:
        previous = set(selected)
        for pair, (node_a, node_b) in enumerate(problem.pair_nodes):
            pair_features = get_features(pair)
            if pair in selected:
                flip_pair(pair, pair_features)
            gain = len({feature for feature in pair_features if not match_counts[feature]})
            if gain > problem.split_cost * ((node_degrees[node_a] > 0) + (node_degrees[node_b] > 0)):
                flip_pair(pair, pair_features)
    return selected

"""A fast approximate mapping, by a tabu search that continues past local optima."""

import math
from collections.abc import Iterable
from operator import sub

from sgtool.matching.problem import MappingProblem

MAX_MOVE_EVALUATIONS = 3_000_000  # a count rather than a timeout, so that results are reproducible
MAX_STALLED_STEPS_PER_PAIR = 2  # the search stops after this many steps without a new best score
FLIP_PENALTY = 0.5  # subtracted from a pair's move gain each time it is flipped, to diversify the search
CONNECTIVITY_BONUS = 0.3  # added to a pair's move gain for each pair with which it can share a relation


def run_tabu_search(
    problem: MappingProblem, upper_bound: float, initial_pairs: Iterable[int] = ()
) -> set[int]:
    """Return the best selection of pairs that the search visits.

    Each step adds or removes the pair with the highest move gain, except the pair of the previous step.

    Args:
        problem: The problem to solve.
        upper_bound: The search stops when it reaches this score.
        initial_pairs: The selection to start from.
    """
    state = _SearchState(problem)
    for pair in initial_pairs:
        state.flip_pair(pair)
    best_pairs, best_score, best_step = set(state.selected), state.score, 0
    pair_count = len(problem.pairs)
    last_pair = None
    for step in range(MAX_MOVE_EVALUATIONS // max(pair_count, 1)):
        if best_score >= upper_bound or step - best_step >= MAX_STALLED_STEPS_PER_PAIR * pair_count:
            break
        gains = state.compute_move_gains()
        if last_pair is not None:
            gains[last_pair] = -math.inf
        last_pair = gains.index(max(gains))
        state.costs[last_pair] += FLIP_PENALTY
        state.flip_pair(last_pair)
        if state.score > best_score:
            best_pairs, best_score, best_step = set(state.selected), state.score, step
    return best_pairs


class _SearchState:
    """A selection of pairs, with incrementally updated move gains.

    Sets of features are bit masks with two bits per feature. The low bit is covered by the pair that maps the
    subject, and the high bit by the pair that maps a relation's object. Removing a pair therefore loses a
    feature exactly if no other selected pair covers the same bit.

    Attributes:
        selected: The selected pairs.
        score: The objective value of `selected`.
        costs: For each pair, the split cost of adding it, plus its penalties, minus its bonus.
    """

    def __init__(self, problem: MappingProblem) -> None:
        self._problem = problem
        # _masks[p][q] has the bits that pair p covers if pair q is selected too.
        self._masks: list[dict[int, int]] = [{} for _ in problem.pairs]
        bit_positions: dict[int, int] = {}
        for subject_pair, target_pair, features in problem.matches:
            mask = 0
            for feature in features:
                mask |= 1 << 2 * bit_positions.setdefault(feature, len(bit_positions))
            subject_masks, target_masks = self._masks[subject_pair], self._masks[target_pair]
            subject_masks[target_pair] = subject_masks.get(target_pair, 0) | mask
            if subject_pair != target_pair:
                target_masks[subject_pair] = target_masks.get(subject_pair, 0) | mask << 1
        self._all_bits = 4 ** len(bit_positions) - 1
        self._low_bits = self._all_bits // 3  # 0b0101...01
        # The bits that each pair covers, or would cover if it were added.
        self._coverage = [masks.get(pair, 0) for pair, masks in enumerate(self._masks)]
        self._covered_once = self._covered_twice = 0
        self._node_degrees = [0] * len(problem.pairs_by_node)
        self._split_count = 0

        self.selected: set[int] = set()
        self.score = 0.0
        self.costs = [
            -CONNECTIVITY_BONUS * (len(masks) - (pair in masks)) for pair, masks in enumerate(self._masks)
        ]

    def compute_move_gains(self) -> list[float]:
        """Return, for each pair, the heuristic gain of adding or removing it."""
        coverage, degrees, costs = self._coverage, self._node_degrees, self.costs
        split_cost = self._problem.split_cost
        uncovered, not_redundant = self._all_bits ^ self._covered_once, self._all_bits ^ self._covered_twice
        gains = list(map(sub, [(mask & uncovered).bit_count() for mask in coverage], costs))
        for pair in self.selected:
            node_a, node_b = self._problem.pair_nodes[pair]
            refund = split_cost * ((degrees[node_a] > 1) + (degrees[node_b] > 1))
            penalty = costs[pair] - 2 * split_cost
            gains[pair] = refund - (coverage[pair] & not_redundant).bit_count() - penalty
        return gains

    def flip_pair(self, pair: int) -> None:
        """Add `pair` to the selection, or remove it."""
        is_removal = pair in self.selected
        self._update_splits(pair, is_removal)
        selected, masks, coverage = self.selected, self._masks, self._coverage
        if is_removal:
            selected.remove(pair)
            for neighbor in masks[pair]:
                covered = 0
                for other, mask in masks[neighbor].items():
                    if other == neighbor or other in selected:
                        covered |= mask
                coverage[neighbor] = covered
        else:
            selected.add(pair)
            for neighbor in masks[pair]:
                coverage[neighbor] |= masks[neighbor][pair]

        covered_once = covered_twice = 0
        for other in selected:
            covered_twice |= covered_once & coverage[other]
            covered_once |= coverage[other]
        self._covered_once, self._covered_twice = covered_once, covered_twice
        self.score = (
            covered_once & self._low_bits
        ).bit_count() - self._problem.split_cost * self._split_count

    def _update_splits(self, pair: int, is_removal: bool) -> None:
        problem, degrees, costs = self._problem, self._node_degrees, self.costs
        change = -1 if is_removal else 1
        for node in problem.pair_nodes[pair]:
            other_pair_count = degrees[node] - is_removal
            if other_pair_count:
                self._split_count += change
            else:  # the node gains its first pair or loses its last, which changes the cost of all its pairs
                cost_change = change * problem.split_cost
                for other in problem.pairs_by_node[node]:
                    costs[other] += cost_change
            degrees[node] += change

"""The optimal mapping, by mixed-integer linear programming."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array

from sgtool.matching.problem import MappingProblem


class _Inequality(NamedTuple):
    """sum(left) <= sum(right) + constant, where `left` and `right` are variable indices."""

    left: list[int]
    right: list[int]
    constant: int = 0


def solve_integer_program(problem: MappingProblem, time_limit: float) -> set[int] | None:
    """Return the optimal pairs, or None if they are not proven optimal within `time_limit` seconds.

    An unproven solution is discarded, because it would depend on the speed of the machine.
    """
    if not problem.pairs:
        return set()
    gains, inequalities = _formulate_program(problem)
    entries = [
        (sign, row, column)
        for row, inequality in enumerate(inequalities)
        for sign, columns in ((1, inequality.left), (-1, inequality.right))
        for column in columns
    ]
    signs, rows, columns = np.array(entries, dtype=np.int32).T
    matrix = coo_array((signs, (rows, columns)), shape=(len(inequalities), len(gains)))
    result = milp(
        -np.array(gains),
        integrality=np.arange(len(gains)) < len(problem.pairs),
        bounds=Bounds(0, 1),
        constraints=LinearConstraint(matrix, ub=[inequality.constant for inequality in inequalities]),
        options={"time_limit": time_limit, "mip_rel_gap": 0},
    )
    return {pair for pair in range(len(problem.pairs)) if round(result.x[pair])} if result.success else None


def _formulate_program(problem: MappingProblem) -> tuple[list[float], list[_Inequality]]:
    """Return each variable's objective coefficient, and the constraints.

    All variables lie in 0..1. The first ones select the pairs, and only those are integers.
    """
    # Each pair pays for two splits, and each node that has a pair is refunded one.
    gains = [-2 * problem.split_cost] * len(problem.pairs)

    def add_variable(gain: float) -> int:
        gains.append(gain)
        return len(gains) - 1

    inequalities = [_Inequality([add_variable(problem.split_cost)], pairs) for pairs in problem.pairs_by_node]

    matches_by_feature: dict[int, list[set[int]]] = defaultdict(list)
    for subject_pair, target_pair, features in problem.matches:
        for feature in features:
            matches_by_feature[feature].append({subject_pair, target_pair})
    # At most one match earns a feature, so all its matches that need a pair share one constraint. This gives
    # a much tighter linear relaxation than one constraint per match.
    for required_pairs in matches_by_feature.values():
        variables = [add_variable(1) for _ in required_pairs]
        inequalities.append(_Inequality(variables, [], 1))
        variables_by_pair: dict[int, list[int]] = defaultdict(list)
        for variable, pairs in zip(variables, required_pairs, strict=True):
            for pair in pairs:
                variables_by_pair[pair].append(variable)
        inequalities += [_Inequality(dependents, [pair]) for pair, dependents in variables_by_pair.items()]
    return gains, inequalities

"""An initial mapping of large graphs, grown along their relations from the most distinctive pairs."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from sgtool.matching.features import FeatureSet
from sgtool.matching.problem import Candidates, Pair

REFINEMENT_ROUNDS = 4  # of Weisfeiler-Leman hashing: how many relations away a neighborhood reaches
SHORTLIST_SIZE = 3  # the best candidates kept for each object
SIGNATURE_WEIGHT = 0.1  # of any shared signature, relative to a shared label or relation

_Adjacency = list[dict[tuple[str, bool], list[int]]]
"""For each object, by predicate and by whether the object is the subject: the objects at the other end."""


def align_graphs(a: FeatureSet, b: FeatureSet, candidates: Candidates) -> tuple[list[Pair], list[set[int]]]:
    """Return a greedy one-to-one mapping, and for each object of `a` a shortlist that includes its match."""
    adjacency_a, adjacency_b = _build_adjacency(a), _build_adjacency(b)
    affinity = np.full((a.object_count, b.object_count), -np.inf, dtype=np.float32)  # [A, B]
    for index, allowed in enumerate(candidates):
        affinity[index, slice(None) if len(allowed) == b.object_count else list(allowed)] = 0
    colors: dict[Hashable, int] = {}
    signatures_a = _group_by_signature(a, adjacency_a, colors)
    signatures_b = _group_by_signature(b, adjacency_b, colors)
    for signature, rows in signatures_a.items():
        if columns := signatures_b.get(signature):
            rarity = 1 / max(len(rows), len(columns))
            is_label = isinstance(signature, str)
            affinity[np.ix_(rows, columns)] += SIGNATURE_WEIGHT * (1 + rarity) + is_label

    mapping = _grow_mapping(affinity, adjacency_a, adjacency_b)
    shortlists: list[set[int]] = [set() for _ in range(a.object_count)]
    best_by_column = [(row, column) for column, row in _find_best_per_row(affinity.T)]
    for row, column in [*mapping, *_find_best_per_row(affinity), *best_by_column]:
        shortlists[row].add(column)
    return mapping, shortlists


def _grow_mapping(affinity: np.ndarray, adjacency_a: _Adjacency, adjacency_b: _Adjacency) -> list[Pair]:
    """Repeatedly map the best free pair, and raise `affinity` [A, B] in place for its neighbors."""
    mapping: list[Pair] = []
    column_mask = np.zeros(affinity.shape[1], dtype=np.float32)  # [B], -inf for a mapped column
    row_bounds = affinity.max(axis=1)  # [A], an upper bound on the best free column; -inf for a mapped row
    while row_bounds[row := int(row_bounds.argmax())] > 0:
        free_affinity = affinity[row] + column_mask  # [B]
        column = int(free_affinity.argmax())
        if free_affinity[column] < row_bounds[row]:
            row_bounds[row] = free_affinity[column]
            continue
        mapping.append((row, column))
        row_bounds[row] = column_mask[column] = -np.inf
        for role, rows in adjacency_a[row].items():
            if columns := adjacency_b[column].get(role):
                block = np.ix_(rows, columns)
                affinity[block] += 1
                raised = np.maximum(row_bounds[rows], affinity[block].max(axis=1))
                row_bounds[rows] = np.where(row_bounds[rows] > -np.inf, raised, -np.inf)
    return mapping


def _build_adjacency(features: FeatureSet) -> _Adjacency:
    adjacency: _Adjacency = [defaultdict(list) for _ in range(features.object_count)]
    for subject, word, target in features.words:
        if target is not None:
            adjacency[subject][word, True].append(target)
            adjacency[target][word, False].append(subject)
    return adjacency


def _group_by_signature(
    features: FeatureSet, adjacency: _Adjacency, colors: dict[Hashable, int]
) -> dict[Hashable, list[int]]:
    """Return the objects that have each label (str), role (tuple) and Weisfeiler-Leman color (int).

    `colors` numbers the neighborhoods, and is shared between the two graphs.
    """
    groups: dict[Hashable, list[int]] = defaultdict(list)
    labels: list[list[str]] = [[] for _ in adjacency]
    for subject, word, target in features.words:
        if target is None:
            groups[word].append(subject)
            labels[subject].append(word)
    for index, roles in enumerate(adjacency):
        for role in roles:
            groups[role].append(index)

    object_colors = [colors.setdefault(frozenset(words), len(colors)) for words in labels]
    for _ in range(REFINEMENT_ROUNDS):
        neighborhoods = [
            (color, *sorted((role, object_colors[other]) for role in roles for other in roles[role]))
            for color, roles in zip(object_colors, adjacency, strict=True)
        ]
        object_colors = [colors.setdefault(neighborhood, len(colors)) for neighborhood in neighborhoods]
        for index, color in enumerate(object_colors):
            groups[color].append(index)
    return groups


def _find_best_per_row(affinity: np.ndarray) -> list[Pair]:
    """Return the SHORTLIST_SIZE largest positive entries of each row. Ties go to the first column."""
    entries = []
    for row, values in enumerate(affinity):
        remaining = values.copy()
        for _ in range(SHORTLIST_SIZE):
            if remaining[column := int(remaining.argmax())] > 0:
                entries.append((row, column))
                remaining[column] = 0
    return entries

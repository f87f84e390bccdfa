"""Graph similarity, and the solvers that search also uses."""

from sgtool.matching.features import Feature
from sgtool.matching.similarity import (
    CollectionComparison,
    Comparison,
    compare,
    compare_collections,
    mean_similarity,
)

__all__ = [
    "CollectionComparison",
    "Comparison",
    "Feature",
    "compare",
    "compare_collections",
    "mean_similarity",
]

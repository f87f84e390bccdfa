"""Operations on trees of arrays: nested tuples, NamedTuples and dicts whose leaves are arrays or None."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np


class Leaf(NamedTuple):
    """An array and its location in a tree."""

    path: str  # such as "0.boxes"
    parent_type: str  # the name of the enclosing tuple's class
    field: str
    array: Any


def map_arrays[T](function: Callable[..., Any], tree: T, *other_trees: T) -> T:
    """Return `tree` with each array replaced by `function` of it and its counterparts in `other_trees`."""
    mapped: Any
    if tree is None:
        mapped = None
    elif isinstance(tree, dict):
        trees: Any = (tree, *other_trees)
        mapped = {key: map_arrays(function, *(each[key] for each in trees)) for key in tree}
    elif isinstance(tree, tuple):
        children = (map_arrays(function, *group) for group in zip(tree, *other_trees, strict=True))
        mapped = getattr(tree, "_make", tuple)(children)
    else:
        mapped = function(tree, *other_trees)
    return mapped


def iter_leaves(tree: tuple, prefix: str = "") -> Iterator[Leaf]:
    """Yield the arrays of nested tuples, in the order in which `map_arrays` visits them."""
    for field, child in zip(getattr(tree, "_fields", map(str, range(len(tree)))), tree, strict=True):
        if isinstance(child, tuple):
            yield from iter_leaves(child, f"{prefix}{field}.")
        elif child is not None:
            yield Leaf(prefix + field, type(tree).__name__, field, child)


def flatten_arrays(tree: tuple) -> dict[str, Any]:
    """Return the arrays of nested tuples by path. The paths are a compiled module's input names."""
    return {leaf.path: leaf.array for leaf in iter_leaves(tree)}


def stack_arrays[T](trees: Sequence[T]) -> T:
    """Stack trees of equal structure and shapes along a new first axis."""
    return map_arrays(lambda *arrays: np.stack(arrays), *trees)


def index_arrays[T](tree: T, index: int) -> T:
    """Return element `index` of a batch."""
    return map_arrays(lambda array: array[index], tree)


def get_shapes(tree: tuple) -> tuple[tuple[int, ...], ...]:
    """Return the shapes of the arrays of nested tuples. Trees with equal shapes can be stacked."""
    return tuple(leaf.array.shape for leaf in iter_leaves(tree))

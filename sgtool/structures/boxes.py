"""NumPy box operations.

Boxes are float arrays [..., 4] of left, top, right, bottom. The leading axes of two arguments broadcast, so
`compute_iou(boxes_a[:, None], boxes_b)` returns the pairwise matrix [A, B].
"""

import numpy as np

_MIN_UNION_AREA = 1e-20  # avoids 0 / 0 for two empty boxes


def compute_area(boxes: np.ndarray) -> np.ndarray:
    """Return the areas [...] of `boxes` [..., 4], in the square of their unit."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_intersection(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """Return the intersection areas [...] of two arrays of boxes [..., 4]; 0 for disjoint boxes."""
    width = np.minimum(boxes_a[..., 2], boxes_b[..., 2]) - np.maximum(boxes_a[..., 0], boxes_b[..., 0])
    height = np.minimum(boxes_a[..., 3], boxes_b[..., 3]) - np.maximum(boxes_a[..., 1], boxes_b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def compute_iou(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """Return the intersection over union [...] of two arrays of boxes [..., 4]; 0 for empty boxes."""
    intersection = compute_intersection(boxes_a, boxes_b)
    union = compute_area(boxes_a) + compute_area(boxes_b) - intersection
    return intersection / np.maximum(union, _MIN_UNION_AREA)


def compute_union_boxes(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """Return the smallest boxes [..., 4] that enclose both `boxes_a` and `boxes_b` [..., 4]."""
    top_left = np.minimum(boxes_a[..., :2], boxes_b[..., :2])
    bottom_right = np.maximum(boxes_a[..., 2:], boxes_b[..., 2:])
    return np.concatenate([top_left, bottom_right], axis=-1)


def flip_boxes(boxes: np.ndarray) -> np.ndarray:
    """Flip `boxes` [..., 4] horizontally. Coordinates must be normalized to [0, 1]."""
    left, top, right, bottom = np.moveaxis(boxes, -1, 0)
    return np.stack([1 - right, top, 1 - left, bottom], axis=-1)

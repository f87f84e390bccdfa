import numpy as np
import pytest

from sgtool.structures.boxes import compute_intersection, compute_iou, compute_union_boxes, flip_boxes

BOXES = np.array([[0, 0, 4, 2], [2, 1, 6, 4], [5, 5, 5, 5]], float)


def test_pairwise_intersection_and_iou():
    assert compute_intersection(BOXES[:, None], BOXES).tolist() == [[8, 2, 0], [2, 12, 0], [0, 0, 0]]
    expected = np.array([[1, 2 / 18, 0], [2 / 18, 1, 0], [0, 0, 0]])
    assert compute_iou(BOXES[:, None], BOXES) == pytest.approx(expected)


def test_union_box_encloses_both():
    assert compute_union_boxes(BOXES[0], BOXES[1:]).tolist() == [[0, 0, 6, 4], [0, 0, 5, 5]]


def test_flip_mirrors_only_the_x_axis():
    assert flip_boxes(np.array([[0, 0.25, 0.25, 0.5]])).tolist() == [[0.75, 0.25, 1, 0.5]]

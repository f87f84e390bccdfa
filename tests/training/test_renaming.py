import numpy as np
import pytest

from sgtool.training.data import Example
from sgtool.training.detections import ImageDetections
from sgtool.training.renaming import find_source_labels

TABLE, PLATE = 0, 1


def find_source(*images):
    """Each image has one annotated unit box, and detections given as (label, IoU with it, score)."""
    box, no_rows = np.array([[0, 0, 1, 1]], np.float32), np.zeros((0, 3), int)
    examples = [Example(None, 0, box, np.array([0]), no_rows, no_rows[:, :2])] * len(images)
    detections = [
        ImageDetections(np.array([[0, 0, iou, 1] for iou in ious]).reshape(-1, 4), labels.astype(int), scores)
        for labels, ious, scores in (np.array(image).reshape(-1, 3).T for image in images)
    ]
    return find_source_labels(examples, detections, np.array([True])).get(0)


def test_source_is_the_best_fitting_detection_and_not_the_most_confident():
    assert find_source([(TABLE, 0.57, 0.97), (PLATE, 0.9, 0.88)]) == PLATE


def test_source_survives_images_in_which_the_object_is_missed():
    assert find_source([(PLATE, 0.8, 0.9)], [(PLATE, 0.45, 0.35)], [(PLATE, 0.85, 0.9)], [], []) == PLATE


@pytest.mark.parametrize(
    "images",
    [
        [[(TABLE, 0.5, 0.95)]] * 4,
        [[(PLATE, 0.9, 0.35)]] * 4,
        [[(PLATE, 0.9, 0.9)], [], [], []],
        [[(PLATE, 0.9, 0.9)], [(TABLE, 0.9, 0.9)]] * 2,
    ],
    ids=["background", "low scores", "rare", "inconsistent"],
)
def test_unreliable_detections_give_no_source(images):
    assert find_source(*images) is None

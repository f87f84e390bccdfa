"""The bundled weights score what the model card says."""

import re
from functools import cache

import pytest

import sgtool
from sgtool.models.checkpoint import BUNDLED_MODELS
from sgtool.utils.files import get_bundled_model_directory

RESULT_ROW = re.compile(r"^\| `(\w+)`, ([\w' ]+), k=(\d+) \| (z?R)@(\d+) \| ([\d.]+) \|", re.M)
CARD_RESULTS = RESULT_ROW.findall((get_bundled_model_directory("vrd") / "README.md").read_text())


@cache
def evaluate_vrd(data, task, source):
    options = {
        "all test images": {},
        "Lu's boxes": {"boxes": data / "vrd-reference" / "lu2016-boxes.jsonl"},
        "30 test photos": {"only_with_images": True},
    }
    return sgtool.evaluate(data / "vrd", task=task, per_pair=[1, 70], top=[10, 50, 100], **options[source])


def test_model_card_has_results_and_weights_are_small():
    assert len(CARD_RESULTS) >= 8
    sizes = [
        (get_bundled_model_directory(name) / "model.safetensors").stat().st_size for name in BUNDLED_MODELS
    ]
    assert sizes[1] < 10**7 and sum(sizes) < 25 * 10**6


@pytest.mark.parametrize(("task", "source", "k", "metric", "top", "expected"), CARD_RESULTS)
def test_measured_recall_matches_the_model_card(data, task, source, k, metric, top, expected):
    (result,) = (
        r for r in evaluate_vrd(data, task, source).results if (r.per_pair, r.top) == (int(k), int(top))
    )
    measured = 100 * (result.recall if metric == "R" else result.zero_shot).value
    # One relation of the 30 images is 0.3 points, and another CPU or library version moves a few.
    assert measured == pytest.approx(float(expected), abs=1.6 if "photos" in source else 0.1)

"""`Evaluator`, `recall` and `image_hits` on graphs in memory."""

import pickle
import random
from functools import partial
from itertools import batched

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from sgtool import Evaluator, SceneObject, SgtoolError, bootstrap_interval, evaluate, image_hits, recall
from tests.evaluation.graphs import OBJECTS, RIDE, WEAR, make_graph
from tests.evaluation.test_matcher import generate_dataset

GROUND_TRUTH = [make_graph(None, RIDE, WEAR, (1, "wear", 2)), make_graph(None, WEAR)]
PREDICTIONS = [make_graph(None, RIDE, (1, "wear", 2)), make_graph(None, objects=OBJECTS[:1])]


def test_computes_recall_mean_recall_and_zero_shot_recall():
    evaluator = Evaluator(top=50, seen=[("Man", "ride", "horse")])
    evaluator.update(PREDICTIONS, GROUND_TRUTH)
    metrics = evaluator.compute()
    assert metrics.to_dict() == pytest.approx({"R@50": 1 / 2, "mR@50": 5 / 8, "F@50": 5 / 9, "zR@50": 1 / 3})
    assert metrics.object_recall["sgdet"].value == 4 / 6


def test_keys_name_task_and_limit_if_there_are_several():
    evaluator = Evaluator(["predcls", "sgdet"], top=20, per_pair=[1, None])
    evaluator.update(PREDICTIONS, GROUND_TRUTH)
    keys = [key for key in evaluator.compute().to_dict() if "/R@" in key]
    assert keys == ["predcls/k=1/R@20", "predcls/k=all/R@20", "sgdet/k=1/R@20", "sgdet/k=all/R@20"]


def test_vg_mean_recall_counts_declared_predicates_but_not_predicted_ones():
    evaluator = Evaluator(protocol="vg", predicates=["feed"], seen=[("man", "lead", "horse")])
    evaluator.update(make_graph(None, RIDE, (1, "kick", 0)), make_graph(None, RIDE))
    assert evaluator.compute().to_dict()["mR@20"] == pytest.approx(1 / 3)


def test_compute_keeps_state_and_reset_clears_it():
    evaluator = Evaluator()
    evaluator.update(PREDICTIONS[0], GROUND_TRUTH[0])
    assert evaluator.compute().to_dict()["R@50"] == 2 / 3
    evaluator = pickle.loads(pickle.dumps(evaluator))  # as a training framework does with its module
    evaluator.update(PREDICTIONS[1], GROUND_TRUTH[1])
    assert evaluator.compute().to_dict()["R@50"] == 2 / 4
    evaluator.reset()
    with pytest.raises(SgtoolError, match="without ground-truth relations"):
        evaluator.compute()
    evaluator.update(GROUND_TRUTH, GROUND_TRUTH)
    assert evaluator.compute().to_dict()["R@50"] == 1


@pytest.mark.parametrize("protocol", ["vrd", "vg", "oi"])
def test_shuffled_batches_equal_evaluate(protocol, monkeypatch):
    ground_truth, predictions = generate_dataset(3)
    for graph in predictions:  # equal scores make the order of the images matter
        graph.relations = [replace(relation, score=round(relation.score, 1)) for relation in graph.relations]
    options = {"task": "sgdet", "protocol": protocol, "per_pair": 2, "top": [5, 50]}
    expected = evaluate(ground_truth, predictions=predictions, **options).results

    monkeypatch.setattr("sgtool.evaluation.matcher._IOU_BATCH_SIZE", 40)
    evaluator = Evaluator(**options, predicates="pqr")
    for indices in batched(random.Random(0).sample(range(8), 8), 3):
        evaluator.update([predictions[i] for i in indices], [ground_truth[i] for i in indices], indices)
    assert evaluator.compute().results == expected


@pytest.mark.parametrize("convert", [np.array, partial(torch.tensor, requires_grad=True)])
def test_accepts_numpy_and_torch_values(convert):
    objects = [
        replace(scene_object, box=convert(list(map(float, scene_object.box)))) for scene_object in OBJECTS
    ]
    relations = [
        (np.int64(0), name, np.int64(1), convert(score)) for name, score in (("on", 0.2), ("ride", 0.7))
    ]
    assert recall([make_graph(None, *relations, objects=objects)], [make_graph(None, RIDE)], top=1) == 1


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        (PREDICTIONS[:1], "predictions has 1 items and ground_truth has 2"),
        ([PREDICTIONS[0], {"boxes": []}], "predictions contains a dict"),
        ([PREDICTIONS[0], make_graph("b.jpg", (*RIDE, float("nan")))], "'b.jpg' has a score of NaN"),
        ([PREDICTIONS[0], make_graph(None, objects=[SceneObject("man")])], "has no box"),
    ],
)
def test_invalid_batch_is_refused_and_adds_nothing(predictions, message):
    evaluator = Evaluator()
    with pytest.raises(SgtoolError, match=message):
        evaluator.update(predictions, GROUND_TRUTH)
    assert evaluator.count_hits()[1].size == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "`top=0`"),
        ({"top": "50"}, "`top='50'`"),
        ({"per_pair": [1, -1]}, "`per_pair=-1`"),
        ({"iou": 50}, "`iou=50`"),
        ({"task": []}, "at least one task"),
        ({"seen": ["man ride horse"]}, "is not a triplet"),
        ({"seen": [], "zero_shot": []}, "pass only one"),
    ],
)
def test_invalid_argument_is_named(options, message):
    with pytest.raises(SgtoolError, match=message):
        Evaluator(**options)


def test_interval_has_binomial_width_and_paired_differences_cancel():
    ground_truth = [make_graph(f"{index}.jpg", RIDE) for index in range(400)]
    predictions = [
        graph if index % 2 else make_graph(graph.image) for index, graph in enumerate(ground_truth)
    ]
    hits, totals = image_hits(predictions, ground_truth)
    assert recall(predictions, ground_truth) == 0.5
    assert bootstrap_interval(hits, totals) == pytest.approx((0.451, 0.549), abs=0.008)
    assert bootstrap_interval(hits - hits, totals) == (0, 0)
    assert recall(predictions, ground_truth, seen={("Man", "ride", "horse")}) == 0

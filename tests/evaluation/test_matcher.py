"""The matcher against two independent implementations: a naive one in this file, and sgbench."""

import random
from collections import Counter
from statistics import mean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from sgtool import Relation, SceneGraph, SceneObject, evaluate, image_hits, recall
from sgtool.evaluation import bootstrap


def compute_iou(a, b):
    intersection = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return intersection / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - intersection)


def list_triplets_with_boxes(graph, relations, task):
    entries = []
    for relation in relations:
        subject, target = graph.objects[relation.subject], graph.objects[relation.object]
        union = (*map(min, subject.box[:2], target.box[:2]), *map(max, subject.box[2:], target.box[2:]))
        boxes = [union] if task == "phrase" else [subject.box, target.box]
        entries.append(((subject.label, relation.predicate, target.label), boxes))
    return entries


def compute_candidate_ious(triplet, boxes, true_entries):
    return {
        index: min(map(compute_iou, boxes, true_boxes))
        for index, (true_triplet, true_boxes) in enumerate(true_entries)
        if true_triplet == triplet
    }


def rank_naively(prediction, per_pair):
    ranking, predicates_by_pair = [], {}
    for relation in sorted(prediction.relations, key=lambda relation: -relation.score):
        pair = prediction.objects[relation.subject], prediction.objects[relation.object]
        predicates = predicates_by_pair.get(pair, set()) | {relation.predicate}
        if per_pair is None or len(predicates) <= per_pair:
            predicates_by_pair[pair] = predicates
            ranking.append(relation)
    return ranking


def count_hits_naively(prediction, ground_truth, task, protocol, top, per_pair, iou, seen):
    true_entries = list_triplets_with_boxes(ground_truth, ground_truth.relations, task)
    if protocol != "vg":  # Lu filters the zero-shot relations before matching, Tang after
        true_entries = [entry for entry in true_entries if entry[0] not in seen]
    hits = set()
    for triplet, boxes in list_triplets_with_boxes(
        prediction, rank_naively(prediction, per_pair)[:top], task
    ):
        ious = compute_candidate_ious(triplet, boxes, true_entries)
        free = [index for index, value in ious.items() if value >= iou and index not in hits]
        hits.update([max(free, key=ious.get)] if protocol == "vrd" and free else free)
    counted = {index for index, (triplet, _) in enumerate(true_entries) if triplet not in seen}
    return len(hits & counted), len(counted)


def generate_graph(rng, max_relations):
    """Few labels and similar boxes make ties, duplicates and competing predictions common."""
    boxes = [(rng.randint(0, 2), rng.randint(0, 2), rng.randint(4, 7), rng.randint(4, 7)) for _ in range(4)]
    return SceneGraph(
        objects=[SceneObject(rng.choice("ab"), box) for box in boxes],
        relations=[
            Relation(rng.randrange(4), rng.choice("pqr"), rng.randrange(4), rng.randint(-3, 3))
            for _ in range(rng.randint(0, max_relations))
        ],
    )


def generate_dataset(seed):
    """Return 8 ground-truth graphs and predictions that share one object with them. Scores never tie."""
    rng = random.Random(seed)
    ground_truth, predictions = (
        [replace(generate_graph(rng, size), image=f"{index}.jpg") for index in range(8)] for size in (15, 130)
    )
    for prediction, true_graph in zip(predictions, ground_truth, strict=True):
        prediction.objects[0] = true_graph.objects[0]
        prediction.relations = [replace(relation, score=rng.random()) for relation in prediction.relations]
    return ground_truth, predictions


@pytest.mark.parametrize("protocol", ["vrd", "reldn", "vg"])
@given(
    seed=st.integers(0, 10**6),
    task=st.sampled_from(["sgdet", "phrase"]),
    top=st.sampled_from([1, 5, 15, 100]),
    per_pair=st.sampled_from([1, 2, None]),
    iou=st.sampled_from([0.3, 0.5, 0.75]),
    seen=st.sampled_from([(), (("a", "p", "a"), ("a", "q", "b"), ("b", "r", "b"))]),
)
def test_hits_equal_naive_matcher(protocol, seed, task, top, per_pair, iou, seen):
    rng = random.Random(seed)
    ground_truth, predictions = ([generate_graph(rng, size) for _ in range(8)] for size in (15, 40))
    settings = (task, protocol, top, per_pair)
    expected = [
        count_hits_naively(*pair, *settings, iou, seen)
        for pair in zip(predictions, ground_truth, strict=True)
    ]
    hits, totals = image_hits(predictions, ground_truth, *settings, iou=iou, seen=seen)
    assert list(zip(hits, totals, strict=True)) == expected
    mean_over_images = mean(hit_count / total for hit_count, total in expected if total)
    assert recall(predictions, ground_truth, *settings, iou=iou, seen=seen) == pytest.approx(
        mean_over_images if protocol == "vg" else hits.sum() / totals.sum()
    )


def compute_sgbench_recall(prediction, ground_truth, top, per_predicate):
    sgbench = pytest.importorskip("sgbench")

    def convert_to_arrays(graph):
        return (
            np.array([scene_object.box for scene_object in graph.objects]),
            np.array([int(scene_object.label) for scene_object in graph.objects]),
            np.array(
                [(relation.subject, relation.object, int(relation.predicate)) for relation in graph.relations]
            ),
        )

    boxes, labels, triplets = convert_to_arrays(prediction)
    true_boxes, true_labels, true_triplets = convert_to_arrays(ground_truth)
    matched = sgbench.remap_triplets(
        sgbench.match_instances(true_boxes, true_labels, boxes, labels), triplets
    )
    return sgbench.recall(top, per_predicate, true_triplets, matched, num_predicates=3)


def test_recall_equals_sgbench_for_disjoint_objects_and_distinct_relations():
    rng = random.Random(0)

    def generate_row_graph(image_index, columns, jitter, relation_count):
        boxes = [
            [value + rng.uniform(-jitter, jitter) for value in (200 * column, 0, 200 * column + 100, 80)]
            for column in columns
        ]
        pairs = [(a, b) for a in range(len(boxes)) for b in range(len(boxes)) if a != b]
        return SceneGraph(
            image=f"{image_index}.jpg",
            objects=[
                SceneObject(labels[image_index][column], tuple(box))
                for column, box in zip(columns, boxes, strict=True)
            ],
            relations=[Relation(a, rng.choice("012"), b) for a, b in rng.sample(pairs, relation_count)],
        )

    labels = [rng.choices("01", k=6) for _ in range(60)]
    ground_truth = [generate_row_graph(index, range(6), 0, rng.randint(1, 12)) for index in range(60)]
    predictions = [generate_row_graph(index, rng.choices(range(6), k=12), 25, 120) for index in range(60)]
    pairs = list(zip(predictions, ground_truth, strict=True))
    for result in evaluate(ground_truth, predictions=predictions, protocol="vg", per_pair=1).results:
        overall, by_predicate = (
            [compute_sgbench_recall(*pair, result.top, per_predicate) for pair in pairs]
            for per_predicate in (False, True)
        )
        assert result.recall.value == pytest.approx(np.mean(overall)) and result.recall.hits > 0
        assert result.mean_recall == pytest.approx(np.nanmean(by_predicate, axis=0).mean())


def test_sgbench_assigns_detection_to_only_one_of_two_overlapping_objects():
    objects = [
        SceneObject("0", (0, 0, 10, 10)),
        SceneObject("0", (0, 0, 10, 9)),
        SceneObject("1", (20, 0, 30, 9)),
    ]
    ground_truth = SceneGraph(objects=objects, relations=[Relation(1, "0", 2)])
    prediction = SceneGraph(objects=objects, relations=[Relation(0, "0", 2)])
    assert recall([prediction], [ground_truth], protocol="vg") == 1
    assert compute_sgbench_recall(prediction, ground_truth, 50, False) == 0


def compute_weighted_map_naively(predictions, ground_truth, task):
    true_entries = [list_triplets_with_boxes(graph, graph.relations, task) for graph in ground_truth]
    predicate_counts = Counter(triplet[1] for entries in true_entries for triplet, _ in entries)
    ranking = sorted(
        (
            (relation.score, image_index, *list_triplets_with_boxes(graph, [relation], task)[0])
            for image_index, graph in enumerate(predictions)
            for relation in rank_naively(graph, 2)[:100]
        ),
        reverse=True,
    )
    total = 0
    for predicate, count in predicate_counts.items():
        matched, curve = set(), []
        for _, image_index, triplet, boxes in ranking:
            if triplet[1] == predicate:
                ious = compute_candidate_ious(triplet, boxes, true_entries[image_index])
                if max(ious.values(), default=0) > 0.5:
                    matched.add((image_index, max(ious, key=ious.get)))
                curve.append((len(matched), len(matched) / (len(curve) + 1)))
        precisions = [
            max((precision for hits, precision in curve if hits >= level), default=0)
            for level in range(1, count + 1)
        ]
        total += mean(precisions) * count / predicate_counts.total()
    return total


def find_miss_cause_naively(prediction, ground_truth, true_relation, top):
    def list_overlapping(true_object):
        return [other for other in prediction.objects if compute_iou(true_object.box, other.box) >= 0.5]

    endpoints = ground_truth.objects[true_relation.subject], ground_truth.objects[true_relation.object]
    subjects, targets = (
        [other for other in list_overlapping(endpoint) if other.label == endpoint.label]
        for endpoint in endpoints
    )
    predicates = {
        relation.predicate
        for relation in rank_naively(prediction, 2)[:top]
        if prediction.objects[relation.subject] in subjects and prediction.objects[relation.object] in targets
    }
    if not all(map(list_overlapping, endpoints)):
        return "object not found"
    if not (subjects and targets):
        return "object misnamed"
    if true_relation.predicate in predicates:
        return None
    return "predicate wrong" if predicates else "pair not ranked"


@pytest.mark.parametrize("seed", range(8))
def test_weighted_map_and_miss_causes_equal_naive_computation(seed):
    ground_truth, predictions = generate_dataset(seed)
    top_5, top_50 = evaluate(ground_truth, predictions=predictions, protocol="oi", top=[5, 50]).results
    relation_map, phrase_map = (
        compute_weighted_map_naively(predictions, ground_truth, task) for task in ("sgdet", "phrase")
    )
    score = 0.2 * top_50.recall.value + 0.4 * relation_map + 0.4 * phrase_map
    assert (
        astuple(top_5.weighted_map) == pytest.approx((relation_map, phrase_map, score)) and relation_map > 0
    )

    expected_causes = Counter(
        find_miss_cause_naively(prediction, true_graph, relation, 5)
        for prediction, true_graph in zip(predictions, ground_truth, strict=True)
        for relation in true_graph.relations
    )
    losses = {cause: loss.rows for cause, loss in top_5.lost.items()}
    assert Counter({None: top_5.recall.hits} | losses) == expected_causes


@pytest.mark.parametrize("protocol", ["reldn", "vg"])
def test_paired_intervals_equal_scoring_each_resample(protocol, monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLE_COUNT", 20)
    ground_truth, first = generate_dataset(1)
    second = [replace(graph, relations=graph.relations[::3]) for graph in first]
    options = {"protocol": protocol, "per_pair": 1, "top": 50, "task": "sgdet"}
    (result,) = evaluate(ground_truth, predictions=[first, second[::-1]], **options).others[0].results

    image_indices, differences = [index for index, graph in enumerate(ground_truth) if graph.relations], []
    for counts in bootstrap.iter_resamples(len(image_indices)):
        resampled_truth, *methods = (
            [replace(graphs[index], image=None) for index in np.repeat(image_indices, counts)]
            for graphs in (ground_truth, first, second)
        )
        a, b = (
            evaluate(resampled_truth, predictions=graphs, **options).results[0].get_metrics()
            for graphs in methods
        )
        differences.append([b[metric] - a[metric] for metric in ("R", "mR", "F")])
    intervals = np.array([difference.interval for difference in result.differences.values()])
    assert intervals == pytest.approx(np.percentile(differences, [2.5, 97.5], axis=0).T)
    assert np.ptp(differences, 0).all()

"""Validation of saved predictions, input boxes and functions against the dataset."""

import json

import pytest
from msgspec.structs import replace

from sgtool import SceneObject, SgtoolError, evaluate, load_dataset, recall
from sgtool.datasets.geometry import resize_graph
from tests.evaluation.graphs import (
    MAN,
    OBJECTS,
    RIDE,
    SIZED_GRAPH,
    WEAR,
    get_first_recall,
    make_graph,
    parse_results,
    remove_size,
    shift_boxes,
    transform_boxes,
)


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([make_graph("other.jpg", RIDE)], "it has 'other.jpg', the dataset 'a.jpg'"),
        ([make_graph("a.jpg", (0, "17", 1))], "none of its predicates ('17')"),
        (
            [make_graph("a.jpg", (0, "ride", 0), objects=[SceneObject("3", MAN)])],
            "none of its object labels ('3')",
        ),
        ([make_graph("a.jpg", objects=[SceneObject("man")])], "image 'a.jpg', object 0 ('man') has no box"),
        ([make_graph("x/a.jpg"), make_graph("y/a.png")], "two graphs belong to image 'a.jpg'"),
    ],
)
def test_mismatched_predictions_are_refused(score, predictions, message):
    completed = score([make_graph("a.jpg", RIDE)], predictions, status=1)
    assert message in completed.err and "predicted.jsonl" in completed.err
    assert completed.err.count("\n") == 1 and not completed.out


def test_partly_matching_predictions_are_scored_with_warnings(score):
    ground_truth = [make_graph("a.jpg", RIDE, width=80, height=40)]
    predictions = [
        make_graph("a.jpg", (1, "ride", 0), (0, "riding", 1), width=80, height=40),
        make_graph("z.jpg"),
    ]
    completed = score(ground_truth, predictions, "--json")
    for message in ("can never hit: 'riding'", "ignored: 'z.jpg'", "nothing was hit"):
        assert message in completed.err and message in " ".join(json.loads(completed.out)["warnings"])


def test_pixel_boxes_match_normalized_boxes(score):
    in_pixels = make_graph("a.jpg", RIDE, width=80, height=40)
    normalized = resize_graph(in_pixels, 1, 1)
    for ground_truth, prediction in ((normalized, in_pixels), (in_pixels, normalized)):
        completed = score([ground_truth], [prediction], "--task", "sgdet", "--json", "--iou", 0.99)
        assert parse_results(completed)["sgdet", 1, 50]["recall"]["value"] == 1


@pytest.mark.parametrize(
    ("ground_truth", "prediction", "cause"),
    [
        (SIZED_GRAPH, remove_size(resize_graph(SIZED_GRAPH, 1600, 1200)), "far outside 400 × 300"),
        (SIZED_GRAPH, replace(resize_graph(SIZED_GRAPH, 1, 1), width=400, height=300), "lie in 0..1"),
        (SIZED_GRAPH, replace(SIZED_GRAPH, width=300, height=400), "300 × 400, and 400 × 300 in the dataset"),
        (remove_size(SIZED_GRAPH), resize_graph(SIZED_GRAPH, 1, 1), "the dataset has no size"),
        (resize_graph(SIZED_GRAPH, 1, 1), remove_size(SIZED_GRAPH), "far outside 1 × 1"),
        (replace(SIZED_GRAPH, width=100, height=75), SIZED_GRAPH, "in the dataset, its boxes reach"),
    ],
)
def test_single_graph_that_contradicts_its_size_is_refused(get_error, save, ground_truth, prediction, cause):
    assert cause in get_error(
        save("truth.jsonl", ground_truth), "--predictions", save("predicted.jsonl", prediction)
    )


def test_predictions_are_scaled_to_dataset_size(cli, get_report, save):
    half_size, prediction = resize_graph(SIZED_GRAPH, 200, 150), shift_boxes(SIZED_GRAPH)
    truth_file, prediction_file = save("truth.jsonl", half_size), save("predicted.jsonl", prediction)
    assert get_first_recall(get_report(truth_file, "--predictions", prediction_file)) == 1
    assert recall([prediction], [half_size]) == 1
    assert "correct" in cli("graph", prediction_file, "--truth", truth_file).out


def test_predictions_are_not_scaled_to_estimated_size(cli, get_report, save, tmp_path):
    prediction = replace(shift_boxes(SIZED_GRAPH), width=1000, height=700)
    truth_file, prediction_file = (
        save("truth.jsonl", remove_size(SIZED_GRAPH)),
        save("predicted.jsonl", prediction),
    )
    assert recall([prediction], load_dataset(truth_file).graphs) == 1
    assert "correct" in cli("graph", prediction_file, "--truth", truth_file).out
    for target in ("coco", "vrd"):
        cli("convert", truth_file, "-o", tmp_path / target, "--to", target)
        assert load_dataset(tmp_path / target).estimated_size_indices == {0}
        assert get_first_recall(get_report(tmp_path / target, "--predictions", prediction_file)) == 1


def test_task_is_inferred_from_boxes_and_true_boxes_are_refused_for_sgdet(get_report, get_error, save):
    graphs = [replace(SIZED_GRAPH, image=f"{index}.jpg") for index in range(6)]
    truth_file = save("truth.jsonl", *graphs)

    def infer_tasks(predictions):
        report = get_report(truth_file, "--predictions", save("predicted.jsonl", *predictions))
        return {result["task"] for result in report["results"]}

    assert infer_tasks(graphs) == {"predicate"}
    person, horse = SIZED_GRAPH.objects
    mislabelled = [replace(graph, objects=[person, replace(horse, label="person")]) for graph in graphs]
    assert infer_tasks(resize_graph(graph, 800, 600) for graph in mislabelled) == {"sgcls"}
    assert infer_tasks(map(shift_boxes, graphs)) == {"phrase", "sgdet"}
    assert "--task predicate" in get_error(truth_file, "--predictions", truth_file, "--task", "sgdet")
    assert "are the ground truth's" in get_error(truth_file, "--boxes", truth_file)


def test_predictions_of_another_task_are_refused_or_flagged(score):
    graphs = [make_graph(f"{index}.jpg", RIDE) for index in range(4)]

    def stretch_boxes(pixels):
        return [transform_boxes(graph, lambda box: (*box[:3], box[3] + pixels)) for graph in graphs]

    completed = score(graphs, stretch_boxes(8), "--task", "predicate", status=1)
    assert "score --task sgdet" in completed.err and completed.err.count("\n") == 1 and not completed.out
    assert "--task" not in score(graphs, stretch_boxes(8)[:3], "--task", "predicate").err  # too few boxes
    assert "--task" not in score(graphs, stretch_boxes(0.4), "--task", "predcls").err  # a rounding error
    assert "score --task predicate" in score(graphs, graphs, "--task", "predcls").err
    assert "--task" not in score(graphs, graphs, "--task", "predicate").err
    with_other_pairs = [make_graph(graph.image, RIDE, (1, "ride", 0)) for graph in graphs]
    assert "--task" not in score(graphs, with_other_pairs, "--task", "predcls").err
    assert "score --task predcls" in score(graphs, with_other_pairs, "--task", "sgcls").err


def test_function_receives_only_its_tasks_inputs(save, tmp_path):
    objects = [replace(scene_object, attributes=("tall",)) for scene_object in OBJECTS]
    save("test.jsonl", make_graph("a.jpg", WEAR, RIDE, objects=objects))
    (tmp_path / "a.jpg").touch()
    calls = []

    def predict_ride(inputs, image_file):
        calls.append((inputs, image_file))
        return make_graph(None, (*RIDE, 0.5))

    report = evaluate(tmp_path, model=predict_ride, task=["predicate", "predcls", "sgcls", "sgdet"])
    assert report.method == "predict_ride" and {result.recall.value for result in report.results} == {0.5}
    unlabelled = [replace(scene_object, label="") for scene_object in OBJECTS]
    expected_inputs = [
        make_graph("a.jpg", (0, "", 1), (0, "", 2)),
        *(make_graph("a.jpg", objects=objects) for objects in (OBJECTS, unlabelled, [])),
    ]
    assert calls == [(inputs, tmp_path / "a.jpg") for inputs in expected_inputs]
    with pytest.raises(SgtoolError, match="lambda: returned NoneType"):
        evaluate(tmp_path, model=lambda inputs, image_file: None)

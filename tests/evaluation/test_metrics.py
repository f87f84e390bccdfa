"""The metrics of `sgtool eval`, on graphs that can be scored by hand."""

import json

import pytest
from msgspec.structs import replace

from sgtool import Relation, SceneObject, load_dataset, recall
from tests.datasets.samples import LAYOUTS, OPEN_IMAGES, write_files, write_h5
from tests.evaluation.graphs import (
    HAT,
    OBJECTS,
    RIDE,
    SIZED_GRAPH,
    WEAR,
    get_first_recall,
    make_graph,
    parse_results,
    shift_boxes,
    split_lines,
)


@pytest.mark.parametrize(
    ("protocol", "expected"), [("vrd", 1 / 4), ("reldn", 2 / 4), ("vg", (2 / 3 + 0) / 2)]
)
def test_protocols_differ_in_matching_and_averaging(score, protocol, expected):
    ground_truth = [make_graph("a.jpg", RIDE, RIDE, WEAR), make_graph("b.jpg", RIDE)]
    completed = score(
        ground_truth, [make_graph("a.jpg", RIDE)], "--task", "sgdet", "--protocol", protocol, "--json"
    )
    assert parse_results(completed)["sgdet", 1, 50]["recall"]["value"] == pytest.approx(expected)


def test_per_pair_counts_distinct_predicates_and_applies_before_top(score):
    ground_truth = [make_graph("a.jpg", RIDE, RIDE, (0, "on", 1), WEAR)]
    predictions = [make_graph("a.jpg", (*WEAR, -5), (0, "on", 1, 1), (*RIDE, 2), (0, "Ride", 1, 2))]
    options = ["--task", "predicate", "--per-pair", 1, "--per-pair", 2, "--top", 3, "--json"]
    hits = {
        per_pair: {name: value["hits"] for name, value in result["predicates"].items()}
        for (_, per_pair, _), result in parse_results(score(ground_truth, predictions, *options)).items()
    }
    assert hits == {1: {"ride": 2, "on": 0, "wear": 1}, 2: {"ride": 2, "on": 1, "wear": 0}}


def test_mean_recall_zero_shot_recall_and_object_recall(score):
    ground_truth = [make_graph("a.jpg", RIDE, WEAR, (1, "wear", 2)), make_graph("b.jpg", WEAR)]
    predictions = [make_graph("a.jpg", RIDE, (1, "wear", 2)), make_graph("b.jpg", objects=OBJECTS[:1])]
    completed = score(
        ground_truth, predictions, "--task", "sgdet", "--json", train=[make_graph("t.jpg", (0, "RIDE", 1))]
    )
    result = parse_results(completed)["sgdet", 1, 50]
    assert result["predicates"]["wear"] == {"value": (1 / 2 + 0) / 2, "hits": 1, "total": 3}
    assert result["mean_recall"] == (1 + 1 / 4) / 2
    assert (result["zero_shot"]["hits"], result["zero_shot"]["total"]) == (1, 3)
    assert json.loads(completed.out)["object_recall"]["sgdet"] == {"value": 4 / 6, "hits": 4, "total": 6}


def test_phrase_compares_union_boxes_and_iou_is_configurable(score):
    narrow_man = SceneObject("man", (0, 0, 4, 30))  # IoU 0.4
    ground_truth = [make_graph("a.jpg", RIDE)]
    predictions = [make_graph("a.jpg", RIDE, objects=[narrow_man, *OBJECTS[1:]])]
    strict, lenient = (
        parse_results(score(ground_truth, predictions, "--json", "--iou", iou)) for iou in (0.5, 0.4)
    )
    assert [strict[task, 1, 50]["recall"]["hits"] for task in ("phrase", "sgdet")] == [1, 0]
    assert lenient["sgdet", 1, 50]["recall"]["hits"] == 1


def test_similarity_counts_missing_prediction_as_empty_graph(score):
    ground_truth = [make_graph("a.jpg", RIDE), make_graph("b.jpg", RIDE)]
    completed = score(ground_truth, ground_truth[:1], "--task", "sgdet", "--similarity", "--json")
    assert json.loads(completed.out)["similarity"]["sgdet"] == 0.5


def test_graph_with_1000_objects_is_scored(score):
    objects = [SceneObject(f"class {index % 20}", (index, 0, index + 1, 5)) for index in range(1000)]
    graphs = [make_graph("a.jpg", *((index, "beside", index + 1) for index in range(999)), objects=objects)]
    results = parse_results(
        score(graphs, graphs, "--task", "predcls", "--top", 1000, "--per-pair", 1, "--json")
    )
    assert results["predcls", 1, 1000]["recall"]["hits"] == 999


def test_recall_and_losses_sum_to_one(score):
    relations = [RIDE, RIDE, (1, "carry", 0), WEAR, (0, "near", 3)]
    ground_truth = [make_graph("a.jpg", *relations, objects=[*OBJECTS, SceneObject("dog", (70, 0, 90, 9))])]
    predictions = [make_graph("a.jpg", RIDE, (1, "near", 0), objects=[*OBJECTS[:2], SceneObject("dog", HAT)])]
    options = ["--task", "sgdet", "--task", "predcls", "--per-pair", 1, "--top", 50]
    losses = {
        task: [loss["rows"] for loss in result["lost"].values()]
        for (task, _, _), result in parse_results(
            score(ground_truth, predictions, *options, "--json")
        ).items()
    }
    assert losses == {"sgdet": [1, 1, 1, 1], "predcls": [0, 0, 3, 1]}  # a duplicate needs two predictions
    lines = split_lines(score(ground_truth, predictions, *options).out)
    assert "sgdet 1 50 15.38 50.00 0.00 0.00 20.00 20.00 20.00 20.00" in lines  # F of 20 and 12.5


def test_head_body_and_tail_follow_training_frequencies(score):
    ground_truth = [make_graph("a.jpg", RIDE, WEAR, WEAR, (1, "carry", 0))]
    train = [make_graph("t.jpg", *[(1, "carry", 0)] * 3, RIDE, RIDE)]
    completed = score(ground_truth, [make_graph("a.jpg", RIDE, WEAR)], "--json", train=train)
    assert json.loads(completed.out)["thirds"] == {"head": ["carry"], "body": ["ride"], "tail": ["wear"]}
    assert parse_results(completed)["predicate", 1, 50]["thirds"] == {"head": 0, "body": 1, "tail": 0.5}


def test_objects_with_equal_label_and_box_are_one_object(get_report, save):
    predicates = ("ride", "on", "above")
    ground_truth = replace(SIZED_GRAPH, relations=[Relation(0, predicate, 1) for predicate in predicates])
    relations = [
        Relation(2 * index, name, 2 * index + 1, 1 - index / 10) for index, name in enumerate(predicates)
    ]
    prediction = replace(SIZED_GRAPH, objects=SIZED_GRAPH.objects * 3, relations=relations)
    options = ["--predictions", save("predicted.jsonl", prediction), "--task", "predcls", "--per-pair", 1]
    report = get_report(save("truth.jsonl", ground_truth), *options, "--similarity")
    assert get_first_recall(report) == recall([prediction], [ground_truth], per_pair=1) == 1 / 3
    assert report["similarity"] == {"predcls": 1}


def test_open_images_pools_relations_at_two_predicates_per_pair(get_report, save, tmp_path):
    row = OPEN_IMAGES.splitlines()[1].removesuffix("ride")
    file = write_files(tmp_path, LAYOUTS["open images"])
    file.write_text(f"{OPEN_IMAGES}{row}on\n{row}hold\n8{row[1:]}ride\n")
    report = get_report(
        file, "--predictions", save("predicted.jsonl", shift_boxes(load_dataset(file).graphs[0]))
    )
    assert {(result["per_pair"], result["recall"]["value"]) for result in report["results"]} == {(2, 2 / 4)}


def test_vg_mean_recall_counts_predicates_of_training_split(score):
    train = [make_graph("t.jpg", (0, "feed", 1))]
    completed = score([SIZED_GRAPH], [SIZED_GRAPH], "--protocol", "vg", "--json", train=train)
    assert json.loads(completed.out)["mean_over_predicates"] == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.json", '[["Person", "ride", "horse"], ["horse", "ride", "person"]]'),
        ("list.csv", "person,ride,horse\nhorse,ride,person\n"),
        ("list.csv", "Subject;Object;Predicate\nperson;horse;ride\nhorse;person;ride\n"),
    ],
)
def test_zero_shot_triplets_can_be_listed(cli, get_report, save, tmp_path, name, text):
    save("set/train.jsonl", SIZED_GRAPH)
    save("set/test.jsonl", replace(SIZED_GRAPH, relations=[Relation(*RIDE), Relation(0, "on", 1)]))
    arguments = [tmp_path / "set", "--predictions", save("predicted.jsonl", shift_boxes(SIZED_GRAPH))]
    assert get_report(*arguments)["results"][0]["zero_shot"]["value"] == 0
    assert "absent from the training split" in cli("eval", *arguments).out
    arguments += ["--zero-shot", write_files(tmp_path, {name: text})]
    assert get_report(*arguments)["results"][0]["zero_shot"]["value"] == 1
    assert f"among the 2 of {name}" in cli("eval", *arguments).out


def test_zero_shot_list_takes_tang_class_numbers_and_refuses_malformed_entries(
    get_report, get_error, save, tmp_path
):
    write_h5(tmp_path, [0, 0, 2], [1, 2, 3])
    arguments = [tmp_path, "--predictions", save("predicted.jsonl", *load_dataset(tmp_path).graphs)]
    file = write_files(tmp_path, {"list.json": [[1, 2, 1]]})
    assert get_report(*arguments, "--zero-shot", file)["results"][0]["zero_shot"]["total"] == 1
    for name, content, message in [
        ("list.json", [[1, 1, 2]], "not class numbers"),
        ("list.json", [["horse", "man", "near"]], "in that order"),
        ("list.csv", "horse,near\n", "line 1"),
        ("zeroshot_triplet.pytorch", "PK", "no pickle is read"),
    ]:
        assert message in get_error(*arguments, "--zero-shot", write_files(tmp_path, {name: content}))


def test_baseline_counts_training_split_and_uses_first_methods_objects(score):
    train = [make_graph("t.jpg", RIDE, RIDE, (0, "feed", 1), WEAR)]
    ground_truth = [make_graph("a.jpg", RIDE, (0, "feed", 1), WEAR)]
    predictions = [make_graph("a.jpg", (1, "ride", 0), objects=OBJECTS[:2])]
    options = ["--task", "predcls", "--task", "sgdet", "--per-pair", "1,2", "--top", 4, "--json"]
    (baseline,) = json.loads(score(ground_truth, predictions, "--baseline", *options, train=train).out)[
        "others"
    ]
    hits = {(result["task"], result["per_pair"]): result["recall"]["hits"] for result in baseline["results"]}
    assert hits == {("predcls", 1): 2, ("predcls", 2): 3, ("sgdet", 1): 1, ("sgdet", 2): 2}
    assert "in sgdet, on the objects of predicted" in baseline["scored"]

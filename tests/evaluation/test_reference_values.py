"""The published hit counts of Lu et al.'s predictions on VRD."""

import pytest

from sgtool import Evaluator, evaluate, load_dataset, read_graphs
from sgtool.io.image_resolver import ImageIndex
from tests.evaluation.graphs import parse_results, remove_size, transform_boxes


@pytest.fixture(scope="module")
def detections_file(data):
    return data / "vrd-reference" / "lu2016-relationship.jsonl"


@pytest.fixture(scope="module")
def detections(detections_file):
    return list(read_graphs(detections_file))


@pytest.fixture
def score_lu(cli, data):
    def run_eval(name, *options):
        file = data / "vrd-reference" / f"lu2016-{name}.jsonl"
        options = (*options, "--per-pair", "all", "--top", 50, "--top", 100, "--json")
        return parse_results(cli("eval", data / "vrd", "--predictions", file, *options))

    return run_eval


def test_predicate_hits(score_lu):
    results = score_lu("predicate", "--task", "predicate").values()
    assert [(result["recall"]["hits"], result["zero_shot"]["hits"]) for result in results] == [
        (3722, 151)
    ] * 2
    assert {(result["recall"]["total"], result["zero_shot"]["total"]) for result in results} == {(7638, 1169)}


def test_detection_hits(score_lu):
    hits = {
        (task, top): (result["recall"]["hits"], result["zero_shot"]["hits"])
        for (task, _, top), result in score_lu("relationship").items()
    }
    assert hits == {
        ("sgdet", 50): (1078, 56),
        ("sgdet", 100): (1143, 63),
        ("phrase", 50): (1257, 60),
        ("phrase", 100): (1324, 67),
    }


def test_reldn_hits_and_vg_recall(score_lu):
    reldn = score_lu("relationship", "--task", "sgdet", "--protocol", "reldn")
    assert [result["recall"]["hits"] for result in reldn.values()] == [1106, 1172]
    vg = score_lu("relationship", "--protocol", "vg")
    assert [round(100 * result["recall"]["value"], 2) for result in vg.values()] == [14.27, 14.85]


def test_evaluator_reproduces_detection_hits(data, detections):
    seen = {triplet for graph in load_dataset(data / "vrd", "train").graphs for triplet in graph.triplets()}
    evaluator, index = Evaluator(["sgdet", "phrase"], per_pair=None, seen=seen), ImageIndex(detections)
    for graph in load_dataset(data / "vrd").graphs:
        evaluator.update(index.find_by_name(graph.image) or graph.subgraph([]), graph)
    hits = [(result.recall.hits, result.zero_shot.hits) for result in evaluator.compute().results]
    assert hits == [(1078, 56), (1143, 63), (1257, 60), (1324, 67)]


def test_only_vg_counts_absent_predicates_in_mean_recall(data, detections):
    reldn, vg = (
        evaluate(data / "vrd", predictions=detections, task="sgdet", per_pair=1, top=50, protocol=protocol)
        for protocol in ("reldn", "vg")
    )
    assert (reldn.mean_over_predicates, vg.mean_over_predicates) == (63, 70)
    assert vg.results[0].mean_recall == pytest.approx(reldn.results[0].mean_recall * 63 / 70)


def test_only_with_images_reports_excluded_count(cli, data, detections_file, tmp_path):
    options = ["--predictions", detections_file, "--task", "sgdet", "--save", tmp_path / "saved.jsonl"]
    completed = cli("eval", data / "vrd", *options, "--only-with-images")
    assert "images    30," in completed.out and "970 more without an image file, excluded" in completed.out
    assert len(list(read_graphs(tmp_path / "saved.jsonl"))) == 30


BOX_CONVENTIONS = {
    "short side of about": lambda box, width, height: [value * 600 / min(width, height) for value in box],
    "long side of about": lambda box, width, height: [value * 1024 / max(width, height) for value in box],
    "x and y swapped": lambda box, width, height: [box[1], box[0], box[3], box[2]],
    "about 1 × 1": lambda box, width, height: [
        box[0] / width,
        box[1] / height,
        box[2] / width,
        box[3] / height,
    ],
}


@pytest.mark.parametrize("cause", BOX_CONVENTIONS)
def test_other_box_convention_is_refused_with_cause(get_error, data, detections, save, cause):
    def convert_boxes(graph):
        return transform_boxes(graph, lambda box: BOX_CONVENTIONS[cause](box, graph.width, graph.height))

    file = save("predicted.jsonl", *map(remove_size, map(convert_boxes, detections)))
    annotations = data / "vrd" / "annotations_test.json"
    assert cause in get_error(annotations, "--predictions", file)
    if "short" in cause:
        assert cause in get_error(annotations, "--boxes", file)

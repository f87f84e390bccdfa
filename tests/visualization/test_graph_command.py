"""The filters and the ground-truth marks of `sgtool graph`."""

import re

import pytest

from sgtool import Relation, SceneGraph, SceneObject, image_hits, load_dataset, read_graphs
from sgtool.datasets.geometry import resize_graph
from sgtool.io.image_resolver import ImageIndex
from tests.visualization.samples import create_edgeless_graph, create_riding_graph, read_svg_texts


@pytest.mark.parametrize(
    ("options", "expected_predicates", "expected_labels"),
    [
        (["--top", 1], ["next to"], ["horse", "Person"]),
        (["--top", 1, "--min-score", 0.5], ["ride"], ["person", "horse"]),
        (["--min-score", 0.2], ["next to", "ride"], ["person", "horse", "Person"]),
        (["--predicates", "Next  To, on"], ["next to"], ["horse", "Person"]),
        (["--objects", "person,tree"], [], ["person", "Person", "tree"]),
        (["--involving", "horse", "--min-score", 0.5], ["ride"], ["person", "horse"]),
        (["--min-object-score", 0.5], ["ride"], ["person", "horse", "tree"]),
    ],
)
def test_filter_options(cli, riding_file, tmp_path, options, expected_predicates, expected_labels):
    cli("graph", riding_file, "-o", tmp_path / "out.json", *options)
    (graph,) = read_graphs(tmp_path / "out.json")
    assert [relation.predicate for relation in graph.relations] == expected_predicates
    assert [scene_object.label for scene_object in graph.objects] == expected_labels
    assert set(graph.triplets()) <= set(create_riding_graph().triplets())


def test_misspelled_label_gets_a_suggestion(cli, riding_file):
    assert "did you mean 'horse'" in cli("graph", riding_file, "--involving", "hose").err


def test_image_option_matches_names_path_tails_and_patterns(cli, save_graphs):
    file = save_graphs(*map(create_riding_graph, ["a/one.jpg", "b/one.jpg", "b/two.jpg"]))

    def list_images(*options):
        return re.findall(r"^(\S+):", cli("graph", file, *options).out, re.MULTILINE)

    assert list_images("--image", "ONE") == list_images("--first", 2) == ["a/one.jpg", "b/one.jpg"]
    assert list_images("--image", "./a/one.jpg", "--image", "two.jpg") == ["a/one.jpg", "b/two.jpg"]
    assert list_images("--image", "b/*") == ["b/one.jpg", "b/two.jpg"]
    assert "'three'" in cli("graph", file, "--image", "three", status=1).err


def test_output_never_replaces_the_annotation_file(cli, save_graphs):
    file = save_graphs(create_riding_graph(), name="dataset/test.jsonl")
    assert "also an input" in cli("graph", file.parent, "--top", 1, "-o", file, "--overwrite", status=1).err
    assert list(read_graphs(file)) == [create_riding_graph()]


def test_truth_marks_correct_wrong_and_missed(cli, riding_file, save_graphs, tmp_path):
    objects = [
        SceneObject("person", (22, 12, 60, 70)),
        SceneObject("horse", (80, 40, 175, 90)),
        SceneObject("hat", (30, 10, 45, 20)),
    ]
    relations = [Relation(0, "Ride", 1), Relation(0, "ride", 1), Relation(0, "wear", 2)]
    ground_truth = SceneGraph(image="x/ride.jpg", objects=objects, relations=relations)
    command = ["graph", riding_file, "--truth", save_graphs(ground_truth, name="truth.json")]
    assert cli(*command).out.splitlines()[1:4] == [
        "  person 1  ride     horse  0.70  correct",
        "  Person 2  next to  horse  0.20  wrong",
        "  person 1  wear     hat          missed",
    ]
    assert cli(*command, "--top", 0).out.count("missed") == 2
    assert "missed" not in cli(*command, "--predicates", "ride").out
    cli(*command, "-o", tmp_path / "out.svg")
    expected_texts = {"✓ ride", "✗ next to", "○ wear", "✓ 1 correct", "○ 1 missed"}
    assert expected_texts <= set(read_svg_texts(tmp_path / "out.svg"))
    assert "cannot show" in cli(*command, "-o", tmp_path / "x.jsonl", status=1).err


def test_normalized_boxes_are_rescaled_for_marking(cli, riding_file, save_graphs):
    normalized_file = save_graphs(resize_graph(create_riding_graph(), 1, 1), name="truth.json")
    assert cli("graph", riding_file, "--truth", normalized_file).out.count("correct") == 2
    assert cli("graph", normalized_file, "--truth", riding_file).out.count("correct") == 2


def test_marking_requires_boxes(cli, riding_file, save_graphs):
    objects = [SceneObject("person"), SceneObject("horse")]
    graph = SceneGraph(image="ride.png", objects=objects, relations=[Relation(0, "ride", 1)])
    boxless_file = save_graphs(graph, name="boxless.json")
    assert "has no box" in cli("graph", riding_file, "--truth", boxless_file, status=1).err
    assert "has no box" in cli("graph", boxless_file, "--truth", riding_file, status=1).err


def test_graphs_without_ground_truth_are_reported(cli, riding_file, save_graphs):
    file = save_graphs(create_riding_graph(), create_riding_graph("other.jpg"), name="two.jsonl")
    assert "1 of 2 graphs have no ground truth" in cli("graph", file, "--truth", riding_file).err
    assert "--split" in cli("graph", file, "--image", "other", "--truth", riding_file, status=1).err


def test_marks_agree_with_evaluation(cli, data):
    predictions_file = data / "vrd-reference/lu2016-relationship.jsonl"
    output = cli("graph", predictions_file, "--top", 50, "--truth", data / "vrd").out
    ground_truth = load_dataset(data / "vrd").graphs
    for graph in ground_truth:
        graph.relations = list(dict.fromkeys(graph.relations))  # a repeated annotation is drawn once
    index = ImageIndex(read_graphs(predictions_file))
    predictions = [index.find_by_name(graph.image) or create_edgeless_graph(None) for graph in ground_truth]
    assert output.count(" correct\n") == image_hits(predictions, ground_truth)[0].sum() > 1000

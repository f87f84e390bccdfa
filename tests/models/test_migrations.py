"""Files of earlier releases open whole and keep their predictions. Never regenerate these fixtures."""

from pathlib import Path

import pytest
from msgspec.structs import replace

import sgtool
from sgtool import Relation, SceneGraph, SceneObject
from sgtool.models.checkpoint import Checkpoint, read_checkpoint, read_tensors, write_checkpoint
from sgtool.models.config import FORMAT_VERSION

V1, V2 = (Path(__file__).parents[1] / "fixtures" / name for name in ("v1", "v2"))
SELECTION = {"top": 4, "min_score": 0, "per_pair": 2}


def assert_same_graph(actual, expected, score_tolerance):
    assert actual.triplets() == expected.triplets()
    expected_scores = [relation.score for relation in expected.relations]
    assert [relation.score for relation in actual.relations] == pytest.approx(
        expected_scores, rel=score_tolerance
    )
    for node, expected_node in zip(actual.objects, expected.objects, strict=True):
        assert (node.label, node.attributes) == (expected_node.label, expected_node.attributes)
        assert node.box == pytest.approx(expected_node.box, abs=0.5)


def get_input_boxes(graph):
    return SceneGraph(objects=[replace(node, attributes=()) for node in graph.objects], relations=[])


def test_format_1_graph_file_opens_whole():
    objects = [
        SceneObject("person", (12, 40, 310, 660.5), 0.93),
        SceneObject("horse", (90, 300, 700, 680), 0.88, ("brown",)),
    ]
    relations = [Relation(0, "ride", 1, 0.71)]
    assert list(sgtool.read_graphs(V1 / "graphs.jsonl")) == [
        SceneGraph(image="clip.mp4", time=1.5, width=1024, height=683, objects=objects, relations=relations),
        SceneGraph(objects=[SceneObject("人")], relations=[]),
    ]


def test_format_1_model_keeps_its_predictions(coffee):
    model = sgtool.load_model(V1 / "model", attributes=True)
    (expected,) = sgtool.read_graphs(V1 / "coffee.json")
    graph = model(coffee, get_input_boxes(expected), **SELECTION)
    assert graph.objects == expected.objects
    assert_same_graph(graph, expected, score_tolerance=2e-3)
    assert model(coffee).triplets()[0] == ("cup", "on", "saucer")


@pytest.mark.parametrize("preset", ["drnet", "sfl", "frequency"])
def test_format_1_presets_keep_their_predictions(coffee, preset):
    """`drnet` has a tuned backbone, `sfl` the detector's features, and `frequency` a Faster R-CNN."""
    model, (expected,) = sgtool.load_model(V1 / preset), sgtool.read_graphs(V1 / preset / "coffee.json")
    model.compiled = preset == "drnet"
    boxes = None if preset == "frequency" else SceneGraph(objects=expected.objects, relations=[])
    assert_same_graph(model(coffee, boxes, **SELECTION), expected, score_tolerance=1e-2)


@pytest.mark.parametrize("name", ["wide", "joint"])
def test_format_2_models_keep_their_predictions(coffee, name):
    """`wide` has a trained detection head, fusion and salience; `joint` dual masks and joint labels."""
    model = sgtool.load_model(V2 / name, attributes=True)
    model.compiled = False
    from_pixels, from_boxes = sgtool.read_graphs(V2 / name / "coffee.jsonl")
    assert_same_graph(model(coffee, **SELECTION), from_pixels, score_tolerance=1e-2)
    assert_same_graph(
        model(coffee, get_input_boxes(from_boxes), **SELECTION), from_boxes, score_tolerance=1e-2
    )


@pytest.mark.parametrize("directory", [V1 / "model", V2 / "wide", V2 / "joint"])
def test_migrated_checkpoint_keeps_every_tensor_and_is_saved_in_the_current_format(directory, tmp_path):
    migrated = read_checkpoint(directory)
    assert len(migrated.tensors) == len(read_tensors(directory / "model.safetensors"))
    write_checkpoint(Checkpoint(tmp_path, migrated.config, migrated.tensors))
    assert f'"version": {FORMAT_VERSION}' in (tmp_path / "config.json").read_text()
    assert read_checkpoint(tmp_path).fingerprint == migrated.fingerprint

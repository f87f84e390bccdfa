"""Properties of the models that `train` writes."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import sgtool
from sgtool import Relation, SceneGraph, SceneObject
from tests.graph_output import create_boxes

SHORT_RUN = {"epochs": 1, "min_steps": 0, "width": 16}


def test_config_contains_no_local_directory(coffee, tmp_path):
    graph = create_boxes(("cup", (170, 17, 412, 305)), ("table", (0, 0, 600, 400)))
    graph.relations = [Relation(0, "on", 1)]
    sgtool.write_graphs(graph, data := tmp_path / "private" / "graphs.jsonl")
    (vectors := data.with_name("words.vec")).write_text("cup 1 0\ntable 0 1\non 1 1\n")
    directory = sgtool.train(
        data, data.with_name("run"), settings={**SHORT_RUN, "word_vectors": str(vectors)}
    )
    for config in directory.rglob("config.json"):
        assert "graphs.jsonl" in config.read_text() and "private" not in config.read_text()


def test_flip_preserves_directional_predicates_in_any_language(cli, tmp_path):
    random, graphs = np.random.default_rng(0), []
    for index in range(60):
        x, (predicate, first) = int(random.integers(40)), [("links von", 0), ("rechts von", 1)][index % 2]
        graph = create_boxes(("cup", (x, 40, x + 20, 60)), ("cup", (x + 35, 40, x + 55, 60)))
        graph.image, graph.width, graph.height, graph.relations = (
            f"{index}",
            100,
            100,
            [Relation(first, predicate, 1 - first)],
        )
        graphs.append(graph)
    sgtool.write_graphs(graphs, data := tmp_path / "sides.jsonl")
    sgtool.train(data, tmp_path / "run", settings={**SHORT_RUN, "min_steps": 100, "validation": 0})
    report = sgtool.evaluate(data, model=tmp_path / "run", task="predicate", per_pair=1, top=1)
    assert report.results[0].recall.value == 1


@pytest.fixture
def one_image_dataset(coffee, tmp_path):
    graph = create_boxes(("cup", (170, 17, 412, 305)), ("table", (0, 0, 600, 400)))
    graph.image, graph.relations = "coffee.jpg", [Relation(0, "on", 1)]
    shutil.copy(coffee, tmp_path)
    sgtool.write_graphs(graph, tmp_path / "one.jsonl")
    return tmp_path / "one.jsonl"


@pytest.mark.parametrize(
    ("name", "tensor"), [("default", "detector.per_class.weight"), ("vrd", "detector.feature_weights")]
)
def test_fine_tuning_starts_from_the_detection_head(one_image_dataset, tmp_path, name, tensor):
    directory = sgtool.train(
        one_image_dataset,
        tmp_path / "run",
        model=name,
        settings={"epochs": 1, "head_epochs": 1, "min_steps": 0},
    )
    before, after = (
        sgtool.load_model(name).checkpoint.tensors[tensor],
        load_file(directory / "model.safetensors")[tensor],
    )
    assert 0 < np.linalg.norm(after - before) < 0.1 * np.linalg.norm(before)


@pytest.mark.parametrize("backbone", ["vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"])
def test_transformer_backbones_train(one_image_dataset, tmp_path, monkeypatch, backbone):
    import timm

    create = timm.create_model
    monkeypatch.setattr("sgtool.models.detectors.backbone.download_files", lambda *_: tmp_path)
    monkeypatch.setattr(
        timm, "create_model", lambda name, **options: create(name, **options | {"pretrained": False})
    )
    settings = {
        **SHORT_RUN,
        "backbone": f"timm/{backbone}",
        "backbone_size": 96,
        "tune_backbone": True,
        "adapt_detector": False,
    }
    directory = sgtool.train(one_image_dataset, tmp_path / "run", preset="sfl", settings=settings)
    assert json.loads((directory / "config.json").read_text())["look_size"] in (4 * 192, 4 * 768)


def test_logit_adjustment_favors_the_locally_frequent_rare_predicate(cli, tmp_path):
    """A third of the boxes on a shelf are "stored on" it, and a ninth of all."""
    predicted = [("shelf", "on")] * 2 + [("shelf", "stored on")] + [("floor", "on")] * 6
    graphs = [
        SceneGraph(
            image=f"{index}.png",
            objects=[SceneObject("box", (0, 0, 9, 9)), SceneObject(support, (0, 9, 20, 20))],
            relations=[Relation(0, predicate, 1)],
        )
        for index, (support, predicate) in enumerate(predicted)
    ]
    sgtool.write_graphs(graphs, dataset := tmp_path / "boxes.jsonl")
    for strength, recalls in [(0, (8 / 9, 1 / 2)), (1, (7 / 9, 7 / 8))]:
        changes = (f"logit_adjustment={strength}", "width=16", "epochs=1", "min_steps=60", "blur=0")
        options = [word for change in changes for word in ("--set", change)]
        cli("train", dataset, "-o", tmp_path / "run", "--overwrite", *options)
        scoring = ("--model", tmp_path / "run", "--task", "predicate", "--per-pair", 1, "--json")
        result = json.loads(cli("eval", dataset, *scoring).out)["results"][0]
        assert (result["recall"]["value"], result["mean_recall"]) == pytest.approx(recalls, abs=1e-3)

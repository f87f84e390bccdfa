"""How `sgtool eval` runs a model: first with a fake that has random scores, then with real ones."""

import json
from collections import Counter
from itertools import permutations, product
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

from sgtool import (
    Relation,
    SceneGraph,
    SceneObject,
    SgtoolError,
    evaluate,
    image_hits,
    load_model,
    read_graphs,
)
from sgtool.datasets.geometry import resize_graph
from sgtool.evaluation import model_predictions
from sgtool.inference.predictor import ModelOptions
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.checkpoint import read_checkpoint, write_checkpoint
from sgtool.models.postprocess import PostProcessOptions
from sgtool.models.relation_heads import registry
from sgtool.models.relation_heads.base import RelationHead
from tests.evaluation.graphs import SIZED_GRAPH, get_first_recall, remove_size, shift_boxes
from tests.tiny_model import create_tiny_checkpoint

OBJECTS = [SceneObject("ab"[index % 2], (10 * index, 0, 10 * index + 9, 9)) for index in range(8)]
RELATIONS = [Relation(a, "pqr"[(a + b) % 3], b) for a, b in permutations(range(8), 2)]
GROUND_TRUTH = [SceneGraph(image=f"{index}.jpg", objects=OBJECTS, relations=RELATIONS) for index in range(6)]


class FakeModel:
    """Like a detector's, each of its graphs contains only the objects that its relations need."""

    def __init__(self, checkpoint, options, compiled=True):
        self.checkpoint, self.options, self.compiled, self.requests = checkpoint, options, compiled, []
        self.labels = list(options.objects or ["a", "b"])
        self.predicates = list(options.predicates or ["p", "q", "x"])
        checkpoint.models.append(self)

    def requires_images(self, task):
        return task in ("sgcls", "sgdet")

    def predict_selections(self, requests, selections):
        for request in requests:
            self.requests.append(request)
            yield [self.predict_graph(request, selection) for selection in selections]

    def predict_graph(self, request, selection):
        name, _, input_boxes, *_ = request
        objects = input_boxes.objects if input_boxes else OBJECTS
        candidates = list(product(permutations(range(len(objects)), 2), self.predicates))
        scores = np.random.default_rng(int(name[0])).random(len(candidates))
        relations, pair_counts = [], Counter()
        for index in np.argsort(-scores):
            pair, predicate = candidates[index]
            pair_counts[pair] += 1
            if pair_counts[pair] <= (selection.per_pair or len(self.predicates)):
                relations.append(Relation(pair[0], predicate, pair[1], round(float(scores[index]), 1)))
        return SceneGraph(image=name, objects=objects, relations=relations).filter(top=selection.top)


@pytest.fixture
def fake_models(monkeypatch, save, tmp_path):
    """The list of loaded models. The dataset in `tmp_path` has files for its first two images."""
    models = []
    fine_tuned_config = SimpleNamespace(training={"settings": {"keep_vocabulary": True}})
    checkpoint = SimpleNamespace(config=fine_tuned_config, tensors={}, models=models)
    monkeypatch.setattr(model_predictions, "Model", FakeModel)
    monkeypatch.setattr(
        model_predictions,
        "load_model",
        lambda model, **options: FakeModel(checkpoint, ModelOptions(model, **options)),
    )
    save("test.jsonl", *GROUND_TRUTH)
    for graph in GROUND_TRUTH[:2]:
        (tmp_path / graph.image).touch()
    return models


def test_default_table_reports_omitted_tasks(cli, fake_models, tmp_path):
    completed = cli("eval", tmp_path)
    assert "\npredicate   70  100" in completed.out and "images    6," in completed.out
    assert "Omitted phrase and sgdet: 4 of 6 image files are missing" in completed.out
    assert "pass --only-with-images" in completed.out
    assert "cannot predict 1 of the dataset's 3 predicates: 'r'" in completed.err
    assert "--only-with-images" in cli("eval", tmp_path, "--task", "sgdet", status=1).err


@pytest.mark.parametrize("suffix", ["md", "tex", "csv"])
def test_notes_in_table_files_name_flags(cli, fake_models, tmp_path, suffix):
    cli("eval", tmp_path, "-o", table_file := tmp_path / f"table.{suffix}")
    text = table_file.read_text()
    assert "-only-with-images to score" in text and "=True" not in text


def test_phrase_and_sgdet_share_one_pass_without_ground_truth(get_report, save, fake_models, tmp_path):
    save(
        "test.jsonl", *(replace(graph, relations=RELATIONS[:2]) for graph in GROUND_TRUTH)
    )  # fast to compare
    report = get_report(tmp_path, "--only-with-images", "--similarity")
    assert (report["images"], report["images_without_photos"]) == (2, 4)
    assert list(report["similarity"]) == ["predicate", "phrase", "sgdet"]
    requests = [(task, boxes is None, file.name) for _, file, boxes, task, *_ in fake_models[-1].requests]
    assert requests == [
        (task, task == "sgdet", name) for task in ("predicate", "sgdet") for name in ("0.jpg", "1.jpg")
    ]


@pytest.mark.parametrize("top", [4, 30])
def test_saved_graph_scores_like_each_limits_own_ranking(get_report, fake_models, tmp_path, top):
    options = [tmp_path, "--task", "predcls", "--top", top, "--per-pair", "1,all,2"]
    saved_file = tmp_path / "out" / "saved.jsonl"
    results = get_report(*options, "--save", saved_file)["results"]
    assert get_report(*options, "--predictions", saved_file)["results"] == results
    assert len(results) == 3
    for result in results:
        selection = PostProcessOptions(top, 0, result["per_pair"])
        graphs = [
            fake_models[-1].predict_graph(ImageRequest(graph.image, None, graph), selection)
            for graph in GROUND_TRUTH
        ]
        assert result["recall"]["hits"] == image_hits(graphs, GROUND_TRUTH, top=top)[0].sum() > 0


def test_save_refuses_several_tasks_before_inference(cli, fake_models, tmp_path):
    completed = cli("eval", tmp_path, "--only-with-images", "--save", tmp_path / "saved.jsonl", status=1)
    assert "choose one of predicate, sgdet" in completed.err
    assert not any(model.requests for model in fake_models)


def test_boxes_replace_detector_and_need_no_image_files(get_report, save, fake_models, tmp_path):
    boxes_file = save("out/boxes.json", SceneGraph(image="other/3.png", objects=OBJECTS[:2], relations=[]))
    saved_file = tmp_path / "out" / "saved.jsonl"
    report = get_report(tmp_path, "--boxes", boxes_file, "--save", saved_file)
    assert report["images_without_predictions"] == 5
    assert report["object_recall"]["sgdet"]["hits"] == 2
    assert [(graph.image, graph.objects) for graph in read_graphs(saved_file)] == [("3.jpg", OBJECTS[:2])]


@pytest.mark.parametrize(
    ("options", "expected_vocabulary"),
    [
        ([], (["c"], ["p", "q"])),
        (["--vocabulary", "model"], (["a", "b"], ["p", "q", "x"])),
        (["--model", "fine-tuned"], (["a", "b"], ["p", "q", "x"])),
        (["--model", "fine-tuned", "--vocabulary", "dataset"], (["c"], ["p", "q"])),
    ],
)
def test_only_bundled_models_get_dataset_vocabulary_by_default(
    cli, save, fake_models, tmp_path, options, expected_vocabulary
):
    save(
        "test.jsonl",
        replace(GROUND_TRUTH[0], objects=[replace(scene_object, label="c") for scene_object in OBJECTS]),
    )
    completed = cli("eval", tmp_path, *options)
    assert (fake_models[-1].labels, fake_models[-1].predicates) == expected_vocabulary
    assert ("not trained on 1 of the dataset's labels: 'c'" in completed.err) == (
        "a" in expected_vocabulary[0]
    )


def test_detail_is_passed_to_model_and_reported(get_report, fake_models, tmp_path):
    assert get_report(tmp_path, "--detail", 120)["scored"] == "the default model at detail 120"
    assert fake_models[-1].options.detail == 120


def test_model_without_any_dataset_predicate_is_refused(get_error, save, fake_models, tmp_path):
    save("test.jsonl", replace(GROUND_TRUTH[0], relations=[Relation(0, "z", 1)]))
    assert "predicts none of its predicates" in get_error(tmp_path)


def test_models_are_scored_on_task_of_saved_predictions(cli, fake_models, tmp_path):
    models = ["--model", "a", "--model", "b=runs/c", "--model", "w/o (k=1)=vrd"]
    completed = cli("eval", tmp_path, "--predictions", tmp_path / "test.jsonl", *models, "--json")
    a, b, bundled = json.loads(completed.out)["others"]
    assert (a["method"], b["method"], bundled["method"]) == ("a", "b", "w/o (k=1)")
    assert "b: the model cannot predict" in completed.err
    assert [model.options.model for model in fake_models[:3]] == ["a", "runs/c", "vrd"]
    assert {(result["task"], result["against"]) for result in a["results"]} == {("predicate", "test")}
    assert a["results"] == b["results"] and a["results"][-1]["differences"]["R"]["interval"][1] < 0


def test_one_unknown_label_does_not_change_model_or_predicates(cli, get_report, data):
    options = ["--task", "predcls", "--per-pair", 1]
    known_file, unknown_file = (
        data / "faults" / f"{name}.jsonl" for name in ("known-labels", "one-foreign-label")
    )
    report = get_report(known_file, *options)
    assert get_first_recall(get_report(unknown_file, *options)) == pytest.approx(
        get_first_recall(report), abs=0.01
    )
    assert get_report(known_file, *options, "--model", "vrd")["results"] == report["results"]
    loaded_report = evaluate(known_file, model=load_model("vrd"), task="predcls", per_pair=1)
    assert loaded_report.results[0].recall.value == get_first_recall(report)
    assert "predicates that the dataset has" in str(loaded_report)


def test_detected_boxes_are_scaled_to_dataset_size(get_report, save, tiny_model, coffee):
    graph = load_model(tiny_model)(coffee, min_score=0)
    half_size = resize_graph(graph, graph.width // 2, graph.height // 2)
    full_report, half_report = (
        get_report(save(f"{truth.width}.jsonl", truth), "--task", "sgdet", "--model", tiny_model)
        for truth in (graph, half_size)
    )
    assert get_first_recall(half_report) == get_first_recall(full_report) > 0


def test_trained_model_is_scored_on_relations_that_detect_gives(cli, save, tiny_model, coffee, tmp_path):
    graph = load_model(tiny_model, detail=144)(coffee, top=20, min_score=0, min_object_score=0)
    truth_file = save("truth.jsonl", graph.filter(top=1))  # has only a few of the model's labels
    options = ["--model", tiny_model, "--detail", 144, "--task", "sgdet", "--top", 20, "--per-pair", 1]
    cli("eval", truth_file, *options, "--save", tmp_path / "saved.jsonl")
    assert next(read_graphs(tmp_path / "saved.jsonl")).triplets() == graph.triplets()


class ConstantHead(RelationHead):
    def forward(self, detections, features, pair_indices):
        return detections.boxes.new_zeros(*pair_indices.shape[:2], len(self.config.predicates))


def test_user_relation_head_is_imported_only_on_request(
    cli, get_report, save, tiny_model, coffee, tmp_path, monkeypatch
):
    reference = f"{__name__}:ConstantHead"
    with monkeypatch.context() as patch:
        patch.setattr(registry, "_RELATION_HEADS", {reference: ConstantHead})
        write_checkpoint(create_tiny_checkpoint(tmp_path / "custom", relation_head=reference))
    truth_file = save("truth.jsonl", load_model(tiny_model)(coffee, min_score=0))
    arguments = [truth_file, "--model", tiny_model, "--model", tmp_path / "custom", "--task", "predcls"]
    assert "--relation-head" in cli("eval", *arguments, status=1).err
    assert get_report(*arguments, "--relation-head", reference)["others"][0]["results"][0]["against"]


def test_saved_predcls_graphs_have_no_estimated_size_and_keep_their_task(
    cli, get_report, get_error, save, tmp_path
):
    truth_file = save(
        "truth.jsonl", *(replace(remove_size(SIZED_GRAPH), image=f"{index}.jpg") for index in range(6))
    )
    saved_file = tmp_path / "saved.jsonl"
    cli("eval", truth_file, "--model", "vrd", "--task", "predcls", "--save", saved_file)
    assert next(read_graphs(saved_file)).width is None
    assert {result["task"] for result in get_report(truth_file, "--predictions", saved_file)["results"]} == {
        "predcls"
    }
    assert "--task predcls" in get_error(truth_file, "--predictions", saved_file, "--task", "sgdet")


@pytest.mark.parametrize("option", [{"detector": "default"}, {"device": "cuda:7"}, {"detail": 100}])
def test_loaded_model_refuses_load_options(option):
    with pytest.raises(SgtoolError, match=f"keeps its {next(iter(option))}; pass that to load_model"):
        evaluate([SIZED_GRAPH], model=load_model("vrd", device="cpu"), task="predcls", **option)


def test_report_counts_models_training_images(cli, get_report, save, tmp_path):
    def write_image(name, colour):
        Image.new("RGB", (400, 300), colour).save(tmp_path / name)

    def count_training_images(dataset, model="run"):
        return get_report(dataset, "--model", tmp_path / model, "--task", "predcls")["images_trained_on"]

    train_file = save(
        "train/set.jsonl", replace(SIZED_GRAPH, image="1.jpg"), replace(SIZED_GRAPH, image="2.jpg")
    )
    write_image("train/1.jpg", "red")
    settings = ["--set", "adapt_detector=false"]
    cli("train", train_file, "-o", tmp_path / "run", "--preset", "frequency", *settings)
    table = cli("eval", train_file, "--model", tmp_path / "run", "--task", "predcls").out
    assert "2 among the model's training images" in table

    other_file = save(
        "other/set.jsonl", *(replace(shift_boxes(SIZED_GRAPH), image=f"{index}.jpg") for index in (1, 2, 3))
    )
    write_image("other/1.jpg", "blue")
    assert count_training_images(other_file) == 0
    write_image("other/3.jpg", "red")  # the same image, with another name and annotation
    assert count_training_images(other_file) == 1
    cli("convert", train_file, "-o", tmp_path / "vrd", "--to", "vrd")
    assert count_training_images(tmp_path / "vrd") == 2

    cli("train", other_file, "-o", tmp_path / "tuned", "--model", tmp_path / "run", *settings)
    assert count_training_images(train_file, "tuned") == 2
    assert read_checkpoint(tmp_path / "run").tensors["training.images"].nbytes <= 2 * 16

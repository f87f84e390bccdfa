"""The arguments of `evaluate` and `sgtool eval`: datasets, methods and options."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from sgtool import SgtoolError, evaluate, load_dataset
from tests.datasets.samples import LAYOUTS, write_files, write_h5
from tests.evaluation.graphs import RIDE, SIZED_GRAPH, WEAR, make_graph, parse_results, shift_boxes

GRAPHS = [make_graph("a.jpg", RIDE)]


def test_ground_truth_in_memory_is_scored_and_not_modified():
    ground_truth = [make_graph("a.jpg", RIDE), make_graph("b.jpg", WEAR)]
    for dataset in (ground_truth, iter(ground_truth)):
        assert evaluate(dataset, predictions=GRAPHS).results[0].recall.value == 0.5
    assert evaluate(ground_truth[0], predictions=ground_truth[0]).results[0].recall.value == 1
    assert ground_truth[0] == make_graph("a.jpg", RIDE)
    with pytest.raises(SgtoolError, match="dataset contains a dict"):
        evaluate([{"image": "a.jpg"}], predictions=GRAPHS)


@pytest.mark.parametrize(
    ("truth_names", "predicted_names"), [("ab", [None] * 2), ([None] * 2, "ba"), ([None] * 2,) * 2]
)
def test_unnamed_graphs_in_memory_are_paired_by_position(truth_names, predicted_names):
    ground_truth = list(map(make_graph, truth_names, [RIDE, WEAR]))
    predictions = list(map(make_graph, predicted_names, [RIDE, WEAR]))
    assert evaluate(ground_truth, predictions=iter(predictions)).results[0].recall.value == 1
    for count in (1, 3):
        with pytest.raises(SgtoolError, match=f"has {count} graphs and the dataset has 2"):
            evaluate(ground_truth, predictions=(predictions * 2)[:count])


def test_boxes_in_memory_are_passed_to_function():
    report = evaluate(
        [SIZED_GRAPH],
        model=lambda inputs, image_file: replace(inputs, relations=SIZED_GRAPH.relations),
        boxes=[shift_boxes(replace(SIZED_GRAPH, relations=[]))],
    )
    assert {(result.task, result.recall.value) for result in report.results} == {("phrase", 1), ("sgdet", 1)}


def test_split_with_absent_listed_images_is_refused_with_counts(cli, get_error, save, tmp_path):
    annotations = LAYOUTS["psg"]["psg/psg.json"] | {"test_image_ids": ["3", "4", "5", "6", "7"]}
    file = write_files(tmp_path, {"psg_train_val.json": annotations})
    predictions = save("predicted.jsonl", *load_dataset(file).graphs)
    assert "lacks 3 of the 5 images" in get_error(file, "--predictions", predictions)
    cli("convert", file, "-o", tmp_path / "subset.jsonl")
    cli("eval", tmp_path / "subset.jsonl", "--predictions", predictions)


def test_empty_training_split_counts_as_absent(get_report, save, tmp_path):
    write_h5(tmp_path, [2], [1])
    report = get_report(tmp_path, "--predictions", save("predicted.jsonl", *load_dataset(tmp_path).graphs))
    assert report["left_out"] == {"zero-shot recall": "there is no separate training split"}


@pytest.mark.parametrize(
    ("argument", "name"),
    [
        ("Lu=a.jsonl", "Lu"),
        ("b=a.jsonl", "b=a"),
        ("w/o x=b=a.jsonl", "w/o x"),
        ("Ours (k=1)=a.jsonl", "Ours (k=1)"),
        ("k=1, w/o F=2=b=a.jsonl", "k=1, w/o F=2"),
    ],
)
def test_method_name_and_path_may_contain_equals_signs(
    get_report, save, tmp_path, monkeypatch, argument, name
):
    monkeypatch.chdir(tmp_path)
    save("a.jsonl", *GRAPHS)
    save("b=a.jsonl", *GRAPHS)
    assert get_report("a.jsonl", "--predictions", argument)["method"] == name


@pytest.mark.parametrize(
    ("argument", "path"), [("runs/lr=1.jsonl",) * 2, ("Ours (k=1)=runs/lr=1.jsonl", "runs/lr=1.jsonl")]
)
def test_error_names_the_missing_prediction_file(get_error, save, argument, path):
    assert f" {path}: " in get_error(save("a.jsonl", *GRAPHS), "--predictions", argument)


def test_methods_with_equal_names_are_distinguished_and_tasks_are_not_mixed(score, save):
    other_file = save("b/predicted.jsonl", make_graph("a.jpg", RIDE, (1, "ride", 0)))
    completed = score(GRAPHS, GRAPHS, "--predictions", other_file)
    assert f"{Path('b/predicted.jsonl')}: shares no task" in completed.err and "minus" not in completed.out


def test_limits_may_be_comma_separated(score):
    results = parse_results(
        score(GRAPHS, GRAPHS, "--top", "5, 7", "--top", 9, "--per-pair", "2,ALL", "--json")
    )
    assert list(results) == [("predicate", per_pair, top) for per_pair in (2, None) for top in (5, 7, 9)]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--task", "sgdett"], 1, "did you mean 'sgdet'"),
        (["--protocol", "coco"], 1, "choose from oi, reldn, vg, vrd"),
        (["--split", "val"], 1, "has no split 'val'"),
        (["--iou", 50], 1, "at most 1"),
        (["--model", "m"], 1, "m: "),
        (["--boxes", "b.json"], 1, "omit --boxes"),
        (["--baseline"], 1, "no separate training split"),
        (["--baseline", "--save", "a.jsonl"], 1, "one method's predictions"),
        (["-o", "a.txt"], 1, ".md, .tex, .csv"),
        (["--plot", "a.txt"], 1, ".png, .svg, .pdf"),
        (["--only-with-images"], 1, "no image file was found"),
        (["--vocabulary", "data"], 1, "did you mean 'dataset'"),
        (["--per-pair", "none"], 2, "'all'"),
        (["--top", "50,0"], 2, "'0' is not a positive integer"),
    ],
)
def test_invalid_option_is_refused(score, options, status, message):
    assert message in score(GRAPHS, GRAPHS, *options, status=status).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--boxes", "FILE", "--boxes", "FILE"], "--boxes is given 2 times"),
        (["--predictions", "FILE", "--iou", 0.5, "--iou=0.7"], "--iou is given 2 times"),
        (["--predictions", "FILE", "--device", "cpu"], "--device"),
        (["--predictions", "FILE", "--detail", 200], "--detail"),
        (["--predictions", "FILE", "--vocabulary", "model"], "--vocabulary"),
        (["--boxes", "FILE", "--detector", "default"], "omit --detector"),
        (["--task", "predcls", "--detector", "default"], "--detector is not used in predcls"),
    ],
)
def test_option_without_effect_is_refused(get_error, save, options, message):
    file = save("truth.jsonl", SIZED_GRAPH)
    assert message in get_error(file, *(file if option == "FILE" else option for option in options))


def test_keyword_without_effect_is_refused():
    with pytest.raises(SgtoolError, match="`device` applies only to sgtool's models"):
        evaluate(GRAPHS, model=lambda inputs, image_file: inputs, device="cpu")
    with pytest.raises(TypeError, match="did you mean 'per_pair'"):
        evaluate(GRAPHS, predictions=GRAPHS, per_pairs=1)


def test_outputs_do_not_replace_inputs_or_existing_files(score, tmp_path):
    options = ["--save", tmp_path / "predicted.jsonl", "--overwrite"]
    assert "is also an input" in score(GRAPHS, GRAPHS, *options, status=1).err
    (tmp_path / "old.png").write_text("old")
    assert "already exists" in score(GRAPHS, GRAPHS, "--plot", tmp_path / "old.png", status=1).err


def test_saved_predictions_are_scored_without_heavy_imports(imports_of, save):
    file = save("a.jsonl", *GRAPHS)
    imported = imports_of("eval", file, "--predictions", file)
    assert "numpy" in imported and not imported & {"torch", "onnxruntime", "matplotlib", "scipy", "h5py"}


def test_json_warnings_name_flags(score):
    warnings = json.loads(score(GRAPHS, [make_graph("a.jpg")], "--json").out)["warnings"]
    assert any(warning.endswith("pass them as --boxes") for warning in warnings)

"""The report as text, JSON, Markdown, LaTeX, CSV and a plot."""

import csv
import json
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from sgtool import SceneObject, bootstrap_interval, image_hits, load_dataset
from tests.datasets.samples import LAYOUTS, write_files
from tests.evaluation.graphs import OBJECTS, RIDE, WEAR, make_graph, parse_results, split_lines


def test_text_names_task_protocol_limits_image_counts_and_unit(score):
    graphs = [make_graph("a.jpg", RIDE), make_graph("b.jpg", RIDE), make_graph("c.jpg")]
    lines = split_lines(
        score(graphs, graphs[:1], "--task", "PredCls", "--per-pair", 3, "--top", 7, "--per-predicate").out
    )
    assert {
        "images 3, with 2 ground-truth relations; 1 without relations; 2 without predictions, scored as zero",
        "protocol vrd: one-to-one matching, hits over all relations, IoU >= 0.5",
        "predcls 3 7 50.00 0.0-100.0 50.00",
        "Per cent. k: predicates allowed per pair. K: relations allowed per image.",
        "predcls: given boxes and labels.",
        "Omitted zero-shot recall: there is no separate training split.",
        "50.00 1 2 ride",
    } <= set(lines)


@pytest.fixture
def compare_methods(score, save):
    """Of 40 images, the first method gets every fourth right, and one with an awkward name every second."""
    ground_truth = [make_graph(f"{index}.jpg", RIDE) for index in range(40)]
    first, second = (
        [graph if index % step == 0 else make_graph(graph.image) for index, graph in enumerate(ground_truth)]
        for step in (4, 2)
    )
    (first_hits, totals), (second_hits, _) = image_hits(first, ground_truth), image_hits(second, ground_truth)
    assert bootstrap_interval(second_hits - first_hits, totals) == pytest.approx((0.125, 0.4))
    options = [
        "--predictions",
        save("=a_b&50%.jsonl", *second),
        "--task",
        "predcls",
        "--per-pair",
        1,
        "--top",
        50,
    ]
    return lambda *arguments, **keywords: score(ground_truth, first, *options, *arguments, **keywords)


def test_several_methods_share_one_table(compare_methods):
    expected_line = "predcls 1 50 +25.00 +12.5 to +40.0 +25.00 +12.5 to +40.0 =a_b&50% minus predicted"
    assert expected_line in split_lines(compare_methods().out)
    report = json.loads(compare_methods("--json").out)
    (first,), (second,) = report["results"], report["others"][0]["results"]
    assert (first["recall"]["value"], second["recall"]["value"], second["against"]) == (
        0.25,
        0.5,
        "predicted",
    )
    assert second["differences"]["R"] == {"value": 0.25, "interval": pytest.approx([0.125, 0.4])}


EXPECTED_ROWS = {
    "t.md": {
        r"| predcls | 1 | =a\_b\&50% | 50.0 | 50.0 | 50.0 |",
        "| | | minus predicted | +25.0 | +25.0 | +25.0 |",
    },
    "t.TEX": {
        r"predcls & 1 & =a\_b\&50\% & 50.0 & 50.0 & 50.0 \\",
        r"Task & k & Method & R@50 & mR@50 & F@50 \\",
    },
}


@pytest.mark.parametrize("name", EXPECTED_ROWS)
def test_paper_table_escapes_names_and_has_intervals(compare_methods, tmp_path, name):
    compare_methods("-o", tmp_path / name)
    text = (tmp_path / name).read_text()
    assert EXPECTED_ROWS[name] <= set(split_lines(text)) and "(+12.5, +40.0)" in text
    assert "already exists" in compare_methods("-o", tmp_path / name, status=1).err


def test_csv_has_one_row_per_result_and_no_formulas(compare_methods, tmp_path):
    compare_methods("-o", tmp_path / "t.csv")
    rows = csv.DictReader((tmp_path / "t.csv").read_text("utf-8-sig").splitlines())
    assert [(row["method"], row["R"], row["R difference low"], row["pair not ranked"]) for row in rows] == [
        ("predicted", "25.0", "", "75.0"),
        ("'=a_b&50%", "50.0", "12.5", "50.0"),
    ]


@pytest.mark.parametrize(
    "options", [["-o", "t.csv", "--json"], ["-o", "t.md"], ["-o", "t.tex"], ["--plot", "t.svg"]]
)
def test_no_output_contains_absolute_paths(cli, save, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    graph = make_graph(str(tmp_path / "images" / "a.jpg"), RIDE)
    unmatched = replace(graph, image=str(tmp_path / "images" / "b.jpg"))
    save("set/train.jsonl", graph)
    save("set/test.jsonl", graph)
    zero_shot = write_files(tmp_path, {"triplets.json": [["horse", "ride", "man"]]})
    methods = [f"--predictions={save(f'{run}/p.jsonl', graph, unmatched)}" for run in ("run1", "run2")]
    completed = cli("eval", tmp_path / "set", *methods, "--zero-shot", zero_shot, "--baseline", *options)
    for text in (completed.out, (tmp_path / options[1]).read_text()):
        assert tmp_path.name not in text and "run2/p.jsonl" in text


def test_fewer_predicates_per_pair_than_limit_is_noted(score, tmp_path):
    ground_truth = [make_graph("a.jpg", RIDE, (0, "on", 1), WEAR)]
    completed = score(
        ground_truth,
        [make_graph("a.jpg", RIDE, RIDE, WEAR)],
        "--per-pair",
        "1,2,all",
        "-o",
        tmp_path / "t.md",
    )
    note = "predicted gives at most 1 predicate per pair, fewer than k=2 or k=all allows"
    assert note in completed.out and note in (tmp_path / "t.md").read_text()
    assert "at most" not in score(ground_truth, ground_truth, "--per-pair", "1,2").out


@pytest.mark.parametrize(
    ("task", "object_causes"),
    [("predcls", []), ("sgcls", ["misnamed"]), ("phrase", ["not found", "misnamed"])],
)
def test_caption_names_dataset_and_tables_show_only_possible_causes(score, tmp_path, task, object_causes):
    graphs = [make_graph("a.jpg", RIDE)]
    completed = score(graphs, graphs, "--task", task, "-o", tmp_path / "t.tex")
    latex = (tmp_path / "t.tex").read_text()
    assert "dataset set, split test" in latex and r"IoU $\geq$ 0.5" in latex
    for text in (latex, completed.out):
        causes = [cause for cause in ("not found", "misnamed", "not ranked") if cause in text]
        assert causes == [*object_causes, "not ranked"]


def test_psg_report_states_that_masks_are_unused(cli, save, tmp_path):
    file = write_files(tmp_path, LAYOUTS["psg"])
    predictions = save("predicted.jsonl", *load_dataset(file).graphs)
    assert (
        "masks were not used" in cli("eval", file, "--predictions", predictions, "-o", tmp_path / "t.tex").out
    )
    assert "masks were not used" in (tmp_path / "t.tex").read_text()


def test_plot_adds_iou_curve_and_confusions(score, tmp_path):
    objects, markup = [SceneObject("man", (0, 0, 6.5, 30)), *OBJECTS[1:]], "$\\x$ <b>"
    ground_truth = [make_graph("a.jpg", (0, markup, 1), WEAR, (1, "wear", 2))]
    predictions = [make_graph("a.jpg", (0, markup, 1), (0, markup, 2), objects=objects)]
    completed = score(
        ground_truth, predictions, "--task", "sgdet", "--json", "--plot", tmp_path / "recall.SVG"
    )
    result = parse_results(completed)["sgdet", 1, 50]
    assert list(result["by_iou"].values()) == [1 / 3] * 6 + [0] * 3
    assert result["confusions"] == {markup: {markup: 1}, "wear": {markup: 1}}
    assert all(label in (tmp_path / "recall.SVG").read_text() for label in ("IoU threshold", "confusions"))


def test_json_is_utf_8_under_any_pipe_encoding(save):
    file = save("truth.jsonl", make_graph("a.jpg", (0, "à côté 骑", 1)))
    command = [sys.executable, "-m", "sgtool", "eval", file, "--predictions", file, "--json"]
    completed = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert list(json.loads(completed.stdout.decode())["results"][0]["predicates"]) == ["à côté 骑"]

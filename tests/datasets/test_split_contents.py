"""Reader behaviour that would silently change evaluation scores: splits, background classes and merging."""

import json

import h5py
import pytest

from sgtool import SgtoolError, evaluate, load_dataset, read_graphs
from tests.datasets.samples import COCO, EXPECTED, HORSE_XYWH, LAYOUTS, write_files, write_h5


def test_file_answers_only_to_its_own_split(cli, save, tmp_path):
    file = save("annotations_test.jsonl", EXPECTED)
    for command, split, *options in [
        ("eval", "train", "--predictions", file),
        ("convert", "val", "-o", tmp_path / "out"),
        ("train", "train", "-o", tmp_path / "run"),
    ]:
        completed = cli(command, file, "--split", split, *options, status=1)
        assert f"has no split {split!r}" in completed.err
        assert completed.err.count("\n") == 1 and not completed.out
    cli("eval", file, "--predictions", file, "--split", "test")
    with pytest.raises(SgtoolError, match="was loaded as split 'all'"):
        evaluate(load_dataset(file), predictions=file, split="train")


def test_top_labels_must_be_positive(save):
    with pytest.raises(SgtoolError, match="at least 1"):
        load_dataset(save("a.jsonl", EXPECTED), top_labels=0)


def test_split_rel_takes_precedence_over_split(cli, tmp_path):
    write_h5(tmp_path, [0, 0, 0, 0, 2], range(5))
    with h5py.File(tmp_path / "VG-SGG-with-attri.h5", "a") as h5:
        h5["split_rel"] = [2, 0, 1, 0, 0]
    cli("convert", tmp_path, "-o", tmp_path / "out")
    images = {
        file.stem: [graph.image for graph in read_graphs(file)] for file in (tmp_path / "out").iterdir()
    }
    assert images == {"test": ["0.jpg"], "val": ["2.jpg"], "train": ["4.jpg"]}


@pytest.mark.parametrize(
    ("name", "relations"), [("no_relation", [[1, 0, 0]]), ("no_relation", []), ("keine", [])]
)
def test_class_0_of_rel_json_is_background(cli, save, tmp_path, name, relations):
    rel_json = {"test": {"3": [[0, 1, 1], *relations]}, "rel_categories": [name, "ride"]}
    write_files(tmp_path, {"test.json": COCO, "rel.json": rel_json})
    predictions = save("predicted.jsonl", *load_dataset(tmp_path).graphs)
    report = json.loads(cli("eval", tmp_path, "--predictions", predictions, "--json").out)
    assert (report["rows"], report["mean_over_predicates"], report["results"][0]["mean_recall"]) == (1, 1, 1)


def test_real_predicate_in_class_0_keeps_its_relations(tmp_path):
    write_files(
        tmp_path, {"test.json": COCO, "rel.json": {"test": {"3": [[0, 1, 0]]}, "rel_categories": ["at"]}}
    )
    assert load_dataset(tmp_path).graphs[0].triplets() == [("man", "at", "horse")]


def test_merged_objects_keep_their_attributes(cli, tmp_path):
    objects = [
        {"object_id": object_id, "attributes": [attribute], **HORSE_XYWH}
        for object_id, attribute in ((1, "tall"), (8, "Old"))
    ]
    write_files(
        tmp_path, LAYOUTS["visual genome"] | {"attributes.json": [{"image_id": 7, "attributes": objects}]}
    )
    cli("convert", tmp_path, "-o", tmp_path / "out.jsonl")
    assert next(read_graphs(tmp_path / "out.jsonl")).objects[0].attributes == ("tall", "old")


@pytest.mark.parametrize(
    ("options", "format_name"), [(["t.json"], "coco"), (["t.jsonl"], "jsonl"), (["t", "--to", "VRD"], "vrd")]
)
def test_convert_names_output_format(cli, save, tmp_path, monkeypatch, options, format_name):
    monkeypatch.chdir(tmp_path)
    assert f"written as {format_name}\n" in cli("convert", save("a.jsonl", EXPECTED), "-o", *options).out

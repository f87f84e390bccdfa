"""`sgtool convert`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgtool import Relation, SceneGraph, SceneObject, SgtoolError, convert, load_dataset, read_graphs
from sgtool.io.graph_files import write_graph_file
from tests.datasets.samples import (
    EXPECTED,
    LAYOUTS,
    MAN,
    SIZE,
    write_files,
)


def test_no_output_replaces_the_class_names_or_the_training_split(cli, tmp_path):
    write_files(tmp_path, {"yolo/7.txt": "0 0.5 0.5 0.2 0.1", "names.json": ["man"]})
    for split in "train", "test":
        write_graph_file([EXPECTED], tmp_path / f"{split}.jsonl")
    names, yolo = tmp_path / "names.json", tmp_path / "yolo"
    (table := tmp_path / "names.csv").write_text("0,man")
    for arguments in (
        ["convert", yolo, "--class-names", names, "-o", names],
        ["eval", tmp_path, "--baseline", "--boxes", yolo, "--class-names", table, "-o", table],
        ["eval", tmp_path, "--predictions", tmp_path / "test.jsonl", "--save", tmp_path / "train.jsonl"],
        ["detect", tmp_path, "--boxes", yolo, "--class-names", table, "-o", table],
    ):
        assert "is also an input" in cli(*arguments, "--overwrite", status=1).err


def test_one_vrd_split_does_not_renumber_another(tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    write_graph_file([EXPECTED], source / "train.jsonl")
    other = SceneGraph(image="8.jpg", objects=[SceneObject("cat", MAN)], relations=[Relation(0, "lick", 0)])
    write_graph_file([other], source / "test.jsonl")
    convert(source, out, to="vrd", split="train")
    with pytest.raises(SgtoolError, match=r"annotations_train\.json relies on it"):
        convert(source, out, to="vrd", split="test", overwrite=True)
    assert load_dataset(out, "train").graphs == [EXPECTED]
    convert(source, out, to="vrd", overwrite=True)
    assert load_dataset(out, "train").graphs == [EXPECTED]
    assert load_dataset(out, "test").graphs[0].triplets() == other.triplets()


@pytest.mark.parametrize(
    ("directory", "split", "images", "relations"),
    [
        ("vrd", "train", 4000, 30355),
        ("vcoco", "test", 200, 543),
        ("vg-sample", "test", 885, 7922),
        ("gqa-sample", "all", 10, 458),
        ("formats/visual-genome", "all", 49, 1606),
        ("formats/vg-sgg-h5", "test", 754, 20615),
        ("formats/open-images", "val", 1537, 1418),
    ],
)
def test_real_samples_survive_conversion(cli, data, tmp_path, directory, split, images, relations):
    result = cli("convert", data / directory, "--split", split, "-o", tmp_path / "out.jsonl")
    assert f"images     {images:,}:" in result.out
    before, after = load_dataset(data / directory, split), load_dataset(tmp_path / "out.jsonl")
    assert f"relations  {relations:,} with" in result.out
    assert [(g.objects, g.relations, g.width) for g in after.graphs] == [
        (g.objects, g.relations, g.width) for g in before.graphs
    ]
    assert sum(map(bool, map(after.find_image, after.graphs))) == sum(
        map(bool, map(before.find_image, before.graphs))
    )


def test_vrd_round_trip_equals_the_published_files(cli, data, tmp_path):
    result = cli("convert", data / "vrd", "--split", "test", "--to", "coco", "-o", tmp_path / "coco")
    assert "1,000: 45 without relations, 970 without an image file, 0 of unknown size" in result.out
    cli("convert", tmp_path / "coco", "--to", "vrd", "-o", tmp_path / "vrd")
    for name in ("annotations_test.json", "objects.json", "predicates.json"):
        assert json.loads((tmp_path / "vrd" / name).read_text()) == json.loads(
            (data / "vrd" / name).read_text()
        )


boxes = st.tuples(*[st.integers(0, 40)] * 2, *[st.integers(40, 90)] * 2)


@given(
    st.lists(st.builds(SceneObject, st.sampled_from("aé"), boxes), min_size=1, max_size=4, unique=True),
    st.data(),
)
def test_coco_and_vrd_round_trips(tmp_path_factory, objects, draw):
    directory = tmp_path_factory.getbasetemp() / "round"
    indices = st.integers(0, len(objects) - 1)
    relations = draw.draw(st.lists(st.builds(Relation, indices, st.sampled_from("pq"), indices), max_size=4))
    graph = SceneGraph(image="a.jpg", **SIZE, objects=objects, relations=relations)
    write_graph_file([graph], directory / "test.jsonl")
    for to in ("coco", "vrd"):
        convert(directory / "test.jsonl", directory / to, to=to, overwrite=True)
    assert load_dataset(directory / "coco").graphs == [graph]
    (restored,) = load_dataset(directory / "vrd").graphs
    assert [
        (restored.objects[r.subject], r.predicate, restored.objects[r.object]) for r in restored.relations
    ] == [(objects[r.subject], r.predicate, objects[r.object]) for r in relations]


def test_all_splits_keep_the_training_splits_most_frequent_labels(cli, tmp_path):
    def graph(*labels):
        objects = [SceneObject(label, MAN) for label in labels]
        return SceneGraph(
            objects=objects, relations=[Relation(0, "on", 1), Relation(1, "on", 2), Relation(1, "by", 2)]
        )

    write_graph_file([graph("a", "a", "b")], tmp_path / "set" / "train.jsonl")
    write_graph_file([graph("b", "A", "a", "b", "b")], tmp_path / "set" / "test.jsonl")
    result = cli(
        "convert", tmp_path / "set", "-o", tmp_path / "cut", "--top-labels", 1, "--top-predicates", 1
    )
    (filtered,) = read_graphs(tmp_path / "cut" / "test.jsonl")
    assert (filtered.triplets(), filtered.width) == ([("A", "on", "a")], None)
    assert "skipped    objects with a rarer label: 3" in result.out


def test_convert_counts_what_a_format_cannot_store(cli, tmp_path):
    objects = [*EXPECTED.objects, SceneObject("hat", MAN, 0.5, ("red",))]
    write_graph_file(
        [SceneGraph(image="a.jpg", objects=objects, relations=EXPECTED.relations)], tmp_path / "a.json"
    )
    result = cli("convert", tmp_path / "a.json", "-o", tmp_path / "vrd", "--to", "vrd")
    for line in ("objects in no relation: 1", "attributes: 1", "scores: 1", "1 of unknown size"):
        assert line in result.out


def test_convert_refuses_invalid_paths_and_formats(cli, tmp_path):
    file = write_files(tmp_path, LAYOUTS["jsonl"])
    cli("convert", file, "-o", tmp_path / "out")
    for arguments, message in [
        ([file, "-o", tmp_path / "out"], "already exists"),
        ([tmp_path, "-o", file, "--overwrite"], "is also an input"),
        ([file, "-o", tmp_path / "a.csv"], "wrong suffix"),
        ([file, "-o", tmp_path / "b", "--to", "yolo"], "choose from coco, jsonl, label-studio, vrd"),
        ([tmp_path / "images", "-o", tmp_path / "b"], "none of the known layouts"),
        ([tmp_path / "absent", "-o", tmp_path / "b"], "does not exist"),
    ]:
        assert message in cli("convert", *arguments, status=1).err


def test_no_split_is_written_if_a_later_one_is_refused(tmp_path):
    write_graph_file([EXPECTED], tmp_path / "set" / "test.jsonl")
    unit_graph = SceneGraph(image="a.jpg", width=1, height=1, objects=[], relations=[])
    write_graph_file([unit_graph], tmp_path / "set" / "train.jsonl")
    with pytest.raises(SgtoolError, match="VRD requires pixels"):
        convert(tmp_path / "set", tmp_path / "out", to="vrd")
    assert not (tmp_path / "out").exists()

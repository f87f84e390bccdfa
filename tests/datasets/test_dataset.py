"""Loading a split, in every format."""

import pytest

from sgtool import SgtoolError, load_dataset, read_graphs
from sgtool.datasets.dataset import resolve_dataset
from sgtool.datasets.input_boxes import read_boxes
from sgtool.io.graph_files import write_graph_file
from tests.datasets.samples import BOX_ONLY_LAYOUTS, EXPECTED, GRAPH, LAYOUTS, get_rounded_boxes, write_files


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_graph(tmp_path, layout):
    file = write_files(
        tmp_path, LAYOUTS[layout] | {"notes.txt": "stray", "._test.jsonl": "stray", "x.json": "{"}
    )
    file.write_text(f"\ufeff{file.read_text()}\n\n", newline="\r\n")
    with pytest.raises(SgtoolError, match="split 'train'"):
        load_dataset(file, "train")
    single_split = "test" if layout == "psg" else "all"  # PSG's one file holds both splits
    for dataset in (load_dataset(tmp_path), load_dataset(file), load_dataset(file, single_split)):
        assert dataset.graphs == [EXPECTED]
        assert dataset.find_image(dataset.graphs[0]).name == "7.jpg"
        assert sorted(dataset.labels) == ["horse", "man"] and "__background__" not in dataset.predicates


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kept_fraction", [0, 0.8])
def test_empty_and_truncated_files_get_one_error_line(cli, tmp_path, layout, kept_fraction):
    file = write_files(tmp_path, LAYOUTS[layout])
    file.write_text(file.read_text()[: int(kept_fraction * file.stat().st_size)])
    for path in (tmp_path, file):
        result = cli("convert", path, "-o", tmp_path / "out", status=1)
        assert file.name in result.err and result.err.count("\n") == 1


@pytest.mark.parametrize(
    ("layout", "old", "new", "message"),
    [
        ("vrd", "[20, 89, 10, 49]", "[89, 20, 10, 49]", "image '7.jpg', object 0 ('man'): box"),
        ("open images", "0.05,0.25", "0.25,0.05", "image '7.jpg', object 0 ('man'): box"),
        ("jsonl", "[10, 20, 50, 90]", "[10, 20, 5, 90]", "image '7.jpg', object 0 ('man'): box"),
        ("vrd", '"predicate": 0', '"predicate": -1', "image '7.jpg': predicate -1 is not defined"),
        ("vrd", '"predicate": 0', '"predicate": "on"', "image '7.jpg': Expected `int`, got `str`"),
        ("rel_annotations", '"subject_id": 90', '"subject_id": 1', "rel_annotations[0] joins 1 and 0"),
        ("rel_annotations", '"id": 90', '"id": 0', "two annotations have id 0"),
        ("gqa", '"object": "4"', '"object": "5"', "image '7.jpg': object '5' is not defined"),
        ("visual genome", '"predicate"', '"verb"', "record 1: Object missing required field `predicate`"),
        ("psg", '"bbox_mode": 0', '"bbox_mode": 1', "image '7.jpg': a bbox_mode is not 0"),
        ("psg", "[0, 1, 0]", "[0, 2, 0]", "joins objects 0 and 2"),
        ("open images", "0.25", "50", "line 2: box"),
        ("open images", "/m/2", "/m/9", "line 2: /m/9 has no name"),
    ],
)
def test_a_malformed_record_is_named(cli, tmp_path, layout, old, new, message):
    file = write_files(tmp_path, LAYOUTS[layout])
    file.write_text(file.read_text().replace(old, new))
    result = cli("convert", tmp_path, "-o", tmp_path / "out.jsonl", status=1)
    assert file.name in result.err and message in result.err
    assert not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize("layout", BOX_ONLY_LAYOUTS)
def test_box_only_layouts_give_the_same_boxes(cli, tmp_path, layout):
    file = write_files(
        tmp_path / "set", BOX_ONLY_LAYOUTS[layout] | {"README.roboflow.txt": "Stray", "train.txt": "7.jpg"}
    )
    file.write_text(f"\ufeff{file.read_text()}\n\n", newline="\r\n")
    for path in tmp_path / "set", file, file.parent:
        cli("convert", path, "-o", tmp_path / "out.jsonl", "--overwrite")
        (converted,), (input_graph,) = read_graphs(tmp_path / "out.jsonl"), read_boxes(path)
        assert get_rounded_boxes(converted) == get_rounded_boxes(input_graph) == get_rounded_boxes(EXPECTED)
        assert (tmp_path / converted.image).samefile(input_graph.image)


@pytest.mark.parametrize("layout", [name for name, files in LAYOUTS.items() if ".json" in next(iter(files))])
@pytest.mark.parametrize("reverse", [False, True])
def test_key_order_does_not_matter(tmp_path, layout, reverse):
    def reorder(value):
        if isinstance(value, list):
            return list(map(reorder, value))
        if isinstance(value, dict):
            return {key: reorder(value[key]) for key in sorted(value, reverse=reverse)}
        return value

    file = write_files(tmp_path, {name: reorder(content) for name, content in LAYOUTS[layout].items()})
    for (graph,) in load_dataset(file), read_boxes(file):
        assert graph.triplets() == EXPECTED.triplets()


@pytest.mark.parametrize(
    ("layout", "old", "new"),
    [
        ("rel.json", "[10, 20, 40, 70]", "[50, 90, -40, -70]"),
        ("gqa", '"x": 10, "y": 20, "w": 40', '"x": 50, "y": 20, "w": -40'),
        ("visual genome", '"y": 0, "w": 100, "h": 50', '"y": 50, "w": 100, "h": -50'),
    ],
)
def test_negative_size_gives_the_same_box(tmp_path, layout, old, new):
    file = write_files(tmp_path, LAYOUTS[layout])
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    assert load_dataset(tmp_path).graphs == [EXPECTED]


def test_dataset_has_a_length_and_an_index(tmp_path):
    write_graph_file([EXPECTED, GRAPH], tmp_path / "test.jsonl")
    dataset = load_dataset(tmp_path)
    assert (len(dataset), dataset[0], dataset[-1].image, dataset[:1]) == (
        2,
        EXPECTED,
        GRAPH.image,
        [EXPECTED],
    )
    assert list(dataset) == dataset.graphs
    with pytest.raises(IndexError):
        dataset[2]


def test_graphs_in_memory_become_a_dataset_without_being_modified():
    dataset = resolve_dataset(iter([GRAPH, EXPECTED]), None)
    assert (dataset.labels, dataset[0].width, GRAPH.width) == (["horse", "man"], 3, None)
    assert dataset.get_source_graphs() == [GRAPH, EXPECTED]
    with pytest.raises(SgtoolError, match="consists of SceneGraph objects"):
        resolve_dataset(["a.jpg"], None)


def test_val_and_valid_splits_stay_distinct(tmp_path):
    write_graph_file([EXPECTED], tmp_path / "val.jsonl")
    write_graph_file([GRAPH], tmp_path / "valid.jsonl")
    assert [load_dataset(tmp_path, split)[0].image for split in ("val", "valid")] == ["7.jpg", "é.jpg"]

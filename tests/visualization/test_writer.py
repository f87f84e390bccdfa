"""Format dispatch, `{name}` patterns and the protection of existing files."""

import numpy as np
import pytest

from sgtool import Relation, SceneGraph, SceneObject, read_graphs, write_graphs
from sgtool.visualization.diagram import MAX_OBJECTS
from sgtool.visualization.output_paths import MAX_PICTURE_GRAPHS
from tests.visualization.samples import create_edgeless_graph, create_riding_graph


def test_pattern_gives_each_graph_a_distinct_file(cli, save_graphs, tmp_path):
    file = save_graphs(*map(create_riding_graph, ["a/x.jpg", "b/X.jpg", "x-2.jpg", None]))
    pattern = tmp_path / "each/{name}.json"
    cli("graph", file, "-o", pattern)
    images = {path.stem: next(read_graphs(path)).image for path in pattern.parent.iterdir()}
    assert images == {"x": "a/x.jpg", "X-2": "b/X.jpg", "x-2-2": "x-2.jpg", "graph": None}
    (pattern.parent / "x.json").unlink()
    assert "--overwrite" in cli("graph", file, "-o", pattern, status=1).err
    assert not (pattern.parent / "x.json").exists()
    cli("graph", file, "-o", pattern, "--overwrite")


@pytest.mark.parametrize("name", ["ride.png", "{name}.png", "ride.jsonl", "{name}.jsonl"])
def test_output_never_replaces_an_input(cli, riding_file, tmp_path, name):
    file = riding_file.rename(tmp_path / "ride.jsonl")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "is also an input" in cli("graph", file, "-o", tmp_path / name, "--overwrite", status=1).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


@pytest.mark.parametrize(
    ("graphs", "name", "hint"),
    [
        ([create_riding_graph()], "out.docx", ".png"),
        ([create_riding_graph()] * 2, "out.json", ".jsonl"),
        ([create_riding_graph()] * (MAX_PICTURE_GRAPHS + 1), "out.png", "{name}.png"),
        ([create_edgeless_graph(None, *["x"] * (MAX_OBJECTS + 1))], "out.html", "--top"),
    ],
)
def test_error_is_one_line_and_leaves_no_file(cli, save_graphs, tmp_path, graphs, name, hint):
    file = save_graphs(*graphs)
    (line,) = cli("graph", file, "-o", tmp_path / name, status=1).err.splitlines()
    assert hint in line
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("suffix", ["json", "jsonl", "csv", "graphml", "nodelink.json", "html", "svg", "dot"])
def test_numpy_numbers_are_written_like_builtins(tmp_path, suffix):
    def serialize(float_type, int_type, box_type):
        objects = [
            SceneObject("cup", box_type([1.0, 2.0, 30.0, 40.0]), float_type(0.5)),
            SceneObject("table"),
        ]
        relations = [Relation(int_type(0), "on", int_type(1), float_type(0.25))]
        graph = SceneGraph(width=int_type(60), height=int_type(40), objects=objects, relations=relations)
        write_graphs(graph, tmp_path / f"out.{suffix}")
        return (tmp_path / f"out.{suffix}").read_bytes()

    expected = serialize(float, int, tuple)
    assert serialize(np.float32, np.int64, np.array) == expected
    assert serialize(np.float32, np.int64, lambda values: tuple(np.float32(values))) == expected


@pytest.mark.parametrize("name", [None, "out.csv", "out.json"])
def test_text_outputs_import_no_drawing_library(imports_of, riding_file, tmp_path, name):
    modules = imports_of("graph", riding_file, *(["-o", tmp_path / name] if name else []))
    assert not modules & {"networkx", "matplotlib", "graphviz", "pygraphviz", "numpy", "PIL", "torch"}

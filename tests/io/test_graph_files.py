"""The native graph format."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgtool import Relation, SceneGraph, SceneObject, SgtoolError
from sgtool.io import graph_files
from sgtool.io.graph_files import read_graph_file, write_graph_file
from tests.datasets.samples import (
    GRAPH,
    GRAPH_LINE,
)

numbers = st.floats(allow_nan=False, allow_infinity=False)


sides = st.lists(numbers, min_size=4, max_size=4).map(lambda sides: tuple(sorted(sides)))


ids = st.none() | st.integers(0, 10**6)


scene_objects = st.builds(
    SceneObject, st.text(), st.none() | sides, st.none() | numbers, st.tuples(st.text()), ids
)


relations = st.builds(Relation, st.integers(0, 1), st.text(), st.integers(0, 1), st.none() | numbers)


graphs = st.builds(
    SceneGraph,
    image=st.none() | st.text(),
    objects=st.lists(scene_objects, min_size=2, max_size=3),
    relations=st.lists(relations, max_size=3),
)


@given(st.lists(graphs, min_size=1, max_size=2))
def test_written_graphs_are_read_back(tmp_path_factory, written):
    path = tmp_path_factory.getbasetemp() / ("round.json" if len(written) == 1 else "round.jsonl")
    write_graph_file(written, path)
    assert list(read_graph_file(path)) == written


@pytest.mark.parametrize(
    ("name", "text", "count"),
    [
        ("a.JSONL", f"\ufeff{GRAPH_LINE}\r\n\r\n  \r\n\ufeff{GRAPH_LINE}", 2),
        ("a.jsonl", '{"version": 1.0, "mine": 5, ' + GRAPH_LINE[1:], 1),
        ("a.json", json.dumps(json.loads(GRAPH_LINE), indent=2), 1),
        ("a.json", f"[{GRAPH_LINE},\n{GRAPH_LINE}]", 2),
        ("a.json", f"{GRAPH_LINE}\n{GRAPH_LINE}\n", 2),
    ],
)
def test_encoding_and_layout_variants_are_accepted(tmp_path, name, text, count):
    (tmp_path / name).write_bytes(text.encode())
    assert list(read_graph_file(tmp_path / name)) == [GRAPH] * count


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", None, "cannot be read"),
        ("a.txt", GRAPH_LINE, "give a .json file"),
        ("a.jsonl", "\n", "is empty"),
        ("a.json", "", "is empty"),
        ("a.json", "[]", "is an empty list"),
        ("a.json", GRAPH_LINE.encode("utf-16"), "save it again as UTF-8"),
        ("a.json", GRAPH_LINE.encode("latin-1"), "save it again as UTF-8"),
        ("a.jsonl", f"{GRAPH_LINE}\n{GRAPH_LINE[:40]}", "line 2: the JSON ends early"),
        ("a.jsonl", json.dumps(json.loads(GRAPH_LINE), indent=2), "name the file .json"),
        ("a.json", '{"version": 2, "nodes": []}', "version 2, and this sgtool reads 1; upgrade sgtool"),
        ("a.json", '{"objects": []}', "missing required field `relations`"),
        ("a.json", GRAPH_LINE.replace('"box"', '"score": NaN, "box"'), "not finite"),
        ("a.json", GRAPH_LINE.replace('"box"', '"score": "inf", "box"'), "not finite"),
        ("a.json", GRAPH_LINE.replace('"box"', '"score": 1e999, "box"'), "out of range"),
        ("a.json", GRAPH_LINE.replace('"objects"', '"width": 0, "objects"'), "give a positive width"),
        (
            "a.json",
            GRAPH_LINE.replace("[]", '[{"subject": 0, "predicate": "on", "object": 1}]'),
            "count them from 0",
        ),
        ("a.jsonl", GRAPH_LINE.replace("1, 2, 3", "5, 2, 3"), "line 1: image 'é.jpg', object 0 ('man'): box"),
        ("a.json", '{"x": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_files_get_one_error_line(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(SgtoolError) as error:
        list(read_graph_file(tmp_path / name))
    assert str(error.value).startswith(str(tmp_path / name))
    assert message in str(error.value) and "\n" not in str(error.value)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_graph_over_the_size_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(graph_files, "MAX_GRAPH_BYTES", 50)
    (tmp_path / name).write_text(GRAPH_LINE)
    with pytest.raises(SgtoolError, match="is over"):
        list(read_graph_file(tmp_path / name))


def test_several_graphs_are_refused_for_json(tmp_path):
    with pytest.raises(SgtoolError, match=r"write a\.jsonl instead"):
        write_graph_file([GRAPH, GRAPH], tmp_path / "a.json")
    assert not list(tmp_path.iterdir())

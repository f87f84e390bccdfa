import json

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgtool import Relation, SceneGraph, SceneObject, SgtoolError, read_graphs, write_graphs

_WORD = st.text("abc 人", min_size=1, max_size=3)
_WORDS = st.lists(_WORD, max_size=3).map(tuple)
_SCORE = st.none() | st.floats(-2, 2)
_OBJECT = st.builds(
    SceneObject, _WORD, st.none() | st.just((0, 1, 2, 3)), _SCORE, _WORDS, st.none() | st.integers(0, 9)
)


@st.composite
def draw_graph(draw):
    objects = draw(st.lists(_OBJECT, min_size=1, max_size=5))
    index = st.integers(0, len(objects) - 1)
    relations = draw(st.lists(st.builds(Relation, index, _WORD, index, _SCORE)))
    return SceneGraph(tags=draw(_WORDS), objects=objects, relations=relations)


@given(draw_graph(), st.integers(0, 6))
def test_top_keeps_the_first_relations_and_the_tags(graph, top):
    filtered = graph.filter(top=top)
    assert filtered.triplets() == graph.triplets()[:top]
    assert [relation.score for relation in filtered.relations] == [
        relation.score for relation in graph.relations[:top]
    ]
    assert filtered.tags == graph.tags


def test_filter_does_not_modify_the_graph():
    graph = SceneGraph(objects=[SceneObject("a")], relations=[Relation(0, name, 0, 0.5) for name in "xyz"])
    assert [relation.predicate for relation in graph.filter(top=2).relations] == ["x", "y"]
    assert graph.filter() == graph and len(graph.relations) == 3
    with pytest.raises(SgtoolError, match="top=-1"):
        graph.filter(top=-1)


def test_tags_are_saved_only_if_present(tmp_path):
    graphs = [SceneGraph(tags=tags, objects=[], relations=[]) for tags in [("kitchen",), ()]]
    write_graphs(graphs, tmp_path / "a.jsonl")
    records = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert [record.get("tags") for record in records] == [["kitchen"], None]
    assert list(read_graphs(tmp_path / "a.jsonl")) == graphs


def test_string_is_rejected_as_tags():
    with pytest.raises(ValueError, match="tags='kitchen'"):
        SceneGraph(tags="kitchen", objects=[], relations=[])


@given(draw_graph())
def test_networkx_round_trip(graph):
    assert SceneGraph.from_networkx(graph.to_networkx()) == graph


def test_from_networkx_defaults_to_node_names_and_edge_labels():
    attributes = {"label": "ride", "score": np.float32(0.5), "color": object()}
    network = nx.DiGraph([("person", "horse", attributes)])
    graph = SceneGraph.from_networkx(network)
    assert (graph.triplets(), graph.relations[0].score) == ([("person", "ride", "horse")], 0.5)
    with pytest.raises(SgtoolError, match="undirected"):
        SceneGraph.from_networkx(network.to_undirected())
    with pytest.raises(SgtoolError, match="predicate"):
        SceneGraph.from_networkx(nx.DiGraph([(0, 1)]))


def test_from_supervision():
    sv = pytest.importorskip("supervision")
    boxes, class_ids = np.array([[1, 2, 3, 4], [5, 6, 7, 8]], np.float32), np.array([1, 0])
    named = sv.Detections(
        boxes, confidence=np.float32([0.5, 0.25]), data={"class_name": np.array(["a", "b"])}
    )
    assert SceneGraph.from_supervision(named, image="x.jpg") == SceneGraph(
        image="x.jpg",
        objects=[SceneObject("a", (1, 2, 3, 4), 0.5), SceneObject("b", (5, 6, 7, 8), 0.25)],
        relations=[],
    )
    unnamed = sv.Detections(boxes, class_id=class_ids)
    assert SceneGraph.from_supervision(unnamed, ["cat", "dog"]).objects[0] == SceneObject("dog", (1, 2, 3, 4))
    assert SceneGraph.from_supervision(sv.Detections.empty()).objects == []
    with pytest.raises(SgtoolError, match="class_names"):
        SceneGraph.from_supervision(unnamed)
    with pytest.raises(SgtoolError, match="inverted"):
        SceneGraph.from_supervision(sv.Detections(boxes[:, ::-1], class_id=class_ids), ["cat", "dog"])


def test_supervision_round_trip_keeps_order_scores_and_track_ids():
    sv = pytest.importorskip("supervision")
    objects = [SceneObject("dog", (1, 2, 3, 4), 0.5, id=7), SceneObject("cat", (5, 6, 7, 8), 0.25, id=0)]
    graph = SceneGraph(objects=objects, relations=[])
    assert SceneGraph.from_supervision(graph.to_supervision()) == graph
    assert graph.to_supervision().class_id.tolist() == [1, 0]
    assert graph.to_supervision({3: "cat", 5: "dog"}).class_id.tolist() == [5, 3]
    assert sv.BoxAnnotator().annotate(np.zeros((9, 9, 3), np.uint8), graph.to_supervision()).any()
    assert len(graph.subgraph([]).to_supervision()) == 0
    with pytest.raises(SgtoolError, match="lacks the label 'dog'"):
        graph.to_supervision(["cat"])


def test_to_supervision_needs_boxes_but_no_scores():
    pytest.importorskip("supervision")
    graph = SceneGraph(objects=[SceneObject("dog", (1, 2, 3, 4)), SceneObject("cat")], relations=[])
    detections = graph.subgraph([0]).to_supervision()
    assert detections.confidence is None and detections.tracker_id is None
    with pytest.raises(SgtoolError, match=r"object 1 \('cat'\) has no box"):
        graph.to_supervision()


@given(draw_graph())
def test_dict_and_json_round_trip(graph):
    assert json.loads(json.dumps(graph.to_dict())) == graph.to_dict() == json.loads(graph.to_json())
    assert SceneGraph.from_dict(graph.to_dict()) == graph


def test_to_dict_converts_numpy_values_and_omits_unset_fields():
    scene_object = SceneObject("cup", np.float32([1, 2, 3, 4]), np.float32(0.5))
    graph = SceneGraph(width=np.int64(9), objects=[scene_object], relations=[])
    objects = [{"label": "cup", "box": [1, 2, 3, 4], "score": 0.5}]
    assert graph.to_dict() == {"version": 1, "width": 9, "objects": objects, "relations": []}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ('{"objects": []}', "json.loads"),
        ({"objects": []}, "relations"),
        ({"version": 2, "objects": [], "relations": []}, "version 2"),
        ({"objects": [{"label": "a", "box": [3, 0, 1, 1]}], "relations": []}, "inverted"),
        ({"objects": [], "relations": [{"subject": 0, "predicate": "on", "object": 1}]}, "there are 0"),
    ],
)
def test_from_dict_explains_invalid_fields(fields, cause):
    with pytest.raises(SgtoolError, match=cause):
        SceneGraph.from_dict(fields)

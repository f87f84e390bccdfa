"""CSV, GraphML, node-link JSON and text files."""

import json
import re

import networkx as nx
import pytest

from sgtool import Relation, SceneGraph, SceneObject
from tests.visualization.samples import create_edgeless_graph, create_riding_graph, read_csv_rows

GRAPH = SceneGraph(
    image="street.jpg",
    width=200,
    height=100,
    tags=("street", "night"),
    objects=[
        SceneObject("<b>", (1, 2, 30.5, 40), 0.9, ("人", "[red]")),
        SceneObject('a"b\\'),
        SceneObject("=1+1", (0, 0, 5, 5)),
    ],
    relations=[Relation(2, "@on", 0, -0.5), Relation(0, "in, at", 1), Relation(0, "by", 1, 0.25)],
)
EMPTY_GRAPH = create_edgeless_graph("blank.jpg")


@pytest.fixture
def export(cli, save_graphs, tmp_path):
    def run(name, *graphs):
        cli("graph", save_graphs(*graphs), "-o", tmp_path / name)
        return tmp_path / name

    return run


def read_node_link(path):
    return nx.node_link_graph(json.loads(path.read_bytes()), edges="edges")


def select_columns(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows]


def test_csv_escapes_formulas(export):
    rows = read_csv_rows(export("out.csv", GRAPH, EMPTY_GRAPH))
    assert select_columns(rows, "image", "subject", "predicate", "object", "score") == [
        ("street.jpg", "'=1+1", "'@on", "<b>", "-0.5"),
        ("street.jpg", "<b>", "in, at", 'a"b\\', ""),
        ("street.jpg", "<b>", "by", 'a"b\\', "0.25"),
        ("blank.jpg", "", "", "", ""),
    ]
    first_row = select_columns(rows, "object_id", "object_attributes", "object_right", "tags")[0]
    assert first_row == ("0", "人; [red]", "30.5", "street; night")


def test_csv_keeps_objects_without_relations(export):
    rows = read_csv_rows(export("out.csv", create_riding_graph(), create_edgeless_graph("b.jpg", "cat")))
    assert select_columns(rows[2:], "image", "subject", "subject_id", "subject_score", "subject_bottom") == [
        ("ride.png", "tree", "3", "0.7", "100.0"),
        ("b.jpg", "cat", "0", "", "9.0"),
    ]
    assert set(select_columns(rows[2:], "predicate", "object", "object_id", "score")) == {("",) * 4}


def test_csv_escapes_control_characters(export):
    text = "a\x1b[2J\x9b\x07\u200cb"
    objects = [SceneObject(text, attributes=(text,))]
    graph = SceneGraph(image=text, tags=(text,), objects=objects, relations=[Relation(0, text, 0)])
    content = export("out.csv", graph).read_text("utf-8")
    assert not re.search("[\x1b\x9b\x07]", content) and content.count("a\\x1b[2J\\x9b\\x07\u200cb") == 7


def test_csv_contains_track_ids(export):
    objects = [SceneObject("person", id=7), SceneObject("hat", id=9)]
    rows = read_csv_rows(export("out.csv", SceneGraph(objects=objects, relations=[Relation(0, "wear", 1)])))
    assert select_columns(rows, "subject_track", "object_track") == [("7", "9")]


@pytest.mark.parametrize(
    ("name", "read_network"), [("out.GraphML", nx.read_graphml), ("out.nodelink.json", read_node_link)]
)
class TestNetworkFiles:
    def test_one_graph_round_trips(self, export, name, read_network):
        assert SceneGraph.from_networkx(read_network(export(name, GRAPH))) == GRAPH

    def test_several_graphs_form_a_disjoint_union(self, export, name, read_network):
        network = read_network(export(name, GRAPH, EMPTY_GRAPH, GRAPH))
        assert SceneGraph.from_networkx(network).triplets() == GRAPH.triplets() * 2
        assert [index for _, index in network.nodes(data="graph")] == [0, 0, 0, 2, 2, 2]
        assert nx.number_weakly_connected_components(network) == 2


def test_graphml_escapes_control_characters(export):
    network = nx.read_graphml(export("out.graphml", create_edgeless_graph(None, "a\x01")))
    assert network.nodes["0"]["label"] == "a\\x01"


def test_text_file_names_images_only_if_there_are_several(export):
    frame = create_edgeless_graph("a\n.mp4", "b\x1b", time=1.5)
    assert export("one.txt", EMPTY_GRAPH).read_text() == "There are no objects.\n"
    assert export("three.TXT", EMPTY_GRAPH, frame, create_edgeless_graph(None)).read_text().splitlines() == [
        "blank.jpg: There are no objects.",
        "a\\n.mp4 at 1.5 s: There is a b\\x1b.",
        "graph 3: There are no objects.",
    ]

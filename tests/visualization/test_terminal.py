from sgtool import Relation, SceneGraph, SceneObject
from tests.visualization.samples import (
    MARKUP_LABELS,
    create_cycle_graph,
    create_edgeless_graph,
    create_riding_graph,
)


def test_table_numbers_repeated_labels(cli, save_graphs):
    frame = create_edgeless_graph("lone.jpg", "cat", time=1.5)
    assert cli("graph", save_graphs(create_riding_graph(), frame, create_edgeless_graph(None))).out == (
        "ride.png: 4 objects, 2 relations\n"
        "  Person 2  next to  horse  0.20\n"
        "  person 1  ride     horse  0.70\n"
        "  other objects: tree\n"
        "  horse: brown\n"
        "\nlone.jpg at 1.5 s: 1 object, no relations\n"
        "  objects: cat\n"
        "\nno objects, no relations\n"
    )


def test_table_shows_tags(cli, save_graphs):
    graph = create_edgeless_graph("a.png", tags=("screenshot", "a\x1b"))
    assert (
        cli("graph", save_graphs(graph)).out
        == "a.png: no objects, no relations\n  tags: screenshot, a\\x1b\n"
    )


def test_table_escapes_control_characters_and_no_markup(cli, save_graphs):
    output = cli("graph", save_graphs(create_cycle_graph([*MARKUP_LABELS, "a\x1b[2Jb"]))).out
    assert all(f"  {label}: {label}\n" in output for label in MARKUP_LABELS)
    assert "\x1b" not in output and "a\\x1b[2Jb" in output


def test_columns_align_by_terminal_cells(cli, save_graphs):
    objects = [SceneObject("人"), SceneObject("\n"), SceneObject("cat")]
    graph = SceneGraph(objects=objects, relations=[Relation(index, "on", 2) for index in range(3)])
    lines = cli("graph", save_graphs(graph)).out.splitlines()
    assert lines[1:] == ["  人   on  cat", "  \\n   on  cat", "  cat  on  cat"]

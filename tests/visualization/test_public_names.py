import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgtool import read_graphs
from sgtool.visualization.public_names import get_public_names
from tests.visualization.samples import create_riding_graph


@pytest.mark.parametrize(
    "expected",
    [
        {"/home/ann/a.jpg": "a.jpg", "C:\\Users\\ann\\b.jpg": "b.jpg", "~/ann/c.jpg": "c.jpg"},
        {"../ann/a.jpg": "a.jpg", "x/../../ann/b.jpg": "b.jpg", "\\\\host\\ann\\c.jpg": "c.jpg"},
        {"trip/a.jpg": "trip/a.jpg", "b.jpg": "b.jpg", "": ""},
        {"/ann/cam1/a.jpg": "cam1/a.jpg", "/ann/cam2/a.jpg": "cam2/a.jpg", "/ann/cam2/b.jpg": "b.jpg"},
        {"/ann/may/cam/a.jpg": "may/cam/a.jpg", "/ann/june/cam/a.jpg": "june/cam/a.jpg"},
        {"a.jpg": "a.jpg", "/ann/cam/a.jpg": "cam/a.jpg"},
        {"https://ann:secret@example.org/a.jpg?token=x/y": "a.jpg", "rtsp://ann:secret@camera": "camera"},
    ],
)
def test_public_name_is_shortest_distinct_tail(expected):
    assert get_public_names(expected) == expected


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4)))
def test_distinct_absolute_paths_get_distinct_names(path_parts):
    names = get_public_names("/" + "/".join(parts) for parts in path_parts)
    assert len(set(names.values())) == len(names)
    assert all(path.endswith(f"/{name}") for path, name in names.items())


@pytest.mark.parametrize("suffix", ["txt", "csv", "graphml", "nodelink.json", "dot", "svg", "html"])
def test_shared_outputs_contain_no_absolute_path(cli, save_graphs, tmp_path, suffix):
    file = save_graphs(*(create_riding_graph(f"/home/private-user/{name}") for name in ["a.jpg", "b.jpg"]))
    cli("graph", file, "-o", tmp_path / f"out.{suffix}")
    content = (tmp_path / f"out.{suffix}").read_text("utf-8")
    assert "a.jpg" in content and "b.jpg" in content and "private" not in content


@pytest.mark.parametrize("suffix", ["txt", "csv", "graphml", "nodelink.json", "svg", "html"])
def test_shared_outputs_distinguish_equal_file_names(cli, save_graphs, tmp_path, suffix):
    file = save_graphs(*map(create_riding_graph, ["/private/cam1/a.jpg", "/private/cam2/a.jpg"]))
    cli("graph", file, "-o", tmp_path / f"out.{suffix}")
    content = (tmp_path / f"out.{suffix}").read_text("utf-8")
    assert "cam1/a.jpg" in content and "cam2/a.jpg" in content and "private" not in content


def test_graph_files_keep_the_path(cli, save_graphs, tmp_path):
    cli("graph", save_graphs(create_riding_graph("/data/a.jpg")), "-o", tmp_path / "out.json")
    assert next(read_graphs(tmp_path / "out.json")).image == "/data/a.jpg"

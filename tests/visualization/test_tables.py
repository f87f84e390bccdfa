"""Data frames and Parquet files."""

import sys

import pytest
from msgspec.structs import replace

from sgtool import SceneGraph, SceneObject, SgtoolError, mark_graphs, to_dataframes, write_graphs
from sgtool.visualization import tables
from tests.visualization.samples import create_edgeless_graph, create_riding_graph

pd = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

GRAPHS = [
    create_edgeless_graph("blank.jpg"),
    replace(create_riding_graph(), tags=("farm",)),
    SceneGraph(time=1.5, objects=[SceneObject("cat", id=7)], relations=[]),
]


def test_data_frames_keep_all_objects_and_join_on_ids():
    objects, relations = to_dataframes(iter(GRAPHS))
    assert objects["label"].tolist() == ["person", "horse", "Person", "tree", "cat"]
    horse, cat = objects.iloc[1], objects.iloc[4]
    assert horse[["graph", "image", "score", "left", "bottom", "image_width"]].tolist() == [
        *(1, "ride.png", 0.8, 80, 90, 200)
    ]
    assert (list(horse["attributes"]), list(horse["tags"])) == (["brown"], ["farm"])
    assert cat[["graph", "time", "track"]].tolist() == [2, 1.5, 7]
    assert cat[["image", "left", "score"]].isna().all()
    joined = relations.merge(objects, left_on=["graph", "subject_id"], right_on=["graph", "id"])
    assert joined[["rank", "subject", "predicate", "object", "score_x", "left"]].to_numpy().tolist() == [
        [0, "Person", "next to", "horse", 0.2, 150],
        [1, "person", "ride", "horse", 0.7, 20],
    ]


def test_empty_collection_has_all_columns():
    for empty, full in zip(to_dataframes([]), to_dataframes(GRAPHS[1]), strict=True):
        assert empty.empty and list(empty.columns) == list(full.columns)


def test_parquet_files_equal_the_data_frames(cli, save_graphs, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_GRAPHS_PER_ROW_GROUP", 1)
    file = save_graphs(*GRAPHS)
    cli("graph", file, "-o", tmp_path / "out.parquet")
    for name, expected in to_dataframes(file)._asdict().items():
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / f"out.{name}.parquet"), expected)


def test_parquet_files_contain_public_names(tmp_path):
    write_graphs(create_riding_graph("/home/user/a.jpg"), tmp_path / "out.parquet")
    assert [set(pd.read_parquet(path)["image"]) for path in tmp_path.iterdir()] == [{"a.jpg"}] * 2


def test_existing_table_is_replaced_only_with_overwrite(cli, riding_file, tmp_path):
    existing_path = tmp_path / "out.relations.parquet"
    existing_path.write_text("old")
    assert "--overwrite" in cli("graph", riding_file, "-o", tmp_path / "out.parquet", status=1).err
    assert existing_path.read_text() == "old" and not (tmp_path / "out.objects.parquet").exists()
    cli("graph", riding_file, "-o", tmp_path / "out.parquet", "--overwrite")
    assert len(pd.read_parquet(existing_path)) == 2


def test_marked_graphs_are_rejected_without_partial_output(tmp_path):
    graphs = list(mark_graphs([create_riding_graph()], [create_riding_graph()]))
    with pytest.raises(SgtoolError, match="cannot show"):
        to_dataframes(graphs)
    with pytest.raises(SgtoolError, match="cannot show"):
        write_graphs(graphs, tmp_path / "out.parquet")
    assert not list(tmp_path.iterdir())


def test_missing_extra_is_named(cli, riding_file, tmp_path, monkeypatch):
    for module in "pandas", "pyarrow.parquet":
        monkeypatch.setitem(sys.modules, module, None)
    (line,) = cli("graph", riding_file, "-o", tmp_path / "out.parquet", status=1).err.splitlines()
    assert "[tables]" in line
    with pytest.raises(SgtoolError, match=r"\[tables\]"):
        to_dataframes(GRAPHS)

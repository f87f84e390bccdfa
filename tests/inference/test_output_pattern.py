from pathlib import Path

import pytest
from PIL import Image

import sgtool
from tests.visualization.samples import create_edgeless_graph


def test_pattern_files_are_written_as_graphs_arrive(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"{index:03}.png" for index in range(200)]
    for name in names:
        Image.new("RGB", (20, 20)).save(name)
    Path(names[-1]).write_text("text")
    sgtool.write_graphs([create_edgeless_graph(name, "cup") for name in names], "boxes.jsonl")
    with pytest.raises(sgtool.SgtoolError, match="not an image"):
        sgtool.detect(".", "vrd", boxes="boxes.jsonl").write("out/{name}.json")
    assert len(list(Path("out").iterdir())) == 199

    Path("out/000.json").unlink()
    command = ["detect", ".", "--boxes", "boxes.jsonl", "-o"]
    assert "already exists" in cli(*command, "out/{name}.json", status=1).err
    assert not Path("out/000.json").exists()
    assert "also an input" in cli(*command, "{name}.png", "--overwrite", status=1).err

"""The commands of docs/workflow.md, from photos to an exported model and a searched video."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

import sgtool
from sgtool.io.video import write_video

TESTS = Path(__file__).parents[1]


def test_documented_commands_lead_from_images_to_an_exported_model(cli, coffee, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(coffee.parent, "photos")
    shutil.copy("photos/astronaut.jpg", "photos/my astronaut (1).jpg")
    shutil.copy(TESTS / "fixtures" / "label-studio-export.json", "export.json")  # stands for the edits
    write_video(((second, Image.open("photos/photographer.jpg")) for second in range(3)), Path("clip.mp4"))

    for command in re.findall(r"^sgtool (.*)", (TESTS.parent / "docs" / "workflow.md").read_text(), re.M):
        result = cli(*shlex.split(command, comments=True))
    assert "clip.mp4 from 0" in result.out and "person #" in result.out

    after = {Path(graph.image).stem: graph.triplets() for graph in sgtool.read_graphs("after.jsonl")}
    assert ("table", "hold", "plate") in after["coffee"]  # the correction
    assert sgtool.load_model("mine").labels == sgtool.load_model().labels
    session = onnxruntime.InferenceSession("model.onnx")
    _, labels, _, relations, _ = session.run(None, {"image": np.asarray(Image.open(coffee))})
    names, predicates = sgtool.load_model().labels, sgtool.load_model().predicates
    assert ("table", "hold", "plate") in [
        (names[labels[s]], predicates[p], names[labels[o]]) for s, p, o in relations
    ]

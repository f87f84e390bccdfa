"""`detect` on video files: sampling, tracking and annotated output."""

import base64
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

import sgtool
from sgtool.io.video import FrameReader, sample_frames, write_video
from sgtool.utils.files import compute_digest
from tests.inference.test_smoothing import create_worker_graph, format_helmet_pattern
from tests.io.samples import (
    LOW_DETAIL,
    compute_mean_error,
    create_numbered_frames,
    encode_video,
    parse_json_lines,
)

# Every pair is reported, so the results do not depend on the weights.
DETECT_SITE = ["detect", "site.mp4", "--boxes", "boxes.jsonl", "--predicates", "wear", "--min-score", "0"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Eight seconds of gray video, with boxes. The helmet is missed once, and later removed for 3 seconds."""
    monkeypatch.chdir(tmp_path)
    write_video(((index / 4, Image.new("RGB", (320, 160), "gray")) for index in range(32)), Path("site.mp4"))
    graphs = [create_worker_graph(index, mark == "x") for index, mark in enumerate("xx.x...x")]
    sgtool.write_graphs(graphs, "boxes.jsonl")


@pytest.fixture
def video(coffee, astronaut, tmp_path):
    first, second = (Image.open(path).resize((480, 320)) for path in (coffee, astronaut))
    return encode_video(tmp_path / "video.MP4", [first] * 10 + [second] * 10, bit_rate=4 * 10**6)


def test_each_sampled_frame_gets_a_graph(cli, video):
    graphs = parse_json_lines(cli("detect", video, "--fps", 2).out)
    assert [(graph["time"], graph["width"]) for graph in graphs] == [(time, 480) for time in (0, 0.5, 1, 1.5)]
    has_person = [any(entry["label"] == "person" for entry in graph["objects"]) for graph in graphs]
    assert has_person == [False, False, True, True]

    video.write_bytes(video.read_bytes()[:2000])
    assert "video.MP4: cannot be read" in cli("detect", video, status=1).err


def test_videos_in_a_directory_are_skipped_with_a_warning(cli, tiny_options, video, coffee):
    result = cli("detect", video.parent, coffee, *tiny_options, status=1)
    assert len(result.out.splitlines()) == 1 and f"skipped: {video}; pass --fps" in result.err
    for arguments in [video], [video.parent, "--fps", 1]:
        result = cli("detect", *arguments, *tiny_options)
        assert (len(result.out.splitlines()), result.err) == (2, "")


def test_web_page_shows_the_frame_of_each_graph(cli, tiny_options, video):
    cli("detect", video, *tiny_options, "-o", page := video.with_suffix(".html"))
    embedded_jpegs = re.findall(r"(/9j/[\w+/=]+)", page.read_text().replace("\\/", "/"))
    for jpeg, (_, frame) in zip(embedded_jpegs, sample_frames(video, 1), strict=True):
        assert compute_mean_error(Image.open(io.BytesIO(base64.b64decode(jpeg))), frame.pixels) < 4


def test_helmet_missed_in_one_frame_is_not_a_search_hit(cli, tiny_options, site):
    cli(*DETECT_SITE, *tiny_options, "-o", "a.jsonl")
    graphs = list(sgtool.read_graphs("a.jsonl"))
    assert format_helmet_pattern(graphs) == "xxxx...x" and {graph.objects[0].id for graph in graphs} == {1}
    assert (graphs[2].objects[1].box, graphs[2].objects[1].score) == ((75, 20, 83, 28), 0)
    (hit,) = json.loads(cli("search", "a.jsonl", "person not wear helmet", "--json").out)
    assert (hit["time"], hit["end"]) == (4, 6)

    expected = Path("a.jsonl").read_text()
    Path("a.jsonl").write_text("".join(expected.splitlines(keepends=True)[:3]) + '{"vers')
    cli(*DETECT_SITE, *tiny_options, "-o", "a.jsonl", "--resume")
    assert Path("a.jsonl").read_text() == expected

    assert (
        "(no-track)"
        in cli(*DETECT_SITE, *tiny_options, "--no-track", "-o", "a.jsonl", "--resume", status=1).err
    )
    cli(*DETECT_SITE, *tiny_options, "--no-track", "-o", "b.jsonl")
    assert format_helmet_pattern(sgtool.read_graphs("b.jsonl")) == "xx.x...x"
    assert '"id"' not in Path("b.jsonl").read_text()


def test_tracking_needs_neither_torch_nor_opencv(cli, site):
    arguments = [*DETECT_SITE, *LOW_DETAIL, "--fps", "0.1"]
    expected = cli(*arguments).out
    script = "import sys; sys.modules.update(cv2=None, torch=None); from sgtool.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == (expected, "") and '"id":1' in expected


def test_annotated_video_has_every_frame_and_interpolated_boxes(cli, tiny_options, site):
    cli(*DETECT_SITE, *tiny_options, "-o", "out.MP4")
    frames = dict(sample_frames(Path("out.MP4"), 1000))
    assert list(frames) == [index / 4 for index in range(32)]
    for time in 4, 4.25, 4.5, 5:
        is_drawn = np.abs(np.asarray(frames[time].pixels, int)[100] - 128).max(1) > 25
        assert np.flatnonzero(is_drawn)[[0, -1]] == pytest.approx([30 * time, 30 * time + 40], abs=3)
    dark_pixel_counts = [(np.asarray(frames[time].pixels).max(2) < 70).sum() for time in (1, 5)]
    assert dark_pixel_counts[0] > dark_pixel_counts[1] + 500  # the relations' labels


def test_annotated_video_of_an_avi_with_b_frames_has_every_frame(cli, tiny_options, tmp_path):
    options = {"bf": "3", "b_strategy": "0"}
    path = encode_video(tmp_path / "a.avi", create_numbered_frames(30), "h264", options=options)
    cli("detect", path, *tiny_options, "-o", tmp_path / "out.mp4")
    assert len(list(sample_frames(tmp_path / "out.mp4", 1000))) == 30


def test_annotated_video_requires_one_video_and_never_replaces_it(cli, tiny_options, site, coffee):
    original = Path("site.mp4").read_bytes()
    for arguments, cause in [
        (["site.mp4", "-o", "site.mp4", "--overwrite"], "is also an input"),
        ([coffee, "-o", "a.mp4"], "one video"),
        (["site.mp4", coffee, "-o", "a.mp4"], "one video"),
        (["site.mp4", "-o", "a.mp4", "--resume"], "only a .jsonl"),
        (["site.mp4", *tiny_options, "--fps", 0.1, "-o", "{name}.mp4"], "one video"),
    ]:
        (line,) = cli("detect", *arguments, status=1).err.splitlines()
        assert cause in line
    assert Path("site.mp4").read_bytes() == original and not Path("a.mp4").exists()


@pytest.fixture
def truncated_video(coffee, tmp_path):
    image = Image.open(coffee).resize((97, 65))
    path = encode_video(tmp_path / "a.avi", [image.rotate(3 * index) for index in range(30)], rate=25)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return path


def test_truncated_video_of_odd_size_is_annotated_up_to_its_end(cli, tiny_options, truncated_video, tmp_path):
    output = tmp_path / "a.mp4"
    (line,) = cli("detect", truncated_video, *tiny_options, "-o", output, status=1).err.splitlines()
    assert "is truncated" in line and FrameReader().read_frame(output, 0.2)[1:] == (98, 66)


def test_graphs_of_a_truncated_video_precede_its_exception(tiny_model, truncated_video):
    graphs = iter(sgtool.detect(truncated_video, sgtool.load_model(tiny_model)))
    assert next(graphs).time == 0
    with pytest.raises(sgtool.SgtoolError, match="is truncated"):
        next(graphs)


def test_saved_graphs_are_drawn_only_on_their_own_video(cli, tiny_options, site):
    assert "needs the graphs that `detect` made" in cli("graph", "boxes.jsonl", "-o", "a.mp4", status=1).err
    cli(*DETECT_SITE, *tiny_options, "--fps", 0.1, "-o", "a.jsonl")
    assert "is also an input" in cli("graph", "a.jsonl", "-o", "site.mp4", "--overwrite", status=1).err
    cli("graph", "a.jsonl", "-o", "a.mp4")
    assert np.asarray(FrameReader().read_frame(Path("a.mp4"), 7).pixels).std() > 10
    Path("site.mp4").write_bytes(Path("a.mp4").read_bytes())
    assert "has changed" in cli("graph", "a.jsonl", "-o", "b.mp4", status=1).err


def test_annotated_video_refuses_marks_and_unordered_graphs(cli, site):
    graphs = [replace(create_worker_graph(index), digest=compute_digest("site.mp4")) for index in (0, 2, 1)]
    sgtool.write_graphs(graphs, "a.jsonl")
    assert "order of time" in cli("graph", "a.jsonl", "-o", "a.mp4", status=1).err
    assert "cannot show correct" in cli("graph", "a.jsonl", "--truth", "a.jsonl", "-o", "a.mp4", status=1).err
    assert not Path("a.mp4").exists()

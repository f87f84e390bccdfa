"""Video frames are decoded as a player displays them, and truncated files are reported."""

import json
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import sgtool
from sgtool.io.video import FrameReader, sample_frames
from tests.io.samples import (
    compute_mean_error,
    create_numbered_frames,
    encode_video,
    parse_json_lines,
)

EVERY_FRAME = 1000  # fps


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def thumbnail(coffee):
    return Image.open(coffee).resize((96, 64))


def write_empty_boxes(video_name, seconds):
    graphs = [{"image": video_name, "time": time, "objects": []} for time in range(seconds)]
    Path("boxes.json").write_text(json.dumps(graphs))
    return "boxes.json"


def read_times(path, fps=EVERY_FRAME):
    return [time for time, _ in sample_frames(path, fps)]


@pytest.mark.parametrize(
    ("matrix", "transpose"),
    [
        ((-1, 0, 0, 1), Image.Transpose.FLIP_LEFT_RIGHT),
        ((1, 0, 0, -1), Image.Transpose.FLIP_TOP_BOTTOM),
        ((-1, 0, 0, -1), Image.Transpose.ROTATE_180),
        ((0, 1, -1, 0), Image.Transpose.ROTATE_270),
        ((0, -1, 1, 0), Image.Transpose.ROTATE_90),
        ((0, 1, 1, 0), Image.Transpose.TRANSPOSE),
        ((0, -1, -1, 0), Image.Transpose.TRANSVERSE),
    ],
)
def test_display_matrix_is_applied(thumbnail, matrix, transpose):
    path = encode_video("a.mp4", [thumbnail] * 10)
    content = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    ((_, frame),) = sample_frames(path, 1)
    expected = thumbnail.transpose(transpose)
    assert frame[1:] == expected.size and compute_mean_error(frame.pixels, expected) < 8


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_anamorphic_video_has_its_displayed_size(cli, tiny_options, thumbnail, name):
    path = encode_video(name, [thumbnail.resize((720, 576))] * 2, sample_aspect_ratio=Fraction(64, 45))
    assert FrameReader().read_frame(path, 0).pixels.size == (1024, 576)
    graph = json.loads(cli("detect", path, "--boxes", write_empty_boxes(name, 1), *tiny_options).out)
    assert (graph["width"], graph["height"]) == (1024, 576)
    stored_size = {"image": name, "time": 0, "width": 720, "height": 576, "objects": [], "relations": []}
    Path("old.json").write_text(json.dumps(stored_size))
    assert cli("graph", "old.json", "-o", "a.svg").err == ""


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "h264"),
        ("a.mkv", "h264"),
        ("a.avi", "mpeg4"),
        ("a.avi", "h264"),
        ("a.mpg", "mpeg2video"),
        ("a.wmv", "wmv2"),
        ("a.ts", "h264"),
        ("a.flv", "h264"),
        ("a.h264", "h264"),
    ],
)
def test_sampled_frames_are_found_again_in_any_order(name, codec):
    path = encode_video(name, create_numbered_frames(750), codec, rate=25)
    samples, reader = list(sample_frames(path, 0.7)), FrameReader()
    assert len(samples) == 21
    for time, frame in [*samples, *samples[::-1], *samples[::5]]:
        assert reader.read_frame(path, time).pixels.tobytes() == frame.pixels.tobytes()
    with pytest.raises(sgtool.SgtoolError, match="ends before 99 s"):
        reader.read_frame(path, 99)


def test_avi_with_b_frames_gives_every_frame_at_its_time():
    path = encode_video("a.avi", create_numbered_frames(30), "h264", options={"bf": "3", "b_strategy": "0"})
    assert read_times(path) == [index / 10 for index in range(30)]


def test_time_continues_where_timestamps_restart():
    frames = create_numbered_frames(160)
    parts = [encode_video("part.ts", part, "h264").read_bytes() for part in (frames[:80], frames[80:])]
    (path := Path("joined.ts")).write_bytes(b"".join(parts))
    samples = list(sample_frames(path, EVERY_FRAME))
    assert [time for time, _ in samples] == [index / 10 for index in range(160)]
    assert list(sample_frames(path, EVERY_FRAME, after=11.95)) == samples[120:]
    assert FrameReader().read_frame(path, 7) == samples[70][1]


def test_other_container_suffixes_are_videos(tiny_options, cli):
    formats = {"a.mts": "mpegts", "b.M2TS": "mpegts", "c.ts": "mpegts", "d.3gp": "3gp", "e.flv": "flv"}
    for name, container_format in formats.items():
        encode_video(name, create_numbered_frames(3), "h264", container_format=container_format)
    graphs = parse_json_lines(cli("detect", ".", "--fps", 1, *tiny_options).out)
    assert [(Path(graph["image"]).name, graph["time"]) for graph in graphs] == [(name, 0) for name in formats]


# Reference white is 75% of the HLG signal and 58% of the PQ signal, by ITU-R BT.2408.
@pytest.mark.parametrize(("transfer", "white"), [(18, 191), (16, 148)], ids=["HLG", "PQ"])
def test_hdr_reference_white_is_mapped_to_white(transfer, white):
    image = Image.new("RGB", (64, 48), (white,) * 3)
    image.paste((white // 2,) * 3, (0, 0, 32, 48))
    colors = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9, "color_range": 1}
    ((_, frame),) = sample_frames(encode_video("a.mp4", [image], "h264", pix_fmt="yuv420p10le", **colors), 1)
    pixels = np.asarray(frame.pixels)
    assert pixels[:, 40:].min() >= 245 and 40 < pixels[:, :24].mean() < 160


def test_unsupported_color_space_is_named_and_the_batch_continues(cli, tiny_options, coffee):
    encode_video("a.mp4", create_numbered_frames(3), "h264", options={"x264-params": "colormatrix=YCgCo"})
    result = cli("detect", "a.mp4", coffee, *tiny_options, status=1)
    assert result.err.startswith("error: a.mp4: has a color space") and len(result.err.splitlines()) == 1
    assert [graph["image"] for graph in parse_json_lines(result.out)] == [str(coffee)]


def test_damaged_frame_is_skipped_with_a_warning(tiny_options, cli):
    path = encode_video("a.mp4", create_numbered_frames(40), "h264", gop_size=1)
    with av.open(str(path)) as container:
        position = [packet.pos for packet in container.demux()][15]
    content = bytearray(path.read_bytes())
    content[position : position + 4] = b"\x7f\xff\xff\xff"  # the length of the first NAL unit
    path.write_bytes(content)
    assert read_times(path) == [index / 10 for index in range(40) if index != 15]
    result = cli("detect", path, *tiny_options)
    assert [graph["time"] for graph in parse_json_lines(result.out)] == [0, 1, 2, 3]
    assert result.err == "warning: a.mp4: damaged frames were skipped or concealed: 1\n"


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_truncated_video_is_reported_and_resumed_once_complete(cli, tiny_options, thumbnail, name):
    path = encode_video(name, [thumbnail] * 80, gop_size=1)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    command = [
        "detect",
        name,
        "--boxes",
        write_empty_boxes(name, 8),
        *tiny_options,
        "-o",
        "a.jsonl",
        "--resume",
    ]
    (line,) = cli(*command, status=1).err.splitlines()
    assert line.startswith(f"error: {name}: ") and line.endswith("copy it again")
    path.write_bytes(content)
    cli(*command)
    graphs = list(sgtool.read_graphs("a.jsonl"))
    assert [graph.time for graph in graphs] == list(range(8)) and len({graph.digest for graph in graphs}) == 1

    sgtool.write_graphs(graphs[:7], "a.jsonl")
    for _ in range(2):
        cli(*command)
        assert list(sgtool.read_graphs("a.jsonl")) == graphs


@pytest.mark.parametrize(("name", "codec"), [("a.mpg", "mpeg2video"), ("a.wmv", "wmv2")])
def test_truncation_is_detected_without_a_declared_duration(thumbnail, name, codec):
    path = encode_video(name, [thumbnail.rotate(3 * index) for index in range(50)], codec, rate=25)
    content = path.read_bytes()
    assert len(read_times(path, 1)) == 2
    for size in len(content) // 2, len(content) // 3 // 4096 * 4096:
        path.write_bytes(content[:size])
        with pytest.raises(sgtool.SgtoolError, match="is truncated"):
            read_times(path, 1)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_audio_longer_than_the_video_is_not_truncation(thumbnail, name):
    assert len(read_times(encode_video(name, [thumbnail] * 20, audio_seconds=5), 1)) == 2

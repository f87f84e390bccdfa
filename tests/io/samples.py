"""Media files and helpers for the tests of reading and streaming."""

import json
import sys
import time
from pathlib import Path

import av
import numpy as np
from PIL import Image

SGTOOL_COMMAND = [sys.executable, "-m", "sgtool"]
LOW_DETAIL = ["--detail", "64"]  # for tests that do not depend on what is detected


def compute_mean_error(image, expected):
    return np.abs(np.asarray(image, int) - np.asarray(expected)).mean()


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def count_lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def create_numbered_frames(count, size=(64, 48)):
    """Return uniform frames whose color encodes their index."""
    return [Image.new("RGB", size, (index % 25 * 10, index // 25 * 8, 0)) for index in range(count)]


def encode_video(
    path, images, codec="mpeg4", rate=10, *, audio_seconds=0, container_format=None, **attributes
):
    """Write `images` as a video. `attributes` are set on the encoder."""
    options = {"movflags": "faststart"} if str(path).endswith(".mp4") else {}
    with av.open(str(path), "w", format=container_format, options=options) as container:
        width, height = images[0].size
        stream = container.add_stream(codec, rate=rate, width=width, height=height, bit_rate=10**6)
        for name, value in attributes.items():
            setattr(stream.codec_context, name, value)
        audio = container.add_stream("aac", rate=8000, layout="mono") if audio_seconds else None
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
        if audio:
            samples = np.zeros((1, 8000 * audio_seconds), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence) + audio.encode())
    return Path(path)

"""`detect --resume` notices images that were replaced, and a second writer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sgtool.inference.resume import lock_output
from tests.io.resolver_samples import (
    BLUE,
    hash_file,
    parse_lines,
    working_directory,  # noqa: F401
    write_cup_graphs,
    write_image,
)

DETECT = ["detect", "images", "--model", "vrd", "--boxes", "boxes.jsonl", "-o", "out.jsonl"]


def test_replaced_image_is_detected_again(cli, monkeypatch):
    files = [write_image(f"images/{name}.bmp") for name in "abc"]
    write_cup_graphs("boxes.jsonl", *files)
    cli(*DETECT, "--resume")
    original_status = files[0].stat()
    write_image(files[0], BLUE)
    os.utime(files[0], ns=(original_status.st_atime_ns, original_status.st_mtime_ns))  # as `cp -p` does
    files[1].touch()
    cli(*DETECT, "--resume")
    output = Path("out.jsonl").read_text()
    expected = [(str(file), hash_file(file)) for file in (*files[1:], files[0])]
    assert [(graph["image"], graph["digest"]) for graph in parse_lines(output)] == expected

    monkeypatch.setattr(
        "sgtool.utils.files._hash_file", lambda *_: pytest.fail("an unchanged image was read")
    )
    cli(*DETECT, "--resume")
    assert Path("out.jsonl").read_text() == output
    assert not list(Path().glob(".*"))


def test_replaced_directory_is_detected_again(cli):
    write_image("new/a.jpg", BLUE)
    write_cup_graphs("boxes.jsonl", write_image("images/a.jpg"))
    cli(*DETECT)
    shutil.rmtree("images")
    Path("new").rename("images")
    cli(*DETECT, "--resume")
    assert [graph["digest"] for graph in parse_lines(Path("out.jsonl").read_text())] == [
        hash_file("images/a.jpg")
    ]


def test_second_writer_is_refused_with_another_temporary_directory(tmp_path):
    write_cup_graphs("boxes.jsonl", write_image("images/a.jpg"))
    command = [sys.executable, "-m", "sgtool", *DETECT, "--resume"]
    with lock_output(Path("out.jsonl")):
        completed = subprocess.run(
            command, env=os.environ | {"TMPDIR": str(tmp_path)}, capture_output=True, text=True
        )
    assert completed.returncode == 1 and "another run is writing it" in completed.stderr

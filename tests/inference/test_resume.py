"""An interrupted run resumes to the output of an uninterrupted one."""

import json
import resource
import signal
import subprocess

import pytest
from PIL import Image

import sgtool
from sgtool.io.graph_files import encode_graph
from sgtool.models.config import DEFAULT_TOP
from tests.io.samples import LOW_DETAIL, SGTOOL_COMMAND, count_lines, wait_until

IMAGE_COUNT = 4


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory, coffee):
    directory = tmp_path_factory.mktemp("resume") / "images"
    directory.mkdir()
    for index in range(IMAGE_COUNT):
        Image.open(coffee).crop((10 * index, 0, 600, 400)).save(directory / f"{index}.jpg")
    return directory


@pytest.fixture(scope="module")
def expected(image_directory):
    """The output of an uninterrupted run."""
    graphs = sgtool.detect(image_directory, sgtool.load_model(detail=64))
    return b"".join(map(encode_graph, graphs)).decode()


@pytest.mark.parametrize(("stop_signal", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_interrupted_run_resumes_with_each_image_once(
    cli, image_directory, expected, tmp_path, stop_signal, status
):
    output = tmp_path / "out.jsonl"
    process = subprocess.Popen(
        [*SGTOOL_COMMAND, "detect", image_directory / "[0-2].jpg", "-", *LOW_DETAIL, "-o", output],
        stdin=subprocess.PIPE,  # stays open, so the run cannot finish before the signal
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
    )
    wait_until(lambda: count_lines(output))
    process.send_signal(stop_signal)
    assert (process.stderr.read(), process.wait()) == (b"", status)
    assert 0 < count_lines(output) < IMAGE_COUNT
    with output.open("a") as file:
        file.write('{"version":1,"ima')

    command = ["detect", image_directory, *LOW_DETAIL, "-o", output, "--resume"]
    assert "other settings (top)" in cli(*command, "--top", 3, status=1).err
    for _ in range(2):
        cli(*command)
        assert output.read_text() == expected


def test_relative_paths_resume_only_from_their_directory(
    cli, tiny_options, image_directory, tmp_path, monkeypatch
):
    options = [*tiny_options, "-o", tmp_path / "out.jsonl"]
    monkeypatch.chdir(image_directory)
    cli("detect", "0.jpg", *options)
    cli("detect", image_directory / "0.jpg", "./1.jpg", *options, "--resume")
    assert count_lines(tmp_path / "out.jsonl") == 2
    monkeypatch.chdir(image_directory.parent)
    assert "resume from there" in cli("detect", "images", *options, "--resume", status=1).err


def test_full_disk_leaves_complete_lines(cli, image_directory, expected, tmp_path):
    command, output = ["detect", image_directory, *LOW_DETAIL], tmp_path / "out.jsonl"
    size_limit = len(expected) - 10
    result = subprocess.run(
        [*SGTOOL_COMMAND, *command, "-o", output],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
    )
    assert result.returncode == 1 and result.stderr.endswith("then --resume\n")
    assert output.read_text().endswith("\n") and expected.startswith(output.read_text())
    cli(*command, "-o", output, "--resume")
    assert output.read_text() == expected


def test_journal_header_of_release_0_2_is_accepted(cli, tiny_options, image_directory, tmp_path):
    output, journal = tmp_path / "out.jsonl", tmp_path / "out.jsonl.run"
    cli("detect", image_directory / "0.jpg", *tiny_options, "-o", output)
    fingerprint = json.loads(journal.read_text().splitlines()[0])["settings"]["model"]
    unset_keys = (
        "detail detector device objects add_objects predicates min_score tidy min_object_score boxes fps"
    )
    settings = dict.fromkeys([*unset_keys.split(), "no-track"])
    settings |= {"model": fingerprint, "attributes": False, "top": DEFAULT_TOP, "per_pair": 1}
    journal.write_text(json.dumps({"folder": str(tmp_path), "settings": settings}) + "\n")
    cli("detect", image_directory / "[01].jpg", *tiny_options, "-o", output, "--resume")
    assert count_lines(output) == 2

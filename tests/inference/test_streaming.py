"""`detect` takes paths, images in memory, iterators and a list on stdin."""

import io
import json
import subprocess
import sys
import time
from itertools import count, islice

import av
import numpy as np
import pytest
from PIL import Image

import sgtool
from tests.io.samples import LOW_DETAIL, SGTOOL_COMMAND, count_lines, parse_json_lines


@pytest.fixture(scope="module")
def model(tiny_model):
    return sgtool.load_model(tiny_model)


@pytest.fixture
def set_stdin(monkeypatch):
    return lambda content: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


def test_images_in_memory_give_the_graph_of_their_file(model, coffee, tmp_path):
    Image.open(coffee).resize((96, 64)).save(path := tmp_path / "a.png")
    content, image, expected = path.read_bytes(), Image.open(path), model(path)
    array = np.asarray(image)
    sources = [
        content,
        bytearray(content),
        io.BytesIO(content),
        image,
        array,
        av.VideoFrame.from_image(image),
    ]
    graphs = list(sgtool.detect(sources, model))
    for single_source in content, io.BytesIO(content), image, array, array[None]:
        graphs += sgtool.detect(single_source, model)
    assert len(graphs) == 11 and graphs[0].digest == expected.digest and expected.objects
    for graph in graphs:
        assert (graph.image, graph.time, graph.objects) == (None, None, expected.objects)


def test_iterator_may_reuse_or_close_what_it_yields(model, coffee, astronaut):
    images = [Image.open(path).resize((96, 64)) for path in (coffee, astronaut)]

    def generate_sources():
        buffer = np.zeros((64, 96, 3), np.uint8)
        for image in images:
            buffer[:] = np.asarray(image)
            yield buffer
        buffer[:] = 0
        with Image.open(coffee) as image:
            yield image
        with coffee.open("rb") as file:
            yield file

    expected = [model(source).objects for source in (*images, Image.open(coffee), coffee)]
    assert [graph.objects for graph in sgtool.detect(generate_sources(), model)] == expected


def test_invalid_sources_get_short_errors_and_the_batch_continues(model, coffee):
    errors = []
    invalid_sources = [b"x" * 250_000, np.zeros((9, 9, 3)), {"a": "b" * 250_000}, None, "x" * 250_000]
    (graph,) = sgtool.detect([*invalid_sources, coffee], model, on_error=errors.append)
    assert graph.image == str(coffee) and len(errors) == 5
    assert all(len(str(error)) < 400 and "\n" not in str(error) for error in errors)
    assert [str(error).partition(":")[0] for error in errors[:4]] == [
        f"sources[{index}]" for index in range(4)
    ]


def test_graphs_before_a_missing_file_precede_its_exception(model, coffee, tmp_path):
    graphs = iter(sgtool.detect([coffee, tmp_path / "missing.jpg"], model))
    assert next(graphs).image == str(coffee)
    with pytest.raises(sgtool.SgtoolError, match="matches no image"):
        next(graphs)


def test_endless_iterator_of_frames_is_tracked(model, coffee):
    image = Image.open(coffee)
    graphs = list(islice(sgtool.detect((image for _ in count()), model, fps=2), 3))
    assert [graph.time for graph in graphs] == [0, 0.5, 1]
    ids = [[scene_object.id for scene_object in graph.objects] for graph in graphs]
    assert ids[0] and None not in ids[0] and ids[0] == ids[1] == ids[2]


def test_tracking_continues_across_invalid_frames(model, coffee):
    image = Image.open(coffee)
    frames = [image, None, None, None, image, None, image]
    first, second, third = sgtool.detect(frames, model, track=True, on_error=lambda error: None)
    assert (first.time, second.time, third.time) == (0, 4, 6) and second.objects == third.objects
    # The first frame's tracks have timed out. A restarted tracker would reuse their ids.
    assert min(entry.id for entry in second.objects) > max(entry.id for entry in first.objects)


def test_slow_iterator_is_not_read_ahead(model, coffee):
    yielded = []

    def generate_slowly():
        while True:
            time.sleep(0.3)
            yielded.append(coffee.read_bytes())
            yield yielded[-1]

    next(iter(sgtool.detect(generate_slowly(), model)))
    assert len(yielded) == 1


def test_consumed_iterator_is_an_error_and_a_list_can_be_repeated(model, coffee):
    from_list, from_iterator = sgtool.detect([coffee], model), sgtool.detect(iter([coffee]), model)
    assert list(from_list) == list(from_list) == list(from_iterator)
    with pytest.raises(sgtool.SgtoolError, match="already consumed"):
        list(from_iterator)


def test_images_in_memory_are_written_but_not_resumed(model, coffee, tmp_path):
    for name in "a.jsonl", "a.json":
        sgtool.detect(iter([coffee.read_bytes()]), model).write(tmp_path / name)
        assert json.loads((tmp_path / name).read_text())["width"] == 600
    with pytest.raises(sgtool.SgtoolError, match="`resume` identifies images by name"):
        sgtool.detect([coffee.read_bytes()], model).write(tmp_path / "a.jsonl", resume=True)


@pytest.mark.parametrize("template", ["{}\n{}\n", "\ufeff{}\r\n\r\n{}", ' "{}" \r{} \n\n'])
def test_stdin_list_is_read_as_editors_save_it(cli, tiny_options, set_stdin, coffee, astronaut, template):
    set_stdin(template.format(coffee, astronaut).encode())
    graphs = parse_json_lines(cli("detect", "-", *tiny_options).out)
    assert [graph["image"] for graph in graphs] == [str(coffee), str(astronaut)]


def test_stdin_that_is_not_a_list_is_refused(cli, set_stdin, coffee):
    for content in coffee.read_bytes(), str(coffee).encode("utf-16"):
        set_stdin(content)
        (line,) = cli("detect", "-", status=1).err.splitlines()
        assert line.endswith("give one path or URL per line")


def test_stdin_list_is_resumed(cli, tiny_options, set_stdin, coffee, astronaut, tmp_path):
    for line_count, content in enumerate([f"{coffee}\n", f"{coffee}\n{astronaut}\n"], 1):
        set_stdin(content.encode())
        cli("detect", "-", *tiny_options, "-o", tmp_path / "a.jsonl", "--resume")
        assert count_lines(tmp_path / "a.jsonl") == line_count


def test_each_stdin_line_is_answered_at_once_and_a_closed_pipe_is_no_error(coffee, astronaut):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen([*SGTOOL_COMMAND, "detect", "-", *LOW_DETAIL], text=True, **pipes)
    print(coffee, file=process.stdin, flush=True)
    assert json.loads(process.stdout.readline())["image"] == str(coffee)
    process.stdout.close()
    print(astronaut, file=process.stdin, flush=True)
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_unsupported_image_formats_in_a_directory_are_reported(cli, tiny_options, coffee, tmp_path):
    for name in "a.jpg", "b.CR3", "c.jxl", "notes.txt":
        (tmp_path / name).write_bytes(coffee.read_bytes())
    (line,) = cli("detect", tmp_path, *tiny_options).err.splitlines()
    assert line.startswith("warning: ") and "b.CR3 and 1 more" in line


def test_missing_extra_names_its_install_command(cli, monkeypatch, tmp_path):
    (tmp_path / "a.mp4").touch()
    for module, arguments, extra in (
        ("av", [], "video"),
        ("distributed", ["--cluster", "127.0.0.1:1"], "cluster"),
    ):
        monkeypatch.setitem(sys.modules, module, None)
        (line,) = cli("detect", tmp_path / "a.mp4", *arguments, status=1).err.splitlines()
        assert line.endswith(f'pip install ".[{extra}]"')

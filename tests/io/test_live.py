"""Live sources drop frames, reconnect after a break, and deliver each graph at once."""

import io
import json
import signal
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from itertools import islice, repeat

import av
import pytest
from PIL import Image

import sgtool
from sgtool.io import live
from sgtool.io.remote import fetch_url
from tests.io.samples import LOW_DETAIL, SGTOOL_COMMAND, encode_video, parse_json_lines, wait_until
from tests.io.servers import FRAME_RATE, create_basic_authorization, serve_http, serve_rtsp

CREDENTIALS = "admin:secret"
BLACK, WHITE = (Image.new("RGB", (64, 48), color) for color in ("black", "white"))


@pytest.fixture(autouse=True)
def reconnect_quickly(monkeypatch):
    monkeypatch.setattr(live, "_RECONNECT_INTERVAL", 0.05)


def serve_mjpeg(sessions, credentials):
    sessions = iter(sessions)

    def respond(request):
        if request.headers["Authorization"] != create_basic_authorization(credentials):
            return request.send(status=401)
        request.send(length=False, Content_Type="multipart/x-mixed-replace; boundary=frame")
        part = b""
        for image in next(sessions, []):
            image.save(jpeg := io.BytesIO(), "JPEG")
            part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
            part += jpeg.getvalue() + b"\r\n"
            request.wfile.write(part)
            time.sleep(1 / FRAME_RATE)
        request.wfile.write(part[:-20])  # the connection ends inside a frame

    return serve_http(respond)


@pytest.fixture(params=["rtsp", "http"])
def serve_camera(request):
    """Return a context manager that serves sessions of images, and yields the URL with credentials."""

    @contextmanager
    def serve(*sessions):
        with (serve_rtsp if request.param == "rtsp" else serve_mjpeg)(sessions, CREDENTIALS) as address:
            yield f"{request.param}://{CREDENTIALS}@{address}/main"

    return serve


def repeat_until(image, event):
    while not event.is_set():
        yield image


def test_stream_reconnects_after_a_cut_and_keeps_tracking(tiny_model, serve_camera, coffee):
    image, cut = Image.open(coffee).resize((96, 64)), threading.Event()
    with serve_camera(repeat_until(image, cut), [], repeat(image.resize((98, 64)))) as url:
        graphs = []
        for graph in sgtool.detect(url, sgtool.load_model(tiny_model), fps=FRAME_RATE, min_object_score=0.05):
            graphs.append(graph)
            cut.set()
            if graph.width == 98:
                break
    assert graphs[0].width == 96 and {graph.image for graph in graphs} == {url.replace(f"{CREDENTIALS}@", "")}
    times = [graph.time for graph in graphs]
    assert times == sorted(set(times))
    assert all(graph.objects and all(entry.id for entry in graph.objects) for graph in graphs)


def test_slow_consumer_gets_the_latest_frame(serve_camera):
    is_busy, has_sent_all = threading.Event(), threading.Event()

    def generate_frames():
        yield from repeat_until(BLACK, is_busy)
        yield from [BLACK] * 10 + [WHITE] * 10
        has_sent_all.set()
        yield from repeat(WHITE)

    with serve_camera(generate_frames()) as url:
        stream = fetch_url(url)
        with closing(stream.sample_frames(FRAME_RATE, reconnect_timeout=0)) as frames:
            assert next(frames)[1].pixels.getpixel((0, 0))[0] < 10
            is_busy.set()
            wait_until(has_sent_all.is_set)
            assert next(frames)[1].pixels.getpixel((0, 0))[0] > 245


def test_stream_that_stays_down_is_an_error_without_credentials(cli, tiny_options, serve_camera, tmp_path):
    output = tmp_path / "a.jsonl"
    with serve_camera([WHITE] * 15) as url:
        result = cli("detect", url, *tiny_options, "--reconnect-timeout", 2, "-o", output, status=1)
    warning, error = result.err.splitlines()
    assert "reconnecting" in warning and "gave no frame within --reconnect-timeout 2" in error
    assert output.read_text() and "secret" not in result.err + output.read_text()
    assert "secret" not in (tmp_path / "a.jsonl.run").read_text()


def test_wrong_password_fails_at_once_and_is_not_shown(cli, serve_camera):
    with serve_camera() as url:
        (line,) = cli("detect", url.replace("secret", "hunter2"), status=1).err.splitlines()
    assert "401" in line and "hunter2" not in line and "admin" not in line


def test_graphs_reach_a_pipe_while_the_stream_runs_and_ctrl_c_ends_it():
    with serve_rtsp([repeat(WHITE)]) as address:
        process = subprocess.Popen(
            [*SGTOOL_COMMAND, "detect", f"rtsp://{address}/main", *LOW_DETAIL, "--no-track", "--fps", "0.01"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
        )
        assert json.loads(process.stdout.readline())["image"] == f"rtsp://{address}/main"
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)


def test_rtsp_recording_ends_without_reconnecting():
    with serve_rtsp([[WHITE] * FRAME_RATE], duration=1) as address:
        assert list(fetch_url(f"rtsp://{address}/main").sample_frames(FRAME_RATE, reconnect_timeout=0))


def test_mpeg_ts_without_a_length_is_live(tmp_path):
    content = encode_video(tmp_path / "a.ts", [WHITE] * 30, "h264").read_bytes()
    with serve_http(
        lambda request: request.send(content, length=False, Content_Type="video/mp2t")
    ) as address:
        stream = fetch_url(f"http://{address}/live")
        with closing(stream.sample_frames(FRAME_RATE, reconnect_timeout=60)) as frames:
            assert [image[1:] for _, image in islice(frames, 3)] == [WHITE.size] * 3


def test_live_source_is_refused_where_it_would_never_finish(cli, tiny_options, coffee, tmp_path):
    with serve_rtsp([]) as address:
        for arguments in [coffee], ["-o", tmp_path / "a.html"], ["-o", tmp_path / "a.jsonl", "--resume"]:
            (line,) = cli(
                "detect", f"rtsp://{address}/main", *tiny_options, *arguments, status=1
            ).err.splitlines()
            assert "is a live stream" in line


def test_camera_index_opens_the_capture_device(cli, tiny_options, monkeypatch):
    open_container, opened_devices = av.open, []

    def open_test_pattern(device, format, options):
        opened_devices.append((device, format))
        return open_container("testsrc=size=64x48:duration=0.2", format="lavfi")

    monkeypatch.setattr(av, "open", open_test_pattern)
    monkeypatch.setattr(live.sys, "platform", "linux")
    result = cli("detect", "--camera", 2, "--reconnect-timeout", 0, *tiny_options, status=1)
    assert opened_devices == [("/dev/video2", "v4l2")]
    assert {(graph["image"], graph["width"]) for graph in parse_json_lines(result.out)} == {("camera:2", 64)}


def test_missing_camera_and_conflicting_sources_are_one_line_errors(cli, coffee, tmp_path):
    (line,) = cli("detect", "--camera", tmp_path / "video0", status=1).err.splitlines()
    assert "gives no frames" in line
    assert (
        "either sources or --camera" in cli("detect", coffee, "--camera", tmp_path / "video0", status=2).err
    )

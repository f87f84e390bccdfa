"""`sgtool serve` as a process."""

import http.client
import json
import signal
import socket
import subprocess
import sys

import pytest

from .conftest import TIMEOUT


def test_sigterm_finishes_the_request_in_progress_with_the_graph_of_detect(cli, coffee):
    expected = json.loads(cli("detect", coffee, "--device", "cpu", "--top", 2).out)
    del expected["image"]
    content = coffee.read_bytes()
    command = [sys.executable, "-m", "sgtool", "serve", "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("listening on "))
            address = line.strip().removeprefix("listening on http://")
            assert address.startswith("127.0.0.1:")
            upload, idle = (http.client.HTTPConnection(address, timeout=TIMEOUT) for _ in range(2))
            upload.request("POST", "/v1/detect?top=2", content[:100], {"Content-Length": str(len(content))})
            idle.request("GET", "/healthz")
            assert json.load(idle.getresponse()) == {"status": "ok"}
            process.send_signal(signal.SIGTERM)
            assert idle.sock.recv(1) == b""  # the shutdown has begun
            upload.send(content[100:])
            assert json.load(upload.getresponse()) == expected
            assert (process.wait(TIMEOUT), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def test_occupied_port_is_one_error_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        (line,) = cli("serve", "--port", port, "--device", "cpu", status=1).err.splitlines()
    assert f"--host 127.0.0.1 --port {port} (Address already in use)" in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--max-queue", 0], "--max-queue 0 is out of range"), (["--host", ""], "is empty")],
)
def test_invalid_option_is_one_error_line(cli, arguments, message):
    (line,) = cli("serve", *arguments, "--device", "cpu", status=1).err.splitlines()
    assert message in line


def test_missing_extra_gives_the_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "[serve]" in cli("serve", "--device", "cpu", status=1).err

"""A Dask cluster that is started with the documented commands gives the local output."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image

from sgtool.runtime.devices import count_cpu_cores
from tests.io.samples import LOW_DETAIL, SGTOOL_COMMAND, encode_video, wait_until


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def read_documented_command(role, scheduler_port):
    """Return the `dask ROLE` command of docs/scale.md, with its addresses moved to the loopback interface."""
    page = (Path(__file__).parents[2] / "docs" / "scale.md").read_text()
    command = re.search(rf"^dask {role} [^#\n]*", page, re.M)[0]
    assert "--host 10." in command and "--dashboard-address 10." in command
    command = re.sub(r"10\.0\.0\.\d", "127.0.0.1", command).replace(":8787", ":0")
    return [sys.executable, "-m", *command.replace("8786", str(scheduler_port)).split()]


def list_listening_hosts(process_id):
    processes = [parent := psutil.Process(process_id), *parent.children(recursive=True)]
    connections = [connection for process in processes for connection in process.net_connections()]
    return {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}


def test_cluster_that_loses_a_worker_matches_the_local_output(cli, coffee, tmp_path):
    from distributed import Client
    from distributed.system import MEMORY_LIMIT

    (directory := tmp_path / "images").mkdir()
    image = Image.open(coffee)
    encode_video(directory / "2.mp4", [image.rotate(angle) for angle in range(12)], bit_rate=4 * 10**6)
    for angle in range(30):
        image.rotate(angle).save(directory / f"{angle}.jpg")
    (directory / "3.jpg").write_text("not an image")
    arguments = ["detect", directory, *LOW_DETAIL, "--fps", "10"]
    local = cli("--quiet", *arguments, status=1)
    assert local.out.count('"id":1}') > 8

    port, output = find_free_port(), tmp_path / "out.jsonl"
    address = f"tcp://127.0.0.1:{port}"
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    options = {
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
        "cwd": tmp_path,
        "env": environment,
    }
    processes = [
        subprocess.Popen(read_documented_command(role, port), start_new_session=True, **options)
        for role in ("scheduler", "worker", "worker")
    ]
    try:
        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            assert [list_listening_hosts(process.pid) for process in processes] == [{"127.0.0.1"}] * 3
            for worker in client.scheduler_info()["workers"].values():
                assert (worker["memory_limit"] or MEMORY_LIMIT) == MEMORY_LIMIT
            command = [*SGTOOL_COMMAND, *arguments, "--cluster", address, "-o", output]
            detection = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
            processes.append(detection)
            wait_until(lambda: all(client.processing().values()))
            os.killpg(processes[1].pid, signal.SIGKILL)  # with its nanny, which would restart it
            errors = detection.communicate(timeout=600)[1]
            thread_counts = client.run(lambda: __import__("torch").get_num_threads())
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert (output.read_text(), errors, detection.returncode) == (local.out, local.err, 1)
    assert min(thread_counts.values()) >= min(2, psutil.cpu_count(logical=False), count_cpu_cores())

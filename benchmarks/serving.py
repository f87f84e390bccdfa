"""Compare `sgtool serve` under concurrent clients with `detect`, and track the memory of the server.

    python benchmarks/serving.py DIRECTORY [--images 200] [--requests 5000] [--clients 8] [--model M]

Both rates exclude start-up. The clients run on the server's machine. Memory is read from Linux's /proc.
"""

import argparse
import http.client
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import batched, cycle, islice
from pathlib import Path

import sgtool


def measure_detect_rate(paths, arguments):
    """Return the images per second of `detect`, after a warm-up pass."""
    model = sgtool.load_model(arguments.model, device=arguments.device)
    list(sgtool.detect(paths[: arguments.clients], model))
    start_time = time.perf_counter()
    return sum(1 for _ in sgtool.detect(paths, model)) / (time.perf_counter() - start_time)


@contextmanager
def start_server(arguments):
    """Yield the process id and the address of a running server."""
    command = [sys.executable, "-m", "sgtool", "serve", "--port", "0"]
    command += ["--model", arguments.model, "--device", arguments.device]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if match := re.match(r"listening on http://(\S+)", line):
                    yield process.pid, match[1]
                    return
                print(line, end="", file=sys.stderr)
            sys.exit("the server did not start")
        finally:
            process.terminate()


def post_image(address, path):
    with closing(http.client.HTTPConnection(address)) as connection:
        connection.request("POST", "/v1/detect", path.read_bytes())
        response = connection.getresponse()
        body = response.read()
    if response.status != 200:
        raise RuntimeError(f"{path}: status {response.status}: {body.decode()}")


def read_resident_megabytes(process_id):
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--model", default="default")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    paths = sorted(arguments.directory.glob("*.jpg"))[: arguments.images]
    detect_rate = measure_detect_rate(paths, arguments)
    print(f"detect: {detect_rate:.2f} images/s")

    with start_server(arguments) as (process_id, address), ThreadPoolExecutor(arguments.clients) as clients:
        post = partial(post_image, address)
        list(clients.map(post, paths[: arguments.clients]))
        request_count = 0
        for chunk in batched(islice(cycle(paths), arguments.requests), len(paths)):
            start_time = time.perf_counter()
            request_count += len(list(clients.map(post, chunk)))
            rate = len(chunk) / (time.perf_counter() - start_time)
            print(
                f"serve, after {request_count:,} requests: {rate:.2f} images/s, "
                f"{rate / detect_rate:.0%} of detect, {read_resident_megabytes(process_id):.0f} MB"
            )


if __name__ == "__main__":
    main()

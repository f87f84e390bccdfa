"""Time `sgtool graph` at a usual size and at ten times that, and the web page of 1,000 images.

Usage: python benchmarks/drawing.py DATA_DIRECTORY [--scale FACTOR]
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from msgspec.structs import replace
from playwright.sync_api import sync_playwright

from sgtool import Relation, SceneGraph, SceneObject, read_graphs, write_graphs

RELATIONS_PER_IMAGE = 10
THUMBNAIL_DELAY_SECONDS = 3
WAIT_FOR_FRAME = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"


def create_random_graph(object_count):
    """Return a graph with two random relations per object, the hardest kind to lay out."""
    randrange = random.Random(0).randrange
    relations = [
        Relation(randrange(object_count), "next to", randrange(object_count), 0.5)
        for _ in range(2 * object_count)
    ]
    return SceneGraph(objects=[SceneObject("thing")] * object_count, relations=relations)


def time_command(graphs, output, image_directory):
    """Return the wall-clock and the CPU seconds of one `sgtool graph` process."""
    source = output.with_name("source.jsonl")
    write_graphs(graphs, source)
    arguments = ["graph", source, "-o", output, "--overwrite", "--photos", image_directory]
    start = os.times()
    subprocess.run([sys.executable, "-m", "sgtool", *arguments], check=True)
    end = os.times()
    cpu_seconds = end.children_user + end.children_system - start.children_user - start.children_system
    return end.elapsed - start.elapsed, cpu_seconds


def time_page(path):
    """Print the wall-clock and main-thread CPU time of each interaction, up to its first frame."""
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def get_cpu_seconds():
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

        actions = {
            "load": lambda: page.goto(path.as_uri()),
            "filter": lambda: page.fill("#q", "people not wearing hats"),
            "clear the filter": lambda: page.fill("#q", ""),
            "move a slider": lambda: page.press("#relations", "PageUp"),
            "open an image": lambda: page.dispatch_event(".tile", "click"),
        }
        print(f"page of {path.stat().st_size / 1e6:.0f} MB")
        for name, action in actions.items():
            time.sleep(THUMBNAIL_DELAY_SECONDS)
            cpu_start, wall_start = get_cpu_seconds(), time.perf_counter()
            action()
            page.evaluate(WAIT_FOR_FRAME)
            wall_seconds = time.perf_counter() - wall_start
            print(f"  {name}: {wall_seconds:.2f} s ({get_cpu_seconds() - cpu_start:.2f} s main-thread CPU)")


def run_benchmark(data_directory, scale, output_directory):
    image_directory = data_directory.resolve() / "vrd/sg_dataset/sg_test_images"
    predictions = [
        replace(graph.filter(top=RELATIONS_PER_IMAGE), image=str(image_directory / graph.image))
        for graph in read_graphs(data_directory / "vrd-reference/lu2016-relationship.jsonl")
        if (image_directory / graph.image).exists()
    ]

    def repeat_predictions(count):
        return islice(cycle(predictions), count)

    cases = [
        (".png", "images", repeat_predictions, 1),
        (".svg", "objects", lambda count: [create_random_graph(count)], 100),
        (".html", "images", repeat_predictions, 100),
        (".csv", "images", repeat_predictions, 10_000),
        (".parquet", "images", repeat_predictions, 10_000),
        (".graphml", "images", repeat_predictions, 1000),
    ]
    for suffix, unit, create_graphs, usual_count in cases:
        for count in (max(1, round(factor * scale * usual_count)) for factor in (1, 10)):
            output = output_directory / f"out{suffix}"
            wall_seconds, cpu_seconds = time_command(create_graphs(count), output, image_directory)
            print(f"{suffix}, {count:,} {unit}: {wall_seconds:.2f} s ({cpu_seconds:.2f} s CPU)", flush=True)
    time_page(output_directory / "out.html")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="contains vrd/ and vrd-reference/")
    parser.add_argument("--scale", type=float, default=1, help="multiplies all sizes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(options.data_directory, options.scale, Path(directory))

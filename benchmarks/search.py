"""Time `sgtool search` relative to parsing the collection with json.loads. The target is a ratio of 2.

    python benchmarks/search.py DATA/vg-sample [--video]

The collection repeats the directory's graphs in shuffled order. In every copy but the first, the objects are
shuffled too, so that the copies are new graphs and a query does not find its best hits early.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from itertools import count, islice
from pathlib import Path

from msgspec.structs import replace

from sgtool import read_graphs, search
from sgtool.io.graph_files import write_graph_file

QUERIES = [
    "man wear shirt",
    "person hold umbrella, person wear hat",
    "man wear *, man stand on *, * on table",
    "man 1 wear shirt 1, man 2 wear shirt 2, man 1 next to man 2, tree behind man 1",
    "people not wearing a helmet or a dog on a bed",
    "giraffe not wear hat and ride surfboard",
    "man not * *",
    "flowers in a vase on a table",
    "exactly three giraffes",
]
FRAMES_PER_SCENE = 50
FRAME_RATE = 25


def generate_images(graphs):
    generator = random.Random(0)
    for copy_index in count():
        for graph in generator.sample(graphs, len(graphs)):
            objects = generator.sample(graph.objects, len(graph.objects)) if copy_index else graph.objects
            yield replace(graph, image=f"{copy_index}/{graph.image}", objects=objects)


def generate_frames(graphs):
    scenes = (graph for graph in generate_images(graphs) for _ in range(FRAMES_PER_SCENE))
    for frame_index, graph in enumerate(scenes):
        objects = [replace(scene_object, id=index) for index, scene_object in enumerate(graph.objects, 1)]
        yield replace(graph, image="clip.mp4", time=frame_index / FRAME_RATE, objects=objects)


def parse_lines(path):
    with path.open(encoding="utf-8") as file:
        for line in file:
            json.loads(line)


def measure_cpu_time(repeat_count, function, *arguments, **options):
    """Return the minimum CPU time of several calls in seconds, including that of child processes."""
    durations = []
    for _ in range(repeat_count):
        start = sum(os.times()[:4])
        function(*arguments, **options)
        durations.append(sum(os.times()[:4]) - start)
    return min(durations)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="contains .jsonl files of graphs")
    parser.add_argument("--graphs", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--video", action="store_true", help="make the graphs frames of a video")
    options = parser.parse_args()
    graphs = [graph for file in sorted(options.directory.glob("*.jsonl")) for graph in read_graphs(file)]
    generate_graphs = generate_frames if options.video else generate_images
    with tempfile.TemporaryDirectory() as directory:
        collection = Path(directory, "collection.jsonl")
        write_graph_file(islice(generate_graphs(graphs), options.graphs), collection)
        queries = {text: text for text in QUERIES}
        for graph in graphs[0], max(graphs, key=lambda graph: len(graph.relations)):
            file = Path(directory, f"query{len(queries)}.json")
            write_graph_file([graph], file)
            queries[f"a graph of {len(graph.objects)} objects and {len(graph.relations)} relations"] = file

        baseline = measure_cpu_time(options.repeats, parse_lines, collection)
        megabytes = collection.stat().st_size / 1e6
        print(f"{options.graphs:,} graphs, {megabytes:.0f} MB: json.loads takes {baseline:.2f} s")
        print("  Python           CLI")
        for name, query in queries.items():
            command = [sys.executable, "-m", "sgtool", "-q", "search", collection, query]
            durations = (
                measure_cpu_time(options.repeats, search, collection, query),
                measure_cpu_time(options.repeats, subprocess.run, command, check=True, capture_output=True),
            )
            print(*(f"{seconds:5.2f} s {seconds / baseline:5.2f}x " for seconds in durations), name)


if __name__ == "__main__":
    main()

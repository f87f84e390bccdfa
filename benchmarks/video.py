"""Measure tracking: id stability on two clips, the added CPU time, and memory over an hour of video.

    python benchmarks/video.py DATA/videos OUTPUT_DIRECTORY [--fps 2]

OUTPUT_DIRECTORY caches the untracked graphs and their CPU time, so the detector runs only once.
"""

import argparse
import time
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import psutil
from msgspec.structs import replace
from PIL import Image

import sgtool
from sgtool.inference.smoothing import track_and_smooth
from sgtool.io.video import write_video
from sgtool.models.postprocess import PostProcessOptions

REPLAY_DURATION = 3600  # seconds of video
MEMORY_SAMPLE_INTERVAL = 600  # seconds of video
LEFT, CENTER, RIGHT, ANYWHERE = (0,), (1,), (2,), (0, 1, 2)


class Appearance(NamedTuple):
    """An interval in which one object stays in view."""

    start: int  # seconds
    end: int
    columns: tuple[int, ...]  # the thirds of the image width in which its center may lie


# By (clip, label). Model-labelled from one frame per second.
APPEARANCES = {
    ("bottle-detection", "bottle"): [
        Appearance(0, 7, LEFT),
        Appearance(12, 17, LEFT),
        Appearance(28, 39, LEFT),
        Appearance(0, 17, CENTER),
        Appearance(22, 39, CENTER),
        Appearance(0, 32, RIGHT),
        Appearance(35, 39, RIGHT),
    ],
    ("one-by-one-person-detection", "person"): [
        Appearance(start, end, ANYWHERE)
        for start, end in [(6, 19), (23, 44), (51, 70), (75, 86), (93, 120), (124, 136)]
    ],
}


def detect_untracked(video, output_directory, fps):
    """Return the graphs without tracking, and the CPU seconds that they took."""
    graphs_path = output_directory / f"{video.stem}-{fps:g}.jsonl"
    seconds_path = graphs_path.with_suffix(".seconds")
    if not seconds_path.exists():
        start = time.process_time()
        sgtool.detect(video, fps=fps, track=False).write(graphs_path, overwrite=True)
        seconds_path.write_text(str(time.process_time() - start))
    return list(sgtool.read_graphs(graphs_path)), float(seconds_path.read_text())


def time_tracking(graphs, fps):
    """Return the tracked graphs, and the CPU seconds that they took."""
    start = time.process_time()
    tracked_graphs = list(track_and_smooth(graphs, fps, PostProcessOptions()))
    return tracked_graphs, time.process_time() - start


def collect_ids(graphs, label, appearance):
    return {
        scene_object.id
        for graph in graphs
        for scene_object in graph.objects
        if scene_object.label == label
        and appearance.start - 1 < graph.time < appearance.end + 1
        and (scene_object.box[0] + scene_object.box[2]) / 2 * 3 // graph.width in appearance.columns
    }


def count_unique_ids(id_sets):
    """Count the appearances that have exactly one id, which no other appearance has."""
    return sum(len(ids) == 1 and sum(bool(ids & other) for other in id_sets) == 1 for ids in id_sets)


def count_dropouts(graphs):
    """Count the triplets that are absent for exactly one frame."""
    triplets = [set(graph.triplets()) for graph in graphs]
    windows = zip(triplets, triplets[1:], triplets[2:], strict=False)
    return sum(len((previous & following) - current) for previous, current, following in windows)


def measure_memory(graphs, output_directory, fps):
    """Run `detect` on a long video with `graphs` replayed in place of the network; return MB over time."""
    video = output_directory / "hour.mp4"
    frame_count = int(REPLAY_DURATION * fps)
    write_video(((index / fps, Image.new("RGB", (64, 36))) for index in range(frame_count)), video)
    model, megabytes = sgtool.load_model(), []

    def replay_graphs(requests, *_):
        for count, (request, graph) in enumerate(zip(requests, cycle(graphs), strict=False), 1):
            if count % int(MEMORY_SAMPLE_INTERVAL * fps) == 0:
                megabytes.append(round(psutil.Process().memory_info().rss / 1e6, 1))
            yield replace(graph, image=str(video), time=request.time)

    model.predict = replay_graphs
    sgtool.detect(video, model, fps=fps).write(video.with_suffix(".jsonl"), overwrite=True)
    return megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--fps", type=float, default=1)
    options = parser.parse_args()
    import_seconds = None
    for (name, label), appearances in APPEARANCES.items():
        video = options.video_directory / f"{name}.mp4"
        untracked, detection_seconds = detect_untracked(video, options.output_directory, options.fps)
        if import_seconds is None:
            _, import_seconds = time_tracking(untracked[:1], options.fps)
        tracked, tracking_seconds = time_tracking(untracked, options.fps)
        id_sets = [collect_ids(tracked, label, appearance) for appearance in appearances]
        print(
            f"{name}: {count_unique_ids(id_sets)} of {len(id_sets)} appearances have a unique id: {id_sets}"
        )
        print(
            f"  one-frame dropouts: {count_dropouts(untracked)} untracked, {count_dropouts(tracked)} tracked"
        )
        overhead = (import_seconds + tracking_seconds) / detection_seconds
        print(
            f"  CPU seconds: detection {detection_seconds:.1f}, tracker import {import_seconds:.2f}, "
            f"tracking {tracking_seconds:.2f}: {overhead:.1%} more"
        )
    megabytes = measure_memory(untracked, options.output_directory, options.fps)
    print(f"MB after every {MEMORY_SAMPLE_INTERVAL} seconds of video:", *megabytes)


if __name__ == "__main__":
    main()

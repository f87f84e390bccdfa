"""Compare the exported file with `detect`, image by image in one process: CPU time and agreement.

    python benchmarks/export.py DIRECTORY [--count 100] [--model M] [--size 4000 3000]

Both get the same decoded pixels. As a baseline for the agreement, `detect` also runs on each image with one
pixel changed. Under `taskset -c 0` both use one thread.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

import sgtool
from sgtool.runtime.devices import count_cpu_cores


def load_exported_model(model):
    """Export `model`, and return a function from an image to the file's triplets."""
    import onnxruntime  # after sgtool.runtime, which disables its telemetry

    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = count_cpu_cores()
    with tempfile.TemporaryDirectory() as directory:
        sgtool.export(path := Path(directory, "model.onnx"), model)
        print(f"file size: {path.stat().st_size / 1e6:.0f} MB")
        session = onnxruntime.InferenceSession(path, session_options)
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}

    def predict_triplets(image):
        _, labels, _, relations, _ = session.run(None, {"image": image})
        names = [metadata["labels"][label] for label in labels]
        return [
            (names[subject_index], metadata["predicates"][predicate], names[object_index])
            for subject_index, predicate, object_index in relations
        ]

    return predict_triplets


def change_one_pixel(image):
    changed = image.copy()
    changed[image.shape[0] // 2, image.shape[1] // 2] ^= 8
    return changed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--model")
    parser.add_argument("--size", type=int, nargs=2, help="resize the images to this width and height first")
    arguments = parser.parse_args()
    model = sgtool.load_model(arguments.model, device="cpu")
    methods = {
        "detect": lambda image: model(image).triplets(),
        "file": load_exported_model(model),
        "detect, one pixel changed": lambda image: model(change_one_pixel(image)).triplets(),
    }

    triplets, cpu_seconds = {name: [] for name in methods}, {name: [] for name in methods}
    for path in sorted(arguments.directory.iterdir())[: arguments.count]:
        decoded = Image.open(path).convert("RGB")
        image = np.asarray(decoded.resize(arguments.size or decoded.size))
        for name, predict in methods.items():
            start_time = time.process_time()
            triplets[name].append(predict(image))
            cpu_seconds[name].append(time.process_time() - start_time)

    for name in methods:
        pairs = list(zip(triplets[name], triplets["detect"], strict=True))
        matched_count = sum((Counter(actual) & Counter(expected)).total() for actual, expected in pairs)
        same_first = np.mean([actual[:1] == expected[:1] for actual, expected in pairs])
        speed_ratio = np.median(np.divide(cpu_seconds["detect"], cpu_seconds[name]))
        print(
            f"{name}: {1000 * np.median(cpu_seconds[name]):.0f} ms of CPU, "
            f"{speed_ratio:.0%} of detect's speed; "
            f"{matched_count / sum(map(len, triplets['detect'])):.0%} of its relations, "
            f"the same first relation in {same_first:.0%}"
        )


if __name__ == "__main__":
    main()

"""Time sgtool and sgbench, each as a whole process, on generated predictions of VG150's test size.

    python benchmarks/evaluation.py [IMAGE_COUNT]

Both compute R and mR at 20, 50 and 100 with one predicate per pair, and object recall. sgtool adds bootstrap
intervals and the causes of misses, and sgbench its predicate rank. No two ground-truth objects of an image
overlap, so the two matching rules coincide. sgbench's command line requires tifffile.
"""

import json
import random
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from processes import measure

LABEL_COUNT, PREDICATE_COUNT = 150, 50
LABEL_WEIGHTS = [1 / (rank + 3) for rank in range(LABEL_COUNT)]
PREDICATE_WEIGHTS = [1 / (rank + 1) ** 2 for rank in range(PREDICATE_COUNT)]

# Per image. The ground-truth objects lie on a grid.
OBJECT_COUNT, RELATION_COUNT, DETECTION_COUNT, PREDICTION_COUNT = 12, 7, 30, 100
GRID_COLUMNS, GRID_STRIDE, BOX_SIZE, IMAGE_WIDTH, IMAGE_HEIGHT = 4, 120, 100, 480, 360
LABEL_ACCURACY, BOX_JITTER = 0.6, 22


class Graph(NamedTuple):
    objects: list  # (label, box)
    triplets: list  # (subject, object, predicate)


def generate_triplets(rng, count, object_count):
    pair_indices = rng.sample(range(object_count * (object_count - 1)), count)
    predicates = rng.choices(range(PREDICATE_COUNT), PREDICATE_WEIGHTS, k=count)
    triplets = []
    for pair_index, predicate in zip(pair_indices, predicates, strict=True):
        offset, subject = divmod(pair_index, object_count)
        triplets.append((subject, (subject + 1 + offset) % object_count, predicate))
    return triplets


def generate_image(rng):
    """Return the ground truth and the prediction."""
    labels = rng.choices(range(LABEL_COUNT), LABEL_WEIGHTS, k=OBJECT_COUNT + DETECTION_COUNT)
    objects = []
    for index, label in enumerate(labels[:OBJECT_COUNT]):
        top, left = (GRID_STRIDE * position for position in divmod(index, GRID_COLUMNS))
        objects.append((label, [left, top, left + BOX_SIZE, top + BOX_SIZE]))
    detections = []
    for index, wrong_label in enumerate(labels[OBJECT_COUNT:]):
        true_label, box = objects[index % OBJECT_COUNT]
        label = true_label if rng.random() < LABEL_ACCURACY else wrong_label
        detections.append((label, [round(value + rng.uniform(-BOX_JITTER, BOX_JITTER), 1) for value in box]))
    ground_truth = Graph(objects, generate_triplets(rng, RELATION_COUNT, OBJECT_COUNT))
    return ground_truth, Graph(detections, generate_triplets(rng, PREDICTION_COUNT, DETECTION_COUNT))


def format_sgtool_line(image_index, graph, with_scores):
    relations = [
        {"subject": subject, "predicate": f"p{predicate}", "object": target}
        | ({"score": round(1 / (rank + 2), 5)} if with_scores else {})
        for rank, (subject, target, predicate) in enumerate(graph.triplets)
    ]
    objects = [{"label": f"c{label}", "box": box} for label, box in graph.objects]
    record = {"image": f"{image_index}.jpg", "width": IMAGE_WIDTH, "height": IMAGE_HEIGHT}
    return json.dumps(record | {"objects": objects, "relations": relations}) + "\n"


def write_files(directory, image_count):
    """Write .jsonl files for sgtool and .json files for sgbench, streamed to keep this process small."""
    rng = random.Random(0)
    # As a dict, the test ids spare sgbench a linear search for every image.
    test_ids = json.dumps(dict.fromkeys(range(image_count)))
    with (
        (directory / "truth.jsonl").open("w") as sgtool_truth,
        (directory / "predictions.jsonl").open("w") as sgtool_predictions,
        (directory / "truth.json").open("w") as sgbench_truth,
        (directory / "predictions.json").open("w") as sgbench_predictions,
    ):
        predicates = list(range(PREDICATE_COUNT))
        sgbench_truth.write(f'{{"predicate_classes": {predicates}, "test_image_ids": {test_ids}, "data": [')
        sgbench_predictions.write('{"version": 1, "images": [')
        for index in range(image_count):
            ground_truth, prediction = generate_image(rng)
            sgtool_truth.write(format_sgtool_line(index, ground_truth, with_scores=False))
            sgtool_predictions.write(format_sgtool_line(index, prediction, with_scores=True))

            separator = "," if index else ""
            boxes = [{"category_id": label, "bbox": box} for label, box in ground_truth.objects]
            record = {"image_id": str(index), "annotations": boxes, "relations": ground_truth.triplets}
            sgbench_truth.write(separator + json.dumps(record))
            boxes = [{"category": label, "bbox": box} for label, box in prediction.objects]
            record = {"id": str(index), "annotation": boxes, "triplets": prediction.triplets}
            sgbench_predictions.write(separator + json.dumps(record))
        sgbench_truth.write("]}")
        sgbench_predictions.write("]}")


def main(image_count=26_000):
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_files(directory, image_count)
        files = [directory / "truth.jsonl", "--predictions", directory / "predictions.jsonl"]
        sgtool_run = measure("-m", "sgtool", "eval", *files, "--protocol", "vg", "--per-pair", 1, "--json")
        sgbench_run = measure("-m", "sgbench", directory / "truth.json", directory / "predictions.json")

    sgbench_values = dict(line.split(": ") for line in sgbench_run.output.splitlines())
    print(f"{image_count:,} images × {PREDICTION_COUNT} predictions")
    for result in json.loads(sgtool_run.output)["results"]:
        for metric, value in (("R", result["recall"]["value"]), ("mR", result["mean_recall"])):
            name = f"{metric}@{result['top']}"
            print(f"{name:7} sgtool {value:.6f}  sgbench {float(sgbench_values[name]):.6f}")
    print(f"sgtool  {sgtool_run}\nsgbench {sgbench_run}")
    print(f"sgtool is {sgbench_run.cpu_seconds / sgtool_run.cpu_seconds:.1f} times as fast, in CPU time")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Small datasets with a rule that a model must find, and helpers to train on them."""

import json
import random

import numpy as np
from safetensors.numpy import load_file

import sgtool


def format_settings(**values):
    return [argument for name, value in values.items() for argument in ("--set", f"{name}={value}")]


CONVERGING = format_settings(width=32, epochs=4, min_steps=120)  # enough to learn `create_stack_graph`
BRIEF = format_settings(width=16, epochs=2, min_steps=4)


def create_stack_graph(index, labels=("crate", "pallet")):
    """One object on or beside another, and an unrelated lamp. Every tenth graph has no relation."""
    rng = random.Random(index)
    x, y, is_stacked = rng.randint(0, 40), rng.randint(30, 60), index % 2
    first_box = [x, y - 25, x + 25, y] if is_stacked else [x + 30, y, x + 55, y + 25]
    boxes = {labels[0]: first_box, labels[1]: [x, y, x + 25, y + 25], "lamp": [90, 0, 100, 10]}
    relation = {"subject": 0, "predicate": "stacked on" if is_stacked else "beside", "object": 1}
    return {
        "image": f"{index}.png",
        "width": 100,
        "height": 100,
        "objects": [{"label": label, "box": box} for label, box in boxes.items()],
        "relations": [relation] if index % 10 < 9 else [],
    }


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def load_weights(model_directory):
    return load_file(model_directory / "model.safetensors")


def have_equal_weights(first_directory, second_directory):
    first, second = load_weights(first_directory), load_weights(second_directory)
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def compute_recall(dataset, model_directory, task="predcls", top=1):
    report = sgtool.evaluate(dataset, model=model_directory, task=task, per_pair=1, top=top)
    return report.results[0].recall.value

"""The metrics log and the learning curves of a run."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sgtool.utils.files import atomic_output, write_bytes_atomically

EpochRecord = dict[str, Any]
"""A line of the metrics log: `stage`, `epoch`, `losses` by name, and any keys of VALIDATION_METRICS."""

VALIDATION_METRICS = {"recall": "R@50", "object_recall": "object recall"}  # display names by key


def format_record(record: EpochRecord) -> str:
    """Return the total loss and the validation metrics of one epoch, for the log."""
    metrics = [
        f"validation {name} {100 * record[key]:.1f}"
        for key, name in VALIDATION_METRICS.items()
        if key in record
    ]
    return ", ".join([f"loss {sum(record['losses'].values()):.3f}", *metrics])


def flatten_record(record: EpochRecord) -> dict[str, float]:
    """Return one epoch's values for an experiment tracker, named as "relations/loss/salience"."""
    losses = {f"loss/{name}": value for name, value in record["losses"].items()}
    metrics = {key: record[key] for key in VALIDATION_METRICS if key in record}
    return {f"{record['stage']}/{name}": value for name, value in (losses | metrics).items()}


def write_metrics(history: Sequence[EpochRecord], path: Path) -> None:
    """Write one JSON line per epoch."""
    write_bytes_atomically(path, "".join(json.dumps(record) + "\n" for record in history).encode())


def draw_curves(history: Sequence[EpochRecord], path: Path) -> None:
    """Plot the losses of each stage and the validation metrics against the epoch."""
    from matplotlib.figure import Figure

    panels: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))  # [title][curve]
    for record in history:
        for name, loss in record["losses"].items():
            panels[f"Training loss: {record['stage']}"][name][record["epoch"]] = loss
        for key in VALIDATION_METRICS.keys() & record.keys():
            panels["Validation (%)"][VALIDATION_METRICS[key]][record["epoch"]] = 100 * record[key]
    figure = Figure(figsize=(4.5 * max(len(panels), 1), 3.4), layout="constrained")
    for panel_number, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), panel_number)
        for name, points in curves.items():
            axes.plot(list(points), list(points.values()), marker="o", markersize=3, label=name)
        axes.set(title=title, xlabel="epoch")
        axes.locator_params("x", integer=True)
        axes.legend(frameon=False)
    with atomic_output(path) as temporary_path:
        figure.savefig(temporary_path, dpi=120)

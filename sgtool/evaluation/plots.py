"""Plots of recall by predicate, recall by IoU threshold, and predicate confusions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sgtool.evaluation.report import Report
from sgtool.evaluation.results import Result
from sgtool.utils.files import atomic_output
from sgtool.utils.terminal import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURE_WIDTH, _ROW_HEIGHT = 19, 4.8  # inches
_PANEL_WIDTH_RATIOS = (3, 1, 1.3)
_CURVE_HEADROOM = 1.05
_MAX_BARS, _MAX_CONFUSION_PREDICATES, _MAX_NAME_LENGTH = 70, 20, 30
_TICK_STYLE: dict[str, Any] = {"fontsize": 8, "parse_math": False}


def write_plot(report: Report, path: Path) -> None:
    """Draw one row of panels per task and method, at the largest K, in the format of the suffix of `path`."""
    from matplotlib.figure import Figure  # slow to import

    top = max(result.top for result in report.results)
    results_by_title: dict[str, list[Result]] = {}  # one result per k
    for method_report, result in report.list_results():
        if result.top == top:
            method = f"{escape_control_characters(method_report.method)}, " if report.others else ""
            results_by_title.setdefault(method + result.task, []).append(result)

    row_count = len(results_by_title)
    figure = Figure(figsize=(_FIGURE_WIDTH, _ROW_HEIGHT * row_count), layout="constrained")
    figure.suptitle(f"{report.format}, protocol {report.protocol}, {report.images:,} images")
    panels = figure.subplots(
        row_count, len(_PANEL_WIDTH_RATIOS), squeeze=False, width_ratios=_PANEL_WIDTH_RATIOS
    )
    for (title, results), (bar_axes, curve_axes, matrix_axes) in zip(
        results_by_title.items(), panels, strict=True
    ):
        _draw_predicate_recalls(bar_axes, results[0], title)
        _draw_iou_curves(curve_axes, results)
        _draw_confusions(matrix_axes, results[0])
    with atomic_output(path) as temporary_path:
        figure.savefig(temporary_path)


def _draw_predicate_recalls(axes: "Axes", result: Result, title: str) -> None:
    recalls = list(result.predicates.items())[:_MAX_BARS]
    positions = range(len(recalls))
    axes.bar(positions, [100 * recall.value for _, recall in recalls])
    tick_labels = [f"{_shorten_name(name)} ({recall.total:,})" for name, recall in recalls]
    axes.set_xticks(positions, tick_labels, rotation=90, **_TICK_STYLE)
    axes.set_title(
        f"{title}, k={result.format_per_pair()}: the {len(recalls)} most frequent predicates (relations)",
        parse_math=False,
    )
    axes.set(ylabel=f"R@{result.top} (%)", ylim=(0, 100), xlim=(-1, len(recalls)))


def _draw_iou_curves(axes: "Axes", results: list[Result]) -> None:
    for result in results:
        recalls = [100 * value for value in result.by_iou.values()]
        axes.plot(list(result.by_iou), recalls, marker="o", label=f"k={result.format_per_pair()}")
    axes.set(xlabel="IoU threshold", ylabel=f"R@{results[0].top} (%)")
    axes.set_ylim(0, _CURVE_HEADROOM * axes.get_ylim()[1])
    axes.legend()


def _draw_confusions(axes: "Axes", result: Result) -> None:
    names = list(result.predicates)[:_MAX_CONFUSION_PREDICATES]
    rows = [result.confusions.get(name, {}) for name in names]
    counts = np.array([[row.get(name, 0) for name in names] for row in rows])  # [true, predicted]
    totals = np.array([sum(row.values()) for row in rows])
    fractions = np.column_stack([counts, totals - counts.sum(1)]) / np.maximum(totals, 1)[:, None]
    heatmap = axes.imshow(100 * fractions, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    axes.set_xticks(
        range(len(names) + 1), [*map(_shorten_name, names), "(other)"], rotation=90, **_TICK_STYLE
    )
    tick_labels = [f"{_shorten_name(name)} ({total:,})" for name, total in zip(names, totals, strict=True)]
    axes.set_yticks(range(len(names)), tick_labels, **_TICK_STYLE)
    axes.set(title="predicate confusions", xlabel="predicted", ylabel="true (relations whose pair is ranked)")
    axes.figure.colorbar(heatmap, label="% of those relations")


def _shorten_name(name: str) -> str:
    return escape_control_characters(name)[:_MAX_NAME_LENGTH]

"""A report as a Markdown or LaTeX table in the layout of a paper, or as CSV with one row per result."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sgtool.evaluation.report import Report
from sgtool.evaluation.results import Result
from sgtool.io.tables import create_csv_file, escape_csv_cell
from sgtool.utils.files import write_bytes_atomically
from sgtool.utils.terminal import escape_control_characters

_KEY_COLUMNS = ["Task", "k", "Method"]  # left-aligned; the numeric columns follow
_MIN_COLUMN_WIDTH = 3  # Markdown needs that for the rule under the header
_CSV_DECIMALS = 4
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"−": "$-$", "≥": r"$\geq$"}
)


class _Table(NamedTuple):
    caption: str
    rows: list[list[str]]  # the header first


def write_table(report: Report, path: Path) -> None:
    """Write the report, in per cent, in the format that the suffix of `path` names: .csv, .tex or .md."""
    suffix = path.suffix.lower()
    if suffix == ".csv":
        records = [_create_csv_record(report, *entry) for entry in report.list_results()]
        with create_csv_file(path) as file:
            writer = csv.DictWriter(file, max(records, key=len))
            writer.writeheader()
            writer.writerows(records)
    else:
        format_table = _format_latex if suffix == ".tex" else _format_markdown
        tables = _create_metric_table(report), _create_breakdown_table(report)
        write_bytes_atomically(path, "\n".join(map(format_table, tables)).encode())


def _create_csv_record(first: Report, report: Report, result: Result) -> dict[str, object]:
    record: dict[str, object] = {
        "dataset": report.dataset,
        "split": report.split,
        "protocol": report.protocol,
        "iou": report.iou,
        "method": report.method,
        "task": result.task,
        "per_pair": result.format_per_pair(),
        "top": result.top,
    }
    values = result.get_metrics() | result.get_breakdown()
    intervals = {"R": result.recall.interval, "zR": result.zero_shot.interval if result.zero_shot else None}
    for metric, difference in result.differences.items():
        values[f"{metric} difference"] = difference.value
        intervals[f"{metric} difference"] = difference.interval
    for column, value in values.items():
        record[column] = round(100 * value, _CSV_DECIMALS)
        if interval := intervals.get(column):
            record[f"{column} low"], record[f"{column} high"] = (
                round(100 * bound, _CSV_DECIMALS) for bound in interval
            )
    record["against"] = result.against or ""
    record["notes"] = " ".join(_list_notes(first, report))
    return {
        column: escape_csv_cell(cell) if isinstance(cell, str) else cell for column, cell in record.items()
    }


def _create_metric_table(first: Report) -> _Table:
    """One row per task, k and method, each followed by its difference and that one's interval."""
    tops = sorted({result.top for result in first.results})
    cells_by_row: dict[tuple[str, ...], dict[str, str]] = {}  # by task, k, method and row label
    for report, result in first.list_results():
        key = _get_key_cells(report, result)
        for metric, value in result.get_metrics().items():
            column = result.format_metric_name(metric)
            cells_by_row.setdefault((*key, report.method), {})[column] = f"{100 * value:.1f}"
            if difference := result.differences.get(metric):
                interval = (
                    f"({', '.join(map(_format_signed, difference.interval))})" if difference.interval else ""
                )
                cells_by_row.setdefault((*key, f"minus {result.against}"), {})[column] = _format_signed(
                    difference.value
                )
                cells_by_row.setdefault((*key, "95% interval"), {})[column] = interval

    columns = list(
        dict.fromkeys(
            result.format_metric_name(metric)
            for metric in first.results[0].get_metrics()
            for result in first.results[: len(tops)]
        )
    )
    rows = [
        [*((task, per_pair) if label == method else ("", "")), label, *(cells[column] for column in columns)]
        for (task, per_pair, method, label), cells in cells_by_row.items()
    ]
    sentences = [
        f"Results on dataset {Path(first.dataset).absolute().name}, split {first.split}, "
        f"{first.images:,} images, in per cent.",
        f"Protocol {first.describe_protocol().replace('>=', '≥')}.",
        "k: predicates allowed per pair.",
        *(["Differences have paired bootstrap intervals."] if first.others else []),
        *dict.fromkeys(note for report in first.list_reports() for note in _list_notes(first, report)),
    ]
    return _Table(" ".join(sentences), [_KEY_COLUMNS + columns, *rows])


def _create_breakdown_table(first: Report) -> _Table:
    top, causes = max(result.top for result in first.results), first.list_possible_causes()
    rows = [
        [
            *_get_key_cells(report, result),
            *(f"{100 * value:.1f}" for value in result.get_breakdown(causes).values()),
        ]
        for report, result in first.list_results()
        if result.top == top
    ]
    thirds = f"mR@{top} of each third of the predicates by frequency, and " if first.thirds else ""
    return _Table(
        f"In per cent: {thirds}what R@{top} was lost to.", [[*_KEY_COLUMNS, *first.thirds, *causes], *rows]
    )


def _list_notes(first: Report, report: Report) -> list[str]:
    """Return the caveats that a reader of the table alone needs."""
    counts = [f"Images of {report.method}: {count}." for count in report.describe_image_counts()]
    return first.describe_omissions() + counts + report.describe_unfilled_limits()


def _get_key_cells(report: Report, result: Result) -> tuple[str, str, str]:
    return result.task, result.format_per_pair(), report.method


def _format_signed(value: float) -> str:
    return f"{100 * value:+.1f}".replace("-", "−")


def _align_cells(rows: list[list[str]], escape: Callable[[str], str]) -> list[list[str]]:
    rows = [[escape(cell) for cell in row] for row in rows]
    widths = [max(_MIN_COLUMN_WIDTH, *map(len, column)) for column in zip(*rows, strict=True)]
    key_count = len(_KEY_COLUMNS)
    return [
        [*map(str.ljust, row[:key_count], widths), *map(str.rjust, row[key_count:], widths[key_count:])]
        for row in rows
    ]


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", escape_control_characters(text))


def _format_markdown(table: _Table) -> str:
    header, *rows = _align_cells(table.rows, _escape_markdown)
    rule = [
        "-" * len(cell) if index < len(_KEY_COLUMNS) else ":".rjust(len(cell), "-")
        for index, cell in enumerate(header)
    ]
    lines = [
        _escape_markdown(table.caption),
        "",
        *(f"| {' | '.join(row)} |" for row in (header, rule, *rows)),
    ]
    return "\n".join(lines) + "\n"


def _escape_latex(text: str) -> str:
    escaped = escape_control_characters(text).translate(_LATEX_ESCAPES)
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def _format_latex(table: _Table) -> str:
    header, *rows = (" & ".join(row) + r" \\" for row in _align_cells(table.rows, _escape_latex))
    alignments = ("l" * len(_KEY_COLUMNS)).ljust(len(table.rows[0]), "r")
    lines = [
        r"\begin{table*}  % needs \usepackage{booktabs,graphicx}",
        rf"\centering\caption{{{_escape_latex(table.caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignments}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"

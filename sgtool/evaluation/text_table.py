"""A report as text for the terminal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sgtool.evaluation.protocols import TASK_INPUTS
from sgtool.evaluation.results import MISS_CAUSES, Difference, Recall, Result
from sgtool.utils.terminal import escape_control_characters

if TYPE_CHECKING:
    from sgtool.evaluation.report import Report

_CAUSE_HEADERS = dict(zip(MISS_CAUSES, ("not found", "misnamed", "not ranked", "wrong pred."), strict=True))
_MIN_COLUMN_WIDTH = 8


def format_report(report: "Report", per_predicate: bool) -> str:
    """Return the header, the tables and the notes of all methods, separated by blank lines."""
    formatter = _ReportFormatter(report)
    sections = [
        formatter.format_header(),
        formatter.format_recalls(),
        formatter.format_differences(),
        formatter.format_breakdown(),
        formatter.format_notes(),
    ]
    if per_predicate:
        sections += [formatter.format_predicates(*entry) for entry in report.list_results()]
    texts = ("\n".join(escape_control_characters(line).rstrip() for line in lines) for lines in sections)
    return "\n\n".join(filter(None, texts))


class _ReportFormatter:
    """Each public method yields the lines of one section. Methods are named only if there are several."""

    def __init__(self, report: "Report") -> None:
        self._first = report
        self._results = report.list_results()
        self._has_several_methods = bool(report.others)

    def format_header(self) -> Iterator[str]:
        first = self._first
        counts = [f"{first.images:,}, with {first.rows:,} ground-truth relations"]
        if first.images_without_relations:
            counts.append(f"{first.images_without_relations:,} without relations")
        if not self._has_several_methods:
            counts += first.describe_image_counts()
        if first.images_without_photos:
            counts.append(f"{first.images_without_photos:,} more without an image file, excluded")

        yield f"dataset   {first.dataset} ({first.format}), split {first.split}"
        yield f"images    {'; '.join(counts)}"
        yield from (f"skipped   {reason}: {count:,}" for reason, count in first.skipped.items())
        for report in first.list_reports():
            yield f"scored    {self._format_prefix(report)}{report.scored}"
            if self._has_several_methods and (image_counts := report.describe_image_counts()):
                yield f"          images: {'; '.join(image_counts)}"
            if report.vocabulary:
                yield f"choosing  among {report.vocabulary}"
        yield f"protocol  {first.describe_protocol()}"

    def format_recalls(self) -> Iterator[str]:
        zero_shot_headers = "    zR@K  95% interval" if self._first.results[0].zero_shot else ""
        yield self._format_header_row(f"     R@K  95% interval    mR@K{zero_shot_headers}")
        for report, result in self._results:
            cells = f"{_format_recall(result.recall)}{100 * result.mean_recall:8.2f}"
            cells += _format_recall(result.zero_shot) if result.zero_shot else ""
            yield self._format_row(report, result, cells)

    def format_differences(self) -> Iterator[str]:
        metrics = ["R", "mR", "zR"] if self._first.results[0].zero_shot else ["R", "mR"]
        compared = [(report, result) for report, result in self._results if result.against]
        if compared:
            yield self._format_header_row(
                "".join(f"{metric + '@K':>8}  paired 95%    " for metric in metrics)
            )
        for report, result in compared:
            cells = "".join(_format_difference(result.differences[metric]) for metric in metrics)
            yield f"{self._format_row(report, result, cells)} minus {result.against}"

    def format_breakdown(self) -> Iterator[str]:
        causes = self._first.list_possible_causes()
        headers = ["F@K", *self._first.thirds, *(_CAUSE_HEADERS[cause] for cause in causes)]
        widths = [max(_MIN_COLUMN_WIDTH, len(header) + 2) for header in headers]
        yield self._format_header_row("".join(map(str.rjust, headers, widths)))
        for report, result in self._results:
            cells = [
                f"{100 * value:.2f}" for value in (result.f_score, *result.get_breakdown(causes).values())
            ]
            yield self._format_row(report, result, "".join(map(str.rjust, cells, widths)))

    def format_notes(self) -> Iterator[str]:
        first = self._first
        yield "Per cent. k: predicates allowed per pair. K: relations allowed per image."
        yield f"mR: mean over {first.mean_over_predicates:,} predicates. F: harmonic mean of R and mR."
        if first.thirds:
            yield f"head, body, tail: mR of each third of them, by frequency in split {first.thirds_by}."
        yield f"R was lost to: {', '.join(first.list_possible_causes())}."
        if zero_shot := first.results[0].zero_shot:
            yield f"zR: over {zero_shot.total:,} zero-shot relations, {first.zero_shot_rows}."
        for report in first.list_reports():
            for task in dict.fromkeys(result.task for result in report.results):
                yield from self._format_task_notes(report, task)
            yield from report.describe_unfilled_limits()
        yield from first.describe_omissions()

    def format_predicates(self, report: "Report", result: Result) -> Iterator[str]:
        yield f"{self._format_prefix(report)}{result.task}, k={result.format_per_pair()}, R@{result.top}"
        yield "  recall    hits   total  predicate"
        for name, recall in result.predicates.items():
            yield f"{100 * recall.value:8.2f}{recall.hits:8}{recall.total:8}  {name}"

    def _format_task_notes(self, report: "Report", task: str) -> Iterator[str]:
        notes = [f"given {TASK_INPUTS[task]}"]
        if recall := report.object_recall.get(task):
            notes.append(f"object recall {100 * recall.value:.2f} ({recall.hits:,} of {recall.total:,})")
        if task in report.similarity:
            notes.append(f"mean graph similarity {report.similarity[task]:.4f}")
        yield f"{self._format_prefix(report)}{task}: {'; '.join(notes)}."

        weighted_maps = {
            result.format_per_pair(): result.weighted_map
            for result in report.results
            if result.task == task and result.weighted_map
        }
        for per_pair, weighted_map in weighted_maps.items():
            yield (
                f"  k={per_pair}: weighted mAP {100 * weighted_map.relations:.2f} for relations and "
                f"{100 * weighted_map.phrases:.2f} for phrases; "
                f"Open Images score {100 * weighted_map.score:.2f}."
            )

    def _format_header_row(self, cells: str) -> str:
        return f"task         k    K{cells}  {'method' if self._has_several_methods else ''}"

    def _format_row(self, report: "Report", result: Result, cells: str) -> str:
        method = report.method if self._has_several_methods else ""
        return f"{result.task:<9} {result.format_per_pair():>4} {result.top:>4}{cells}  {method}"

    def _format_prefix(self, report: "Report") -> str:
        return f"{report.method}: " if self._has_several_methods else ""


def _format_recall(recall: Recall) -> str:
    low, high = recall.interval or (0, 0)
    interval = f"{100 * low:.1f}-{100 * high:.1f}"
    return f"{100 * recall.value:8.2f}  {interval:<12}"


def _format_difference(difference: Difference) -> str:
    low, high = difference.interval or (0, 0)
    interval = f"{100 * low:+.1f} to {100 * high:+.1f}"
    return f"{100 * difference.value:+8.2f}  {interval:<14}"

"""The result of `evaluate`. Field names are those of the JSON output."""

import msgspec

from sgtool.evaluation.protocols import DETECTION_TASKS, PROTOCOLS
from sgtool.evaluation.results import MISS_CAUSES, Recall, Result
from sgtool.evaluation.text_table import format_report


class Report(msgspec.Struct, kw_only=True):
    """The scores of the first method, with recalls in 0..1. Each further method has a report in `others`."""

    dataset: str
    format: str
    split: str
    method: str = ""  # its name in tables
    scored: str = ""  # its full description
    vocabulary: str | None = None  # the labels and predicates that a model chose among
    most_per_pair: int | None = None  # predicates; None for sgtool's own methods, which fill every k
    protocol: str
    iou: float
    images: int  # scored
    images_without_relations: int
    images_without_photos: int  # excluded by `only_with_images`
    images_without_predictions: int = 0  # scored as zero
    images_trained_on: int | None = None  # None unless the method is a model that recorded its images
    skipped: dict[str, int]  # by the dataset's reader
    rows: int  # ground-truth relations
    mean_over_predicates: int = 0
    thirds: dict[str, list[str]] = msgspec.field(default_factory=dict)  # head, body and tail predicates
    thirds_by: str  # the split whose frequencies order them
    zero_shot_rows: str | None = None  # the definition of a zero-shot relation
    results: list[Result] = msgspec.field(default_factory=list)
    object_recall: dict[str, Recall] = msgspec.field(default_factory=dict)  # by task
    similarity: dict[str, float] = msgspec.field(default_factory=dict)  # by task
    left_out: dict[str, str] = msgspec.field(default_factory=dict)  # omitted tasks and metrics, with causes
    warnings: list[str] = msgspec.field(default_factory=list)
    others: list["Report"] = msgspec.field(default_factory=list)

    def __str__(self) -> str:
        return self.table()

    def to_json(self) -> str:
        """Return the whole report as one line of JSON."""
        return msgspec.json.encode(self).decode()

    def table(self, per_predicate: bool = False) -> str:
        """Return the text that `sgtool eval` prints, in per cent, optionally with each predicate's recall."""
        return format_report(self, per_predicate)

    def list_reports(self) -> list["Report"]:
        """Return the reports of all methods, this one first."""
        return [self, *self.others]

    def list_results(self) -> list[tuple["Report", Result]]:
        """Return the results of all methods, grouped by task, k and K."""
        groups: dict[object, list[tuple[Report, Result]]] = {}
        for report in self.list_reports():
            for result in report.results:
                groups.setdefault((result.task, result.per_pair, result.top), []).append((report, result))
        return [entry for group in groups.values() for entry in group]

    def list_possible_causes(self) -> tuple[str, ...]:
        """Return the causes of a miss that at least one scored task allows."""
        tasks = {result.task for _, result in self.list_results()}
        if tasks.intersection(DETECTION_TASKS):
            return MISS_CAUSES
        return MISS_CAUSES[1:] if "sgcls" in tasks else MISS_CAUSES[2:]

    def describe_protocol(self) -> str:
        """Return the protocol's name and rules."""
        protocol = PROTOCOLS[self.protocol]
        matching = "one-to-one matching" if protocol.one_to_one else "any hit counts"
        average = "mean of per-image recall" if protocol.per_image else "hits over all relations"
        return f"{self.protocol}: {matching}, {average}, IoU >= {self.iou:g}"

    def describe_omissions(self) -> list[str]:
        """Return a sentence for each task or metric that any method's report omits."""
        omissions = (item for report in self.list_reports() for item in report.left_out.items())
        return [f"Omitted {name}: {cause}." for name, cause in dict.fromkeys(omissions)]

    def describe_image_counts(self) -> list[str]:
        """Return the nonzero counts of images that bias this method's scores."""
        counts = {
            "without predictions, scored as zero": self.images_without_predictions,
            "among the model's training images": self.images_trained_on,
        }
        return [f"{count:,} {description}" for description, count in counts.items() if count]

    def describe_unfilled_limits(self) -> list[str]:
        """Return a sentence if this method has fewer predicates per pair than k, K and the dataset allow."""
        count = self.most_per_pair
        limits = dict.fromkeys(
            f"k={result.format_per_pair()}"
            for result in self.results
            if count and count < min(result.per_pair or result.top, result.top, self.mean_over_predicates)
        )
        if not limits:
            return []
        return [
            f"{self.method} gives at most {count} {'predicate' if count == 1 else 'predicates'} per pair, "
            f"fewer than {' or '.join(limits)} allows, which favours methods that give more."
        ]

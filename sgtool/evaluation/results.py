"""The values that an evaluation computes. Recalls are in 0..1. Field names are those of the JSON output."""

from collections.abc import Sequence

import msgspec

MISS_CAUSES = ("object not found", "object misnamed", "pair not ranked", "predicate wrong")
RANKED_METRICS = ("R", "mR", "F", "zR")  # those that depend on K


class Recall(msgspec.Struct, omit_defaults=True):
    """A recall. `value` equals `hits / total` unless the protocol averages over images."""

    value: float
    hits: int
    total: int
    interval: tuple[float, float] | None = None  # 95%, by bootstrap over images


class RecallLoss(msgspec.Struct):
    """The ground-truth relations that were missed for one cause."""

    value: float  # averaged like recall, so that recall and its losses sum to 1
    rows: int  # their count


class WeightedMap(msgspec.Struct):
    """Open Images' weighted mAP of relations and of phrases, and the challenge's score."""

    relations: float
    phrases: float
    score: float


class Difference(msgspec.Struct):
    """One method's value minus another's."""

    value: float
    interval: tuple[float, float] | None  # 95%, with both methods on the same resamples


class Result(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The metrics of one task at one k (`per_pair`; None is unlimited) and one K (`top`)."""

    task: str
    per_pair: int | None
    top: int
    recall: Recall
    mean_recall: float
    f_score: float
    zero_shot: Recall | None
    thirds: dict[str, float]  # mean recall of the head, body and tail predicates
    lost: dict[str, RecallLoss]  # by cause
    weighted_map: WeightedMap | None = None  # equal at every K
    against: str | None = None  # the method that `differences` subtracts
    differences: dict[str, Difference] = msgspec.field(default_factory=dict)  # by metric
    predicates: dict[str, Recall]  # most frequent first
    by_iou: dict[float, float] = msgspec.field(default_factory=dict)  # recall by IoU threshold
    confusions: dict[str, dict[str, int]] = msgspec.field(default_factory=dict)  # by true, then predicted

    def get_metrics(self) -> dict[str, float]:
        """Return the values that methods are compared by, under their column names."""
        metrics = {"R": self.recall.value, "mR": self.mean_recall, "F": self.f_score}
        if self.zero_shot:
            metrics["zR"] = self.zero_shot.value
        if weighted_map := self.weighted_map:
            metrics["wmAP rel"] = weighted_map.relations
            metrics["wmAP phr"] = weighted_map.phrases
            metrics["score"] = weighted_map.score
        return metrics

    def get_breakdown(self, causes: Sequence[str] = MISS_CAUSES) -> dict[str, float]:
        """Return the mean recall of each third of the predicates, and the recall lost to each cause."""
        return self.thirds | {cause: self.lost[cause].value for cause in causes}

    def format_metric_name(self, metric: str) -> str:
        """Return a key of `get_metrics` with its K, such as "R@50"."""
        return f"{metric}@{self.top}" if metric in RANKED_METRICS else metric

    def format_per_pair(self) -> str:
        """Return k as the command line spells it."""
        return str(self.per_pair or "all")

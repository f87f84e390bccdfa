"""The options of an evaluation, grouped by the stage that reads them. Field names are the public keywords."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self

from sgtool.datasets.class_names import ClassNames
from sgtool.errors import SgtoolError, format_value, suggest_choices
from sgtool.evaluation.average_precision import MAX_RANKED_RELATIONS
from sgtool.evaluation.protocols import Protocol, get_protocol, parse_task
from sgtool.evaluation.ranking import Triplet
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import StrPath

DEFAULT_IOU = 0.5

_VOCABULARIES = ("dataset", "model")
_TABLE_SUFFIXES = (".md", ".tex", ".csv")
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class DataConfig:
    """The images and relations to score."""

    split: str | None = None
    only_with_images: bool = False
    zero_shot: StrPath | Iterable[Triplet] | None = None


class MatchingRules(NamedTuple):
    """A protocol with the limits that apply."""

    protocol: Protocol
    per_pair: list[int | None]  # k
    top: list[int]  # K, ascending
    iou: float

    @property
    def max_rank(self) -> int:
        """The number of relations per image that any metric reads."""
        return max(self.top[-1], MAX_RANKED_RELATIONS if self.protocol.weighted_map else 0)


@dataclass(frozen=True)
class MetricConfig:
    """The metrics to compute. Empty values stand for the protocol's defaults."""

    task: str | Sequence[str] = ()
    protocol: str | None = None
    per_pair: int | Sequence[int | None] | None = ()
    top: int | Sequence[int] = ()
    iou: float = DEFAULT_IOU
    similarity: bool = False

    def __post_init__(self) -> None:
        self.list_tasks()
        if not 0 < self.iou <= 1:
            raise SgtoolError(f"`iou={self.iou}` is out of range; it must be above 0 and at most 1")
        per_pair = [limit for limit in _to_list(self.per_pair) if limit is not None]
        for keyword, limits in (("top", _to_list(self.top)), ("per_pair", per_pair)):
            for limit in limits:
                if not isinstance(limit, Integral) or int(limit) < 1:
                    raise SgtoolError(f"`{keyword}={format_value(limit)}` must be an integer of at least 1")

    def list_tasks(self) -> list[str]:
        """Return the requested tasks without duplicates."""
        return list(dict.fromkeys(map(parse_task, _to_list(self.task))))

    def create_rules(self, default_protocol: str = "vrd") -> MatchingRules:
        """Return the matching rules, with the protocol's defaults filled in."""
        protocol = get_protocol(self.protocol or default_protocol)
        per_pair = [limit and int(limit) for limit in _to_list(self.per_pair) or protocol.per_pair]
        top = map(int, _to_list(self.top) or protocol.top)
        return MatchingRules(protocol, list(dict.fromkeys(per_pair)), sorted(set(top)), self.iou)


@dataclass(frozen=True)
class InferenceConfig:
    """How models are loaded and run."""

    boxes: StrPath | Iterable[SceneGraph] | None = None
    class_names: ClassNames | None = None
    vocabulary: str | None = None
    detector: str | None = None
    device: str = "auto"
    detail: int | None = None
    relation_head: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.vocabulary not in (None, *_VOCABULARIES):
            remedy = suggest_choices(str(self.vocabulary), _VOCABULARIES)
            raise SgtoolError(f"`vocabulary={format_value(self.vocabulary)}` is unknown; {remedy}")
        if self.boxes is not None and self.detector:
            raise SgtoolError("`boxes` replaces the detector; omit `detector`")
        if self.boxes is None and self.class_names is not None:
            raise SgtoolError("`class_names` names the class ids in `boxes`; pass both")

    def list_relation_heads(self) -> list[str]:
        """Return the "module:Class" references that the user allows to be imported."""
        return _to_list(self.relation_head or ())

    def list_model_keywords(self) -> list[str]:
        """Return the keywords that were set and that apply only to sgtool's models."""
        return [
            *self.get_load_options(),
            *(name for name in ("vocabulary", "relation_head") if getattr(self, name)),
        ]

    def get_load_options(self) -> dict[str, Any]:
        """Return the keywords for `load_model` that differ from their defaults."""
        values = {name: getattr(self, name) for name in ("detector", "device", "detail")}
        return {name: value for name, value in values.items() if value != getattr(InferenceConfig, name)}


@dataclass(frozen=True)
class OutputConfig:
    """The files to write: the table, the scored graphs and the plot."""

    output: StrPath | None = None
    save: StrPath | None = None
    plot: StrPath | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        for path, suffixes in ((self.output, _TABLE_SUFFIXES), (self.plot, _PLOT_SUFFIXES)):
            if path and Path(path).suffix.lower() not in suffixes:
                raise SgtoolError(f"{path}: has an unsupported suffix; use one of {', '.join(suffixes)}")

    def list_paths(self) -> list[Path]:
        """Return the requested output files."""
        return [Path(path) for path in (self.output, self.save, self.plot) if path]


@dataclass(frozen=True)
class EvaluationConfig:
    """All options of `evaluate`."""

    data: DataConfig
    metrics: MetricConfig
    inference: InferenceConfig
    outputs: OutputConfig

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Distribute flat keywords over the four groups.

        Raises:
            TypeError: A keyword belongs to no group.
            SgtoolError: A value is invalid.
        """
        groups = (DataConfig, MetricConfig, InferenceConfig, OutputConfig)
        group_by_keyword = {field.name: group for group in groups for field in fields(group)}
        arguments: dict[Any, dict[str, Any]] = {group: {} for group in groups}
        for keyword, value in keywords.items():
            if keyword not in group_by_keyword:
                remedy = suggest_choices(keyword, group_by_keyword)
                raise TypeError(f"evaluate() got an unexpected keyword argument {keyword!r}; {remedy}")
            arguments[group_by_keyword[keyword]][keyword] = value
        return cls(*(group(**values) for group, values in arguments.items()))


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]

"""Search hits and graph comparisons as lines of text and as JSON values."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sgtool.errors import format_names
from sgtool.structures.scene_graph import SceneGraph
from sgtool.visualization.labels import format_object_names, format_title

if TYPE_CHECKING:
    from sgtool.matching import CollectionComparison, Comparison, Feature
    from sgtool.retrieval.spans import Hit
    from sgtool.retrieval.spice import SpiceResult, SpiceScore

_MAX_MISSING_FEATURES = 5  # named on the line of one hit
_TIME_DECIMALS = 3
_COMPARISON_FIELDS = (
    *("value", "exact", "shared", "total", "splits", "split_cost", "mapping"),
    *("shared_a", "shared_b", "only_a", "only_b"),
)
_SPICE_FIELDS = ("value", "precision", "recall", "by_type", "shared_a", "only_a", "only_b")


def format_hit(hit: "Hit") -> str:
    """Return the line that `sgtool search` prints for `hit`."""
    name = format_title(hit.graph) or f"graph {hit.index + 1}"
    if span := _format_span(hit):
        name = f"{hit.graph.image or ''} {span}".lstrip()
    return _join_columns(f"{_format_percentage(hit):>4}", name, *_format_details(hit))


def format_hit_caption(hit: "Hit") -> str:
    """Return the caption of `hit` in a drawing, which shows the image's name separately."""
    return _join_columns(f"{_format_percentage(hit)} of the query", _format_span(hit), *_format_details(hit))


def serialize_hit(hit: "Hit") -> dict[str, Any]:
    """Return the JSON object that `sgtool search --json` prints for `hit`."""
    return _serialize_source(hit.graph) | {
        **({} if hit.end is None else {"end": hit.end}),
        "subjects": _get_subject_names(hit),
        "index": hit.index,
        "score": hit.score,
        "exact": hit.exact,
        "mapping": hit.mapping,
        "found": _format_features(hit.found, hit.query),
        "missing": _format_features(hit.missing, hit.query),
    }


def format_headline(comparison: "Comparison") -> str:
    """Return the value of `comparison` with the counts that it is computed from."""
    text = (
        f"similarity {comparison.value:.3f} ({_format_exactness(comparison.exact)}): "
        f"{comparison.shared} of {comparison.total} features shared"
    )
    if comparison.splits:
        text += f", less {comparison.splits} × {comparison.split_cost:g} for splits"
    return text


def format_comparisons(result: "CollectionComparison", name_a: str, name_b: str) -> Iterator[str]:
    """Yield the explanation of a single pair, or else a line per image and then the mean."""
    if len(result.comparisons) > 1:
        for comparison in result.comparisons:
            note = "" if comparison.exact else "(lower bound)"
            yield _join_columns(f"{comparison.value:.3f}", format_title(comparison.a), note)
        exactness = _format_exactness(result.exact)
        yield f"mean similarity {result.value:.3f} ({exactness}) over {len(result.comparisons):,} images"
        return
    (comparison,) = result.comparisons
    names_a, names_b = format_object_names(comparison.a), format_object_names(comparison.b)
    sections = {
        "Mapping, A = B": [f"{names_a[i]} = {names_b[j]}" for i, j in comparison.mapping],
        "Shared, as A has it": _format_features(comparison.shared_a, comparison.a),
        "Only in A": _format_features(comparison.only_a, comparison.a),
        "Only in B": _format_features(comparison.only_b, comparison.b),
    }
    yield from (format_headline(comparison), f"A: {name_a}", f"B: {name_b}", *_format_sections(sections))


def serialize_comparisons(result: "CollectionComparison") -> dict[str, Any]:
    """Return the JSON object that `sgtool similarity --json` prints."""
    images = [_serialize_fields(item, item.a, _COMPARISON_FIELDS) for item in result.comparisons]
    return {"value": result.value, "exact": result.exact, "images": images} | _serialize_unpaired(result)


def format_spice(result: "SpiceResult", name_a: str, name_b: str) -> Iterator[str]:
    """Yield the explanation of a single pair, or else a line per image and then the mean."""
    if len(result.scores) > 1:
        for score in result.scores:
            yield _join_columns(f"{score.value:.3f}", format_title(score.graph) if score.graph else "")
        yield f"mean SPICE {result.value:.3f} over {len(result.scores):,} images"
        return
    (score,) = result.scores
    by_type = "".join(f", {name}s {value:.3f}" for name, value in score.by_type.items())
    yield f"SPICE {score.value:.3f}: precision {score.precision:.3f}, recall {score.recall:.3f}{by_type}"
    tuples = {"Shared, as A has it": score.shared_a, "Only in A": score.only_a, "Only in B": score.only_b}
    sections = {heading: [f"({', '.join(words)})" for words in rows] for heading, rows in tuples.items()}
    yield from (f"A: {name_a}", f"B: {name_b}", *_format_sections(sections))


def serialize_spice(result: "SpiceResult") -> dict[str, Any]:
    """Return the JSON object that `sgtool similarity --method spice --json` prints."""
    images = [_serialize_fields(score, score.graph, _SPICE_FIELDS) for score in result.scores]
    return {"value": result.value, "images": images} | _serialize_unpaired(result)


def _format_sections(sections: Mapping[str, list[str]]) -> Iterator[str]:
    for heading, lines in sections.items():
        yield from ("", f"{heading}:")
        yield from (f"  {line}" for line in lines or ["nothing"])


def _format_features(features: Iterable["Feature"], graph: SceneGraph) -> list[str]:
    """Return phrases such as "horse", "horse: brown" and "person 2 ride horse"."""
    names = format_object_names(graph)
    phrases = []
    for subject, word, target in features:
        if target is not None:
            phrases.append(f"{names[subject]} {word} {names[target]}")
        elif word == graph.objects[subject].label:
            phrases.append(names[subject])
        else:
            phrases.append(f"{names[subject]}: {word}")
    return phrases


def _format_exactness(is_exact: bool) -> str:
    return "exact" if is_exact else "lower bound"


def _format_percentage(hit: "Hit") -> str:
    percentage = min(round(100 * hit.score), 99) if hit.missing else 100
    return f"{percentage}%" if hit.exact else f"at least {percentage}%"


def _format_span(hit: "Hit") -> str:
    start, end = hit.graph.time or 0.0, hit.end or 0.0
    return f"from {round(start, _TIME_DECIMALS)} to {round(end, _TIME_DECIMALS)} s" if end > start else ""


def _format_details(hit: "Hit") -> tuple[str, str]:
    missing = format_names(_format_features(hit.missing, hit.query), _MAX_MISSING_FEATURES, str)
    return ", ".join(_get_subject_names(hit)), f"(lacks {missing})" if hit.missing else ""


def _get_subject_names(hit: "Hit") -> list[str]:
    names = format_object_names(hit.graph)
    return [names[index] for index in hit.subjects]


def _join_columns(*columns: str) -> str:
    return "  ".join(filter(None, columns))


def _serialize_source(graph: SceneGraph) -> dict[str, Any]:
    return {"image": graph.image} | ({} if graph.time is None else {"time": graph.time})


def _serialize_fields(
    item: "Comparison | SpiceScore", graph: SceneGraph | None, names: Iterable[str]
) -> dict[str, Any]:
    source = _serialize_source(graph) if graph else {"image": None}
    return source | {name: getattr(item, name) for name in names}


def _serialize_unpaired(result: "CollectionComparison | SpiceResult") -> dict[str, Any]:
    return {
        "unpaired_a": list(map(_serialize_source, result.unpaired_a)),
        "unpaired_b": list(map(_serialize_source, result.unpaired_b)),
    }

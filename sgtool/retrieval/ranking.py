"""Searching a collection, or a live stream, for the graphs that contain a query."""

import heapq
import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from sgtool.datasets.collection import GraphSource, open_collections
from sgtool.datasets.graph_reader import read_graphs
from sgtool.errors import SgtoolError, format_names
from sgtool.io.graph_files import GRAPH_SUFFIXES
from sgtool.matching.features import check_size
from sgtool.retrieval.lexicon import Lexicon, Term
from sgtool.retrieval.query import Query, compile_clauses, compile_graph
from sgtool.retrieval.spans import SCORE_EPSILON, Hit, Span, SpanTracker
from sgtool.retrieval.suggestions import parse_provisionally, parse_query
from sgtool.retrieval.syntax import Formula, expand_formula, format_formula, iter_clauses
from sgtool.retrieval.term_index import TermIndex, index_graph, index_terms
from sgtool.retrieval.thesaurus import RELATED, WILDCARD
from sgtool.structures.scene_graph import SceneGraph, normalize_label
from sgtool.utils.files import StrPath
from sgtool.utils.progress import show_progress

PREVIEW_SIZE = 2_000  # the number of graphs whose names are read before a typed query is first parsed
_MAX_LISTED_NAMES = 4

logger = logging.getLogger("sgtool")


@dataclass
class _Plan:
    """The alternatives of a query. Equal plans give equal hits."""

    queries: list[Query]
    index: TermIndex = field(compare=False)
    terms: list[Term] = field(default_factory=list)


def search(
    collection: GraphSource,
    query: StrPath | SceneGraph,
    top: int = 10,
    split: str | None = None,
    min_duration: float = 0.0,
) -> list[Hit]:
    """Return the images, or spans of a video, that contain the most of a query.

    Args:
        collection: A graph file, a dataset, or an iterable of graphs.
        query: Text such as "person ride horse, person not wear hat", a graph, or a file of one graph.
        top: The maximum number of hits.
        split: The split, if `collection` is a dataset.
        min_duration: The minimum time between the first and last frame of a span, in seconds.

    Returns:
        The hits by descending score. Ties are in the order of the collection.

    Raises:
        SgtoolError: If an argument is out of range, a file is unreadable, or the query is refused.
    """
    if top < 1:
        raise SgtoolError(f"`top={top}` is out of range; request 1 hit or more")
    _check_min_duration(min_duration)
    (graphs,) = open_collections(collection, split=split)
    if isinstance(query, SceneGraph) or is_file_name(query):
        spans = _rank_graphs(graphs, _plan_graph_query(query), top, min_duration)
    else:
        spans = _rank_by_text(graphs, str(query), top, min_duration)
    if not spans:
        logger.info("no graph contains any of the query")
    elif spans[0].score < 1:
        logger.info("no graph contains all of the query; these come closest")
    return [span.to_hit() for span in spans]


def search_stream(
    graphs: Iterable[SceneGraph], query: StrPath | SceneGraph, min_duration: float = 0.0
) -> Iterator[Hit]:
    """Yield each full hit as soon as it occurs, without reading ahead.

    The query is parsed before the first graph is read, so a word outside the built-in vocabulary must be in
    double quotes. Memory does not grow with the number of graphs.

    Args:
        graphs: Any iterable of graphs, such as `sgtool.detect` on a camera.
        query: As for `search`.
        min_duration: A span is yielded once, at the first frame where it has lasted this many seconds.

    Raises:
        SgtoolError: If `min_duration` is out of range, or the query is refused.
    """
    _check_min_duration(min_duration)
    if isinstance(query, SceneGraph) or is_file_name(query):
        plan = _plan_graph_query(query)
    else:
        formula = parse_query(str(query), Lexicon())
        logger.info("read as: %s", format_formula(formula))
        plan = _plan_formula(formula, Lexicon())
        graphs = _warn_of_broader_labels(graphs, plan.terms)
    tracker = SpanTracker(plan.queries, plan.index, min_duration)
    return (
        span.to_hit()
        for index, graph in enumerate(graphs)
        for span in tracker.update(index, graph, threshold=1 - 2 * SCORE_EPSILON)
    )


def is_file_name(query: StrPath) -> bool:
    """Return whether `query` names a graph file, as opposed to being the text of a query."""
    return not isinstance(query, str) or query.lower().endswith(GRAPH_SUFFIXES)


def _check_min_duration(min_duration: float) -> None:
    if not 0 <= min_duration < math.inf:
        raise SgtoolError(f"`min_duration={min_duration}` is out of range; give a finite number, 0 or more")


def _plan_graph_query(query: StrPath | SceneGraph) -> _Plan:
    if isinstance(query, SceneGraph):
        return _Plan([compile_graph(query)], index_graph(query))
    graphs = list(islice(read_graphs(query), 2))
    if len(graphs) != 1:
        count = "several graphs" if graphs else "no graph"
        raise SgtoolError(f"{query}: holds {count}, and a query is one; name the collection first")
    check_size(graphs[0], query)
    return _plan_graph_query(graphs[0])


def _plan_formula(formula: Formula, lexicon: Lexicon) -> _Plan:
    compiled = [compile_clauses(clauses, lexicon) for clauses in expand_formula(formula)]
    terms = list(dict.fromkeys(chain.from_iterable(terms for _, terms in compiled)))
    return _Plan([query for query, _ in compiled], index_terms(terms), terms)


def _rank_graphs(graphs: Iterable[SceneGraph], plan: _Plan, top: int, min_duration: float) -> list[Span]:
    tracker = SpanTracker(plan.queries, plan.index, min_duration)
    heap: list[Span] = []  # the lowest rank is first
    threshold = 0.0
    for index, graph in enumerate(show_progress(graphs, "Searching")):
        for span in tracker.update(index, graph, threshold):
            (heapq.heappush if len(heap) < top else heapq.heappushpop)(heap, span)
            threshold = heap[0].score if len(heap) == top else 0.0
    return sorted(heap, reverse=True)


def _rank_by_text(graphs: Iterable[SceneGraph], text: str, top: int, min_duration: float) -> list[Span]:
    """Rank in one pass where possible, although the parse depends on the names in the whole collection.

    The first graphs stand in for the collection, and the search restarts if later names change the plan.
    """
    lexicon = Lexicon()

    def create_plan() -> _Plan | None:
        formula = parse_provisionally(text, lexicon)
        return _plan_formula(formula, lexicon) if formula else None

    def iter_while_valid(stream: Iterable[SceneGraph], plan: _Plan | None) -> Iterator[SceneGraph]:
        for count, graph in enumerate(stream):
            if count > PREVIEW_SIZE and count.bit_count() == 1 and create_plan() != plan:
                return
            yield graph

    stream: Iterator[SceneGraph] = map(lexicon.add_graph, graphs)
    stream = chain(list(islice(stream, PREVIEW_SIZE)), stream)
    plan = create_plan()
    while True:
        spans = []
        if plan:
            spans = _rank_graphs(iter_while_valid(stream, plan), plan, top, min_duration)
        else:  # only the names are needed, to parse or refuse the query
            for _ in show_progress(iter_while_valid(stream, plan), "Searching"):
                pass
        previous_plan, plan = plan, create_plan()
        if plan == previous_plan:
            break
        stream = map(lexicon.add_graph, graphs)
    _log_reading(parse_query(text, lexicon), lexicon)
    return spans


def _log_reading(formula: Formula, lexicon: Lexicon) -> None:
    terms = {term.word: term for clause in iter_clauses(formula) for term in clause.iter_terms()}
    meanings, warnings = [], []
    for word, term in terms.items():
        if not term.keys.isdisjoint({WILDCARD, RELATED}):
            continue
        names = sorted(set(map(normalize_label, lexicon.get_names(term))), key=lambda name: (len(name), name))
        if not lexicon.contains(term):
            warnings.append(f"no graph has the {term.kind} {word!r}{_describe_fallback(term, lexicon)}")
        elif names and names != [word]:
            meanings.append(f"; {word} = {format_names(names, _MAX_LISTED_NAMES, str)}")
    logger.info("read as: %s%s", format_formula(formula), "".join(meanings))
    for warning in warnings:
        logger.warning("%s", warning)


def _describe_fallback(term: Term, lexicon: Lexicon) -> str:
    fallback = lexicon.find_fallback(term) if term.kind == "label" else None
    return f"; the graphs say only {fallback.word!r}, which is no full hit for it" if fallback else ""


def _warn_of_broader_labels(graphs: Iterable[SceneGraph], terms: list[Term]) -> Iterator[SceneGraph]:
    """Pass `graphs` through, and warn once if they say "person" where the query requires "man"."""
    pending = [term for term in terms if term.kind == "label" and term.broader]
    for graph in graphs:
        labels = {scene_object.label for scene_object in graph.objects}
        for term in list(pending):
            if any(map(term.matches, labels)):
                pending.remove(term)
            elif broader := sorted(filter(term.widened.matches, labels)):
                logger.warning("the graphs say %r, which is no hit for %r", broader[0], term.word)
                pending.remove(term)
        yield graph

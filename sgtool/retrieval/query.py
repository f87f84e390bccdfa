"""Compiling one alternative of a parsed query into a graph to match, with conditions on its objects."""

from collections.abc import Collection
from itertools import product

from msgspec import Struct, field
from msgspec.structs import replace

from sgtool.matching.features import FeatureKey, FeatureSet
from sgtool.retrieval.lexicon import Lexicon, Term
from sgtool.retrieval.syntax import Conjunction, Link, Noun
from sgtool.retrieval.thesaurus import WILDCARD
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject, normalize_label

_INDEFINITE_ARTICLES = ("a", "an")
_DISTINCT_ARTICLES = ("another", "other")


class Query(Struct):
    """A graph whose features earn the score, and conditions that every hit must meet.

    Attributes:
        graph: The objects and relations to find, with the query's words as names.
        features: The features of `graph`, keyed by term id.
        label_ids: The term id of each object's label.
        conditions: Features that are found if the object is among those that a noun selects, by feature id.
        filters: For an object of `graph`, the noun that selects the objects it may map to.
        subjects: The subjects that have a filter. A graph in which such a filter selects nothing is no hit.
        constraints: Nouns whose count every hit must satisfy.
    """

    graph: SceneGraph
    features: FeatureSet
    label_ids: list[str]
    conditions: dict[str, Noun] = field(default_factory=dict)
    filters: dict[int, Noun] = field(default_factory=dict)
    subjects: list[int] = field(default_factory=list)
    constraints: list[Noun] = field(default_factory=list)


def compile_graph(graph: SceneGraph) -> Query:
    """Return the query that matches the names of `graph` literally. Its term ids are the normalized names."""
    features = FeatureSet.from_graph(graph)
    for index in range(len(graph.objects)):
        features.words.pop((index, WILDCARD, None), None)
    return Query(graph, features, [normalize_label(scene_object.label) for scene_object in graph.objects])


def compile_clauses(clauses: Conjunction, lexicon: Lexicon) -> tuple[Query, list[Term]]:
    """Return the query for clauses that must all hold, and all terms that it depends on."""
    builder = QueryBuilder()
    for clause in clauses:
        builder.add_clause(clause)
    terms = [term for clause in clauses for term in clause.iter_terms()]
    terms += [noun.peer_label for clause in clauses for noun in clause.iter_nouns()]
    for node in builder.nodes:
        # "baby" finds a "person" in a collection that has no babies, but as a feature that is never found.
        if fallback := lexicon.find_fallback(node.label):
            node.attributes += (Term("attribute", node.label.word, frozenset({node.label.id})),)
            node.label = fallback
            terms.append(fallback)
    return builder.build_query(), terms


class Node(Struct, eq=False):
    """An object of the query. Different nodes map to different objects of a graph."""

    label: Term
    attributes: tuple[Term, ...]
    number: int | None
    required_links: list[Link] = field(default_factory=list)  # scored, but their targets are no nodes
    bounded_links: list[Link] = field(default_factory=list)  # negations and other upper bounds
    excluded_attributes: tuple[Term, ...] = ()


class QueryBuilder:
    """Resolves the nouns of successive clauses to nodes: a repeated label is the same node."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.edges: list[tuple[Node, Term, Node]] = []
        self._constraints: list[Noun] = []
        self._subjects: list[Node] = []
        self._listed: list[Node] = []  # subjects without modifiers
        self._clause_start = 0  # the index of the current clause's first edge

    def add_clause(self, clause: Noun) -> None:
        if clause.is_anonymous:
            clause = _invert_clause(clause)
        if clause.is_anonymous:
            self._constraints.append(clause)
            return
        if clause.max_count is not None:
            links = tuple(map(_require_one, clause.links)) if clause.min_count > 1 else clause.links
            self._constraints.append(replace(clause, min_count=0, links=links))
        is_listed = not clause.links and clause.number is None  # "person, person" is two people
        excluded = self._listed if is_listed else []
        subjects = self._resolve(
            clause, self._subjects if clause.determiner in _INDEFINITE_ARTICLES else excluded
        )
        self._subjects += subjects
        self._listed += subjects if is_listed else []
        self._clause_start = len(self.edges)
        self._add_modifiers(clause, subjects)

    def _add_modifiers(self, noun: Noun, nodes: list[Node]) -> None:
        for node in nodes:
            node.excluded_attributes += noun.excluded_attributes
        for link in noun.links if nodes else ():
            if link.target.max_count is not None:
                for node in nodes:
                    node.bounded_links.append(replace(link, target=replace(link.target, min_count=0)))
            if link.target.min_count:
                self._add_link(noun, nodes, link)

    def _add_link(self, noun: Noun, subjects: list[Node], link: Link) -> None:
        target = link.target
        if target.is_anonymous or self._may_be_shared(target, subjects):
            for subject in subjects:
                subject.required_links.append(link)
            return
        targets = self._resolve(target, subjects)
        if len(subjects) == 1 or target.number is not None:
            pairs = list(product(subjects, targets))
        else:
            # "three people ride two horses": each person rides a horse, and each horse is ridden.
            pairs = list(zip(subjects, targets, strict=False))
            for subject in subjects[len(targets) :]:
                subject.required_links.append(_require_one(link))
            for node in targets[len(subjects) :]:
                node.required_links.append(_invert_link(link, Noun(noun.label, noun.attributes)))
        self.edges += [(subject, link.predicate, node) for subject, node in pairs]
        self._add_modifiers(target, targets)

    def _may_be_shared(self, target: Noun, subjects: list[Node]) -> bool:
        """Return whether `target` repeats another subject's object, but need not be the same one."""
        if target.number is not None or target.determiner in ("the", *_DISTINCT_ARTICLES):
            return False
        is_indefinite = target.is_wearable or target.determiner in _INDEFINITE_ARTICLES
        edges = self.edges if is_indefinite else self.edges[self._clause_start :]
        return target.label.word != WILDCARD and any(
            subject not in subjects and node not in subjects and _can_refer_to(target, node)
            for subject, _, node in edges
        )

    def _resolve(self, noun: Noun, excluded: Collection[Node]) -> list[Node]:
        """Return `noun.min_count` distinct nodes, reusing those that the noun can refer to."""
        if noun.number is not None:
            excluded = ()
        elif noun.determiner in _DISTINCT_ARTICLES or WILDCARD in noun.label.keys:
            excluded = self.nodes
        nodes = [node for node in self.nodes if node not in excluded and _can_refer_to(noun, node)]
        del nodes[noun.min_count :]
        for node in nodes:
            node.attributes = node.attributes or noun.attributes
        while len(nodes) < noun.min_count:
            number = noun.number
            if number is None and WILDCARD not in noun.label.keys:
                number = 1 + sum(node.label.keys == noun.label.keys for node in self.nodes)
            nodes.append(Node(noun.label, noun.attributes, number))
            self.nodes.append(nodes[-1])
        return nodes

    def build_query(self) -> Query:
        nodes = sorted(self.nodes, key=lambda node: node.number or 1)  # so that "person 2" prints as such
        connected = {node for subject, _, target in self.edges for node in (subject, target)}
        words: dict[FeatureKey, str] = {}
        objects, conditions, filters = [], {}, {}
        for index, node in enumerate(nodes):
            own_words = {term.id: term.word for term in node.attributes}
            for link in node.required_links:
                feature_id = f"{node.label.id}\n{link.predicate.id}\n{link}"
                conditions[feature_id] = Noun(node.label, links=(link,))
                own_words[feature_id] = str(link)
            objects.append(SceneObject(node.label.word, attributes=tuple(own_words.values())))
            if WILDCARD not in node.label.keys or not (own_words or node in connected):
                words[index, node.label.id, None] = node.label.word
            words |= {(index, term_id, None): word for term_id, word in own_words.items()}
            if node.bounded_links or node.excluded_attributes:
                filters[index] = Noun(node.label, (), node.excluded_attributes, tuple(node.bounded_links))

        relations = []
        for subject, predicate, target in self.edges:
            relations.append(Relation(nodes.index(subject), predicate.word, nodes.index(target)))
            words[nodes.index(subject), predicate.id, nodes.index(target)] = predicate.word
        return Query(
            graph=SceneGraph(objects=objects, relations=relations),
            features=FeatureSet(len(nodes), words),
            label_ids=[node.label.id for node in nodes],
            conditions=conditions,
            filters=filters,
            subjects=[index for index in map(nodes.index, dict.fromkeys(self._subjects)) if index in filters],
            constraints=self._constraints,
        )


def _can_refer_to(noun: Noun, node: Node) -> bool:
    if node.label.keys != noun.label.keys or noun.number not in (None, node.number):
        return False
    attribute_ids = [{term.id for term in side.attributes} for side in (noun, node)]
    return not all(attribute_ids) or attribute_ids[0] == attribute_ids[1]


def _require_one(link: Link) -> Link:
    return replace(link, target=replace(link.target, min_count=min(link.target.min_count, 1)))


def _invert_link(link: Link, subject: Noun) -> Link:
    predicate = replace(link.predicate.inverse, word=f"object of {link.predicate.word!r} by")
    return Link(predicate, replace(subject, is_anonymous=True))


def _invert_clause(clause: Noun) -> Noun:
    """Make the object of "something wears a hat" the subject, so that "something" can be any other node."""
    if len(clause.links) != 1 or clause.has_count:
        return clause
    (link,) = clause.links
    if link.target.is_anonymous or link.target.has_count:
        return clause
    return link.target.extend(Noun(links=(_invert_link(link, replace(clause, links=())),)))

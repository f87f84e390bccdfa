"""Evaluating the nouns of a query on one graph, without assigning them to distinct objects."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from sgtool.retrieval.lexicon import Term
from sgtool.retrieval.syntax import Link, Noun
from sgtool.retrieval.thesaurus import TAG_PREDICATE, TAG_PREFIX
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject, normalize_label


def select_objects(noun: Noun, graph: SceneGraph, is_widened: bool = False) -> set[int]:
    """Return the indices of the objects that `noun` describes. Its own count is ignored.

    Args:
        noun: The description.
        graph: The graph to search.
        is_widened: Whether to include the objects that the graph cannot rule out, such as a "person" for
            "man". Upper bounds and negations count those too, so that they never hold on a guess.
    """
    label = noun.label.widened if is_widened else noun.label
    objects = graph.objects
    selected = {index for index, scene_object in enumerate(objects) if label.matches(scene_object.label)}
    for term in noun.attributes:
        selected = {index for index in selected if any(map(term.matches, objects[index].attributes))}
    for term in noun.excluded_attributes:
        selected = {index for index in selected if not any(map(term.matches, objects[index].attributes))}
    for link in noun.links:
        if selected and link.target.min_count:
            targets = _find_targets(link, graph, is_widened)
            selected = {index for index in selected if len(targets[index]) >= link.target.min_count}
        if selected and (max_count := link.target.max_count) is not None:
            targets = _find_targets(link, graph, not is_widened)
            selected = {index for index in selected if len(targets[index]) <= max_count}
            if link.is_exclusive and not is_widened and _has_unowned_target(link, noun.peer_label, graph):
                return set()
    return selected


def satisfies_count(noun: Noun, graph: SceneGraph) -> bool:
    """Return whether the number of objects that `noun` describes is within its bounds."""
    if noun.min_count and len(select_objects(noun, graph)) < noun.min_count:
        return False
    return noun.max_count is None or len(select_objects(noun, graph, is_widened=True)) <= noun.max_count


def add_tag_objects(graph: SceneGraph, tags: Iterable[str]) -> SceneGraph:
    """Return `graph` with an object for each of `tags`, to which all objects are related.

    An existing object whose label is the tag serves as the tag's object. New objects are appended.
    """
    objects, relations = list(graph.objects), list(graph.relations)
    labels = [normalize_label(scene_object.label) for scene_object in objects]
    for tag in map(normalize_label, tags):
        if tag not in labels:
            labels.append(tag)
            objects.append(SceneObject(TAG_PREFIX + tag))
        tag_index = labels.index(tag)
        relations += [
            Relation(index, TAG_PREDICATE, tag_index)
            for index in range(len(graph.objects))
            if index != tag_index
        ]
    return replace(graph, objects=objects, relations=relations)


def _find_targets(link: Link, graph: SceneGraph, is_widened: bool) -> dict[int, set[int]]:
    """Return, for each object, the objects that `link` leads to."""
    predicate = link.predicate.widened if is_widened else link.predicate
    candidates = select_objects(link.target, graph, is_widened)
    targets = defaultdict(set)
    for relation in graph.relations if candidates else ():
        if relation.subject != relation.object:
            if relation.object in candidates and predicate.matches(relation.predicate):
                targets[relation.subject].add(relation.object)
            if relation.subject in candidates and predicate.inverse.matches(relation.predicate):
                targets[relation.object].add(relation.subject)
    return targets


def _has_unowned_target(link: Link, peer_label: Term, graph: SceneGraph) -> bool:
    targets = _find_targets(link, graph, is_widened=True)
    peers = select_objects(Noun(peer_label), graph)
    return bool(select_objects(link.target, graph, is_widened=True).difference(*(targets[i] for i in peers)))

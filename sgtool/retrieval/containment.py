"""How much of a query a graph contains, with upper bounds that skip most graphs before the solver runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain, product
from typing import NamedTuple

from sgtool.errors import SgtoolError
from sgtool.matching.features import FeatureKey, FeatureSet, check_size
from sgtool.matching.problem import MappingProblem
from sgtool.matching.solver import DEFAULT_TIME_LIMIT, GraphMatcher, Solution
from sgtool.retrieval.query import Query
from sgtool.retrieval.selection import satisfies_count, select_objects
from sgtool.retrieval.term_index import DirectedTermIds, TermIds, TermIndex
from sgtool.structures.scene_graph import SceneGraph

_ROUNDING_TOLERANCE = 1e-9
_BOUND_CACHE_SIZE = 4096
_SOLUTION_CACHE_SIZE = 256  # consecutive frames of a video pose the same problem


class _Instance(NamedTuple):
    """The part of a graph that is relevant to the query."""

    object_count: int
    features: tuple[FeatureKey, ...]
    candidates: tuple[frozenset[int], ...]  # for each object of the query, the objects it may map to
    upper_bound: int  # on the number of features found


class QueryMatcher:
    """Finds the one-to-one mapping of a query's objects into a graph that covers the most features.

    Attributes:
        query: The query.
        subject: The index of the query object that a hit names and that a video span follows.
    """

    def __init__(self, query: Query, index: TermIndex) -> None:
        if not (query.features or query.constraints):
            raise SgtoolError("the query asks for nothing; give it a label or a relation")
        self.query = query
        self.subject = next(iter(query.subjects), 0)
        self._index = index
        self._feature_count = len(query.features)
        # A signature is a feature with label ids in place of its object indices.
        self._signatures = Counter(
            (query.label_ids[subject], term_id, None if target is None else query.label_ids[target])
            for subject, term_id, target in query.features.words
        )
        edges = [(subject, target) for subject, _, target in query.features.words if target is not None]
        degrees = Counter(end for edge in edges for end in edge)
        self._is_credited_to_target = [
            target is not None and degrees[target] > degrees[subject]
            for subject, _, target in query.features.words
        ]
        self._get_presence_bound = lru_cache(_BOUND_CACHE_SIZE)(self._compute_presence_bound)
        self._get_label_bound = cache(self._compute_label_bound)
        self._get_triplet_bound = cache(self._compute_triplet_bound)
        self._get_solution = lru_cache(_SOLUTION_CACHE_SIZE)(self._solve_instance)

    def get_score(self, solution: Solution) -> float:
        """Return the fraction of the query's features that `solution` finds."""
        return len(solution.shared_features) / self._feature_count if self._feature_count else 1.0

    def match(self, graph: SceneGraph, threshold: float) -> Solution | None:
        """Return the best mapping into `graph` if its score exceeds `threshold`, which is below 1."""
        threshold_count = int(threshold * self._feature_count + _ROUNDING_TOLERANCE)
        label_index, predicate_index = self._index.labels, self._index.predicates
        labels = [label_index[scene_object.label] for scene_object in graph.objects]
        distinct_labels = frozenset(labels)
        if self._feature_count and self._get_presence_bound(distinct_labels) <= threshold_count:
            return None
        triplets = {
            (labels[relation.subject], predicates, labels[relation.object])
            for relation in graph.relations
            if (predicates := predicate_index[relation.predicate])
        }
        upper_bound = sum(map(self._get_label_bound, distinct_labels)) + sum(
            map(self._get_triplet_bound, triplets)
        )
        if self._feature_count and upper_bound <= threshold_count:
            return None
        instance = self._create_instance(graph, labels, threshold_count)
        return instance and self._get_solution(instance, threshold_count)

    def iter_subjects(self, graph: SceneGraph, best: Solution) -> Iterator[tuple[int, Solution]]:
        """Yield each object that can be the query's subject at the score of `best`, with its mapping."""
        best_subject = dict(best.mapping).get(self.subject)
        threshold_count = len(best.shared_features) - 1
        labels = [self._index.labels[scene_object.label] for scene_object in graph.objects]
        if best_subject is None or not (instance := self._create_instance(graph, labels, threshold_count)):
            return
        candidates = list(instance.candidates)
        for index in sorted(candidates[self.subject]):
            candidates[self.subject] = frozenset([index])
            restricted = instance._replace(candidates=tuple(candidates))
            solution = best if index == best_subject else self._get_solution(restricted, threshold_count)
            if solution and (self.subject, index) in solution.mapping:
                yield index, solution

    def _compute_presence_bound(self, labels: frozenset[TermIds]) -> int:
        """Return the number of features whose subject and target both occur among `labels`."""
        label_ids = {None, *chain.from_iterable(labels)}
        return sum(
            count
            for (subject, _, target), count in self._signatures.items()
            if subject in label_ids and target in label_ids
        )

    def _compute_label_bound(self, label_ids: TermIds) -> int:
        """Return the most label and attribute features that objects with these label ids can provide."""
        return sum(
            count
            for (label, _, target), count in self._signatures.items()
            if not target and label in label_ids
        )

    def _compute_triplet_bound(self, triplet: tuple[TermIds, DirectedTermIds, TermIds]) -> int:
        return sum(
            self._signatures[(target, predicate, subject) if is_inverse else (subject, predicate, target)]
            for subject, (predicate, is_inverse), target in product(*triplet)
        )

    def _create_instance(self, graph: SceneGraph, labels: list[TermIds], threshold: int) -> _Instance | None:
        """Return None if `graph` violates a condition, or cannot provide over `threshold` features."""
        query = self.query
        if not all(satisfies_count(noun, graph) for noun in query.constraints):
            return None
        filtered = {index: frozenset(select_objects(noun, graph)) for index, noun in query.filters.items()}
        if not all(filtered[index] for index in query.subjects):
            return None
        features = [
            (key, signature)
            for key in self._list_features(graph, labels)
            for subject in labels[key[0]]
            for target in ((None,) if key[2] is None else labels[key[2]])
            if (signature := (subject, key[1], target)) in self._signatures
        ]
        upper_bound = (Counter(signature for _, signature in features) & self._signatures).total()
        if self._feature_count and upper_bound <= threshold:
            return None

        check_size(graph)
        objects_by_label = defaultdict(list)
        for index, label_ids in enumerate(labels):
            for label_id in label_ids:
                objects_by_label[label_id].append(index)
        by_label = {label_id: frozenset(objects_by_label[label_id]) for label_id in set(query.label_ids)}
        candidates = [
            filtered.get(index, by_label[label_id]) for index, label_id in enumerate(query.label_ids)
        ]
        return _Instance(len(labels), tuple(key for key, _ in features), tuple(candidates), upper_bound)

    def _list_features(self, graph: SceneGraph, labels: list[TermIds]) -> list[FeatureKey]:
        """Return the features of `graph`, with the query's term ids in place of its names."""
        predicate_index, attribute_index = self._index.predicates, self._index.attributes
        features: list[FeatureKey] = [
            (relation.object, term_id, relation.subject)
            if is_inverse
            else (relation.subject, term_id, relation.object)
            for relation in graph.relations
            if labels[relation.subject] and labels[relation.object]
            for term_id, is_inverse in predicate_index[relation.predicate]
        ]
        for index, label_ids in enumerate(labels):
            if label_ids:
                features += [(index, term_id, None) for term_id in label_ids]
                for attribute in graph.objects[index].attributes:
                    features += [(index, term_id, None) for term_id in attribute_index[attribute]]
        for feature_id, noun in self.query.conditions.items():
            features += [(index, feature_id, None) for index in sorted(select_objects(noun, graph))]
        return features

    def _solve_instance(self, instance: _Instance, threshold: int) -> Solution | None:
        if not self._feature_count:  # the query has only constraints
            return Solution(mapping=[], shared_features=set(), split_count=0, is_exact=True)
        features = FeatureSet(instance.object_count, {key: key[1] for key in instance.features})
        # A split costs more than all features together, which keeps the mapping one to one.
        split_cost = self._feature_count + 1
        matcher = GraphMatcher(self.query.features, features, instance.candidates, split_cost, one_sided=True)
        upper_bound = instance.upper_bound
        if matcher.problem:
            upper_bound = min(upper_bound, self._compute_star_bound(matcher.problem))
        if upper_bound <= threshold:
            return None
        solution = matcher.solve(upper_bound, DEFAULT_TIME_LIMIT)
        return solution if len(solution.shared_features) > threshold else None

    def _compute_star_bound(self, problem: MappingProblem) -> int:
        """Credit each feature to its object of highest degree, and give every object its best pair."""
        credits: list[set[int]] = [set() for _ in problem.pairs]
        for subject_pair, target_pair, (feature,) in problem.matches:
            credits[target_pair if self._is_credited_to_target[feature] else subject_pair].add(feature)
        best_by_query_object: Counter[int] = Counter()
        best_by_graph_object: Counter[int] = Counter()
        for (query_index, graph_index), features in zip(problem.pairs, credits, strict=True):
            best_by_query_object[query_index] = max(best_by_query_object[query_index], len(features))
            best_by_graph_object[graph_index] = max(best_by_graph_object[graph_index], len(features))
        return min(best_by_query_object.total(), best_by_graph_object.total())

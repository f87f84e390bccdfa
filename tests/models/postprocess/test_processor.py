"""The rules that select a graph from scored pairs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgtool.models.postprocess import (
    PostProcessOptions,
    RankedPairs,
    build_selection_limits,
    build_vocabulary_tables,
    decode_relations,
    encode_input_labels,
)

from .samples import (
    CLASS_NAMES,
    PREDICATES,
    create_config,
    create_crowded_ranking,
    create_tables,
    run_postprocessor,
)

FULL_BOX = (0, 0, 1, 1)


def select_graph(objects, relations, config=None, requested=(), has_input_boxes=False, **options):
    """Return the selected object names and relations.

    `objects` maps a name to (box, score); a trailing digit distinguishes objects of one class. `relations`
    maps "subject predicate object" to its score, or to (score, salience).
    """
    config, names = config or create_config(), list(objects)
    class_names = [name.rstrip("0123456789") for name in names]
    pairs = {}
    for text, values in relations.items():
        subject, *predicate, target = text.split()
        row = pairs.setdefault((names.index(subject), names.index(target)), np.zeros((len(PREDICATES), 2)))
        row[PREDICATES.index(" ".join(predicate))] = values
    pair_values = np.array([*pairs.values(), np.zeros((len(PREDICATES), 2))], np.float32)
    if has_input_boxes:
        labels, tables = encode_input_labels(class_names, config), build_vocabulary_tables(config, PREDICATES)
    else:
        labels, tables = np.array(list(map(CLASS_NAMES.index, class_names))), create_tables(config, requested)
    ranking = RankedPairs(
        boxes=np.array([[box for box, _ in objects.values()]], np.float32),
        labels=labels[None],
        object_scores=np.array([[score for _, score in objects.values()]], np.float32),
        pair_indices=np.array([[*pairs, (0, 0)]]),
        pair_mask=np.array([[True] * len(pairs) + [False]]),
        relation_scores=pair_values[None, ..., 0],
        salience=pair_values[None, ..., 1],
    )
    limits = build_selection_limits(PostProcessOptions(**options), config, has_input_boxes=has_input_boxes)
    selected = run_postprocessor(config, ranking, tables, limits)
    kept_names = [names[index] for index in np.flatnonzero(selected.object_mask[0])]
    return kept_names, [
        f"{kept_names[relation.subject]} {relation.predicate} {kept_names[relation.object]}"
        for relation in decode_relations(selected, 0, PREDICATES)
    ]


def select_relations(ranked, **options):
    """Select from high-scoring relations in rank order, between input boxes that all touch."""
    objects = {text.split()[end]: (FULL_BOX, 1) for text in ranked for end in (0, -1)}
    scores = {text: 0.99 - 0.01 * rank for rank, text in enumerate(ranked)}
    options.setdefault("config", create_config(salience=False))
    return select_graph(objects, scores, has_input_boxes=True, **options)[1]


def create_row(*names, score=0.9):
    """Return objects with disjoint boxes."""
    return {name: ((0.1 * index, 0, 0.1 * index + 0.05, 1), score) for index, name in enumerate(names)}


@pytest.mark.parametrize(
    "ranked",
    [
        ["cup on table", "table under cup"],
        ["person1 wear hat", "person2 wear hat"],
        ["person wear shoe1", "person wear shoe2", "person wear hat1", "person wear hat2"],
        ["person wear tiara1", "person wear sash", "person wear tiara2"],
        ["person1 ride horse1", "person2 on horse1", "person1 on street", "person1 on horse2"],
        ["cup on plate", "plate on table", "cup on table"],
        ["bus behind car", "bus near tree"],
        ["person hold cup", "cup on table"],
        ["person hold cup", "cat near cup"],
        ["car1 near car2", "car3 near car4", "car5 near car6", "car7 near car8"],
    ],
)
def test_only_the_last_relation_is_inconsistent(ranked):
    assert select_relations(ranked) == ranked[:-1]
    assert select_relations(ranked, tidy=False) == ranked


def test_rejected_relation_does_not_constrain_later_ones():
    ranked = [f"person{index} look at person{index + 1}" for index in range(2)]
    ranked += ["bus near car1", "car1 near car2", "car2 near car3", "car3 near car4"]
    assert select_relations(ranked) == [*ranked[:3], "car2 near car3"]


def test_further_predicates_of_an_accepted_pair_are_kept():
    ranked = ["person ride horse", "person on horse", "horse under person", "person near horse"]
    assert select_relations(ranked, per_pair=2) == ranked[:2]
    assert select_relations(ranked, per_pair=None) == [*ranked[:2], ranked[3]]


def test_second_predicate_replaces_a_rejected_first_one():
    ranked = ["person1 wear hat", "person2 wear hat", "person2 look at hat"]
    assert select_relations(ranked, per_pair=2) == [ranked[0], ranked[2]]


def test_support_requires_contact():
    relations = {"cup on table": 0.95, "person look at table": 0.9}
    assert select_graph(create_row("cup", "table", "person"), relations)[1] == ["person look at table"]


def test_threshold_rises_with_each_kept_relation():
    objects = create_row("person", "cup", "cat", "bus", "car", "tree", "horse")
    scores = {"cup": 0.3, "cat": 0.45, "bus": 0.5, "car": 0.75, "tree": 0.85, "horse": 0.9}
    relations = {
        f"person look at {name}": (score, 1 - 0.1 * rank) for rank, (name, score) in enumerate(scores.items())
    }

    def select_targets(**options):
        return [text.split()[-1] for text in select_graph(objects, relations, **options)[1]]

    assert select_targets() == ["cup", "bus", "car", "horse"]
    assert select_targets(top=2) == ["cup", "bus"]
    assert select_targets(top=0) == []
    assert select_targets(min_score=0.3) == list(scores)
    assert select_targets(config=create_config(threshold_step=0.3, max_threshold=0.8)) == [
        "cup",
        "car",
        "tree",
        "horse",
    ]
    assert select_targets(requested=["fox"]) == select_targets()  # no fox is present
    assert select_targets(requested=["cat"]) == ["cup", "cat", "bus", "car", "horse"]


def test_repeated_triplet_ranks_after_a_new_one():
    objects = create_row("person1", "person2", "cat", "tree")
    relations = {
        "person1 look at cat": (0.95, 0.9),
        "person2 look at cat": (0.95, 0.8),
        "cat look at tree": (0.95, 0.4),
    }
    first, repeated, new = relations
    assert select_graph(objects, relations)[1] == [first, new, repeated]
    assert select_graph(objects, relations, create_config(repeat_decay=1))[1] == [first, repeated, new]


def test_isolated_object_needs_a_higher_score_unless_requested():
    objects = create_row("person", "cat", "tree", "fox", score=0.3)
    relations = {"person look at cat": 0.5}
    assert select_graph(objects, relations)[0] == ["person", "cat"]
    assert select_graph(objects, relations, requested=["fox"])[0] == ["person", "cat", "fox"]
    assert select_graph(objects, relations, min_object_score=0.2)[0] == list(objects)
    assert select_graph(objects, relations, min_object_score=0.4) == ([], [])


def test_input_boxes_are_removed_only_by_an_explicit_threshold():
    objects = {"cat": (FULL_BOX, 0.9), "fox": (FULL_BOX, 0.01)}
    assert select_graph(objects, {}, has_input_boxes=True)[0] == ["cat", "fox"]
    assert select_graph(objects, {}, has_input_boxes=True, min_object_score=0.5)[0] == ["cat"]


def test_synonyms_on_overlapping_boxes_are_one_object():
    objects = {"hat": (FULL_BOX, 0.9), "helmet": ((0, 0, 1, 0.6), 0.8), "cat": ((0, 0, 0.75, 1), 0.75)}
    assert select_graph(objects, {})[0] == ["hat", "cat"]
    assert select_graph(objects, {}, requested=["helmet"])[0] == ["helmet", "cat"]
    assert select_graph(objects, {}, tidy=False)[0] == list(objects)
    assert select_graph(objects, {}, create_config("adapted"))[0] == ["hat"]
    assert select_graph(objects, {}, create_config(duplicates={"same_box_iou": 0.7}))[0] == ["hat"]


@pytest.mark.parametrize("requested", [[], ["person", "shirt"]])
def test_garment_may_share_the_box_of_its_wearer(requested):
    objects = {"person": (FULL_BOX, 0.9), "shirt": (FULL_BOX, 0.8)}
    assert select_graph(objects, {}, requested=requested)[0] == ["person"]
    graph = select_graph(objects, {"person wear shirt": 0.6}, requested=requested)
    assert graph == (["person", "shirt"], ["person wear shirt"])


def test_requested_class_and_another_name_for_its_box_are_one_object():
    objects, relations = {"cat": (FULL_BOX, 0.9), "fox": (FULL_BOX, 0.4)}, {"cat lie next to fox": 0.6}
    assert select_graph(objects, relations, requested=["fox"]) == (["fox"], [])
    objects["fox"] = (FULL_BOX, 0.28)
    assert select_graph(objects, relations, requested=["fox"]) == (["cat"], [])
    objects["fox"] = ((0, 0, 0.8, 1), 0.4)
    assert select_graph(objects, relations, requested=["fox"]) == (["cat", "fox"], list(relations))


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from([{}, {"min_score": 0.002, "per_pair": 3}, {"min_score": 0}]))
def test_graph_does_not_depend_on_the_batch(seed, options):
    config, rankings = create_config(), [create_crowded_ranking(seed + offset) for offset in range(3)]
    shared_inputs = create_tables(config), build_selection_limits(PostProcessOptions(50, **options), config)
    batch = RankedPairs(*map(np.concatenate, zip(*rankings, strict=True)))
    together = run_postprocessor(config, batch, *shared_inputs)
    for index, ranking in enumerate(rankings):
        alone = run_postprocessor(config, ranking, *shared_inputs)
        assert decode_relations(together, index, PREDICATES) == decode_relations(alone, 0, PREDICATES)
        assert together.object_mask[index].tolist() == alone.object_mask[0].tolist()


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(0, 600), st.sampled_from([1, 3, None]))
def test_untidied_ranking_is_a_stable_sort_by_score(seed, top, per_pair):
    config, ranking = create_config(), create_crowded_ranking(seed)
    options = PostProcessOptions(top, min_score=0, per_pair=per_pair, min_object_score=0)
    selected = run_postprocessor(
        config, ranking, create_tables(config), build_selection_limits(options, config)
    )
    scores, object_indices = ranking.relation_scores[0], np.flatnonzero(selected.object_mask[0])
    cells = [
        (row, column)
        for row in np.flatnonzero(ranking.pair_mask[0])
        for column in np.argsort(-scores[row], kind="stable")[:per_pair]
    ]
    expected = sorted(cells, key=lambda cell: -scores[cell])[:top]
    assert [
        ([object_indices[relation.subject], object_indices[relation.object]], relation.predicate)
        for relation in decode_relations(selected, 0, PREDICATES)
    ] == [(ranking.pair_indices[0, row].tolist(), PREDICATES[column]) for row, column in expected]

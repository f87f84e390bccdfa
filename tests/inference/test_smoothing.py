"""Tracking assigns stable ids, and smoothing fills gaps of up to a second."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from sgtool import Relation, SceneGraph, SceneObject
from sgtool.inference.smoothing import track_and_smooth
from sgtool.models.postprocess import PostProcessOptions


def create_worker_graph(index, has_helmet=True, fps=1, step=30):
    """Return frame `index` of a person who moves right by `step` pixels a frame."""
    left = step * index
    objects = [SceneObject("person", (left, 20, left + 40, 120), 0.9)]
    objects += [SceneObject("helmet", (left + 15, 20, left + 23, 28), 0.8)] * has_helmet
    relations = [Relation(0, "wear", 1, 0.7)] * has_helmet
    return SceneGraph(image="site.mp4", time=index / fps, objects=objects, relations=relations)


def format_helmet_pattern(graphs):
    return "".join("x" if ("person", "wear", "helmet") in graph.triplets() else "." for graph in graphs)


def smooth_graphs(graphs, fps=1, read_history=None, **options):
    return list(track_and_smooth(graphs, fps, PostProcessOptions(**options), read_history))


def get_ids(graphs):
    return [[scene_object.id for scene_object in graph.objects] for graph in graphs]


@pytest.mark.parametrize(
    ("fps", "detected", "expected"),
    [
        (1, "x.x.x..xx", "xxxxx..xx"),
        (1, ".xx.", "xxxx"),
        (1, "..x..", "..x.."),
        (3, "x...x....x", "xxxxx....x"),
        (1.5, "xx..", "xx.."),
        (0.5, ".x.x.", ".x.x."),
        (0.2, "x.x..x", "x.x..x"),
        (0.1, ".x.x.", ".x.x."),
    ],
)
def test_relations_are_filled_only_from_frames_within_a_second(fps, detected, expected):
    graphs = [create_worker_graph(index, mark == "x", fps, step=10) for index, mark in enumerate(detected)]
    assert format_helmet_pattern(smooth_graphs(graphs, fps)) == expected


@pytest.mark.parametrize(("fps", "expected_count"), [(1, 1), (0.8, 0), (0.5, 0), (0.1, 0)])
def test_objects_are_interpolated_only_from_frames_within_a_second(fps, expected_count):
    graphs = [create_worker_graph(index, False, fps, step=0) for index in range(3)]
    graphs[1].objects = []
    assert len(smooth_graphs(graphs, fps)[1].objects) == expected_count


def test_nothing_is_filled_across_a_pause_in_the_recording():
    graphs = [create_worker_graph(index, index != 3, step=0) for index in (0, 3, 6)]
    assert format_helmet_pattern(smooth_graphs(graphs)) == "x.x"


def test_transient_predicate_is_replaced_unless_limits_allow_both():
    graphs = [create_worker_graph(index) for index in range(3)]
    graphs[1].relations = [Relation(0, "hold", 1, 0.9)]
    for limits, expected in [
        ({}, ["wear"]),
        ({"per_pair": 2}, ["wear", "hold"]),
        ({"per_pair": 2, "top": 1}, ["wear"]),
    ]:
        _, middle, _ = smooth_graphs(graphs, **limits)
        assert [relation.predicate for relation in middle.relations] == expected and len(middle.objects) == 2


def test_filled_relation_keeps_its_subject_and_the_graph_keeps_its_tags():
    graphs = [replace(create_worker_graph(index, index != 1, step=5), tags=("street",)) for index in range(3)]
    for graph in graphs:
        graph.objects.append(SceneObject("person", (200, 20, 240, 120), 0.9))
    for graph in smooth_graphs(graphs):
        assert [graph.objects[relation.subject].box[0] < 100 for relation in graph.relations] == [True]
        assert graph.tags == ("street",)


def test_ids_survive_a_short_absence_and_restart_in_each_video():
    graphs = [create_worker_graph(index, False, step=0) for index in range(10)]
    for index in 1, 2, 4, 5, 6, 7:
        graphs[index].objects = []
    still_image, other_video = replace(graphs[0], image="a", time=None), replace(graphs[0], image="b")
    ids = get_ids(smooth_graphs([*graphs, still_image, other_video]))
    assert ids == [[1], [], [], [1], [], [], [], [], [2], [2], [None], [1]]


@pytest.mark.parametrize(("fps", "expected"), [(0.5, [[1], [1], [1]]), (0.1, [[1], [2], [3]])])
def test_ids_do_not_link_frames_beyond_the_track_timeout(fps, expected):
    graphs = [create_worker_graph(index, False, fps, step=0) for index in range(3)]
    assert get_ids(smooth_graphs(graphs, fps)) == expected


@st.composite
def draw_scene(draw):
    lefts, sides = st.sampled_from([0, 20.5, 45, 200]), st.sampled_from([0, 10, 50])
    specs = draw(st.lists(st.tuples(st.sampled_from("ab"), lefts, sides), max_size=4))
    objects = [SceneObject(label, (left, 0, left + side, side), 0.5) for label, left, side in specs]
    pairs = [
        (first, second) for first in range(len(specs)) for second in range(len(specs)) if first != second
    ]
    related_pairs = draw(st.lists(st.sampled_from(pairs), unique=True, max_size=3)) if pairs else []
    relations = [Relation(first, draw(st.sampled_from("pq")), second, 0.5) for first, second in related_pairs]
    return {"objects": objects, "relations": relations}


@given(st.lists(draw_scene(), min_size=2, max_size=8), st.sampled_from([0.5, 1, 3]), st.data())
def test_resumed_run_matches_uninterrupted_run(scenes, fps, data):
    graphs = [SceneGraph(image="a", time=index / fps, **scene) for index, scene in enumerate(scenes)]
    expected = smooth_graphs(graphs, fps, top=3)
    split = data.draw(st.integers(1, len(graphs) - 1))
    assert smooth_graphs(graphs[split:], fps, lambda name: expected[:split], top=3) == expected[split:]
    for detected, smoothed in zip(graphs, expected, strict=True):
        detected_boxes = [scene_object.box for scene_object in detected.objects]
        assert [scene_object.box for scene_object in smoothed.objects if scene_object.score] == detected_boxes
        assert len({scene_object.id for scene_object in smoothed.objects} - {None}) == len(smoothed.objects)
        pairs = {(relation.subject, relation.object) for relation in smoothed.relations}
        assert all(first != second for first, second in pairs)
        assert len(detected.relations) <= len(pairs) == len(smoothed.relations) <= 3

import json
import os
import random
import subprocess
import sys
from itertools import product
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgtool.datasets.dataset import load_dataset
from sgtool.datasets.graph_reader import read_graphs
from sgtool.errors import SgtoolError
from sgtool.io.image_resolver import ImageIndex
from sgtool.matching import compare, compare_collections, mean_similarity
from sgtool.matching.features import FeatureSet
from sgtool.matching.integer_program import solve_integer_program
from sgtool.matching.problem import MappingProblem, iter_feature_matches
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject
from tests.retrieval.graphs import create_graph

MARKUP_WORDS = ["<b>", 'a"b\\', "[red]", "=1+1", "人"]


def create_scene(labels, *relations, image=None):
    return create_graph(image, labels, *relations)


def create_random_scene(objects, relations, seed, labels=20, predicates=8):
    randrange = random.Random(seed).randrange
    edges = [(randrange(objects), f"p{randrange(predicates)}", randrange(objects)) for _ in range(relations)]
    return create_scene([f"l{randrange(labels)}" for _ in range(objects)], *edges)


def shuffle_objects(graph):
    return graph.subgraph(random.Random(0).sample(range(len(graph.objects)), len(graph.objects)))


@st.composite
def generate_scenes(draw, max_objects):
    attributes = st.sampled_from([(), ("red",), ("red", "a")])
    objects = draw(
        st.lists(st.builds(SceneObject, st.sampled_from("ab"), attributes=attributes), max_size=max_objects)
    )
    indices = st.integers(0, max(len(objects) - 1, 0))
    relations = st.lists(
        st.builds(Relation, indices, st.sampled_from("pq"), indices), max_size=2 * len(objects)
    )
    return SceneGraph(objects=objects, relations=draw(relations))


def compute_reference_value(a, b, mapping, split_cost):
    shared_count = feature_count = split_count = 0
    for one, other, pairs in (a, b, mapping), (b, a, [(j, i) for i, j in mapping]):
        edges = {(r.subject, r.predicate, r.object) for r in other.relations}
        matches = [[j for i, j in pairs if i == index] for index in range(len(one.objects))]
        for scene_object, mapped in zip(one.objects, matches, strict=True):
            split_count += max(len(mapped) - 1, 0)
            for word in {scene_object.label, *scene_object.attributes}:
                feature_count += 1
                shared_count += any(
                    word in (other.objects[j].label, *other.objects[j].attributes) for j in mapped
                )
        for r in set(one.relations):
            feature_count += 1
            shared_count += not edges.isdisjoint(
                product(matches[r.subject], [r.predicate], matches[r.object])
            )
    return (shared_count - split_cost * split_count) / feature_count if feature_count else 1.0


@pytest.mark.parametrize("time_limit", [0, 10])
@pytest.mark.parametrize(("cost", "expected"), [(0, 25), (1, 24), (2, 23)])
def test_beams_and_walls_example_gives_the_published_values(cli, data, cost, expected, time_limit):
    files = sorted((data / "similarity").glob("beams-*.json"))
    result = json.loads(
        cli("similarity", *files, "--split-cost", cost, "--time-limit", time_limit, "--json").out
    )
    assert result["value"] == expected / 33
    assert result["exact"] == (time_limit > 0 or cost == 0)


@given(generate_scenes(3), generate_scenes(3), st.sampled_from([0, 0.3, 1, 2.5, 1e30]))
def test_compare_equals_brute_force(a, b, cost):
    pairs = list(product(range(len(a.objects)), range(len(b.objects))))
    mappings = ([p for bit, p in enumerate(pairs) if code >> bit & 1] for code in range(2 ** len(pairs)))
    best = max(compute_reference_value(a, b, mapping, cost) for mapping in mappings)
    result = compare(a, b, cost)
    assert result.exact
    assert result.value == pytest.approx(best)


@pytest.mark.parametrize("seed", range(30))
def test_integer_program_equals_brute_force(seed):
    a, b, cost = (
        create_random_scene(3, 6, seed, 2, 2),
        create_random_scene(3, 6, -seed - 1, 2, 2),
        (0.5, 1, 2)[seed % 3],
    )
    pairs = list(product(range(3), range(3)))
    mappings = ([p for bit, p in enumerate(pairs) if code >> bit & 1] for code in range(2**9))
    problem = MappingProblem(
        iter_feature_matches(FeatureSet.from_graph(a), FeatureSet.from_graph(b), [range(3)] * 3), cost
    )
    mapping = [problem.pairs[p] for p in solve_integer_program(problem, 60)]
    assert compute_reference_value(a, b, mapping, cost) == max(
        compute_reference_value(a, b, mapping, cost) for mapping in mappings
    )


@given(generate_scenes(6), generate_scenes(6), st.sampled_from([0, 10]))
def test_result_is_symmetric_and_equals_the_score_of_its_mapping(a, b, time_limit):
    forward, backward = compare(a, b, time_limit=time_limit), compare(b, a, time_limit=time_limit)
    assert forward.value == backward.value == compute_reference_value(a, b, forward.mapping, 1)
    assert forward.mapping == sorted((i, j) for j, i in backward.mapping)
    assert (forward.shared_a, forward.only_a) == (backward.shared_b, backward.only_b)


def test_tabu_search_finds_the_optimum_on_real_graphs(data):
    ground_truth = ImageIndex(load_dataset(data / "vrd", "test").graphs)
    graphs = list(read_graphs(data / "vrd-reference" / "lu2016-relationship.jsonl"))[:200]
    pairs = [(graph.filter(top=10), ground_truth.find_by_name(graph.image)) for graph in graphs]
    assert sum(compare(*pair, time_limit=0).value == compare(*pair).value for pair in pairs) >= 198


def test_direction_counts_but_case_spacing_and_repeats_do_not():
    rider = create_scene(["person", "horse"], (0, "next to", 1))
    assert (
        compare(rider, create_scene(["Horse ", "PERSON"], (1, "Next  to", 0), (1, "next to", 0))).value == 1
    )
    assert compare(rider, create_scene(["person", "horse"], (1, "next to", 0))).value == 4 / 6


def test_empty_graph_is_similar_only_to_an_empty_graph():
    assert compare(create_scene([]), create_scene([])).value == 1
    assert compare(create_scene([]), create_scene(["cat"])).value == 0


@pytest.mark.parametrize(
    "graph",
    [
        create_random_scene(1000, 2000, seed=1),
        create_scene(["post"] * 1000, *((i, "next to", i + 1) for i in range(999))),
        create_scene(["person", "hat"] * 500, *((i, "wear", i + 1) for i in range(0, 1000, 2))),
    ],
    ids=["random", "chain", "repeated pairs"],
)
def test_a_graph_of_1000_objects_matches_its_shuffled_copy(graph):
    result = compare(graph, shuffle_objects(graph))
    assert (result.value, result.exact) == (1, True)


def test_inexact_value_is_reported_as_a_lower_bound(cli, save):
    a, b = create_random_scene(300, 600, seed=1), create_random_scene(300, 600, seed=2)
    result = compare(a, b)
    assert not result.exact
    assert result.value == compare(b, a).value == compute_reference_value(a, b, result.mapping, 1)
    assert f"{result.value:.3f} (lower bound)" in cli("similarity", save("a.json", a), save("b.json", b)).out


def test_timeout_returns_the_tabu_search_result():
    a, b = create_random_scene(15, 40, 1, 3, 3), create_random_scene(15, 40, 2, 3, 3)
    result = compare(a, b, time_limit=1e-6)
    assert not result.exact
    assert result == compare(a, b, time_limit=0)


def test_mapping_is_independent_of_the_hash_seed(save):
    files = (
        save("a.json", create_random_scene(200, 600, seed=1)),
        save("b.json", create_random_scene(200, 600, seed=2)),
    )
    command = [sys.executable, "-m", "sgtool", "similarity", *files, "--json"]
    assert len({subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": s}) for s in "12"}) == 1


def test_output_lists_the_mapping_and_the_features(cli, save):
    a = save("a.json", create_scene(["person", "horse", "hat"], (0, "ride", 1), (0, "wear", 2)))
    b = save("b.json", create_scene(["bike", "person"], (1, "ride", 0)))
    assert cli("similarity", a, b).out.split("\n\n") == [
        f"similarity 0.500 (exact): 4 of 8 features shared\nA: {a}\nB: {b}",
        "Mapping, A = B:\n  person = person\n  horse = bike",
        "Shared, as A has it:\n  person\n  person ride horse",
        "Only in A:\n  horse\n  hat\n  person wear hat",
        "Only in B:\n  bike\n",
    ]


def test_markup_in_labels_is_escaped(cli, save, tmp_path):
    a = save("a.json", create_scene([*MARKUP_WORDS, "\x1b[2J"], *((0, word, 1) for word in MARKUP_WORDS)))
    b = save("<b>.json", create_scene(MARKUP_WORDS, (0, "<b>", 1)))
    out = cli("similarity", a, b, "-o", tmp_path / "both.SVG").out
    texts = [node.text for node in ElementTree.parse(tmp_path / "both.SVG").iterfind(".//{*}text")]
    for word in MARKUP_WORDS:
        assert f"  {word} = {word}\n" in out
        assert word in texts
        assert f"= {word}" in texts
    assert "\x1b" not in out


def test_drawing_marks_unshared_features(cli, save, tmp_path):
    a = save("a.json", create_scene(["person", "hat"], (0, "wear", 1)))
    b = save("b.json", create_scene(["person"]))
    for other, is_dashed in (a, False), (b, True):
        cli("similarity", a, other, "-o", tmp_path / "both.svg", "--overwrite")
        svg = (tmp_path / "both.svg").read_text()
        assert ("stroke-dasharray" in svg) == ("[hat]" in svg) == is_dashed
    assert "--overwrite" in cli("similarity", a, b, "-o", tmp_path / "both.svg", status=1).err


def test_collections_are_paired_by_image(cli, save):
    a = save("a.jsonl", *(create_scene(["cat"], image=f"photos/{name}.jpg") for name in "xyz"))
    b = save("b.jsonl", create_scene(["cat", "dog"], image="y.png"), create_scene(["cat"], image="x.png"))
    run = cli("similarity", a, b)
    assert run.out.splitlines() == [
        "1.000  photos/x.jpg",
        "0.667  photos/y.jpg",
        "mean similarity 0.833 (exact) over 2 images",
    ]
    assert "1 of 3 graphs have no counterpart" in run.err
    backward = json.loads(cli("similarity", b, a, "--json").out)
    assert backward["unpaired_b"] == [{"image": "photos/z.jpg"}]
    pairs = [(c.a, c.b) for c in compare_collections(a, b).comparisons]
    assert backward["value"] == mean_similarity(pairs) == pytest.approx(5 / 6)


def test_an_ambiguous_name_is_left_out_in_both_orders():
    a = [create_scene(["cat"], image=name) for name in ("one/x.jpg", "two/x.jpg", "y.jpg")]
    b = [create_scene(["cat"], image=name) for name in ("x.jpg", "y.jpg")]
    assert len(compare_collections(a, b).comparisons) == len(compare_collections(b, a).comparisons) == 1


def test_invalid_arguments_give_one_error_line(cli, save, tmp_path):
    one = save("one.json", create_scene(["cat"], image="z.jpg"))
    two = save("two.jsonl", create_scene(["cat"], image="x.jpg"), create_scene(["dog"], image="y.jpg"))
    for arguments, cause in [
        ((one, two), "no image in common"),
        ((one, tmp_path / "absent.json"), "absent.json"),
        ((one, save("huge.json", create_scene(["cat"] * 5001))), "huge.json: has 5,001 objects"),
        ((one, one, "--split-cost", "inf"), "finite"),
        ((one, one, "-o", tmp_path / "x.csv"), ".png"),
        ((two, two, "-o", tmp_path / "x.png"), "one pair"),
    ]:
        (line,) = cli("similarity", *arguments, status=1).err.splitlines()
        assert cause in line
    with pytest.raises(SgtoolError, match="no graphs"):
        mean_similarity([])


def test_similarity_does_not_import_torch(imports_of, save):
    a, b = save("a.json", create_scene(["cat", "cat"])), save("b.json", create_scene(["cat"]))
    assert "torch" not in imports_of("similarity", a, b)

import json

import pytest

from sgtool import compute_spice
from tests.retrieval.graphs import create_graph

RIDER = create_graph("rider.jpg", ["person", "bicycle:red", "hat"], (0, "ride", 1), (0, "wear", 2))
PETS = create_graph("pets.jpg", ["cat", "dog", "dog"], (0, "on", 1))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("man riding bike", "person ride bicycle", 1),
        ("man riding bike", "woman riding bike", 1 / 3),
        ("cat under a table", "table above a cat", 1),
        ("two dogs", "a dog", 1),
        ("cat", "dog", 0),
        (PETS, "cat on dog", 1),
        (RIDER, RIDER, 1),
        (RIDER, "a person riding a red bike wearing a hat", 1),
        (create_graph(None, []), create_graph(None, []), 1),
        (create_graph(None, []), "dog", 0),
    ],
)
def test_value_is_the_symmetric_f_score_over_tuples(a, b, expected):
    assert compute_spice(a, b).value == compute_spice(b, a).value == pytest.approx(expected)


def test_reversed_relation_shares_only_its_objects():
    (score,) = compute_spice("cat on dog", "dog on cat").scores
    assert score.by_type == {"object": 1, "relation": 0}
    assert (score.only_a, score.only_b) == ([("cat", "on", "dog")], [("dog", "on", "cat")])


def test_command_scores_a_graph_against_a_sentence(cli, save):
    output = cli("similarity", save("a.json", RIDER), "a man riding a blue bike", "--method", "spice").out
    assert output.startswith("SPICE 0.600: precision 0.500, recall 0.750, objects 0.800, attributes 0.000")
    assert output.endswith("Only in B:\n  (bike, blue)\n")


def test_sentence_is_compared_with_every_graph_of_a_collection(cli, save):
    output = cli("similarity", "cat on dog", save("a.jsonl", RIDER, PETS), "--method", "spice").out
    assert output.splitlines() == ["0.000  rider.jpg", "1.000  pets.jpg", "mean SPICE 0.500 over 2 images"]


def test_collections_are_paired_by_image(cli, save):
    files = save("a.jsonl", RIDER, PETS), save("b.jsonl", create_graph("x.jpg", []), PETS)
    result = json.loads(cli("similarity", *files, "--method", "spice", "--json").out)
    assert (result["value"], result["unpaired_a"]) == (1, [{"image": "rider.jpg"}])
    assert [image["image"] for image in result["images"]] == ["pets.jpg"]


@pytest.mark.parametrize(
    ("side", "cause"),
    [("person without hat", "negation"), ("persn", "nearest valid query is 'person'"), ("x.json", "x.json")],
)
def test_invalid_side_gives_one_error_line(cli, side, cause):
    (line,) = cli("similarity", "dog", side, "--method", "spice", status=1).err.splitlines()
    assert cause in line

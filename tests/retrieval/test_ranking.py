import json
from itertools import permutations

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from sgtool import SgtoolError
from sgtool.datasets.graph_reader import read_graphs
from sgtool.io.graph_files import write_graph_file
from sgtool.retrieval.ranking import PREVIEW_SIZE, search
from sgtool.retrieval.syntax import QueryError
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject
from tests.retrieval.graphs import create_graph

FUZZ_WORDS = 'person dog helmet wear on not no without and or , ( ) * 2 a that is red it -dog "x" "'.split()  # noqa: SIM905
GRAPHS = [
    create_graph("apart.jpg", ["person", "person", "horse", "hat"], (0, "ride", 2), (1, "wear", 3)),
    create_graph(
        "busy.jpg", ["person", "horse:dark brown", "hat", *["tree"] * 40], (0, "ride", 1), (0, "wear", 2)
    ),
    create_graph("plain.jpg", ["Person", "horse", "hat"], (0, "ride", 1), (0, "wear", 2)),
    create_graph("street.jpg", ["person", "traffic light", "person"], (0, "next to", 1), (0, "next to", 2)),
    create_graph("cat.jpg", ["cat"]),
]


@pytest.fixture
def collection_path(tmp_path):
    write_graph_file(GRAPHS, tmp_path / "photos.jsonl")
    return tmp_path / "photos.jsonl"


@st.composite
def generate_graphs(draw, max_objects, labels, predicates):
    scene_object = st.builds(
        SceneObject, st.sampled_from(labels), attributes=st.sampled_from([(), ("red",), ("a",)])
    )
    objects = draw(st.lists(scene_object, min_size=1, max_size=max_objects))
    indices = st.integers(0, len(objects) - 1)
    relations = st.lists(st.builds(Relation, indices, st.sampled_from(predicates), indices), max_size=6)
    return SceneGraph(objects=objects, relations=draw(relations))


def count_features_by_brute_force(query, graph):
    """The most features of the query that any one-to-one mapping finds."""
    edges = {(r.subject, word, r.object) for r in graph.relations for word in (r.predicate, "*")}
    best = 0
    for assignment in set(permutations([*range(len(graph.objects)), *[None] * 3], len(query.objects))):
        mapped = [
            (q, graph.objects[j]) for q, j in zip(query.objects, assignment, strict=True) if j is not None
        ]
        if all(q.label in ("*", scene_object.label) for q, scene_object in mapped):
            found = sum(len({q.label, *q.attributes} & {o.label, *o.attributes}) for q, o in mapped)
            found += sum(
                (assignment[r.subject], r.predicate, assignment[r.object]) in edges
                for r in set(query.relations)
            )
            best = max(best, found)
    return best


@given(
    st.lists(generate_graphs(4, "ab", "pq"), min_size=4, max_size=8),
    generate_graphs(3, "ab*", "pq*"),
    st.integers(1, 4),
)
def test_ranking_equals_brute_force(graphs, query, top):
    assume(query.relations or any(scene_object.label != "*" for scene_object in query.objects))
    ranked = sorted(
        (-count_features_by_brute_force(query, graph), index) for index, graph in enumerate(graphs)
    )
    hits = search(iter(graphs), query, top)
    assert [(-len(hit.found), hit.index) for hit in hits] == [entry for entry in ranked[:top] if entry[0]]


def test_pruning_does_not_change_the_ranking_of_real_graphs(data):
    graphs = list(read_graphs(data / "vg-sample" / "test.jsonl"))[:300]
    for query in (
        graphs[0],
        max(graphs, key=lambda graph: len(graph.relations)),
        "man wear shirt, man wear hat, * behind man",
    ):
        all_hits = search(graphs, query, top=len(graphs))
        assert len(all_hits) > 10
        assert search(graphs, query) == all_hits[:10]


def test_extra_objects_cost_nothing_and_a_repeated_label_is_one_object(cli, collection_path):
    assert cli("search", collection_path, "person ride horse, person wear hat").out.splitlines() == [
        "100%  busy.jpg",
        "100%  plain.jpg",
        " 80%  apart.jpg  (lacks person wear hat)",
        " 20%  street.jpg  (lacks horse, hat, person ride horse, person wear hat)",
    ]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("person next to traffic light", "street"),
        ("  PERSON  next\tto Traffic Light ;\r\n", "street"),
        ("person next to person", "street"),
        ("traffic light", "street"),
        ("person 1 ride horse; person 2 wear hat", "apart"),
        ("* ride horse, * wear hat", "apart"),
        ("* 1 ride horse, * 1 wear hat", "busy plain"),
        ("person * hat", "apart busy plain"),
        ("* * *", "apart busy plain street"),
        ("person ride dark brown horse", "busy"),
        ("person ride horse, dark brown horse", "busy"),
        ("dark brown *", "busy"),
        ("horse ride person", ""),
        ("person wear", "apart busy plain"),
        ("cat or horse", "apart busy plain cat"),
        ("person ride horse and wear hat", "busy plain"),
        ("person riding a horse wearing a hat", "busy plain"),
        ("person ride horse or next to person", "apart busy plain street"),
        ("person next to cat or traffic light", "street"),
        ("person next to person and traffic light", "street"),
        ("person ride horse or cat, tree", "busy"),
        ("tree and horse", "busy"),
        ("person ride horse without a hat", "apart"),
        ("person, no horse", "street"),
        ("no person", "cat"),
        ("horse, no person wear hat", ""),
        ("hat, no person ride dark brown horse", "apart plain"),
        ("* not wear hat, no cat", "apart busy plain street"),
        ("a person in a hat", "apart busy plain"),
        ("person on horse not in hat", "apart"),
    ],
)
def test_typed_query_gives_the_expected_full_hits(cli, collection_path, query, expected):
    run = cli("search", collection_path, query, "--json")
    assert [hit["image"][:-4] for hit in json.loads(run.out) if hit["score"] == 1] == expected.split()
    assert "warning" not in run.err


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("two people", "tandem each walker"),
        ("3 people", ""),
        ("Two people ride horses", "tandem each"),
        ("two people riding a horse and wearing hats", "tandem"),
        ("person next to two brown horses", "each"),
        ("two people not wearing hats", "each walker"),
        ("two horses, no hat", "each"),
    ],
)
def test_count_requires_at_least_that_many_objects(query, expected):
    people, ride = ["person", "person"], (0, "ride", 2)
    graphs = [
        create_graph(
            "tandem", [*people, "horse", "hat", "hat"], ride, (1, "ride", 2), (0, "wear", 3), (1, "wear", 4)
        ),
        create_graph(
            "each", [*people, *["horse:brown"] * 2], ride, (1, "ride", 3), (0, "near", 2), (0, "near", 3)
        ),
        create_graph("walker", [*people, "horse"], ride),
        create_graph("alone", ["person", "horse"], (0, "ride", 1)),
    ]
    assert [hit.graph.image for hit in search(graphs, query) if hit.score == 1] == expected.split()


def test_words_that_first_occur_late_decide_the_reading():
    graphs = [
        create_graph("early.jpg", ["person", "light"], (0, "next to traffics", 1))
    ] * PREVIEW_SIZE + GRAPHS
    (hit,) = search(iter(graphs), "person next to traffic light", top=1)
    assert (hit.graph.image, hit.score) == ("street.jpg", 1)


def test_late_label_replaces_the_fallback_to_a_broader_one():
    early = [create_graph("person.jpg", ["person"])] * PREVIEW_SIZE
    assert [(hit.index, hit.score) for hit in search(early, "man", top=2)] == [(0, 0.5), (1, 0.5)]
    assert [hit.index for hit in search([*early, create_graph("man.jpg", ["man"])], "man")] == [PREVIEW_SIZE]
    assert [hit.index for hit in search([*early, create_graph("man.jpg", ["man"]), *early], "man")] == [
        PREVIEW_SIZE
    ]


def test_a_late_synonym_or_rare_word_needs_no_second_pass(tmp_path, monkeypatch):
    late = create_graph("late.jpg", ["woman", "bike", "unicorn"], (0, "riding", 1))
    write_graph_file([GRAPHS[2]] * PREVIEW_SIZE + [late], path := tmp_path / "photos.jsonl")
    passes = []
    monkeypatch.setattr(
        "sgtool.datasets.collection.read_graphs", lambda p: passes.append(p) or read_graphs(p)
    )
    (hit,) = search(path, "person ride bicycle, unicorns", top=1)
    assert (hit.index, hit.score, len(passes)) == (PREVIEW_SIZE, 1, 1)


@pytest.mark.parametrize(
    "query",
    [
        "People riding horses.",
        "a PERSON rides the Horse",
        "persons who are riding a horse",
        "person rode horse",
        "Show me all the photos of people riding horses",
        "a picture of a person riding a horse",
        "find people who ride horses",
    ],
)
def test_word_forms_make_no_difference(cli, collection_path, query):
    assert cli("search", collection_path, query) == cli("search", collection_path, "person ride horse")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("picture on wall", [0]),
        ("find a picture", [0]),
        ("picture of dog", [0]),
        ("find pictures of dogs", [0, 1]),
    ],
)
def test_collection_names_take_precedence_over_a_lead_in(query, expected):
    graphs = [create_graph("a.jpg", ["picture", "wall", "dog"], (0, "on", 1), (0, "of", 2)), SITE_GRAPHS[2]]
    assert [hit.index for hit in search(graphs, query) if hit.score == 1] == expected


def test_normalized_query_and_synonyms_are_logged(cli, collection_path):
    run = cli("search", collection_path, "Somebody is on an animal", "--top", 1)
    assert run.err == "read as: somebody on animal; somebody = person; on = ride; animal = cat, horse\n"
    assert run.out == "100%  apart.jpg\n"


def test_label_that_the_graphs_cannot_tell_is_a_partial_hit(cli, collection_path):
    run = cli("search", collection_path, "A man is on a horse", "--top", 1)
    assert run.out == " 75%  apart.jpg  (lacks person: man)\n"
    assert "no graph has the label 'man'; the graphs say only 'person'" in run.err


def test_known_label_that_no_graph_has_is_a_missing_feature():
    assert [hit.score for hit in search(SITE_GRAPHS, "dog on giraffe")] == [1 / 3]
    assert [hit.score for hit in search(SITE_GRAPHS, "dog not on giraffe")] == [1]


def test_word_after_a_long_prefix_is_refused_only_if_no_graph_has_it():
    graphs = [create_graph("early.jpg", ["person"])] * PREVIEW_SIZE + [
        create_graph("late.jpg", ["moon buggy"])
    ]
    assert [hit.index for hit in search(graphs, "moon buggy")] == [PREVIEW_SIZE]
    with pytest.raises(SgtoolError, match="nearest valid query is 'moon buggy'"):
        search(graphs, "moon bugy")


def test_keyword_that_is_also_a_predicate_stays_a_keyword_unless_quoted():
    graphs = [create_graph("a.jpg", ["dog:brown", "cat"], (0, "is", 1)), create_graph("b.jpg", ["dog:brown"])]
    assert [hit.score for hit in search(graphs, "dog is brown")] == [1, 1]
    assert [hit.score for hit in search(graphs, 'dog "is" cat')] == [1, 1 / 3]


def test_scene_tags_are_not_objects_of_a_hit():
    graph = create_graph("a.jpg", ["dog"], tags=("kitchen",))
    (hit,) = search([graph], "dog in a kitchen")
    assert (hit.score, hit.mapping, hit.graph) == (1, [(0, 0)], graph)


@pytest.mark.parametrize(
    ("query", "count"), [("person, person", 2), ("person 1, person 1", 1), ("person, " * 3, 3)]
)
def test_label_that_is_listed_twice_requires_two_objects(query, count):
    graphs = [create_graph(f"{size}.jpg", ["person"] * size) for size in (1, 2, 3)]
    assert [hit.index + 1 for hit in search(graphs, query) if hit.score == 1] == list(range(count, 4))


@given(st.lists(st.sampled_from(FUZZ_WORDS), max_size=8))
def test_any_words_give_hits_or_a_refusal_whose_suggestion_is_valid(words):
    try:
        assert all(0 < hit.score <= 1 for hit in search(SITE_GRAPHS, " ".join(words)))
    except QueryError as error:
        search(SITE_GRAPHS, error.suggestion or "dog")


SITE_GRAPHS = [
    create_graph("all.jpg", ["person", "helmet"], (0, "wear", 1)),
    create_graph("mixed.jpg", ["person", "person", "helmet", "person"], (0, "wear", 2), (1, "next to", 2)),
    create_graph("pets.jpg", ["dog", "couch"], (0, "lie on", 1)),
    create_graph("none.jpg", ["person"]),
]


@pytest.mark.parametrize(
    "negation", ["person not wear helmet", "people who don't wear hard hats", "person wearing no helmet"]
)
def test_hit_names_the_subjects_of_a_negation(cli, tmp_path, negation):
    write_graph_file(SITE_GRAPHS, site := tmp_path / "site.jsonl")
    assert cli("search", site, f"{negation} or dog on sofa").out.splitlines() == [
        "100%  mixed.jpg  person 2, person 3",
        "100%  pets.jpg",
        "100%  none.jpg  person",
    ]


def test_negation_earns_no_score_and_partial_hits_are_reported(cli, collection_path):
    run = cli("search", collection_path, "people riding cats without a hat", "--top", 1)
    assert run.out == " 33%  apart.jpg  person 1  (lacks cat, person ride cat)\n"
    assert "no graph contains all of the query" in run.err
    assert [hit.index for hit in search(GRAPHS, "* ride horse without hat")] == [0, 1, 2]  # the horses


def test_negative_names_of_the_collection_are_not_negations():
    graphs = [
        create_graph("a.jpg", ["NO-Hardhat", "without_mask", "person", "hat"], (2, "not wearing", 3)),
        *SITE_GRAPHS,
    ]
    for query in "no hardhat", "without mask", "person not wearing hat":
        assert [hit.index for hit in search(graphs, query) if hit.score == 1] == [0]


@given(st.lists(generate_graphs(4, "xy", "pq"), min_size=1, max_size=5))
def test_negation_and_disjunction_match_their_definitions(graphs):
    def find_unrelated(graph, predicate):
        labels = [scene_object.label for scene_object in graph.objects]
        subjects = {
            r.subject for r in graph.relations if r.predicate == predicate and labels[r.object] == "y"
        }
        return {index for index, label in enumerate(labels) if label == "x"} - subjects

    graphs = [create_graph("words.jpg", ["x", "y"], (0, "p", 1), (0, "q", 1)), *graphs]
    expected = {
        index: sorted(find_unrelated(graph, "p") | find_unrelated(graph, "q"))
        for index, graph in enumerate(graphs)
    }
    hits = search(graphs, "x not p y or x not q y")
    assert {hit.index: hit.subjects for hit in hits} == {
        index: subjects for index, subjects in expected.items() if subjects
    }


def test_dataset_directory_is_searched_by_split(cli, tmp_path):
    (directory := tmp_path / "set").mkdir()
    write_graph_file(GRAPHS, directory / "train.jsonl")
    write_graph_file(SITE_GRAPHS, directory / "test.jsonl")
    run = cli("search", directory, "dog")
    assert run.out == "100%  pets.jpg\n" and "split 'test'" in run.err
    assert cli("search", directory, "cat", "--split", "train").out == "100%  cat.jpg\n"
    assert (
        "also an input"
        in cli("search", directory, "dog", "-o", directory / "test.jsonl", "--overwrite", status=1).err
    )
    out = cli("similarity", directory, directory / "train.jsonl", "--split", "train").out
    assert out.endswith("mean similarity 1.000 (exact) over 5 images\n")


def test_graph_file_is_accepted_as_query(cli, collection_path, tmp_path):
    write_graph_file([GRAPHS[3]], tmp_path / "query.JSON")
    first, second = json.loads(
        cli("search", collection_path, tmp_path / "query.JSON", "--top", 2, "--json").out
    )
    assert (first["index"], first["score"], first["mapping"]) == (3, 1, [[0, 0], [1, 1], [2, 2]])
    assert (second["image"], second["found"]) == ("apart.jpg", ["person 1", "person 2"])


def test_graph_of_1000_objects_is_matched_exactly():
    crowd = create_graph("crowd.jpg", ["person"] * 1000, *((i, "next to", i + 1) for i in range(999)))
    for query in crowd, "person 1 next to person 2, person 2 next to person 3":
        (hit,) = search([*GRAPHS, crowd.subgraph(range(999, -1, -1))], query, top=1)
        assert (hit.graph.image, hit.score, hit.exact) == ("crowd.jpg", 1, True)


@pytest.mark.parametrize("word", ["<b>", 'a"b\\', "[red]", "=1+1", "人"])
def test_markup_in_labels_is_searchable_and_escaped(cli, tmp_path, word):
    write_graph_file([create_graph(f"{word}\x1b.jpg", [word, "cat"], (0, word, 1))], tmp_path / "odd.jsonl")
    out = cli("search", tmp_path / "odd.jsonl", f"cat {word} {word}").out
    assert out == f" 67%  {word}\\x1b.jpg  (lacks cat {word} {word})\n"


def test_hits_are_written_in_any_format(cli, collection_path, tmp_path):
    query = "person ride horse, person wear hat"
    for name in "hits.jsonl", "hits.html":
        cli("search", collection_path, query, "--top", 3, "-o", tmp_path / name)
    assert list(read_graphs(tmp_path / "hits.jsonl")) == [GRAPHS[1], GRAPHS[2], GRAPHS[0]]
    assert "80% of the query" in (tmp_path / "hits.html").read_text(encoding="utf-8")


def test_output_pattern_does_not_overwrite_the_query_file(cli, tmp_path):
    query, collection_path = tmp_path / "cat.json", tmp_path / "photos.jsonl"
    query.write_text(text := '{"objects": [{"label": "cat"}], "relations": []}')
    collection_path.write_text('{"image": "cat.jpg", "objects": [{"label": "cat"}], "relations": []}')
    run = cli("search", collection_path, query, "-o", tmp_path / "{name}.json", "--overwrite", status=1)
    assert "also an input" in run.err and query.read_text() == text


def test_no_hits_exit_with_status_0(cli, collection_path):
    run = cli("search", collection_path, "giraffe", "--json")
    assert json.loads(run.out) == []
    assert "no graph contains" in run.err


def test_invalid_arguments_give_one_error_line(cli, collection_path, tmp_path):
    (tmp_path / "cut.jsonl").write_bytes(collection_path.read_bytes()[:-20])
    (image_directory := tmp_path / "album").mkdir()
    (image_directory / "a.JPG").touch()
    for arguments, cause in [
        ((image_directory, "dog"), "run sgtool detect"),
        ((collection_path, " , "), "empty"),
        ((collection_path, "*"), "asks for nothing"),
        ((collection_path, "person ride horse " * 11), "commas"),
        ((collection_path, "cat or"), "incomplete after 'or'"),
        ((collection_path, "person 1 not next to person 2"), "leave out its number"),
        ((collection_path, "cat on hat or person ride horse, " * 7), "64 alternatives"),
        ((collection_path, "cat", "--split", "test"), "leave out --split"),
        ((collection_path, collection_path), "several graphs"),
        ((collection_path, "absent.json"), "absent.json"),
        ((tmp_path / "cut.jsonl", "cat"), "line 5"),
        ((collection_path, "cat", "-o", collection_path, "--overwrite"), "also an input"),
    ]:
        (line,) = cli("-q", "search", *arguments, status=1).err.splitlines()
        assert cause in line


def test_typed_search_imports_neither_torch_nor_numpy(imports_of, collection_path):
    assert not {"torch", "scipy", "numpy"} & imports_of("search", collection_path, "person ride horse")

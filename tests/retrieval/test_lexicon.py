from itertools import permutations

import pytest

from sgtool.retrieval.lexicon import Lexicon


def find_names(kind, names, phrase):
    lexicon = Lexicon()
    for name in names:
        lexicon.add_name(kind, name)
    term = lexicon.find_term(kind, phrase.split())
    return lexicon.get_names(term) if term else set()


@pytest.mark.parametrize(
    ("kind", "names", "phrase", "expected"),
    [
        ("label", "bike, bicycle, motorbike", "bicycles", "bike, bicycle"),
        ("label", "man, woman, person, men, skier, dog", "people", "man, woman, person, men, skier"),
        ("label", "man, woman, person, men", "man", "man, men"),
        ("label", "man, woman, person", "lady", "woman"),
        ("label", "glass, glasses", "glasses", "glasses"),
        ("label", "glass, jean", "glasses", "glass"),
        ("label", "bus, bush, cane, can", "buses", "bus"),
        ("label", "cookies, leaves, T_Shirt", "leaf", "leaves"),
        ("label", "surf board, board", "surf-board", "surf board"),
        ("label", "shirt, top", "shirt", "shirt"),
        ("label", "slice of pizza, pizza", "slices of pizza", "slice of pizza"),
        ("predicate", "wears, wearing, WEAR A, worn by", "wore", "wears, wearing, WEAR A"),
        (
            "predicate",
            "on, sitting on, on top of, not on, under, on the left of",
            "on",
            "on, sitting on, on top of",
        ),
        ("predicate", "in, wearing, hold, contain", "in", "in, wearing"),
        ("predicate", "in, wearing", "inside", "in"),
        ("predicate", "sit on, stand on, on", "sat on", "sit on"),
        ("predicate", "stand next to, pulled by, look at", "beside", "stand next to"),
        ("predicate", "on the left of, to the right of", "left of", "on the left of"),
        ("predicate", "hopping over, hoping for", "hops over", "hopping over"),
        ("predicate", "welding, bolted_to", "welds", "welding"),
    ],
)
def test_phrase_matches_the_expected_names(kind, names, phrase, expected):
    assert find_names(kind, names.split(", "), phrase) == set(expected.split(", "))


@pytest.mark.parametrize(
    ("kind", "name", "phrase"),
    [("label", "person", "lady"), ("label", "bird", "duck"), ("predicate", "on", "sitting on")],
)
def test_phrase_does_not_match_a_broader_name(kind, name, phrase):
    assert not find_names(kind, [name], phrase)


def test_opposites_do_not_match():
    pairs = (
        "on/under,above/below,behind/in front of,inside/outside,left of/right of,on/off,on/in,over/beneath"
    )
    opposites = [pair.split("/") for pair in pairs.split(",")]
    opposites += [[f"{verb} {a}", f"{verb} {b}"] for a, b in opposites for verb in ("sit", "stand", "jump")]
    opposites += [["push", "pull"], ["throw", "catch"], ["walk up", "walk down"], ["pull", "pulled by"]]
    cases = [("predicate", pair) for pair in opposites] + [
        ("label", ["man", "woman"]),
        ("label", ["boy", "girl"]),
    ]
    for kind, pair in cases:
        for name, phrase in permutations(pair):
            assert not find_names(kind, [name], phrase), (name, phrase)

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from sgtool import Relation, SceneGraph, SceneObject
from tests.retrieval.graphs import create_graph


def create_caption(labels, *relations):
    return create_graph(None, labels.split(", "), *relations).to_text()


@pytest.mark.parametrize(
    ("labels", "relations", "expected"),
    [
        (
            "person, Person, horse, horse",
            [(0, "ride", 2), (1, "rides", 3), (0, "ride", 2)],
            "Two people ride horses.",
        ),
        ("man, man, bench", [(0, "sit on", 2), (1, "sit on", 2)], "Two men sit on a bench."),
        (
            "horse, person, person, jean, tv",
            [(2, "ride", 0), (1, "wear", 3), (1, "next to", 2)],
            "A person rides a horse. Another person wears jeans and is next to the first person. "
            "There is also a TV.",
        ),
        ("sheep, sheep, grass, grass", [(0, "graze on", 2), (1, "graze on", 3)], "Two sheep graze on grass."),
        ("skis, snow, sky", [(0, "on", 1), (2, "above", 1)], "Skis are on snow. The sky is above the snow."),
        (
            "cup, knife, knife, table",
            [(0, "on", 3), (1, "on", 3), (2, "on", 3)],
            "A cup and two knives are on a table.",
        ),
        ("dog, dog", [(0, "chase", 1), (1, "chase", 0)], "Two dogs chase each other."),
        ("car:red:old, street", [(0, "park on", 1)], "An old red car is parked on a street."),
        ("woman, book", [(0, "hold", 1), (0, "read", 1)], "A woman holds and reads a book."),
        (
            "girl, uniform, glass",
            [(0, "WEARING", 1), (0, "wears", 2)],
            "A girl is wearing a uniform and glasses.",
        ),
        ("worker, hard_hat", [(0, "not wear", 1)], "A worker does not wear a hard hat."),
        ("cart, ox", [(0, "pulled by", 1)], "A cart is pulled by an ox."),
        ("wheel, bus", [(0, "of a", 1)], "There is a wheel of a bus."),
        ("shorts, shorts, umbrella", [(2, "on", 2)], "There are two pairs of shorts and an umbrella."),
        ("dog, cat", [(0, "left of", 1)], "A dog is to the left of a cat."),
    ],
)
def test_relations_become_sentences(labels, relations, expected):
    assert create_caption(labels, *relations) == expected


@pytest.mark.parametrize(
    ("labels", "relations", "expected"),
    [
        (
            "cup:red, cup:blue, table",
            [(0, "on", 2), (1, "on", 2)],
            "A red cup and a blue cup are on a table.",
        ),
        ("cup:red, cup:red, cup:blue, cup", [], "There are two red cups, a blue cup and another cup."),
        (
            "cup:red, cup:blue, table, spoon",
            [(0, "on", 2), (1, "on", 2), (3, "in", 1)],
            "A red cup and a blue cup are on a table. A spoon is in the blue cup.",
        ),
        ("street:brick:gray", [], "There is a gray brick street."),
        ("table:wooden:round:brown:old:large", [], "There is a large old round brown wooden table."),
        ("shirt:striped:red:white:blue", [], "There is a red, white and blue striped shirt."),
        ("horse:dark brown, lamp:on", [], "There is a dark brown horse and a lamp."),
    ],
)
def test_attributes_are_kept_in_english_order(labels, relations, expected):
    assert create_caption(labels, *relations) == expected


@pytest.mark.parametrize(
    ("labels", "relations", "expected"),
    [
        ("USB-C cable, iPhone", [(0, "plugged into", 1)], "A USB-C cable is plugged into an iPhone."),
        ("iPad, iPad, HDMI port, GPS", [], "There are two iPads, an HDMI port and a GPS."),
        ("AirPods, desk", [(0, "on", 1)], "AirPods are on a desk."),
        ("eBooks, desk", [(0, "on", 1)], "eBooks are on a desk."),
        ("Toyota, street", [(0, "on", 1)], "A Toyota is on a street."),
        ("Man, Coffee cup", [(0, "holds", 1)], "A man holds a coffee cup."),
        ("PERSON, TV", [(0, "WATCH", 1)], "A person watches a TV."),
    ],
)
def test_capitals_are_kept_unless_they_are_a_convention(labels, relations, expected):
    assert create_caption(labels, *relations) == expected


def test_each_outfit_is_one_sentence():
    relations = [(0, "wear", 2), (1, "wear", 3), (0, "wear", 4), (1, "wear", 5), (0, "wear", 6)]
    assert create_caption("person, person, shirt, shirt, hat, tie, jeans", *relations) == (
        "A person wears a shirt, a hat and jeans. Another person wears a shirt and a tie."
    )


def test_equal_outfits_share_a_sentence():
    relations = [(0, "wear", 2), (1, "wear", 3), (0, "wear", 4), (1, "wear", 5)]
    caption = create_caption("person, person, vest, vest, helmet, helmet", *relations)
    assert caption == "Two people wear vests and helmets."


@pytest.mark.parametrize(
    ("labels", "tags", "expected"),
    [
        ([], (), "There are no objects."),
        ([], ("screenshot",), "A screenshot."),
        ([], ("drawing", "office"), "A drawing and an office."),
        (["dog"], ("construction site",), "A construction site. There is a dog."),
        (["beach"], ("beach",), "There is a beach."),
    ],
)
def test_scene_tags_open_the_caption(labels, tags, expected):
    assert replace(create_graph(None, labels), tags=tags).to_text() == expected


@given(st.lists(st.tuples(st.text(max_size=8), st.text(max_size=4)), min_size=1, max_size=4), st.data())
def test_any_text_gives_a_sentence(names, data):
    objects = [SceneObject(label, attributes=(attribute,)) for label, attribute in names]
    indices = st.integers(0, len(objects) - 1)
    relations = data.draw(st.lists(st.builds(Relation, indices, st.text(max_size=8), indices), max_size=4))
    assert SceneGraph(objects=objects, relations=relations).to_text().endswith(".")


@given(st.lists(st.sampled_from(["cup", "Dog", "traffic light", "<b>", "人"]), min_size=1), st.data())
def test_caption_names_every_label(labels, data):
    indices = st.integers(0, len(labels) - 1)
    relations = data.draw(st.lists(st.tuples(indices, st.sampled_from(["on", "wear", "of"]), indices)))
    caption = create_graph(None, labels, *relations).to_text().lower()
    assert caption.endswith(".") and all(label.lower() in caption for label in labels)

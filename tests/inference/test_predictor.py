"""`Model` with the bundled weights, and with the tiny model where the weights do not matter."""

import io

import numpy as np
import pytest
from PIL import Image

import sgtool
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.checkpoint import BUNDLED_MODELS
from sgtool.models.postprocess import PostProcessOptions
from sgtool.structures.boxes import compute_iou
from tests.graph_output import (
    create_boxes,
)


@pytest.fixture(scope="module")
def model():
    return sgtool.load_model()


def test_each_helmet_is_assigned_to_its_wearer(model):
    people = [
        sgtool.SceneObject("worker", (20 + 70 * n, 60 + n % 3 * 15, 110 + 70 * n, 380)) for n in range(8)
    ]
    wearers = [0, 2, 3, 7]
    tops = (people[n].box for n in wearers)
    helmets = [
        sgtool.SceneObject("helmet", (left + 25, top, left + 65, top + 32)) for left, top, _, _ in tops
    ]
    crowd = sgtool.SceneGraph(width=640, height=400, objects=people + helmets, relations=[])
    (graph,) = model.predict([ImageRequest("crowd", None, crowd)], PostProcessOptions())
    worn = {(r.subject, r.object) for r in graph.relations if r.predicate == "wear"}
    assert worn == {(wearer, 8 + n) for n, wearer in enumerate(wearers)}


def test_color_attributes_follow_the_pixels(astronaut):
    model, pixels = sgtool.load_model(attributes=True), np.asarray(Image.open(astronaut))
    suit = sgtool.SceneGraph(objects=[sgtool.SceneObject("jacket", (20, 150, 365, 512))], relations=[])
    assert "orange" in model(pixels, suit).objects[0].attributes
    assert model(pixels[..., ::-1].copy(), suit).objects[0].attributes == ("blue",)


def test_image_types_give_the_same_graph_in_any_batch(model, coffee, astronaut):
    alone = model(coffee)
    assert list(sgtool.detect([astronaut, coffee], model))[1] == alone
    for pixels in (Image.open(coffee), np.asarray(Image.open(coffee))):
        graph = model(pixels)
        assert (graph.objects, graph.relations) == (alone.objects, alone.relations)
    with pytest.raises(sgtool.SgtoolError, match="uint8"):
        model(np.zeros((3, 40, 40), np.float32))


def test_input_scores_are_clipped_independently(model, coffee):
    pair = [("cup", (170, 17, 412, 305), 0.08), ("table", (0, 0, 600, 400), 0.9)]
    far = ("clock", (590, 0, 600, 10))
    graphs = [model(coffee, create_boxes(*pair, (*far, score)), min_score=0) for score in (0.5, -0.1, 50)]
    scores = [next(r.score for r in graph.relations if (r.subject, r.object) == (0, 1)) for graph in graphs]
    assert scores == pytest.approx([scores[0]] * 3, rel=0.2) and scores[0] < 0.4


@pytest.mark.parametrize(
    ("name", "columns", "rows", "min_object_score"),
    [("default", 5, 4, None), ("default", 10, 10, 0.05), ("vrd", 5, 4, 0.1)],
)
def test_crowd_is_counted(astronaut, name, columns, rows, min_object_score):
    crowd, person = (
        Image.new("RGB", (160 * columns, 160 * rows), "white"),
        Image.open(astronaut).crop((0, 0, 400, 512)),
    )
    for index in range(columns * rows):
        crowd.paste(person.resize((110, 140)), (index % columns * 160 + 25, index // columns * 160 + 10))
    graph = sgtool.load_model(name, objects="person")(crowd, min_object_score=min_object_score)
    cells = [
        (int(left + right) // 320, int(top + bottom) // 320)
        for left, top, right, bottom in (o.box for o in graph.objects)
    ]
    assert len(set(cells)) >= 0.95 * columns * rows and len(cells) <= 1.05 * columns * rows


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_touching_boxes_are_related(name):
    boxes = create_boxes(("laptop", (200, 100, 400, 250)), ("table", (50, 250, 550, 400)))
    model = sgtool.load_model(name)
    (graph,) = model.predict([ImageRequest("desk", None, boxes)], PostProcessOptions())
    assert graph.triplets() == [("laptop", "on", "table")]


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_clothes_that_fill_the_wearers_box_are_kept(astronaut, name):
    graph = sgtool.load_model(name, objects="person,jacket")(Image.open(astronaut).crop((20, 160, 370, 512)))
    assert ("person", "wear", "jacket") in graph.triplets()


def test_absent_objects_are_not_detected(model, coffee, astronaut):
    model = sgtool.load_model(objects="forklift,pallet,wheelbarrow,kangaroo,harp")
    assert [model(image).objects for image in (coffee, astronaut)] == [[], []]


def test_bytes_and_file_objects_are_accepted(model, coffee):
    expected = model(coffee)
    with coffee.open("rb") as file:
        for source in (coffee.read_bytes(), io.BytesIO(coffee.read_bytes()), file):
            graph = model(source)
            assert (graph.objects, graph.digest) == (expected.objects, expected.digest)


def test_requested_labels_give_no_false_positives(data):
    model = sgtool.load_model(objects="forklift,pallet,worker")
    for index in (144, 471):  # giraffes at a fence, and a bus
        assert {node.label for node in model(data / "photos" / f"{index:012}.jpg").objects} <= {"worker"}


@pytest.mark.parametrize("box", [(300, 200, 300, 200), (200, 100, 200, 300), (100, 250, 400, 250)])
def test_input_box_without_area_gets_no_relation(tiny_model, coffee, box):
    boxes = create_boxes(("person", (0, 0, 500, 400)), ("hat", box), ("cup", (170, 17, 412, 305)))
    graph = sgtool.load_model(tiny_model)(coffee, boxes, min_score=0)
    assert graph.objects == boxes.objects
    assert {(r.subject, r.object) for r in graph.relations} == {(0, 2), (2, 0)}


def test_requested_label_survives_behind_dropped_detections(tiny_model, coffee, monkeypatch):
    """A requested label has a lower threshold, so in a crowd it follows detections that were zeroed."""
    import torch

    from sgtool.models.detectors.compact_head import CompactHead
    from sgtool.models.structures import LabeledBoxes

    def detect_crowd(head, features, queries):
        corners = torch.cartesian_prod(torch.arange(16) / 16, torch.arange(8) / 8)
        scores = torch.tensor([0.9] * 40 + [0.1] * 87 + [0.08])
        labels = torch.tensor([0] * 127 + [4])
        return LabeledBoxes(torch.cat([corners, corners + 0.05], 1)[None], labels[None], scores[None])

    monkeypatch.setattr(CompactHead, "detect", detect_crowd)
    model = sgtool.load_model(tiny_model, add_objects="hat")
    graph = model(coffee, top=5000, min_score=0, min_object_score=0.01)
    assert [node.label for node in graph.objects] == ["person"] * 40 + ["hat"]
    assert any(relation.object == 40 for relation in graph.relations)


def test_tags_are_the_two_best_above_one_half(tiny_model, coffee):
    model = sgtool.load_model(tiny_model)
    assert model(coffee).tags == ("street", "kitchen")
    assert model(coffee, create_boxes(("cup", (170, 17, 412, 305)))).tags == ()


def test_compact_model_runs_owl_vit_only_for_unknown_labels(tiny_model, coffee):
    def get_encoder_names(model):
        return [
            each.module.name for each in model.get_predictor(ImageRequest(None, coffee)).assembly.encoders
        ]

    assert get_encoder_names(sgtool.load_model(tiny_model, objects="Cup,hat")) == ["compact encoder"]
    model = sgtool.load_model(tiny_model, objects="saucer,hat", detail=266)
    assert get_encoder_names(model) == ["compact encoder", "OWL-ViT encoder"]
    graph = model(coffee, tidy=False)
    assert {node.label for node in graph.objects} == {"saucer", "hat"}
    saucer = next(node for node in graph.objects if node.label == "saucer")
    assert compute_iou(np.array(saucer.box), np.array([75, 70, 480, 388])) > 0.7

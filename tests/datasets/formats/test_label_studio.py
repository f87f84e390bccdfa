"""Label Studio tasks and exports.

The fixture is an export of Label Studio 1.23.2, unchanged. Its tasks were the default model's graphs of the
examples, and its edits were scripted in a browser:

1. `astronaut.jpg` was never submitted.
2. `coffee.jpg` has two annotations. In the later, the spoon's box is rotated by 15 degrees and made "metal",
   the arrow from plate to table is reversed and says "hold", and the view is rotated by 90 degrees.
3. `photographer.jpg` was accepted as it came.
4. `my astronaut (1).jpg` was uploaded, and has two boxes and an arrow without a predicate.
"""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgtool import Relation, SceneGraph, SceneObject, convert, load_dataset, read_graphs, write_graphs

EXPORT = Path(__file__).parents[2] / "fixtures" / "label-studio-export.json"
COFFEE = [("cup", "on", "plate"), ("table", "hold", "plate"), ("spoon", "on", "plate")]
BOX = {"x": 10, "y": 20, "width": 30, "height": 40}


@pytest.fixture
def export(tmp_path, astronaut):
    shutil.copytree(astronaut.parent, tmp_path / "photos")
    shutil.copy(astronaut, tmp_path / "photos" / "my astronaut (1).jpg")
    return Path(shutil.copy(EXPORT, tmp_path / "export.json"))


def create_region(name, kind="rectanglelabels", **value):
    size = {"original_width": 200, "original_height": 100}
    return {"id": name, "type": kind, **size, "value": value or {**BOX, kind: [name]}}


def create_task(*results, image="a.jpg", **annotation):
    return {"data": {"picture": image}, "annotations": [{"result": results, **annotation}]}


def load_tasks(directory, *tasks):
    (directory / "export.json").write_text(json.dumps(tasks))
    return load_dataset(directory / "export.json")


def test_real_export_matches_the_editor(cli, export, tmp_path):
    result = cli("convert", export, "-o", tmp_path / "mine.jsonl")
    for line in (
        "0 without an image file",
        "not submitted: 1",
        "or the ground truth: 1",
        "without a predicate: 1",
    ):
        assert line in result.out
    assert "without a label were left out in 'photos/my astronaut (1).jpg'" in result.err
    coffee, photographer, upload = read_graphs(tmp_path / "mine.jsonl")
    assert (coffee.image, coffee.width, coffee.height) == ("photos/coffee.jpg", 600, 400)
    assert coffee.triplets() == COFFEE
    assert coffee.objects[0] == SceneObject("plate", (60.1, 60.1, 489.4, 398.6), attributes=("brown",))
    assert coffee.objects[3].box == pytest.approx((294.6, 68.4, 441.5, 355.8), abs=1)  # from a screenshot
    assert coffee.objects[3].attributes == ("metal",)
    assert photographer.triplets() == [("person", "hold", "tripod"), ("person", "hold", "camera")]
    assert [scene_object.label for scene_object in upload.objects] == ["flag", "person"]


def test_real_export_is_drawn_trained_on_and_scored(cli, export, tmp_path):
    messages = cli("graph", export, "-o", tmp_path / "page.html").err.splitlines()
    (warning,) = [message for message in messages if message.startswith("warning")]
    assert "without a label" in warning  # and none about an absent image
    words = "building camera cup flag hold on person plate spoon table tripod"
    (vectors := tmp_path / "words.vec").write_text("".join(f"{w} 1 {len(w)}\n" for w in words.split()))
    # Away from its photos and with these vectors, no encoder is loaded.
    cli(
        "train", EXPORT, "-o", tmp_path / "model", "--preset", "frequency", "--set", f"word_vectors={vectors}"
    )
    assert sorted(json.loads((tmp_path / "model" / "config.json").read_text())["predicates"]) == [
        "hold",
        "on",
    ]
    cli("convert", export, "-o", tmp_path / "mine.jsonl")
    report = json.loads(cli("eval", export, "--predictions", tmp_path / "mine.jsonl", "--json").out)
    assert (report["format"], report["rows"], report["results"][0]["recall"]["hits"]) == (
        "Label Studio",
        5,
        5,
    )


def test_tasks_equal_those_that_label_studio_imported(cli, export, tmp_path):
    accepted = json.loads(export.read_text())[2]
    imported_results = accepted["annotations"][0]["prediction"]["result"]
    cli("convert", export, "--to", "label-studio", "-o", tmp_path / "tasks.json")
    written = json.loads((tmp_path / "tasks.json").read_text())[1]
    assert (written["data"], written["meta"]) == (accepted["data"], accepted["meta"])
    assert written["predictions"][0]["result"] == [
        {k: v for k, v in r.items() if k != "score"} for r in imported_results
    ]


def test_config_spells_names_as_the_tasks_do(cli, coffee, tmp_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(coffee, tmp_path / "photos" / "é &#+.jpg")
    objects = [SceneObject(label, (1, 2, 3, 4), 0.5) for label in ("Cup", "cup ", '<b>"$5"\x07')]
    relations = [Relation(0, "on", 1), Relation(0, "in", 1), Relation(1, "ON", 0)]
    write_graphs(
        [SceneGraph(image="photos/é &#+.jpg", objects=objects, relations=relations)], tmp_path / "a.jsonl"
    )
    result = cli(
        "convert", tmp_path / "a.jsonl", "--to", "label-studio", "-o", tmp_path / "out" / "tasks.json"
    )
    assert f"document root {tmp_path} and the local storage {tmp_path / 'photos'}" in result.err
    (written,) = json.loads((tmp_path / "out" / "tasks.json").read_text())
    assert written["data"] == {"image": "/data/local-files/?d=photos/%C3%A9%20%26%23%2B.jpg"}
    results, config = written["predictions"][0]["result"], ElementTree.parse(tmp_path / "out" / "tasks.xml")
    assert [r["value"]["rectanglelabels"] for r in results[:3]] == [["Cup"], ["Cup"], ['<b>"$5"\\x07']]
    assert [r["labels"] for r in results[3:]] == [["on", "in"], ["on"]] and results[0]["score"] == 0.5
    assert [tag.get("value") for tag in config.iter("Label")] == ['<b>"$5"\\x07', "Cup"]
    assert [tag.get("value") for tag in config.iter("Relation")] == ["in", "on"]
    assert next(read_graphs(tmp_path / "out" / "tasks.json")).image == "../photos/é &#+.jpg"


boxes = st.tuples(*[st.integers(0, 40)] * 2, *[st.integers(40, 90)] * 2)
objects = st.builds(SceneObject, st.sampled_from("aé"), boxes, attributes=st.sampled_from([(), ("x", "y")]))
relations = st.builds(Relation, st.integers(0, 1), st.sampled_from("pq"), st.integers(0, 1))


@given(st.lists(objects, min_size=2, max_size=3), st.lists(relations, max_size=4))
def test_tasks_round_trip(tmp_path_factory, objects, relations):
    file = tmp_path_factory.getbasetemp() / "labelled.jsonl"
    graph = SceneGraph(image="a.jpg", width=4031, height=97, objects=objects, relations=relations)
    write_graphs([graph], file, overwrite=True)
    convert(file, file.with_suffix(".json"), to="label-studio", overwrite=True)
    (restored,) = read_graphs(file.with_suffix(".json"))
    assert (restored.objects, set(restored.relations)) == (objects, set(relations))


def test_shapes_become_boxes_and_arrows_become_relations(tmp_path):
    relation = {"type": "relation", "from_id": "a", "to_id": "b", "labels": ["near", "by"]}
    dataset = load_tasks(
        tmp_path,
        create_task(
            relation | {"direction": "bi"},
            relation | {"to_id": "point"},
            create_region("a", "rectangle", **BOX, rotation=90),
            create_region("a", "labels", **BOX, rotation=90, labels=["cup"]),
            create_region(
                "b", "polygonlabels", points=[[10, 50], [20, 10], [40, 30]], polygonlabels=["sail"]
            ),
            create_region(
                "c", "ellipselabels", x=50, y=50, radiusX=10, radiusY=10, rotation=90, ellipselabels=["egg"]
            ),
            create_region("bare", "rectangle", **BOX),
            create_region("point", "keypointlabels", x=1, y=1, width=0.5, keypointlabels=["eye"]),
        ),
    )
    (graph,) = dataset.graphs
    assert [scene_object.box for scene_object in graph.objects] == [
        (-20, 20, 20, 80),
        (20, 10, 80, 50),
        (90, 30, 110, 70),
    ]
    assert graph.triplets() == [
        (a, p, b) for a, b in (("cup", "sail"), ("sail", "cup")) for p in ("near", "by")
    ]
    assert list(dataset.skipped.values()) == [1, 1, 1]


def test_one_annotation_is_selected_per_image(tmp_path):
    dataset = load_tasks(
        tmp_path,
        create_task(create_region("later"), updated_at="2026-02-01T00:00:00Z"),
        create_task(create_region("earlier"), updated_at="2026-01-01T00:00:00Z"),
        create_task(create_region("skipped"), updated_at="2026-03-01T00:00:00Z", was_cancelled=True),
        create_task(create_region("true"), image="b.jpg", ground_truth=True),
        create_task(create_region("other"), image="b.jpg", updated_at="2026-03-01T00:00:00Z"),
        create_task(image="empty.jpg"),
        create_task(image="skipped.jpg", was_cancelled=True),
    )
    assert [[scene_object.label for scene_object in graph.objects] for graph in dataset.graphs] == [
        ["later"],
        ["true"],
        [],
    ]


def test_images_are_named_by_their_urls(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "0a0a0a0a-kept.jpg").touch()
    names = {
        "/data/upload/3/0a0a0a0a-kept.jpg": "images/0a0a0a0a-kept.jpg",
        "/data/upload/3/1b1b1b1b-caf%C3%A9.jpg": "café.jpg",
        "upload/3/2c2c2c2c-1.jpg": "2c2c2c2c-1.jpg",  # two uploads of one name stay apart
        "/data/upload/3/3d3d3d3d-1.jpg": "3d3d3d3d-1.jpg",
        "s3://bucket/day%201/deadbeef-2.JPG": "day 1/deadbeef-2.JPG",
        "https://example.com/3.jpg?size=full": "3.jpg",
        "http://localhost:8080/data/local-files/?d=gone%5C4.jpg": "gone\\4.jpg",
    }
    dataset = load_tasks(tmp_path, *(create_task(create_region("a"), image=url) for url in names))
    assert [graph.image for graph in dataset.graphs] == list(names.values())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"image": "a.jpg", "id": 1, "annotator": 1, "label": [BOX]}], "export as JSON"),
        (
            [{"data": {"image": "a.jpg"}, "annotations": [], "predictions": [1]}],
            "none of its tasks is annotated",
        ),
        ([create_task(image=["a.jpg", "b.jpg"])], "task 1: names no single image"),
        ([create_task(image="http://[/a.jpg")], "Invalid IPv6 URL"),
        ([create_task({"type": "relation", "direction": "up"})], "Invalid enum value 'up'"),
        (EXPORT.read_text()[:5000], "the JSON ends early"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_exports_get_one_error_line(cli, tmp_path, content, message):
    (file := tmp_path / "export.json").write_text(
        content if isinstance(content, str) else json.dumps(content)
    )
    for command in ("convert", "graph"):
        result = cli(command, file, "-o", tmp_path / "out.jsonl", status=1)
        assert str(file) in result.err and message in result.err and result.err.count("\n") == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"time": 0.0}, "is a video"),
        ({}, "needs the size"),
        ({"width": 9, "height": 9}, "tasks.xml: already exists"),
    ],
)
def test_graphs_that_cannot_become_tasks_are_refused(cli, tmp_path, fields, message):
    graph = SceneGraph(image="a.jpg", objects=[SceneObject("cup", (1, 2, 3, 4))], relations=[], **fields)
    write_graphs([graph], tmp_path / "a.jsonl")
    if "width" in fields:
        (tmp_path / "tasks.xml").write_text("mine")
    result = cli(
        "convert", tmp_path / "a.jsonl", "--to", "label-studio", "-o", tmp_path / "tasks.json", status=1
    )
    assert message in result.err and not (tmp_path / "tasks.json").exists()


def test_nested_choices_and_taxonomies_give_their_leaves(tmp_path):
    results = [
        create_region("a", "rectangle", **BOX),
        create_region("a", "choices", **BOX, choices=[["pose", "standing"], "tall"]),
        create_region("a", "taxonomy", **BOX, taxonomy=[["animal", "horse"]]),
        {"type": "choices", "value": {"choices": [["scene", "farm"]]}},
    ]
    (graph,) = load_tasks(tmp_path, create_task(*results))
    assert graph.objects == [SceneObject("horse", (20, 20, 80, 60), attributes=("standing", "tall"))]


def test_negative_size_gives_the_same_box(tmp_path):
    flipped = create_region("a", x=40, y=60, width=-30, height=-40, rectanglelabels=["cup"])
    assert load_tasks(tmp_path, create_task(flipped))[0].objects == [SceneObject("cup", (20, 20, 80, 60))]

"""`sgtool detect` with the bundled models, on real images."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sgtool
from sgtool.structures.boxes import compute_iou
from tests.graph_output import FULL_RANKING, get_triplets, parse_graphs
from tests.runtime.samples import load_batched_model


@pytest.fixture(scope="module")
def model():
    return sgtool.load_model()


@pytest.fixture
def boxes(tmp_path):
    def write(*objects, **fields):
        path = tmp_path / "boxes.json"
        path.write_text(json.dumps({"image": "coffee.jpg", "objects": objects, **fields}))
        return path

    return write


@pytest.mark.parametrize(("name", "base"), [("default", "plate"), ("vrd", "table")])
def test_default_graph_has_the_main_relations(cli, coffee, astronaut, name, base):
    first, second = parse_graphs(cli("detect", coffee, astronaut, "--model", name).out)
    assert (first["version"], first["image"], first["width"], first["height"]) == (1, str(coffee), 600, 400)
    assert {("plate", "on", "table"), ("cup", "on", base)} <= set(get_triplets(first))
    assert get_triplets(second)[0][:2] == ("person", "wear")
    assert [node["label"] for node in second["objects"]].count("person") == 1
    (cup,) = (node["box"] for node in first["objects"] if node["label"] == "cup")
    assert compute_iou(np.array(cup), np.array([170, 17, 412, 305])) > 0.7


def test_default_graphs_are_small_and_relate_each_pair_once(cli, data):
    for graph in parse_graphs(cli("detect", *sorted((data / "photos").iterdir())[:8]).out):
        pairs = [frozenset((r["subject"], r["object"])) for r in graph["relations"]]
        worn = [r["object"] for r in graph["relations"] if r["predicate"] == "wear"]
        assert len(pairs) == len(set(pairs)) <= 10
        assert len(worn) == len(set(worn))


def test_full_ranking_is_sorted_by_score(cli, coffee):
    (graph,) = parse_graphs(cli("detect", coffee, *FULL_RANKING).out)
    scores = [relation["score"] for relation in graph["relations"]]
    assert len(scores) == 100 and scores == sorted(scores, reverse=True) and 0 < scores[-1] < scores[0] <= 1
    assert len({(r["subject"], r["object"]) for r in graph["relations"]}) < 100


def test_table_lists_the_triplets(cli, coffee):
    assert ["plate", "on", "table"] in [
        line.split()[:3] for line in cli("detect", coffee, "--table").out.splitlines()
    ]


@pytest.mark.parametrize(
    ("suffix", "start"),
    [(".json", b"{"), (".dot", b"digraph"), (".svg", b"<"), (".png", b"\x89PNG"), (".PDF", b"%PDF")],
)
def test_output_suffix_selects_the_format(cli, coffee, tmp_path, suffix, start):
    assert cli("detect", coffee, "-o", tmp_path / f"out{suffix}").out == ""
    assert (tmp_path / f"out{suffix}").read_bytes().startswith(start)


def test_warm_run_imports_neither_torch_nor_the_hub_client(cli, imports_of, coffee):
    cli("detect", coffee, "--objects", "cup,spoon")
    for options in [(), ("--objects", "cup,spoon")]:
        assert not {"torch", "transformers", "huggingface_hub"} & imports_of("detect", coffee, *options)


def test_directory_with_blank_unreadable_and_unrelated_files(cli, coffee, tmp_path):
    shutil.copy(coffee, tmp_path / "a.JPG")
    Image.new("RGB", (640, 480), "white").save(tmp_path / "b.png")
    Image.new("RGB", (1, 1)).save(tmp_path / "c.png")
    (tmp_path / "notes.txt").write_text("no photo")
    (tmp_path / "._a.jpg").write_text("a resource fork")
    graphs = parse_graphs(cli("detect", tmp_path).out)
    assert [bool(graph["relations"]) for graph in graphs] == [True, False, False]

    (tmp_path / "b-cut.jpg").write_bytes(coffee.read_bytes()[:9000])
    (tmp_path / "b-empty.jpg").touch()
    result = cli("detect", tmp_path, tmp_path / "absent.jpg", tmp_path / "a.JPG", status=1)
    assert parse_graphs(result.out) == graphs
    named = ["b-cut.jpg", "b-empty.jpg", "absent.jpg"]
    assert len(result.err.splitlines()) == 3 and all(name in result.err for name in named)


def test_single_input_box_gives_no_relations(cli, coffee, boxes):
    (graph,) = parse_graphs(
        cli("detect", coffee, "--boxes", boxes({"label": "cup", "box": [1, 2, 30, 40]})).out
    )
    assert (len(graph["objects"]), graph["relations"]) == (1, [])


def test_globs_list_nested_files_once(cli, coffee, tmp_path):
    (tmp_path / "deep").mkdir()
    shutil.copy(coffee, tmp_path / "deep" / "a.jpg")
    for pattern in ("**", "**/*.jpg", "d*"):
        assert len(parse_graphs(cli("detect", tmp_path / pattern).out)) == 1


def rotate_with_exif(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return image.transpose(Image.Transpose.ROTATE_90), {"exif": exif}


IMAGE_VARIANTS = {
    "grey.png": lambda image: (image.convert("L"), {}),
    "rgba.png": lambda image: (image.convert("RGBA"), {}),
    "palette.png": lambda image: (image.quantize(), {}),
    "cmyk.jpg": lambda image: (image.convert("CMYK"), {}),
    "deep.png": lambda image: (Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257), {}),
    "still.gif": lambda image: (image, {}),
    "web.webp": lambda image: (image, {}),
    "phone.HEIC": None,
    "turned.jpg": rotate_with_exif,
    "turned.tif": rotate_with_exif,
}


@pytest.mark.parametrize("name", IMAGE_VARIANTS)
def test_image_formats_give_the_displayed_image(cli, model, coffee, tmp_path, name):
    expected = next(node.box for node in model(coffee).objects if node.label == "cup")
    if IMAGE_VARIANTS[name]:
        image, options = IMAGE_VARIANTS[name](Image.open(coffee))
        image.save(tmp_path / name, **options)
    else:
        shutil.copy(Path(__file__).parents[1] / "fixtures" / "coffee.heic", tmp_path / name)
    (graph,) = parse_graphs(cli("detect", tmp_path, *FULL_RANKING).out)
    assert (graph["width"], graph["height"]) == (600, 400)
    cup = next(node["box"] for node in graph["objects"] if node["label"] == "cup")
    assert compute_iou(np.array(cup), np.array(expected)) > 0.8


def test_200_megapixels_are_accepted_and_400_are_refused(cli, coffee, tmp_path):
    Image.open(coffee).convert("L").resize((17400, 11600), Image.Resampling.NEAREST).save(tmp_path / "a.jpg")
    (graph,) = parse_graphs(cli("detect", tmp_path / "a.jpg").out)
    assert graph["width"] == 17400 and max(node["box"][2] for node in graph["objects"]) > 10_000
    Image.new("1", (20_000, 20_000)).save(tmp_path / "b.png")
    assert "megapixels" in cli("detect", tmp_path / "b.png", status=1).err


def test_input_boxes_keep_labels_outside_the_vocabulary(cli, coffee, boxes):
    objects = [
        {"label": "Espresso mug", "box": [170, 17, 412, 305], "score": 91},
        {"label": "table", "box": [0, 0, 600, 400], "score": 80},
    ]
    (graph,) = parse_graphs(cli("detect", coffee, "--boxes", boxes(*objects)).out)
    assert graph["objects"] == objects
    assert get_triplets(graph) == [("Espresso mug", "on", "table")]
    assert graph["relations"][0]["score"] <= 1


def test_input_boxes_as_coco_results(cli, coffee, tmp_path):
    image = shutil.copy(coffee, tmp_path / "000000000139.jpg")
    detected = [(47, [170, 17, 242, 288]), (67, [0, 0, 600, 400])]
    results = [{"image_id": 139, "category_id": id_, "bbox": box, "score": 0.9} for id_, box in detected]
    (tmp_path / "results.json").write_text(json.dumps(results))
    (graph,) = parse_graphs(
        cli("detect", image, "--boxes", tmp_path / "results.json", "--class-names", "coco").out
    )
    assert get_triplets(graph) == [("cup", "on", "dining table")]


def test_input_boxes_match_one_of_two_images_with_the_same_name(cli, coffee, boxes, tmp_path):
    for day in ("day1", "day2"):
        (tmp_path / day).mkdir()
        shutil.copy(coffee, tmp_path / day)
    given = boxes({"label": "cup", "box": [1, 2, 30, 40]}, image="day2/coffee.jpg")
    result = cli("detect", tmp_path, "--boxes", given)
    assert [len(graph["objects"]) for graph in parse_graphs(result.out)] == [0, 1]
    assert "has no boxes for" in result.err and "day1" in result.err


def test_invalid_exif_tag_does_not_prevent_rotation(cli, coffee, tmp_path):
    image, options = rotate_with_exif(Image.open(coffee))
    options["exif"][0x010F] = "maker"
    exif = options["exif"].tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")  # text as a resolution
    image.save(tmp_path / "odd.jpg", exif=exif)
    assert parse_graphs(cli("detect", tmp_path).out)[0]["width"] == 600


def test_input_box_count_limit(cli, coffee, boxes):
    corners = np.random.default_rng(0).integers(0, 350, (1000, 2)).tolist()
    objects = [{"label": ("cup", "plate")[x % 2], "box": [x, y, x + 40, y + 40]} for x, y in corners]
    (graph,) = parse_graphs(cli("detect", coffee, "--boxes", boxes(*objects), *FULL_RANKING).out)
    assert (len(graph["objects"]), len(graph["relations"])) == (1000, 100)
    assert "keep the best 2,000" in cli("detect", coffee, "--boxes", boxes(*objects * 3), status=1).err


@pytest.mark.parametrize(
    ("box", "fields", "message"),
    [
        ([400, 17, 170, 305], {}, "boxes.json: image 'coffee.jpg', object 0 ('cup')"),
        ([0.1, 0.1, 0.5, 0.5], {}, "lie in 0..1"),
        ([1700, 170, 4120, 3050], {}, "far outside 600 × 400"),
        ([1, 2, 30, 40], {"image": "other.jpg"}, "names none of these images"),
    ],
)
def test_invalid_input_boxes_are_refused(cli, coffee, boxes, box, fields, message):
    assert (
        message
        in cli("detect", coffee, "--boxes", boxes({"label": "cup", "box": box}, **fields), status=1).err
    )


def test_objects_accepts_any_words(cli, coffee):
    (graph,) = parse_graphs(cli("detect", coffee, "--objects", "mug, saucer,spoon,forklift").out)
    labels = {node["label"] for node in graph["objects"]}
    assert labels <= {"mug", "saucer", "spoon"}
    assert ("mug", "on", "saucer") in get_triplets(graph)


def test_predicates_restrict_the_relations(cli, coffee):
    (graph,) = parse_graphs(cli("detect", coffee, "--predicates", "Under,has", *FULL_RANKING).out)
    assert {relation["predicate"] for relation in graph["relations"]} == {"under", "has"}
    command = "detect", coffee, "--predicates"
    assert "did you mean 'ride'" in cli(*command, "rides", "--model", "vrd", status=1).err
    assert "cannot score the predicate 'envy'" in cli(*command, "envy", status=1).err


def test_main_relation_is_first_for_any_verb_form(cli, coffee):
    image = coffee.with_name("photographer.jpg")
    # In float32, since two predicates of the tripod are closer in salience than int8's rounding error.
    assert load_batched_model()(image).triplets()[0] == ("person", "hold", "camera")
    (graph,) = parse_graphs(cli("detect", image).out)
    assert ("person", "hold", "camera") in get_triplets(graph)[:2]
    (graph,) = parse_graphs(cli("detect", image, "--predicates", "holding,riding").out)
    assert get_triplets(graph)[0][:2] == ("person", "holding")
    assert ("person", "holding", "camera") in get_triplets(graph)[:2]


def test_add_objects_extends_the_labels_and_min_object_score_filters(cli, coffee):
    (graph,) = parse_graphs(cli("detect", coffee, "--add-objects", "espresso,kangaroo").out)
    labels = {node["label"] for node in graph["objects"]}
    assert {"espresso", "table"} <= labels and "kangaroo" not in labels
    (confident,) = parse_graphs(cli("detect", coffee, "--min-object-score", 0.85).out)
    assert min(o["score"] for o in graph["objects"]) < 0.85 <= min(o["score"] for o in confident["objects"])


def test_absent_added_object_changes_no_relation(cli, coffee, astronaut):
    default_graphs = parse_graphs(cli("detect", coffee, astronaut).out)
    extended_graphs = parse_graphs(cli("detect", coffee, astronaut, "--add-objects", "fox").out)
    for default_graph, extended_graph in zip(default_graphs, extended_graphs, strict=True):
        expected = sgtool.SceneGraph.from_dict(default_graph).triplets()
        assert expected and sgtool.SceneGraph.from_dict(extended_graph).triplets() == expected


@pytest.mark.parametrize("name", ["default", "vrd"])
def test_attributes_describe_objects_and_not_people(cli, coffee, astronaut, name):
    graphs = parse_graphs(cli("detect", coffee, astronaut, "--attributes", "--model", name).out)
    predicted = {node["label"]: node.get("attributes") for graph in graphs for node in graph["objects"]}
    assert (predicted["table"][0], predicted["person"]) == ("wooden", None)


def test_output_never_replaces_a_result_or_an_input(cli, coffee, tmp_path):
    image = tmp_path / "photo.png"
    Image.open(coffee).save(image)
    before = image.read_bytes()
    assert "also an input" in cli("detect", image, "-o", image, "--overwrite", status=1).err
    for name in ("out.json", "out.jsonl"):
        (tmp_path / name).write_text("earlier")
        assert "--overwrite" in cli("detect", image, "-o", tmp_path / name, status=1).err
        cli("detect", tmp_path / "absent.jpg", "-o", tmp_path / name, "--overwrite", status=1)
        assert (tmp_path / name).read_text() == "earlier"
    assert image.read_bytes() == before


def test_missing_device_is_an_error(cli, coffee):
    assert "not on this machine" in cli("detect", coffee, "--device", "cuda:99", status=1).err


def test_label_over_the_token_limit_is_refused(cli, coffee):
    phrase = "a person in a bright orange vest who stands beside a large yellow forklift without a helmet"
    (line,) = cli("--quiet", "detect", coffee, "--objects", phrase, status=1).err.splitlines()
    assert phrase in line and "shorten it" in line


@pytest.mark.parametrize(("size", "corner"), [((4000, 512), (2500, 0)), ((512, 4000), (0, 2500))])
def test_person_in_a_panorama_is_detected_once_at_its_position(cli, astronaut, tmp_path, size, corner):
    panorama = Image.new("RGB", size, "grey")
    panorama.paste(Image.open(astronaut), corner)
    panorama.save(tmp_path / "long.png")
    cli("detect", tmp_path / "long.png", "-o", tmp_path / "long.json")
    (graph,) = sgtool.read_graphs(tmp_path / "long.json")
    (person,) = (node for node in graph.objects if node.label == "person")
    assert person.score > 0.7
    assert compute_iou(np.array(person.box) - corner * 2, np.array([20, 15, 365, 512])) > 0.8

"""`train --model`: new names are learned, and the base model's knowledge and terms are kept."""

import shutil
from pathlib import Path

import pytest
import yaml
from PIL import Image

import sgtool
from tests.training.samples import format_settings, write_json_lines

RELATIONS_ONLY = format_settings(adapt_detector=False)


def write_crops(directory, image_path, boxes, predicate):
    """Write a dataset of five crops of one image, in which the first of `boxes` relates to the second."""
    graphs, image = [], Image.open(image_path)
    for left in range(0, 50, 10):
        image.crop((left, 0, *image.size)).save(directory / f"{left}.jpg")
        objects = [
            {"label": label, "box": [max(box[0] - left, 0), box[1], box[2] - left, box[3]]}
            for label, box in boxes.items()
        ]
        relations = [{"subject": 0, "predicate": predicate, "object": 1}]
        graphs.append({"image": f"{left}.jpg", "objects": objects, "relations": relations})
    return write_json_lines(directory / "graphs.jsonl", graphs)


@pytest.mark.parametrize("options", [(), ("--model", "default")], ids=["scratch", "default"])
def test_five_images_with_new_classes_train_without_settings(cli, coffee, tmp_path, options):
    dataset = write_crops(
        tmp_path, coffee, {"mug": [170, 17, 412, 305], "saucer": [75, 65, 480, 390]}, "rests on"
    )
    cli("train", dataset, "-o", tmp_path / "model", *options)
    model = sgtool.load_model(tmp_path / "model")
    first, *others = model(coffee).triplets()
    assert first == ("mug", "rests on", "saucer")
    if options:  # what the five images lack is still known
        assert {("saucer", "on", "table"), ("spoon", "on", "saucer")} <= set(others)
        assert {target for subject, _, target in others if subject != "spoon"} == {"table"}
        triplets = model(coffee.with_name("photographer.jpg")).triplets()
        assert ("person", "hold", "camera") in triplets
        assert "rests on" not in [predicate for _, predicate, _ in triplets]
    else:
        assert not others


def test_new_names_replace_the_labels_that_the_base_model_predicts(cli, coffee, astronaut, tmp_path):
    image_path = coffee.with_name("photographer.jpg")
    base_boxes = {item.label: item.box for item in reversed(sgtool.load_model()(image_path).objects)}
    boxes = {"worker": base_boxes["person"], "gauge": base_boxes["camera"]}
    dataset = write_crops(tmp_path, image_path, boxes, "calibrate")
    log = cli("train", dataset, "-o", tmp_path / "model", "--model", "default").err
    assert "'worker' replaces 'person'" in log

    model = sgtool.load_model(tmp_path / "model")
    assert ("worker", "calibrate", "gauge") in model(image_path).triplets()
    labels = {scene_object.label for scene_object in model(astronaut).objects}
    assert "worker" in labels and "person" not in labels
    assert sgtool.load_model(tmp_path / "model", objects="person")(astronaut).objects[0].label == "person"


@pytest.mark.parametrize("base_name", ["default", "vrd"])
def test_new_classes_start_from_similar_ones(cli, tmp_path, base_name):
    boxes = {"jockey": [40, 5, 60, 60], "pony": [15, 35, 90, 95], "cap": [44, 5, 56, 14]}
    graph = {
        "image": "a",
        "objects": [{"label": label, "box": box} for label, box in boxes.items()],
        "relations": [
            {"subject": subject, "predicate": predicate, "object": target}
            for subject, predicate, target in [(0, "riding", 1), (1, "eating", 0), (0, "wearing", 2)]
        ],
    }
    dataset, output = write_json_lines(tmp_path / "a.jsonl", [graph]), tmp_path / "run"
    untrained = format_settings(keep_vocabulary=False, epochs=1, min_steps=0, learning_rate=1e-9)
    cli("train", dataset, "-o", output, "--model", base_name, *untrained, *RELATIONS_ONLY)
    cli("eval", dataset, "--model", output, "--task", "predcls", "--save", tmp_path / "predicted.jsonl")
    triplets = next(sgtool.read_graphs(tmp_path / "predicted.jsonl")).triplets()
    best_predicates = {(subject, target): predicate for subject, predicate, target in reversed(triplets)}
    assert (best_predicates["jockey", "pony"], best_predicates["jockey", "cap"]) == ("riding", "wearing")
    error = cli("train", dataset, "-o", output, "--model", output, "--overwrite", status=1).err
    assert "being fine-tuned" in error


@pytest.mark.parametrize("base_name", ["default", "vrd"])
def test_vocabulary_is_kept_and_the_gain_is_logged(cli, stacks, tmp_path, base_name):
    settings = [*format_settings(epochs=1, min_steps=60), *RELATIONS_ONLY]
    log = cli("train", stacks, "-o", tmp_path / "run", "--model", base_name, *settings).err
    assert log.endswith("validation predcls R@50 on 5 images: 0.0 before, 100.0 after\n")
    base, tuned = sgtool.load_model(base_name), sgtool.load_model(tmp_path / "run")
    assert {*tuned.labels} == {*base.labels, "crate", "pallet", "lamp"}
    assert {*tuned.predicates} == {*base.predicates, "stacked on", "beside"}

    objects = [sgtool.SceneObject("person", (40, 5, 60, 60)), sgtool.SceneObject("hat", (44, 5, 56, 14))]
    graph = sgtool.SceneGraph(image="a", objects=objects, relations=[sgtool.Relation(0, "wear", 1)])
    sgtool.write_graphs(graph, tmp_path / "hat.jsonl")
    report = sgtool.evaluate(
        tmp_path / "hat.jsonl", model=tmp_path / "run", task="predcls", per_pair=1, top=1
    )
    assert report.results[0].recall.value == 1


@pytest.mark.parametrize("file_name", ["export.json", "stacks.jsonl"])
def test_fine_tuning_without_any_image_file_is_refused(cli, stacks, tmp_path, file_name):
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "label-studio-export.json", tmp_path / "export.json")
    error = cli("train", tmp_path / file_name, "-o", tmp_path / "run", "--model", "default", status=1).err
    assert "image files was found" in error and "adapt_detector=false" in error
    assert not (tmp_path / "run").exists()


def test_terms_of_the_base_model_travel_through_two_generations(cli, stacks, tmp_path):
    settings = [*format_settings(epochs=1, min_steps=0, validation=0), *RELATIONS_ONLY]
    cli("train", stacks, "-o", tmp_path / "first", "--model", "default", *settings)
    cli("train", stacks, "-o", tmp_path / "second", "--model", tmp_path / "first", *settings)
    for name in ("first", "second", "second/last"):
        card = (tmp_path / name / "README.md").read_text()
        assert "research and education" in card and "stacks.jsonl" in card
        assert yaml.safe_load(card.split("---\n")[1])["library_name"] == "sgtool"
    for path in (tmp_path / "second").rglob("*"):
        assert path.is_dir() or str(tmp_path).encode() not in path.read_bytes()

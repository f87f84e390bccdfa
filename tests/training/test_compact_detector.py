"""Training on a model that has the compact detector."""

import shutil

import numpy as np
import pytest
import torch

import sgtool
from sgtool.models.checkpoint import read_checkpoint
from sgtool.models.detectors import create_compact_spec
from sgtool.training.appearance import CachedAppearance, ResidentAppearance
from sgtool.training.feature_cache import FeatureCache
from tests.training.samples import load_weights, write_json_lines

NEW_RELATION_HEAD = {
    "keep_relations": False,
    "adapt_detector": False,
    "width": 32,
    "epochs": 1,
    "min_steps": 40,
    "min_score": 0.02,
}


def write_dataset(directory, image_path, boxes, predicate):
    """Write one image, in which the first of `boxes` relates to the second."""
    objects = [{"label": label, "box": box} for label, box in boxes.items()]
    relations = [{"subject": 0, "predicate": predicate, "object": 1}]
    graph = {"image": shutil.copy(image_path, directory), "objects": objects, "relations": relations}
    return write_json_lines(directory / "graphs.jsonl", [graph])


@pytest.fixture(scope="module")
def detected_boxes(tiny_model, coffee):
    """The best box of each label that the tiny detector finds, by descending score."""
    boxes = {}
    for scene_object in sorted(sgtool.load_model(tiny_model)(coffee).objects, key=lambda item: -item.score):
        boxes.setdefault(scene_object.label, scene_object.box)
    return boxes


@pytest.fixture(scope="module")
def base_model(tiny_model, coffee, detected_boxes, tmp_path_factory):
    """The tiny detector under a relation head of the `wide` preset."""
    directory = tmp_path_factory.mktemp("compact")
    dataset = write_dataset(directory, coffee, detected_boxes, "face")
    return sgtool.train(
        dataset, directory / "model", preset="wide", model=tiny_model, settings=NEW_RELATION_HEAD
    )


def test_new_relation_head_leaves_the_detector_unchanged(tiny_model, base_model, detected_boxes, coffee):
    before, after = read_checkpoint(tiny_model), read_checkpoint(base_model)
    assert before.compute_weights_fingerprint("encoder.") == after.compute_weights_fingerprint("encoder.")
    assert (after.config.tags, after.config.detail) == (before.config.tags, before.config.detail)
    rows = [before.config.labels.index(label) for label in after.config.labels]
    name = "detector.classifier.weight"
    np.testing.assert_array_equal(after.tensors[name], before.tensors[name][rows])
    subject, target, *_ = detected_boxes
    assert (subject, "face", target) in sgtool.load_model(base_model)(coffee).triplets()


def test_new_names_replace_the_detected_labels(base_model, detected_boxes, coffee, tmp_path):
    (subject, subject_box), (target, target_box), *_ = detected_boxes.items()
    dataset = write_dataset(tmp_path, coffee, {"worker": subject_box, "deck": target_box}, "grind on")
    model = sgtool.load_model(sgtool.train(dataset, tmp_path / "model", model=base_model))
    assert ("worker", "grind on", "deck") in model(coffee).triplets()
    assert set(model.labels) == detected_boxes.keys() - {subject, target} | {"worker", "deck"}


def test_added_label_trains_its_own_weights_only(base_model, detected_boxes, coffee, tmp_path):
    (subject, subject_box), (_, target_box), *_ = detected_boxes.items()
    dataset = write_dataset(tmp_path, coffee, {subject: subject_box, "crate": target_box}, "face")
    settings = {"rename_labels": False, "epochs": 1, "head_epochs": 1}
    output = sgtool.train(dataset, tmp_path / "model", model=base_model, settings=settings)
    model, base_labels = sgtool.load_model(output), sgtool.load_model(base_model).labels
    assert model.labels == [*base_labels, "crate"]
    graph = sgtool.load_model(output, objects=[subject, "crate"])(coffee)
    assert (subject, "face", "crate") in graph.triplets()
    before, after = (
        load_weights(directory)["detector.classifier.weight"] for directory in (base_model, output)
    )
    np.testing.assert_allclose(after[: len(before)], before, atol=0.02)


def test_resident_features_match_cached_ones(tiny_model, coffee, astronaut):
    device = torch.device("cpu")
    cache = FeatureCache([create_compact_spec(read_checkpoint(tiny_model))], device)
    resident = ResidentAppearance(device, keep_class_features=False)
    assert len(list(resident.record(cache.encode_batches([coffee, astronaut], batch_size=2)))) == 1

    paths = [astronaut, None, coffee]
    actual, expected = resident.load_features(paths), CachedAppearance(cache).load_features(paths)
    assert actual.token_mask.any(1).tolist() == expected.token_mask.any(1).tolist() == [True, False, True]
    similarities = torch.cosine_similarity(actual.tokens[::2], expected.tokens[::2], dim=-1)
    assert similarities.min() > 0.98  # the cache holds the int8 encoder's output
    assert resident.load_features([None, None]) is None

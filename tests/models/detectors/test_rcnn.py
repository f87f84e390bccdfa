"""A Faster R-CNN from `train`, and other models as detectors."""

import json

import pytest
from PIL import Image

from sgtool import SgtoolError, train
from sgtool.models.checkpoint import read_checkpoint
from sgtool.models.detectors.rcnn import (
    FasterRcnnEncoder,
    RcnnConfig,
    ResizedImages,
    load_rcnn,
    resize_shorter_side,
)
from sgtool.models.weights import to_tensors
from sgtool.training import rcnn
from tests.graph_output import compute_best_iou, parse_objects
from tests.models.detectors.samples import ASTRONAUT, BOXES, COFFEE, forbid_network, write_dataset

SMALL_RCNN = {
    "detector": "faster-rcnn",
    "rcnn_backbone": "timm/resnet18.a1_in1k",
    "rcnn_size": 64,
    "rcnn_width": 32,
    "rcnn_batch_size": 2,
    "rcnn_learning_rate": 1e-3,
    "rcnn_epochs": 1,
}


def train_small(dataset, output, changes, **options):
    return train(dataset, output, preset="frequency", settings=SMALL_RCNN | changes, device="cpu", **options)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data") / "two.jsonl")


@pytest.fixture(scope="module")
def rcnn_model(dataset):
    return train_small(dataset, dataset.parent / "model", {"min_steps": 60, "flip": False})


def test_trained_rcnn_fits_its_data_and_needs_no_download(cli, dataset, rcnn_model, monkeypatch):
    stages = [json.loads(line)["stage"] for line in (rcnn_model / "metrics.jsonl").read_text().splitlines()]
    assert stages == ["rcnn", "relations"]
    forbid_network(monkeypatch)
    for image, option in [(ASTRONAUT, "--model"), (COFFEE, "--detector")]:
        detected = parse_objects(cli("detect", image, option, rcnn_model))
        assert all(compute_best_iou(detected, label, box) > 0.6 for label, box in BOXES[image].items())
    table = cli("eval", dataset, "--model", rcnn_model, "--task", "sgdet", "--task", "sgcls").out
    rows = [line for line in table.splitlines() if line.startswith(("sgdet ", "sgcls "))]
    assert rows and all(row.split()[3] == "100.00" for row in rows)


def test_fine_tuning_initializes_new_labels_from_the_rcnn(cli, rcnn_model, tmp_path):
    dataset = write_dataset(tmp_path / "new.jsonl", {"cup": "a coffee cup"})
    brief = "--set", "rcnn_epochs=1", "--set", "min_steps=0", "--set", "rcnn_learning_rate=1e-9"
    cli("train", dataset, "-o", tmp_path / "tuned", "--model", rcnn_model, *brief)
    before, after = read_checkpoint(rcnn_model), read_checkpoint(tmp_path / "tuned")
    images = to_tensors(ResizedImages(resize_shorter_side(Image.open(COFFEE), 64)[None]))
    old, new = (load_rcnn(m).eval()(images).class_features[0].detach().numpy() for m in (before, after))
    for was, now in [("cup", "a coffee cup"), ("plate", "plate")]:
        probability = old[:, before.config.labels.index(was)].max()
        assert new[:, after.config.labels.index(now)].max() == pytest.approx(probability, abs=0.05)
    other = cli(
        "train", dataset, "-o", tmp_path / "other", "--model", rcnn_model, "--set", "rcnn_width=16", status=1
    )
    assert "fine-tuning keeps its Faster R-CNN" in other.err


def test_resume_matches_uninterrupted_run(dataset, tmp_path, monkeypatch):
    changes, batch = {"rcnn_epochs": 2, "min_steps": 0}, rcnn._collate_images
    whole = train_small(dataset, tmp_path / "whole", changes)

    def until_saved(*arguments, **options):
        if (tmp_path / "stopped/last/rcnn.resume").exists():
            raise KeyboardInterrupt
        return batch(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rcnn, "_collate_images", until_saved)
        train_small(dataset, tmp_path / "stopped", changes)
    resumed = train_small(dataset, tmp_path / "stopped", changes, resume=True)
    for name in ("model.safetensors", "metrics.jsonl"):
        assert (resumed / name).read_bytes() == (whole / name).read_bytes()


def test_model_without_rcnn_provides_its_adapted_detector(cli, tmp_path):
    dataset = write_dataset(tmp_path / "new.jsonl", {"person": "astronaut"})
    cli("train", dataset, "-o", tmp_path / "lender", "--set", "min_steps=0", "--set", "epochs=1")
    detected = parse_objects(cli("detect", ASTRONAUT, "--detector", tmp_path / "lender", "--min-score", 0))
    assert compute_best_iou(detected, "astronaut", BOXES[ASTRONAUT]["person"]) > 0.6
    assert {node["label"] for node in detected} <= {"astronaut", "helmet", "cup", "plate"}


def test_diverging_rcnn_stops_the_run(cli, dataset, tmp_path):
    small = [word for key, value in SMALL_RCNN.items() for word in ("--set", f"{key}={value}")]
    result = cli("train", dataset, "-o", tmp_path, *small, "--set", "rcnn_learning_rate=1e30", status=1)
    assert "NaN or infinite" in result.err
    assert not (tmp_path / "model.safetensors").exists()


def test_backbone_without_a_pyramid_is_refused():
    with pytest.raises(SgtoolError, match="choose a convolutional rcnn_backbone"):
        FasterRcnnEncoder(RcnnConfig("test_vit", 64, 16), 1, pretrained=False)

import json
import shutil

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import sgtool
from sgtool import Relation, SceneGraph, SceneObject
from sgtool.training.compact.augmentation import DetectionBatch, create_mosaic, crop_and_flip

CUP, PLATE = (170, 17, 412, 305), (75, 68, 482, 390)


def create_batch_with_white_box(box):
    images = torch.zeros(4, 3, 64, 64)
    left, top, right, bottom = box
    images[..., top:bottom, left:right] = 255
    boxes = (torch.tensor(box) / 64).expand(4, 1, 4)
    return DetectionBatch(images, boxes, torch.zeros(4, 1).long(), torch.ones(4, 1), torch.zeros(4, 0))


@given(st.integers(0, 1000), st.integers(0, 28), st.integers(0, 28))
def test_boxes_follow_their_pixels_through_crops_flips_and_mosaics(seed, left, top):
    torch.manual_seed(seed)
    batch = create_batch_with_white_box((left, top, left + 30, top + 24))
    tiles = [crop_and_flip(batch, height, width, 0.4) for height in (48, 80) for width in (72, 56)]
    mosaic = create_mosaic(tiles, 72 / 128, 48 / 128)
    expected = torch.zeros(4, 128, 128, dtype=torch.bool)
    for mask, boxes in zip(expected, (mosaic.boxes * 128).round().long(), strict=True):
        for x0, y0, x1, y1 in boxes:
            mask[y0:y1, x0:x1] = True
    assert ((mosaic.images[:, 0] > 127) != expected).float().mean() < 0.02


@pytest.fixture
def cup_dataset(tmp_path, coffee):
    shutil.copy(coffee, tmp_path)
    graph = SceneGraph(
        image=coffee.name,
        objects=[SceneObject("cup", CUP), SceneObject("plate", PLATE, 0.3)],
        relations=[Relation(0, "on", 1)],
        tags=("restaurant",),
    )
    sgtool.write_graphs([graph], tmp_path / "train.jsonl")
    (tmp_path / "data.toml").write_text(
        'labels = ["bowl"]\n[parents]\ncup = "bowl"\n[[dataset]]\npath = "train.jsonl"\n'
    )
    return tmp_path / "data.toml"


def test_end_to_end_training_learns_labels_and_tags(cli, cup_dataset, tmp_path, coffee):
    torch.manual_seed(0)
    backbone_config = transformers.Dinov2Config(hidden_size=64, num_hidden_layers=3, num_attention_heads=1)
    transformers.Dinov2Model(backbone_config).save_pretrained(tmp_path / "backbone")
    settings = [
        f"compact_backbone={tmp_path / 'backbone'}",
        "compact_epochs=100",
        "compact_learning_rate=0.002",
    ]
    settings += ["detail=64", "epochs=1", "min_steps=10", "width=16", "learning_rate=0.01"]
    arguments = [word for setting in settings for word in ("--set", setting)]
    cli("train", cup_dataset, "-o", tmp_path / "model", "--preset", "compact", *arguments)

    config = json.loads((tmp_path / "model" / "config.json").read_text())
    assert (config["detector"], config["tags"], config["parents"]) == (
        "compact",
        ["restaurant"],
        {"cup": "bowl"},
    )
    records = map(json.loads, (tmp_path / "model" / "metrics.jsonl").read_text().splitlines())
    losses = [sum(record["losses"].values()) for record in records if record["stage"] == "compact"]
    assert len(losses) == 10 and losses[-1] < 0.7 * losses[0]
    graph = sgtool.load_model(tmp_path / "model")(coffee, min_object_score=0.01)
    assert graph.objects[0].label == "cup"  # not its parent, which is on the same box
    assert graph.tags == ("restaurant",)


def test_cycle_of_parents_is_refused(cli, cup_dataset, tmp_path):
    cup_dataset.write_text(cup_dataset.read_text().replace('cup = "bowl"', 'cup = "bowl"\nbowl = "cup"'))
    result = cli("train", cup_dataset, "-o", tmp_path / "model", "--preset", "compact", status=1)
    assert "its own ancestor" in result.err

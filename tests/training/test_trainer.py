"""Each preset learns the rule of a small dataset."""

import shutil

import pytest
from PIL import Image

import sgtool
from tests.training.samples import (
    CONVERGING,
    compute_recall,
    create_stack_graph,
    format_settings,
    have_equal_weights,
    load_weights,
    read_json_lines,
    write_json_lines,
)

SMALL_NETWORK = format_settings(
    backbone_size=64, adapt_detector=False, mask_channels="4,4,8", mask_size=8, width=32
)


def test_annotations_without_images_train_a_relocatable_model(cli, stacks, tmp_path):
    log = cli("train", stacks, "-o", tmp_path / "run", *CONVERGING).err
    assert "6 have no relation" in log and "text encoder" in log
    records = read_json_lines(tmp_path / "run" / "metrics.jsonl")
    assert [record["epoch"] for record in records] == [1, 2, 3, 4] and records[-1]["recall"] == 1
    assert Image.open(tmp_path / "run" / "curves.png").width > 400

    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    test_set = write_json_lines(tmp_path / "test.jsonl", map(create_stack_graph, range(100, 140)))
    assert compute_recall(test_set, moved) == compute_recall(test_set, moved / "last") == 1


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("drnet", {"backbone": "timm/resnet50.a1_in1k", "dependencies": "crf"}),
        (
            "drnet",
            {"backbone": "timm/resnet18.a1_in1k", "tune_backbone": True, "units": 2, "shared_units": True},
        ),
        ("sfl", {}),
    ],
)
def test_paper_presets_learn_from_appearance(cli, colors, tmp_path, preset, overrides):
    settings = format_settings(**overrides, epochs=1, min_steps=50, batch_size=4)
    cli("train", colors, "-o", tmp_path, "--preset", preset, *SMALL_NETWORK, *settings)
    assert compute_recall(colors, tmp_path, "sgcls") == 1
    has_backbone_weights = any(name.startswith("backbone.") for name in load_weights(tmp_path))
    assert has_backbone_weights == ("tune_backbone" in overrides)

    boxes = sgtool.SceneGraph(objects=[sgtool.SceneObject("ball", (8, 4, 40, 32))], relations=[])
    graph = sgtool.load_model(tmp_path, attributes=True)(colors.parent / "1.png", boxes)
    assert graph.objects[0].attributes == ("blue",)


def train_sfl(dataset, output_directory, **overrides):
    settings = {"backbone": "detector", "detail": 64, "adapt_detector": False, "width": 32}
    settings |= {"epochs": 2, "min_steps": 20, **overrides}
    return sgtool.train(dataset, output_directory, preset="sfl", settings=settings)


@pytest.fixture(scope="module")
def sfl_model(colors, tmp_path_factory):
    return train_sfl(colors, tmp_path_factory.mktemp("sfl"))


@pytest.mark.parametrize(
    "overrides",
    [{"fusion": False}, {"semantic": False}, {"scorer": "linear"}, {"dependencies": "none"}, {"loss": "ce"}],
    ids=str,
)
def test_each_component_of_symmetric_fusion_can_be_disabled(colors, sfl_model, tmp_path, overrides):
    train_sfl(colors, tmp_path, **overrides)
    assert not have_equal_weights(sfl_model, tmp_path)
    first, last = read_json_lines(tmp_path / "metrics.jsonl")
    assert last["losses"]["relations"] < first["losses"]["relations"]


def test_every_pair_is_classified_without_a_pair_filter(cli, stacks, tmp_path):
    cli("train", stacks, "-o", tmp_path / "run", "--preset", "frequency", "--set", "pair_filter=none")
    objects = [sgtool.SceneObject(label, (0, 0, 9, 9)) for label in ["lamp"] * 20 + ["crate", "pallet"]]
    boxes = sgtool.SceneGraph(objects=objects, relations=[])
    graph = sgtool.load_model(tmp_path / "run")(Image.new("RGB", (9, 9)), boxes, top=1, min_score=0)
    assert graph.triplets() == [("crate", "beside", "pallet")]


def test_mixture_combines_datasets_with_different_conventions(cli, colors, tmp_path):
    """Images with descriptions, and annotations without images that have no negative pairs."""
    write_json_lines(tmp_path / "stacks.jsonl", map(create_stack_graph, range(30)))
    (mixture := tmp_path / "mixture.toml").write_text(
        'labels = ["forklift"]\naliases = { carton = "crate" }\n'
        f'[[dataset]]\npath = "{colors.as_posix()}"\ndescribed = true\n'
        '[[dataset]]\npath = "stacks.jsonl"\nweight = 0.5\nunrelated = "none"\n'
    )
    settings = format_settings(teacher="none", width=32, epochs=1, head_epochs=1, min_steps=100, batch_size=8)
    settings += format_settings(detail=64, training_details="none", learning_rate=0.01)
    cli("train", mixture, "-o", tmp_path / "run", "--preset", "wide", *settings)
    assert compute_recall(colors, tmp_path / "run", "sgdet", top=5) == 1
    graphs = (create_stack_graph(index, ("carton", "pallet")) for index in range(100, 120))
    assert (
        compute_recall(write_json_lines(tmp_path / "test.jsonl", graphs), tmp_path / "run", "predicate") > 0.9
    )
    assert "forklift" in sgtool.load_model(tmp_path / "run").labels

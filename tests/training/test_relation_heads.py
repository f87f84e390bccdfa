"""Heads other than the modular one: a user's own, Motifs and the Transformer."""

import re
import sys
from pathlib import Path

import pytest
import torch

import sgtool
from sgtool.models.config import ModelConfig, RelationHeadConfig
from sgtool.models.relation_heads import registry
from sgtool.models.structures import Detections, ImageFeatures
from tests.training.samples import BRIEF, CONVERGING, compute_recall, format_settings

HEAD_REFERENCE = "my_heads:MlpHead"


@pytest.fixture
def head_module(tmp_path, monkeypatch):
    """The path of an importable module with the head that the docs show."""
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    source = re.search(r"## Adding a relation head.*?```py\n(.*?)```", page, re.S)[1]
    (path := tmp_path / "my_heads.py").write_text(re.sub(r"@register.*\n", "", source))
    monkeypatch.syspath_prepend(tmp_path)
    yield path
    unload_head()


def unload_head():
    sys.modules.pop("my_heads", None)
    registry._RELATION_HEADS.pop(HEAD_REFERENCE, None)


def test_documented_head_is_imported_only_by_commands_that_name_it(
    cli, stacks, colors, head_module, tmp_path
):
    output = tmp_path / "run"
    cli(
        "train",
        stacks,
        "-o",
        output,
        *CONVERGING,
        *format_settings(relation_head=HEAD_REFERENCE, learning_rate=0.03),
    )
    unload_head()

    evaluate = ("eval", stacks, "--task", "predicate", "--top", 1, "--per-pair", 1, "--model", output)
    detect = ("detect", colors.parent / "0.png", "--boxes", colors, "--model", output)
    fine_tune = (
        "train",
        stacks,
        "-o",
        tmp_path / "tuned",
        "--set",
        "adapt_detector=false",
        "--model",
        output,
    )
    for command in (evaluate, detect, fine_tune):
        assert HEAD_REFERENCE in cli(*command, status=1).err
    assert "my_heads" not in sys.modules

    cli(*detect, "--relation-head", HEAD_REFERENCE)
    cli(*evaluate, "--relation-head", HEAD_REFERENCE)
    assert compute_recall(stacks, output, "predicate") == 1
    cli(*fine_tune, *format_settings(relation_head=HEAD_REFERENCE, epochs=1, min_steps=2))


def test_misspelled_head_is_refused_before_the_dataset_is_read(tmp_path):
    with pytest.raises(sgtool.SgtoolError, match="no relation head 'motif'; did you mean 'motifs'"):
        sgtool.train(tmp_path / "absent.jsonl", tmp_path / "run", settings={"relation_head": "motif"})


def test_wrong_output_shape_gives_one_line_with_both_shapes(cli, stacks, head_module, tmp_path):
    head_module.write_text(head_module.read_text().replace("len(config.predicates)", "7"))
    settings = format_settings(relation_head=HEAD_REFERENCE)
    error = cli("train", stacks, "-o", tmp_path / "run", *BRIEF, *settings, status=1).err
    assert "expected predicate_logits of shape [32, 1, 2], got shape [32, 1, 7]" in error.splitlines()[-1]


@pytest.mark.parametrize("preset", ["motifs", "transformer"])
def test_context_head_learns_labels_and_predicates_from_appearance(colors, tiny_model, tmp_path, preset):
    settings = {"backbone": "detector", "keep_relations": False, "adapt_detector": False, "width": 32}
    settings |= {
        "mask_size": 8,
        "mask_channels": "4,4,8",
        "epochs": 1,
        "min_steps": 100,
        "learning_rate": 5e-3,
    }
    sgtool.train(colors, tmp_path, preset=preset, model=tiny_model, settings=settings)
    assert compute_recall(colors, tmp_path, "sgcls") == 1


@pytest.mark.parametrize("name", ["motifs", "transformer"])
def test_context_head_uses_other_objects_but_ignores_padding_and_input_order(name):
    torch.manual_seed(0)
    head_config = RelationHeadConfig(relation_head=name, backbone="detector", width=16, mask_size=8)
    config = ModelConfig(
        labels=list("abc"), predicates=list("pq"), relations=head_config, word_size=4, appearance_size=5
    )
    head = registry.create_relation_head(config).eval()
    head.label_embeddings.normal_()
    corners = torch.rand(1, 5, 2) / 2
    boxes, probabilities = torch.cat([corners, corners + 0.3], -1), torch.rand(1, 5, 3).softmax(-1)
    features = ImageFeatures.from_candidates(boxes, torch.randn(1, 5, 5), torch.randn(1, 5, 5))

    def classify_first_pair(order, scores):
        detections = Detections(boxes[:, order], torch.tensor([scores]), probabilities[:, order])
        return head(detections, features, torch.tensor([[[order.index(0), order.index(1)]]])).predicate_logits

    expected = classify_first_pair([0, 1, 2], [1.0, 1, 1])
    torch.testing.assert_close(classify_first_pair([3, 2, 1, 4, 0], [0.0, 1, 1, 0, 1]), expected)
    assert not torch.equal(classify_first_pair([0, 1, 3], [1.0, 1, 1]), expected)

"""The relation head interface: defaults, shape checks, padding and the registry."""

import pytest
import torch

import sgtool
from sgtool.models.checkpoint import Checkpoint, add_prefix, write_checkpoint
from sgtool.models.relation_heads import registry
from sgtool.models.relation_heads.base import RelationHead
from sgtool.models.structures import Detections
from sgtool.models.weights import get_state_arrays, load_submodule
from tests.tiny_model import LABELS, PREDICATES, create_tiny_checkpoint


class ConstantHead(RelationHead):
    """Predicts the second predicate for every pair."""

    def forward(self, detections, features, pair_indices):
        return torch.tensor([0.0, 9, 0, 0]).expand(*pair_indices.shape[:2], -1)


class UnbatchedHead(RelationHead):
    def forward(self, detections, features, pair_indices):
        return torch.zeros(pair_indices.shape[1], len(PREDICATES))


@pytest.fixture
def save_model(tmp_path, monkeypatch):
    """Write a model with a head of this module, and leave the head unregistered, as in a new process."""
    monkeypatch.setattr(registry, "_RELATION_HEADS", dict(registry._RELATION_HEADS))

    def save(head_class):
        reference = f"{__name__}:{head_class.__name__}"
        registry.import_relation_head(reference)
        write_checkpoint(create_tiny_checkpoint(tmp_path, relation_head=reference))
        del registry._RELATION_HEADS[reference]
        return reference

    return save


def test_minimal_head_gives_graphs(save_model, tmp_path, coffee):
    graph = sgtool.load_model(tmp_path, relation_head=save_model(ConstantHead))(coffee)
    assert {relation.predicate for relation in graph.relations} == {PREDICATES[1]}


def test_head_outside_the_package_is_imported_only_if_named(save_model, tmp_path):
    reference = save_model(ConstantHead)
    with pytest.raises(sgtool.SgtoolError, match=f"pass `relation_head='{reference}'`"):
        sgtool.load_model(tmp_path)
    with pytest.raises(sgtool.SgtoolError, match="has the relation head"):
        sgtool.load_model(tmp_path, relation_head="other:Head")


def test_wrong_output_shape_reports_expected_and_actual(save_model, tmp_path, coffee):
    model = sgtool.load_model(tmp_path, relation_head=save_model(UnbatchedHead))
    with pytest.raises(sgtool.SgtoolError) as error:
        model(coffee)
    assert (
        str(error.value)
        == "UnbatchedHead: expected predicate_logits of shape [1, 150, 4], got shape [150, 4]"
    )


def test_name_of_another_head_is_refused_but_a_head_may_be_redefined(monkeypatch):
    monkeypatch.setattr(registry, "_RELATION_HEADS", {})
    register = registry.register_relation_head("constant")
    register(ConstantHead)
    redefined_class = register(type("ConstantHead", (RelationHead,), {"__module__": __name__}))
    with pytest.raises(sgtool.SgtoolError, match=r"both \S+:ConstantHead and \S+:UnbatchedHead"):
        register(UnbatchedHead)
    assert registry.get_relation_head_class("constant") is redefined_class


def test_head_edited_after_training_reports_the_mismatched_keys(tmp_path):
    head = ConstantHead(create_tiny_checkpoint(tmp_path).config)
    head.classifier, head.gate = torch.nn.Linear(2, 3, bias=False), torch.nn.Linear(1, 1, bias=False)
    checkpoint = Checkpoint(tmp_path, head.config, add_prefix("relations", get_state_arrays(head)))
    head.classifier, head.gate = torch.nn.Linear(5, 3), None
    with pytest.raises(sgtool.SgtoolError) as error:
        load_submodule(head, checkpoint, "relations")
    assert (
        "do not fit ConstantHead (classifier.weight has shape [3, 2] instead of [3, 5], "
        "classifier.bias is missing and 1 more)"
    ) in str(error.value)


@pytest.mark.parametrize("training", [False, True])
def test_modular_head_ignores_padding_and_other_images(tmp_path, training):
    settings = {
        "cues": ("geometry", "words", "context", "masks"),
        "mask_channels": (2, 2, 2),
        "backbone": None,
    }
    config = create_tiny_checkpoint(tmp_path, **settings, pair_filter="network", dependencies="units").config
    torch.manual_seed(0)
    head = registry.create_relation_head(config).eval()
    head.training = training  # skips the padding pairs, but leaves dropout off
    head.label_embeddings.normal_()
    corners = torch.rand(2, 5, 2) / 2
    scores = torch.tensor([[1.0, 1, 1, 1, 1], [0.9, 0.3, 0.6, 0, 0]])
    batch = Detections(
        torch.cat([corners, corners + 0.4], -1), scores, torch.rand(2, 5, len(LABELS)).softmax(-1)
    )
    pair_indices = torch.tensor([[[0, 4], [3, 1], [2, 0]], [[0, 1], [2, 1], [0, 0]]])
    single = Detections(*(field[1:, :3] for field in batch))
    for run in (head.score_pairs, lambda *inputs: head.classify_pairs(*inputs).predicate_logits):
        torch.testing.assert_close(
            run(batch, None, pair_indices)[1:, :2], run(single, None, pair_indices[1:, :2])
        )


def test_head_in_the_docs_gives_graphs(tmp_path, coffee, monkeypatch):
    monkeypatch.setattr(registry, "_RELATION_HEADS", dict(registry._RELATION_HEADS))
    page = (coffee.parents[1] / "docs" / "architecture.md").read_text()
    exec(page.partition("```py\n")[2].partition("```")[0], {})
    write_checkpoint(create_tiny_checkpoint(tmp_path, relation_head="mlp"))
    assert len(sgtool.load_model(tmp_path)(coffee).relations) == 10

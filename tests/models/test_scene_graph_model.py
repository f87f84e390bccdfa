"""With `joint_labels`, a detector's label distributions reach the relation head, which may relabel."""

import numpy as np
import pytest
import torch
from scipy.special import expit

from sgtool.models.assembly import PairCounts
from sgtool.models.config import ModelConfig, RelationHeadConfig
from sgtool.models.detectors.closed_set import create_one_hot_queries
from sgtool.models.detectors.ensemble import DetectorEnsemble
from sgtool.models.detectors.heads import ClosedSetHead
from sgtool.models.relation_heads.modular import ModularRelationHead
from sgtool.models.scene_graph_model import SceneGraphModel
from sgtool.models.structures import ImageFeatures, InputBoxes, VocabularyQueries
from sgtool.models.weights import to_tensors

LABELS, PREDICATES = ["person", "cow", "horse"], ["near", "ride"]
BOXES = torch.tensor([[[0.3, 0.1, 0.6, 0.6], [0.1, 0.4, 0.9, 0.9]]])


@torch.no_grad()
def predict(animal_probabilities, joint_labels, task="sgdet", coupling=12):
    """Return the labels, their scores and the predicate distribution of a person on an animal.

    The head knows only that people occur with horses, and that horses are ridden.
    """
    head_config = RelationHeadConfig(
        cues=(), units=1, shared_units=True, pair_filter="none", joint_labels=joint_labels
    )
    config = ModelConfig(labels=LABELS, predicates=PREDICATES, relations=head_config, word_size=1)
    head = ModularRelationHead(config)
    couplings = head.dependencies.couplings[0]
    for parameter in couplings.parameters():
        parameter.zero_()
    couplings.gain, couplings.so[[0, 2], [2, 0]], couplings.ro[1, 2] = 1, coupling, coupling / 12
    model = SceneGraphModel([torch.nn.Identity()], DetectorEnsemble([ClosedSetHead()]), head, None).eval()

    probabilities = torch.tensor([[[0.9, 0, 0], animal_probabilities]])
    features = ImageFeatures.from_candidates(BOXES, probabilities, probabilities)
    label_queries = to_tensors(create_one_hot_queries(range(3), 3))
    queries = VocabularyQueries((label_queries,), torch.eye(3), None, torch.arange(2))
    input_boxes = InputBoxes(BOXES, torch.ones(1, 2), torch.full((1, 2, 3), 1 / 3), 1 - torch.eye(2)[None])
    budget = to_tensors(PairCounts(4, 4).to_budget())
    output = model([features], queries, budget, input_boxes if task == "sgcls" else None)

    is_object = output.object_scores[0] > 0
    scores = output.relation_scores[0, output.pair_indices[0].tolist().index([0, 1])].numpy()
    labels = [LABELS[label] for label in output.labels[0, is_object]]
    return labels, output.object_scores[0, is_object].numpy(), scores / scores.sum()


@pytest.mark.parametrize("task", ["sgdet", "sgcls"])
def test_rider_relabels_a_cow_as_a_horse(task):
    assert predict([0, 0.8, 0.009], False, task)[0] == ["person", "cow"]
    assert predict([0, 0.8, 0.009], True, task)[0] == ["person", "horse"]


@pytest.mark.parametrize("task", ["sgdet", "sgcls"])
def test_zero_couplings_keep_the_detectors_labels_and_scores(task):
    independent, joint = (predict([0, 0.8, 0.009], joint, task, coupling=0) for joint in (False, True))
    assert independent[0] == joint[0]
    np.testing.assert_allclose(independent[1], joint[1], rtol=1e-5)


def test_predicate_depends_on_the_second_label():
    assert predict([0, 0.6, 0.5], False, "sgcls")[2] == pytest.approx([0.5, 0.5])
    assert predict([0, 0.6, 0.5], True, "sgcls")[2][1] == pytest.approx(expit(0.4), abs=1e-4)  # odds 1.5 : 1


def test_box_detected_under_two_labels_keeps_both():
    assert predict([0, 0.6, 0.5], True)[0] == ["person", "cow", "horse"]

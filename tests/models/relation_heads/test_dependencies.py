"""The dependency models against their definitions."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

from sgtool.models.config import ModelConfig, RelationHeadConfig
from sgtool.models.relation_heads.dependencies import MASKED_LOGIT, Crf, InferenceUnits, Triplet
from sgtool.models.relation_heads.modular import ModularRelationHead


def randomize_weights(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    return module, Triplet(torch.randn(2, 4), torch.randn(2, 3), torch.randn(2, 4))


def test_crf_is_one_softmax_over_all_triplets():
    crf, (s, r, o) = randomize_weights(Crf(4, 3, gain=1))
    sr, ro, so = crf.couplings()
    scores = s[:, :, None, None] + r[:, None, :, None] + o[:, None, None] + sr[:, :, None] + ro + so[:, None]
    joint = scores.flatten(1).softmax(1).view(2, 4, 3, 4)
    for marginal, others in zip(crf(Triplet(s, r, o)), [(2, 3), (1, 3), (1, 2)], strict=True):
        torch.testing.assert_close(marginal.softmax(1), joint.sum(others))
    target = Triplet(*torch.tensor([[3, 0], [1, 2], [0, 2]]))
    torch.testing.assert_close(
        crf.compute_log_likelihoods(Triplet(s, r, o), target)[0], joint[[0, 1], *target].log()
    )


def test_shared_units_follow_the_papers_update():
    units, (xs, xr, xo) = randomize_weights(
        InferenceUnits(4, 3, gain=1, unit_count=3, shared=True, feedback=False)
    )
    sr, ro, so = units.couplings[0]()
    s, r, o = xs.softmax(1), xr.softmax(1), xo.softmax(1)
    for _ in range(3):
        s, r, o = (
            (xs + r @ sr.T + o @ so.T).softmax(1),
            (xr + s @ sr + o @ ro.T).softmax(1),
            (xo + s @ so + r @ ro).softmax(1),
        )
    torch.testing.assert_close([part.softmax(1) for part in units(Triplet(xs, xr, xo))], [s, r, o])


@pytest.mark.parametrize(("shared", "feedback"), [(False, False), (False, True), (True, True)])
def test_unshared_and_feedback_units_match_a_numpy_reference(shared, feedback):
    units, logits = randomize_weights(
        InferenceUnits(4, 3, gain=0.5, unit_count=3, shared=shared, feedback=feedback)
    )
    weights = {name: tensor.double().numpy() for name, tensor in units.state_dict().items()}
    for row, (xs, xr, xo) in enumerate(zip(*(part.numpy() for part in logits), strict=True)):
        s, r, o = xs, xr, xo
        for unit in range(3):
            forward, backward = (
                {name: 0.5 * weights[f"couplings.{index}.{name}"] for name in ("sr", "ro", "so")}
                for index in ((0, 0) if shared else (2 * unit, 2 * unit + 1))
            )
            qs, qr, qo = softmax(s), np.maximum(r, 0) if feedback else softmax(r), softmax(o)
            s = xs + backward["sr"] @ qr + backward["so"] @ qo
            r = xr + forward["sr"].T @ qs + backward["ro"] @ qo
            r += weights["rr"][0 if shared else unit].T @ qr if feedback else 0
            o = xo + forward["so"].T @ qs + forward["ro"].T @ qr
        for actual, expected in zip(units(logits), (s, r, o), strict=True):
            np.testing.assert_allclose(actual[row].detach(), expected, atol=1e-4)


def test_every_drnet_unit_gets_a_gradient_at_initialization():
    torch.manual_seed(0)
    head_config = RelationHeadConfig(cues=("masks",), units=8, predicate_feedback=True)
    config = ModelConfig(
        labels=[*"abcd"], predicates=[*"xyz"], relations=head_config, word_size=2, appearance_size=2
    )
    units, logits = ModularRelationHead(config).dependencies, Triplet(*(torch.randn(9, n) for n in (4, 3, 4)))
    units.compute_log_likelihoods(logits, Triplet(*torch.randint(3, (3, 9)))).sum().backward()
    assert len(units.couplings) == 16 and all(matrix.any() for matrix in units.rr.grad)
    assert all(parameter.grad.any() for parameter in units.couplings.parameters())


@pytest.mark.parametrize("feedback", [False, True])
def test_known_labels_stay_one_hot(feedback):
    units, logits = randomize_weights(
        InferenceUnits(4, 3, gain=1, unit_count=4, shared=False, feedback=feedback)
    )
    known = torch.eye(4)[:2]
    refined = units(logits._replace(subject=(1 - known) * MASKED_LOGIT))
    assert len(units.couplings) == 8 and torch.equal(refined.subject.softmax(1), known)

"""Dependency models, which refine the subject, predicate and object logits of each pair jointly.

A known label has MASKED_LOGIT for every other class, so its distribution stays one-hot. In matrix and
variable names, s, r and o are the subject, the predicate and the object, as in the DR-Net paper.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

MASKED_LOGIT = -1e4
_INITIAL_COUPLING_STD = 0.03


class Triplet(NamedTuple):
    """One tensor per element of a batch of triplets: logits [P, classes], or class indices [P]."""

    subject: Tensor
    predicate: Tensor
    object: Tensor


def gather_log_probability(logits: Tensor, target: Tensor) -> Tensor:
    """logits [P, classes], target [P] -> float32 [P]"""
    return logits.float().log_softmax(-1).gather(1, target[:, None])[:, 0]


class Independent(nn.Module):
    """Leaves the logits unchanged. It is the base class of the dependency models."""

    def forward(self, logits: Triplet) -> Triplet:
        """Return the refined logits."""
        return logits

    def compute_log_likelihoods(self, logits: Triplet, target: Triplet) -> Tensor:
        """Return [terms, P], the log-probabilities of `target` that training maximizes."""
        return torch.stack(list(map(gather_log_probability, self(logits), target)))


class FrequencyPrior(Independent):
    """Adds the training set's log p(predicate | subject, object)."""

    log_frequency: Tensor  # [C, C, W]

    def __init__(self, label_count: int, predicate_count: int) -> None:
        super().__init__()
        self.register_buffer("log_frequency", torch.zeros(label_count, label_count, predicate_count))

    def forward(self, logits: Triplet) -> Triplet:
        prior = self.log_frequency[logits.subject.argmax(-1), logits.object.argmax(-1)]
        return logits._replace(predicate=logits.predicate + prior)


def _create_coupling(*shape: int, gain: float = 1) -> nn.Parameter:
    # With zeros, a unit would pass no gradient to the units before it.
    return nn.Parameter(torch.randn(shape) * (_INITIAL_COUPLING_STD / gain))


class Couplings(nn.Module):
    """The three pairwise potentials. They are multiplied by `gain`, which scales their learning rate."""

    def __init__(self, label_count: int, predicate_count: int, gain: float) -> None:
        super().__init__()
        self.gain = gain
        self.sr = _create_coupling(label_count, predicate_count, gain=gain)
        self.ro = _create_coupling(predicate_count, label_count, gain=gain)
        self.so = _create_coupling(label_count, label_count, gain=gain)

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.gain * self.sr, self.gain * self.ro, self.gain * self.so


class Crf(Independent):
    """A conditional random field: one softmax over all triplets, with exact marginals."""

    def __init__(self, label_count: int, predicate_count: int, gain: float) -> None:
        super().__init__()
        self.couplings = Couplings(label_count, predicate_count, gain)

    def forward(self, logits: Triplet) -> Triplet:
        s, r, o = (element.softmax(-1) for element in logits)
        sr, ro, so = (matrix.exp() for matrix in self.couplings())
        joint_so = s[:, :, None] * so * o[:, None, :]  # [P, C, C]
        joint_sr = (joint_so @ ro.T) * sr * r[:, None, :]  # [P, C, W]
        joint_or = (joint_so.transpose(1, 2) @ sr) * ro.T * r[:, None, :]  # [P, C, W]
        marginals = (joint_sr.sum(2), joint_sr.sum(1), joint_or.sum(2))
        return Triplet(*(marginal.clamp(min=1e-30).log() for marginal in marginals))

    def compute_log_likelihoods(self, logits: Triplet, target: Triplet) -> Tensor:
        s, r, o = target
        sr, ro, so = self.couplings()
        unary = sum(map(gather_log_probability, logits, target))
        pairwise = sr[s, r] + ro[r, o] + so[s, o]
        log_partition = self(logits).predicate.logsumexp(-1)
        return (unary + pairwise - log_partition)[None]


class InferenceUnits(Independent):
    """DR-Net: mean-field updates of the three distributions, unrolled into layers.

    Args:
        label_count: C.
        predicate_count: W.
        gain: As for `Couplings`.
        unit_count: The number of updates.
        shared: Whether all units use one set of matrices, transposed for the reverse direction. Otherwise
            each unit and direction has its own.
        feedback: Whether the predicate's state also feeds itself, and passes a ReLU in place of a softmax,
            as in the authors' released networks.
    """

    def __init__(
        self,
        label_count: int,
        predicate_count: int,
        gain: float,
        unit_count: int,
        shared: bool,
        feedback: bool,
    ) -> None:
        super().__init__()
        self.unit_count = unit_count
        self.couplings = nn.ModuleList(
            Couplings(label_count, predicate_count, gain) for _ in range(1 if shared else 2 * unit_count)
        )
        feedback_shape = (1 if shared else unit_count, predicate_count, predicate_count)
        self.rr = _create_coupling(*feedback_shape) if feedback else None

    def forward(self, logits: Triplet) -> Triplet:
        state = logits
        for unit in range(self.unit_count):
            sr, ro, so = self.couplings[2 * unit % len(self.couplings)]()
            rs, or_, os = (matrix.T for matrix in self.couplings[(2 * unit + 1) % len(self.couplings)]())
            s, o = state.subject.softmax(-1), state.object.softmax(-1)
            r = state.predicate.softmax(-1) if self.rr is None else state.predicate.relu()
            feedback = 0 if self.rr is None else r @ self.rr[unit % len(self.rr)]
            state = Triplet(
                logits.subject + r @ rs + o @ os,
                logits.predicate + s @ sr + o @ or_ + feedback,
                logits.object + s @ so + r @ ro,
            )
        return state

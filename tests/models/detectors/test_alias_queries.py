"""A requested label is also detected under its aliases, so that a similar label does not suppress it."""

from types import SimpleNamespace

import numpy as np
import torch
from torch.nn.functional import normalize, pad

from sgtool.models.detectors.trained_head import TrainedHead
from sgtool.models.structures import ImageFeatures
from sgtool.models.vocabulary import Vocabulary
from sgtool.runtime.trees import map_arrays

LABELS = ["hat", "helmet", *(f"other {index}" for index in range(30))]


def embed(*coordinates):
    return normalize(pad(torch.tensor(coordinates), (0, 512 - len(coordinates))), dim=0)


@torch.no_grad()
def test_requested_helmet_is_found_on_a_hard_hat_but_not_on_a_cap():
    hat, helmet = embed(1, 0.8, 0), embed(1, 0, 0.8)
    hardhat, cap = embed(1, 0, 0.3, 0.8), embed(1, 0.9, 0, 0, 0.3)
    label_embeddings = torch.cat([torch.stack([hat, helmet]), torch.eye(512)[-30:]])
    tensors = {"detector.queries": label_embeddings.numpy(), "aliases": np.stack([hardhat, cap])}
    # "cap" is closer to another label, so it must not become a query for "helmet".
    config = SimpleNamespace(labels=LABELS, aliases={"hardhat": "helmet", "cap": "helmet"})
    vocabulary = Vocabulary.from_checkpoint(SimpleNamespace(config=config, get_tensor=tensors.get))
    head = TrainedHead(len(LABELS), len(LABELS), token_size=4).eval()
    head.competitors.copy_(label_embeddings)
    regions = torch.stack([normalize(hardhat + 0.4 * hat, dim=0), cap, helmet])
    class_features = pad(10 * regions, (0, 1), value=-10.0)[None]  # the last element is the logit's shift
    features = ImageFeatures.from_candidates(torch.zeros(1, 3, 4), class_features, torch.zeros(1, 3, 4))

    def detect_helmets(requested):
        queries = map_arrays(torch.tensor, vocabulary.create_queries(["helmet"], requested))
        return (head.compute_logits(features, queries)[0][0, :, 0] > 0).tolist()

    assert detect_helmets(requested=[]) == [False, False, True]
    assert detect_helmets(requested=["helmet"]) == [True, False, True]

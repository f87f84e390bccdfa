"""A small vocabulary, and rankings over it, for the postprocessor's tests."""

import msgspec
import numpy as np
import torch

from sgtool.models.config import ModelConfig
from sgtool.models.postprocess import RankedPairs, SelectedGraphs, build_vocabulary_tables
from sgtool.models.postprocess.processor import PostProcessor

CLASS_NAMES = [
    "person",
    "hat",
    "helmet",
    "shoe",
    "shirt",
    "cup",
    "plate",
    "table",
    "horse",
    "street",
    "bus",
    "car",
    "tree",
    "cat",
    "fox",
]
PREDICATES = ["on", "under", "wear", "ride", "hold", "behind", "near", "look at", "lie next to"]
# Orthogonal unit vectors, except that hat and helmet are synonyms.
CLASS_EMBEDDINGS = np.eye(len(CLASS_NAMES))
CLASS_EMBEDDINGS[2, 1:3] = 0.6, 0.8


def create_config(head="trained", salience=True, **postprocess):
    fields = {
        "labels": CLASS_NAMES,
        "predicates": PREDICATES,
        "parts": {"salience": salience},
        "word_size": 8,
        "head": head,
        "min_score": 0.3,
        "min_object_score": 0.15,
        "lone_object_score": 0.7,
        "postprocess": postprocess,
    }
    return msgspec.convert(fields, ModelConfig)


def create_tables(config, requested_classes=()):
    return build_vocabulary_tables(config, PREDICATES, CLASS_NAMES, CLASS_EMBEDDINGS, requested_classes)


def run_postprocessor(config, *inputs):
    """Run the module eagerly on NumPy inputs."""
    tensors = (type(group)(*map(torch.tensor, group)) for group in inputs)
    return SelectedGraphs(*(tensor.numpy() for tensor in PostProcessor(config)(*tensors)))


def create_crowded_ranking(seed, object_count=12, pair_count=60):
    """Return one random image with few classes and box positions, so that every rule applies often."""
    random = np.random.default_rng(seed)
    corners = random.random((6, 2))[random.integers(6, size=object_count)] / 3
    boxes = np.hstack([corners, corners + random.choice([0.1, 0.2, 0.3, 0.6], (object_count, 1))])
    boxes += random.choice([0, 0.01, 0.04], (object_count, 1)) * random.random((object_count, 4))
    object_scores = random.random(object_count) * (random.random(object_count) < 0.9)
    pair_indices = random.permutation(np.argwhere(~np.eye(object_count, dtype=bool)))[:pair_count]
    is_likely = np.isin(np.arange(len(PREDICATES)), random.integers(len(PREDICATES), size=3))
    scores = random.random((len(pair_indices), len(PREDICATES))) * (is_likely + 0.01) / 1.01
    scores = scores.round(2)  # creates ties
    ranking = RankedPairs(
        boxes=boxes.astype(np.float32),
        labels=random.integers(5, size=object_count),
        object_scores=object_scores.astype(np.float32),
        pair_indices=pair_indices,
        pair_mask=object_scores[pair_indices].all(1),
        relation_scores=scores.astype(np.float32),
        salience=(scores * random.random((len(pair_indices), 1)) ** 4).astype(np.float32),
    )
    return RankedPairs(*(array[None] for array in ranking))

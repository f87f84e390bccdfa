"""The attribute classifier of a modular head on patch tokens: a logistic regression, fitted on its own."""

from collections.abc import Callable, Iterable, Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from sgtool.models.ops import one_hot
from sgtool.models.relation_heads.appearance import pool_objects
from sgtool.models.relation_heads.base import RelationHead
from sgtool.models.relation_heads.modular import ModularRelationHead
from sgtool.training.appearance import AppearanceSource
from sgtool.training.collation import pad_arrays
from sgtool.training.data import Example

_MIN_PLAIN_BOX_COUNT = 200  # a label with this many boxes and no attribute is a negative for all of them
_L2_PENALTY = 0.6
_POSITIVE_WEIGHT = 1.5  # annotators name only some of an object's attributes
_MAX_ITERATIONS, _BATCH_SIZE = 600, 64


def has_separate_attribute_classifier(head: RelationHead) -> bool:
    """Return whether `fit_attribute_classifier` trains the head's attributes, and not the training loop."""
    return isinstance(head, ModularRelationHead) and head.config.relations.backbone == "tokens"


@torch.no_grad()
def fit_attribute_classifier(
    head: ModularRelationHead, examples: Sequence[Example], appearance: AppearanceSource
) -> None:
    """Fit `head.attribute_scorer` in place to its optimum, which the loop's small steps would not reach."""
    examples = [example for example in examples if example.image_path and len(example.attributes)]
    scorer = head.attribute_scorer
    if scorer is None or not examples:
        return
    label_count, device = len(head.label_embeddings), scorer.weight.device
    box_counts = np.bincount(np.concatenate([example.labels for example in examples]), minlength=label_count)
    is_plain_label = box_counts >= _MIN_PLAIN_BOX_COUNT
    is_plain_label[np.concatenate([example.labels[example.attributes[:, 0]] for example in examples])] = False

    input_batches, target_batches = [], []
    for batch in batched(examples, _BATCH_SIZE):
        attributes = [example.encode_attributes(scorer.out_features) for example in batch]
        is_used = [
            rows.any(1) | is_plain_label[example.labels]
            for example, rows in zip(batch, attributes, strict=True)
        ]
        mask = pad_arrays(is_used).to(device)
        boxes = pad_arrays([example.boxes for example in batch]).to(device)
        labels = pad_arrays([example.labels for example in batch]).to(device)
        features = appearance.load_features([example.image_path for example in batch])
        pooled = pool_objects(boxes, features, head.config)
        input_batches.append(
            head.compute_attribute_features(pooled[mask], one_hot(labels[mask], label_count))
        )
        target_batches.append(pad_arrays(attributes).to(device)[mask].float())
    inputs, targets = torch.cat(input_batches), torch.cat(target_batches)
    initial_weight, positive_weight = scorer.weight.clone(), torch.tensor(_POSITIVE_WEIGHT, device=device)

    def compute_loss() -> Tensor:
        loss = binary_cross_entropy_with_logits(
            scorer(inputs), targets, reduction="sum", pos_weight=positive_weight
        )
        return loss + _L2_PENALTY * (scorer.weight - initial_weight).square().sum() / 2

    minimize_loss(compute_loss, scorer.parameters(), _MAX_ITERATIONS, history_size=20)


def minimize_loss(
    compute_loss: Callable[[], Tensor], parameters: Iterable[Tensor], max_iterations: int, history_size: int
) -> None:
    """Minimize a smooth full-batch loss over `parameters`, in place, with L-BFGS."""
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=max_iterations, history_size=history_size, line_search_fn="strong_wolfe"
    )

    def compute_gradients() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        return loss

    optimizer.step(compute_gradients)
    optimizer.zero_grad()

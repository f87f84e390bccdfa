"""Finding the labels of a fine-tuning dataset that are new names for classes of the base model.

If the base detector reliably finds the boxes of a new label under one of its own labels, that label is
the new one's source: the new label starts from its weights, in every part of the model. Unless the data
uses the source label too, the new label replaces it, and the source becomes an alias. Otherwise a few
images could never outweigh the thousands that taught the source. No step depends on the detector's kind.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sgtool.structures.boxes import compute_iou
from sgtool.structures.scene_graph import normalize_label
from sgtool.training.data import Example, TrainingData
from sgtool.training.detections import ImageDetections

MAX_IMAGES_PER_LABEL = 30

# A box votes for the label of its best detection. These are low, since small boxes are detected poorly.
_MIN_VOTE_IOU, _MIN_VOTE_SCORE = 0.4, 0.3
# A source needs these fractions of the votes and of the new label's images, and these medians of its votes.
_MIN_VOTE_FRACTION, _MIN_IMAGE_FRACTION = 0.6, 0.5
_MIN_MEDIAN_IOU, _MIN_MEDIAN_SCORE = 0.6, 0.5


class _Vote(NamedTuple):
    source: int
    image_index: int
    iou: float
    score: float


def select_examples(examples: Iterable[Example], is_new_label: np.ndarray) -> list[Example]:
    """Return the first MAX_IMAGES_PER_LABEL examples with an image for each new label."""
    remaining_counts, selected = MAX_IMAGES_PER_LABEL * is_new_label.astype(int), []
    for example in examples:
        if example.image_path and (remaining_counts[example.labels] > 0).any():
            remaining_counts[example.labels] -= 1
            selected.append(example)
    return selected


def find_source_labels(
    examples: Sequence[Example], detections: Iterable[ImageDetections], is_new_label: np.ndarray
) -> dict[int, int]:
    """Map each new label that has a source to it, the label with the most detected boxes first.

    Args:
        examples: Annotations, whose labels index the data's vocabulary.
        detections: The base detector's output on each example, whose labels index the base vocabulary.
        is_new_label: bool [labels] over the data's vocabulary.
    """
    image_counts: Counter[int] = Counter()
    votes: dict[int, list[_Vote]] = defaultdict(list)
    for image_index, (example, detected) in enumerate(zip(examples, detections, strict=True)):
        image_counts.update(set(example.labels.tolist()))
        overlaps = compute_iou(example.boxes[:, None], detected.boxes)  # [objects, detections]
        for label, ious in zip(example.labels.tolist(), overlaps, strict=True):
            is_candidate = (ious >= _MIN_VOTE_IOU) & (detected.scores >= _MIN_VOTE_SCORE)
            if is_new_label[label] and is_candidate.any():
                # Overlap counts more than the score, or a saucer would vote for the table under it.
                best = (is_candidate * ious**2 * detected.scores).argmax()
                vote = _Vote(int(detected.labels[best]), image_index, ious[best], detected.scores[best])
                votes[label].append(vote)

    sources = {}
    for label in sorted(votes, key=lambda label: -len(votes[label])):
        source = statistics.mode(vote.source for vote in votes[label])
        support = [vote for vote in votes[label] if vote.source == source]
        if (
            len(support) >= _MIN_VOTE_FRACTION * len(votes[label])
            and len({vote.image_index for vote in support}) >= _MIN_IMAGE_FRACTION * image_counts[label]
            and statistics.median(vote.iou for vote in support) >= _MIN_MEDIAN_IOU
            and statistics.median(vote.score for vote in support) >= _MIN_MEDIAN_SCORE
        ):
            sources[label] = source
    return sources


def select_replacements(data: TrainingData, source_names: Mapping[str, str]) -> dict[str, str]:
    """Map each source label that the data does not use to the first new label that has it as its source."""
    labels = data.class_names.labels
    used_indices = np.unique(
        np.concatenate([example.labels for example in (*data.training, *data.validation)])
    )
    used_names = [
        *(labels[index] for index in used_indices),
        *(name for config in data.dataset_configs for name in config.exhaustive or ()),
    ]
    replaceable = set(map(normalize_label, labels)) - set(map(normalize_label, used_names))
    replacements: dict[str, str] = {}
    for name, source_name in source_names.items():
        if normalize_label(source_name) in replaceable:
            replacements.setdefault(normalize_label(source_name), normalize_label(name))
    return replacements


def replace_labels(data: TrainingData, replacements: Mapping[str, str]) -> TrainingData:
    """Remove the keys of `replacements` from the labels, and make them aliases of its values."""
    is_kept = np.array([normalize_label(name) not in replacements for name in data.class_names.labels])
    new_indices = is_kept.cumsum() - 1
    labels = [name for name, keep in zip(data.class_names.labels, is_kept, strict=True) if keep]
    return replace(
        data,
        class_names=data.class_names._replace(labels=labels),
        aliases={alias: replacements.get(name, name) for alias, name in data.aliases.items()}
        | dict(replacements),
        training=[example._replace(labels=new_indices[example.labels]) for example in data.training],
        validation=[example._replace(labels=new_indices[example.labels]) for example in data.validation],
    )

"""What the public datasets and the model-labelled descriptions say about each image."""

import lzma
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import vocabulary
from image_index import OTHER_ANIMAL, RECIPE_DIRECTORY, read_json_lines
from vocabulary import LABEL_INDICES, LABELS

MAX_ANNOTATED_BOXES = 64


class Description(NamedTuple):
    facts: list[tuple[str, str, str]]  # the main fact first
    other_labels: list[str]

    @property
    def labels(self):
        fact_labels = [label for subject, _, target in self.facts for label in (subject, target)]
        return list(dict.fromkeys([*fact_labels, *self.other_labels]))


class KnownLabels(NamedTuple):
    """For N images and C labels."""

    boxes: np.ndarray  # [N, MAX_ANNOTATED_BOXES, 4] normalized xyxy
    box_labels: np.ndarray  # [N, MAX_ANNOTATED_BOXES] -1 for padding
    is_exhaustive: np.ndarray  # [N, C] every instance has a box
    is_described: np.ndarray  # [N, C] the image's description names the label
    caption_counts: np.ndarray  # [N, C] captions that name the label
    subjects: np.ndarray  # [N] label index, or -1
    is_object_centric: np.ndarray  # [N] from a classification dataset


def read_descriptions():
    """Return each described image's `Description`, by image name."""
    descriptions = {}
    for line in (
        lzma.decompress((RECIPE_DIRECTORY / "descriptions.tsv.xz").read_bytes()).decode().splitlines()
    ):
        image, facts, labels = line.split("\t")
        descriptions[image] = Description(
            [tuple(fact.split(",")) for fact in facts.split(";") if fact], [*filter(None, labels.split(","))]
        )
    return descriptions


def find_flickr_label(record):
    """Flickr30k labels a box by its phrase's last word, which would make a hard hat a hat."""
    last_word_label = vocabulary.normalize_label(record["label"])
    two_word_labels = (
        vocabulary.normalize_label(" ".join(phrase.split()[-2:])) for phrase in record["phrases"]
    )
    return next(filter(None, two_word_labels), last_word_label)


def read_annotated_boxes(data_directory, wide_directory):
    """Return each image's annotated (label, normalized box) pairs from COCO and Flickr30k, by image name."""
    annotations = defaultdict(list)
    coco = dict(np.load(data_directory / "large/coco-boxes.npz"))
    labels = coco["label_names"][coco["labels"]].tolist()
    for image_id, label, box in zip(coco["image_ids"].tolist(), labels, coco["boxes"] / 1000, strict=True):
        annotations[f"coco/{image_id}.jpg"].append((label, box))
    for record in read_json_lines(wide_directory / "flickr-train.jsonl"):
        size = np.array([record["width"], record["height"]] * 2)
        for scene_object in record["objects"]:
            if label := find_flickr_label(scene_object):
                annotations[record["image"]].append((label, (scene_object["box"] / size).clip(0, 1)))
    return annotations, sorted(set(labels))


def find_caption_labels(caption):
    """Return the labels that a caption names; a two-word name hides its words."""
    words, labels = caption.lower().replace(".", " ").replace(",", " ").split(), set()
    while words:
        label = vocabulary.normalize_label(" ".join(words[:2])) if len(words) > 1 else None
        labels.add(label or vocabulary.normalize_label(words[0]))
        words = words[2 if label else 1 :]
    return labels - {None}


def collect_known_labels(images, data_directory, wide_directory):
    """Return the `KnownLabels` of `images`, a list of `IndexedImage`."""
    annotations, coco_labels = read_annotated_boxes(data_directory, wide_directory)
    exhaustive_indices = [
        LABEL_INDICES[label] for label in coco_labels if label != "table"
    ]  # dining tables only
    descriptions = read_descriptions()
    caption_records = read_json_lines(data_directory / "large/captions.jsonl.xz")
    captions = {record["image"]: record["captions"] for record in caption_records}
    subject_indices = LABEL_INDICES | {OTHER_ANIMAL: LABEL_INDICES["animal"]}
    known = KnownLabels(
        boxes=np.zeros((len(images), MAX_ANNOTATED_BOXES, 4), np.float32),
        box_labels=np.full((len(images), MAX_ANNOTATED_BOXES), -1),
        is_exhaustive=np.zeros((len(images), len(LABELS)), bool),
        is_described=np.zeros((len(images), len(LABELS)), bool),
        caption_counts=np.zeros((len(images), len(LABELS)), np.uint8),
        subjects=np.array([subject_indices.get(image.subject, -1) for image in images]),
        is_object_centric=np.array(
            [not image.name.startswith(("coco", "flickr", "scene")) for image in images]
        ),
    )
    for row, image in enumerate(images):
        for column, (label, box) in enumerate(annotations[image.name][:MAX_ANNOTATED_BOXES]):
            known.boxes[row, column], known.box_labels[row, column] = box, LABEL_INDICES[label]
        known.is_exhaustive[row, exhaustive_indices] = image.name.startswith("coco/")
        if image.name in descriptions:
            known.is_described[row, [LABEL_INDICES[label] for label in descriptions[image.name].labels]] = (
                True
            )
        for caption in captions.get(image.name, ()):
            known.caption_counts[row, [LABEL_INDICES[label] for label in find_caption_labels(caption)]] += 1
    return known

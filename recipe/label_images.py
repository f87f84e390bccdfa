"""Write the compact detector's training targets to LARGE/detector.jsonl. This needs a GPU.

    python recipe/label_images.py DATA LARGE WIDE [--limit N]

DATA is the directory of research datasets; LARGE and WIDE are the output directories of their lay_out.py.
An object's score is its confidence as a pseudo-label, and an annotated object has none.
"""

import argparse
import os
from itertools import batched, groupby
from pathlib import Path

import numpy as np
import pseudo_labels
import torch
import transformers
from annotations import collect_known_labels
from image_index import list_images
from PIL import Image
from torch.nn import functional
from vocabulary import LABELS, TAG_PROMPTS

import sgtool
from sgtool import SceneGraph, SceneObject
from sgtool.io.images import read_image
from sgtool.models.checkpoint import read_checkpoint
from sgtool.models.detectors import LabelRequest
from sgtool.models.detectors.canvas import Canvas, create_canvas
from sgtool.models.detectors.heads import compute_text_logits
from sgtool.models.detectors.specs import resolve_owl_vit
from sgtool.models.weights import to_tensors
from sgtool.runtime.devices import count_cpu_cores, resolve_device
from sgtool.runtime.hub import download_files
from sgtool.training.compact.sampling import LARGE_IMAGE_SIZE, MAX_TARGETS, SMALL_IMAGE_SIZE
from sgtool.utils.parallel import map_in_threads

SIGLIP = "google/siglip2-base-patch16-224"
SIGLIP_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
OWL_VIT_PATCH_SIZE, ABSENT_LOGIT = 32, -12.0
BATCH_SIZE = 256


class OwlVitTeacher:
    """OWL-ViT with the default model's trained head."""

    def __init__(self, device):
        (spec,) = resolve_owl_vit(read_checkpoint("default"), LabelRequest(), None, device)
        self.encoder, self.head = (
            spec.encoder.module.build().to(device).eval(),
            spec.build_head().to(device).eval(),
        )
        self.queries = to_tensors(spec.queries, device)
        self.columns = [spec.labels.index(label) if label in spec.labels else -1 for label in LABELS]

    def detect(self, images, grid_size):
        """[N, 3, S, S] -> the head's logits and the raw text logits [N, T, labels], and boxes [N, T, 4]"""
        side = grid_size * OWL_VIT_PATCH_SIZE
        pixels = functional.interpolate(images, side, mode="bicubic").clamp(0, 255).permute(0, 2, 3, 1)
        patches = pixels.reshape(len(images), grid_size, OWL_VIT_PATCH_SIZE, grid_size, -1).transpose(2, 3)
        layout = to_tensors(create_canvas(Image.new("RGB", (side, side)), grid_size**2), images.device)
        canvas = Canvas._make(field.expand(len(images), *field.shape) for field in layout)
        with torch.autocast("cuda", enabled=images.is_cuda):
            features = self.encoder(canvas._replace(patches=patches.reshape(canvas.patches.shape)))
        features = features._make(field.float() for field in features)
        logits, boxes = self.head.compute_logits(features, self.queries)
        tables = logits, compute_text_logits(features, self.queries.embeddings)
        return *(
            functional.pad(table, (0, 1), value=ABSENT_LOGIT)[..., self.columns] for table in tables
        ), boxes


class SiglipTeacher:
    """Scores images against one prompt per label, and then the prompts of the scene tags."""

    def __init__(self, device):
        directory = download_files(SIGLIP, SIGLIP_FILES)
        self.model = transformers.SiglipModel.from_pretrained(directory).to(device).eval()
        prompts = [f"a photo of a {label}." for label in LABELS]
        prompts += [f"{prompt}." for tag_prompts in TAG_PROMPTS.values() for prompt in tag_prompts]
        tokens = transformers.AutoTokenizer.from_pretrained(directory)(
            prompts, padding="max_length", max_length=64, return_tensors="pt"
        )
        embeddings = self.model.text_model(**tokens.to(device)).pooler_output
        self.weights = functional.normalize(embeddings) * self.model.logit_scale.exp()

    def score_prompts(self, images):
        with torch.autocast("cuda", enabled=images.is_cuda):
            embeddings = self.model.vision_model(pixel_values=images.clamp(0, 255) / 127.5 - 1).pooler_output
        return functional.normalize(embeddings.float()) @ self.weights.T + self.model.logit_bias


def select_rows(tables, rows):
    return tables._make(table[rows] for table in tables)


def get_teacher_settings(image):
    """Return the side in pixels, OWL-ViT's grid size and the number of crops for an `IndexedImage`."""
    if image.is_full_size:
        return LARGE_IMAGE_SIZE, 20, 3
    return SMALL_IMAGE_SIZE, 17, 2 if image.name.startswith("coco/") else 3


@torch.no_grad()
def run_teachers(images, known, device):
    """Return the `Proposals` of `images`, which are sorted by `get_teacher_settings`."""
    detector, classifier, proposals = OwlVitTeacher(device), SiglipTeacher(device), []

    def decode_image(image):
        side = get_teacher_settings(image)[0]
        return np.asarray(read_image(image.path, side).pixels.resize((side, side), Image.Resampling.BICUBIC))

    decoded = enumerate(map_in_threads(decode_image, images, count_cpu_cores()))
    for (_, grid_size, crop_count), group in groupby(
        decoded, lambda item: get_teacher_settings(images[item[0]])
    ):
        for batch in batched(group, BATCH_SIZE):
            rows, pixels = map(list, zip(*batch, strict=True))
            pixels = torch.from_numpy(np.stack(pixels)).to(device).permute(0, 3, 1, 2).float().contiguous()
            detections = detector.detect(pixels, grid_size)
            proposals.append(
                pseudo_labels.propose_boxes(
                    pixels, detections, classifier.score_prompts, select_rows(known, rows), crop_count
                )
            )
    return pseudo_labels.Proposals._make(map(torch.cat, zip(*proposals, strict=True)))


def create_graph(image_name, boxes, labels, confidences, tag_probabilities):
    """Return one image's targets, given as lists, as a graph with normalized boxes."""
    objects = [
        SceneObject(
            LABELS[label],
            tuple(round(edge, 3) for edge in box),
            None if confidence == 1 else round(confidence, 3),
        )
        for box, label, confidence in zip(boxes, labels, confidences, strict=True)
        if confidence > 0
    ]
    tags = (
        tag
        for tag, probability in zip(TAG_PROMPTS, tag_probabilities, strict=True)
        if probability > pseudo_labels.MIN_TAG_PROBABILITY
    )
    return SceneGraph(image=image_name, width=1, height=1, objects=objects, relations=[], tags=tuple(tags))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "large", "wide"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--limit", type=int, help="label about this many images, evenly spaced, as a trial")
    arguments, device = parser.parse_args(), resolve_device()
    images = [
        image
        for image in list_images(arguments.data, arguments.large, arguments.wide)
        if image.split == "train"
    ]
    images = sorted(images[:: len(images) // (arguments.limit or len(images))], key=get_teacher_settings)
    known = to_tensors(collect_known_labels(images, arguments.data, arguments.wide), device)
    proposals = run_teachers(images, known, device)
    presence = pseudo_labels.estimate_presence(proposals.evidence, known)

    def iter_graphs():
        for rows in map(list, batched(range(len(images)), BATCH_SIZE)):
            targets = pseudo_labels.create_targets(
                select_rows(proposals, rows), presence[rows], select_rows(known, rows), MAX_TARGETS
            )
            names = [os.path.relpath(images[row].path, arguments.large) for row in rows]
            yield from map(
                create_graph, names, *(table.tolist() for table in (*targets, proposals.tags[rows]))
            )

    sgtool.write_graphs(iter_graphs(), arguments.large / "detector.jsonl", overwrite=True)


if __name__ == "__main__":
    main()

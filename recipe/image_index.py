"""The images that the default model is trained, validated and tested on."""

import csv
import json
import lzma
import zlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

RECIPE_DIRECTORY = Path(__file__).parent
OTHER_ANIMAL = "other animal"
MIN_IMAGES_FOR_HOLDOUT = 15
# Images of one subject that are held out: (test, validation).
SUBJECT_HOLDOUT, OTHER_ANIMAL_HOLDOUT, SCENE_HOLDOUT = (2, 1), (40, 20), (100, 50)


class IndexedImage(NamedTuple):
    name: str  # such as "coco/9.jpg"
    path: Path
    split: str  # "train", "validation" or "test"
    is_full_size: bool  # worth keeping above 256 pixels
    subject: str  # the label that the image's class maps to, or ""


def read_json_lines(path):
    with lzma.open(path, "rt") if path.suffix == ".xz" else path.open() as file:
        yield from map(json.loads, file)


def list_images(data_directory, large_directory, wide_directory):
    """Return the images of the large dataset, and those of Flickr30k's training split in the wide one."""
    flickr_names = {record["image"] for record in read_json_lines(wide_directory / "flickr-train.jsonl")}
    lines = (RECIPE_DIRECTORY / "held-out.tsv").read_text().splitlines()
    excluded_names = {line.split("\t")[0] for line in lines}
    with lzma.open(data_directory / "large/photos.tsv.xz", "rt") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    images = {
        row["image"]: IndexedImage(
            row["image"],
            large_directory / row["image"],
            row["split"],
            row["pool"] == "full",
            row["subject"].rpartition("|")[2],  # "bird|duck" is a duck
        )
        for row in rows
        if not row["image"].startswith("flickr/") or row["image"] in flickr_names
    }
    for name in sorted(flickr_names - images.keys()):
        if (wide_directory / name).exists():
            images[name] = IndexedImage(name, wide_directory / name, "train", False, "")
    splits = _choose_held_out_images(images.values())
    return [
        image._replace(split=splits.get(name, image.split))
        for name, image in images.items()
        if name not in excluded_names
    ]


def _choose_held_out_images(images):
    """Return the split of each held-out image with a subject or a scene, chosen by a hash of its name."""
    groups = defaultdict(list)
    for image in images:
        if group := image.subject or ("scene" if image.name.startswith("scene/") else ""):
            groups[group].append(image.name)
    splits = {}
    for group, names in groups.items():
        if len(names) >= MIN_IMAGES_FOR_HOLDOUT:
            counts = {OTHER_ANIMAL: OTHER_ANIMAL_HOLDOUT, "scene": SCENE_HOLDOUT}.get(group, SUBJECT_HOLDOUT)
            names.sort(key=lambda name: zlib.crc32(name.encode()))
            splits.update(zip(names, ["test"] * counts[0] + ["validation"] * counts[1], strict=False))
    return splits

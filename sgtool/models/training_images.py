"""Records in a checkpoint which images it was trained on, as hashes: no name or path is stored.

An image has up to two hashes, since either input may be missing: one of its file, and one of its name
together with its boxes.
"""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from sgtool.io.image_resolver import get_image_name
from sgtool.models.checkpoint import StateArrays
from sgtool.structures.scene_graph import SceneGraph, get_related_indices
from sgtool.utils.files import compute_digest

AnnotatedImages = Iterable[tuple[SceneGraph, Path | None]]
"""Each image's annotation, and its file if that exists."""

_RECORD_KEY = "training.images"
_NORMALIZED_BOX_SCALE = 1000  # boxes in 0..1 are rounded to three decimals
_HASH_SIZE = 8  # bytes; with 4, a test set of VG150's size would probably have a false match


def create_image_record(images: AnnotatedImages, base_tensors: StateArrays | None = None) -> StateArrays:
    """Return the tensors that record `images`, merged with the record in a base model's `base_tensors`."""
    hashes = np.array([value for graph, path in images for value in _compute_hashes(graph, path)], np.int64)
    return {_RECORD_KEY: np.union1d(hashes, (base_tensors or {}).get(_RECORD_KEY, hashes))}


def count_recorded_images(images: AnnotatedImages, tensors: StateArrays) -> int | None:
    """Return how many of `images` a model with these `tensors` was trained on; None if it has no record."""
    if _RECORD_KEY not in tensors:
        return None
    recorded = set(tensors[_RECORD_KEY].tolist())
    return sum(not recorded.isdisjoint(_compute_hashes(graph, path)) for graph, path in images)


def _compute_hashes(graph: SceneGraph, path: Path | None) -> Iterator[int]:
    # Only what `convert` preserves in every format is hashed: whole pixels, and the objects in relations.
    scale = _NORMALIZED_BOX_SCALE if (graph.width, graph.height) == (1, 1) else 1
    objects = [graph.objects[index] for index in get_related_indices(graph.relations)] or graph.objects
    boxes = sorted({tuple(round(value * scale) for value in node.box or ()) for node in objects})
    if boxes:
        yield _truncate_hash(
            hashlib.sha256(repr((get_image_name(graph.image or ""), boxes)).encode()).digest()
        )
    if digest := compute_digest(path):
        yield _truncate_hash(bytes.fromhex(digest))


def _truncate_hash(digest: bytes) -> int:
    return int.from_bytes(digest[:_HASH_SIZE], "little", signed=True)

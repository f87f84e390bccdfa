"""Converts one image and its input boxes to the model's arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sgtool.datasets.geometry import describe_size_mismatch, get_box_extent, resize_graph
from sgtool.datasets.input_boxes import require_boxes
from sgtool.errors import SgtoolError
from sgtool.io.images import DecodedImage, ImageSource, read_image, read_image_size
from sgtool.models.config import ModelConfig
from sgtool.models.detectors import EncoderSpec
from sgtool.models.postprocess import encode_input_labels
from sgtool.models.structures import CANDIDATE_PAIR, EXCLUDED_PAIR, RELATED_PAIR, ImageFeatures, InputBoxes
from sgtool.models.vocabulary import Vocabulary
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import compute_digest

MAX_INPUT_BOXES = 2_000  # per image
_PADDING_MULTIPLE = 4  # object counts are rounded up to this, so that more images share a batch
_MIN_INPUT_SCORE = 1e-6  # a score of 0 marks padding
_BOX_RANGE = (-1, 2)  # a box may extend beyond the image by one image size


class ImageRequest(NamedTuple):
    """One image to predict a graph for.

    Attributes:
        name: Becomes the graph's `image`.
        source: The image. It may be None if there are `input_boxes` and the model needs no pixels.
        input_boxes: Objects to use in place of detections.
        task: What is taken from `input_boxes`: boxes only ("sgcls"), also labels and scores ("sgdet",
            "predcls"), or also the related pairs ("predicate").
        time: The timestamp of a video frame, in seconds.
        features: The appearance encoder's output for this image, without a batch axis, if it is cached.
    """

    name: str | None
    source: ImageSource | None
    input_boxes: SceneGraph | None = None
    task: str = "sgdet"
    time: float | None = None
    features: ImageFeatures | None = None


class SampleArrays(NamedTuple):
    """One image's arrays, or after stacking a batch's."""

    images: tuple[tuple, ...]  # each encoder's input, or its cached output
    input_boxes: InputBoxes | None
    input_labels: np.ndarray | None  # int64 [N] for the postprocessor, if the boxes keep their labels


class Sample(NamedTuple):
    """A preprocessed request."""

    request: ImageRequest
    graph: SceneGraph  # the image's name, size and digest, and the input objects
    arrays: SampleArrays


def preprocess_request(
    request: ImageRequest, encoders: Sequence[EncoderSpec], vocabulary: Vocabulary, config: ModelConfig
) -> Sample:
    """Decode the request's image for `encoders`, and encode its input boxes.

    Raises:
        SgtoolError: The image is missing or unreadable, or the boxes are too many or of another image size.
    """
    image = None
    images: tuple[tuple, ...] = () if request.features is None else (request.features,)
    if encoders and request.features is None:
        if request.source is None:
            raise SgtoolError(
                f"{request.name}: the image file is missing, and this model needs it; "
                "put it beside the annotation file"
            )
        image = read_image(request.source, max(encoder.image_size for encoder in encoders))
        images = tuple(encoder.preprocess(image.pixels) for encoder in encoders)

    graph = _create_base_graph(request, image)
    input_boxes = input_labels = None
    if request.input_boxes is not None:
        input_boxes = _encode_input_boxes(graph, request.task, vocabulary)
        if request.task != "sgcls":
            input_labels = _pad_rows(
                encode_input_labels([scene_object.label for scene_object in graph.objects], config)
            )
    return Sample(request, graph, SampleArrays(images, input_boxes, input_labels))


def normalize_boxes(graph: SceneGraph) -> np.ndarray:
    """Return the graph's boxes as float32 [N, 4], normalized to its width and height."""
    boxes = np.array([scene_object.box for scene_object in graph.objects], np.float64).reshape(-1, 4)
    return (
        (boxes / [graph.width, graph.height, graph.width, graph.height]).clip(*_BOX_RANGE).astype(np.float32)
    )


def _create_base_graph(request: ImageRequest, image: DecodedImage | None) -> SceneGraph:
    """Return the validated input boxes, or an empty graph, with the image's name, size and digest."""
    graph = request.input_boxes or SceneGraph(objects=[], relations=[])
    name = request.name or "the image"
    require_boxes(graph, "the given boxes")
    if len(graph.objects) > MAX_INPUT_BOXES:
        raise SgtoolError(f"{name}: has {len(graph.objects):,} boxes; keep the best {MAX_INPUT_BOXES:,}")

    # Annotations, which the other tasks take, may describe a larger original of the image file.
    must_match_image, has_size = request.task == "sgdet", bool(graph.width and graph.height)
    image_size = (image.width, image.height) if image else None
    if image_size is None and request.source is not None and (must_match_image or not has_size):
        image_size = read_image_size(request.source)
    if not has_size:
        width, height = image_size or get_box_extent(graph)
        graph = replace(graph, width=width, height=height)
    if must_match_image:
        if cause := describe_size_mismatch(graph, image_size):
            raise SgtoolError(f"{name}: {cause}")
        if image_size and (graph.width, graph.height) == (1, 1):  # normalized boxes
            graph = resize_graph(graph, *image_size)
    return replace(graph, image=request.name, time=request.time, digest=compute_digest(request.source))


def _encode_input_boxes(graph: SceneGraph, task: str, vocabulary: Vocabulary) -> InputBoxes:
    boxes, object_count, label_count = normalize_boxes(graph), len(graph.objects), len(vocabulary.labels)
    if task == "sgcls":
        probabilities, scores = np.full((object_count, label_count), 1 / label_count), np.ones(object_count)
    else:
        probabilities = vocabulary.compute_label_distribution(
            [scene_object.label for scene_object in graph.objects]
        )
        scores = np.array([scene_object.score for scene_object in graph.objects], float)  # None becomes NaN
        scores = np.nan_to_num(scores, nan=1).clip(_MIN_INPUT_SCORE, 1)

    padded_count = _get_padded_count(object_count)
    pair_states = np.full((padded_count, padded_count), EXCLUDED_PAIR, np.float32)
    if task == "predicate":
        for relation in graph.relations:
            pair_states[relation.subject, relation.object] = RELATED_PAIR
    else:
        # An empty box shows no object. The evaluation tasks keep one, since the ground truth may relate it.
        is_usable = (boxes[:, 2:] > boxes[:, :2]).all(1) | (task != "sgdet")
        is_candidate = is_usable[:, None] & is_usable & ~np.eye(object_count, dtype=bool)
        pair_states[:object_count, :object_count][is_candidate] = CANDIDATE_PAIR
    boxes, scores, probabilities = (
        _pad_rows(array.astype(np.float32)) for array in (boxes, scores, probabilities)
    )
    return InputBoxes(boxes, scores, probabilities, pair_states)


def _get_padded_count(object_count: int) -> int:
    """Round up to the next multiple, with at least one padding row so that no axis is empty."""
    return (object_count // _PADDING_MULTIPLE + 1) * _PADDING_MULTIPLE


def _pad_rows(array: np.ndarray) -> np.ndarray:
    padded = np.zeros((_get_padded_count(len(array)), *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded

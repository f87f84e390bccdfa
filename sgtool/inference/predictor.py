"""`Model`, the public inference API, and `Predictor`, which takes a batch from arrays to graphs.

Nothing here imports torch: on a CPU, the modules run from their compiled copies.
"""

import os
import sys
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import batched
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from msgspec.structs import replace
from PIL import Image

from sgtool import __version__
from sgtool.datasets.vocabulary import deduplicate_names
from sgtool.errors import ErrorHandler, SgtoolError, raise_error
from sgtool.inference.batching import map_batched
from sgtool.inference.decoding import GraphDecoder, ObjectArrays
from sgtool.inference.preprocessing import ImageRequest, Sample, SampleArrays, preprocess_request
from sgtool.io.images import read_image_bytes
from sgtool.models.assembly import (
    ENCODER_BYTES_PER_IMAGE,
    ModelAssembly,
    PairCounts,
    can_label_boxes,
    choose_pair_counts,
    create_postprocessor_spec,
    estimate_pair_memory,
)
from sgtool.models.checkpoint import BUNDLED_MODELS, Checkpoint, read_checkpoint
from sgtool.models.config import MAX_DETAIL, MAX_DETECTIONS, MIN_DETAIL
from sgtool.models.detectors import DetectorSpec, LabelRequest, create_appearance_spec, resolve_detector
from sgtool.models.detectors.registry import DETECTORS
from sgtool.models.postprocess import (
    PostProcessOptions,
    RankedPairs,
    SelectedGraphs,
    SelectionLimits,
    build_selection_limits,
    build_vocabulary_tables,
)
from sgtool.models.structures import SceneGraphOutput, VocabularyQueries
from sgtool.models.vocabulary import Vocabulary, select_predicates
from sgtool.runtime.backends import Backend
from sgtool.runtime.cache import compute_fingerprint
from sgtool.runtime.devices import resolve_device
from sgtool.runtime.factory import create_backend
from sgtool.runtime.trees import get_shapes
from sgtool.structures.scene_graph import SceneGraph, split_names
from sgtool.utils.files import StrPath


class ModelOptions(NamedTuple):
    """The arguments of `load_model`, in a form that loads the same model in another process."""

    model: str | None = None
    detector: str | None = None
    device: str = "auto"
    objects: tuple[str, ...] | None = None
    add_objects: tuple[str, ...] | None = None
    predicates: tuple[str, ...] | None = None
    attributes: bool = False
    detail: int | None = None
    relation_head: str | None = None


class RequestKind(NamedTuple):
    """What a request needs of the model. Each kind has its own `Predictor`."""

    uses_detector: bool  # to find objects, or to label input boxes
    uses_appearance: bool
    has_input_boxes: bool = False
    has_input_labels: bool = False
    has_cached_features: bool = False


class Predictor:
    """Runs the requests of one kind through the model and the postprocessor. It is thread-safe.

    Attributes:
        assembly: The encoders and heads.
        queries: The model's vocabulary input, on the host.
        tables: The postprocessor's vocabulary input, on the host.
    """

    def __init__(self, model: "Model", kind: RequestKind) -> None:
        self._model, self._kind, self._backend = model, kind, model.backend
        checkpoint, config = model.checkpoint, model.checkpoint.config
        appearance_encoder = None
        if kind.uses_appearance:
            appearance_encoder = create_appearance_spec(checkpoint, model.options.detail, model.device)
        detectors = model.detectors if kind.uses_detector else []
        self.assembly = ModelAssembly(checkpoint, detectors, appearance_encoder, kind.has_input_boxes)

        labels = model.detector_labels if kind.uses_detector else config.labels
        self.queries = VocabularyQueries(
            detector_queries=tuple(detector.queries for detector in detectors),
            label_distribution=model.vocabulary.compute_label_distribution(labels) if detectors else None,
            predicate_embeddings=model.predicate_selection.embeddings if config.any_predicate else None,
            predicate_indices=model.predicate_selection.indices,
        )
        self.tables = build_vocabulary_tables(
            config,
            model.predicates,
            class_names=None if kind.has_input_labels else labels,
            class_embeddings=None if kind.has_input_boxes else model.vocabulary.embed_centered(labels),
            requested_classes=model.requested,
        )
        has_attributes = model.options.attributes and (kind.uses_appearance or not config.relations.backbone)
        tags = detectors[0].tags if detectors and not kind.has_input_boxes else ()
        self._decoder = GraphDecoder(
            labels, model.predicates, config.attributes if has_attributes else (), tags
        )

        self._load_modules()
        self._device_queries, self._device_tables = self._backend.upload((self.queries, self.tables))
        self._get_device_limits = lru_cache(self._upload_limits)

    def preprocess(self, request: ImageRequest) -> Sample:
        """Decode and encode one request on the host. Raises as `preprocess_request`."""
        model = self._model
        return preprocess_request(request, self.assembly.encoders, model.vocabulary, model.checkpoint.config)

    def predict_batch(
        self, samples: Sequence[Sample], selections: Sequence[PostProcessOptions]
    ) -> list[list[SceneGraph]]:
        """Return, for each of `samples` of equal shapes, one graph per element of `selections`."""
        config = self._model.checkpoint.config
        input_boxes = [sample.arrays.input_boxes for sample in samples if sample.arrays.input_boxes]
        counts = choose_pair_counts(config, max(selection.top for selection in selections), input_boxes)
        object_count = len(input_boxes[0].scores) if input_boxes else MAX_DETECTIONS
        bytes_per_image = max(ENCODER_BYTES_PER_IMAGE, estimate_pair_memory(config, counts, object_count))

        graphs: list[list[SceneGraph]] = []
        for chunk in batched(samples, self._backend.get_batch_size(bytes_per_image)):
            with self._backend.open_stream():
                batch = self._backend.upload_batch([sample.arrays for sample in chunk])
                output = self.run_model(batch, counts)
                selected = [self._postprocess(output, batch, selection) for selection in selections]
                objects = self._backend.download(
                    ObjectArrays._make(getattr(output, name) for name in ObjectArrays._fields)
                )
            graphs += (
                [self._decoder.decode(sample, objects, each, index) for each in selected]
                for index, sample in enumerate(chunk)
            )
        return graphs

    def run_model(self, batch: SampleArrays, counts: PairCounts) -> SceneGraphOutput:
        """Run `SceneGraphModel` on an uploaded batch. The output stays on the device."""
        budget, images = self._backend.upload(counts.to_budget()), batch.images
        if self._separate_encoders:
            images = tuple(encode(each) for encode, each in zip(self._separate_encoders, images, strict=True))
        return self._run_scene_graph_model(images, self._device_queries, budget, batch.input_boxes)

    def _postprocess(
        self, output: SceneGraphOutput, batch: SampleArrays, selection: PostProcessOptions
    ) -> SelectedGraphs:
        ranking = RankedPairs(*(getattr(output, name) for name in RankedPairs._fields))
        if batch.input_labels is not None:
            ranking = ranking._replace(labels=batch.input_labels)
        selected = self._run_postprocessor(ranking, self._device_tables, self._get_device_limits(selection))
        return self._backend.download(selected)

    def _upload_limits(self, selection: PostProcessOptions) -> SelectionLimits:
        limits = build_selection_limits(
            selection,
            self._model.checkpoint.config,
            has_input_boxes=self._kind.has_input_boxes,
            has_requested_predicates=self._model.options.predicates is not None,
        )
        return self._backend.upload(limits)

    def _load_modules(self) -> None:
        backend = self._backend
        encoder_specs = (
            [] if self._kind.has_cached_features else [each.module for each in self.assembly.encoders]
        )
        if backend.is_batched:
            self._separate_encoders = []
            model_spec = self.assembly.create_spec([backend.load(spec) for spec in encoder_specs] or None)
        else:  # each encoder is compiled on its own, so that all models share its file
            self._separate_encoders = [backend.load(spec) for spec in encoder_specs]
            model_spec = self.assembly.create_spec()
        compiled = self._model.compiled and model_spec.exportable
        postprocessor_spec = create_postprocessor_spec(self._model.checkpoint.config)
        self._run_scene_graph_model = backend.load(model_spec._replace(exportable=compiled))
        self._run_postprocessor = backend.load(postprocessor_spec._replace(exportable=compiled))


class Model:
    """A loaded model; see `load_model`. Its modules are loaded on first use. Threads may share it.

    Args:
        checkpoint: The configuration and weights.
        options: The detector, device and vocabulary.
        compiled: Whether a CPU runs the heads and the postprocessor in ONNX Runtime. That is faster than
            torch, but takes seconds to compile on first use.

    Attributes:
        labels: The model's labels, after applying `objects` and `add_objects`.
        predicates: The predicates that it reports.
        requested: The labels and predicates that the caller named.
        device: The resolved device.
    """

    def __init__(self, checkpoint: Checkpoint, options: ModelOptions, compiled: bool = True) -> None:
        self.checkpoint, self.options, self.compiled = checkpoint, options, compiled
        self._label_request = LabelRequest(options.objects, options.add_objects or ())
        self.labels = self._label_request.apply_to(checkpoint.config.labels)
        self.requested = self._label_request.names.union(options.predicates or ())
        self.vocabulary = Vocabulary.from_checkpoint(checkpoint)
        self.predicate_selection = select_predicates(checkpoint, options.predicates)
        self.predicates = self.predicate_selection.names
        self.device = resolve_device(options.device)
        self._predictors: dict[RequestKind, Predictor] = {}
        self._loading_lock = threading.Lock()

    def __call__(
        self,
        photo: StrPath | bytes | BinaryIO | Image.Image | np.ndarray,
        boxes: SceneGraph | Any = None,
        *,
        top: int = PostProcessOptions.top,
        min_score: float | None = None,
        min_object_score: float | None = None,
        per_pair: int | None = PostProcessOptions.per_pair,
        tidy: bool | None = None,
    ) -> SceneGraph:
        """Predict the graph of one image. See `PostProcessOptions` for the keyword arguments.

        Args:
            photo: A path, an encoded file as bytes or a binary file object, a PIL image, or a uint8 RGB
                array [H, W, 3].
            boxes: A SceneGraph or `supervision.Detections` whose objects replace the detector's.

        Returns:
            The graph, with boxes as xyxy in pixels of the image after EXIF rotation.

        Raises:
            SgtoolError: The image is unreadable, or an option is out of range.
            TypeError: `photo` or `boxes` has another type.
        """
        if hasattr(boxes, "xyxy"):
            boxes = SceneGraph.from_supervision(boxes)
        if not isinstance(boxes, SceneGraph | None):
            raise TypeError(
                f"boxes must be a SceneGraph or supervision detections, not {type(boxes).__name__}"
            )
        if isinstance(photo, str | os.PathLike):
            request = ImageRequest(str(photo), Path(photo), boxes)
        elif isinstance(photo, Image.Image | np.ndarray | bytes):
            request = ImageRequest(None, photo, boxes)
        elif isinstance(photo, bytearray | memoryview) or hasattr(photo, "read"):
            request = ImageRequest(None, read_image_bytes(photo), boxes)
        else:
            raise TypeError("photo must be one path, file, PIL image or array; sgtool.detect takes many")
        (graph,) = self.predict(
            [request], PostProcessOptions(top, min_score, per_pair, tidy, min_object_score)
        )
        return graph

    @property
    def fingerprint(self) -> str:
        """A hash of the checkpoint and of sgtool's version."""
        return compute_fingerprint(__version__, self.checkpoint.fingerprint)

    @cached_property
    def backend(self) -> Backend:
        """Runs the modules on `device`."""
        return create_backend(self.device)

    @cached_property
    def detectors(self) -> list[DetectorSpec]:
        """The detector, as one spec per encoder. Raises as `resolve_detector`."""
        name = self.options.detector or self.checkpoint.detector_name
        return resolve_detector(name, self.checkpoint, self._label_request, self.options.detail, self.device)

    @cached_property
    def detector_labels(self) -> list[str]:
        """The labels that the detector searches for, in the order of its label indices."""
        return [label for detector in self.detectors for label in detector.labels]

    def requires_images(self, task: str) -> bool:
        """Whether requests of `task` need a `source`."""
        return task in ("sgcls", "sgdet") or self.checkpoint.config.relations.classifies_objects

    def predict(
        self,
        requests: Iterable[ImageRequest],
        selection: PostProcessOptions,
        on_error: ErrorHandler = raise_error,
    ) -> Iterator[SceneGraph]:
        """Yield each request's graph, in order. The error of an unreadable image goes to `on_error`."""
        return (graph for (graph,) in self.predict_selections(requests, [selection], on_error))

    def predict_selections(
        self,
        requests: Iterable[ImageRequest],
        selections: Sequence[PostProcessOptions],
        on_error: ErrorHandler = raise_error,
    ) -> Iterator[list[SceneGraph]]:
        """As `predict`, with one graph per element of `selections` from a single forward pass."""

        def preprocess(item: tuple[Predictor, ImageRequest]) -> tuple[Predictor, Sample]:
            predictor, request = item
            return predictor, predictor.preprocess(request)

        def get_batch_key(item: tuple[Predictor, Sample]) -> Hashable:
            predictor, sample = item
            return predictor, get_shapes(sample.arrays)

        def run_batch(items: Sequence[tuple[Predictor, Sample]]) -> list[list[SceneGraph]]:
            predictor, samples = items[0][0], [sample for _, sample in items]
            results = zip(samples, predictor.predict_batch(samples, selections), strict=True)
            return [[self._add_attributes(graph, sample) for graph in graphs] for sample, graphs in results]

        items = ((self._prepare_predictor(request), request) for request in requests)
        for result in map_batched(preprocess, get_batch_key, run_batch, items, self.backend):
            if isinstance(result, SgtoolError):
                on_error(result)
            else:
                yield result

    def get_predictor(self, request: ImageRequest) -> Predictor:
        """Return the predictor for requests like this one, loading it on first use."""
        config = self.checkpoint.config
        has_input_boxes = request.input_boxes is not None
        has_input_labels = has_input_boxes and request.task != "sgcls"
        head_labels_boxes = has_input_boxes and self.options.objects is None and can_label_boxes(config)
        has_image = request.source is not None or request.features is not None
        kind = RequestKind(
            uses_detector=not (has_input_labels or head_labels_boxes),
            uses_appearance=config.relations.classifies_objects
            or (has_image and bool(config.relations.backbone)),
            has_input_boxes=has_input_boxes,
            has_input_labels=has_input_labels,
            has_cached_features=request.features is not None,
        )
        with self._loading_lock:
            if kind not in self._predictors:
                self._predictors[kind] = Predictor(self, kind)
            return self._predictors[kind]

    def _prepare_predictor(self, request: ImageRequest) -> Predictor:
        """Load what the request needs on the calling thread, where a failure ends the run, not one image."""
        predictor = self.get_predictor(request)
        if request.input_boxes is not None and request.task != "sgcls":
            with self._loading_lock:
                self.vocabulary.embed([scene_object.label for scene_object in request.input_boxes.objects])
        return predictor

    def _add_attributes(self, graph: SceneGraph, sample: Sample) -> SceneGraph:
        """Ask the default model for attributes, if they are requested and this model has none."""
        if not self.options.attributes or self.checkpoint.config.attributes or sample.request.source is None:
            return graph
        request = ImageRequest(graph.image, sample.request.source, graph, "predcls")
        (attribute_graph,) = self._attribute_model.predict([request], PostProcessOptions(top=0))
        return replace(graph, objects=attribute_graph.objects)

    @cached_property
    def _attribute_model(self) -> "Model":
        return load_model(device=self.device, attributes=True)


def load_model(
    model: StrPath | None = None,
    *,
    detector: str | None = None,
    device: str = "auto",
    objects: str | Iterable[str] | None = None,
    add_objects: str | Iterable[str] | None = None,
    predicates: str | Iterable[str] | None = None,
    attributes: bool = False,
    detail: int | None = None,
    relation_head: str | None = None,
) -> Model:
    """Load a model. Lists of names may also be comma-separated strings.

    Args:
        model: "default", "vrd", a directory that `train` wrote, or a hub repository as "owner/name" or
            "owner/name@revision".
        detector: Replaces the model's detector: another model, or a transformers detector's hub name or
            directory.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        objects: The labels to detect in place of the model's. Any words are accepted.
        add_objects: Labels to detect in addition to the model's.
        predicates: The predicates to report.
        attributes: Whether to predict each object's attributes.
        detail: The number of patches per image, from 64 to 576. More are slower and find smaller objects.
        relation_head: The "module:Class" that the model was trained with. It is imported only if named here.

    Raises:
        SgtoolError: The model is missing or damaged, or an option is invalid.
    """
    if detail is not None and not MIN_DETAIL <= detail <= MAX_DETAIL:
        raise SgtoolError(f"`detail={detail}` is out of range; choose {MIN_DETAIL} to {MAX_DETAIL} patches")
    checkpoint = read_checkpoint(model)
    _import_relation_head(checkpoint, relation_head)
    is_bundled = model is None or model in BUNDLED_MODELS
    if detector and detector not in (*BUNDLED_MODELS, *DETECTORS) and Path(detector).is_dir():
        detector = str(Path(detector).absolute())
    options = ModelOptions(
        model=str(model or "default") if is_bundled else str(checkpoint.path.absolute()),
        detector=detector,
        device=device,
        objects=_parse_names(objects, "objects"),
        add_objects=_parse_names(add_objects, "add_objects"),
        predicates=_parse_names(predicates, "predicates"),
        attributes=attributes,
        detail=detail,
        relation_head=relation_head,
    )
    # Compiling pays off mainly by avoiding the import of torch. Once that has happened, only the bundled
    # combinations, which every program shares through the cache, are worth the wait.
    return Model(checkpoint, options, compiled=(is_bundled and not detector) or "torch" not in sys.modules)


def _import_relation_head(checkpoint: Checkpoint, reference: str | None) -> None:
    expected = checkpoint.config.relations.relation_head
    if reference not in (None, expected):
        raise SgtoolError(
            f"{checkpoint.path}: has the relation head {expected!r}, not `relation_head={reference!r}`"
        )
    if ":" in expected:
        from sgtool.models.relation_heads.registry import get_relation_head_class, import_relation_head

        (import_relation_head if reference else get_relation_head_class)(expected)


def _parse_names(names: str | Iterable[str] | None, keyword: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    if not (parsed := deduplicate_names(split_names(names))):
        raise SgtoolError(f'`{keyword}` names nothing; give words with commas between them, as in "a,b"')
    return tuple(parsed)

"""`detect`: any number of images, videos and streams to an iterator of graphs, or to a file."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from sgtool.datasets.class_names import ClassNames
from sgtool.datasets.input_boxes import read_boxes
from sgtool.errors import ErrorHandler, SgtoolError, ignore_error, raise_error
from sgtool.inference.box_lookup import BoxLookup, create_empty_graph
from sgtool.inference.cluster import PredictFunction, connect_cluster
from sgtool.inference.predictor import Model, load_model
from sgtool.inference.preprocessing import ImageRequest
from sgtool.inference.request_stream import Event, RequestStream
from sgtool.inference.resume import Journal, lock_output
from sgtool.inference.smoothing import track_and_smooth
from sgtool.inference.tracking import Tracker
from sgtool.io.graph_files import encode_graph
from sgtool.io.live import LiveStream, open_camera
from sgtool.io.sources import Item, Sources
from sgtool.io.urls import is_url
from sgtool.io.video import is_video
from sgtool.models.postprocess import PostProcessOptions
from sgtool.runtime.cache import compute_fingerprint
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import StrPath, check_output_path, is_path
from sgtool.utils.progress import show_progress
from sgtool.visualization import NAME_PLACEHOLDER, check_format, check_output_pattern, write_graphs

DEFAULT_FPS = 1
MAX_FPS = 1000  # frame times have a resolution of one millisecond


@dataclass(frozen=True)
class StreamOptions:
    """The arguments of `detect` that control how sources are read and tracked."""

    boxes: Path | None
    class_names: ClassNames | None
    fps: float | None
    track: bool | None
    camera: int | str | None
    reconnect_timeout: float
    cluster: str | None

    def __post_init__(self) -> None:
        if self.fps is not None and not 0 < self.fps <= MAX_FPS:
            raise SgtoolError(f"`fps={self.fps}` is out of range; give a number above 0, up to {MAX_FPS}")
        if not self.reconnect_timeout >= 0:
            raise SgtoolError(
                f"`reconnect_timeout={self.reconnect_timeout}` is out of range; give 0 or more seconds"
            )
        if self.class_names is not None and not self.boxes:
            raise SgtoolError("`class_names` names the ids in `boxes`; give both, or use `objects`")


class GraphStream:
    """The result of `detect`. Nothing is computed until it is iterated or written."""

    def __init__(
        self,
        sources: Sources,
        model: Model,
        postprocess: PostProcessOptions,
        options: StreamOptions,
        on_error: ErrorHandler,
    ) -> None:
        self._sources = sources
        self._model = model
        self._postprocess = postprocess
        self._options = options
        self._on_error = on_error
        self._fps = options.fps or DEFAULT_FPS

    def __iter__(self) -> Iterator[SceneGraph]:
        return self._generate_graphs()

    def write(self, output: StrPath, *, resume: bool = False, overwrite: bool = False) -> None:
        """Run detection and write the graphs.

        Args:
            output: The file, whose suffix selects the format. A `.jsonl` file grows by one line per graph.
            resume: Whether to keep the graphs in an existing `.jsonl` file and add the missing ones.
            overwrite: Whether an existing file may be replaced. An input is never replaced.

        Raises:
            SgtoolError: The output exists, is an input, cannot hold the graphs or cannot be resumed.
        """
        output = Path(output)
        check_format(output)
        is_journaled = output.suffix.lower() == ".jsonl" and NAME_PLACEHOLDER not in output.name
        if resume and not is_journaled:
            raise SgtoolError(
                f"{output}: only a .jsonl file can be resumed; write one, then `sgtool graph` it"
            )
        if is_journaled and output.exists() and not (resume or overwrite):
            raise SgtoolError(
                f"{output}: already exists; choose another name, or pass `resume=True` or `overwrite=True`"
            )
        inputs = list(self._model.checkpoint.path.iterdir())
        inputs += map(Path, filter(is_path, (self._options.boxes, self._options.class_names)))
        check_output_path(output, inputs, overwrite or resume)
        if is_journaled:
            self._write_jsonl(output, resume)
        else:
            self._write_document(output, inputs, overwrite)

    def _write_jsonl(self, output: Path, resume: bool) -> None:
        # These keys are stored in the journal, and compared with those of earlier releases.
        settings = {
            **self._model.options._asdict(),
            **asdict(self._postprocess),
            "model": self._model.fingerprint,
            "device": None,  # a run may be finished on another device
            "boxes": self._options.boxes and compute_fingerprint(*map(encode_graph, self._input_boxes)),
            "fps": self._options.fps,
            "no-track": self._options.track is False or None,
        }
        with lock_output(output):
            journal = Journal(output, settings)
            if resume:
                self._require_names("resume")
                journal.resume(self._sources.iter_names())
            journal.extend(self._generate_graphs(journal=journal if resume else None, allow_live=not resume))

    def _write_document(self, output: Path, inputs: list[Path], overwrite: bool) -> None:
        """Write any format but a growing `.jsonl`."""
        items: list[Item] | None = None
        names: list[str] = []
        if not self._sources.starts_in_memory():
            # Listed in advance, as pictures written into a source directory would be read as sources.
            items = list(self._sources.iter_items())
            names = [item for item in items if isinstance(item, str)]
        files = [name for name in names if not is_url(name)]
        inputs = [*inputs, *map(Path, files)]
        check_output_path(output, inputs, overwrite)
        is_video_output = output.suffix.lower() == ".mp4"
        if is_video_output and (items is None or names != files[:1] or not all(map(is_video, files))):
            raise SgtoolError(
                f"{output}: is drawn on one video file; give just that, or write .jsonl or .html"
            )
        check_format(output, len(names))
        if NAME_PLACEHOLDER in output.name and not is_video_output:
            images = (create_empty_graph(file) for file in files if not is_video(file))
            check_output_pattern(images, output, inputs, overwrite)
        graphs = self._generate_graphs(items, allow_live=False)
        if (first_graph := next(graphs, None)) is None:  # every source failed, and was reported
            return
        if is_video_output:
            from sgtool.visualization.video import write_annotated_video

            # Detection has already reported a truncated video.
            write_annotated_video(chain([first_graph], graphs), output, on_error=ignore_error)
        else:
            write_graphs(chain([first_graph], graphs), output, overwrite=overwrite, inputs=inputs)

    @cached_property
    def _input_boxes(self) -> list[SceneGraph]:
        path = self._options.boxes
        return read_boxes(path, class_names=self._options.class_names) if path else []

    def _require_names(self, keyword: str) -> None:
        """Make the sources listable, for an option that identifies images by their names."""
        if self._sources.starts_in_memory():
            raise SgtoolError(f"`{keyword}` identifies images by name; give paths, not images in memory")
        self._sources.read_to_end()

    def _generate_graphs(
        self, items: Iterable[Item] | None = None, journal: Journal | None = None, allow_live: bool = True
    ) -> Iterator[SceneGraph]:
        """Yield the graphs that `journal` lacks, of `items` or else of all sources."""
        options = self._options
        if options.boxes:
            self._require_names("boxes")
        are_frames = bool(options.fps or options.track) and self._sources.starts_in_memory()
        requests = RequestStream(self._fps, are_frames, journal.get_progress if journal else None)
        events: Iterator[Event] = requests.iter_events(self._sources.iter_items() if items is None else items)
        if options.camera is not None:
            events = iter([open_camera(options.camera)])
        if options.boxes:
            events = _attach_boxes(
                events, BoxLookup(self._input_boxes, options.boxes, self._sources.iter_names)
            )
        allow_live &= not options.boxes and (self._sources.is_single or options.camera is not None)

        def postprocess_videos(graphs: Iterable[SceneGraph]) -> Iterable[SceneGraph]:
            # The predictor sees only a video's frames, not its file.
            digests = requests.video_digests
            graphs = (
                replace(graph, digest=digests[graph.image]) if graph.image in digests else graph
                for graph in graphs
            )
            if options.track is False:
                return graphs
            read_history = journal.read_graphs if journal else None
            return track_and_smooth(graphs, self._fps, self._postprocess, read_history)

        with self._open_predictor() as predict:
            if are_frames:  # one video, whose tracks continue across errors and flushes
                graphs = postprocess_videos(self._process_events(events, predict, iter, allow_live))
            else:
                graphs = self._process_events(events, predict, postprocess_videos, allow_live)
            yield from show_progress(graphs, "detecting", lambda: self._count_pending_images(journal))

    def _open_predictor(self) -> AbstractContextManager[PredictFunction]:
        if self._options.cluster:
            return connect_cluster(self._options.cluster, self._model, self._postprocess, self._on_error)
        return nullcontext(lambda requests: self._model.predict(requests, self._postprocess, self._on_error))

    def _process_events(
        self,
        events: Iterator[Event],
        predict: PredictFunction,
        transform: Callable[[Iterable[SceneGraph]], Iterable[SceneGraph]],
        allow_live: bool,
    ) -> Iterator[SceneGraph]:
        """Predict each run of consecutive requests, and handle the event that ends it after its last graph.

        So the graphs before an error are delivered even if `on_error` raises.
        """
        event = next(events, None)

        def iter_requests() -> Iterator[ImageRequest]:
            nonlocal event
            while isinstance(event, ImageRequest):
                yield event
                event = next(events, None)

        while event is not None:
            if isinstance(event, ImageRequest):
                yield from transform(predict(iter_requests()))
                continue
            if isinstance(event, SgtoolError):
                self._on_error(event)
            elif isinstance(event, LiveStream) and allow_live:
                yield from self._detect_live(event, predict)
            elif isinstance(event, LiveStream):
                self._on_error(
                    SgtoolError(
                        f"{event.name}: is a live stream; give it as the only source, without `boxes` or "
                        "`resume`, and write to stdout or a .jsonl file"
                    )
                )
            event = next(events, None)

    def _detect_live(self, stream: LiveStream, predict: PredictFunction) -> Iterator[SceneGraph]:
        """Yield each frame's graph before taking the next frame, and so without smoothing."""
        tracker = None if self._options.track is False else Tracker(self._fps)
        try:
            for time, image in stream.sample_frames(self._fps, self._options.reconnect_timeout):
                for graph in predict([ImageRequest(stream.name, image, time=time)]):
                    yield tracker.update(graph) if tracker else graph
        except SgtoolError as error:
            self._on_error(error)

    def _count_pending_images(self, journal: Journal | None) -> int | None:
        """Return the progress bar's total, or None if it is unknown."""
        if self._sources.is_lazy:
            return None
        count = 0
        for name in self._sources.iter_names():
            if is_video(name) or is_url(name):
                return None
            count += journal is None or journal.get_progress(name) < 0
        return count or None


def _attach_boxes(events: Iterator[Event], lookup: BoxLookup) -> Iterator[Event]:
    for event in events:
        if isinstance(event, ImageRequest):
            try:
                event = event._replace(input_boxes=lookup.find_boxes(event.name or "", event.time))
            except SgtoolError as error:
                event = error
        yield event


def detect(
    sources: Any = None,
    model: Model | StrPath | None = None,
    *,
    top: int = PostProcessOptions.top,
    min_score: float | None = None,
    min_object_score: float | None = None,
    per_pair: int | None = PostProcessOptions.per_pair,
    tidy: bool | None = None,
    boxes: StrPath | None = None,
    class_names: ClassNames | None = None,
    fps: float | None = None,
    track: bool | None = None,
    camera: int | str | None = None,
    reconnect_timeout: float = 60,
    cluster: str | None = None,
    on_error: ErrorHandler = raise_error,
) -> GraphStream:
    """Detect the scene graphs of images, videos and live streams, in input order.

    Args:
        sources: One source, or any iterable of them. A source is a file, a directory, a glob, an HTTP or RTSP
            URL, "-" for a list on stdin, or an image in memory: a file's bytes, a binary file object, a PIL
            image, a uint8 RGB array [H, W, 3] or an `av.VideoFrame`.
        model: A loaded model, or the argument for `load_model`.
        top: The maximum number of relations per graph.
        min_score: The minimum score of a relation, 0 to 1; by default the model's.
        min_object_score: The minimum score of an object, 0 to 1; by default the model's.
        per_pair: The maximum number of predicates per ordered pair; None for no limit.
        tidy: Whether to remove duplicate and implausible results; by default unless `min_score` is 0.
        boxes: A file or directory of boxes that replace the detector's.
        class_names: Names for the class ids in `boxes`: a file, a list, a mapping, "coco" or "coco80".
        fps: Graphs per second of video or stream; by default 1. If set, directories and globs also give
            their videos, and images in memory are consecutive frames at this rate.
        track: Whether objects in frames get ids and short gaps are filled; by default they do. True also
            declares images in memory to be consecutive frames.
        camera: A local camera's index or device name, in place of `sources`.
        reconnect_timeout: Seconds without a frame after which a disconnected live stream is an error.
        cluster: The address of a Dask scheduler that runs the model.
        on_error: Receives the error of each source that cannot be read. By default it is raised, after the
            graphs of the earlier sources.

    Returns:
        A lazy stream of graphs, to iterate over or to `write`.

    Raises:
        SgtoolError: An argument is out of range or conflicts with another.
    """
    options = StreamOptions(
        Path(boxes) if boxes else None, class_names, fps, track, camera, reconnect_timeout, cluster
    )
    if (sources is None) == (camera is None):
        raise SgtoolError("give either sources or `camera`")
    postprocess = PostProcessOptions(
        top=top, min_score=min_score, per_pair=per_pair, tidy=tidy, min_object_score=min_object_score
    )
    return GraphStream(
        Sources([] if sources is None else sources, include_videos=fps is not None),
        model if isinstance(model, Model) else load_model(model),
        postprocess,
        options,
        on_error,
    )

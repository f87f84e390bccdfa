"""Runs the requests of concurrent clients on worker threads, in batches on a GPU."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from sgtool.errors import SgtoolError
from sgtool.inference.predictor import Model
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.postprocess import PostProcessOptions
from sgtool.runtime.devices import count_cpu_cores
from sgtool.structures.scene_graph import SceneGraph

GPU_WORKER_COUNT = 2  # one decodes its batch while the other's is on the device
GPU_MAX_BATCH_SIZE = 32


class _QueuedRequest(NamedTuple):
    request: ImageRequest
    options: PostProcessOptions
    future: Future[SceneGraph]


class BatchScheduler:
    """A first-in, first-out queue in front of a model.

    A free worker takes the oldest request, and on a GPU also the waiting requests that have the same options.
    No request waits for a batch to fill, so batches form only under load.
    """

    def __init__(self, model: Model) -> None:
        is_cpu = model.device == "cpu"
        self._model = model
        self._max_batch_size = 1 if is_cpu else GPU_MAX_BATCH_SIZE
        self._executor = ThreadPoolExecutor(count_cpu_cores() if is_cpu else GPU_WORKER_COUNT, "sgtool-serve")
        self._queue: dict[Future[SceneGraph], _QueuedRequest] = {}
        self._lock = threading.Lock()

    def submit(self, request: ImageRequest, options: PostProcessOptions) -> Future[SceneGraph]:
        """Queue `request`. The future raises SgtoolError if the image is invalid."""
        future: Future[SceneGraph] = Future()
        with self._lock:
            self._queue[future] = _QueuedRequest(request, options, future)
        self._executor.submit(self._run_next_batch)
        return future

    def shutdown(self) -> None:
        """Finish the queued requests and stop the workers."""
        self._executor.shutdown()

    def _take_batch(self) -> list[_QueuedRequest]:
        with self._lock:
            if not self._queue:  # an earlier batch included this call's request
                return []
            options = next(iter(self._queue.values())).options
            compatible = (queued for queued in self._queue.values() if queued.options == options)
            batch = list(islice(compatible, self._max_batch_size))
            for queued in batch:
                del self._queue[queued.future]
        return [queued for queued in batch if queued.future.set_running_or_notify_cancel()]

    def _run_next_batch(self) -> None:
        if not (batch := self._take_batch()):
            return
        futures = (queued.future for queued in batch)

        def reject_next(error: SgtoolError) -> None:
            next(futures).set_exception(error)

        try:
            # `predict` reports graphs and image errors in the order of the requests.
            requests = [queued.request for queued in batch]
            for graph in self._model.predict(requests, batch[0].options, reject_next):
                next(futures).set_result(graph)
        except Exception as error:  # no image caused it, so it must not reach a client as an SgtoolError
            failure = RuntimeError(f"prediction failed: {error}")
            failure.__cause__ = error
            for future in futures:
                future.set_exception(failure)

"""Prediction on a Dask cluster, with one model per worker and a bounded number of pending tasks."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import batched, groupby
from pathlib import Path
from typing import Any

from sgtool.errors import ErrorHandler, SgtoolError, import_extra
from sgtool.inference.predictor import Model, ModelOptions, load_model
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.postprocess import PostProcessOptions
from sgtool.runtime.devices import count_cpu_cores
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.parallel import submit_in_order

PredictFunction = Callable[[Iterable[ImageRequest]], Iterator[SceneGraph]]

_PATHS_PER_TASK = 16
_IMAGES_PER_TASK = 4  # frames and other images in memory are sent with their content
_PENDING_TASKS_PER_THREAD = 3
_EXTRA_PENDING_TASKS = 8  # for workers that join during the run
_CONNECT_TIMEOUT = 10  # seconds
_FIRST_WORKER_TIMEOUT = 600  # seconds; a batch system may queue the workers

_model_lock = threading.Lock()


@contextmanager
def connect_cluster(
    address: str, model: Model, options: PostProcessOptions, on_error: ErrorHandler
) -> Iterator[PredictFunction]:
    """Connect to the scheduler at `address`, and yield a function that works like `model.predict`.

    Workers read image files and the model directory by their absolute paths.

    Raises:
        SgtoolError: The scheduler does not answer, or has no working worker.
    """
    distributed = import_extra("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError):
        raise SgtoolError(f"{address}: no Dask scheduler answers; start one with `dask scheduler`") from None
    warnings.filterwarnings("ignore", "Sending large graph")  # frames are sent as pixels by design

    def submit_task(requests: list[ImageRequest]) -> Any:
        return client.submit(_run_task, model.options, model.fingerprint, requests, options, pure=False)

    def predict(requests: Iterable[ImageRequest]) -> Iterator[SceneGraph]:
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT)
            max_pending = _EXTRA_PENDING_TASKS + _PENDING_TASKS_PER_THREAD * sum(client.nthreads().values())
            for results in submit_in_order(submit_task, _group_into_tasks(requests), max_pending):
                for result in results:
                    if isinstance(result, SgtoolError):
                        on_error(result)
                    else:
                        yield result
        except (
            distributed.KilledWorker,
            distributed.CancelledError,
            distributed.comm.CommClosedError,
            TimeoutError,
        ):
            raise SgtoolError(
                f"{address}: has no working workers; see their logs, start them as "
                "`dask worker --memory-limit 0`, then pass `resume=True`"
            ) from None

    with client:
        yield predict


def _group_into_tasks(requests: Iterable[ImageRequest]) -> Iterator[list[ImageRequest]]:
    for are_paths, group in groupby(map(_make_path_absolute, requests), _has_path):
        yield from map(list, batched(group, _PATHS_PER_TASK if are_paths else _IMAGES_PER_TASK))


def _has_path(request: ImageRequest) -> bool:
    return isinstance(request.source, Path)


def _make_path_absolute(request: ImageRequest) -> ImageRequest:
    return request._replace(source=request.source.absolute()) if isinstance(request.source, Path) else request


def _run_task(
    model_options: ModelOptions, fingerprint: str, requests: list[ImageRequest], options: PostProcessOptions
) -> list[SceneGraph | SgtoolError]:
    """On a worker, return each request's graph or error."""
    with _model_lock:
        model = _load_worker_model(model_options, fingerprint)
    results: list[SceneGraph | SgtoolError] = []
    for graph in model.predict(requests, options, results.append):
        results.append(graph)
    return results


@lru_cache(maxsize=1)
def _load_worker_model(options: ModelOptions, fingerprint: str) -> Model:
    _enable_all_cores()
    model = load_model(**options._asdict())
    if model.fingerprint != fingerprint:
        raise SgtoolError(
            f"{options.model}: differs on a worker; install the same sgtool and model everywhere"
        )
    return model


def _enable_all_cores() -> None:
    """Lift the one-thread limit of Dask's nanny, as a single task uses all cores."""
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(count_cpu_cores())))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count_cpu_cores())

"""Schedules preprocessing and inference on threads, and returns the results in input order."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import batched

from sgtool.errors import SgtoolError
from sgtool.models.assembly import ENCODER_BYTES_PER_IMAGE
from sgtool.runtime.backends import Backend
from sgtool.runtime.devices import count_cpu_cores
from sgtool.utils.parallel import map_in_threads, submit_in_order

_MAX_THREAD_COUNT = 32


def map_batched[T, S, R](
    preprocess: Callable[[T], S],
    get_batch_key: Callable[[S], Hashable],
    run_batch: Callable[[Sequence[S]], list[R]],
    items: Iterable[T],
    backend: Backend,
) -> Iterator[R | SgtoolError]:
    """Preprocess `items` and run them, with a bounded number in flight.

    On a CPU, each thread takes one item through both steps. On a GPU, one thread per core preprocesses, and
    one thread per stream runs batches, so that decoding, transfers and kernels overlap.

    Args:
        preprocess: Maps an item to a sample. If it raises SgtoolError, that error is the item's result.
        get_batch_key: Only samples with equal keys share a batch. They are never padded to a common shape,
            which would make a result depend on the other items.
        run_batch: Maps samples to one result each.
        items: The inputs, which are consumed on the calling thread.
        backend: Decides the schedule and the batch size.
    """

    def try_preprocess(item: T) -> S | SgtoolError:
        try:
            return preprocess(item)
        except SgtoolError as error:
            return error

    def run_groups(samples: Sequence[S | SgtoolError]) -> list[R | SgtoolError]:
        results: dict[int, R | SgtoolError] = {}
        groups: dict[Hashable, dict[int, S]] = defaultdict(dict)
        for index, sample in enumerate(samples):
            if isinstance(sample, SgtoolError):
                results[index] = sample
            else:
                groups[get_batch_key(sample)][index] = sample
        for group in groups.values():
            results.update(
                zip(group, backend.run_within_memory(run_batch, list(group.values())), strict=True)
            )
        return [results[index] for index in range(len(samples))]

    thread_count = min(count_cpu_cores(), _MAX_THREAD_COUNT)
    if not backend.is_batched:
        yield from map_in_threads(lambda item: run_groups([try_preprocess(item)])[0], items, thread_count)
        return
    samples = map_in_threads(try_preprocess, items, thread_count)
    batches = batched(samples, backend.get_batch_size(ENCODER_BYTES_PER_IMAGE))
    for results in submit_in_order(
        lambda batch: backend.executor.submit(run_groups, batch), batches, backend.stream_count + 1
    ):
        yield from results

"""Parallel maps that preserve order and bound the number of pending items."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

from threadpoolctl import ThreadpoolController

_get_threadpool_controller = cache(ThreadpoolController)  # construction scans the loaded libraries


def submit_in_order[T, R](
    submit: Callable[[T], "Future[R]"], items: Iterable[T], max_pending: int
) -> Iterator[R]:
    """Submit each item and yield the results in input order.

    At most `max_pending` futures exist at a time. Closing the iterator cancels them.
    """
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) >= max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T], thread_count: int) -> Iterator[R]:
    """Yield `function(item)` in input order, reading at most 2 × `thread_count` items ahead."""
    # BLAS threads would busy-wait after every small product, on the cores that the pool needs.
    with (
        _get_threadpool_controller().limit(limits=1, user_api="blas"),
        ThreadPoolExecutor(thread_count) as pool,
    ):
        yield from submit_in_order(lambda item: pool.submit(function, item), items, 2 * thread_count)

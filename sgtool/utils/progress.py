"""Progress bars on stderr."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator


def show_progress[T](
    items: Iterable[T], description: str, total: int | Callable[[], int | None] | None = None
) -> Iterator[T]:
    """Yield `items` while a bar shows the count and the remaining time.

    The bar appears only if stderr is a terminal and the `sgtool` logger is enabled for INFO, as in the CLI.

    Args:
        items: The items to count.
        description: The bar's label.
        total: The item count, or a function that computes it and is called only if the bar appears.
    """
    if not (sys.stderr.isatty() and logging.getLogger("sgtool").isEnabledFor(logging.INFO)):
        yield from items
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        yield from progress.track(items, total=total() if callable(total) else total, description=description)

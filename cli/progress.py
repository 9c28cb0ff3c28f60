"""A progress bar that appears only when the work turns out to be long."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

# Drawing costs an import of 80 ms, which shorter work should not pay.
_DELAY_SECONDS = 0.7


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    due = time.monotonic() + _DELAY_SECONDS
    draw: Callable[[str], None] | None = None

    def report(files: int, size: int) -> None:
        nonlocal due, draw
        if time.monotonic() > due:
            due = time.monotonic() + 0.1
            draw = draw or _start(stack, title)
            draw(f"{files:,} files, {size / 1e6:,.0f} MB")

    with ExitStack() as stack:
        yield report


def _start(stack: ExitStack, title: str) -> Callable[[str], None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    bar = Progress(title, BarColumn(), "{task.description}", console=Console(stderr=True), transient=True)
    task = stack.enter_context(bar).add_task("", total=None)
    return lambda text: bar.update(task, description=text)

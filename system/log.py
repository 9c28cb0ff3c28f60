"""Logs. A background process appends to a rotated file, and `OVERTRACE_LOG=debug` adds detail everywhere.

Importing `logging` takes longer than a hook does, so that waits until there is something to write.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from logging import Handler, Logger
    from pathlib import Path
    from types import TracebackType

IS_VERBOSE = os.environ.get("OVERTRACE_LOG", "").lower() == "debug"
# A longer log is renamed to NAME.1, which replaces the one before it.
LARGEST_FILE = 1 << 20


def debug(message: str, *values: object) -> None:
    if IS_VERBOSE:
        _logger().debug(message, *values)


def warning(message: str, *values: object) -> None:
    _logger().warning(message, *values)


def failure(message: str, error: BaseException) -> None:
    """An error that nobody expected, with its traceback."""
    _logger().error(message, exc_info=error)


class ignoring:
    """Like `contextlib.suppress`, but the debug log says what was ignored and where."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self.kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        is_ignored = isinstance(error, self.kinds)
        if is_ignored and trace:
            debug("ignored at %s:%d: %r", trace.tb_frame.f_code.co_filename, trace.tb_lineno, error)
        return is_ignored


def to_stderr() -> None:
    """For a command. Without `OVERTRACE_LOG`, it says what went wrong in its own words."""
    if IS_VERBOSE:
        from logging import StreamHandler

        _install(StreamHandler())


def to_file(file: Path) -> None:
    """For a background process. Whatever else reaches stderr, such as a crash, goes there too."""
    from io import TextIOWrapper
    from logging.handlers import RotatingFileHandler

    class WithStderr(RotatingFileHandler):
        def _open(self) -> TextIOWrapper:
            stream = super()._open()
            os.dup2(stream.fileno(), sys.stderr.fileno())
            return stream

    _install(WithStderr(file, "a", LARGEST_FILE, 1, "utf-8", errors="backslashreplace"))


def _install(handler: Handler) -> None:
    from logging import DEBUG, WARNING, Formatter, getLogger

    handler.setFormatter(Formatter("%(asctime)s %(process)d %(message)s"))
    logger = getLogger("overtrace")
    logger.handlers[:] = [handler]
    logger.setLevel(DEBUG if IS_VERBOSE else WARNING)


def _logger() -> Logger:
    from logging import NullHandler, getLogger

    logger = getLogger("overtrace")
    if not logger.handlers:  # a library prints nothing unless its caller has set up logging
        logger.addHandler(NullHandler())
    return logger

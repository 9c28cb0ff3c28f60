"""A detached watcher: `watch --detach` starts one that records, and a hook one that only serves hooks."""

from __future__ import annotations

import sys

from overtrace.ops.core.repo import Repo
from overtrace.ops.watch.loop import Watcher
from overtrace.ops.watch.service import watcher
from overtrace.store.errors import OvertraceError
from overtrace.system import log, process


def main() -> None:
    root, mode = sys.argv[1:]
    with Repo(root) as repo:
        log.to_file(watcher(repo).log_file)
        Watcher(repo, mode == "record", lambda _: None, _log_error).run(process.ready)


def _log_error(error: OvertraceError) -> None:
    log.warning("%s; %s", error.message, error.hint)


if __name__ == "__main__":
    process.run_as_daemon(main)

"""The mount daemon's entry point. It reads its order from stdin and answers on stdout, once."""

from __future__ import annotations

import gc
import json
import os
import sys
from pathlib import Path

from overtrace.ops.core import open_store as connected
from overtrace.overlayfs.mount import daemon
from overtrace.store.store import Store
from overtrace.system import log, process
from overtrace.worktree.git.repository import Worktree


def main() -> None:
    # The imports above ran while `mount` was still scanning. It sends nothing if the scan fails.
    if not (line := sys.stdin.readline()):
        return
    order = json.loads(line)
    folder = Path(order["store"])

    def open_store() -> Store:
        return connected.open_store(folder, os.environ)

    with open_store() as store:
        trace = store.traces.get(order["trace"])
        log.to_file(store.trace_folder(trace) / "daemon.log")
    _tune_interpreter()
    worktree = Worktree.at(Path(order["root"]))
    details = daemon.Order(
        trace, worktree, Path(order["path"]), order["allow_other"], order["is_kept"], order["keeper"]
    )
    daemon.serve(open_store, details, process.ready)


def _tune_interpreter() -> None:
    # A request should not wait long for the saving thread.
    sys.setswitchinterval(0.0005)
    # Inodes are many and live long, and each full collection would walk them all.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


if __name__ == "__main__":
    process.run_as_daemon(main)

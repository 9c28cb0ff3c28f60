"""The mount daemon's entry point. It reads its order from stdin and answers on stdout, once."""

from __future__ import annotations

import gc
import json
import logging
import os
import sys
from pathlib import Path

from overtrace.ops.core import open_store as connected
from overtrace.overlayfs.mount import daemon
from overtrace.store.errors import OvertraceError
from overtrace.store.store import Store
from overtrace.worktree.git.repository import Worktree


def main() -> None:
    # The imports above ran while `mount` was still scanning. It sends nothing if the scan fails.
    if not (line := sys.stdin.readline()):
        return
    order = json.loads(line)
    folder = Path(order["store"])

    def open_store() -> Store:
        return connected.open_store(folder, os.environ)

    try:
        with open_store() as store:
            trace = store.traces.get(order["trace"])
            _log_to(store.trace_folder(trace) / "daemon.log")
        _tune_interpreter()
        worktree = Worktree.at(Path(order["root"]))
        details = daemon.Order(trace, worktree, Path(order["path"]), order["allow_other"], order["is_kept"])
        daemon.serve(open_store, details, lambda: _answer({}))
    except OvertraceError as error:
        _answer({"error": error.to_json()})


def _log_to(file: Path) -> None:
    os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), sys.stderr.fileno())
    logging.basicConfig(format="%(asctime)s %(message)s")


def _tune_interpreter() -> None:
    # A request should not wait long for the saving thread.
    sys.setswitchinterval(0.0005)
    # Inodes are many and live long, and each full collection would walk them all.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def _answer(fields: dict[str, object]) -> None:
    print(json.dumps(fields), flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


if __name__ == "__main__":
    # The first process ends at once, so that whoever started the daemon has no child to wait for.
    if os.fork() == 0:
        main()
    os._exit(0)

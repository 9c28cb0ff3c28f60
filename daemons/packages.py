"""Keep a new trace's packages, or free those of closed traces, while the command that asked goes on."""

from __future__ import annotations

import os
import sys

from overtrace.ops.core import packages
from overtrace.ops.core.repo import Repo
from overtrace.system import log, process


def main() -> None:
    job, root, n = sys.argv[1:]
    with Repo(root) as repo:
        log.to_file(repo.store.folder / "packages.log")
        if job == "free":
            packages.free_unused(repo)
        else:
            if trace := repo.store.traces.with_number(int(n)):
                packages.keep_all(repo, trace, once_kept=lambda: os.nice(19))


if __name__ == "__main__":
    process.run_as_daemon(main)

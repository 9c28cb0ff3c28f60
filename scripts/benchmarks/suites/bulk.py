"""Writing and reading 1 GB in one file."""

import os
from functools import partial
from pathlib import Path

from overtrace import api

from ..harness import OURS, Bench, sh
from ..views import Views


def run(bench: Bench) -> None:
    views = Views(bench)
    source = bench.scratch / "random"
    for kind, name in (("an ignored", "large.o"), ("a captured", "large")):

        def clear(each: str, name: str = name) -> None:
            # New bytes each time, or the store would have them already.
            script = f"echo '*.o' >> .gitignore; rm -f {name}; head -c 1G /dev/urandom > {source}; sync"
            sh(script, views.paths[each])

        def write(folder: Path, name: str = name) -> None:
            sh(f"dd if={source} of={name} bs=1M conv=fsync", folder)

        def uncache(each: str, name: str = name) -> None:
            """Only the mount's own copy goes. The disk's cache stays for all."""
            if each == OURS:
                api.checkpoint(views.repo, views.trace)
            with open(views.paths[each] / name, "rb") as file:
                if views.paths[each] != views.plain:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

        for job, work, before in (
            (f"Write and fsync 1 GB, {kind} file", write, clear),
            (f"Read 1 GB, {kind} file", f"dd if={name} of=/dev/null bs=1M", uncache),
        ):
            views.compare(job, work, before={each: partial(before, each) for each in views.paths})
        for folder in views.paths.values():
            sh(f"rm -f {name}", folder)

"""Writing and reading 1 GB in one file, and removing 20,000 dependency files."""

import os
from functools import partial
from pathlib import Path

from overtrace import api

from ..harness import OURS, Bench, sh
from ..views import PLAIN, Views


def run(bench: Bench) -> None:
    views = Views(bench)
    large_file(bench, views)
    removal(views)


def removal(views: Views) -> None:
    def fill(each: str) -> None:
        root = views.plain if each == PLAIN else views.lower
        if not (root / "node_modules/1000").exists():
            sh("echo node_modules >> .git/info/exclude; mkdir -p node_modules/{1..1000}", root)
            sh("for n in {1..1000}; do echo x | tee node_modules/$n/{1..20}; done; sync", root)
        if each != PLAIN:
            (views.mount_ours if each == OURS else views.mount_peer)()
            sh("sleep 2", root)

    before = {each: partial(fill, each) for each in views.paths}
    views.compare("Remove a dependency folder of 20,000 files", "rm -r node_modules", before=before)


def large_file(bench: Bench, views: Views) -> None:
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

"""One repository as a plain folder, under fuse-overlayfs and under overtrace."""

import subprocess
from functools import partial
from pathlib import Path

from overtrace import api

from .harness import OURS, Bench, sh

PLAIN, PEER = "plain folder", "fuse-overlayfs"


class Views:
    """The same repository three ways."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        # Both overlays lie over `lower`, which no job changes.
        self.plain, self.lower = bench.copy(), bench.copy()
        self.repo = bench.cleanup.enter_context(api.Repo(self.lower))
        # A mount changes inode numbers, which git would otherwise take for edits.
        sh("git config core.checkStat minimal; git config core.trustctime false", self.lower)
        self.trace = ""
        self.pid = 0
        self.paths = {PLAIN: self.plain}
        bench.cleanup.callback(self.unmount_peer)
        self.mount_ours()
        self.mount_peer()

    def mount_ours(self) -> None:
        self.unmount_ours()
        started = api.mount(self.repo, self.bench.name("trace"))
        self.trace, self.pid, self.paths[OURS] = started["trace"], started["pid"], Path(started["path"])

    def unmount_ours(self) -> None:
        if self.trace:
            api.unmount(self.repo, self.trace)

    def mount_peer(self) -> None:
        self.unmount_peer()
        folder = self.bench.scratch / self.bench.name("peer")
        options = f"lowerdir={self.lower},upperdir=upper,workdir=work"
        sh(
            f"mkdir -p {folder}/{{upper,work,view}}; cd {folder}; fuse-overlayfs -o {options} view",
            self.plain,
        )
        self.paths[PEER] = folder / "view"

    def unmount_peer(self) -> None:
        if PEER in self.paths:
            subprocess.run(["fusermount3", "-u", self.paths.pop(PEER)], check=True)

    def compare(self, job: str, work, names=(OURS, PLAIN, PEER), before=None) -> dict[str, float]:
        """`work` is a shell script, or a function of the folder."""
        return self.bench.compare(job, {name: partial(self._do, work, name) for name in names}, before)

    def _do(self, work, name: str) -> None:
        if callable(work):
            work(self.paths[name])
        else:
            sh(work, self.paths[name])

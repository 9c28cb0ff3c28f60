"""What it costs to keep a trace's packages from changing."""

import time
from pathlib import Path

from benchmarks.harness import OURS, Bench, commit_all, sh

_PACKAGES, _FILES = 200, 50


def run(bench: Bench) -> None:
    folder = bench.scratch / bench.name("packages")
    for n in range(_PACKAGES * _FILES):
        file = folder / f"node_modules/p{n % _PACKAGES}/{n}.js"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"module.exports = {n}\n" * 100)
    (folder / ".gitignore").write_text("node_modules\n")
    commit_all(folder)

    def start_and_keep() -> None:
        before = _kept(bench.scratch)
        sh("overtrace run -- true", folder)
        while not _kept(bench.scratch) - before:
            time.sleep(0.005)

    bench.compare(
        f"Start a trace, until {_PACKAGES * _FILES:,} package files are kept",
        {OURS: start_and_keep, "cp -al": lambda: sh(f"cp -al node_modules ../{bench.name('links')}", folder)},
    )


def _kept(scratch: Path) -> set[Path]:
    return set(scratch.glob("home/stores/*/packages/manifests/*.kept"))

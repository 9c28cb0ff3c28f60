"""Each everyday command on a mounted trace, as a whole process and as a Python call."""

import itertools
import shlex
import subprocess
import sys
from pathlib import Path

from overtrace import api

from ..harness import OURS, Bench, sh

BARE = "a bare interpreter"


def run(bench: Bench) -> None:
    root = bench.copy()
    repo = bench.cleanup.enter_context(api.Repo(root))
    mount = Path(api.mount(repo, "work")["path"])
    name = sh("git grep -Il . | head -1", root).strip()
    numbers = itertools.count()

    def edit() -> None:
        with open(mount / name, "a") as file:
            file.write(f"edit {next(numbers)}\n")

    def rewind() -> None:
        edit()
        api.restore(repo, "work~1", in_place=True)

    def process(*words: str) -> None:
        subprocess.run(words, cwd=mount, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)

    sh("git status; overtrace status; sleep 3", mount)
    rounds = bench.rounds * 4
    for line in (
        *("status", "diff", "log", "checkpoint", "list", "show work", f"show work:{shlex.quote(name)}"),
        *("ls work", "annotate work key=value", "export --patch", "accept --dry-run", "hold", "release"),
        *("restore work~1 --in-place", "undo", "pull", "revert work", "operations", "show work@{now}"),
    ):
        actions = {
            OURS: lambda line=line: process("overtrace", *shlex.split(line)),
            BARE: lambda: process(sys.executable, "-c", "pass"),
        }
        before = rewind if line == "undo" else edit
        bench.compare(f"`overtrace {line.replace(name, 'FILE')}`", actions, {OURS: before}, rounds)

    def fork() -> None:
        """`side` names a new fork, whose last step adds a file."""
        nonlocal side
        side = api.fork(repo, "work", bench.name("side"))["trace"]
        api.write_file(repo, side, side, f"{side}\n")

    side = ""
    for line in ("merge {} --into work", "apply {} --onto work", "discard {}", "bisect {0} -- test ! -e {0}"):
        action = {OURS: lambda line=line: process("overtrace", *line.format(side).split())}
        bench.compare(f"`overtrace {line.format('TRACE')}`", action, {OURS: fork})
    for line in ("check", "gc", "doctor"):
        bench.compare(f"`overtrace {line}`", {OURS: lambda line=line: process("overtrace", line)}, rounds=1)
    for call in (api.status, api.diff, api.log, api.checkpoint):
        bench.compare(
            f"`api.{call.__name__}`", {OURS: lambda call=call: call(repo, "work")}, {OURS: edit}, rounds
        )

"""Carry what an agent records in the sandbox out to the user's home folder. Nothing goes the other way.

A session outside the sandbox may have read hidden files, and its transcript quotes them. So a sandbox sees
only the sessions of this repository's sandboxes.
"""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from overtrace.system.log import ignoring
from overtrace.system.nofollow import open_file

from .copies import sync_state
from .plan import Plan

_BLOCK = 1 << 20


def copy_out(plan: Plan, is_last: bool = False) -> None:
    """Logs go out as they grow, so that stories can read them. Other files wait for the end of the run."""
    if not plan.shared:
        return
    top = plan.sessions
    # For each file: how much of it has gone out, its mtime then, and that of the user's copy.
    with sync_state(top, "sent.json") as sent:
        old = sent.copy()
        sent.clear()
        for path, original, status in _files(plan):
            name = str(path.relative_to(top))
            sent[name] = last = old.get(name, [0, 0, 0])
            is_log = name.endswith(".jsonl")
            if status.st_mtime_ns != last[1] and (is_log or is_last):
                # The sandbox may have put anything in a file's way. That harms nobody but the sandbox.
                with ignoring(OSError), open_file(top, name) as file:
                    original.parent.mkdir(0o700, parents=True, exist_ok=True)
                    size = _append(file, original, last[0]) if is_log else _replace(file, original, last[2])
                    sent[name] = [size, status.st_mtime_ns, original.stat().st_mtime_ns if size else 0]


def _files(plan: Plan) -> Iterator[tuple[Path, Path, os.stat_result]]:
    waiting = [(path, shared.original) for path, shared in plan.shared.items()]
    while waiting:
        path, original = waiting.pop()
        with ignoring(OSError):
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                waiting += [(path / name, original / name) for name in os.listdir(path)]
            elif stat.S_ISREG(status.st_mode) and status.st_size:
                yield path, original, status


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _append(file: BinaryIO, original: Path, offset: int) -> int:
    """Whole lines only, since sessions outside append to some of the same logs."""
    size = os.fstat(file.fileno()).st_size
    end = size
    while end > offset:
        start = max(offset, end - _BLOCK)
        end = start + os.pread(file.fileno(), end - start, start).rfind(b"\n") + 1
        if end > start:
            break
    file.seek(offset)
    with open(original, "ab", opener=_private) as target:
        for start in range(offset, end, _BLOCK):
            target.write(file.read(min(_BLOCK, end - start)))
    return end


def _replace(file: BinaryIO, original: Path, mtime: int) -> int:
    """A file that the user's own sessions wrote is theirs, and stays."""
    if os.path.lexists(original) and original.lstat().st_mtime_ns != mtime:
        return 0
    unfinished = original.with_name(f".overtrace-{os.getpid()}")
    with open(unfinished, "wb", opener=_private) as target:
        shutil.copyfileobj(file, target)
    unfinished.replace(original)
    return file.tell()

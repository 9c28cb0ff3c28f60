"""Find the hidden paths that a failed command names, in its own words or in its error messages."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from overtrace.overlayfs.network.policy import Refusal

from .plan import Plan
from .view import Kind, resolved

_FAILURE = re.compile(
    r"no such|not found|not exist|ENOENT|EROFS|read-only|cannot|can't|could ?n[o']t|unable|missing|failed",
    re.IGNORECASE,
)
_READ_ONLY = re.compile(r"read-only|EROFS", re.IGNORECASE)
# In quotes, where it may hold spaces, or bare.
_PATHS = (
    re.compile(r"""['"`\u2018]([^'"`\u2019\0]+)"""),
    re.compile(r"""[^\s'"`\u2018\u2019\0:;,=<>|&()\[\]]+"""),
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/)")
_MOST_LOOKUPS, _MOST_PATHS = 2000, 10


def refused_paths(plan: Plan, hidden: Sequence[str], output: bytes) -> list[Refusal]:
    """`hidden` is what the mount leaves out of the worktree. A folder there ends with a slash."""
    lines = [line for line in _COLOUR.sub("", os.fsdecode(output)).splitlines() if _FAILURE.search(line)]
    found: dict[str, Refusal] = {}
    for path, is_write in islice(_named(plan, [*reversed(lines), *plan.command]), _MOST_LOOKUPS):
        if len(found) < _MOST_PATHS and (refusal := _refusal(plan, hidden, path, is_write)):
            found.setdefault(refusal["target"], refusal)
    return list(found.values())


def _named(plan: Plan, lines: Sequence[str]) -> Iterator[tuple[Path, bool]]:
    for line in lines:
        is_write = bool(_READ_ONLY.search(line))
        for word in dict.fromkeys(word for pattern in _PATHS for word in pattern.findall(line)):
            word = _HOME.sub(lambda _: plan.environ["HOME"], word.rstrip("."))
            yield Path(os.path.normpath(plan.cwd / word)), is_write


def _refusal(plan: Plan, hidden: Sequence[str], path: Path, is_write: bool) -> Refusal | None:
    if path.is_relative_to(plan.site.root):
        name = str(path.relative_to(plan.site.root))
        entry = next((h for h in hidden if h == name or (h.endswith("/") and f"{name}/".startswith(h))), None)
        if entry is None or os.path.lexists(plan.site.mount / name):
            return None
        return Refusal(target=name, option=f'allow = ["{entry}"] in .overtrace.toml')
    holder = plan.view.holder(plan.view.find(path))
    if holder is None or path.is_relative_to("/proc") or plan.view.is_forbidden(resolved(path)):
        return None
    if is_write and holder.kind in (Kind.READ, Kind.FROZEN):
        existing = next(each for each in (path, *path.parents) if os.path.exists(each))
        return _option("--writable", path, existing) if len(existing.parts) > 2 else None
    is_absent = holder.kind is Kind.MASK or (
        path != holder.path
        and (
            holder.kind is Kind.EMPTY
            or (holder.kind is Kind.PRIVATE and not os.path.lexists(plan.outside(path)))
        )
    )
    if is_absent and os.path.exists(path) and not path.is_relative_to("/dev"):
        return _option("--readable", path, path)
    return None


def _option(option: str, path: Path, chosen: Path) -> Refusal:
    return Refusal(target=str(path), option=f"{option} {shlex.quote(str(chosen))}")

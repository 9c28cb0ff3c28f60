"""What a revision names: an id or its prefix, TRACE, TRACE~N, TRACE@base, TRACE@KEY=VALUE or TRACE@{TIME}."""

from __future__ import annotations

import re
from collections.abc import Callable

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.times import timestamp
from overtrace.store.errors import NotFound, Usage
from overtrace.store.store import Store
from overtrace.store.traces import Trace

from . import lookup


def find_revision(
    store: Store, revision: str, named: Callable[[str], Trace], within: int | None = None
) -> Checkpoint:
    """`named` gives the trace for a name, which may be empty. `within` keeps ids to that trace's."""
    parts = re.fullmatch(r"(?s)([^~@]*)(?:@(.+?))?(?:~(\d{0,18}))?", revision)
    if parts is None:
        raise Usage(
            f"{revision!r} is not a revision",
            "use an id, TRACE, TRACE~N, TRACE@base, TRACE@KEY=VALUE or TRACE@{TIME}",
        )
    name, mark, back = parts.groups()
    found = _by_id(store, name, within) if name and mark is None else None
    if found is None:
        trace = named(name)
        found = store.traces.head(trace) if mark is None else _marked(store, trace, mark)
    return found if back is None else _earlier(store, found, int(back or 1))


def _by_id(store: Store, prefix: str, within: int | None) -> Checkpoint | None:
    if store.traces.find(prefix):
        return None
    found = [c for c in store.checkpoints.with_prefix(prefix) if within in (None, c.trace)]
    if len(found) > 1:
        ids = [checkpoint.id for checkpoint in found]
        raise Usage(f"{prefix} names several checkpoints", f"use one of: {', '.join(ids)}", candidates=ids)
    if not found and re.fullmatch(r"[0-9a-fA-F]{4,}", prefix):
        raise NotFound(f"no checkpoint or trace matches {prefix}", "`overtrace log TRACE` lists checkpoints")
    return found[0] if found else None


def _marked(store: Store, trace: Trace, mark: str) -> Checkpoint:
    if mark == "base":
        return store.traces.base(trace)
    if mark.startswith("{") and mark.endswith("}"):
        return _at_time(store, trace, mark[1:-1])
    key, equals, value = mark.partition("=")
    if not equals:
        raise Usage(
            f"@{mark} is none of @base, @KEY=VALUE and @{{TIME}}", f"for example: {trace.name}@tests=pass"
        )
    found = next(store.checkpoints.line(trace.n, {key: value}), None)
    if found is None:
        raise NotFound(
            f"no checkpoint of {trace.name} has {mark}", f"`overtrace log {trace.name}` shows the annotations"
        )
    return found


def _at_time(store: Store, trace: Trace, text: str) -> Checkpoint:
    """The state that the trace was in then."""
    from .dates import parse_time

    found = lookup.last_before(store, trace.n, parse_time(text) + 1)
    if not found:
        first = store.traces.first(trace)
        raise NotFound(
            f"{trace.name} has no checkpoint as old as {text}; its history begins at {timestamp(first.time)}",
            f"its oldest checkpoint is {first.short_id}",
        )
    return found


def split_file(text: str) -> tuple[str, str | None]:
    """The two parts of `REV:PATH`. A time in the revision may have colons of its own."""
    found = re.fullmatch(r"(?s)((?:[^:@]*@\{[^}]*\})?[^:]*):(.*)", text)
    is_in_time = found and "@{" in found[1] and "}" not in found[1]
    return (found[1], found[2]) if found and not is_in_time else (text, None)


def _earlier(store: Store, start: Checkpoint, steps: int) -> Checkpoint:
    if steps == 0:
        return start
    found = lookup.at_step(store, start.trace, (start.step or 0) - steps)
    if not found:
        name = store.traces.get(start.trace).name
        raise NotFound(
            f"{name} has no checkpoint {steps} before {start.short_id}", f"`overtrace log {name}` lists them"
        )
    return found

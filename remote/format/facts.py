"""A trace as facts: small keyed values, each of which two machines can merge on its own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta
from msgspec.msgpack import encode
from msgspec.structs import astuple

from overtrace.remote.errors import Invalid
from overtrace.remote.sync.mirror import Mirror
from overtrace.store import replication
from overtrace.store.checkpoints import Checkpoint, Origin
from overtrace.store.operations import Operation
from overtrace.store.store import Store
from overtrace.store.traces import OVERLAY, REMOTE_WORKTREE, WORKTREE, Trace

from .records import decode

# Scopes. A trace's is followed by its uid, and a story's or a memory's by the hash of its key.
TRACE, RECORD = "trace/", "record/"
PROJECT, WITHDRAWN = "project", "withdrawn"

# Keys in a trace's scope. The key of a checkpoint is `CHECKPOINT` and its id, and it holds its `Place`.
ABOUT, STATE, LINE, HOLD, CHECKPOINT = "about", "state", "line", "hold/", "c/"
# What follows a checkpoint's key.
TREE, PROCESS, MESSAGE, ANNOTATION = "/t", "/p", "/m", "/a/"
ORIGIN, OPERATION, SPLIT = "/b", "/o", "/s"
# The tree of a trace's git state. That of a real folder stays on its machine.
GIT = "/g"

_CheckpointId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{24}\Z")]
_Number = Annotated[int, Meta(ge=0, le=1 << 62)]
_Word = Annotated[str, Meta(max_length=200)]
_Path = Annotated[str, Meta(max_length=1 << 14)]


class About(msgspec.Struct, array_like=True):
    name: _Word
    kind: Literal["overlay", "worktree", "unit"]
    created: _Number
    machine: _Word


class State(msgspec.Struct, array_like=True):
    state: Literal["open", "accepted", "discarded", "landed"]
    closed: _Number | None


class Line(msgspec.Struct, array_like=True):
    base: _CheckpointId
    head: _CheckpointId


class Place(msgspec.Struct, array_like=True):
    step: _Number | None
    parent: _CheckpointId | None
    base: _CheckpointId | None
    time: _Number
    cause: _Word


class Writer(msgspec.Struct, array_like=True):
    pid: _Number
    name: Annotated[str, Meta(max_length=4096)]
    command: Annotated[str, Meta(max_length=1 << 16)]


class _Origin(msgspec.Struct, array_like=True):
    commit: Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})?\Z")]
    branch: _Path
    worktree: _Path
    time: _Number


class _Operation(msgspec.Struct, array_like=True):
    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{12}\Z")]
    sources: list[_CheckpointId]
    undoes: Annotated[str, Meta(pattern=r"\A([0-9a-f]{12})?\Z")]
    state_before: Literal["", "open", "accepted", "discarded", "landed"]
    worktree: _Path
    branch: _Path
    # Bytes, since a path need not be UTF-8, and a reason can name one.
    conflicts: list[tuple[bytes, bytes]]


class Stamp(NamedTuple):
    """Changes whenever a trace's facts may have."""

    state: str
    closed: int | None
    base: int
    head: int
    holds: str | None
    first_step: int
    # The highest numbers in the tables `checkpoints` and `amended`.
    newest: int
    amended: int


def stamps(store: Store) -> dict[str, Stamp]:
    """By uid, for every trace that is shared."""
    return {uid: Stamp(*rest) for uid, *rest in replication.stamps(store)}


def sent_stamp(mirror: Mirror, uid: str) -> Stamp | None:
    """The trace's stamp when the remote last had all of it."""
    noted = mirror.note(f"stamp/{uid}")
    return Stamp(*noted) if noted else None


def split_key(key: str) -> tuple[str, str] | None:
    """The checkpoint's id in a key, and what follows it."""
    found = re.fullmatch(r"(?s)c/([0-9a-f]{24})(|/[tpmbosg]|/a/.+)", key)
    return (found[1], found[2]) if found else None


def read_about(value: bytes) -> About:
    return decode(value, About, "a trace's description")


def read_operation(value: bytes) -> Operation:
    *fields, conflicts = astuple(decode(value, _Operation, "an operation"))
    if not all(path and b"\0" not in path for path, _ in conflicts):
        raise Invalid("an operation names a conflict at an impossible path")
    return Operation(*fields)._replace(conflicts=[list(map(os.fsdecode, pair)) for pair in conflicts])


def read_origin(value: bytes) -> Origin:
    return Origin(*astuple(decode(value, _Origin, "a checkpoint's origin")))


def read_split(value: bytes) -> str:
    return decode(value, _CheckpointId, "a checkpoint's earlier id")


def _encode_operation(operation: Operation) -> bytes:
    """The names of uncaptured files stay home: only the machine that wrote them can undo that."""
    conflicts = [list(map(os.fsencode, pair)) for pair in operation.conflicts]
    return encode((*operation[:6], conflicts))


def about(trace: Trace) -> bytes:
    import socket

    kind = WORKTREE if trace.kind == REMOTE_WORKTREE else trace.kind
    return encode((trace.name, kind, trace.created, socket.gethostname().partition(".")[0]))


def trace_facts(store: Store, trace: Trace) -> dict[str, bytes]:
    return {
        STATE: encode((trace.state, trace.closed)),
        LINE: encode((store.traces.base(trace).id, store.traces.head(trace).id)),
        **{HOLD + holder: encode(True) for holder in store.traces.holders(trace)},
    }


def checkpoint_facts(store: Store, checkpoints: Iterable[Checkpoint]) -> dict[str, bytes]:
    ids: dict[int | None, str | None] = {None: None}

    def id_of(n: int | None) -> str | None:
        if n not in ids:
            ids[n] = found.id if (found := store.checkpoints.find(n)) else None
        return ids[n]

    is_overlay = cache(lambda trace: store.traces.get(trace).kind == OVERLAY)
    facts = {}
    for each in checkpoints:
        ids[each.n] = each.id
        key = CHECKPOINT + each.id
        base = None if each.base == each.n else id_of(each.base)
        facts[key] = encode((each.step, id_of(each.parent), base, each.time, each.cause))
        facts[key + TREE] = encode(each.tree)
        if each.attached and is_overlay(each.trace):
            facts[key + GIT] = encode(each.attached)
        if each.process:
            facts[key + PROCESS] = encode(each.process)
        if each.message:
            facts[key + MESSAGE] = encode(each.message)
        if (origin := store.checkpoints.origin(each)).time or base is None:
            facts[key + ORIGIN] = encode(origin)
        if operation := store.operations.at(each):
            facts[key + OPERATION] = _encode_operation(operation)
        if other := store.operations.split_at(each):
            facts[key + SPLIT] = encode(other)
        for name, value in store.checkpoints.annotations(each).items():
            facts[key + ANNOTATION + name] = encode(value)
    return facts


def find_checkpoint(store: Store, id: str | None) -> Checkpoint | None:
    return next(iter(store.checkpoints.with_prefix(id)), None) if id else None

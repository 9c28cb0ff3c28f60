"""The facts that carry a checkpoint's origin and its row of the operation log."""

from __future__ import annotations

import os
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from msgspec.msgpack import encode
from msgspec.structs import astuple

from overtrace.remote.errors import Invalid
from overtrace.store.checkpoints import Origin
from overtrace.store.operations import Operation

from .records import decode

_CheckpointId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{24}\Z")]
_Text = Annotated[str, Meta(max_length=1 << 14)]


class _Origin(msgspec.Struct, array_like=True):
    commit: Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})?\Z")]
    branch: _Text
    worktree: _Text
    time: Annotated[int, Meta(ge=0, le=1 << 62)]


class _Operation(msgspec.Struct, array_like=True):
    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{12}\Z")]
    sources: list[_CheckpointId]
    undoes: Annotated[str, Meta(pattern=r"\A([0-9a-f]{12})?\Z")]
    state_before: Literal["", "open", "accepted", "discarded", "landed"]
    worktree: _Text
    branch: _Text
    # Bytes, since a path need not be UTF-8, and a reason can name one.
    conflicts: list[tuple[bytes, bytes]]


def encode_operation(operation: Operation) -> bytes:
    """The names of uncaptured files stay home: only the machine that wrote them can undo that."""
    conflicts = [list(map(os.fsencode, pair)) for pair in operation.conflicts]
    return encode((*operation[:6], conflicts))


def read_operation(value: bytes) -> Operation:
    *fields, conflicts = astuple(decode(value, _Operation, "an operation"))
    if not all(path and b"\0" not in path for path, _ in conflicts):
        raise Invalid("an operation names a conflict at an impossible path")
    return Operation(*fields)._replace(conflicts=[list(map(os.fsdecode, pair)) for pair in conflicts])


def read_origin(value: bytes) -> Origin:
    return Origin(*astuple(decode(value, _Origin, "a checkpoint's origin")))


def read_split(value: bytes) -> str:
    return decode(value, _CheckpointId, "a checkpoint's earlier id")

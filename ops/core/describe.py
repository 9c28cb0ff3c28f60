"""Checkpoints as plain data."""

from __future__ import annotations

import os
from typing import TypedDict

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.times import timestamp
from overtrace.store.git_folders import commit_made
from overtrace.store.store import Store


class ProcessData(TypedDict):
    pid: int
    name: str
    command: str


class CheckpointData(TypedDict):
    id: str
    trace: str
    time: str
    cause: str
    process: ProcessData | None
    paths: list[str]
    message: str
    annotations: dict[str, str]
    # The git commit that cut it.
    commit: str | None


def describe(store: Store, checkpoint: Checkpoint, trace_name: str | None = None) -> CheckpointData:
    process = checkpoint.process
    return {
        "id": checkpoint.id,
        "trace": trace_name or store.traces.get(checkpoint.trace).name,
        "time": timestamp(checkpoint.time),
        "cause": checkpoint.cause,
        "process": {"pid": process.pid, "name": process.name, "command": process.command}
        if process
        else None,
        "paths": list(map(os.fsdecode, store.checkpoints.paths(checkpoint))),
        "message": checkpoint.message,
        "annotations": store.checkpoints.annotations(checkpoint),
        "commit": commit_made(store, checkpoint),
    }

"""What one sync did, and what it had to leave."""

from __future__ import annotations

from typing import TypedDict

# The place of a finding in a commit's or a tag's message, or in a name that git holds.
GIT_PLACE = "git history"


class Finding(TypedDict):
    """Something that must not leave this machine."""

    # What `sync --allow` takes.
    id: str
    trace: str
    checkpoint: str | None
    # A file, or else None, and `place` says where the text is.
    path: str | None
    place: str
    kind: str


class Problem(TypedDict):
    trace: str
    message: str


class Fork(TypedDict):
    trace: str
    # The other machine's line.
    other: str


class Carried(TypedDict):
    # Checkpoints, by trace.
    traces: dict[str, int]
    # Stories and memories.
    records: int


class Report(TypedDict):
    sent: Carried
    received: Carried
    uploaded: int
    forks: list[Fork]
    # Pruned here and now on the remote too, or pruned there and now here.
    pruned: list[str]
    # Files that another machine has redacted, and that checkpoints made here still hold.
    redacted: list[str]
    # Traces whose news from the remote wait until they are unmounted or idle.
    waiting: list[str]
    held: list[Finding]
    # Traces that could not be sent for want of write access.
    unsent: list[str]
    failed: list[Problem]


def new_report() -> Report:
    return Report(
        sent=Carried(traces={}, records=0),
        received=Carried(traces={}, records=0),
        uploaded=0,
        forks=[],
        pruned=[],
        redacted=[],
        waiting=[],
        held=[],
        unsent=[],
        failed=[],
    )


class Status(TypedDict):
    # When the last sync that reached the remote ended.
    synced: str | None
    error: str | None
    held: list[Finding]

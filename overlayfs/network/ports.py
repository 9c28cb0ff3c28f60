"""The previews that a trace serves now. Listing many traces must stay quick, so this only reads a file."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TypedDict

_FILE = "ports.json"


class Port(TypedDict):
    # As the trace's programs know it.
    port: int
    # Where the host reaches it.
    url: str


def ports(trace_folder: Path) -> list[Port]:
    try:
        with open(trace_folder / _FILE, "rb") as file:
            import fcntl  # only now, since Windows has neither it nor such a file

            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                found: list[Port] = json.load(file)
                return found
            return []  # Its writer was killed.
    except FileNotFoundError:
        return []


class Publisher:
    """Writes the file, and keeps it locked for as long as it is true."""

    def __init__(self, trace_folder: Path) -> None:
        self._path = trace_folder / _FILE
        self._held: int | None = None

    def publish(self, current: list[Port]) -> None:
        import fcntl

        previous, self._held = self._held, None
        try:
            if not current:
                self._path.unlink(missing_ok=True)
                return
            draft = self._path.with_suffix(".new")
            self._held = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            fcntl.flock(self._held, fcntl.LOCK_EX)
            os.write(self._held, json.dumps(current).encode())
            draft.replace(self._path)
        finally:
            if previous is not None:
                os.close(previous)

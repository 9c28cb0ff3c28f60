"""The one idle mount: hidden and saved after its trace's last run, and kept warm for the next.

Its daemon still holds the layer, and gives it up to whoever asks for the layer's lock.
"""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from overtrace.system import ipc, resident
from overtrace.system.log import ignoring

# A daemon's socket has these names while it is about to be idle or unmounted, and while it is idle.
LEAVING, SOCKET = "control.leaving", "control.idle"
# For the daemons of the spare and of the idle mount together. All else that is resident takes 85 MB.
MEMORY = 110 << 20


class Idle(NamedTuple):
    pid: int
    socket: str
    # Its trace has had more than one run, so it is more likely to be wanted than a spare.
    is_favoured: bool

    @classmethod
    def find(cls, home: Path) -> Idle | None:
        with ignoring(OSError, ValueError, TypeError):  # there is none
            found = cls(*json.loads(_record(home).read_bytes()))
            return found if os.path.exists(found.socket) else None
        return None

    def register(self, home: Path) -> None:
        _record(home).write_text(json.dumps(self))

    def end(self) -> None:
        """It does not wait."""
        ipc.notify(self.socket, "end_if_idle")


def memory_of(pid: int) -> int:
    """In bytes, with its share of what it has in common with other processes. 0 if it has ended."""
    with ignoring(OSError):
        if found := re.search(rb"\nPss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_bytes()):
            return int(found[1]) << 10
    return 0


def _record(home: Path) -> Path:
    return home / resident.FOLDER / "idle.json"

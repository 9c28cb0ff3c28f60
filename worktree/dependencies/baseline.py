"""The moment at which a trace sees the worktree's dependencies."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import NamedTuple

from overtrace.system import log
from overtrace.system.durable import replace_file

BASELINE_FILE = "dependencies.json"
# What the mount has found to be missing since, as paths that each end with a NUL.
LOST_FILE = "dependencies.lost"


class Baseline(NamedTuple):
    """Times are in nanoseconds. What changed after its time does not show."""

    packages_time: int = 0
    # 0 where the worktree's output was built from other sources than the trace's base.
    output_time: int = 0
    # No output looks newer than this, so that after a pull it is still older than the trace's own edits.
    began: int = 0
    # The topmost paths to keep, and the name of the manifest of what was under them.
    tops: tuple[str, ...] = ()
    manifest: str = ""
    # The origin time of the base that the output goes with. A fork or an undo can have an earlier one.
    base_time: int = 0
    # Set when the trace has closed, and its packages have gone.
    is_released: bool = False

    @classmethod
    def read(cls, trace_folder: Path) -> Baseline | None:
        try:
            found = cls(**json.loads((trace_folder / BASELINE_FILE).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError) as error:
            log.warning("%s is damaged, and is made afresh: %s", trace_folder / BASELINE_FILE, error)
            return None
        return found._replace(tops=tuple(found.tops))

    def write(self, trace_folder: Path) -> None:
        trace_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(trace_folder / BASELINE_FILE, json.dumps(self._asdict()).encode())
        (trace_folder / LOST_FILE).unlink(missing_ok=True)

    @property
    def top_paths(self) -> list[bytes]:
        return list(map(os.fsencode, self.tops))

"""The moment at which a trace sees the worktree's dependencies."""

from __future__ import annotations

import json
import os
from collections.abc import Set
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
    # Those that a pull, or going back past one, has put aside. Each has the origin times of its bases.
    others: tuple[tuple[tuple[int, ...], Baseline], ...] = ()

    @classmethod
    def read(cls, trace_folder: Path) -> Baseline | None:
        try:
            return cls(**json.loads((trace_folder / BASELINE_FILE).read_bytes()))._from_json()
        except FileNotFoundError:
            return None
        except (ValueError, TypeError) as error:
            log.warning("%s is damaged, and is made afresh: %s", trace_folder / BASELINE_FILE, error)
            return None

    def _from_json(self) -> Baseline:
        others = tuple((tuple(times), Baseline._make(each)._from_json()) for times, each in self.others)
        return self._replace(tops=tuple(self.tops), others=others)

    def write(self, trace_folder: Path) -> None:
        trace_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(trace_folder / BASELINE_FILE, json.dumps(self._asdict()).encode())
        (trace_folder / LOST_FILE).unlink(missing_ok=True)

    def replaced_by(self, new: Baseline, own_times: Set[int], base_times: Set[int]) -> Baseline:
        """`new` serves the bases with `own_times`. This one keeps the rest of the trace's `base_times`."""
        unclaimed = base_times - {time for times, _ in self.others for time in times}
        others = (*self.others, (tuple(sorted(unclaimed)), self._replace(others=())))
        left = ((tuple(time for time in times if time not in own_times), each) for times, each in others)
        return new._replace(others=tuple(other for other in left if other[0]))

    @property
    def manifests(self) -> set[str]:
        return {self.manifest, *(each.manifest for _, each in self.others)} - {""}

    @property
    def top_paths(self) -> list[bytes]:
        return list(map(os.fsencode, self.tops))

"""Drop pool files that the repository has let go of, once no trace is old enough to need them."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable
from pathlib import Path

from overtrace.system.durable import replace_file

from .checkout import ROOT, Checkout
from .pool import fill, index_last, with_alternates


def trim(pool: Path, common_dir: Path, trace_folders: Iterable[Path]) -> None:
    """A trace needs only what the repository held at some time since the trace's git state was copied."""
    objects, notes = pool / ROOT / "objects", pool / ROOT / "gone.json"
    if not objects.is_dir():
        return
    sources = with_alternates(common_dir / "objects", [])
    names = [str(file.relative_to(objects)) for file in objects.glob("*/[!.]*")]
    gone = [name for name in names if not any((source / name).exists() for source in sources)]
    now = time.time_ns()
    earlier: dict[str, int] = json.loads(notes.read_bytes()) if notes.exists() else {}
    noticed = {name: earlier.get(name, now) for name in gone}
    starts = (checkout.start() for folder in trace_folders for checkout in Checkout.all(folder))
    oldest = min((start.born for start in starts), default=now)
    # A pack's index goes first, so that git never finds one without its pack.
    for name in sorted(gone, key=index_last, reverse=True):
        # Git touches an object that it is asked to write and finds here, and then relies on this copy.
        data = objects / name
        data = data.with_suffix(".pack") if name.startswith("pack/") else data
        if noticed[name] < oldest and not (data.exists() and data.stat().st_mtime_ns >= oldest):
            (objects / name).unlink()
            del noticed[name]
    replace_file(notes, json.dumps(noticed).encode())
    if len(noticed) < len(gone):
        fill(pool / ROOT, common_dir / "objects", common_dir / "lfs/objects")  # one may have just come back

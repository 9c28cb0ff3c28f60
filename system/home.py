"""Where overtrace keeps its data. Hooks need this first, so it imports nothing that costs time."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def data_folder(environ: Mapping[str, str] = os.environ) -> str:
    data = environ.get("XDG_DATA_HOME") or os.path.join(environ.get("HOME") or "~", ".local", "share")
    return os.path.realpath(
        os.path.expanduser(environ.get("OVERTRACE_HOME") or os.path.join(data, "overtrace"))
    )

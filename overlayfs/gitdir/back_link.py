"""Have the sandbox's git folder name its worktree, for as long as a pointer file leads to it.

Claude Code makes no worktree from a pointer whose target does not name it back. An ordinary `.git` must not
have the setting, or git in a copy of the project would work on the original.
"""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from overtrace.system.log import ignoring
from overtrace.system.nofollow import locked, read_file, write_file

from .checkout import Checkout

_OURS = re.compile(rb"\A\[core\]\n\tworktree = .*\n")
_LARGEST = 1 << 20


def link_back(folder: Path, root: Path | None) -> None:
    """None takes the setting out."""
    checkout = Checkout.at(folder)
    # There may be no git, or a sandbox may have put anything in the file's place. That harms only itself.
    with ignoring(OSError), locked(checkout.folder):
        if (old := read_file(checkout.inside, "config", _LARGEST)) is None:
            return
        ours = f"[core]\n\tworktree = {json.dumps(str(root), ensure_ascii=False)}\n" if root else ""
        if (new := os.fsencode(ours) + _OURS.sub(b"", old)) != old:
            write_file(checkout.inside, "config", new)

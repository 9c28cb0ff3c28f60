"""Have the sandbox's git folder name its worktree, for as long as a pointer file leads to it.

Claude Code makes no worktree from a pointer whose target does not name it back. An ordinary `.git` must not
have the setting, or git in a copy of the project would work on the original.
"""

from __future__ import annotations

import json
import os
import re
import stat
from pathlib import Path

from overtrace.system.log import ignoring
from overtrace.system.nofollow import locked, opened

from .checkout import Checkout

_OURS = re.compile(rb"\A\[core\]\n\tworktree = .*\n")
_LARGEST = 1 << 20


def link_back(folder: Path, root: Path | None) -> None:
    """None takes the setting out."""
    checkout = Checkout.at(folder)
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    # There may be no git, or a sandbox may have put anything in the file's place. That harms only itself.
    with ignoring(OSError), locked(checkout.folder), opened(checkout.inside) as inside:
        with open(os.open("config", flags, dir_fd=inside), "rb") as file:
            found = os.fstat(file.fileno())
            if not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST:
                return
            old = file.read(_LARGEST)
        ours = f"[core]\n\tworktree = {json.dumps(str(root), ensure_ascii=False)}\n" if root else ""
        new = os.fsencode(ours) + _OURS.sub(b"", old)
        if new != old:
            (checkout.folder / "linking").write_bytes(new)
            os.replace(checkout.folder / "linking", "config", dst_dir_fd=inside)

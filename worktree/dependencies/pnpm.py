"""Let pnpm add to the packages that it installed in the worktree.

It refuses if they came from another store than the one that it would use now. Unless the user has chosen
one, that depends on where it can make hard links, and a mount is a filesystem of its own.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from overtrace.worktree.policy.rules import read_start

RECORD = b"node_modules/.modules.yaml"
_LARGEST_RECORD = 16 << 20
_DEFAULT_STORE = rb"""(storeDir"?: ["']?)(/[^\n"']*/pnpm/store)(?=/v\d)"""
_VERSION = rb"""packageManager"?: ["']?pnpm@(\d+)"""


def record_at(mount: Path, record: bytes) -> bytes:
    """The worktree's record, naming the store that pnpm picks in a mount."""
    version = re.search(_VERSION, record)
    store = mount / ("node_modules/.pnpm-store" if version and int(version[1]) >= 12 else ".pnpm-store")
    return re.sub(_DEFAULT_STORE, lambda found: found[1] + bytes(store), record)


def sandbox_variables(root: Path) -> dict[str, str]:
    """A sandbox shows the default store, so pnpm can go on using it there. It copies what it cannot link."""
    found = re.search(_DEFAULT_STORE, read_start(bytes(root) + b"/" + RECORD, _LARGEST_RECORD))
    return {"pnpm_config_store_dir": os.fsdecode(found[2])} if found else {}

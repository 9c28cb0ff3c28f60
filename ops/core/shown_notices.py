"""Which notices a repository's user has not been shown yet."""

from __future__ import annotations

import json
from collections.abc import Sequence

from overtrace.store.content.objects import object_id
from overtrace.system import log

from .repo import Repo


def unseen(repo: Repo, subject: str, items: Sequence[str]) -> list[str]:
    """Those of these items that were never shown. From now on they count as shown."""
    file = repo.store.folder / "notices-shown"
    keys = {object_id(json.dumps([subject, item]).encode())[:8].hex(): item for item in items}
    try:
        with open(file, "a+", encoding="ascii", errors="replace") as stream:
            stream.seek(0)
            for key in stream.read().split():
                keys.pop(key, None)
            stream.write("".join(f"{key}\n" for key in keys))
    except OSError as error:  # on a full disk, they are only shown again
        log.debug("cannot note the notices that were shown: %r", error)
    return list(keys.values())

"""A systemd user unit that starts `watch` at each login."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from overtrace.ops.core.repo import Repo
from overtrace.ops.watch.control import require_worktree
from overtrace.store.content.objects import object_id
from overtrace.store.errors import Refused

from .installing import InstallData, program
from .settings_files import Changes

_UNIT = """\
# Written by `overtrace install watch`. `overtrace uninstall watch` removes it.
[Unit]
Description=overtrace: record edits in {title}

[Service]
Environment={home}
ExecStart={command}
Restart=on-failure
RestartSec=10
# Another watcher is at work, or the folder is gone.
RestartPreventExitStatus=4 5

[Install]
WantedBy=default.target
"""


def configure(repo: Repo, is_wanted: bool) -> InstallData:
    """Write the unit and the link that `systemctl enable` would make, so no running systemd is needed."""
    if sys.platform != "linux":
        raise Refused("only Linux has systemd", "have your system run `overtrace watch --detach` at login")
    require_worktree(repo)
    root = repo.worktree.root
    title = re.sub(r"[^\w.-]+", "-", root.name, flags=re.ASCII)[:40]
    name = f"overtrace-watch-{title}-{object_id(bytes(root)).hex()[:8]}.service"
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user")
    link = folder / "default.target.wants" / name
    arguments = (_quoted(word).replace("$", "$$") for word in ("-C", str(root), "watch"))
    command = " ".join([_quoted(program()), *arguments])
    changes = Changes()
    text = _UNIT.format(title=title, home=_quoted(f"OVERTRACE_HOME={repo.home}"), command=command)
    changes.set(folder / name, text if is_wanted else "")
    link.unlink(missing_ok=True)
    paths = changes.write()
    if is_wanted:
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(folder / name)
    note = f"It starts at your next login, or now with: systemctl --user start {name}"
    return {
        "paths": paths,
        "notes": [note if is_wanted else "`overtrace watch --stop` ends one that is running."],
    }


def _quoted(word: str) -> str:
    """One word of a unit file, where `%` starts a specifier and C escapes spell any byte."""
    spelled = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\x%02x" % found[0][0], os.fsencode(word))
    return f'"{spelled.decode().replace("%", "%%")}"'

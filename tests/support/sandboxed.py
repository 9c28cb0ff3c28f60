"""Run shell scripts in a trace's sandbox, and commands on machines that lack something."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from overtrace import api

PROJECT = Path(__file__).parents[2]
# Not 65534, which is how every other user's files look in a sandbox.
ORDINARY = 4242


def attempt(project, command, trace="work", operation="run", **options):
    """The operation's data, with what the command printed as `output`. A string is a shell script."""
    command = ["sh", "-ec", command] if isinstance(command, str) else list(map(str, command))
    with tempfile.TemporaryFile() as output:
        data = getattr(api, operation)(
            project.repo, command, trace, streams=(output.fileno(),) * 2, **options
        )
        output.seek(0)
        return {**data, "output": output.read().decode(errors="replace").strip()}


def inside(project, command, trace="work", **options):
    """The output of a command that must succeed."""
    data = attempt(project, command, trace, **options)
    assert data["exit_status"] == 0, data["output"]
    return data["output"]


def as_ordinary_user(script, folder, tools=()):
    """Run a script without root's rights, in `folder`, which becomes its home.

    The folders in `tools` come first on PATH.

    For root, that takes a private mount namespace in which the user has devices of its own, and in which
    this Python and this project can be reached even if they are under a private folder.
    """
    environ = {
        "HOME": str(folder),
        "OVERTRACE_SIDECAR": "0",
        "OVERTRACE_RESIDENT": "0",
        "LANG": "C.UTF-8",
        "PATH": ":".join(map(str, [*tools, Path(sys.executable).parent, "/usr/local/bin:/usr/bin:/bin"])),
    }
    command = ["bash", "-ec", f"cd; {script}"]
    if os.geteuid() == 0:
        subprocess.run(["chown", "-hR", f"{ORDINARY}:{ORDINARY}", folder], check=True)
        needed = [Path(sys.base_prefix).resolve(), PROJECT, folder]
        prefixes = (tool.parent for tool in tools if any(map(_is_closed, tool.parents)))
        needed += [prefix for prefix in prefixes if not any(map(prefix.is_relative_to, needed))]
        account = _quoted(f"ordinary:x:{ORDINARY}:{ORDINARY}::{folder}:/bin/sh")
        closed = {next(filter(_is_closed, reversed(path.parents)), None) for path in needed} - {None}
        steps = [
            "mount -t tmpfs tmpfs /mnt",
            "mknod -m 666 /mnt/fuse c 10 229",
            "mount --bind /mnt/fuse /dev/fuse",
            "mknod -m 666 /mnt/tun c 10 200",
            "mount --bind /mnt/tun /dev/net/tun",
            f"(cat /etc/passwd; echo {account}) > /mnt/passwd; mount --bind /mnt/passwd /etc/passwd",
            *(f"mount --mkdir --bind {_quoted(path)} /mnt/{n}" for n, path in enumerate(needed)),
            *(f"mount -t tmpfs -o mode=755 tmpfs {_quoted(path)}" for path in closed),
            *(
                f"mkdir -p {_quoted(path)}; mount --bind /mnt/{n} {_quoted(path)}"
                for n, path in enumerate(needed)
            ),
            f'exec setpriv --reuid={ORDINARY} --regid={ORDINARY} --clear-groups "$@"',
        ]
        command = ["unshare", "--mount", "sh", "-ec", "\n".join(["umask 022", *steps]), "sh", *command]
    return subprocess.run(command, env=environ, cwd="/", capture_output=True, text=True)


def _is_closed(folder):
    return not folder.stat().st_mode & 0o001


def _quoted(path):
    return shlex.quote(str(path))

"""Find out whether this machine can mount and sandbox, by trying."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, TypedDict

from overtrace.ops.core.repo import Repo
from overtrace.overlayfs.mount import table
from overtrace.store.errors import OvertraceError
from overtrace.store.sqlite.database_files import shared_filesystem
from overtrace.store.wording import size, some
from overtrace.system.home import data_folder

from .stores import stores

# For `git config --show-scope`.
_OLDEST_GIT = (2, 26)
_LITTLE_SPACE = 1 << 30
_FUSERMOUNT_PROFILE = Path("/etc/apparmor.d/fusermount3")


class Finding(TypedDict):
    name: str
    status: Literal["ok", "warning", "failed"]
    message: str
    # How to fix it.
    hint: str


class DoctorData(TypedDict):
    healthy: bool
    checks: list[Finding]


class _Warning(OvertraceError):
    """Everything works, but less well than it could."""

    code = "warning"


def doctor(environ: Mapping[str, str] = os.environ) -> DoctorData:
    """It takes no `Repo`, since it must work where none can be opened. It leaves nothing behind."""
    with tempfile.TemporaryDirectory(prefix="overtrace-doctor-") as name:
        scratch = Path(name).resolve()
        home = Path(data_folder(environ))
        checks = [_try("git", _git), _try("store", lambda: _store(home))]
        # A folder that cannot be made is one fault, so the trial mount then goes elsewhere.
        home = scratch if checks[-1]["status"] == "failed" else home
        checks.append(_try("stores", lambda: _stores(environ)))
        if sys.platform == "linux":
            checks += [_try("fuse", lambda: _fuse(scratch, home, environ)), _try("mounts", _mounts)]
            checks.append(_try("tmux", lambda: _tmux(scratch, environ)))
            checks.append(_try("sandbox", _sandbox))
            if checks[-1]["status"] == "ok":
                checks += [_try("caches", lambda: _caches(scratch)), _try("sockets", _sockets)]
                checks.append(_try("network", lambda: _network(scratch, environ)))
        else:
            message, hint = "`mount` and `run` need Linux", "`overtrace watch` records the worktree anywhere"
            checks.append({"name": "fuse", "status": "warning", "message": message, "hint": hint})
    return {"healthy": all(check["status"] != "failed" for check in checks), "checks": checks}


def _try(name: str, check: Callable[[], str]) -> Finding:
    try:
        return {"name": name, "status": "ok", "message": check(), "hint": ""}
    except OvertraceError as error:
        is_warning = isinstance(error, _Warning)
        return Finding(
            name=name, status="warning" if is_warning else "failed", message=error.message, hint=error.hint
        )
    except OSError as error:
        return Finding(name=name, status="failed", message=str(error), hint="correct that, and try again")


def _version(program: str) -> str:
    return subprocess.run([program, "--version"], capture_output=True, text=True).stdout.strip()


def _git() -> str:
    if not shutil.which("git"):
        raise OvertraceError("git is not installed", "install it: apt install git")
    version = _version("git")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        raise OvertraceError(f"{version} is too old", "install git {}.{} or newer".format(*_OLDEST_GIT))
    return version


def _store(home: Path) -> str:
    from overtrace.store.store import Store

    existing = _nearest(home)
    try:
        with tempfile.TemporaryDirectory(prefix=".overtrace-doctor-", dir=existing) as trial:
            Store(Path(trial)).close()
    except OSError as error:
        raise OvertraceError(
            f"cannot write in {existing}: {error.strerror}", "set OVERTRACE_HOME to a folder on a local disk"
        ) from None
    free = shutil.disk_usage(existing).free
    message = f"{home}, with {free / 1e9:,.1f} GB free"
    if free < _LITTLE_SPACE:
        raise _Warning(message, "free some space; `overtrace gc` prunes old traces")
    if kind := shared_filesystem(existing):
        raise _Warning(
            f"{home} is on {kind}, so only one machine can use each store",
            "set OVERTRACE_HOME to a folder on a local disk",
        )
    return message


def _nearest(folder: Path) -> Path:
    return next(each for each in (folder, *folder.parents) if os.path.exists(each))


def _stores(environ: Mapping[str, str]) -> str:
    found = stores(environ=environ)["stores"]
    if damaged := [each for each in found if each["error"]]:
        raise _Warning(damaged[0]["error"] or "", "see `overtrace stores`")
    if lost := [each["path"] or each["id"] for each in found if each["orphaned"] and each["traces"]]:
        raise _Warning(f"orphaned stores hold open traces: {some(lost)}", "see `overtrace stores`")
    return f"{len(found)} on this machine, taking {size(sum(each['size'] for each in found))}"


def _fuse(scratch: Path, home: Path, environ: Mapping[str, str]) -> str:
    """AppArmor lets Ubuntu's `fusermount3` mount only under some folders, so try where mounts are made."""
    from overtrace.ops.run.mount import mounted

    (scratch / "project").mkdir()
    with tempfile.TemporaryDirectory(prefix=".overtrace-doctor-", dir=_nearest(home / "mounts")) as trial:
        environ = {**environ, "OVERTRACE_HOME": trial, "OVERTRACE_SIDECAR": "0"}
        try:
            with Repo(scratch / "project", environ) as repo, mounted(repo, "trial") as mount:
                Path(mount["path"], "trial").write_bytes(b"trial")
        except OSError as error:
            raise OvertraceError(f"a write to a trial mount failed: {error}", "see `dmesg`") from None
        except OvertraceError as error:
            if "doctor" in error.hint:
                error.hint = _mount_advice(home / "mounts")
            raise
    return f"a trial mount works in {home / 'mounts'}"


def _mount_advice(folder: Path) -> str:
    if not _FUSERMOUNT_PROFILE.exists():
        return "check that fusermount3 is setuid root; a container also needs --cap-add SYS_ADMIN"
    return (
        "AppArmor limits where fusermount3 may mount: set OVERTRACE_HOME to a folder in your home, or add "
        f"`mount fstype=fuse.overtrace -> {folder}/**/,` and `umount {folder}/**/,` to "
        f"/etc/apparmor.d/local/fusermount3 and run `sudo apparmor_parser -r {_FUSERMOUNT_PROFILE}`"
    )


def _mounts() -> str:
    found = table.mounts()
    for mount in found:
        try:
            os.statvfs(mount.path)
        except PermissionError:  # another user's
            continue
        except OSError:
            raise _Warning(
                f"the daemon of {mount.path} has gone",
                "`overtrace mount TRACE` in its repository brings it back",
            ) from None
    return f"{len(found)} mounted"


def _tmux(scratch: Path, environ: Mapping[str, str]) -> str:
    from overtrace.ops.supervise import tmux

    try:
        return tmux.check(scratch, environ)
    except OvertraceError as error:  # only detached runs need it
        raise _Warning(error.message, error.hint) from None


def _sandbox() -> str:
    from overtrace.overlayfs.sandbox import bubblewrap

    bubblewrap.check()
    return _version(bubblewrap.find())


def _caches(scratch: Path) -> str:
    from overtrace.overlayfs import sandbox

    home, root = scratch / "home", scratch / "root"
    for folder in (home / ".cache/pip", root):
        folder.mkdir(parents=True)
    site = sandbox.Site("trial", root, root, scratch / "trace")
    outcome = sandbox.launch(
        sandbox.plan(site, ["/bin/sh", "-c", ""], root, sandbox.Options(), home, {}), capture=True
    )
    if outcome.caches_were_empty:
        raise _Warning(
            "package caches start empty in the sandbox, which cannot mount overlays",
            "use Linux 5.11 and bubblewrap 0.11 or newer, and keep the store on ext4, XFS or Btrfs",
        )
    return "the sandbox starts with your package caches"


def _network(scratch: Path, environ: Mapping[str, str]) -> str:
    from overtrace.overlayfs.network.trial import try_network

    (scratch / "network").mkdir()
    try_network(scratch / "network", environ)
    return "a private network works, and the host's ports are closed to it"


def _sockets() -> str:
    from overtrace.overlayfs import sandbox

    if not sandbox.closes_abstract_sockets():
        raise _Warning(
            "a sandbox with --host-net can reach abstract sockets, such as X11's",
            "use Linux 6.12 or newer with Landlock on",
        )
    return "abstract sockets are closed to the sandbox"

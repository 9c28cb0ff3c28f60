"""Speak to bubblewrap: whether it works here, and a plan as its arguments."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from enum import Enum
from pathlib import Path

from overtrace.overlayfs.gitdir.checkout import short_name
from overtrace.store.content.objects import object_id
from overtrace.store.errors import OvertraceError
from overtrace.system import circumstances, proc
from overtrace.system.log import ignoring

from .plan import Plan
from .view import ROOT, Kind, Place

_WORKAROUND = "--no-sandbox runs the command in the mount without confining it"
# Root would otherwise keep the capabilities to undo every mount.
_NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
_TRIAL_MOUNTS = ("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
_SWITCHES = (
    (
        "kernel.apparmor_restrict_unprivileged_userns",
        "1",
        # The profile that Ubuntu offers, bwrap-userns-restrict, stops an agent's own sandbox inside ours.
        "put `abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` in"
        " /etc/apparmor.d/bwrap and run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`, or run"
        " `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
    ),
    ("kernel.unprivileged_userns_clone", "0", "run `sudo sysctl kernel.unprivileged_userns_clone=1`"),
    ("user.max_user_namespaces", "0", "run `sudo sysctl user.max_user_namespaces=10000`"),
)


class Caches(Enum):
    """Ways to mount the caches, best first."""

    BY_BUBBLEWRAP = "overlays, mounted by bubblewrap"
    BEFOREHAND = "overlays, mounted before bubblewrap starts"
    EMPTY = "empty folders"


class NoSandbox(OvertraceError):
    code = "no_sandbox"


def find() -> str:
    program = shutil.which("bwrap")
    if program is None:
        raise NoSandbox(
            "the sandbox needs bubblewrap, which is not installed",
            f"install it (`sudo apt install bubblewrap` or `sudo dnf install bubblewrap`); {_WORKAROUND}",
        )
    return program


def check(record: Path | None = None) -> None:
    """Refuse, with the remedy, unless a sandbox can start on this machine.

    A success is noted in `record`, and holds for as long as all that could decide it stays the same.
    """
    program = os.stat(find())
    switches = [_switch(name) for name in (*(name for name, _, _ in _SWITCHES), "kernel.random.boot_id")]
    facts = program.st_ino, program.st_ctime_ns, switches, circumstances.of(os.getpid(), {})
    known = object_id(repr(facts).encode())
    with ignoring(OSError):  # there is none yet
        if record and record.read_bytes() == known:
            return
    trial = [find(), *_NAMESPACES, *_TRIAL_MOUNTS, "/bin/sh", "-c", ""]
    done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise failure(done.stderr.decode(errors="replace").strip())
    with ignoring(OSError):  # the next run tries again
        if record:
            record.write_bytes(known)


def _switch(name: str) -> str:
    return proc.read("sys", name.replace(".", "/")).decode().strip()


def failure(complaint: str) -> NoSandbox:
    cause = complaint.splitlines()[-1].removeprefix("bwrap: ") if complaint else "bubblewrap gave no reason"
    if not any(word in cause for word in ("namespace", "uid map", "proc on", "loopback")):
        return NoSandbox(f"the sandbox cannot start: {cause}", f"see `overtrace doctor`; {_WORKAROUND}")
    remedy = "in a container, allow them with --security-opt seccomp=unconfined and systempaths=unconfined"
    for switch, blocking, cure in _SWITCHES:
        if _switch(switch) == blocking:
            remedy = cure
    return NoSandbox(
        f"the sandbox cannot start, because user namespaces are denied ({cause})", f"{remedy}; {_WORKAROUND}"
    )


def cache_folders(place: Place, slot: Path) -> list[Path]:
    """The upper, work and merged folders of a cache's overlay."""
    return [slot / short_name(bytes(place.path)) / name for name in ("upper", "work", "merged")]


def program(plan: Plan, slot: Path, caches: Caches) -> list[str]:
    if caches is not Caches.BEFOREHAND:
        return [find()]
    layers = [str(path) for place in plan.caches for path in (place.source, *cache_folders(place, slot))]
    script = str(Path(__file__).with_name("mount_caches.py"))
    return [sys.executable, "-I", "-S", script, *layers, "--", find()]


def arguments(plan: Plan, slot: Path, caches: Caches) -> list[str]:
    words: list[str | Path] = [*_NAMESPACES, "--as-pid-1", "--die-with-parent"]
    if os.geteuid() == 0:
        # Root needs this to start a sandbox within ours, as Codex does.
        words += ["--cap-add", "CAP_SETFCAP"]
    is_root_private = plan.view.holder(ROOT) is not None
    words += [] if is_root_private else _symlinks(ROOT)
    for place in plan.places:
        words += _mount(place, slot, caches)
    # Only now, since mountpoints had to be made in them.
    for place in plan.places:
        if place.kind is Kind.FROZEN or (place.kind is Kind.MASK and place.source.is_dir()):
            words += ["--remount-ro", place.path]
    for path in (place.path for place in plan.places if place.kind is Kind.EMPTY):
        if len(path.parts) == 2 and path.name not in ("dev", "proc", "run"):
            words += ["--remount-ro", path]
    return [*map(str, words), *([] if is_root_private else ["--remount-ro", "/"])]


def _symlinks(folder: Path) -> list[str | Path]:
    words: list[str | Path] = []
    for entry in os.scandir(folder):
        with ignoring(FileNotFoundError):
            words += ["--symlink", os.readlink(entry), entry.path] if entry.is_symlink() else []
    return words


def _mount(place: Place, slot: Path, caches: Caches) -> list[str | Path]:
    path, source = place.path, place.source
    match place.kind:
        case Kind.EMPTY if path.parts[1:] in (("dev",), ("proc",)):
            return [f"--{path.name}", path]
        case Kind.EMPTY:
            return ["--tmpfs", path]
        case Kind.MASK:
            return ["--tmpfs", path] if source.is_dir() else ["--ro-bind", os.devnull, path]
        case Kind.FROZEN:
            return ["--tmpfs", path, *_symlinks(source)]
        case Kind.READ:
            return ["--ro-bind-try", source, path]
        case Kind.TRACE_READ:
            return ["--ro-bind", source, path]
        case Kind.TOOLCHAIN if caches is Caches.EMPTY:
            return ["--ro-bind-try", source, path]
        case Kind.CACHE | Kind.TOOLCHAIN:
            upper, work, merged = cache_folders(place, slot)
            if caches is Caches.BY_BUBBLEWRAP:
                return ["--overlay-src", source, "--overlay", upper, work, path]
            return ["--bind", merged if caches is Caches.BEFOREHAND else upper, path]
        case _:
            return ["--dev-bind" if path.is_relative_to("/dev") else "--bind", source, path]

"""The trace's private folders: getting them ready for a run, and keeping the copies in them current."""

from __future__ import annotations

import fcntl
import itertools
import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from overtrace.overlayfs.gitdir.back_link import link_back
from overtrace.system.log import ignoring
from overtrace.system.nofollow import locked, opened, parent_of, read_file, write_file

from .copies import Copy, Sync, reconcile, remove, sync_state
from .plan import Plan
from .transcripts import copy_out
from .view import ROOT, Kind


@contextmanager
def prepared(plan: Plan) -> Iterator[Path]:
    """Make everything that the plan binds. Yields a folder for cache writes that no other run is using."""
    plan.folder.mkdir(0o700, parents=True, exist_ok=True)
    with _free_slot(plan.folder / "caches") as slot:
        with locked(plan.folder):
            _make_sources(plan)
            _make_mountpoints(plan)
            _make_root_links(plan)
        update_copies(plan, *Sync)
        if plan.site.git:
            link_back(plan.site.folder, None if (plan.site.mount / ".git").is_dir() else plan.site.root)
        try:
            yield slot
        finally:
            update_copies(plan, Sync.LOGIN, Sync.BY_KEY, finishing=slot)
            copy_out(plan, is_last=True)
            # The kernel leaves these without permissions, which would stop the trace's removal.
            for work in slot.glob("*/work/work"):
                work.chmod(0o700)


def update_copies(plan: Plan, *kinds: Sync, finishing: Path | None = None) -> None:
    """A run that is `finishing` takes the logins with it, unless another run still needs them."""
    copies = [found for copy in plan.copies if copy.sync in kinds and (found := _locate(plan, copy))]
    if not copies:
        return
    with sync_state(plan.folder, "copied.json") as agreed:
        is_last = finishing and not any(
            _is_taken(slot) for slot in finishing.parent.iterdir() if slot != finishing
        )
        for copy, folder, relative in copies:
            # The trace may have put anything in a copy's way. That harms nobody but the trace.
            with ignoring(OSError):
                reconcile(copy, folder, relative, agreed.setdefault(str(copy.path), {}))
                if is_last and copy.sync is Sync.LOGIN:
                    remove(folder, relative)


def _locate(plan: Plan, copy: Copy) -> tuple[Copy, Path, str] | None:
    """Where a copy goes. There is none if the sandbox sees the original."""
    at = plan.view.find(copy.path)
    holder = plan.view.holder(at)
    if holder is None or holder.kind is not Kind.PRIVATE:
        return None
    return copy, holder.source, str(at.relative_to(holder.path))


@contextmanager
def _free_slot(slots: Path) -> Iterator[Path]:
    """Two overlay mounts must not share their upper folder, so runs at the same time each get their own."""
    for number in itertools.count():
        slot = slots / str(number)
        slot.mkdir(parents=True, exist_ok=True)
        with opened(slot) as descriptor:
            if _try_lock(descriptor):
                yield slot
                return


@contextmanager
def mounts_lock(slot: Path) -> Iterator[IO[bytes]]:
    """Wait until the slot's last sandbox has unmounted its overlays. Give the next one this file to hold."""
    # Never a folder, through which the sandbox could climb out.
    with open(slot / "mounts.lock", "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def _is_taken(slot: Path) -> bool:
    with opened(slot) as descriptor:
        return not _try_lock(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _make_sources(plan: Plan) -> None:
    for path, (_, is_folder) in plan.shared.items():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.mkdir(0o700) if is_folder else path.touch(0o600, exist_ok=False)
    for place in plan.places:
        if place.kind is Kind.PRIVATE:
            place.source.mkdir(0o700, parents=True, exist_ok=True)
            place.source.chmod(0o700)
    for text in plan.site.system_files.values():
        name, data = str(plan.stand_in(text).relative_to(plan.folder)), os.fsencode(text)
        if read_file(plan.folder, name, len(data)) != data:  # a power cut can leave it empty
            write_file(plan.folder, name, data, 0o644)
    (plan.folder / "bin").mkdir(exist_ok=True)
    if plan.site.program:
        script = f'#!/bin/sh\nexec {shlex.join(plan.site.program)} "$@"\n'
        write_file(plan.folder, "bin/overtrace", os.fsencode(script), 0o755)


def _make_mountpoints(plan: Plan) -> None:
    """Bubblewrap would make them too, but through any symlink that an earlier run left in their way."""
    for place in plan.places:
        holder = plan.view.holder(place.path.parent)
        if holder is None or not (holder.kind is Kind.PRIVATE or holder.source in plan.shared):
            continue
        parts = place.path.relative_to(holder.path).parts
        for depth in range(1, len(parts) + 1):
            is_folder = depth < len(parts) or place.kind is Kind.EMPTY or place.source.is_dir()
            with parent_of(holder.source, "/".join(parts[:depth]), create=False) as (parent, name):
                _make(parent, name, is_folder)


def _make_root_links(plan: Plan) -> None:
    """A home folder that is the root needs such links as /bin, which bubblewrap cannot make twice."""
    if root := plan.view.holder(ROOT):
        for link in filter(Path.is_symlink, ROOT.iterdir()):
            with suppress(FileExistsError):
                (root.source / link.name).symlink_to(link.readlink())


def _make(parent: int, name: str, is_folder: bool) -> None:
    with suppress(FileNotFoundError):
        mode = os.lstat(name, dir_fd=parent).st_mode
        if stat.S_ISDIR(mode) if is_folder else stat.S_ISREG(mode):
            return
        if stat.S_ISDIR(mode):
            shutil.rmtree(name, dir_fd=parent)
        else:
            os.unlink(name, dir_fd=parent)
    if is_folder:
        os.mkdir(name, dir_fd=parent)
    else:
        os.mknod(name, 0o600, dir_fd=parent)

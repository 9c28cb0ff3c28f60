"""Carry out a plan."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Unpack

from overtrace.overlayfs.gitdir.exchange import exchange
from overtrace.store.errors import OvertraceError
from overtrace.system.log import ignoring

from . import bubblewrap
from .bubblewrap import Caches
from .copies import Sync
from .environment import without_repository
from .job import JobOptions, NotStarted, Order, Outcome, memory_file, run_job
from .plan import Plan
from .seccomp import seccomp_filter
from .trace_folders import mounts_lock, prepared, update_copies
from .transcripts import copy_out


def launch(plan: Plan, entry: Sequence[str] = (), **options: Unpack[JobOptions]) -> Outcome:
    """Run the plan's command to its end. Whatever it left running ends with it.

    `entry` is the program that puts the sandbox in a private network. Without one it has the host's.
    """
    order = Order(plan.command, plan.environ, plan.cwd, options)

    def attempt(caches: Caches) -> Outcome:
        while True:
            try:
                return _attempt(plan, entry, order, slot, caches)
            except NotStarted:
                if not plan.view.drop_vanished():
                    raise

    with prepared(plan) as slot:
        for place in plan.caches:
            for folder in bubblewrap.cache_folders(place, slot):
                folder.mkdir(parents=True, exist_ok=True)
        try:
            # Old bubblewrap, AppArmor and some filesystems each refuse one of these, and only trying tells.
            for caches in (Caches.BY_BUBBLEWRAP, Caches.BEFOREHAND) if plan.caches else ():
                with suppress(NotStarted):
                    return attempt(caches)
            return replace(attempt(Caches.EMPTY), caches_were_empty=bool(plan.caches))
        except NotStarted as error:
            raise bubblewrap.failure(str(error)) from None
        finally:
            exchange(plan.site.folder)


def launch_unconfined(
    command: Sequence[str], cwd: Path, environ: Mapping[str, str], **options: Unpack[JobOptions]
) -> Outcome:
    order = Order(command, {**without_repository(environ), "PWD": str(cwd)}, cwd, options)
    try:
        return run_job(order, (), lambda: None)
    except NotStarted as error:
        raise OvertraceError(f"the command cannot start: {error}", "see `overtrace doctor`") from None


def _attempt(plan: Plan, entry: Sequence[str], order: Order, slot: Path, caches: Caches) -> Outcome:
    def tick() -> None:
        # A full disk must not end the command. What is pending is tried again, and at the end.
        with ignoring(OSError):
            exchange(plan.site.folder)
            update_copies(plan, Sync.LOGIN)
            copy_out(plan)

    arguments = bubblewrap.arguments(plan, slot, caches)
    rules = seccomp_filter()
    # Through a file, so that `ps` shows the command and not a page of mounts.
    with (
        memory_file(rules or b"") as seccomp,
        memory_file(os.fsencode("\0".join([*arguments, ""]))) as words,
        mounts_lock(slot) as lock,
    ):
        # With no filter, the only safe terminal is one that the command does not control.
        guard: list[str | IO[bytes]] = ["--seccomp", seccomp] if rules else ["--new-session"]
        program = bubblewrap.program(plan, slot, caches)
        return run_job(order, [*entry, *program, "--args", words, *guard, "--"], tick, [lock])

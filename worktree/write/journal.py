"""The one way that overtrace changes a worktree: all or nothing, even across a kill or a power cut.

    staging    new files are written under temporary names, and flushed
    swapping   old files are renamed aside, and the new ones take their places
    committed  one transaction says so and records the change; then the old files are deleted

A journal row names the phase and the steps. `recover` rolls back the first two phases and finishes the last.
Rolling back only renames, so it needs no free space and keeps each file's inode and modification time.
"""

from __future__ import annotations

import errno
import json
import os
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from overtrace.store.content.files import CHUNK
from overtrace.store.content.trees import Entry, join
from overtrace.store.errors import Conflict, DiskFull, OvertraceError
from overtrace.store.store import Store
from overtrace.system.durable import sync_file, sync_folder
from overtrace.system.log import ignoring
from overtrace.worktree.git.repository import Worktree

from .plan import CHMOD, MKDIR, RMDIR, SWAP, Disk, Step
from .unpack import create_file, holds

_STAGING, _SWAPPING, _COMMITTED = "staging", "swapping", "committed"
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK, errno.EINVAL)


class _Task(NamedTuple):
    step: Step
    # The start of its temporary names.
    stem: bytes
    # Identifies the staged file, so that a rollback removes nothing else.
    stamp: list[int] | None = None

    # Ending in `~` makes these editors' backups to a scan, and to most ignore files.
    @property
    def staged(self) -> bytes:
        return self.stem + b".new~"

    @property
    def backup(self) -> bytes:
        return self.stem + b".old~"


def write(store: Store, worktree: Worktree, steps: Sequence[Step], record: Callable[[], None]) -> None:
    """Take the steps, and run `record` in the transaction that commits them. Hold the worktree's lock."""
    token = os.urandom(4).hex().encode()
    tasks = [_Task(step, join(step.home, b".overtrace-%b-%d" % (token, n))) for n, step in enumerate(steps)]
    try:
        _Writer(store, worktree).run(tasks, record)
    except BaseException:
        recover(store, worktree)
        raise
    # The change is made. What is left of tidying up falls to the next command.
    with ignoring(OvertraceError):
        recover(store, worktree)


def recover(store: Store, worktree: Worktree) -> None:
    """Leave the worktree wholly old or wholly new, and drop the journal. It is safe to kill and repeat."""
    row = store.worktrees.journals().get(worktree.key)
    if row is None or not worktree.root.is_dir():  # a worktree that has moved is recovered in its new place
        return
    phase, tasks = row[0], _decode(row[1])
    disk = Disk(worktree)
    try:
        if phase == _SWAPPING:
            for task in reversed(tasks):
                _roll_back(disk, task)
            _sync_places(disk, tasks)
        for path in (name for task in tasks for name in (task.staged, task.backup)):
            if disk.status(path):
                os.unlink(disk.at(path))
    except OSError as error:
        raise OvertraceError(
            f"cannot clean up an interrupted write to {worktree.root}: {error}",
            "fix that, and run any overtrace command",
        ) from error
    store.worktrees.drop_journal(worktree.key)


class _Writer:
    def __init__(self, store: Store, worktree: Worktree) -> None:
        self.store = store
        self.key = worktree.key
        self.disk = Disk(worktree)
        # Each old file's stamp from just before its content was verified.
        self.seen: dict[bytes, list[int] | None] = {}
        # For an error's message.
        self.current = b""

    def run(self, tasks: list[_Task], record: Callable[[], None]) -> None:
        db = self.store.db
        try:
            self._journal(_STAGING, tasks)
            tasks = [self._stage(task) for task in tasks]
            _sync(self.disk, (task.staged for task in tasks if task.stamp))
            with db.transaction(durable=True):
                self._journal(_SWAPPING, tasks)
            for task in tasks:
                self._take(task)
            _sync_places(self.disk, tasks)
            for task in tasks:
                self._check_backup(task)
        except OSError as error:
            raise self._explain(error) from error
        with db.transaction(durable=True):
            record()
            self.store.worktrees.set_journal_phase(self.key, _COMMITTED)

    def _journal(self, phase: str, tasks: list[_Task]) -> None:
        self.store.worktrees.set_journal(self.key, phase, _encode(tasks))

    def _stage(self, task: _Task) -> _Task:
        action, self.current, old, new, _ = task.step
        if action != SWAP:
            return task
        if old:
            self.seen[self.current] = _stamp(self.disk.status(self.current))
            self._expect(self.seen[self.current] and holds(self.disk.at(self.current), old))
        if new is None:
            return task
        self._expect(self.disk.is_reachable(task.staged))
        create_file(self.store, new, self.disk.at(task.staged), will_sync=True)
        return task._replace(stamp=_stamp(os.lstat(self.disk.at(task.staged))))

    def _take(self, task: _Task) -> None:
        action, self.current, old, new, _ = task.step
        self._expect(self.disk.is_reachable(self.current))
        target = self.disk.at(self.current)
        if old and action != SWAP:
            self._expect(stat.S_IFMT(os.lstat(target).st_mode) == stat.S_IFMT(old.mode))
        if action == SWAP:
            # Moving the old file aside, where it can be checked, leaves no moment in which to lose a save.
            if old:
                os.rename(target, self.disk.at(task.backup))
            if new:
                _rename_to_free_name(self.disk.at(task.staged), target)
        elif new is None:
            os.rmdir(target)
        else:
            if action == MKDIR:
                os.mkdir(target, 0o700)
            os.chmod(target, stat.S_IMODE(new.mode))

    def _check_backup(self, task: _Task) -> None:
        action, self.current, old, _, _ = task.step
        if action == SWAP and old:
            self._expect(_stamp(self.disk.status(task.backup)) == self.seen[self.current])
            # An edit within one tick of the clock leaves the stamp as it was. A large file takes longer.
            self._expect(old.size > CHUNK or holds(self.disk.at(task.backup), old))

    def _expect(self, is_unchanged: object) -> None:
        if not is_unchanged:
            raise self._changed()

    def _changed(self) -> Conflict:
        path = os.fsdecode(self.current)
        return Conflict(f"{path} changed meanwhile, so nothing was written", "try again", paths=[path])

    def _explain(self, error: OSError) -> OvertraceError:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOENT, errno.ENOTDIR):
            return self._changed()
        path = os.fsdecode(self.current)
        kind = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else OvertraceError
        hint = "free some space" if kind is DiskFull else "check its name and its folder's permissions"
        return kind(f"cannot write {path}: {error.strerror}; nothing was changed", hint, paths=[path])


def _roll_back(disk: Disk, task: _Task) -> None:
    """Reverse a step if it was taken. Whatever someone else has put there since stays."""
    action, path, old, new, _ = task.step
    status, target = disk.status(path), disk.at(path)
    mode = status.st_mode if status else 0
    if action == SWAP:
        if status and _stamp(status) == task.stamp:
            os.unlink(target)
        if old and disk.status(task.backup):
            _put_back(disk, task, old)
    elif action == MKDIR and stat.S_ISDIR(mode) and not os.listdir(target):
        os.rmdir(target)
    elif old and action == RMDIR and disk.is_reachable(path):
        if status is None:
            os.mkdir(target, 0o700)
        if status is None or mode == stat.S_IFDIR | 0o700:  # as a rollback that was killed here left it
            os.chmod(target, stat.S_IMODE(old.mode))
    elif old and new and action == CHMOD and mode == new.mode:
        os.chmod(target, stat.S_IMODE(old.mode))


def _put_back(disk: Disk, task: _Task, old: Entry) -> None:
    path, backup = task.step.path, disk.at(task.backup)
    present = disk.status(path)
    if present is None and disk.is_reachable(path):
        _rename_to_free_name(backup, disk.at(path))
    elif not (present and os.path.samestat(present, os.lstat(backup))) and not holds(backup, old):
        # Its place is taken, and it holds an edit that no checkpoint has.
        os.rename(backup, disk.at(task.stem + b".kept"))


def _rename_to_free_name(source: bytes, target: bytes) -> None:
    """Unlike a rename, a link fails rather than replace what has appeared meanwhile."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS or os.path.lexists(target):
            raise
        os.rename(source, target)
    else:
        os.unlink(source)


def _sync_places(disk: Disk, tasks: list[_Task]) -> None:
    steps = [task.step for task in tasks]
    places = {step.path.rpartition(b"/")[0] for step in steps} | {step.home for step in steps}
    places |= {step.path for step in steps if step.action in (CHMOD, MKDIR)}
    _sync(disk, places)


def _sync(disk: Disk, paths: Iterable[bytes]) -> None:
    for path in paths:
        with suppress(PermissionError):  # its mode forbids even its owner to open it
            status = disk.status(path)
            if status and stat.S_ISDIR(status.st_mode):
                sync_folder(disk.at(path))
            elif status and stat.S_ISREG(status.st_mode):
                sync_file(disk.at(path))


def _stamp(status: os.stat_result | None) -> list[int] | None:
    return [status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns] if status else None


def _encode(tasks: list[_Task]) -> str:
    def entry(found: Entry | None) -> object:
        return found and (found.mode, found.size, found.id.hex())

    return json.dumps(
        [
            (action, *map(os.fsdecode, (path, home, stem)), entry(old), entry(new), stamp)
            for (action, path, old, new, home), stem, stamp in tasks
        ]
    )


def _decode(text: str) -> list[_Task]:
    def entry(fields: tuple[int, int, str] | None) -> Entry | None:
        return Entry(fields[0], fields[1], bytes.fromhex(fields[2])) if fields else None

    return [
        _Task(
            Step(action, os.fsencode(path), entry(old), entry(new), os.fsencode(home)),
            os.fsencode(stem),
            stamp,
        )
        for action, path, home, stem, old, new, stamp in json.loads(text)
    ]

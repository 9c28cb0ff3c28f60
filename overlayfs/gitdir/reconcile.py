"""Keep a trace's git folders and its newest checkpoint in step.

If the checkpoint has another git state than the folders were last known to hold, a restore, a fork or a sync
has moved the trace, and the folders follow. Otherwise whatever git has changed becomes a new checkpoint.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from overtrace.store import git_folders
from overtrace.store.checkpoints import Checkpoint, Origin
from overtrace.store.content.objects import object_id
from overtrace.store.content.promises import make_whole
from overtrace.store.errors import Moved, OvertraceError
from overtrace.store.git_folders import COMMIT, GIT, Mark, Recorded
from overtrace.store.merge.lines import Labels
from overtrace.store.merge.trees import merge_trees
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.system import log
from overtrace.system.nofollow import locked
from overtrace.worktree.git import trace_state
from overtrace.worktree.git.commit_files import changed_between
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.git.trace_state import State, Stored

from . import modules
from .apply import apply
from .capture import capture, commits_made, read_state, reflog_size
from .checkout import Checkout
from .exchange import exchange_locked, fingerprint
from .start import real_checkout

if TYPE_CHECKING:
    from overtrace.worktree.secrets.scrubber import Scrubber

# Git can change a folder while it is read. What is read last is put right by the next recording.
_READS = 3
# Of more commits than this since the last look, the older ones get no checkpoint each.
_MOST_COMMITS = 200
_MAX_SUBJECT = 500


class _Step(NamedTuple):
    """A checkpoint to add."""

    attached: bytes
    cause: str
    message: str


def reconcile(
    store: Store, trace: Trace, worktree: Worktree, scrubber: Callable[[], Scrubber] | None = None
) -> bool:
    """Put every write to the trace's files into a checkpoint first. Returns whether it succeeded.

    The trace's files can be used whatever is wrong with its git. Mounting reports that.
    """
    try:
        with reconciling(store, trace, worktree) as reconciler:
            reconciler.scrubber = scrubber or reconciler.scrubber
            reconciler.run()
    except (OvertraceError, OSError) as error:
        log.warning("git in %s is out of step with its checkpoints: %s", trace.name, error)
        return False
    except Exception as error:  # a sandbox can write anything there, and must not end the mount by it
        log.failure(f"git in {trace.name} cannot be recorded", error)
        return False
    return True


@contextmanager
def reconciling(store: Store, trace: Trace, worktree: Worktree) -> Iterator[Reconciler]:
    """While this lasts, nobody else records the trace's git. Do not ask its daemon for anything meanwhile."""
    folder = store.trace_folder(trace)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(folder), store.pinned():
        yield Reconciler(store, trace, worktree)


class Reconciler:
    def __init__(self, store: Store, trace: Trace, worktree: Worktree) -> None:
        self.store = store
        self.trace = trace
        self.worktree = worktree
        self.pool: Path = store.folder / "pool"
        self.scrubber = self._new_scrubber

    def run(self, into: Checkpoint | None = None, is_pulled: bool = False, rereads: bool = False) -> None:
        """If `into` is still the newest checkpoint, it takes git's change in place of a new one.

        `is_pulled` says that the base has just been pulled, and `rereads` that the real refs have been.
        """
        while True:
            try:
                return self._run(into, is_pulled, rereads or is_pulled)
            except Moved:
                log.debug("%s moved while its git was read", self.trace.name)

    def _run(self, into: Checkpoint | None, is_pulled: bool, rereads: bool) -> None:
        store = self.store
        head = self._head()
        known = git_folders.recorded(store, self.trace) or Recorded(None, {})
        checkouts = {each.start().path: each for each in Checkout.all(store.trace_folder(self.trace))}
        states = trace_state.load(store, head.attached) if head.attached != known.attached else None
        earlier = set(checkouts)
        modules.adopt(store, self.worktree, checkouts, head.tree, states or {})
        adopted = checkouts.keys() - earlier
        marks = {
            path: mark for path, mark in known.marks.items() if path in checkouts and path not in adopted
        }
        changed = []
        for path, checkout in checkouts.items():
            with locked(checkout.folder):
                exchange_locked(checkout)
                is_same = path in marks and marks[path].fingerprint == fingerprint(checkout)
                if is_same and head.attached == known.attached and not rereads:
                    continue
                states = trace_state.load(store, head.attached) if states is None else states
                # A submodule that git has just cloned again is not as it was last recorded.
                is_behind = head.attached != known.attached or (path not in marks and not checkout.module)
                if path in states and is_behind:
                    marks[path] = self._apply(checkout, states[path])
                elif not is_same or rereads:
                    changed.append(path)
        steps: list[_Step] = []
        base = None
        for path in sorted(changed, reverse=True):  # submodules before the commits that name them
            previous = (states or {}).get(path)
            attached = steps[-1].attached if steps else head.attached
            try:
                with locked(checkouts[path].folder):
                    more, new, mark = self._read(
                        checkouts[path], previous, marks.get(path), attached, is_pulled
                    )
                if previous and not is_pulled:
                    base = self._moved_base(checkouts[path], previous.state, new, base)
            except (OvertraceError, FileNotFoundError) as error:
                # A command in the trace has broken its git. A restore repairs that.
                log.warning("the git state of %s cannot be read: %s", self.trace.name, error)
                continue
            steps, marks[path] = steps + more, mark
        # The first look, at a new trace or one of format 1, finds no change: only what was always there.
        is_first = known.marks.keys().isdisjoint(changed) and (states or {}).keys().isdisjoint(changed)
        is_first = is_first and not adopted
        if steps or (head.attached, marks) != known:
            self._record(head, steps, base, marks, head if is_first else into)

    def _apply(self, checkout: Checkout, stored: Stored) -> Mark:
        state = stored.state
        real = real_checkout(self.worktree, self.pool, state.path)
        if real and checkout.is_readable() and checkout.plumbing.missing({state.commit, *state.needs} - {""}):
            real.fill_pool()  # the user may have fetched since
        is_whole = apply(self.store, checkout, stored, self.trace.name)
        exchange_locked(checkout)
        return Mark(
            fingerprint(checkout), reflog_size(checkout), "" if is_whole else _hash(read_state(checkout))
        )

    def _read(
        self,
        checkout: Checkout,
        previous: Stored | None,
        mark: Mark | None,
        attached: bytes | None,
        is_pulled: bool,
    ) -> tuple[list[_Step], State, Mark]:
        store = self.store
        for _ in range(_READS):
            before = fingerprint(checkout)
            state = read_state(checkout)
            if fingerprint(checkout) == before:
                break
        made, size = (
            commits_made(checkout, mark.reflog_size, state.commit) if mark else ([], reflog_size(checkout))
        )
        # Looking at another machine's trace must not add to it.
        is_received = not mark and not state.tips and store.checkpoints.was_received(self._head())
        if is_received or (mark and mark.stand_in == _hash(state)):
            return [], previous.state if previous else state, Mark(before, size, _hash(state))
        points = [(state.at(each.id), each) for each in made[-_MOST_COMMITS:]]
        steps = []
        for point, commit in points if points and points[-1][0] == state else (*points, (state, None)):
            new = capture(store, checkout, point, previous, is_pulled)
            if commit or not previous or new.tree != previous.tree:
                attached = trace_state.attach(store, attached, [new], commit.id if commit else "")
                message = commit.subject if commit else _describe(previous, new.state)
                where = f"{state.path}: " if state.path and message else ""
                steps.append(_Step(attached, COMMIT if commit else GIT, where + message))
            previous = new
        return steps, new.state, Mark(before, size)

    def _head(self) -> Checkpoint:
        return self.store.traces.head(self.store.traces.get(self.trace.n))

    def _moved_base(
        self, checkout: Checkout, old: State, new: State, base: tuple[bytes, Origin] | None
    ) -> tuple[bytes, Origin] | None:
        """After a rebase onto the user's newer commits, what they changed is not the trace's work."""
        store = self.store
        real = real_checkout(self.worktree, self.pool, new.path)
        if not real or not old.upstream or old.upstream == new.upstream:
            return base
        present = store.traces.base(store.traces.get(self.trace.n))
        tree, origin = base or (present.tree, store.checkpoints.origin(present))
        sides = changed_between(store, real.with_trace(checkout), tree, new.path, old.upstream, new.upstream)
        # The base keeps the user's uncommitted edits, except where those commits have overtaken them.
        merged = merge_trees(store, sides[0], sides[1], tree, Labels())
        clashes = {path for path, _ in merged.conflicts}
        tree = store.trees.graft(merged.tree, sides[1], clashes) if clashes else merged.tree
        return tree, Origin(origin.commit if new.path else new.upstream, origin.branch, "", time.time_ns())

    def _record(
        self,
        head: Checkpoint,
        steps: list[_Step],
        base: tuple[bytes, Origin] | None,
        marks: dict[str, Mark],
        into: Checkpoint | None,
    ) -> None:
        store = self.store
        if steps:
            make_whole(store, self.trace)  # work done here never depends on a remote
        clean = self.scrubber().clean_label if any(step.message for step in steps) else str
        with store.db.transaction():
            now = self._head()
            if now.attached != head.attached:
                raise Moved("the trace has another git state")
            # Another machine's checkpoint stays as it was sent.
            if steps and into and into.n == now.n and not base and not store.checkpoints.was_received(now):
                git_folders.set_attached(store, now, steps[-1].attached)
                now, steps = now._replace(attached=steps[-1].attached), []
            if base:
                store.traces.rebase(self.trace, *base)
            # The same files give the same test results.
            tests = {
                k: v for k, v in store.checkpoints.annotations(now).items() if k.partition(".")[0] == "tests"
            }
            for attached, cause, message in steps:
                text = clean(os.fsencode(message).decode(errors="replace"))[:_MAX_SUBJECT]
                now = store.traces.append(
                    self.trace, now.tree, cause, message=text, attached=attached, paths=()
                )
                store.checkpoints.annotate(now, tests)
            git_folders.set_recorded(store, self.trace, Recorded(now.attached, marks))

    def _new_scrubber(self) -> Scrubber:
        from overtrace.worktree.secrets.scrubber import Scrubber

        return Scrubber.for_worktree(self.worktree, os.environ, self.store.folder)


def _hash(state: State) -> str:
    return object_id(repr(state).encode())[:12].hex()


def _describe(previous: Stored | None, new: State) -> str:
    if previous is None:
        return ""
    old = previous.state
    name = new.head.removeprefix("refs/heads/") if new.head != new.commit else ""
    if (old.head, old.commit) != (new.head, new.commit):
        return f"HEAD at {new.commit[:10] or 'no commit'}" + (f" on {name}" if name else "")
    if list(old.stashes) != list(new.stashes):
        return "stash"
    return "index" if list(old.staged) != list(new.staged) else "refs"

"""Send what the remote lacks: packs first, then the record that refers to them."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from overtrace.remote.errors import Invalid, ReadOnly, Stale
from overtrace.remote.format import facts
from overtrace.remote.format.log import Position
from overtrace.remote.format.records import Facts, Pack, Record
from overtrace.store import replication
from overtrace.store.errors import Damaged, NotFound
from overtrace.store.store import Store
from overtrace.store.traces import REMOTE_WORKTREE, WORKTREE
from overtrace.worktree.git.repository import Worktree

from . import compaction, stories
from .mirror import Mirror
from .redactions import withdrawn
from .report import Report
from .secret_check import SecretCheck
from .send_plan import Outgoing
from .upload import Uploader

# Packs are announced as they go up, so an interrupted sync repeats no more than this.
ANNOUNCED_BYTES = 16 << 20
# A record is closed once its facts pass this size. One trace's facts always go together.
_RECORD_BYTES = 4 << 20


class Options(NamedTuple):
    sends: bool = True
    # Whether to refuse a remote repository that another project began.
    checks_project: bool = False
    # Findings that the user has let through.
    allowed: Collection[str] = ()
    # For how many seconds a trace that was held back is not looked at again.
    recheck_after: float = 0
    # The uids of the only traces to send. Then no story, memory or pruning goes either.
    only: Collection[str] = ()
    # Whether the histories of real folders go too.
    worktrees: bool = False
    # Takes the objects and bytes sent so far.
    progress: Callable[[int, int], None] | None = None


def changed_traces(store: Store, mirror: Mirror, options: Options) -> list[Outgoing]:
    """Those with something to send. The others are noted, so that they cost nothing next time."""
    found = []
    unmerged = set(mirror.unmerged(facts.TRACE))
    for uid, stamp in facts.stamps(store).items():
        if options.only and uid not in options.only:
            continue
        is_changed = stamp != facts.sent_stamp(mirror, uid) and facts.TRACE + uid not in unmerged
        if not is_changed or not (trace := store.traces.with_uid(uid)):
            continue
        stays_home = trace.kind in (WORKTREE, REMOTE_WORKTREE) and not (options.only or options.worktrees)
        if stays_home and not mirror.fact(facts.TRACE + uid, facts.ABOUT).agreed:
            continue
        with suppress(NotFound):  # pruned just now
            outgoing = Outgoing(store, mirror, trace, stamp, stays_home)
            if outgoing.facts:
                found.append(outgoing)
            elif not stays_home:
                mirror.set_note(f"stamp/{uid}", stamp)
    return found


class Sender:
    """One attempt. `Stale` means that the remote moved on: receive again, and make another."""

    def __init__(
        self, store: Store, mirror: Mirror, options: Options, after: Position, report: Report
    ) -> None:
        """`after` is how far the log had been read when the store last merged it."""
        self.store = store
        self.mirror = mirror
        self.options = options
        self.after = after
        self.report = report
        self._unannounced: list[Pack] = []
        self._objects = 0

    def run(self, worktree: Worktree, extra: dict[str, Facts]) -> None:
        """`extra` goes along if anything else is sent."""
        store, mirror, options = self.store, self.mirror, self.options
        secrets = SecretCheck(store, worktree, options.allowed)
        records, pruned = stories.Outgoing(mirror), {}
        with store.pinned():
            ready = self._plan(changed_traces(store, mirror, options), secrets)
            if not options.only:
                records.collect(store, secrets)
                pruned = self._pruned()
            self.report["held"] += records.findings
            scopes = {each.scope: each.facts for each in ready} | records.facts | pruned
            if gone := withdrawn(store, mirror, (pair for each in ready for pair in each.rewritten)):
                scopes = {facts.WITHDRAWN: gone} | scopes
        if not scopes:
            records.note_sent()
            return
        abouts = [mirror.fact(scope, facts.ABOUT).agreed or b"" for scope in pruned]
        if pruned or any(each.takes_back for each in ready):
            compaction.request(mirror, compaction.OBJECTS)
        elif records.takes_back:
            compaction.request(mirror, compaction.FACTS)
        try:
            mirror.remote.check_writable()
            self._upload(ready)
            self._commit(extra | scopes)
        except ReadOnly:
            self.report["unsent"] = [each.trace.name for each in ready if each.trace.kind != WORKTREE]
            self.report["unsent"] += ["stories and memory"] if records.facts else []
            return
        records.note_sent()
        self.report["pruned"] += [facts.read_about(each).name for each in abouts]
        self.report["sent"]["records"] += len(records.facts)
        for each in ready:
            if not each.stays_home:
                mirror.set_note(f"stamp/{each.trace.uid}", each.stamp)
            self.report["sent"]["traces"][each.trace.name] = each.new_checkpoints
            if each.new_checkpoints:
                mirror.set_note(f"received/{each.trace.uid}", None)

    def _plan(self, changed: list[Outgoing], secrets: SecretCheck) -> list[Outgoing]:
        ready = []
        planned: set[bytes] = set()
        for each in changed:
            note = f"held/{each.trace.uid}"
            when, each.findings = self.mirror.note(note, (0, []))
            if time.time() >= when + self.options.recheck_after:
                each.findings = []
                try:
                    each.plan(secrets, planned)
                except (Damaged, Invalid) as error:
                    self.report["failed"].append({"trace": each.trace.name, "message": error.message})
                    continue
                self.mirror.set_note(note, (time.time(), each.findings) if each.findings else None)
            self.report["held"] += each.findings
            if not each.findings:
                ready.append(each)
                planned.update(each.contents, each.folders)
        return ready

    def _pruned(self) -> dict[str, Facts]:
        """Whole traces. One that another machine has changed meanwhile has been received again by now."""
        found: dict[str, Facts] = {}
        unmerged = self.mirror.unmerged(facts.TRACE)
        for uid in replication.pruned_uids(self.store):
            scope = facts.TRACE + uid
            if scope not in unmerged and self.mirror.fact(scope, facts.ABOUT).agreed:
                found[scope] = dict.fromkeys(self.mirror.facts(scope))
        return found

    def _upload(self, ready: list[Outgoing]) -> None:
        objects = self.store.objects
        uploader = Uploader(self.mirror, self._on_pack)
        # Folders go last and together, so that a reader gets them in a few ranges.
        for ids in (*(each.contents for each in ready), *(each.folders for each in ready)):
            for id in ids:
                stored = objects.packed(id)
                if stored is None:  # pruned or redacted since the plan was made
                    raise Stale
                frame, size, base = stored
                uploader.add(id, size, frame, base, partial(objects.get, id))
        uploader.flush()

    def _on_pack(self, pack: Pack) -> None:
        self._unannounced.append(pack)
        self._objects += pack.count
        self.report["uploaded"] += pack.size
        if self.options.progress:
            self.options.progress(self._objects, self.report["uploaded"])
        if sum(each.size for each in self._unannounced) >= ANNOUNCED_BYTES:
            self._append({})

    def _append(self, scopes: dict[str, Facts]) -> int:
        number = self.mirror.remote.append(self.after, Record(self._unannounced, scopes).encode())
        self._unannounced = []
        return number

    def _commit(self, scopes: dict[str, Facts]) -> None:
        batches: list[dict[str, Facts]] = [{}]
        size = 0
        for scope, values in scopes.items():
            if size > _RECORD_BYTES:
                batches.append({})
                size = 0
            batches[-1][scope] = values
            size += sum(len(key) + len(value or b"") for key, value in values.items())
        try:
            numbers = {self._append(batch) for batch in batches}
        except Stale:
            if self._unannounced:  # the next attempt needs the same objects
                self._append({})
            raise
        if not numbers <= self.mirror.refresh():
            raise Stale
        for scope, values in scopes.items():
            self.mirror.agree(scope, values)

"""Bring the remote's changes into the store, one trace at a time."""

from __future__ import annotations

import os
import re
from contextlib import nullcontext, suppress
from functools import cached_property

from overtrace.overlayfs.mount import client
from overtrace.remote.errors import Invalid
from overtrace.remote.format import facts
from overtrace.store import replication
from overtrace.store.content import promises
from overtrace.store.content.objects import object_id
from overtrace.store.content.trees import EMPTY
from overtrace.store.errors import Damaged, Moved, Refused, Usage
from overtrace.store.gc import prune
from overtrace.store.sqlite.database import Busy
from overtrace.store.store import Store
from overtrace.store.traces import DISCARDED, OPEN, Trace
from overtrace.system.log import ignoring

from .local import Clone
from .merge_facts import Incoming
from .mirror import Mirror
from .redactions import Redactor
from .report import Report
from .validate_trees import TreeValidator

FORKED_FROM = "sync.forked-from"
# With this much content missing, another look at the worktree costs less than the download may.
_WORTH_A_SCAN = 256 << 10


def receive(store: Store, mirror: Mirror, clone: Clone | None, report: Report) -> None:
    """A trace that is invalid, or busy, is reported and tried again next time. The others go ahead."""
    scopes = mirror.unmerged(facts.TRACE)
    if scopes:
        with store.pinned():
            _Receiver(store, mirror, clone, report).run(scopes)


class _Receiver:
    def __init__(self, store: Store, mirror: Mirror, clone: Clone | None, report: Report) -> None:
        self.store = store
        self.mirror = mirror
        self.clone = clone
        self.report = report
        self.redactor = Redactor(store, mirror)
        self._has_scanned = False

    def run(self, scopes: list[str]) -> None:
        # Oldest first, so that a fork finds the checkpoint that it left from.
        for scope in sorted(scopes, key=self._created):
            uid = scope.removeprefix(facts.TRACE)
            name = uid[:32]
            try:
                if not re.fullmatch(r"[0-9a-f]{32}", uid):
                    raise Invalid("a received trace has a malformed id")
                incoming = Incoming(self.store, self.mirror, uid)
                name = incoming.name
                self._take(incoming)
            except (Invalid, Usage, Refused, Damaged) as error:
                self.store.objects.drop_pending()
                self.__dict__.pop("_validator", None)
                self.report["failed"].append({"trace": name, "message": error.message})
            except (Moved, Busy):
                self.__dict__.pop("_validator", None)
                self.report["waiting"].append(name)

    def _created(self, scope: str) -> int:
        with suppress(Invalid):
            return facts.read_about(self.mirror.fact(scope, facts.ABOUT).theirs or b"").created
        return 0

    @cached_property
    def _validator(self) -> TreeValidator:
        validator = TreeValidator(self.store, self.mirror)
        if not self.store.worktrees.scanned_trees():
            self._scan()
        for tree in self.store.worktrees.scanned_trees():
            validator.trust(tree)
        return validator

    def _scan(self) -> None:
        if self.clone and not self._has_scanned:
            self._has_scanned = True
            self.clone.scan()

    def _take(self, incoming: Incoming) -> None:
        trace = incoming.trace
        if incoming.is_gone:
            if trace:
                self._retire(trace)
            incoming.agree()
            return
        if trace and self.clone and client.has_layer(self.store, trace):
            self.clone.flush(trace)
            incoming = Incoming(self.store, self.mirror, trace.uid)
        if trace and incoming.has_diverged:
            other = Incoming(self.store, self.mirror, trace.uid, afresh=True)
            self._admit(other)  # nothing changes here for a line that is invalid
            self._fork_local_line(incoming, trace)
            other = Incoming(self.store, self.mirror, trace.uid)
            self._merge(other)
            self.report["forks"].append({"trace": trace.name, "other": other.name})
        else:
            self._merge(incoming)

    def _admit(self, incoming: Incoming) -> None:
        if not (roots := incoming.roots()):
            return
        validator = self._validator
        if incoming.trace:
            validator.trust(self.store.traces.head(incoming.trace).tree)
        validator.admit(roots)
        if sum(size for _, size, _ in validator.promised.values()) > _WORTH_A_SCAN:
            self._scan()

    def _merge(self, incoming: Incoming) -> None:
        store = self.store
        self._admit(incoming)
        incoming.prepare(self.redactor)
        if incoming.roots():
            with store.db.transaction():
                promised = self._validator.promised
                promises.add(store, promised.values())
            promised.clear()
        trace = incoming.trace
        was_whole = self._keep_whole(incoming)
        head = self._move_layer(incoming, trace) if trace else None
        with store.db.transaction():
            if trace:
                self._check_unchanged(incoming, trace, head)
            incoming.apply()
        if not was_whole:
            self._keep_whole(incoming)  # work on it may have begun meanwhile
        if not trace:
            self.mirror.set_note(f"received/{incoming.uid}", True)
        incoming.agree()
        if trace and self.clone and incoming.git_states:
            self.clone.flush(trace)  # its git follows
        self.report["redacted"] = sorted({*self.report["redacted"], *map(os.fsdecode, incoming.kept)})
        if incoming.is_news:
            counts = self.report["received"]["traces"]
            counts[incoming.name] = counts.get(incoming.name, 0) + len(incoming.new)

    def _keep_whole(self, incoming: Incoming) -> bool:
        """Fetch the new content at once, unless the trace is a mere copy."""
        store, trace = self.store, incoming.trace
        if trace is None or promises.is_copy(store, trace):
            return False
        promises.fetch_trees(store, incoming.trees.values(), store.checkpoints.get(trace.head).tree)
        promises.fetch_trees(store, incoming.git_states.values(), EMPTY)
        return True

    def _move_layer(self, incoming: Incoming, trace: Trace) -> int | None:
        """Bring the trace's layer to the new head. Returns the trace's head then, if it has a layer."""
        store = self.store
        if not self.clone or not client.has_layer(store, trace):
            return None
        head = store.checkpoints.get(trace.head)
        is_mounted = client.is_served(store, trace)
        if is_mounted and incoming.state.state == DISCARDED != trace.state:
            raise Busy("a mounted trace is not discarded")
        has_same_files = incoming.head_tree == head.tree
        if is_mounted and not self.clone.moves_mounts and (incoming.moves_git or not has_same_files):
            raise Busy("a mounted trace is not changed unasked")
        return head.n if has_same_files else self.clone.move(head, incoming.head_tree).n

    def _check_unchanged(self, incoming: Incoming, trace: Trace, moved_to: int | None) -> None:
        """Nobody may have written since the merge was worked out. Takes back the checkpoint of a move."""
        store = self.store
        now = store.traces.get(trace.n)
        if incoming.moves_line or incoming.trees:
            has_new_layer = moved_to is None and (
                client.has_layer(store, now) or client.is_served(store, now)
            )
            if has_new_layer or (now.base, now.head) != (trace.base, moved_to or trace.head):
                raise Moved("the trace has changed")
        if moved_to and moved_to != trace.head:
            replication.take_back(store, trace, moved_to)

    def _fork_local_line(self, incoming: Incoming, trace: Trace) -> None:
        """Give the local line an identity of its own. It keeps its name, its history and its mount."""
        store = self.store
        uid = os.urandom(16).hex()
        with store.db.transaction(durable=True):
            replication.set_uid(store, trace, uid)
            shared = [each for each in store.checkpoints.of_trace(trace.n) if incoming.shares(each)]
            for each in shared:
                id = object_id(f"{uid} {each.id}".encode())[: len(each.id) // 2]
                replication.set_id(store, each, id)
            if last := max(shared, key=lambda each: each.step or 0, default=None):
                store.checkpoints.annotate(last, {FORKED_FROM: last.id})
                store.operations.add_split(last, last.id)
        self.mirror.set_note(f"stamp/{trace.uid}", None)

    def _retire(self, trace: Trace) -> None:
        """Another machine has pruned it. Only a mere copy goes; work done here stays."""
        store = self.store
        if not self._is_untouched(trace):
            with ignoring(Damaged):  # its content has gone with it
                promises.make_whole(store, trace)
        # A mount holds the layer's lock, and a trace that stays must go on syncing meanwhile.
        may_go = self._is_untouched(trace) or promises.is_copy(store, trace)
        with client.layer_lock(store, trace) if may_go else nullcontext(), store.db.transaction():
            if may_go and (self._is_untouched(trace) or promises.is_copy(store, trace)):
                prune.drop_trace(store, trace)
                self.report["pruned"].append(trace.name)
            elif self._is_sent(trace) and trace.state != OPEN:
                return  # its stamp keeps it from being sent again
        self.mirror.set_note(f"stamp/{trace.uid}", None)

    def _is_sent(self, trace: Trace) -> bool:
        return facts.stamps(self.store)[trace.uid] == facts.sent_stamp(self.mirror, trace.uid)

    def _is_untouched(self, trace: Trace) -> bool:
        was_received = self.mirror.note(f"received/{trace.uid}")
        return bool(was_received) and self._is_sent(trace) and not client.has_layer(self.store, trace)

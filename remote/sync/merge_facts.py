"""Merge one trace's changed facts with the store's own, and write the result."""

from __future__ import annotations

import re
from itertools import count, islice
from typing import TypeVar

from msgspec.msgpack import encode
from msgspec.structs import astuple

from overtrace.remote.errors import Invalid
from overtrace.remote.format import facts
from overtrace.remote.format.facts import (
    ABOUT,
    ANNOTATION,
    CHECKPOINT,
    GIT,
    HOLD,
    LINE,
    MESSAGE,
    OPERATION,
    ORIGIN,
    PROCESS,
    SPLIT,
    STATE,
    TREE,
    Line,
    Place,
    State,
)
from overtrace.remote.format.records import Id, decode
from overtrace.store import git_folders, replication
from overtrace.store.checkpoints import KEPT_PATHS, MAX_MESSAGE, Checkpoint, Process
from overtrace.store.content.trees import EMPTY, parents
from overtrace.store.diff.trees import changed_paths
from overtrace.store.gc import prune
from overtrace.store.migration import Converter
from overtrace.store.store import Store
from overtrace.store.traces import OPEN, OVERLAY, REMOTE_WORKTREE, WORKTREE, check_name

from .mirror import Fact, Mirror
from .redactions import Redactor, removals

_T = TypeVar("_T")


class Incoming:
    """A fact that changed on one side takes that side's value. Where both changed, this machine's stays."""

    def __init__(self, store: Store, mirror: Mirror, uid: str, afresh: bool = False) -> None:
        """With `afresh`, as if the store lacked the trace."""
        self.store = store
        self.mirror = mirror
        self.uid = uid
        self.scope = facts.TRACE + uid
        self.trace = None if afresh else store.traces.with_uid(uid)
        self._changed = mirror.changed_facts(self.scope) if self.trace else mirror.facts(self.scope)
        about = self._fact(ABOUT).theirs
        self.is_gone = about is None
        self.name = self.trace.name if self.trace else uid
        if about is None:
            return
        self._about = facts.read_about(about)
        self.name = self.trace.name if self.trace else self._free_name()
        # Checkpoints that the store lacks, in order, and those of its own that the remote says more about.
        self.new: dict[str, Place] = {}
        self._known: dict[str, Checkpoint] = {}
        self._dropped: list[int] = []
        self._sort_checkpoints()
        if self.new:
            self._changed[STATE] = self._fact(STATE)
        ends = (store.traces.base(self.trace), store.traces.head(self.trace)) if self.trace else ()
        self._has_own_work = not all(map(self.shares, ends))
        self._local = facts.checkpoint_facts(store, self._known.values())
        self._local |= facts.trace_facts(store, self.trace) if self.trace else {}
        self._taken = {
            key: value for key in self._changed if (value := self._merged(key)) != self._local.get(key)
        }
        self.state = self._read(STATE, State)
        self._line = self._read(LINE, Line)
        # The tree of each checkpoint that is new or has been redacted.
        self.trees = {
            id: self._read(CHECKPOINT + id + TREE, Id)
            for id in (*self._known, *self.new)
            if id in self.new or CHECKPOINT + id + TREE in self._taken
        }
        # And each such checkpoint's git state.
        self.git_states: dict[str, bytes] = {
            id: self._read(CHECKPOINT + id + GIT, Id)
            for id in (*self._known, *self.new)
            if self._about.kind == OVERLAY and self._taken.get(CHECKPOINT + id + GIT)
        }
        # Files that were redacted elsewhere, and that checkpoints made here still hold.
        self.kept: set[bytes] = set()
        self._paths: dict[str, list[bytes]] = {}

    @property
    def has_diverged(self) -> bool:
        """Whether both sides have added checkpoints. No other machine may add to a worktree's line."""
        return bool(self.new and self.trace and (self._has_own_work or self.trace.kind == WORKTREE))

    @property
    def moves_line(self) -> bool:
        return bool(self.new) or LINE in self._taken

    @property
    def is_news(self) -> bool:
        return bool(self._taken)

    @property
    def head_tree(self) -> bytes:
        return self.trees.get(self._line.head) or self._own(self._line.head).tree

    @property
    def moves_git(self) -> bool:
        """Whether the head will have another git state."""
        assert self.trace
        present = self.store.traces.head(self.trace).attached
        return self.git_states.get(self._line.head, present) != present

    def shares(self, checkpoint: Checkpoint) -> bool:
        return any(self.mirror.fact(self.scope, CHECKPOINT + checkpoint.id))

    def roots(self) -> dict[bytes, str]:
        """The trees to take in, each with the git commit whose files it most likely has."""
        if not self.trees and not self.git_states:
            return {}
        noted = self._fact(CHECKPOINT + self._line.base + ORIGIN).theirs
        commit = (noted and facts.read_origin(noted).commit) or "HEAD"
        return dict.fromkeys((*self.trees.values(), *self.git_states.values()), commit)

    def prepare(self, redactor: Redactor) -> None:
        """The slow part, which needs the trees and no transaction."""
        for id, tree in self.trees.items():
            if id in self._known:
                self.trees[id] = self._redacted(self._known[id], tree)
                continue
            place = self.new[id]
            parent = None if place.parent in self.trees else facts.find_checkpoint(self.store, place.parent)
            before = parent.tree if parent else self.trees.get(place.parent or "")
            tree = self.trees[id] = redactor.tree(id, tree, place)
            changed = changed_paths(self.store.trees, before, tree) if before and place.base else ()
            self._paths[id] = list(islice(changed, KEPT_PATHS + 1))
        for id, state in self.git_states.items():
            own = self._known.get(id)
            # No other machine changes the commits that were made here.
            is_ours = own and not self.store.checkpoints.was_received(own)
            self.git_states[id] = (own.attached or EMPTY) if own and is_ours else redactor.git_state(state)

    def apply(self) -> None:
        """Call it in a transaction."""
        store = self.store
        n = self.trace.n if self.trace else self._create()
        rows = self._known | self._insert(n)
        for key, value in self._taken.items():
            if key.startswith(HOLD):
                self._hold(n, key.removeprefix(HOLD), value is not None)
            elif (split := facts.split_key(key)) and split[0] in rows:
                self._amend(rows[split[0]], split[1], key)
        self._convert_format_1([rows[id] for id in self.new])
        if self.moves_line:
            self._set_line(n)
        if STATE in self._taken or self.trees:
            replication.set_state(store, n, *self._state())
        if self._dropped:
            trace = store.traces.get(n)
            prune.drop_checkpoints(
                store, [each for each in self._dropped if each not in (trace.base, trace.head)]
            )

    def agree(self) -> None:
        self.mirror.agree(self.scope, {key: fact.theirs for key, fact in self._changed.items()})

    def _redacted(self, checkpoint: Checkpoint, theirs: bytes) -> bytes:
        """Another machine may take files out of a checkpoint, but not change one or destroy our work."""
        store = self.store
        removed = removals(store.trees, checkpoint.tree, theirs)
        own = {path for path, entry in removed.items() if not entry.is_folder and entry.id in store.objects}
        if store.checkpoints.was_received(checkpoint):
            own.clear()
        self.kept |= own
        gone = removed.keys() - own - {folder for path in own for folder in parents(path)}
        return store.trees.edit(checkpoint.tree, dict.fromkeys(gone))

    def _fact(self, key: str) -> Fact:
        return self._changed.get(key) or self.mirror.fact(self.scope, key)

    def _read(self, key: str, kind: type[_T]) -> _T:
        """The value that the fact has after the merge."""
        return decode(self._taken.get(key, self._local.get(key)) or b"", kind, f"the fact {key[:60]!r}")

    def _state(self) -> tuple[str, int | None]:
        return self.state.state, None if self.state.state == OPEN else self.state.closed or 0

    def _sort_checkpoints(self) -> None:
        trace = self.trace
        first = self.store.traces.first(trace) if trace else None
        for id in {split[0] for key in self._changed if (split := facts.split_key(key))}:
            place, agreed = self._fact(CHECKPOINT + id)
            own = facts.find_checkpoint(self.store, id) if trace else None
            if trace and own and own.trace == trace.n:
                if place:
                    self._known[id] = own
                elif trace.kind == REMOTE_WORKTREE:
                    self._dropped.append(own.n)
            elif place and not (trace and agreed):
                new = decode(place, Place, "a checkpoint")
                was_pruned = first and first.step and (new.step or 0) < first.step and new.time <= first.time
                if not was_pruned:
                    self.new[id] = new
        self.new = _in_order(self.new)

    def _merged(self, key: str) -> bytes | None:
        theirs, agreed = self._changed[key]
        ours = self._local.get(key)
        id, part = facts.split_key(key) or ("", key)
        if self.trace is None or id in self.new:
            return theirs
        if key == ABOUT or (id and id not in self._known):
            return ours
        if part == "":  # only a worktree's own machine moves checkpoints, when it prunes the oldest
            return theirs if self.trace.kind == REMOTE_WORKTREE else ours
        if key in (LINE, STATE) and (self.new or self._has_own_work or self.trace.kind == WORKTREE):
            return theirs if self.new else ours  # whoever has done new work knows best
        if part in (TREE, GIT) or ours == agreed:
            return theirs
        if part == MESSAGE and ours and theirs:
            paragraphs = [
                each for text in (theirs, ours) for each in decode(text, str, "a message").split("\n\n")
            ]
            return encode("\n\n".join(dict.fromkeys(paragraphs))[:MAX_MESSAGE])
        return ours

    def _free_name(self) -> str:
        name = self._about.name
        check_name(name)
        machine = re.sub(r"[^\w+-]+", "-", self._about.machine)[:20] or "remote"
        stem, dot, rest = name.partition(".")
        if stem.lower() != WORKTREE and not self.store.traces.find(name):
            return name
        name = f"{stem}-{machine}{dot}{rest}"[:74] if stem.lower() == WORKTREE else f"{name[:53]}-{machine}"
        names = (name if number == 1 else f"{name}-{number}" for number in count(1))
        return next(name for name in names if not self.store.traces.find(name))

    def _create(self) -> int:
        self.name = self._free_name()
        kind = REMOTE_WORKTREE if self._about.kind == WORKTREE else self._about.kind
        return replication.add_trace(self.store, self.uid, self.name, kind, self._about.created)

    def _insert(self, trace: int) -> dict[str, Checkpoint]:
        store = self.store
        rows: dict[str, Checkpoint] = {}
        step = store.checkpoints.get(self.trace.head).step if self.trace else None
        for id, place in self.new.items():
            if facts.find_checkpoint(store, id):
                raise Invalid(f"checkpoint {id[:10]} belongs to another trace")
            if place.step is not None and step not in (None, place.step - 1):
                raise Invalid(f"checkpoint {id[:10]} does not follow the one before it")
            step = step if place.step is None else place.step
            parent = rows.get(place.parent or "") or facts.find_checkpoint(store, place.parent)
            base = rows.get(place.base or "") or facts.find_checkpoint(store, place.base)
            base_number = self._base_number(trace, place, base)
            rows[id] = store.checkpoints.add(
                *(trace, place.step, parent, base_number, self.trees[id], place.cause),
                when=place.time,
                attached=self.git_states.get(id),
                paths=self._paths[id],
                id=id,
            )
        replication.mark_received(store, rows.values())
        return rows

    def _base_number(self, trace: int, place: Place, base: Checkpoint | None) -> int | None:
        if base and base.trace == trace:
            return base.n
        return self.trace.base if place.base and self.trace else None  # its own was pruned here

    def _amend(self, checkpoint: Checkpoint, part: str, key: str) -> None:
        store = self.store
        value = self._taken[key]
        if part == MESSAGE:
            store.checkpoints.set_message(checkpoint, "" if value is None else self._read(key, str))
        elif part.startswith(ANNOTATION):
            text = "" if value is None else self._read(key, str)
            store.checkpoints.annotate(checkpoint, {part.removeprefix(ANNOTATION): text})
        elif part == PROCESS and value is not None:
            store.checkpoints.set_process(checkpoint, Process(*astuple(self._read(key, facts.Writer))))
        elif part == ORIGIN and value is not None:
            store.checkpoints.add_origin(checkpoint, facts.read_origin(value))
        elif part == OPERATION and value is not None and checkpoint.id in self.new:
            store.operations.add(checkpoint, facts.read_operation(value))
        elif part == SPLIT and value is not None and checkpoint.id in self.new:
            store.operations.add_split(checkpoint, facts.read_split(value))
        elif part == GIT and self.git_states.get(checkpoint.id, EMPTY) not in (EMPTY, checkpoint.attached):
            git_folders.set_attached(store, checkpoint, self.git_states[checkpoint.id])
        elif part == TREE and checkpoint.tree != self.trees[checkpoint.id]:
            replication.set_tree(store, checkpoint, self.trees[checkpoint.id])
        elif part == "" and checkpoint.id not in self.new:
            place = self._read(key, Place)
            base = self._base_number(checkpoint.trace, place, facts.find_checkpoint(store, place.base))
            replication.set_base(store, checkpoint, base)

    def _convert_format_1(self, new: list[Checkpoint]) -> None:
        """An older overtrace sent its operations and origins as annotations."""
        keys = {each: CHECKPOINT + each.id for each in new}
        bare = [
            each
            for each, key in keys.items()
            if self._taken.keys().isdisjoint((key + ORIGIN, key + OPERATION))
        ]
        checkpoints = self.store.checkpoints
        # Read again, now that they have their messages.
        Converter(checkpoints).convert(checkpoints.get(each.n) for each in bare)

    def _hold(self, trace: int, holder: str, is_held: bool) -> None:
        if not holder or not holder.isprintable():
            raise Invalid("the name of a holder is not one line of text")
        traces = self.store.traces
        (traces.hold if is_held else traces.release)(traces.get(trace), holder)

    def _own(self, id: str, trace: int | None = None) -> Checkpoint:
        found = facts.find_checkpoint(self.store, id)
        if found is None or found.trace != (trace or (self.trace and self.trace.n)):
            raise Invalid(f"the trace names checkpoint {id[:10]}, which it does not have")
        return found

    def _set_line(self, trace: int) -> None:
        store = self.store
        head = self._own(self._line.head, trace)
        last = replication.last_step(store, trace)
        if head.step is None or head.step != last:
            raise Invalid("the trace's head is not its newest checkpoint")
        was_pruned = self.trace and not facts.find_checkpoint(store, self._line.base)
        base = self.trace.base if self.trace and was_pruned else self._own(self._line.base, trace).n
        replication.set_line(store, trace, base, head.n)


def _in_order(places: dict[str, Place]) -> dict[str, Place]:
    """By step, with each base that is off the line just before the first checkpoint that needs it."""
    keys = {id: (place.step, 1, 0) for id, place in places.items() if place.step is not None}
    first_use = {places[id].base: keys[id][0] for id in sorted(keys, key=keys.__getitem__, reverse=True)}
    step = 1 << 63
    for id in sorted(places.keys() - keys.keys(), key=lambda id: places[id].time, reverse=True):
        step = min(step, first_use.get(id, step))
        keys[id] = step, 0, places[id].time
    return {id: places[id] for id in sorted(keys, key=keys.__getitem__)}

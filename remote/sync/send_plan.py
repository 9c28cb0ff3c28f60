"""Work out what the remote lacks of one trace, and whether it may leave."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator

from msgspec.msgpack import decode

from overtrace.remote.format import facts
from overtrace.remote.format.facts import (
    ABOUT,
    ANNOTATION,
    CHECKPOINT,
    GIT,
    HOLD,
    LINE,
    MESSAGE,
    PROCESS,
    STATE,
    TREE,
    Stamp,
)
from overtrace.remote.format.records import Facts
from overtrace.store import replication
from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.trees import EMPTY, Entry, join
from overtrace.store.store import Store
from overtrace.store.traces import REMOTE_WORKTREE, WORKTREE, Trace
from overtrace.worktree.git.trace_state import file_of

from .mirror import Mirror
from .report import GIT_PLACE, Finding
from .secret_check import SecretCheck, Suspect
from .validate_trees import check_entry

# Past this many, the list would help nobody.
_MOST_FINDINGS = 50


class Outgoing:
    def __init__(
        self, store: Store, mirror: Mirror, trace: Trace, stamp: Stamp, stays_home: bool = False
    ) -> None:
        """`stamp` must be no newer than `trace`.

        Of a trace that `stays_home`, only corrections to what the remote has are sent, as after `redact`.
        """
        self.store = store
        self.mirror = mirror
        self.trace = trace
        self.stamp = stamp
        self.stays_home = stays_home
        self.scope = facts.TRACE + trace.uid
        sent = facts.sent_stamp(mirror, trace.uid)
        is_new = mirror.fact(self.scope, ABOUT).agreed is None
        # Not the checkpoints that have come since the trace was read, which its line does not reach.
        last = max(trace.head, trace.base, stamp.newest)
        if sent is None or is_new or sent.first_step != stamp.first_step:
            checkpoints = replication.changed_since(store, trace, last, 0, 0)
            known = mirror.facts(self.scope)
        else:
            last = min(last, sent.newest) if stays_home else last
            checkpoints = replication.changed_since(store, trace, last, sent.newest, sent.amended)
            known = {}
            for prefix in (STATE, LINE, HOLD, *(CHECKPOINT + each.id for each in checkpoints)):
                known |= mirror.facts(self.scope, prefix)
        self._agreed = {key: fact.agreed for key, fact in known.items() if fact.agreed and key != ABOUT}
        self._rows = {each.id: each for each in checkpoints}
        local = facts.trace_facts(store, trace) | facts.checkpoint_facts(store, checkpoints)
        self.facts: Facts = {
            key: local.get(key)
            for key in (*local, *(self._agreed.keys() - local.keys()))
            if local.get(key) != self._agreed.get(key) and (is_new or self._is_ours_to_say(key))
        }
        if stays_home:
            self.facts = {key: value for key, value in self.facts.items() if self._is_correction(key)}
        elif is_new:
            self.facts[ABOUT] = facts.about(trace)
        self.checkpoints = [each for each in checkpoints if self.facts.get(CHECKPOINT + each.id + TREE)]
        self._git_states = [each for each in checkpoints if self.facts.get(CHECKPOINT + each.id + GIT)]
        # What the remote lacks. A folder follows its content, so whoever has the one has the other.
        self.contents: dict[bytes, None] = {}
        self.folders: dict[bytes, None] = {}
        self.findings: list[Finding] = []

    @property
    def new_checkpoints(self) -> int:
        return sum(CHECKPOINT + each.id not in self._agreed for each in self.checkpoints)

    @property
    def rewritten(self) -> list[tuple[bytes, bytes]]:
        """The tree that the remote has and the one that replaces it, for each redacted checkpoint."""
        olds = ((self._agreed.get(CHECKPOINT + each.id + TREE), each) for each in self.checkpoints)
        return [(decode(old), each.tree) for old, each in olds if old]

    @property
    def takes_back(self) -> bool:
        """Whether something that the remote holds is to go for good."""
        return any(key.endswith((TREE, GIT, PROCESS)) and key in self._agreed for key in self.facts)

    def plan(self, secrets: SecretCheck, planned: Collection[bytes]) -> None:
        """List the objects to send, beyond those `planned` for other traces. Use it inside `Store.pinned`."""
        self._secrets, self._planned = secrets, planned
        self._withdrawn = self.mirror.facts(facts.WITHDRAWN)
        for checkpoint, place, text in self._texts():
            self._note(secrets.check_text(text.encode()), checkpoint, None, place)
        before = EMPTY
        for checkpoint in self.checkpoints:
            if len(self.findings) >= _MOST_FINDINGS:
                return
            if before == EMPTY and checkpoint.parent:
                parent = self.store.checkpoints.get(checkpoint.parent).tree
                before = EMPTY if self._is_wanted(parent) else parent
            self._walk(checkpoint, checkpoint.tree, before, self._add_file)
            before = checkpoint.tree
        before = EMPTY
        for checkpoint in self._git_states:
            if len(self.findings) < _MOST_FINDINGS and checkpoint.attached:
                self._walk(checkpoint, checkpoint.attached, before, self._add_git_object)
                before = checkpoint.attached

    def _texts(self) -> Iterator[tuple[Checkpoint | None, str, str]]:
        """Every piece of text among the facts, once, with where it is."""
        seen = set()
        for key, value in self.facts.items():
            id, part = facts.split_key(key) or ("", "")
            if value is None or (part, value) in seen:
                continue
            if part:
                seen.add((part, value))
            if key.startswith(HOLD):
                yield None, "hold", key
            elif key == ABOUT:
                yield None, "name", self.trace.name
            elif part == MESSAGE:
                yield self._rows[id], "message", decode(value)
            elif part == PROCESS:
                yield self._rows[id], "command line", " ".join(decode(value)[1:])
            elif part.startswith(ANNOTATION):
                name = part.removeprefix(ANNOTATION)
                yield self._rows[id], f"annotation {name}", f"{name}={decode(value)}"

    def _is_ours_to_say(self, key: str) -> bool:
        """A worktree's own machine alone says which of its checkpoints remain. Other lines only grow."""
        if self.trace.kind == WORKTREE:
            return True
        if split := facts.split_key(key):
            return split[0] in self._rows and (bool(split[1]) or key not in self._agreed)
        return key.startswith(HOLD) or (key in (STATE, LINE) and self.trace.kind != REMOTE_WORKTREE)

    def _is_correction(self, key: str) -> bool:
        id, part = facts.split_key(key) or ("", "")
        return bool(part) and id in self._rows and key in self._agreed

    def _is_wanted(self, id: bytes) -> bool:
        is_listed = id in self.contents or id in self.folders or id in self._planned
        return not is_listed and self.mirror.size(id) is None

    def _walk(
        self,
        checkpoint: Checkpoint,
        tree: bytes,
        before: bytes,
        add: Callable[[Checkpoint, bytes, Entry, str], None],
    ) -> None:
        """`before` is a tree that the remote has or is about to get."""
        if tree == EMPTY or not self._is_wanted(tree):
            return
        commit = self._commit(checkpoint)
        stack = [(tree, self._new_entries(checkpoint, b"", tree, before))]
        while stack:
            for path, entry, old in stack[-1][1]:
                if not entry.is_folder:
                    add(checkpoint, path, entry, commit)
                elif entry.id != EMPTY and self._is_wanted(entry.id):
                    inner = old.id if old and old.is_folder else EMPTY
                    stack.append((entry.id, self._new_entries(checkpoint, path, entry.id, inner)))
                    break
            else:
                self.folders[stack.pop()[0]] = None

    def _new_entries(
        self, checkpoint: Checkpoint, folder: bytes, tree: bytes, before: bytes
    ) -> Iterator[tuple[bytes, Entry, Entry | None]]:
        changed = self.store.trees.differences(before, tree)
        for name, _, entry in changed:
            if entry:
                check_entry(name, entry)  # no other machine would take it
        if names := [name for name, old, _ in changed if old is None]:
            found = self._secrets.check_text(b"\n".join(names))
            self._note(found, checkpoint, folder or b".", "name of a file")
        return ((join(folder, name), new, old) for name, old, new in changed if new)

    def _add_git_object(self, checkpoint: Checkpoint, stored_path: bytes, entry: Entry, commit: str) -> None:
        """A blob is checked as a version of its file, which is also how `redact` finds it."""
        self._add_file(checkpoint, file_of(stored_path) or b"", entry, commit)

    def _add_file(self, checkpoint: Checkpoint, path: bytes, entry: Entry, commit: str) -> None:
        """Without a path it is a commit, a tag, a git tree or the list of refs."""
        if not entry.size or not self._is_wanted(entry.id):
            return
        if entry.id.hex() in self._withdrawn and (found := self._secrets.check_withdrawn(entry, commit)):
            self._note(found, checkpoint, path, "file")
            return
        chunks = self.store.files.chunk_ids(entry)
        is_whole = len(chunks) == 1
        new = [0] if is_whole else [at for at, id in enumerate(chunks) if self._is_wanted(id)]
        found = self._secrets.check_file(path, entry, new, commit) or self._secrets.check_name(path, commit)
        self._note(found, checkpoint, path, "file" if path else GIT_PLACE)
        self.contents.update((chunks[at], None) for at in new)
        if not is_whole:
            self.folders[entry.id] = None

    def _commit(self, checkpoint: Checkpoint) -> str:
        """The git commit that the checkpoint's files are closest to."""
        checkpoints = self.store.checkpoints
        candidates = filter(None, (checkpoint, checkpoints.find(checkpoint.base)))
        return next(filter(None, (checkpoints.origin(each).commit for each in candidates)), "HEAD")

    def _note(
        self, found: Suspect | None, checkpoint: Checkpoint | None, path: bytes | None, place: str
    ) -> None:
        shown = os.fsdecode(path) if path else None
        if found and not any((found.id, shown) == (each["id"], each["path"]) for each in self.findings):
            self.findings.append(
                Finding(
                    id=found.id,
                    trace=self.trace.name,
                    checkpoint=checkpoint.id if checkpoint else None,
                    path=shown,
                    place=place,
                    kind=found.kind,
                )
            )

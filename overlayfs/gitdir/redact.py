"""Take files out of one checkout's own commits, stashes and index, and their bytes out of its folders."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from overtrace.system.nofollow import locked, opened, parent_of
from overtrace.worktree.git import lfs
from overtrace.worktree.git.command import Git
from overtrace.worktree.git.objects import header_ids

from .apply import end_operations, set_stashes
from .capture import stashes
from .checkout import LIST_REFS, Checkout, parse_refs
from .exchange import exchange_locked

# Each can name a commit of before, or hold a copy of a file or of a message.
_LEFTOVERS = ("ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "SQUASH_MSG", "rr-cache")
_SIGNATURE = re.compile(rb"(?m)^(?:gpgsig|gpgsig-sha256|mergetag) .*\n(?: .*\n)*")


def redact(checkout: Checkout, paths: Collection[bytes], clean: Callable[[str], str]) -> None:
    """No git may be running in the trace. `clean` is applied to messages. It can be repeated."""
    inside = checkout.pathspecs(paths)
    if not inside or not checkout.is_readable():
        return
    with locked(checkout.folder), tempfile.TemporaryDirectory(dir=checkout.folder) as scratch:
        exchange_locked(checkout)
        git = checkout.plumbing
        rewriter = _Rewriter(git.with_environ(GIT_INDEX_FILE=Path(scratch, "index")), inside, clean)
        saved = stashes(checkout)
        refs = parse_refs(git.run(*LIST_REFS))[0]
        refs.pop("refs/stash", None)
        if not checkout.head().startswith("refs/"):
            refs["HEAD"] = checkout.head()
        users = checkout.start().known_commits
        rewriter.rewrite({*refs.values(), *(commit for commit, _ in saved)} - users, users)
        new = rewriter.new
        checkout.update_refs([f"update {name} {new[id]}" for name, id in refs.items() if id in new])
        head = git.resolve()
        rewriter.replace(git, rewriter.entries(head) if head else b"")
        if new:
            end_operations(checkout)
        exchange_locked(checkout)
        with checkout.sides() as sides:
            _wipe(checkout, sides, [[new.get(commit, commit), clean(text)] for commit, text in saved])


class _Rewriter:
    def __init__(self, git: Git, paths: list[bytes], clean: Callable[[str], str]) -> None:
        self.git = git
        self.paths = paths
        self.clean = clean
        # Each commit and tag that has changed, by its old id.
        self.new: dict[str, str] = {}

    def rewrite(self, tips: set[str], users: set[str]) -> None:
        commits = [line.decode() for line in self.git.rev_list(tips, users, "--reverse", "--topo-order")]
        for each in self.git.objects([*commits, *tips.difference(commits)]):
            if each.kind == "tag" or each.id in commits:
                old = b"".join(each.chunks)
                if (text := self._rewritten(each.id, each.kind, old)) != old:
                    header, _, message = text.partition(b"\n\n")
                    text = _SIGNATURE.sub(b"", header + b"\n") + b"\n" + message
                    self.new[each.id] = self.git.text(
                        "hash-object", "-w", "-t", each.kind, "--stdin", stdin=text
                    )

    def _rewritten(self, id: str, kind: str, old: bytes) -> bytes:
        header, blank, message = old.partition(b"\n\n")
        header = re.sub(
            rb"(?m)^(parent |object )(\w+)$",
            lambda found: found[1] + self.new.get(found[2].decode(), found[2].decode()).encode(),
            header,
        )
        if kind == "commit":
            # The files stay as the user's commits have them, which is how a parent has them.
            allowed = [self.entries(parent) for parent in header_ids(header, b"parent")] or [b""]
            if self.entries(id) not in allowed:
                self.git.run("read-tree", id)
                self.replace(self.git, allowed[0])
                tree = self.git.run("write-tree", "--missing-ok").strip()
                header = b"tree " + tree + header[header.index(b"\n") :]
        return header + blank + os.fsencode(self.clean(os.fsdecode(message)))

    def entries(self, commit: str) -> bytes:
        return self.git.run("ls-tree", "-r", "-z", "--full-tree", commit, "--", *self.paths)

    def replace(self, git: Git, entries: bytes) -> None:
        """In that git's index."""
        present = git.run("ls-files", "-z", "--", *self.paths)
        git.run("update-index", "-z", "--force-remove", "--stdin", stdin=present)
        git.run("update-index", "-z", "--index-info", stdin=entries)
        git.run("update-index", "--clear-resolve-undo")


def _wipe(checkout: Checkout, sides: list[int], saved_stashes: list[list[str]]) -> None:
    git = checkout.plumbing
    # The stashes are set before their log could go, so that a kill loses none.
    set_stashes(checkout, saved_stashes)
    exchange_locked(checkout)
    for side in sides:
        for name in (*_LEFTOVERS, "logs/HEAD", *_logs_of_refs(checkout)):
            _remove(side, name)
    for id in _unused_lfs_objects(checkout):
        for side in sides:
            _remove(side, f"lfs/objects/{id[:2]}/{id[2:4]}/{id}")
    git.run("repack", "-a", "-d", "-l", "-q", "-n", "--no-write-bitmap-index")
    git.run("prune", "--expire=now")
    for inside in sides[1:]:
        with opened("objects", inside) as objects:
            names = set(os.listdir(objects)) - {"info"}
        for name in names:
            _remove(inside, f"objects/{name}")
        exchange_locked(checkout, all_objects=True)


def _logs_of_refs(checkout: Checkout) -> list[str]:
    return [f"logs/refs/{each.name}" for each in checkout.outside.glob("logs/refs/*") if each.name != "stash"]


def _unused_lfs_objects(checkout: Checkout) -> set[str]:
    """Those that the trace has stored, and that no commit, stash or index entry points to."""
    stored = {file.name for file in checkout.outside.glob("lfs/objects/*/*/*")}
    if stored:
        small = ("--objects", "--no-object-names", f"--filter=blob:limit={lfs.MAX_POINTER}")
        used = checkout.plumbing.run(
            "rev-list", *small, "--all", "--reflog", "--indexed-objects", "--missing=allow-any"
        )
        blobs = (each for each in checkout.plumbing.objects(used.decode().split()) if each.kind == "blob")
        stored -= {lfs.pointed_to(b"".join(each.chunks)) for each in blobs if each.size < lfs.MAX_POINTER}
    return stored


def _remove(side: int, path: str) -> None:
    """It follows no symlink, which a sandbox may have left."""
    with (
        suppress(FileNotFoundError, NotADirectoryError),
        parent_of(side, path, create=False) as (parent, name),
    ):
        try:
            os.unlink(name, dir_fd=parent)
        except IsADirectoryError:
            shutil.rmtree(name, dir_fd=parent)

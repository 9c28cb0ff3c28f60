"""Submodules that were first cloned in the trace.

Git puts such a clone under `modules` in the parent's git folder, in the sandbox's or in the trusted one. Each
becomes a `Checkout` whose two folders are at that place, and is then exchanged and recorded like any other.
"""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from overtrace.store.content.trees import EMPTY, join
from overtrace.store.errors import OvertraceError
from overtrace.store.store import Store
from overtrace.system import log
from overtrace.system.log import ignoring
from overtrace.system.nofollow import locked, parent_of
from overtrace.worktree.git.command import Git
from overtrace.worktree.git.objects import hash_name
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.git.trace_state import OBJECTS, Stored, stored_objects

from .checkout import MODULE_FILE, Checkout, Start
from .exchange import exchange_locked, has_file, pair_module, unset_worktree
from .settings import GUARD_FILE, LIST_SETTINGS, parse_settings, render, repository_config
from .start import building

# A name becomes a path under `modules`, and `.gitmodules` is the trace's to write.
_FIT_NAME = re.compile(r"\w[\w.@+ -]*(?:/\w[\w.@+ -]*)*")
# Neither an option nor a helper program.
_FIT_URL = re.compile(r"(?!-|.*::).+")
_LARGEST_LIST = 1 << 20


class Module(NamedTuple):
    """An entry of `.gitmodules`."""

    name: str
    path: str
    url: str

    def is_inside_another(self, git_dir: Path) -> bool:
        return any((git_dir / "modules" / each / "HEAD").exists() for each in Path(self.name).parents)

    def origin(self, parent: Git, root: Path) -> str:
        """Its URL in full, or nothing if git should not be given that."""
        url = parent.ask("config", f"submodule.{self.name}.url") or self.url
        if url.startswith(("./", "../")):
            top = (parent.ask("config", "remote.origin.url") or str(root)).rstrip("/")
            while url.startswith(("./", "../")):
                step, _, url = url.partition("/")
                top = re.sub(r"/[^/:]*\Z|(?<=:)[^/:]*\Z", "", top, count=1) if step == ".." else top
            url = top + url if top.endswith(":") else f"{top}/{url}"
        return url if _FIT_URL.fullmatch(url) else ""


def listed_in(git: Git, gitmodules: bytes) -> list[Module]:
    try:
        listing = git.run("config", "--file", "-", "--no-includes", "-z", "--list", stdin=gitmodules)
    except OvertraceError as error:  # it is half edited, or has conflict markers
        log.debug("cannot read .gitmodules: %s", error.message)
        return []
    settings = dict(row.partition("\n")[::2] for row in os.fsdecode(listing).split("\0"))
    names = (found[1] for key in settings if (found := re.fullmatch(r"submodule\.(.+)\.path", key)))
    return [
        Module(name, settings[f"submodule.{name}.path"], settings.get(f"submodule.{name}.url", ""))
        for name in filter(_FIT_NAME.fullmatch, names)
    ]


def init(git_dir: Path, object_format: str, url: str) -> None:
    """An empty repository."""
    is_sha256 = object_format == "sha256"
    for name in ("objects", "refs"):
        (git_dir / name).mkdir(parents=True, exist_ok=True)
    settings = {"core.repositoryformatversion": str(int(is_sha256)), "core.bare": "false"}
    settings |= {"extensions.objectformat": "sha256"} if is_sha256 else {}
    if url:
        settings |= {"remote.origin.url": url, "remote.origin.fetch": "+refs/heads/*:refs/remotes/origin/*"}
    (git_dir / "config").write_bytes(render(settings.items()))
    (git_dir / "HEAD").write_text("ref: refs/heads/overtrace-unborn\n")


def adopt(
    store: Store,
    worktree: Worktree,
    checkouts: dict[str, Checkout],
    tree: bytes,
    wanted: Mapping[str, Stored],
) -> None:
    """Bring `checkouts`, by path, up to date with the clones that have come and gone.

    `tree` has the trace's files. `wanted` has the states that are about to be applied.
    """
    for path, checkout in list(checkouts.items()):
        if checkout.module and _was_deleted(checkout):
            _delete(checkouts.pop(path))
        elif checkout.module:
            with locked(checkout.folder):
                unset_worktree(checkout)
    waiting = list(checkouts.items())
    for top, parent in waiting:
        for module in _candidates(store, parent, tree, top, bool(wanted.keys() - checkouts.keys())):
            path = os.path.join(top, module.path)
            files = store.trees.find(tree, os.fsencode(path))
            if path in checkouts or not files or not files.is_folder or files.id == EMPTY:
                continue
            # One that the worktree has gets an ordinary private folder, at the next mount or pull.
            can_rebuild = path in wanted and _is_whole(store, wanted[path])
            can_rebuild = can_rebuild and not Worktree.at(worktree.root / path).git_dir
            if new := _adopt(parent, module, path, worktree.root / top, can_rebuild):
                for moved in [at for at, each in checkouts.items() if each.module == new.module]:
                    shutil.rmtree(checkouts.pop(moved).folder)
                checkouts[path] = new
                waiting.append((path, new))


def _candidates(store: Store, parent: Checkout, tree: bytes, top: str, may_rebuild: bool) -> list[Module]:
    file = store.trees.find(tree, join(os.fsencode(top), b".gitmodules"))
    if not file or file.is_folder or file.size > _LARGEST_LIST:
        return []
    with parent.sides() as sides:
        has_clones = any(has_file(side, "modules") for side in sides)
    return listed_in(parent.plumbing, store.files.read(file)) if has_clones or may_rebuild else []


def _is_whole(store: Store, stored: Stored) -> bool:
    """Whether a repository can be made of it alone."""
    ids = (each.id for each in stored_objects(store, stored.tree, OBJECTS))
    return not stored.state.needs and stored.state.commit in ids


def _adopt(parent: Checkout, module: Module, path: str, root: Path, can_rebuild: bool) -> Checkout | None:
    inner = f"modules/{module.name}"
    with parent.sides() as sides:
        # Git writes the index once the clone is complete.
        is_cloned = any(has_file(side, f"{inner}/index") for side in sides)
        if any(has_file(side, f"{inner}/reftable") for side in sides):  # only refs in files are exchanged
            return None
    outside = parent.outside / inner
    holds_others = not (outside / "HEAD").exists() and any(outside.glob("**/HEAD"))
    if not (is_cloned or can_rebuild) or holds_others or module.is_inside_another(parent.outside):
        return None
    git, final = parent.plumbing, Checkout.at(parent.folder.parents[1], os.fsencode(path))
    if not (outside / "HEAD").exists():
        init(outside, hash_name(git.empty_tree()), module.origin(git, root))
    with building(final) as new:
        if new:
            (new.folder / MODULE_FILE).write_text(f"{parent.module or parent.folder.name}/{inner}")
            _configure(new)
            pair_module(new)
            exchange_locked(new)
            unset_worktree(new)
            new.set_start(_start(new, path))
    return final


def _configure(checkout: Checkout) -> None:
    git = checkout.plumbing
    settings = parse_settings(git.run(*LIST_SETTINGS))
    config = repository_config(settings, "", sandboxed=True, is_root=False)
    (checkout.folder / "sandbox.config").write_bytes(config)
    # Its hooks are skipped outside the sandbox whenever those of the repository around it are.
    git.run("config", "--replace-all", "include.path", "../" * checkout.module.count("/") + GUARD_FILE)


def _start(checkout: Checkout, path: str) -> Start:
    """What its remote has is not the trace's work."""
    git, refs, head = checkout.plumbing, checkout.refs(), checkout.head()
    remote = {id for name, id in refs.items() if name.startswith("refs/remotes/")}
    # A shallow clone may hold a commit that was fetched by its id, and that no remote ref reaches.
    with suppress(FileNotFoundError):
        remote |= set((checkout.outside / "shallow").read_text().split())
    # A tag can be off every branch. A clone packs those it brings, and no branch is packed until a `git gc`.
    with suppress(FileNotFoundError):
        if b" refs/heads/" not in (packed := (checkout.outside / "packed-refs").read_bytes()):
            remote |= {id for name, id in refs.items() if os.fsencode(f"{id} {name}\n") in packed}

    unpushed = git.rev_list([*refs.values(), "HEAD"], remote, "--objects", "--no-object-names")
    own = set(map(bytes.decode, unpushed))
    if refs.get(head, head) in own:
        below = [line[1:] for line in git.rev_list(["HEAD"], remote, "--boundary") if line.startswith(b"-")]
        head = below[0].decode() if below else "refs/heads/overtrace-unborn"
    refs = {name: id for name, id in refs.items() if id not in own}
    # It borrows no objects, so its pool is a folder that does not exist.
    return Start(path, str(checkout.outside / "no-pool"), head, refs, time.time_ns())


def _was_deleted(checkout: Checkout) -> bool:
    """As the last step of removing a submodule. A sandbox that empties its whole git folder gets it back."""
    top, _, inner = checkout.module.partition("/")
    with Checkout(checkout.folder.with_name(top)).sides() as sides:
        used = sides if (checkout.folder / "exchanged.json").exists() else sides[:1]
        return any(has_file(side, "config") and not has_file(side, inner) for side in used)


def _delete(checkout: Checkout) -> None:
    top, _, inner = checkout.module.partition("/")
    with locked(checkout.folder), Checkout(checkout.folder.with_name(top)).sides() as sides:
        for side in sides:
            with ignoring(OSError), parent_of(side, inner, create=False) as (above, name):
                shutil.rmtree(name, dir_fd=above)
        shutil.rmtree(checkout.folder)

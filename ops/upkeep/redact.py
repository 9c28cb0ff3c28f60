"""Remove a leaked file from everything that the store holds."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from typing import TypedDict

from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.ops.git.folders import redact_git
from overtrace.ops.run.residents import without_spare
from overtrace.overlayfs.layer.redaction import LayerRedaction
from overtrace.overlayfs.mount import client
from overtrace.store.content.trees import join
from overtrace.store.errors import Damaged, NotFound, OvertraceError, Usage
from overtrace.store.gc.redaction import Found, History, find, rewrite_runs, rewrite_text
from overtrace.store.gc.sweep import sweep, without_writers
from overtrace.store.runs import Runs
from overtrace.store.sqlite.database import Database
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.story.db.redaction import forget_paths
from overtrace.system.durable import replace_file
from overtrace.system.log import ignoring
from overtrace.worktree.git.index_state import STAGE_FOLDERS
from overtrace.worktree.git.trace_state import stored_paths
from overtrace.worktree.secrets.patterns import is_secret_name
from overtrace.worktree.secrets.scrubber import Scrubber

from .gc import other_roots

_LARGEST_SETTINGS = 64 << 10


class RedactData(TypedDict):
    dry_run: bool
    # What went: the files that were named, and their other names and copies.
    paths: list[str]
    checkpoints: int
    traces: list[str]
    # Files that stay, although they once held the same bytes.
    related: list[str]
    # Whether the repository's git has one of the files, and the traces whose own commits or index had one.
    in_repository: bool
    in_git_of: list[str]


def redact(repo: Repo, paths: Sequence[str], dry_run: bool = False) -> RedactData:
    """Remove files or folders from every checkpoint and layer, and wipe their bytes from the store.

    It cannot be undone. The worktree and its git are left as they are, and a trace's own commits are
    rewritten. A mount that shows one of the files is taken down and put up again, so it must not be in use.
    """
    store = repo.store
    wanted = repo.paths(paths)
    if not wanted or b"" in wanted:
        raise Usage(
            "name the files or folders to remove", "for example: overtrace redact -- config/keys.json"
        )
    # With this lock no sweep runs, so new trees are safe before anything refers to them.
    with without_spare(repo.home), store.lock("prune"), ExitStack() as remount:
        for trace in store.traces.with_layers():
            live.flush(repo, trace)
        # What git tracks belongs to the project, even if a leaked file began as a copy of it.
        found = find(store, wanted, set(repo.worktree.git("ls-files", "-z").split(b"\0")))
        doomed = {*wanted, *found.followed}
        history = History(store, doomed, _attached_paths(doomed))
        history.prepare()
        layers = _affected_layers(store, doomed, history)
        removed = found.files.union(found.followed, *(layer.written for layer in layers))
        removed = removed or (set(wanted) if history.checkpoints else removed)  # only commits hold it
        names = {trace.n: trace.name for trace in store.traces.all()}
        result = RedactData(
            dry_run=dry_run,
            paths=_sorted(removed),
            checkpoints=history.checkpoints,
            traces=sorted(names[n] for n in history.traces.union(layer.trace.n for layer in layers)),
            related=_sorted(found.related),
            in_repository=_is_in_repository(repo, doomed),
            in_git_of=_in_private_git(store, doomed),
        )
        is_known = removed or result["in_git_of"] or wanted[0] in store.redactions()
        if dry_run:
            store.objects.drop_pending()
        else:
            secrets = _secrets_of(store, found, layers)
            if is_known:
                affected = {*result["traces"], *result["in_git_of"]}
                traces = [trace for trace in store.traces.all() if trace.name in affected]
                _unmount(repo, traces, remount)
                _commit(store, doomed, history, secrets)
                for trace in traces:
                    redact_git(repo, trace, doomed, secrets.without_secrets)
            # Also when nothing refers to the file: a deleted one can linger in free pages.
            _forget_runs(repo, result["traces"], secrets)
            _wipe(store, doomed, secrets)
    if not is_known:
        raise NotFound(
            f"no checkpoint or trace holds {', '.join(_sorted(wanted))}",
            "`overtrace log --all` lists the paths that have changed",
        )
    return result


def _affected_layers(store: Store, paths: Collection[bytes], history: History) -> list[LayerRedaction]:
    layers = (LayerRedaction(store, trace, paths) for trace in store.traces.with_layers())
    return [layer for layer in layers if layer.is_needed or layer.trace.n in history.traces]


def _unmount(repo: Repo, traces: Iterable[Trace], remount: ExitStack) -> None:
    """A daemon has the old trees in memory, and the kernel has the file's pages."""
    for trace in traces:
        if daemon := client.tell_daemon(repo.store, trace, "describe"):
            from overtrace.ops.run.mount import mount, unmount

            unmount(repo, trace.name)
            remount.callback(mount, repo, trace.name, daemon["path"], daemon["allow_other"])


def _commit(store: Store, paths: Collection[bytes], history: History, secrets: Scrubber) -> None:
    with ExitStack() as held, without_writers(store):
        history.prepare()
        for layer in (layers := _affected_layers(store, paths, history)):
            held.enter_context(client.layer_lock(store, layer.trace, wait=1))
        with store.db.transaction(durable=True):
            history.commit()
            rewrite_text(store, secrets.without_secrets)
            for layer in layers:
                layer.commit()
            store.add_redactions(paths)


def _secrets_of(store: Store, found: Found, layers: Iterable[LayerRedaction]) -> Scrubber:
    """The values in the leaked files, which prompts and messages may repeat.

    They are remembered, so that they stay out of later text too, and an interrupted redaction can go on.
    """
    scrubber = Scrubber(store_folder=store.folder)
    for layer in layers:
        scrubber.learn_trace(store, layer.trace.n)
    for path, id in found.versions:
        if 0 < (store.objects.size(id) or 0) <= _LARGEST_SETTINGS:
            ending = os.path.splitext(path)[1]
            # Under this name every value counts. In code, only those that are named like secrets do.
            name = b"secrets" + ending if is_secret_name(b"secrets" + ending) else path
            with ignoring(Damaged):  # redacting a file is also how one gets rid of its damage
                scrubber.learn_content(name, store.objects.get(id))
    return scrubber


def _forget_runs(repo: Repo, traces: Collection[str], secrets: Scrubber) -> None:
    """What the runs of these traces printed may show the file. Any run may have repeated a value."""
    store = repo.store
    for trace in store.traces.all():
        for file in store.trace_folder(trace).glob("output/*.txt"):
            if trace.name in traces:
                file.unlink(missing_ok=True)
            elif secrets.holds_secret(text := file.read_bytes()):
                replace_file(file, secrets.without_secrets(text.decode()).encode())
    with Runs(repo.home) as runs:
        rewrite_runs(runs, store, secrets.without_secrets)
        _rebuild(runs.db)


def _wipe(store: Store, paths: Collection[bytes], secrets: Scrubber) -> None:
    forget_paths(store.folder, paths, secrets.without_secrets)
    for cache in store.folder.glob("summaries-*.cache"):  # they name changed files
        cache.unlink(missing_ok=True)
    sweep(store, other_roots)
    _rebuild(store.db)


def _rebuild(db: Database) -> None:
    if not db.rebuild():
        raise OvertraceError(
            f"another process keeps reading {db.path}, so its log may still hold the bytes",
            "end that process, and run the same command again",
        )


def _is_in_repository(repo: Repo, paths: Collection[bytes]) -> bool:
    literal = [b":(literal)" + path for path in paths]
    queries = (("ls-files",), ("rev-list", "--all", "--reflog", "-1"))
    return any(repo.worktree.git(*query, "--", *literal) for query in queries)


def _in_private_git(store: Store, paths: Collection[bytes]) -> list[str]:
    traces = [trace for trace in store.traces.all() if (store.trace_folder(trace) / "git").exists()]
    if not traces:
        return []
    from overtrace.overlayfs.gitdir.work import has_added

    return [trace.name for trace in traces if has_added(store.trace_folder(trace), paths)]


def _sorted(paths: Iterable[bytes]) -> list[str]:
    return sorted(map(os.fsdecode, paths))


def _attached_paths(paths: Collection[bytes]) -> list[bytes]:
    """Where checkpoints keep the staged and the committed versions of these paths."""
    staged = [join(stage, path) for stage in STAGE_FOLDERS for path in paths]
    return staged + [each for path in paths for each in stored_paths(path)]

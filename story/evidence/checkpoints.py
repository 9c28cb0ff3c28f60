"""Gather evidence from a trace: its edits, test runs, messages and commits."""

from __future__ import annotations

from collections.abc import Container
from functools import partial
from itertools import takewhile

from overtrace.store.checkpoints import Checkpoint
from overtrace.store.content.trees import Entry
from overtrace.store.diff.trees import changes
from overtrace.store.errors import OvertraceError
from overtrace.store.git_folders import COMMIT, GIT
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.system.log import ignoring

from .commits import LIST_COMMITS, MOST_COMMITS, Commit, parse_commits
from .diffs import Diff, FileChange, Version, build_diff, is_prose, lines_held, path_text
from .ledger import Ledger, Removal
from .work import Finding, Work, test_finding

# How many lines of all of a trace's checkpoints together are compared. It bounds the time of a draft.
MOST_LINES_READ = 3_000_000

# These bring in what somebody else did.
_FOREIGN = ("base", "pull", "follow", "accept")


def seconds(checkpoint: Checkpoint) -> float:
    return checkpoint.time / 1e9


def read_checkpoints(store: Store, trace: Trace, work: Work) -> None:
    """Add the checkpoints after `work.since` and up to `work.until`."""
    newest_first = takewhile(lambda each: seconds(each) > work.since, store.checkpoints.line(trace.n))
    line = [each for each in newest_first if seconds(each) <= work.until]
    before: Checkpoint | None = None
    causes: dict[bytes, str] = {}
    first: Checkpoint | None = None
    lines_read, paths = 0, set[str]()
    for checkpoint in reversed(line):
        if before is None or before.n != checkpoint.parent:
            before = store.checkpoints.parent(checkpoint)
        # An undo is foreign if what it takes back was.
        cause = causes.get(before.tree, "") if before and checkpoint.cause == "undo" else checkpoint.cause
        is_own = before is not None and before.tree != checkpoint.tree and cause not in _FOREIGN
        if before and before.tree != checkpoint.tree:
            causes[checkpoint.tree] = cause
        diff: Diff = {}
        if before and is_own:
            first = first or before
            diff = diff_between(
                store, before, checkpoint, with_lines=not work.ledger.is_full and lines_read < MOST_LINES_READ
            )
            lines_read += lines_held(diff)
            paths.update(diff)
        _read_one(store, before, checkpoint, diff, work)
        before = checkpoint
    if first and before and (work.ledger.is_full or lines_read >= MOST_LINES_READ):
        # There is too much to follow edit by edit, so only the outcome is read.
        work.ledger = Ledger()
        work.ledger.record(diff_between(store, first, before, only=paths), None, is_authored=False)


def commits_inside(store: Store, trace: Trace) -> list[Commit]:
    folder = store.trace_folder(trace)
    if (folder / "git").is_dir():
        from overtrace.overlayfs.gitdir.work import list_own_commits

        with ignoring(OvertraceError):  # an agent can break its own git folder
            return parse_commits(list_own_commits(folder, *LIST_COMMITS, f"--max-count={MOST_COMMITS}"))
    return []


def as_committed(store: Store, trace: Trace, diff: Diff) -> Diff:
    """Without the files of submodules and of Git LFS, whose lines no commit of this repository shows."""
    from overtrace.worktree.git import trace_state

    checkouts = trace_state.load(store, store.traces.head(trace).attached)
    top = checkouts.get("")
    stored = trace_state.stored_objects(store, top.tree, trace_state.COMMITTED) if top else ()
    large = {path_text(each.path) for each in stored if each.kind == trace_state.LFS}
    inner = tuple(f"{path}/" for path in checkouts if path)
    return {path: change for path, change in diff.items() if path not in large and not path.startswith(inner)}


def _read_one(
    store: Store, before: Checkpoint | None, checkpoint: Checkpoint, diff: Diff, work: Work
) -> None:
    """`diff` is empty if the change is not this work's."""
    time, source = seconds(checkpoint), f"checkpoint {checkpoint.short_id}"
    labels = store.checkpoints.annotations(checkpoint)
    if before and diff:
        # A watcher is not told who writes, but it sees HEAD move, and a merge stop.
        heads = {store.checkpoints.origin(each).commit for each in (before, checkpoint)} - {""}
        has_conflict = any(line.startswith("<<<<<<< ") for each in diff.values() for line in each.added)
        process = checkpoint.process.name if checkpoint.process else ""
        by_git = process == "git" or len(heads) > 1 or has_conflict
        fate = "discarded" if checkpoint.cause == "discard" else "reverted"
        removal = None if checkpoint.cause == "git" else Removal(time, source, fate)
        work.ledger.record(diff, removal, is_authored=not by_git)
        work.last_edit = time
        work.last_code_edit = work.last_code_edit if all(map(is_prose, diff)) else time
        if "prompt" in labels:
            work.prompts.append(Finding("request", time, source, labels["prompt"], list(diff)))
    if "transcript" in labels and labels["transcript"] not in work.transcripts:
        work.transcripts.append(labels["transcript"])
    said = checkpoint.message if checkpoint.cause in ("edit", "partial") else ""
    if checkpoint.cause in (COMMIT, GIT):  # the first paragraph says what git did
        said = checkpoint.message.partition("\n\n")[2]
    if said:
        work.findings.append(Finding("statement", time, source, said, list(diff), role="summary"))
    if run := test_finding(labels, time, source):
        work.findings.append(run)


def diff_between(
    store: Store,
    before: Checkpoint,
    after: Checkpoint,
    with_lines: bool = True,
    only: Container[str] | None = None,
) -> Diff:
    def version(entry: Entry | None) -> Version | None:
        if entry is None or entry.is_folder:
            return None
        return Version(entry.size, partial(store.files.read, entry))

    found = changes(store.trees, before.tree, after.tree)
    versions = ((path_text(path), version(old), version(new)) for path, old, new in found)
    files = [(path, old, new) for path, old, new in versions if old or new]
    if not with_lines:
        return {path: FileChange([], []) for path, _, _ in files}
    return build_diff(each for each in files if only is None or each[0] in only)

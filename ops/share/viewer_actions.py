"""The viewer's buttons. Each calls its command's operation, and words the result and the way forward."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from typing import Any

from overtrace.ops.core.expect import Stale
from overtrace.ops.core.repo import Repo
from overtrace.ops.git.branch import branch
from overtrace.ops.history.fork import fork
from overtrace.ops.history.merge import MergeData
from overtrace.ops.history.pull import pull
from overtrace.ops.history.restore import restore
from overtrace.ops.history.undo import undo
from overtrace.ops.review.accept import accept, discard
from overtrace.ops.review.comments import comment, comment_done, reopen_comment
from overtrace.ops.supervise.runs import live_runs, stop_runs
from overtrace.remote.viewer import commands
from overtrace.remote.viewer.commands import Action, Command
from overtrace.remote.viewer.controls import Notice
from overtrace.store import reviews
from overtrace.store.errors import Conflict, OvertraceError, Usage
from overtrace.store.runs import Run, Runs
from overtrace.store.traces import DISCARDED, OPEN, Trace
from overtrace.store.wording import count, some

_LISTED = 20


def perform(repo: Repo, action: Action) -> Notice:
    if action.verb not in _VERBS:
        raise Usage(f"{action.verb} is not an action", "reload the page")
    function, required = _VERBS[action.verb]
    if not all(getattr(action, field) for field in ("trace", *required.split())):
        raise Usage(f"the {action.verb} does not name what it was shown for", "reload the page")
    trace = repo.trace(action.trace)
    before = repo.store.operations.of_traces([trace.n], limit=1)
    try:
        notice = function(repo, trace, action)
    except OvertraceError as error:
        return _refusal(repo, trace, action, error)
    after = repo.store.operations.of_traces([trace.n], limit=1)
    if action.verb in _LOGGED and after and (not before or before[0].operation != after[0].operation):
        return notice._replace(commands=[commands.undo(trace, after[0]), *notice.commands])
    return notice


def _accept(repo: Repo, trace: Trace, action: Action) -> Notice:
    data = accept(
        *(repo, trace.name, _paths(action), action.hunk.split()),
        markers=action.has("markers"),
        drop_uncommitted=action.has("drop-uncommitted"),
        discard_rivals=action.has("discard-rivals"),
        expect=action.expect,
    )
    written = some([change["path"] for change in data["changes"]], 3)
    lines = [*_conflicts(data), *data["notices"]]
    if data["discarded"]:
        lines.append(f"Discarded {some(data['discarded'], _LISTED)}.")
    if data["left_behind"]:
        lines.append(f"Left behind, because they are hidden or ignored: {some(data['left_behind'], _LISTED)}")
    if data["state"] == OPEN:
        lines.append("The rest is pending.")
    elif data["uncaptured"]:
        lines.append(f"Not captured, so it stays in the trace: {some(data['uncaptured'])}")
    what = f"a hunk of {written}" if action.hunk and written else written or "nothing new"
    return Notice(f"Accepted {what} from {trace.name}", lines)


def _discard(repo: Repo, trace: Trace, action: Action) -> Notice:
    if action.has("stop"):
        _stop(repo, trace, action)
    data = discard(repo, trace.name, _paths(action), action.hunk.split(), action.expect)
    part = f"{'a hunk of' if action.hunk else 'the change to'} {some(data['paths'], 3)} in "
    return Notice(f"Discarded {part if action.path or action.hunk else ''}{trace.name}")


def _branch(repo: Repo, trace: Trace, action: Action) -> Notice:
    name, message = action.name.strip() or None, action.text.replace("\r\n", "\n").strip() or None
    data = branch(repo, trace.name, name, message, expect=action.expect)
    lines = [f"Not brought over: {each}" for each in data["left"]]
    if data["uncommitted"]:
        lines.append(f"It includes your own uncommitted edits to {some(data['uncommitted'])}.")
    if data["submodules"]:
        lines.append(f"New commits are also in {some(data['submodules'])}. Push those first.")
    force = ["--force-with-lease"] * (data["outcome"] == "replaced")
    push = Command("Push", shlex.join(["git", "push", *force, "-u", "origin", data["branch"]]))
    held = f"at {data['commit'][:10]}, with {count(data['commits'], 'commit')} of {trace.name}"
    return Notice(f"The branch {data['branch']} is {held}", lines, [push])


def _rewind(repo: Repo, trace: Trace, action: Action) -> Notice:
    data = restore(repo, action.target, in_place=True, paths=_paths(action), expect=action.expect)
    changed = some(data["paths"], 3) or "no file"
    return Notice(f"Rewound {trace.name} to {data['restored'][:10]}", [f"That changed {changed}."])


def _fork(repo: Repo, trace: Trace, action: Action) -> Notice:
    data = fork(repo, action.expect, action.name.strip())
    return Notice(f"Forked {data['trace']} from {trace.name} at {data['at'][:10]}", trace=data["trace"])


def _stop(repo: Repo, trace: Trace, action: Action) -> Notice:
    if any(run.id not in action.target.split() for run in _live(repo, trace)):
        raise Stale(f"another run has started in {trace.name}, so nothing was stopped", "look at it first")
    stopped = stop_runs(repo, [trace])["runs"]
    return Notice(f"Stopped {trace.name}" if stopped else f"Nothing was running in {trace.name}")


def _undo(repo: Repo, trace: Trace, action: Action) -> Notice:
    data = undo(repo, trace.name, action.has("markers"), action.target)
    others = [f"That also concerns {some(data['others'], _LISTED)}."] if data["others"] else []
    return Notice(f"Undid the {data['undone']} in {trace.name}", [*_conflicts(data), *others])


def _pull(repo: Repo, trace: Trace, action: Action) -> Notice:
    data = pull(repo, trace.name, action.has("markers"))
    return Notice(f"Pulled the worktree into {trace.name}", list(_conflicts(data)))


def _comment(repo: Repo, trace: Trace, action: Action) -> Notice:
    comment(
        repo, action.path, _number(action.line), action.text, trace.name, action.target, action.has("removed")
    )
    return Notice("")


def _mark_comment(repo: Repo, trace: Trace, action: Action) -> Notice:
    (reopen_comment if action.has("reopen") else comment_done)(repo, _number(action.target))
    return Notice("")


def _mark_seen(repo: Repo, trace: Trace, action: Action) -> Notice:
    """The mark is for the version that the page showed, so it never hides a later edit."""
    reviews.set_seen(repo.store, trace, repo.path(action.path), action.expect)
    return Notice("")


# Each with the fields that must name what the user saw.
_VERBS: dict[str, tuple[Callable[[Repo, Trace, Action], Notice], str]] = {
    "accept": (_accept, "expect"),
    "discard": (_discard, "expect"),
    "branch": (_branch, "expect"),
    "rewind": (_rewind, "expect target"),
    "fork": (_fork, "expect"),
    "stop": (_stop, "target"),
    "undo": (_undo, "target"),
    "pull": (_pull, ""),
    "comment": (_comment, "target path"),
    "mark-comment": (_mark_comment, "target"),
    "seen": (_mark_seen, "path"),
}
_LOGGED = ("accept", "discard", "rewind", "undo", "pull")


def _refusal(repo: Repo, trace: Trace, action: Action, error: OvertraceError) -> Notice:
    details: dict[str, Any] = error.details
    listed = [f"{each['path']}: {each['reason']}" for each in details.get("conflicts", ())]
    listed = listed or list(details.get("paths", ()))
    lines = listed[:_LISTED] + [f"and {len(listed) - _LISTED:,} more"] * (len(listed) > _LISTED)
    ways = []
    if isinstance(error, Conflict):
        if action.verb == "accept":
            ways.append(commands.button("Resolve in the trace", "pull", trace=trace.name, flags="markers"))
        ways.append(Command(f"{action.verb.title()} with conflict markers", "", action.adding("markers")))
    elif action.verb == "accept" and "conflicts" in details:
        lines.append("Edit the markers out in the trace, or ask its agent to with a comment.")
        lines.append("A file that has no markers is kept by its own Accept button.")
        ways.append(Command("Accept with conflict markers", "", action.adding("markers")))
    elif trace.state == DISCARDED and "overtrace undo" in error.hint and action.verb != "undo":
        ways += [commands.undo(trace, each) for each in repo.store.operations.of_traces([trace.n], limit=1)]
    elif "hunks" in details:
        error = Stale("that hunk has changed or gone, so nothing was done", "look at the change again")
    elif "--drop-uncommitted" in error.hint:
        lines.append("To keep your own version of a file, discard that file in the trace first.")
        ways.append(Command("Accept, and drop that work", "", action.adding("drop-uncommitted")))
    elif action.verb == "discard" and "processes" in details and (runs := _live(repo, trace)):
        stopping = action.adding("stop")._replace(target=" ".join(run.id for run in runs))
        ways.append(Command("Stop and discard", "", stopping))
    return Notice(error.message, lines if ways else [*lines, error.hint], ways, error=error)


def _conflicts(data: MergeData) -> Iterator[str]:
    if paths := list(dict.fromkeys(each["path"] for each in data["conflicts"])):
        yield f"There are conflicts to resolve in {some(paths, _LISTED)}."


def _live(repo: Repo, trace: Trace) -> list[Run]:
    with Runs(repo.home) as runs:
        return [run for run in live_runs(runs, repo.store.folder.name) if run.trace == trace.n]


def _paths(action: Action) -> list[str]:
    """A hunk's id already names its file."""
    return [action.path] if action.path and not action.hunk else []


def _number(text: str) -> int:
    if not (text.isdecimal() and len(text) < 19):
        raise Usage(f"{text[:20]!r} is not a number", "type a whole number")
    return int(text)

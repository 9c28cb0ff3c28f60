"""Say what a sync had to leave behind, and the way on."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from functools import cache, partial

from overtrace.ops.core.repo import Repo
from overtrace.remote.errors import Invalid
from overtrace.remote.sync.report import GIT_PLACE, Finding, Report
from overtrace.remote.sync.secret_check import UNREADABLE, WITHDRAWN, Gate
from overtrace.store import git_folders
from overtrace.store.errors import OvertraceError, Refused
from overtrace.store.store import Store


def shortfall(name: str, synced: Report) -> OvertraceError | None:
    """Why a sync that reached the remote has not done everything."""
    if held := synced["held"]:
        traces = ", ".join(dict.fromkeys(each["trace"] for each in held))
        files = list(dict.fromkeys(each["path"] for each in held if each["path"] and each["place"] == "file"))
        ways = [f"remove it from history with `overtrace redact -- {shlex.join(files[:5])}`"] if files else []
        if any(each["place"] == GIT_PLACE for each in held):
            ways.append(
                "reword the commit in the trace, and drop its old copies with `overtrace sync --scrub`"
            )
        elif any(each["checkpoint"] and not each["path"] for each in held):
            ways.append("remove it from the text with `overtrace sync --scrub`")
        ways.append(f"if it is no secret, send it with `overtrace sync --allow {held[0]['id']}`")
        what = "what looks like a credential"
        if all(each["kind"] == WITHDRAWN for each in held):
            what = "what looks like redacted content"
        elif all(each["kind"].startswith(UNREADABLE) for each in held):
            what = "an archive that cannot be searched for secrets"
        return Refused(
            f"held back from {name}, for {what}: {traces}",
            "; or ".join(ways),
            lines=list(map(describe_finding, held)),
            paths=files,
            held=held,
        )
    if failed := synced["failed"]:
        return Invalid(
            f"could not sync with {name}: "
            + "; ".join(f"{each['trace']}: {each['message']}" for each in failed[:5]),
            "the rest has synced; `overtrace redact` removes a file, on the machine that made the trace",
        )
    if unsent := synced["unsent"]:
        return Refused(
            f"{name} is read-only for you, so this was not sent: {', '.join(unsent)}",
            "get write access, or add the remote with --read-only to receive only",
        )
    return None


def describe_finding(finding: Finding) -> str:
    where = f"the {finding['place']}" if finding["path"] is None else finding["path"]
    if finding["path"] and finding["place"] != "file":
        where = f"the {finding['place']} in {where}"
    checkpoint = f" of checkpoint {finding['checkpoint'][:10]}" if finding["checkpoint"] else ""
    return f"{finding['trace']}: {finding['kind']} in {where}{checkpoint} (id {finding['id']})"


def scrub_held(repo: Repo, held: Sequence[Finding]) -> bool:
    """Returns whether any text changed."""
    store, gate = repo.store, Gate(repo.store, repo.worktree, ())
    before = store.db.connection.total_changes()
    checkpoints = store.checkpoints
    without_suspects = cache(partial(_without_suspect_commits, store, gate))
    for name, place in {
        (each["trace"], each["place"]) for each in held if each["checkpoint"] and not each["path"]
    }:
        trace = store.traces.find(name)
        for each in checkpoints.of_trace(trace.n) if trace else ():
            key = place.removeprefix("annotation ")
            if place == GIT_PLACE and each.attached:
                if (kept := without_suspects(each.attached)) != each.attached:
                    git_folders.set_attached(store, each, kept)
            elif place == "message" and (text := _scrubbed(gate, each.message)):
                checkpoints.set_message(each, text)
            elif place == "command line" and each.process and (text := _scrubbed(gate, each.process.command)):
                checkpoints.set_process(each, each.process._replace(command=text))
            elif key != place and (text := _scrubbed(gate, checkpoints.annotations(each).get(key, ""))):
                checkpoints.annotate(each, {key: text})
    return store.db.connection.total_changes() != before


def _without_suspect_commits(store: Store, gate: Gate, attached: bytes) -> bytes:
    """A commit cannot be edited, so it goes. The trace's git folder keeps it."""
    with store.pinned():
        suspects = [
            path
            for path, entry in store.trees.walk(attached)
            if path.endswith((b".commit", b".tag"))
            and not entry.is_folder
            and gate.find(store.files.read(entry))
        ]
        return store.trees.edit(attached, dict.fromkeys(suspects)) if suspects else attached


def _scrubbed(gate: Gate, text: str) -> str | None:
    clean = gate.scrubber.clean(text) if gate.find(text.encode()) else text
    return clean if clean != text else None

"""`sync --scrub`: take credentials out of the messages, annotations and commits that hold a trace back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

from overtrace.ops.core.repo import Repo
from overtrace.remote.sync.report import GIT_PLACE, Finding
from overtrace.remote.sync.secret_check import SecretCheck
from overtrace.store import git_folders
from overtrace.store.store import Store


def scrub_held(repo: Repo, held: Sequence[Finding]) -> bool:
    """Returns whether any text changed."""
    store, secrets = repo.store, SecretCheck(repo.store, repo.worktree, ())
    before = store.db.connection.total_changes()
    checkpoints = store.checkpoints
    without_suspects = cache(partial(_without_suspect_commits, store, secrets))
    texts = {(each["trace"], each["place"]) for each in held if each["checkpoint"] and not each["path"]}
    for name, place in texts:
        trace = store.traces.find(name)
        for each in checkpoints.of_trace(trace.n) if trace else ():
            key = place.removeprefix("annotation ")
            if place == GIT_PLACE and each.attached:
                if (kept := without_suspects(each.attached)) != each.attached:
                    git_folders.set_attached(store, each, kept)
            elif place == "message" and (text := _scrubbed(secrets, each.message)):
                checkpoints.set_message(each, text)
            elif place == "command line" and each.process:
                if text := _scrubbed(secrets, each.process.command):
                    checkpoints.set_process(each, each.process._replace(command=text))
            elif key != place and (text := _scrubbed(secrets, checkpoints.annotations(each).get(key, ""))):
                checkpoints.annotate(each, {key: text})
    return store.db.connection.total_changes() != before


def _without_suspect_commits(store: Store, secrets: SecretCheck, attached: bytes) -> bytes:
    """A commit cannot be edited, so it goes. The trace's git folder keeps it."""
    with store.pinned():
        suspects = [
            path
            for path, entry in store.trees.walk(attached)
            if path.endswith((b".commit", b".tag"))
            and not entry.is_folder
            and secrets.find(store.files.read(entry))
        ]
        return store.trees.edit(attached, dict.fromkeys(suspects)) if suspects else attached


def _scrubbed(secrets: SecretCheck, text: str) -> str | None:
    clean = secrets.scrubber.clean(text) if secrets.find(text.encode()) else text
    return clean if clean != text else None

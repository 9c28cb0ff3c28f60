"""Make history straight in a store, for tests that need no mount."""

import os

from overtrace.ops.core.snapshots import origin_of, snapshot
from overtrace.store.content.promises import make_whole
from overtrace.store.content.trees import FILE

DAY = 86_400 * 10**9


def begin(project, name):
    repo = project.repo
    tree = snapshot(repo, repo.worktree).scan.tree
    return repo.store.traces.create(name, tree, origin=origin_of(repo.store, repo.worktree))


def record(project, name, files, **details):
    """Add a checkpoint with text or bytes at each path. None removes the file."""
    store = project.repo.store
    trace = store.traces.find(name) or begin(project, name)
    make_whole(store, trace)
    tree = store.traces.head(trace).tree
    with store.pinned():
        edits = {}
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            like = store.trees.find(tree, os.fsencode(path))
            edits[os.fsencode(path)] = None if data is None else store.files.put(data, FILE, like)
        return store.traces.append(trace, store.trees.edit(tree, edits), "edit", **details)


def close(project, name, state="discarded"):
    traces = project.repo.store.traces
    traces.set_state(traces.find(name), state)


def read(project, revision, path):
    from overtrace.ops.core.revisions import resolve

    store = project.repo.store
    entry = store.trees.find(resolve(project.repo, revision).tree, os.fsencode(path))
    return entry and store.files.read(entry)


def grow_older(project, days):
    """Move everything that the store has recorded this far into the past."""
    db = project.repo.store.db
    db.run("UPDATE checkpoints SET time = time - ?", days * DAY)
    db.run("UPDATE traces SET created = created - ?1, closed = closed - ?1", days * DAY)

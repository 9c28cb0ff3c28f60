"""Read what a trace has recorded."""

import os

from overtrace.ops.core import live


def files_of(store, tree):
    return {os.fsdecode(path): store.files.read(e) for path, e in store.trees.walk(tree) if not e.is_folder}


def checkpoints(project, trace="work"):
    """Oldest first, from the base on."""
    flushed = live.flush(project.repo, project.repo.trace(trace))
    return list(project.repo.store.checkpoints.line(flushed.n))[::-1]


def newest(project, trace="work"):
    return files_of(project.repo.store, checkpoints(project, trace)[-1].tree)


def versions(project, path, trace="work"):
    """Each content that a path has had, oldest first. None is for when it was absent."""
    store, found = project.repo.store, []
    for checkpoint in checkpoints(project, trace):
        entry = store.trees.find(checkpoint.tree, os.fsencode(path))
        content = store.files.read(entry) if entry else None
        if not found or found[-1] != content:
            found.append(content)
    return found

"""Give a trace some work without the cost of a mount."""

import shutil
import tempfile
from pathlib import Path

from hypothesis import strategies as st

from overtrace import api
from overtrace.ops.core import live
from overtrace.store.content.trees import FILE, SYMLINK, Entry
from overtrace.worktree.write.unpack import unpack

from .project import contents, shell


def numbered(**replaced):
    """Lines 1 to 40, as a.txt starts. `l2="x"` replaces line 2."""
    return "".join(f"{replaced.get(f'l{line}', line)}\n" for line in range(1, 41))


_texts = st.builds(numbered, l2=st.sampled_from(["2", "x", "y"]), l30=st.sampled_from(["30", "z", "z\r"]))
_contents = _texts | st.sampled_from(["", "short", "\0binary", "\0other\n"])
_held = (
    _contents
    | st.tuples(st.just(0o100755), _contents)
    | st.sampled_from([(SYMLINK, "z"), (SYMLINK, "../nowhere"), {}])
)
_paths = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)
# Arguments for `tree_of`, from so few names and contents that any two have much to do with each other.
trees = st.dictionaries(_paths, _held, max_size=6)


def tree_of(store, files):
    """A tree from paths to text, bytes, `(mode, content)` or, for an empty folder, `{}`."""
    edits = {}
    for path, held in files.items():
        mode, content = held if isinstance(held, tuple) else (FILE, held)
        content = content.encode() if isinstance(content, str) else content
        if isinstance(content, dict):
            entry = Entry(0o40755 if mode == FILE else mode, 0, store.trees.put({}))
        else:
            entry = store.files.put(content, mode)
        edits[path.encode(errors="surrogateescape")] = entry
    return store.trees.edit(store.trees.put({}), edits)


def tree_of_folder(store, folder):
    return tree_of(store, {path: (mode, {} if held is None else held) for path, (mode, held) in _raw(folder)})


def work(project, script, trace="work"):
    """Run a script on a copy of the trace's files, and make the result its next checkpoint."""
    repo, store = project.repo, project.repo.store
    if not store.traces.find(trace):
        api.fork(repo, "worktree", trace)
    head = store.traces.head(repo.trace(trace))
    folder = Path(tempfile.mkdtemp(dir=project.root.parent))
    with store.pinned():
        unpack(store, head.tree, folder)
        shell(script, folder)
        made = live.move(repo, head, tree_of_folder(store, folder), "edit")
    shutil.rmtree(folder)
    return made.id


def text(project, path, trace="work"):
    """A file of the trace, or None."""
    store = project.repo.store
    entry = store.trees.find(store.traces.head(project.repo.trace(trace)).tree, path.encode())
    return store.files.read(entry).decode() if entry else None


def pending(project, trace="work"):
    return [(change["kind"], change["path"]) for change in api.status(project.repo, trace)["changes"]]


def _raw(folder):
    for path, (mode, held) in contents(folder, skip=()).items():
        yield path, (mode, held.encode(errors="surrogateescape") if isinstance(held, str) else held)

"""Each page of the viewer over HTTP, at 10,000 checkpoints and at 100, and on awkward files."""

import os
import random
import time
from collections.abc import Callable
from functools import partial

from benchmarks.harness import OURS, Bench, peak_memory
from overtrace import api
from overtrace.store.checkpoints import Process
from overtrace.store.content.trees import FILE
from support.project import Project
from support.remotes import serving
from support.viewer import request, viewing

PAGES = {
    "traces": "",
    "a trace's changes": "trace?name=work",
    "the newest checkpoint": "trace?at=work",
    "the first checkpoint": "trace?at=work@first=yes",
    "a filter that matches nothing": "trace?name=work&q=absent+words",
    "compare two traces": "compare?old=work&new=fork",
    "a folder": "files?at=work&path=django/db/models",
    "a file": "files?at=work&path=django/db/models/query.py",
    "find a file": "files?at=work&q=query.py",
    "search, with matches": "search?q=query",
    "search, with none": "search?q=absent+words",
    "stories": "stories",
    "a story": "story?id={story}",
    "the check for news": "version",
}
AWKWARD = {
    "a 100 MB log": "files?at=awkward&path=huge.log",
    "a 100 MB binary file": "files?at=awkward&path=huge.bin",
    "a 3 MB line": "files?at=awkward&path=bundle.js",
    "a diff with those three": "trace?at=awkward~1",
    "a diff of 2,000 files": "trace?at=awkward",
}


def run(bench: Bench) -> None:
    os.environ["OVERTRACE_SIDECAR"] = "0"
    viewers, stories, servers = {}, {}, {}
    for name, length in ((OURS, 10_000), ("at 100 checkpoints", 100)):
        folder = bench.copy()
        with api.Repo(folder) as repo:
            stories[name] = _lengthen(repo, length)
            servers[name] = _serve(bench, repo)
            if name == OURS:
                _add_awkward_files(repo)
        viewers[name] = bench.cleanup.enter_context(viewing(Project(folder)))
    for job, page in PAGES.items():
        loads = {name: partial(viewers[name].get, page.format(story=stories[name])) for name in viewers}
        bench.compare(f"{job}, first time", loads, rounds=1)
        bench.compare(job, loads)
    for job in ("traces", "a trace's changes", "the check for news"):
        loads = {name: partial(get, PAGES[job]) for name, get in servers.items()}
        bench.compare(f"from a server: {job}, first time", loads, rounds=1)
        # The server looks at its storage at most once a second. These rounds all make it look.
        bench.compare(f"from a server: {job}", loads, before={OURS: partial(time.sleep, 1.1)})
    for job, page in AWKWARD.items():
        bench.compare(f"{job}, first time", {OURS: partial(viewers[OURS].get, page)}, rounds=1)
    bench.report("peak memory", {name: peak_memory(each.process.pid) for name, each in viewers.items()}, "MB")


def _serve(bench: Bench, repo: api.Repo) -> Callable[[str], None]:
    storage = bench.scratch / bench.name("storage")
    token = api.create_token(str(storage))["token"]
    api.add_remote(repo, "origin", str(storage), background=False, worktree=True)
    api.sync(repo)
    server = bench.cleanup.enter_context(serving(storage, storage.with_suffix(".log")))

    def get(page: str) -> None:
        answer = request(f"{server.url}/view/default/{page}", authorization=f"Bearer {token}")
        assert answer.status == 200, answer.text

    return get


def _lengthen(repo: api.Repo, length: int) -> str:
    """Edits to ten modules, with a prompt for every 20 and a test run after every 10. Returns a story."""
    store, chance = repo.store, random.Random(1)
    tree = bytes.fromhex(api.show(repo, "worktree")["tree"])
    trace = store.traces.create("work", tree)
    modules = [
        path for path, entry in store.trees.walk(tree) if path.endswith(b"/query.py") or entry.size > 60_000
    ]
    modules = [path for path in modules if path.startswith(b"django/") and path.endswith(b".py")][:10]
    for start in range(0, length, 100):
        with store.pinned(), store.db.transaction():
            for n in range(start, start + 100):
                path = modules[n % len(modules)]
                old = store.trees.find(tree, path)
                lines = store.files.read(old).split(b"\n")
                at = chance.choice([50, 250, 450]) % len(lines)
                lines[at] = lines[at].partition(b"  # edit")[0] + b"  # edit %d" % n
                tree = store.trees.edit(tree, {path: store.files.put(b"\n".join(lines), FILE, old)})
                made = store.traces.append(trace, tree, "edit", process=Process(1, "node", "claude"))
                labels = {"agent": "claude", "tool": "Edit", "prompt": f"Make query {n // 20} faster. " * 8}
                labels["tests"] = chance.choice(["pass", "fail"]) if n % 10 == 9 else ""
                store.checkpoints.annotate(made, labels | {"first": "" if n else "yes"})
    api.fork(repo, f"work~{length // 2}", "fork")
    return api.story_draft(repo, "fork")["story"]["id"]


def _add_awkward_files(repo: api.Repo) -> None:
    store = repo.store
    tree = bytes.fromhex(api.show(repo, "worktree")["tree"])
    trace = store.traces.create("awkward", tree)
    contents = {
        b"huge.log": b"GET /index.html 200\n" * 5_000_000,
        b"huge.bin": os.urandom(100_000_000),
        b"bundle.js": b"f(function(a){return a+1});" * 111_111,
    }
    with store.pinned():
        tree = store.trees.edit(tree, {path: store.files.put(data, FILE) for path, data in contents.items()})
        store.traces.append(trace, tree, "edit")
        modules = [(path, entry) for path, entry in store.trees.walk(tree) if path.endswith(b".py")][:2000]
        edits = {path: store.files.put(store.files.read(old) + b"pass\n", FILE, old) for path, old in modules}
        store.traces.append(trace, store.trees.edit(tree, edits), "edit")

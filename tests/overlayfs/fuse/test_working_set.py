"""A new mount fetches ahead what programs asked earlier ones for."""

import os
import signal

from overtrace import api
from overtrace.overlayfs.fuse import prefetch
from support.durability import daemon_pid
from support.project import shell

PACKAGES = {f"node_modules/p{number}/index.js": f"{number}\n" for number in range(60)}
READ = "cat node_modules/*/index.js | wc -l; for p in node_modules/*; do test ! -e $p/package.json; done"


def learn(project, script=READ):
    project.write({".gitignore": "node_modules", "node_modules/unused/big": "x"} | PACKAGES)
    shell(script, project.mount("first"))
    api.unmount(project.repo, "first")
    return list(prefetch.saved_hints(str(project.repo.store.folder)))


def test_what_an_earlier_trace_read_needs_no_daemon_in_the_next(project):
    hints = learn(project)
    assert (b"node_modules/p7", b"index.js", 0, 2) in hints
    assert not any(name == b"big" for _, name, _, _ in hints)
    mount, pid = project.mount(), daemon_pid(project)
    prefetch.fetch(bytes(mount), hints, prefetch.MAX_BYTES)  # rather than wait for the daemon's own
    os.kill(pid, signal.SIGSTOP)
    try:
        assert shell(f"timeout -s KILL 20 sh -c 'cd {mount}; {READ}'", "/") == "60\n"
    finally:
        os.kill(pid, signal.SIGCONT)


def test_hints_hold_no_name_that_only_the_trace_knows(project):
    hints = learn(project, f"{READ}; test ! -e hunter2; mkdir mine; echo x > mine/file; cat mine/*")
    assert hints and not any(word in repr(hints) for word in ("hunter2", "mine"))


def test_torn_and_outdated_hints_do_no_harm(project):
    hints = learn(project)
    [file] = (project.repo.store.folder / prefetch.HINTS).iterdir()
    file.with_name("9" * 20).write_bytes(file.read_bytes()[:99])
    assert list(prefetch.saved_hints(str(project.repo.store.folder))) == hints
    shell("rm -r node_modules/p1*; echo changed > node_modules/p2/index.js", project.root)
    mount = project.mount()
    prefetch.fetch(bytes(mount), hints, prefetch.MAX_BYTES)
    assert (mount / "node_modules/p2/index.js").read_text() == "changed\n"
    os.utime(file, (0, 0))
    assert not list(prefetch.saved_hints(str(project.repo.store.folder))) and not file.exists()

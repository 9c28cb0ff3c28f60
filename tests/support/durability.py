"""Look behind the kernel's cache, at what a daemon and its store really hold."""

import os
import signal

from overtrace import api
from overtrace.overlayfs.mount import client
from overtrace.store.content.files import CHUNK, identify

# `scripts/endure` runs the same tests for longer.
IS_LONG = "ENDURE" in os.environ


def cold(file):
    """Have the kernel forget a descriptor's pages, or its listing."""
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
    return file


def read_cold(path):
    with open(path, "rb") as file:
        cold(file.fileno())
        return file.read()


def sync(path):
    file = os.open(path, os.O_RDONLY)
    try:
        os.fsync(file)
    finally:
        os.close(file)


def remount(project, trace="work"):
    api.unmount(project.repo, trace)
    return project.mount(trace)


def daemon_pid(project, trace="work"):
    return client.tell_daemon(project.repo.store, project.repo.trace(trace), "describe")["pid"]


def kill_daemon(project, trace="work"):
    os.kill(daemon_pid(project, trace), signal.SIGKILL)


def take_log(project, trace="work"):
    """What the daemon has logged, which then no longer fails the test."""
    file = project.repo.store.trace_folder(project.repo.trace(trace)) / "daemon.log"
    text = file.read_text()
    file.write_text("")
    return text


def fingerprint(data):
    """The id that a file with these bytes has in a tree."""
    return identify(data[at : at + CHUNK] for at in range(0, len(data), CHUNK))


def recorded_fingerprints(store):
    trees = {tree for (tree,) in store.db.rows("SELECT tree FROM checkpoints")}
    return {entry.id for tree in trees for _, entry in store.trees.walk(tree)}

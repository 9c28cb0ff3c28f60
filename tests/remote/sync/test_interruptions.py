"""A kill or a dropped connection at any point leaves both sides sound, and the next sync resumes."""

import itertools
import os
import random
import shutil
import signal
from contextlib import closing, suppress

import pytest

from overtrace import api
from overtrace.remote.errors import Unreachable
from overtrace.remote.format import packs
from overtrace.remote.sync import send
from support.history import close, read, record
from support.interruptions import close_store, interrupted
from support.remotes import Link, history, names, serving, stored_bytes, sync

PRIVATE = b"the private list of customers\n"


@pytest.fixture
def busy(alice, bob):
    """Alice's next sync has one of everything to do: receive, fork, send, prune, redact."""
    record(alice, "fix", {"list.csv": PRIVATE})
    record(alice, "old", {"b.txt": "old"})
    sync(alice), sync(bob)
    record(bob, "fix", {"bob.txt": "bob"})
    record(bob, "news", {"b.txt": "news"})
    sync(bob)
    record(alice, "fix", {"alice.txt": "alice"})
    close(alice, "old")
    api.gc(alice.repo, traces=["old"])
    api.redact(alice.repo, ["list.csv"])
    return alice


def finishes(alice, clone, folder):
    carol = clone()
    sync(carol)  # the remote is sound as it was left
    sync(alice), sync(carol)
    for each in (alice, carol):
        first, second, news = names(each)
        assert (news, read(each, news, "b.txt")) == ("news", b"news")
        found = {read(each, line, f"{who}.txt") for line in (first, second) for who in ("alice", "bob")}
        assert found == {b"alice", b"bob", None}
    assert PRIVATE not in stored_bytes(folder)


def put_back(saved, folder):
    shutil.rmtree(folder)
    shutil.copytree(saved, folder)


@pytest.mark.parametrize(("way", "stride"), [("kill", 23), ("full disk", 61)])
def test_stopping_at_a_write_to_the_store(busy, clone, folder, tmp_path, way, stride):
    saved = shutil.copytree(folder, tmp_path / "saved-remote")
    for _ in interrupted(busy, api.sync, way, int(os.environ.get("STRIDE", stride))):
        finishes(busy, clone, folder)
        put_back(saved, folder)


def test_a_kill_at_each_change_to_the_remote(busy, clone, folder, tmp_path):
    store = busy.repo.store.folder
    close_store(busy)
    saved = {each: shutil.copytree(each, tmp_path / f"saved-{each.name}") for each in (folder, store)}
    for calls in itertools.count(1):
        if (child := os.fork()) == 0:
            _sync_until(busy.root, calls)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        finishes(busy, clone, folder)
        if status == 0:
            assert calls > 10
            return
        close_store(busy)
        for original, copy in saved.items():
            put_back(copy, original)


def _sync_until(root, calls):
    remaining = itertools.count(calls - 1, -1)

    def dying(function):
        def call(*arguments, **options):
            if next(remaining) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        return call

    os.link, os.unlink = dying(os.link), dying(os.unlink)
    try:
        api.sync(api.Repo(root))
        os._exit(0)
    finally:
        os._exit(1)


def test_a_connection_that_drops_at_any_point(clone, tmp_path, monkeypatch):
    monkeypatch.setenv("OVERTRACE_TOKEN", api.create_token(str(tmp_path / "storage"))["token"])
    with serving(tmp_path / "storage", tmp_path / "log") as server, closing(Link(server.url)) as link:
        alice, bob = clone(link.url), clone(link.url)
        outcomes = set()
        for number, budget in enumerate(range(1, 4500, int(os.environ.get("STRIDE", 311)))):
            record(alice, "fix", {"x": f"{number}"})
            for each in (alice, bob):
                link.budget = budget
                with suppress(Unreachable):
                    sync(each)
                    read(each, "fix", "x") if names(each) else None
                outcomes.add(link.budget > 0)
                link.budget = float("inf")
                sync(each)
            assert read(bob, "fix", "x") == b"%d" % number
        assert outcomes == {True, False}
        assert names(alice) == names(bob) == ["fix"] and history(alice, "fix") == history(bob, "fix")


def test_a_large_upload_resumes_where_it_stopped(clone, tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "_FULL", 200_000)
    monkeypatch.setattr(send, "ANNOUNCED_BYTES", 400_000)
    monkeypatch.setenv("OVERTRACE_TOKEN", api.create_token(str(tmp_path / "storage"))["token"])
    with serving(tmp_path / "storage", tmp_path / "log") as server, closing(Link(server.url)) as link:
        alice, bob = clone(link.url), clone(server.url)
        large = random.Random(1).randbytes(4_000_000)
        record(alice, "fix", {"large": large})
        link.budget = 3_000_000
        with pytest.raises(Unreachable):
            sync(alice)
        link.budget = float("inf")
        assert sync(alice)["uploaded"] < 1_600_000
        sync(bob)
        assert read(bob, "fix", "large") == large

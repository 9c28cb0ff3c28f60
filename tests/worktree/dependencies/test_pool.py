import os
from types import SimpleNamespace

from overtrace.worktree.dependencies import pool
from overtrace.worktree.dependencies.manifest import Dependency
from overtrace.worktree.policy.names import Role


def test_a_file_that_is_looked_at_half_way_through_being_linked_is_not_lost(monkeypatch):
    role = next(role for role in Role if role is not Role.OUTPUT)
    entry = Dependency(b"x", role, os.stat(__file__).st_mode, 1, 2, 3, 4, None)
    states = [SimpleNamespace(st_size=1, st_mtime_ns=2, st_ctime_ns=9, st_ino=4, st_nlink=n) for n in (1, 2)]
    monkeypatch.setattr(pool, "time", SimpleNamespace(time_ns=lambda: 10, sleep=lambda _: None))
    assert pool._has_bytes(entry, iter(states).__next__, True)
    pool.time.time_ns = lambda: 10**9
    assert not pool._has_bytes(entry, iter(states).__next__, True)

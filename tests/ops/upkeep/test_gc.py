import os
import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overtrace import api
from overtrace.store.content.trees import EMPTY, FILE
from overtrace.store.errors import Refused, Usage
from overtrace.store.gc import prune, sweep
from overtrace.store.gc.verify import Verifier
from overtrace.store.store import Store
from support.history import close, grow_older, read, record
from support.interruptions import WAYS, interrupted
from support.project import wait_for

TEXT = random.Random(1).randbytes(2000).hex()


def names(project):
    return {trace.name for trace in project.repo.store.traces.all()} - {"worktree"}


def kept(data):
    return {each["trace"]: each["reason"] for each in data["kept"]}


def commit_days_ago(project, days):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_COMMITTER_DATE", f"{int(time.time()) - days * 86_400} +0000")
        project.commit()


def test_a_discarded_trace_goes_after_thirty_days_and_an_open_one_never(project):
    record(project, "open", {"new": "open"})
    record(project, "dropped", {"new": "dropped"})
    close(project, "dropped")
    grow_older(project, 29)
    assert kept(api.gc(project.repo)) == {"dropped": "recent"}
    grow_older(project, 2)
    assert project.json("gc", "--dry-run")["pruned"] == ["dropped"]
    assert names(project) == {"open", "dropped"}
    assert project.json("gc")["pruned"] == ["dropped"]
    assert names(project) == {"open"}
    assert read(project, "open", "new") == b"open"


def test_an_accepted_trace_goes_thirty_days_after_it_lands(project):
    for name in ("landed", "recent", "waiting"):
        record(project, name, {name: f"{name}\n"})
        close(project, name, "accepted")
    grow_older(project, 90)
    for name, days in (("landed", 31), ("recent", 29)):
        project.write({name: f"{name}\n"})
        commit_days_ago(project, days)
    data = api.gc(project.repo)
    assert (data["pruned"], kept(data)) == (["landed"], {"recent": "recent", "waiting": "not landed"})


def test_a_trace_stays_until_every_holder_has_released_it(project):
    record(project, "work", {"new": "x"})
    project.cli("hold", "work")
    assert project.json("hold", "work", "--by", "audit")["holds"] == ["audit", "user"]
    close(project, "work")
    api.release(project.repo, "work")
    assert kept(api.gc(project.repo, days=0)) == {"work": "held"}
    with pytest.raises(Refused, match="held by audit"):
        api.gc(project.repo, traces=["work"])
    project.cli("release", "work", "--by", "audit")
    assert api.gc(project.repo, days=0)["pruned"] == ["work"]


def test_only_the_named_traces_go_and_never_an_open_one(project):
    for name in ("one", "two", "open"):
        record(project, name, {"new": name})
    close(project, "one")
    close(project, "two")
    assert project.json("gc", "one", "open", status=4)["code"] == "refused"
    api.gc(project.repo, traces=["one"], days=0)
    assert names(project) == {"two", "open"}


def test_the_period_is_a_setting(project):
    record(project, "work", {"new": "x"})
    close(project, "work")
    grow_older(project, 3)
    project.write({".overtrace.toml": "[retention]\ndays = -1\n"})
    with pytest.raises(Usage, match=r"retention\.days"):
        api.gc(project.repo)
    project.write({".overtrace.toml": "\ufeff[Retention]\r\nDays = 2\r\n"})
    assert api.gc(project.repo)["pruned"] == ["work"]


def test_a_fork_outlives_its_source(project):
    for end in range(5):
        record(project, "source", {"text": TEXT + str(end)})
    api.fork(project.repo, "source~1", "fork")
    close(project, "source")
    assert api.gc(project.repo, days=0)["objects"] >= 8
    assert read(project, "fork", "text") == f"{TEXT}3".encode()
    assert api.list_traces(project.repo)["traces"][0]["forked_from"] is None


def test_a_worktrees_checkpoints_go_thirty_days_after_their_work_lands(project):
    def edit(text):
        project.write({"b.txt": f"{text}\n"})
        return api.checkpoint(project.repo)["id"]

    *_, landed = map(edit, ("b", "attempt", "final"))
    grow_older(project, 20)
    commit_days_ago(project, 19)
    pending = edit("never committed")
    assert api.gc(project.repo)["trimmed"] == {}
    grow_older(project, 15)
    assert api.gc(project.repo)["trimmed"] == {}
    assert api.gc(project.repo, days=18)["trimmed"] == {"worktree": 2}
    assert [each["id"] for each in api.log(project.repo, "worktree")["checkpoints"]] == [pending, landed]
    assert read(project, "worktree@base", "b.txt") == b"final\n"
    assert api.gc(project.repo, days=18)["trimmed"] == {}


def test_a_unit_closes_when_it_lands(project):
    api.start(project.repo, "task")
    project.write({"b.txt": "done\n"})
    api.finish(project.repo)
    assert api.gc(project.repo, days=0)["pruned"] == []
    project.commit()
    assert kept(api.gc(project.repo)) == {"task": "recent"}
    assert project.repo.trace("task").state == "accepted"
    assert api.gc(project.repo, days=0)["pruned"] == ["task"]


def test_pruning_starts_by_itself_once_a_day(project):
    record(project, "work", {"new": "x"})
    close(project, "work")
    grow_older(project, 31)
    project.cli("list")
    log = project.repo.store.folder / "gc.log"
    assert log.read_text() == ""
    os.utime(log, (0, time.time() - 90_000))
    project.cli("list")
    wait_for(lambda: "Freed" in log.read_text())
    assert names(project) == set()


def test_an_object_that_comes_back_into_use_during_a_sweep_stays(project, monkeypatch):
    for end in "12":
        record(project, "old", {"text": TEXT + end})
    close(project, "old")
    record(project, "new", {"other": "x"})
    waiting = sweep.without_writers

    def write_first(store):
        # These bytes are stored already, as a delta against a version that nothing else needs.
        record(project, "new", {"text": TEXT + "2"})
        record(project, "new", {"text": TEXT + "3"})
        return waiting(store)

    monkeypatch.setattr(sweep, "without_writers", write_first)
    with api.Repo(project.root) as repo:
        api.gc(repo, days=0)
    assert names(project) == {"new"}
    api.check(project.repo)


@pytest.mark.parametrize("way", WAYS)
def test_an_interrupted_gc_loses_nothing_and_the_next_one_finishes(project, way, monkeypatch):
    monkeypatch.setattr(prune, "BATCH", 2)
    monkeypatch.setattr(sweep, "BATCH_OBJECTS", 3)
    monkeypatch.setattr(sweep, "_LOCK_WAIT", 0.001)
    for end in range(4):
        record(project, "old", {"text": TEXT + str(end)})
    api.fork(project.repo, "old", "kept")
    close(project, "old")
    counts = set()
    for _ in interrupted(project, lambda repo: api.gc(repo, traces=["old"]), way, stride=3):
        assert read(project, "kept", "text") == f"{TEXT}3".encode()
        api.gc(project.repo, traces=sorted(names(project) - {"kept"}))
        counts.add(api.check(project.repo)["objects"])
    assert len(counts) == 1


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), max_size=30), st.sets(st.integers(0, 3)))
def test_a_sweep_keeps_exactly_what_is_reachable(tmp_path_factory, edits, dropped):
    with Store(tmp_path_factory.mktemp("store")) as store:
        traces = [store.traces.create(f"t{n}", EMPTY) for n in range(4)]
        like = None
        for n, version in edits:
            with store.pinned():
                like = store.files.put(f"{TEXT}{version}".encode(), FILE, like)
                store.traces.append(traces[n], store.trees.edit(EMPTY, {b"file": like}), "edit")
        for n in dropped:
            prune.drop_trace(store, traces[n])
        sweep.sweep(store, lambda _: ())
        verifier = Verifier(store)
        assert not verifier.damaged
        assert verifier.objects == 2 * len({version for n, version in edits if n not in dropped})

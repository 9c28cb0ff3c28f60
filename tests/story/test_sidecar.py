"""With real mounts, and the sidecar as its own process."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from overtrace import api
from overtrace.daemons import story_jobs
from overtrace.ops.stories import queue
from overtrace.ops.stories import queue as jobs
from overtrace.store.gc.prune import drop_trace
from overtrace.story.write.unknowns import NO_REASON, ONLY_MESSAGE
from support.editing import work
from support.project import contents, shell, wait_for, wait_for_sidecar
from support.sandboxed import attempt
from support.stories import KEY_NOTE, KEYED, LOCKED, blamed, texts, work_on_payments

pytestmark = pytest.mark.usefixtures("sidecar")

TESTS = """\
import itertools, unittest
from pay import pay

class Pay(unittest.TestCase):
    def test_succeeds(self):
        self.assertTrue(pay(1, lambda *_: True, object))

    def test_gives_up(self):
        self.assertFalse(pay(1, lambda *_: False, object))

    def test_charges_once(self):
        keys = set()
        pay(1, lambda _, key: keys.add(key), itertools.count().__next__)
        self.assertEqual(len(keys), 1)
"""


def stories(project, state):
    return [story for story in api.story_list(project.repo)["stories"] if story["state"] == state]


def holders(project, name):
    return project.repo.store.traces.holders(project.repo.trace(name))


def sidecar_of(project):
    found = queue.sidecar(project.repo.store).running()
    return found and found.pid


@pytest.mark.parametrize("has_note", [True, False])
def test_from_a_lock_to_a_shared_key(shop, has_note):
    shop.write({"test_pay.py": TESTS})
    shop.commit("tests")
    shop.git("switch", "-qc", "feature")
    mount = shop.mount("retry")
    run_tests = partial(attempt, shop, [sys.executable, "-B", "-m", "unittest"], "retry", "test")
    (mount / "pay.py").write_text(LOCKED)
    assert run_tests()["exit_status"] == 1
    (mount / "pay.py").write_text(KEYED)
    if has_note:
        shop.cli("story", "note", KEY_NOTE, cwd=mount)
    assert run_tests()["exit_status"] == 0
    api.accept(shop.repo, "retry")
    wait_for(lambda: holders(shop, "retry") == ["story"])
    shop.commit("wip")
    shop.git("switch", "-q", "main")
    shop.git("merge", "-q", "--squash", "feature")
    squash = shop.commit("Stop double charges")
    wait_for(lambda: stories(shop, "landed") and not holders(shop, "retry"))
    git_before = contents(shop.root / ".git")

    (story,) = shop.json("story", "blame", "pay.py:2-4")["stories"]
    assert (story["commit"], story["summary"], story["current"]) == (squash, "Stop double charges", True)
    assert texts(story, "decisions") == ([KEY_NOTE] if has_note else [])
    assert (NO_REASON in story["unknowns"]) != has_note
    assert texts(story, "rejected") == [
        "Tried and took out: `retry_lock = threading.Lock()` in pay.py, after the tests failed on it"
    ]
    (run,) = story["tests"]
    assert run["text"].startswith("The tests passed: 3 passed")
    sources = {event["id"]: event["source"] for event in story["events"]}
    checkpoint = api.show(shop.repo, "retry@tests=pass")["id"]
    assert sources[run["evidence"][0]] == f"checkpoint {checkpoint[:10]} (tests=pass)"
    assert shop.json("story", "blame", "pay.py:2-4", cwd=mount)["stories"] == [story]

    api.unmount(shop.repo, "retry")
    wait_for_sidecar(shop.repo.store)
    api.gc(shop.repo, days=0)
    assert shop.repo.find_trace("retry") is None
    assert shop.json("story", "validate", story["id"])["valid"]
    assert blamed(shop, "pay.py", 2, 4) == [story]
    assert contents(shop.root / ".git") == git_before


def test_commits_inside_a_trace_are_evidence(shop):
    mount = shop.mount()
    (mount / "pay.py").write_text(KEYED)
    shell(f"git commit -qam 'Share the key' -m '{KEY_NOTE}'", mount)
    api.unmount(shop.repo, "work")
    wait_for_sidecar(shop.repo.store)
    (draft,) = stories(shop, "draft")
    assert (draft["summary"], draft["unknowns"][0]) == ("Share the key", ONLY_MESSAGE)


def test_a_discarded_trace_is_released_once_its_evidence_is_stored(shop):
    work_on_payments(shop)
    api.story_draft(shop.repo, "work")
    assert holders(shop, "work") == ["story"]
    api.discard(shop.repo, "work")
    wait_for_sidecar(shop.repo.store)
    assert holders(shop, "work") == []
    assert texts(stories(shop, "discarded")[0], "decisions") == [KEY_NOTE]


def test_it_sleeps_through_writes_and_ends_with_the_last_mount(shop):
    one, _ = shop.mount("one"), shop.mount("two")
    pid = wait_for(lambda: sidecar_of(shop))

    def wakings():
        return Path(f"/proc/{pid}/status").read_text().partition("voluntary_ctxt_switches")[2]

    def is_asleep():
        before = wakings()
        time.sleep(0.5)
        return wakings() == before and "poll" in Path(f"/proc/{pid}/wchan").read_text()

    wait_for(is_asleep)
    before = wakings()
    for number in range(20):
        (one / "cart.py").write_text(f"items = [{number}]\n")
        api.checkpoint(shop.repo, "one")
    assert wakings() == before
    api.unmount(shop.repo, "one")
    wait_for(lambda: stories(shop, "draft"))
    assert sidecar_of(shop) == pid
    api.unmount(shop.repo, "two")
    wait_for(lambda: not Path(f"/proc/{pid}").exists())


def test_a_killed_sidecar_stops_no_write_and_loses_no_job(shop):
    mount = shop.mount()
    pid = wait_for(lambda: sidecar_of(shop))
    os.kill(pid, signal.SIGSTOP)
    (mount / "pay.py").write_text(KEYED)
    api.accept(shop.repo, "work")
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not Path(f"/proc/{pid}").exists())
    shop.mount("other")
    assert wait_for(lambda: stories(shop, "draft"))[0]["trace"] == "work"


def test_a_watched_unit_lands_by_itself(shop):
    api.watch(shop.repo, detach=True)
    api.start(shop.repo, "unit")
    for version in (LOCKED, KEYED):
        shop.write({"pay.py": version})
        api.checkpoint(shop.repo)
    api.story_note(shop.repo, KEY_NOTE)
    shop.commit("Stop double charges")
    (story,) = wait_for(lambda: stories(shop, "landed"))
    assert (story["trace"], texts(story, "decisions"), len(story["rejected"])) == ("unit", [KEY_NOTE], 1)


def test_an_agents_stop_drafts(shop):
    mount = shop.mount()
    (mount / "pay.py").write_text(KEYED)
    with api.Repo(mount) as repo:
        api.hook(repo, {"kind": "stop", "agent": "claude", "session": "s"})
    assert wait_for(lambda: stories(shop, "draft"))[0]["paths"] == ["pay.py"]


def test_the_git_hook_drafts_a_branch_and_lands_it_on_main(shop):
    api.install_git_hook(shop.repo)
    shop.git("switch", "-qc", "feature")
    shop.write({"pay.py": KEYED})
    shop.commit(f"Share the key\n\n{KEY_NOTE}")
    wait_for_sidecar(shop.repo.store)
    (draft,) = stories(shop, "draft")
    shop.git("switch", "-q", "main")
    shop.git("merge", "-q", "--squash", "feature")
    squash = shop.commit("Fix payments (#7)")
    wait_for_sidecar(shop.repo.store)
    (story,) = api.story_list(shop.repo)["stories"]
    assert (story["id"], story["commit"], texts(story, "said")) == (draft["id"], squash, [KEY_NOTE])


def test_a_job_for_a_process_that_has_gone_ends_at_once(shop):
    with subprocess.Popen(["true"]) as process:
        pass
    jobs.attend(shop.repo, process.pid)
    wait_for_sidecar(shop.repo.store)
    assert wait_for(lambda: sidecar_of(shop) is None)


def test_a_sweep_goes_on_past_a_trace_that_has_just_been_pruned(project, monkeypatch):
    work(project, "echo one > one.py", "gone")
    work(project, "echo two > two.py", "kept")
    listed = [project.repo.trace(name) for name in ("gone", "kept")]
    monkeypatch.setattr(story_jobs.lookup, "held_or_local", lambda *_: listed)
    drop_trace(project.repo.store, listed[0])
    story_jobs.sweep(project.repo)
    assert holders(project, "kept")

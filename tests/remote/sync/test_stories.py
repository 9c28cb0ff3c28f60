"""Stories and memory travel with the traces, and outlive them."""

from overtrace import api
from support.history import close
from support.remotes import names, stored_bytes, sync
from support.stories import BEFORE, KEY_NOTE, land_payments


def test_a_story_arrives_and_stays_when_its_trace_is_pruned(project, clone, folder):
    project.write({"pay.py": BEFORE})
    project.commit()
    alice = clone()
    story = land_payments(alice)
    sync(alice)
    close(alice, "work")
    api.gc(alice.repo, traces=["work"])
    sync(alice)
    bob = clone()
    assert sync(bob)["received"]["records"]
    assert names(bob) == []
    assert api.story_show(bob.repo, story["id"]) == api.story_show(alice.repo, story["id"])
    assert KEY_NOTE in str(api.story_show(bob.repo, story["id"]))
    assert sync(bob)["sent"]["records"] == 0

    assert b"with retry_lock" in stored_bytes(folder)
    api.redact(alice.repo, ["pay.py"])
    sync(alice), sync(bob)
    assert b"with retry_lock" not in stored_bytes(folder)
    assert "with retry_lock" not in str(api.story_show(bob.repo, story["id"]))


def test_memory_syncs_both_ways(alice, bob):
    api.memory_write(alice.repo, "deploys go out on Tuesdays", id="deploys")
    api.memory_write(bob.repo, "the tests need a database", id="tests")
    sync(alice), sync(bob), sync(alice)
    assert api.memory_list(alice.repo) == api.memory_list(bob.repo)
    assert len(api.memory_list(bob.repo)) == 2
    api.memory_purge(bob.repo, "deploys")
    sync(bob), sync(alice)
    assert [each["record"]["id"] for each in api.memory_list(alice.repo)] == ["tests"]

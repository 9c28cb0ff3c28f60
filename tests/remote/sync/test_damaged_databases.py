"""`check` covers the databases of stories and remotes, and `--repair` loses nothing that can be had."""

import pytest

from overtrace import api
from overtrace.store.errors import Damaged
from overtrace.story.db.database import StoryDatabase
from support.history import read, record
from support.project import shell
from support.remotes import names, sync

DAMAGE = {
    "noise": "rm -f $f-wal $f-shm; head -c 65536 /dev/urandom > $f",
    "emptied": ": > $f",
    "deleted": "rm -f $f $f-wal $f-shm",
}


def memories(project):
    return str(api.memory_list(project.repo))


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", ["stories.db", "remotes/origin/mirror.db"])
def test_damage_is_reported_and_sync_brings_everything_back(alice, bob, file, damage):
    record(alice, "fix", {"b.txt": "one"})
    api.memory_write(alice.repo, "remember the lighthouse")
    sync(alice)
    shell(f"f={file}; {DAMAGE[damage]}", alice.repo.store.folder)
    with pytest.raises(Damaged, match=file.rpartition("/")[2]):
        api.check(alice.repo)
    assert len(api.check(alice.repo, repair=True)["set_aside"]) == (damage != "deleted")
    record(alice, "fix", {"b.txt": "two"})
    sync(alice), sync(bob)
    assert "lighthouse" in memories(alice)
    assert names(alice) == names(bob) == ["fix"] and read(bob, "fix", "b.txt") == b"two"


def test_the_readable_records_are_rescued(project):
    for text in ("the lighthouse", "the harbour"):
        api.memory_write(project.repo, text)
    with StoryDatabase(project.repo.store.folder) as database:
        database.db.run("UPDATE records SET body = substr(body, 2) WHERE body LIKE '%harbour%'")
    with pytest.raises(Damaged) as damage:
        api.check(project.repo)
    assert "1 records are not JSON" in damage.value.details["problems"][0]
    api.check(project.repo, repair=True)
    assert "lighthouse" in memories(project) and "harbour" not in memories(project)

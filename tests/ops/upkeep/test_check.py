import random

import pytest

from overtrace import api
from overtrace.store.content.objects import BY_ID
from overtrace.store.errors import Damaged
from support.history import begin, read, record

LARGE = random.Random(1).randbytes(600_000)
DAMAGE = {
    "flipped": "UPDATE objects SET data = unhex(hex(substr(data, 1, length(data) - 2)) || '5555')",
    "emptied": "UPDATE objects SET data = x''",
    "removed": "DELETE FROM objects",
}


def object_at(project, revision, path):
    return project.repo.store.trees.find(bytes.fromhex(api.show(project.repo, revision)["tree"]), path).id


def damage(project, revision, path, way="flipped"):
    store = project.repo.store
    store.db.run(f"{DAMAGE[way]} WHERE {BY_ID}", object_at(project, revision, path))
    project.repo.close()
    del project.repo


@pytest.mark.parametrize("way", DAMAGE)
def test_damage_is_an_error_that_names_the_affected_checkpoints(project, way):
    project.expects_damage = True
    record(project, "work", {"other": "before"})
    holding = [record(project, "work", files).id for files in ({"dir/new": "only here"}, {"other": "after"})]
    record(project, "work", {"dir/new": None})
    damage(project, holding[0], b"dir/new", way)
    assert project.json("show", f"{holding[0]}:dir/new", status=1)["code"] == "damaged"
    error = project.json("check", "--repair", status=1)
    assert (error["code"], error["checkpoints"], error["paths"]) == ("damaged", holding, ["dir/new"])


@pytest.mark.parametrize("way", DAMAGE)
@pytest.mark.parametrize("path", [b"a.txt", b"dir", b"", b"large"])
def test_repair_heals_from_the_worktree(project, path, way):
    project.write({"large": LARGE})
    begin(project, "work")
    damage(project, "work", path, way)
    with pytest.raises(Damaged):
        api.check(project.repo)
    assert api.check(project.repo, repair=True)["repaired"] == 1
    assert (read(project, "work", "large"), read(project, "work", "dir/sub/two.txt")) == (LARGE, b"two\n")


@pytest.mark.parametrize("content", [b"committed\r\nwith CRLF\r\n", LARGE], ids=["crlf", "large"])
def test_repair_heals_from_git(project, content):
    project.write({"file": content, ".gitattributes": "file text=auto eol=crlf"})
    project.commit()
    begin(project, "work")
    project.write({"file": None})
    project.commit()
    damage(project, "work", b"file")
    assert api.check(project.repo, repair=True)["repaired"] == 1
    assert read(project, "work", "file") == content


def test_healing_a_base_heals_the_deltas_on_it(project):
    edited = (project.root / "a.txt").read_bytes() + b"41\n"
    head = record(project, "work", {"a.txt": edited})
    damage(project, "work@base", b"a.txt")
    with pytest.raises(Damaged) as caught:
        api.check(project.repo)
    assert head.id in caught.value.details["checkpoints"]
    api.check(project.repo, repair=True)
    assert read(project, "work", "a.txt") == edited


def test_repair_drops_damage_that_nothing_needs(project):
    store = project.repo.store
    with store.pinned():
        id = store.objects.put(b"spare bytes")
    store.db.run(f"{DAMAGE['flipped']} WHERE {BY_ID}", id)
    assert api.check(project.repo, repair=True)["repaired"] == 1
    record(project, "work", {"new": "spare bytes"})
    assert read(project, "work", "new") == b"spare bytes"


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("DELETE FROM checkpoints WHERE step = 1", "has lost its parent"),
        ("UPDATE traces SET head = base", "is not its newest"),
        ("INSERT INTO holds VALUES (99, 'nobody')", "rows of holds"),
    ],
)
def test_broken_rows_are_found(project, statement, problem):
    project.expects_damage = True
    for text in "12":
        record(project, "work", {"n": text})
    project.repo.store.db.run(statement)
    with pytest.raises(Damaged) as caught:
        api.check(project.repo)
    assert problem in " ".join(caught.value.details["problems"])


def test_a_garbled_page_is_found(project):
    project.expects_damage = True
    begin(project, "work")
    db = project.repo.store.db
    page = db.value("SELECT rootpage FROM sqlite_schema WHERE name = 'objects_by_id'")
    db.empty_log()
    with open(db.path, "r+b") as file:
        file.seek(page * db.value("PRAGMA page_size") - 40)
        file.write(b"\x01" * 40)
    assert project.json("check", status=1)["code"] == "damaged"


def test_damage_in_a_layer_names_its_trace(project):
    project.expects_damage = True
    (project.mount() / ".env").write_text("kept in the layer alone")
    api.unmount(project.repo, "work")
    project.repo.store.db.run("UPDATE blocks SET data = x'00'")
    with pytest.raises(Damaged) as caught:
        api.check(project.repo)
    assert caught.value.details["problems"] == [
        "the layer of work holds written bytes that do not match their checksum"
    ]


def test_a_file_that_cannot_be_repaired_can_be_dropped(project):
    record(project, "work", {"lost": LARGE, "b.txt": "kept"})
    damage(project, "work", b"lost")
    api.redact(project.repo, ["lost"])
    api.check(project.repo)
    assert read(project, "work", "b.txt") == b"kept"


def test_gc_deletes_no_content_while_a_folder_cannot_be_read(project):
    record(project, "work", {"dir/new": "only here"})
    tree = project.repo.store.objects.get(object_at(project, "work", b"dir"))
    damage(project, "work", b"dir")
    with pytest.raises(Damaged):
        api.gc(project.repo)
    project.repo.store.objects.rewrite(tree)
    assert read(project, "work", "dir/new") == b"only here"

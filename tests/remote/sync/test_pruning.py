"""Pruning and redaction reach the remote, whatever other machines are doing."""

import random

import pytest

from overtrace import api
from overtrace.remote.backends.buckets import FolderBucket
from overtrace.remote.format.log import Repository
from overtrace.remote.sync import compaction
from overtrace.store.errors import Refused
from overtrace.store.gc import prune
from support.history import close, read, record
from support.project import shell, wait_for
from support.remotes import history, names, stored_bytes, sync

PRIVATE = b"the private list of customers\n" * 10


def drop(project, name):
    close(project, name)
    api.gc(project.repo, traces=[name])


def test_a_pruned_trace_leaves_the_remote_and_mere_copies(alice, bob, clone, folder):
    record(alice, "old", {"old.txt": PRIVATE, "shared.txt": PRIVATE + b"shared"})
    record(alice, "kept", {"shared.txt": PRIVATE[:20] + b"kept"})
    sync(alice), sync(bob)
    drop(alice, "old")
    assert sync(alice)["pruned"] == ["old"]
    assert PRIVATE not in stored_bytes(folder)
    assert read(bob, "kept", "shared.txt").endswith(b"kept")  # from a pack that has moved
    for each in (alice, bob, clone()):
        sync(each)
        assert names(each) == ["kept"]


def test_pruning_elsewhere_takes_no_work_done_here(alice, bob, folder):
    record(alice, "fix", {"b.txt": PRIVATE})
    close(alice, "fix")
    sync(alice), sync(bob)
    api.gc(bob.repo, traces=["fix"])
    sync(bob), sync(alice), sync(bob)
    assert PRIVATE not in stored_bytes(folder)
    assert (read(alice, "fix", "b.txt"), names(bob)) == (PRIVATE, [])


@pytest.mark.parametrize("change", ["hold", "extend"])
def test_a_trace_that_someone_still_uses_is_not_pruned(alice, bob, change):
    record(alice, "fix", {"x": PRIVATE})
    close(alice, "fix")
    sync(alice), sync(bob)
    api.hold(bob.repo, "fix") if change == "hold" else record(bob, "fix", {"y": "more"})
    sync(bob)
    api.gc(alice.repo, traces=["fix"])
    sync(alice)
    assert read(alice, "fix", "x") == read(bob, "fix", "x") == PRIVATE


def test_a_fork_that_cannot_be_sent_gets_its_own_content(alice, clone):
    record(alice, "fix", {"x": PRIVATE})
    sync(alice)
    bob = clone(read_only=True)
    sync(bob)
    api.fork(bob.repo, "fix", "mine")
    sync(bob)
    drop(alice, "fix")
    sync(alice), sync(bob)
    assert (names(bob), read(bob, "mine", "x")) == (["mine"], PRIVATE)


def write_in_mount(project):
    (project.mount("fix") / "own").write_text("own")
    api.unmount(project.repo, "fix")


def merge_into_mine(project):
    record(project, "mine", {"own": "own"})
    api.merge(project.repo, ["fix"], "mine")


def apply_to_mine(project):
    record(project, "mine", {"own": "own"})
    api.apply(project.repo, "fix~1", "mine")


def pull_own_file(project):
    project.write({"own": "own"})
    api.pull(project.repo, "fix")


WORK = {
    "fork": ("mine", lambda project: api.fork(project.repo, "fix", "mine")),
    "hold": ("fix", lambda project: api.hold(project.repo, "fix")),
    "write": ("fix", write_in_mount),
    "merge": ("mine", merge_into_mine),
    "apply": ("mine", apply_to_mine),
    "pull": ("fix", pull_own_file),
}
# More than a mount fetches unasked.
LARGE = random.Random(0).randbytes(5 << 20)


@pytest.mark.parametrize("work", WORK)
def test_work_on_a_received_trace_outlives_its_source(alice, bob, clone, work):
    record(alice, "fix", {"x": PRIVATE, "large": LARGE, "y": "replaced"})
    record(alice, "fix", {"y": "last"})
    sync(alice), sync(bob)
    name, do = WORK[work]
    do(bob)
    drop(alice, "fix")
    sync(alice)
    for each in (bob, clone()):
        sync(each)
        assert (read(each, name, "x"), read(each, name, "large") == LARGE) == (PRIVATE, True)


def test_a_trace_that_was_worked_on_here_stays_whole_as_it_grows(alice, bob):
    record(alice, "fix", {"own": "own"})
    sync(alice), sync(bob)
    record(bob, "fix", {"x": PRIVATE})
    sync(bob), sync(alice)
    drop(bob, "fix")
    sync(bob)
    assert read(alice, "fix", "x") == PRIVATE


def test_a_mounted_trace_goes_on_syncing_after_another_machine_has_pruned_it(alice, bob):
    record(alice, "fix", {"x": PRIVATE})
    sync(alice), sync(bob)
    mount = bob.mount("fix")
    drop(alice, "fix")
    sync(alice)
    (mount / "own").write_text("own")
    assert sync(bob)["waiting"] == []
    sync(alice)
    assert (read(alice, "fix", "x"), read(alice, "fix", "own")) == (PRIVATE, b"own")


def test_no_work_begins_on_content_that_cannot_be_fetched(alice, bob, folder):
    record(alice, "fix", {"x": PRIVATE})
    sync(alice), sync(bob)
    away = folder.rename(folder.with_name("away"))
    bob.expects_damage = True  # the daemon logs why it is read-only
    assert "not downloaded yet" in bob.cli("fork", "fix", "mine", status=1).stderr
    assert names(bob) == ["fix"]
    mount = bob.mount("fix")
    with pytest.raises(OSError, match="Read-only"):
        (mount / "own").write_text("own")
    away.rename(folder)
    assert wait_for(lambda: shell("echo own > own && cat own", mount, check=False)) == "own\n"


def test_a_small_trace_that_was_mounted_can_be_worked_on_offline(alice, bob, folder):
    record(alice, "fix", {"x": PRIVATE})
    sync(alice), sync(bob)
    mount = bob.mount("fix")
    folder.rename(folder.with_name("away"))
    (mount / "own").write_text("own")
    assert (mount / "x").read_bytes() == PRIVATE


def test_a_copy_whose_content_was_pruned_goes_though_it_was_annotated(alice, bob):
    record(alice, "fix", {"x": PRIVATE})
    sync(alice), sync(bob)
    api.annotate(bob.repo, "fix", {"seen": "yes"})
    drop(alice, "fix")
    sync(alice)
    assert sync(bob)["pruned"] == ["fix"]


def test_the_oldest_checkpoints_of_a_worktree_go_everywhere(alice, bob, clone, folder):
    for text in (PRIVATE, b"second", b"third", b"fourth"):
        alice.write({"b.txt": text})
        api.checkpoint(alice.repo)
    sync(alice), sync(bob)
    store, trace = alice.repo.store, alice.repo.trace("worktree")
    prune.start_at(store, trace, store.checkpoints.where("trace = ? AND step = 2", trace.n)[0])
    sync(alice)
    assert PRIVATE not in stored_bytes(folder)
    for each in (bob, clone()):
        sync(each)
        (copy,) = each.repo.store.traces.where("kind = 'remote-worktree'")
        assert history(each, copy.name) == history(alice, "worktree")
        assert each.repo.store.traces.base(copy).id == store.traces.base(store.traces.get(trace.n)).id


def test_redaction_reaches_the_remote_and_other_clones(alice, bob, folder):
    record(alice, "fix", {"list.csv": PRIVATE})
    record(alice, "fix", {"list.csv": PRIVATE + b"more", "b.txt": "kept"})
    sync(alice), sync(bob)
    mount = bob.mount("fix")
    assert (mount / "list.csv").exists()
    api.redact(alice.repo, ["list.csv"])
    sync(alice)
    assert PRIVATE not in stored_bytes(folder) and b"list.csv" not in stored_bytes(folder)
    sync(bob)
    assert history(bob, "fix") == history(alice, "fix")
    assert not (mount / "list.csv").exists() and (mount / "b.txt").read_text() == "kept"
    assert sync(bob)["sent"]["traces"] == {}


def test_another_machine_cannot_send_redacted_content_again(alice, bob, folder):
    record(alice, "fix", {"list.csv": PRIVATE})
    sync(alice), sync(bob)
    api.fork(bob.repo, "fix", "mine")
    assert read(bob, "mine", "list.csv") == PRIVATE
    api.redact(alice.repo, ["list.csv"])
    sync(alice)
    with pytest.raises(Refused, match="redacted content: mine"):
        sync(bob)
    assert read(bob, "mine", "list.csv") == PRIVATE  # unsent work is never changed from outside
    api.redact(bob.repo, ["list.csv"])
    sync(bob)
    assert PRIVATE not in stored_bytes(folder)


def test_redaction_destroys_no_work_of_another_machine(alice, bob, folder):
    record(bob, "his", {"b.txt": PRIVATE})
    sync(bob), sync(alice)
    api.redact(alice.repo, ["b.txt"])
    sync(alice)
    assert sync(bob)["redacted"] == ["b.txt"]
    assert read(bob, "his", "b.txt") == PRIVATE
    assert sync(bob)["sent"]["traces"] == sync(alice)["sent"]["traces"] == {}
    record(bob, "later", {"a.txt": "the committed b.txt is no secret"})
    sync(bob)
    record(bob, "his", {"a.txt": "more"})
    with pytest.raises(Refused, match="redacted content: his"):
        sync(bob)
    assert PRIVATE not in stored_bytes(folder)


def test_redaction_covers_what_others_sent_meanwhile_but_not_a_new_file(alice, bob, clone, folder):
    record(alice, "fix", {"list.csv": PRIVATE})
    sync(alice), sync(bob)
    api.fork(bob.repo, "fix", "early")
    api.redact(alice.repo, ["list.csv"])
    api.fork(bob.repo, "fix", "late")
    record(bob, "fix", {"b.txt": "carries the list along"})
    record(bob, "fix", {"list.csv": "made up names"})
    sync(bob), sync(alice)
    assert sync(bob)["redacted"] == ["list.csv"]  # his own checkpoints are his to change
    assert PRIVATE not in stored_bytes(folder)
    for each in (alice, clone()):
        sync(each)
        assert [read(each, name, "list.csv") for name in ("early", "late", "fix~1")] == [None] * 3
        assert read(each, "fix", "list.csv") == b"made up names"


@pytest.mark.parametrize("method", ["write_pack", "append"])
def test_pruning_in_the_middle_of_another_sync(alice, bob, clone, monkeypatch, method):
    """Bob counts on content that Alice sweeps away before he has announced his trace."""
    record(alice, "old", {"x": PRIVATE})
    sync(alice)
    record(bob, "new", {"y": PRIVATE, "z": "own"})
    drop(alice, "old")
    original = getattr(Repository, method)

    def interrupted(*arguments):
        monkeypatch.setattr(Repository, method, original)
        sync(alice)
        return original(*arguments)

    monkeypatch.setattr(Repository, method, interrupted)
    sync(bob)
    carol = clone()
    sync(carol)
    assert (names(carol), read(carol, "new", "y"), read(carol, "new", "z")) == (["new"], PRIVATE, b"own")


def test_a_record_that_lands_in_a_swept_slot_is_sent_again(alice, bob, clone, monkeypatch):
    record(alice, "old", {"x": PRIVATE})
    sync(alice)
    record(bob, "new", {"y": "own"})
    drop(alice, "old")
    create = FolderBucket.create

    def late(bucket, key, data):
        if "/log/" in key:
            monkeypatch.setattr(FolderBucket, "create", create)
            sync(alice)
        return create(bucket, key, data)

    monkeypatch.setattr(FolderBucket, "create", late)
    sync(bob)
    carol = clone()
    sync(carol)
    assert read(carol, "new", "y") == b"own"


def test_a_sync_in_the_middle_of_pruning(alice, bob, clone, monkeypatch):
    """Bob comes to need content that Alice has already left out of her new packs."""
    record(alice, "old", {"x": PRIVATE})
    sync(alice)
    record(bob, "new", {"y": PRIVATE})
    drop(alice, "old")
    repack = compaction._repack

    def interrupted(*arguments):
        monkeypatch.setattr(compaction, "_repack", repack)
        sync(bob)
        return repack(*arguments)

    monkeypatch.setattr(compaction, "_repack", interrupted)
    sync(alice)
    carol = clone()
    sync(carol)
    assert read(carol, "new", "y") == PRIVATE


def test_a_long_log_is_compacted(alice, bob, folder, monkeypatch):
    monkeypatch.setattr(compaction, "MOST_RECORDS", 5)
    versions = [random.Random(seed).randbytes(100) for seed in range(20)]
    for number, version in enumerate(versions):
        record(alice, "fix", {"x": version})
        sync(alice)
        if number == 2:
            sync(bob)
    assert all(len(list(each.iterdir())) <= 7 for each in folder.glob("repositories/default/*"))
    sync(bob)
    assert [read(bob, f"fix~{back}", "x") for back in range(20)] == versions[::-1]


def test_what_two_machines_sent_at_once_is_kept_once(alice, bob, folder, monkeypatch):
    monkeypatch.setattr(compaction, "_SMALL_PACK", 0)
    record(alice, "first", {"b.txt": "first"})
    sync(alice)
    shared = {f"x{number}": PRIVATE + b"%d" % number for number in range(9)}
    for each, name in ((alice, "hers"), (bob, "his")):
        record(each, name, shared)
    write_pack = Repository.write_pack

    def interrupted(*arguments):
        monkeypatch.setattr(Repository, "write_pack", write_pack)
        sync(alice)
        write_pack(*arguments)

    monkeypatch.setattr(Repository, "write_pack", interrupted)
    sync(bob)
    assert stored_bytes(folder).count(PRIVATE) == 18
    monkeypatch.setattr(compaction, "MOST_RECORDS", 0)
    record(bob, "his", {"b.txt": "more"})
    sync(bob)
    assert stored_bytes(folder).count(PRIVATE) == 9

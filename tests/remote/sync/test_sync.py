"""Traces move between clones, and merge when both sides have changed."""

import os
import random
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overtrace import api
from overtrace.ops.core import live
from overtrace.ops.share.sync import sync_with
from overtrace.remote.backends.buckets import FolderBucket
from overtrace.remote.errors import Unreachable
from overtrace.remote.format.log import Position, Repository
from overtrace.remote.sync.mirror import Mirror
from overtrace.store.checkpoints import Process
from overtrace.store.errors import Refused, Usage
from support.history import close, read, record
from support.project import contents, shell, wait_for
from support.remotes import history, names, sync

NOISE = random.Random(1).randbytes(700_000)


def other_line(project, name):
    (other,) = [each for each in names(project) if each.startswith(f"{name}-")]
    return other


def test_another_clone_can_use_a_trace_with_its_uncommitted_base(alice, bob, tmp_path):
    alice.write({"b.txt": "uncommitted\n", "notes/new.txt": "untracked\n", "empty": "", b"\xff\n": NOISE})
    (alice.root / "link").symlink_to("b.txt")
    (alice.root / "hollow").mkdir()
    (alice.root / "a.txt").chmod(0o755)
    record(alice, "fix", {"dir/one.txt": "first\n"}, message="why", process=Process(7, "vim", "vim one.txt"))
    record(alice, "fix", {"dir/one.txt": "second\n", "dir/sub/two.txt": None})
    api.annotate(alice.repo, "fix~1", {"tests": "pass"})
    api.hold(alice.repo, "fix", "review")

    assert sync(alice)["sent"]["traces"]["fix"] == 3
    assert sync(bob)["received"]["traces"]["fix"] == 3

    assert history(bob, "fix") == history(alice, "fix")
    assert api.log(bob.repo, "fix")["checkpoints"] == api.log(alice.repo, "fix")["checkpoints"]
    assert api.diff(bob.repo, "fix")["files"] == api.diff(alice.repo, "fix")["files"]
    assert bob.repo.store.traces.holders(bob.repo.trace()) == ["review"]
    assert api.restore(bob.repo, "fix@base", to=str(tmp_path / "restored"))
    assert contents(tmp_path / "restored") == contents(alice.root)
    api.fork(bob.repo, "fix@tests=pass", "retry")
    mount = bob.mount("retry")
    assert (mount / "dir/one.txt").read_text() == "first\n"
    assert (mount / os.fsdecode(b"\xff\n")).read_bytes() == NOISE


def test_syncing_again_does_nothing(alice, bob, folder):
    record(alice, "fix", {"b.txt": "new\n"})
    sync(alice), sync(bob)
    before = contents(folder)
    for each in (alice, bob):
        report = sync(each)
        assert report["sent"] == report["received"] == {"traces": {}, "records": 0}
    assert contents(folder) == before


def test_a_mount_fetches_content_when_it_is_read(alice, bob):
    content = NOISE * 8  # more than a mount fetches unasked
    record(alice, "fix", {"large": content, "small": "small\n"})
    sync(alice), sync(bob)
    store = bob.repo.store
    large = store.files.chunk_ids(store.trees.find(store.traces.head(bob.repo.trace("fix")).tree, b"large"))
    mount = bob.mount("fix")
    assert (mount / "small").read_text() == "small\n"
    assert not any(chunk in store.objects for chunk in large)
    api.check(bob.repo)
    assert (mount / "large").read_bytes() == content
    assert all(chunk in store.objects for chunk in large)


def test_offline_reads_fail_and_recover(alice, bob, folder):
    record(alice, "fix", {"new": "content\n"})
    sync(alice), sync(bob)
    away = folder.rename(folder.with_name("away"))
    mount = bob.mount("fix")
    bob.expects_damage = True  # the daemon logs why the read failed
    with pytest.raises(Unreachable, match="cannot use the folder"):
        read(bob, "fix", "new")
    with pytest.raises(OSError, match="Input/output"):
        (mount / "new").read_text()
    assert (mount / "b.txt").read_text() == "b\n"
    away.rename(folder)
    # A mount remembers a failure for a moment.
    assert wait_for(lambda: shell("cat new", mount, check=False)) == "content\n"


def test_content_that_the_clone_has_is_not_downloaded(project, clone, monkeypatch):
    project.write({"large": NOISE})
    project.commit()
    alice, bob = clone(), clone()
    for each in (alice, bob):
        each.write({"untracked": NOISE[::-1]})
    record(alice, "fix", {"b.txt": "new\n"})
    sync(alice)
    bob.write({"large": None})  # only git has it now
    downloaded = []
    download = Mirror.download

    def watched(*arguments):
        for slot, data in download(*arguments):
            downloaded.append(len(data))
            yield slot, data

    monkeypatch.setattr(Mirror, "download", watched)
    sync(bob)
    assert (read(bob, "fix", "large"), read(bob, "fix", "untracked")) == (NOISE, NOISE[::-1])
    assert 0 < sum(downloaded) < 2000


def test_only_what_is_new_is_sent(alice):
    record(alice, "fix", {"large": NOISE})
    sync(alice)
    record(alice, "fix", {"large": NOISE + b"more"})
    assert sync(alice)["uploaded"] < 200_000  # the last chunk
    api.fork(alice.repo, "fix", "copy")
    assert sync(alice)["uploaded"] == 0


def test_work_goes_back_and_forth(alice, bob):
    record(alice, "fix", {"b.txt": "alice\n"})
    sync(alice), sync(bob)
    (bob.mount("fix") / "b.txt").write_text("bob\n")
    sync(bob), sync(alice)
    assert read(alice, "fix", "b.txt") == b"bob\n"
    record(alice, "fix", {"b.txt": "alice again\n"})
    sync(alice), sync(bob)
    mount = bob.mount("fix")
    assert (mount / "b.txt").read_text() == "alice again\n"
    (mount / "b.txt").write_text("bob again\n")
    sync(bob), sync(alice)
    assert history(alice, "fix") == history(bob, "fix")
    assert names(alice) == names(bob) == ["fix"]


def test_two_stores_that_extend_one_trace_both_keep_their_work(alice, bob, clone):
    shared = record(alice, "fix", {"b.txt": "shared\n"})
    sync(alice), sync(bob)
    mount = bob.mount("fix")
    record(alice, "fix", {"alice.txt": "alice\n"})
    (mount / "bob.txt").write_text("bob\n")
    sync(alice)
    assert sync(bob)["forks"] == [{"trace": "fix", "other": other_line(bob, "fix")}]
    (mount / "later.txt").write_text("later\n")
    sync(bob), sync(alice)

    assert history(alice, "fix") == history(bob, other_line(bob, "fix"))
    assert history(bob, "fix") == history(alice, other_line(alice, "fix"))
    assert read(bob, "fix~2", "b.txt") == read(bob, shared.id, "b.txt") == b"shared\n"
    api.merge(alice.repo, [other_line(alice, "fix")], into="fix")
    assert [read(alice, "fix", f"{who}.txt") for who in ("alice", "bob", "later")] == [
        *(b"alice\n", b"bob\n", b"later\n")
    ]
    carol = clone()
    sync(carol)
    assert len(names(carol)) == 2


def test_labels_merge_key_by_key(alice, bob):
    record(alice, "fix", {"b.txt": "new\n"})
    api.annotate(alice.repo, "fix", {"old": "1"})
    api.hold(alice.repo, "fix", "ci")
    sync(alice), sync(bob)
    api.checkpoint(alice.repo, "fix", "from alice", {"a": "1", "old": "", "both": "alice"})
    api.checkpoint(bob.repo, "fix", "from bob", {"b": "2", "both": "bob"})
    api.release(bob.repo, "fix", "ci")
    api.hold(alice.repo, "fix", "alice")
    sync(alice), sync(bob), sync(alice)
    for each in (alice, bob):
        newest = api.log(each.repo, "fix")["checkpoints"][0]
        assert newest["annotations"] == {"a": "1", "b": "2", "both": "bob"}
        assert newest["message"] == "from alice\n\nfrom bob"
        assert each.repo.store.traces.holders(each.repo.trace("fix")) == ["alice"]


def test_an_accept_and_its_new_base_arrive(alice, bob, clone):
    record(alice, "fix", {"b.txt": "new\n"})
    sync(alice), sync(bob)
    api.accept(alice.repo, "fix")
    sync(alice)
    for each in (bob, clone()):
        sync(each)
        assert each.repo.trace("fix").state == "accepted"
        assert api.status(each.repo, "fix")["changes"] == []
        assert history(each, "fix") == history(alice, "fix")
        assert sync(each)["sent"]["traces"] == {}


@pytest.mark.parametrize("first", ["nothing", "pull", "more work"])
def test_what_was_accepted_elsewhere_can_still_be_accepted_here(alice, bob, first):
    record(alice, "fix", {"b.txt": "new\n"})
    sync(alice), sync(bob)
    api.accept(bob.repo, "fix")
    sync(bob), sync(alice)
    if first == "pull":
        api.pull(alice.repo, "fix")
    elif first == "more work":
        record(alice, "fix", {"more": "more"})
    assert "b.txt" in api.accept(alice.repo, "fix")["paths"]
    assert (alice.root / "b.txt").read_text() == "new\n"
    assert api.accept(alice.repo, "fix")["paths"] == []
    api.undo(alice.repo)
    assert (alice.root / "b.txt").read_text() == "b\n"


@pytest.mark.parametrize("between", ["pull there", "undone pull", "rewound pull", "undone accept"])
def test_what_was_accepted_elsewhere_is_written_here_after_the_base_has_moved(alice, bob, between):
    record(alice, "fix", {"b.txt": "new\n"})
    api.accept(alice.repo, "fix")
    if between == "pull there":
        alice.write({"alices": "not the trace's work"})
        api.pull(alice.repo, "fix")
    sync(alice), sync(bob)
    before = api.show(bob.repo, "fix")["id"]
    if between != "pull there":
        (api.accept if between == "undone accept" else api.pull)(bob.repo, "fix")
        api.restore(bob.repo, before, in_place=True) if between == "rewound pull" else api.undo(bob.repo)
    assert api.accept(bob.repo, "fix")["paths"] == ["b.txt"]
    assert (bob.root / "b.txt").read_text() == "new\n"


def test_the_other_half_of_a_split_does_not_write_this_machines_accept_again(alice, bob):
    record(alice, "fix", {"b.txt": "new\n"})
    api.accept(alice.repo, "fix")
    sync(alice), sync(bob)
    record(alice, "fix", {"hers": "x"}), record(bob, "fix", {"his": "x"})
    sync(bob), sync(alice)
    alice.write({"b.txt": "edited since\n"})
    [other] = [each for each in names(alice) if each.startswith("fix-")]
    assert api.accept(alice.repo, other)["paths"] == ["his"]


def test_a_bare_undo_passes_over_what_another_machine_did(alice, bob):
    record(alice, "mine", {"b.txt": "new\n"})
    api.accept(alice.repo, "mine")
    record(bob, "his", {"x": "x"})
    api.discard(bob.repo, "his")
    sync(bob), sync(alice)
    assert api.undo(alice.repo)["undone"] == "accept"
    assert alice.repo.trace("his").state == "discarded"


def test_another_machine_s_unit_does_not_rewind_this_worktree(alice, bob):
    api.start(alice.repo, "unit")
    sync(alice), sync(bob)
    bob.write({"own": "own"})
    with pytest.raises(Refused, match="history of a real folder"):
        api.restore(bob.repo, "unit", in_place=True)
    assert (bob.root / "own").exists()


@pytest.mark.parametrize("discarder_first", [True, False])
def test_new_work_outweighs_a_discard(alice, bob, discarder_first):
    record(alice, "fix", {"b.txt": "new\n"})
    sync(alice), sync(bob)
    close(alice, "fix")
    record(bob, "fix", {"b.txt": "newer\n"})
    for each in (alice, bob, alice) if discarder_first else (bob, alice, bob):
        sync(each)
    assert alice.repo.trace("fix").state == bob.repo.trace("fix").state == "open"


def test_names_that_collide_stay_apart(alice, bob):
    for each, text in ((alice, "alice\n"), (bob, "bob\n")):
        record(each, "fix", {"b.txt": text})
        each.write({"own.txt": text})
        api.checkpoint(each.repo)
    sync(alice), sync(bob)
    assert read(bob, "fix", "b.txt") == read(bob, "worktree", "own.txt") == b"bob\n"
    assert read(bob, other_line(bob, "fix"), "b.txt") == b"alice\n"
    (theirs,) = bob.repo.store.traces.where("kind = 'remote-worktree'")
    assert read(bob, theirs.name, "own.txt") == b"alice\n"


def test_a_fork_knows_its_source(alice, bob):
    point = record(alice, "fix", {"b.txt": "new\n"})
    api.fork(alice.repo, "fix", "retry")
    sync(alice), sync(bob)
    assert bob.repo.store.traces.source(bob.repo.trace("retry")).id == point.id


def test_a_remote_that_was_emptied_is_filled_again(alice, bob, folder):
    record(alice, "fix", {"b.txt": "new\n"})
    sync(alice)
    shutil.rmtree(folder / "repositories")
    record(bob, "other", {"b.txt": "other\n"})
    sync(bob), sync(alice), sync(bob)
    assert names(alice) == names(bob) == ["fix", "other"]


def test_another_log_of_the_same_length_is_noticed(folder):
    log = folder / "repositories/default/log"
    log.mkdir(parents=True)
    (log / "000000000001").write_bytes(b"new")
    remote = Repository(FolderBucket(folder), "default")
    assert [remote.read_log(Position.of(1, seen)) for seen in (b"new", b"old")] == [[], None]


def test_a_trace_passes_from_one_remote_to_another(alice, bob, clone, tmp_path):
    record(alice, "fix", {"large": NOISE})
    sync(alice)
    api.add_remote(bob.repo, "second", str(tmp_path / "second"), background=False)
    api.sync(bob.repo)
    carol = clone(tmp_path / "second")
    sync(carol)
    assert read(carol, "fix", "large") == NOISE


def test_removing_a_remote_keeps_received_traces_whole(alice, bob, folder):
    record(alice, "fix", {"large": NOISE})
    sync(alice), sync(bob)
    away = folder.rename(folder.with_name("away"))
    with pytest.raises(Refused, match="not downloaded yet"):
        api.remove_remote(bob.repo, "origin")
    away.rename(folder)
    api.remove_remote(bob.repo, "origin")
    shutil.rmtree(folder)
    assert read(bob, "fix", "large") == NOISE


def test_another_project_is_not_mixed_in(alice, new_project, folder):
    record(alice, "fix", {"b.txt": "new\n"})
    sync(alice)
    other = new_project("other")
    other.commit("unrelated")
    record(other, "own", {"x": "x"})
    api.add_remote(other.repo, "origin", str(folder), background=False)
    with pytest.raises(Refused, match="another project"):
        sync(other)
    api.remove_remote(other.repo, "origin")
    api.add_remote(other.repo, "origin", str(folder), repository="other", background=False)
    sync(other), sync(alice)
    assert (names(alice), names(other)) == (["fix"], ["own"])


@pytest.mark.parametrize(
    "url",
    ["", "ftp://host/x", "s3://", "https://user:word@host", "https://host:port", "inside", "s3://b?x=1"],
)
def test_wrong_urls_are_refused(project, url):
    with pytest.raises(Usage):
        api.add_remote(project.repo, "origin", url)
    assert api.list_remotes(project.repo) == {"remotes": []}


def test_background_sync_sends_edits_and_catches_up_after_being_offline(clone, bob, folder):
    alice = clone(background=True)
    away = folder.rename(folder.with_name("away"))
    (alice.mount("fix") / "b.txt").write_text("offline\n")
    wait_for(lambda: api.list_remotes(alice.repo)["remotes"][0]["error"])
    away.rename(folder)
    wait_for(lambda: api.list_remotes(alice.repo)["remotes"][0]["synced"])
    sync(bob)
    assert read(bob, "fix", "b.txt") == b"offline\n"


def test_the_background_leaves_a_mount_alone(alice, bob):
    record(alice, "fix", {"b.txt": "first\n"})
    sync(alice), sync(bob)
    mount = bob.mount("fix")
    record(alice, "fix", {"b.txt": "second\n"})
    sync(alice)
    assert sync_with(bob.repo, "origin", in_background=True)["waiting"] == ["fix"]
    assert (mount / "b.txt").read_text() == "first\n"
    api.unmount(bob.repo, "fix")
    sync_with(bob.repo, "origin", in_background=True)
    assert (bob.mount("fix") / "b.txt").read_text() == "second\n"


def test_the_commands(clone, folder):
    alice, bob = clone(None), clone(None)
    record(alice, "fix", {"b.txt": "new\n"})
    assert alice.json("sync", status=5)["message"] == "there is no remote"
    for each in (alice, bob):
        each.cli("remote", "add", "origin", "../remote", "--manual")
    assert alice.cli("sync").stdout.startswith("Sent to origin: fix (2 checkpoints) (")
    assert "fix (2 checkpoints)" in bob.cli("sync", "origin").stdout
    assert bob.cli("sync").stdout == "origin is up to date.\n"
    assert bob.cli("show", "fix:b.txt").stdout == "new\n"
    assert f"origin  {folder}  repository default, manual, synced" in bob.cli("remote", "list").stdout
    bob.cli("remote", "remove", "origin")
    assert bob.json("remote", "list") == {"remotes": []}


_steps = st.lists(
    st.tuples(
        st.integers(0, 2), st.sampled_from(["edit", "edit", "sync", "sync", "label", "rebase", "fork"])
    ),
    min_size=8,
    max_size=25,
)


@settings(max_examples=12)
@given(steps=_steps)
def test_any_order_of_work_and_syncs_converges_and_loses_nothing(clone, tmp_path, steps):
    folder = tmp_path / os.urandom(4).hex()
    machines = [clone(folder) for _ in range(3)]
    written = {record(machines[0], "fix", {"b.txt": "start"}).tree}
    for each in machines:
        sync(each)
    for number, (who, step) in enumerate(steps):
        machine = machines[who]
        head = machine.repo.store.traces.head(machine.repo.trace("fix"))
        if step == "edit":
            written.add(record(machine, "fix", {f"file{who}": f"{number}"}).tree)
        elif step == "label":
            api.annotate(machine.repo, "fix", {"label": f"{number}"})
        elif step == "rebase":
            with machine.repo.store.pinned():
                live.move(machine.repo, head, head.tree, "pull", base=head.tree)
        elif step == "fork":
            api.fork(machine.repo, "fix", f"fork{number}")
        else:
            sync(machine)
    for each in machines * 2:
        sync(each)

    def everything(machine):
        traces = machine.repo.store.traces
        return {
            t.uid: (traces.base(t).id, history(machine, t.name)) for t in traces.where("kind = 'overlay'")
        }

    assert everything(machines[0]) == everything(machines[1]) == everything(machines[2])
    assert written <= {each[1] for _, line in everything(machines[0]).values() for each in line}
    assert all(sync(each)["sent"]["traces"] == {} for each in machines)

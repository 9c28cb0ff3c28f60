"""Commits travel with their trace, and only what was meant is sent."""

import pytest

from overtrace import api
from overtrace.remote.format.records import Record
from overtrace.store.errors import NotFound, Refused
from support.project import contents, shell

TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
LOOK = "git status --porcelain -b; git log --format='%H %s'; git stash list --format='%H %gs'; git tag"


def names(clone):
    return [each["name"] for each in api.list_traces(clone.repo, all=True)["traces"]]


def hand_over(sender, receiver):
    api.sync(sender.repo)
    api.sync(receiver.repo)


def test_the_other_machine_opens_on_the_same_branch_and_can_go_on(alice, bob):
    alice.write({"b.txt": "not pushed\n"})
    alice.commit("not pushed")
    here = alice.mount()
    shell("git checkout -qb fix; echo 1 > f; git add f; git commit -qm one; git tag -am v1 v1", here)
    shell("echo s >> f; git stash -q; echo staged > f; git add f; echo later > f", here)
    before = contents(bob.root / ".git")
    hand_over(alice, bob)
    there = bob.mount()
    assert shell(LOOK, there) == shell(LOOK, here)
    assert api.sync(bob.repo)["remotes"][0]["sent"]["traces"] == {}

    shell("git commit -qam two", there)
    hand_over(bob, alice)
    assert shell(LOOK, here) == shell(LOOK, there)
    log = api.log(alice.repo, "work")["checkpoints"]
    assert [each["message"] for each in log if each["commit"]] == ["two", "one"]
    assert contents(bob.root / ".git") == before


def test_commits_outlive_a_snapshot_of_the_remote(alice, bob, folder):
    shell("echo 1 > f; git add f; git commit -qm one; git rm -q f; git commit -qm two", alice.mount())
    api.fork(alice.repo, "work", "gone")
    api.sync(alice.repo)
    api.discard(alice.repo, "gone")
    api.gc(alice.repo, traces=["gone"])
    hand_over(alice, bob)
    assert shell("git show HEAD~1:f", bob.mount()) == "1\n"
    # A reader of format 1 stops at the snapshot, and then meets a record that tells it to upgrade.
    records = [file.read_bytes() for file in sorted(folder.glob("repositories/*/log/*"))]
    assert [each[:5] for each in records] == [b"OTL1=", b"OTL2+"]
    assert Record.decode(b"OTL1+" + records[1][5:]) == Record([], {})


def test_a_clone_that_lacks_the_base_commit_is_told_to_fetch(project, alice, bob):
    project.commit("newer")
    alice.git("pull", "-q")
    shell("git commit -q --allow-empty -m one", alice.mount())
    hand_over(alice, bob)
    with pytest.raises(NotFound, match="this clone lacks"):
        bob.mount()
    bob.git("fetch", "-q")
    assert shell("git log -2 --format=%s", bob.mount()) == "one\nnewer\n"


def test_a_trace_with_no_commits_opens_in_a_clone_that_lacks_its_head(alice, bob):
    alice.write({"unpushed": "x"})
    alice.commit()
    shell("echo new > new", alice.mount())
    hand_over(alice, bob)
    shown = shell("git rev-parse HEAD; git status --porcelain", bob.mount())
    assert shown == bob.git("rev-parse", "HEAD") + "?? new\n?? unpushed\n"


def test_a_secret_that_only_a_commit_holds_is_held_back_until_it_is_redacted(alice, bob):
    script = f"""blob=$(echo {TOKEN} | git hash-object -w --stdin); echo work >> b.txt
    git update-index --add --cacheinfo 100644,$blob,conf; git commit -qm one; git rm -q --cached conf"""
    shell(script, alice.mount())
    with pytest.raises(Refused) as refusal:
        api.sync(alice.repo)
    assert refusal.value.details["paths"] == ["conf"]
    api.redact(alice.repo, ["conf"])
    hand_over(alice, bob)
    look = "git log -1 --format=%s; git log --all --oneline -- conf; git status --porcelain"
    assert shell(look, bob.mount()) == "one\n M b.txt\n"
    assert api.sync(bob.repo)["remotes"][0]["sent"]["traces"] == {}
    assert shell("git log -1 --format=%s", alice.mount()) == "one\n"


def test_a_secret_in_a_commits_message_goes_once_it_is_reworded_and_scrubbed(alice, bob):
    view = alice.mount()
    shell(f"git commit -q --allow-empty -m 'use {TOKEN}'", view)
    assert TOKEN not in alice.cli("log", "work").stdout
    assert "reword the commit" in alice.json("sync", status=4)["hint"]
    shell("git commit -q --allow-empty --amend -m clean", view)
    api.sync(alice.repo, scrub=True)
    api.sync(bob.repo)
    assert shell("git log -1 --format=%s", bob.mount()) == "clean\n"


def test_one_trace_can_be_sent_alone(alice, bob):
    for name in ("one", "two"):
        api.fork(alice.repo, "main", name)
    api.memory_write(alice.repo, "private.md", "text")
    sent = alice.json("sync", "--trace", "one")["remotes"][0]["sent"]
    assert sent == {"traces": {"one": 1}, "records": 0}
    api.sync(bob.repo)
    assert names(bob) == ["one"]
    sent = api.sync(alice.repo)["remotes"][0]["sent"]
    assert list(sent["traces"]) == ["two"] and sent["records"]


def test_the_worktrees_history_stays_home_unless_asked_for_and_its_units_travel(clone, bob):
    private, open_handed = clone(worktree=False), clone(worktree=True)
    api.start(private.repo, "unit")
    private.write({"b.txt": "unit\n"})
    api.finish(private.repo)
    hand_over(private, bob)
    assert names(bob) == ["unit"]
    api.checkpoint(open_handed.repo, "worktree")
    hand_over(open_handed, bob)
    assert len(names(bob)) == 2


def test_a_redaction_reaches_worktree_history_that_was_sent_earlier(clone, bob):
    alice = clone(worktree=False)
    alice.write({"leak": "plain words\n"})
    api.checkpoint(alice.repo, "worktree")
    api.sync(alice.repo, trace="worktree")
    alice.write({"leak": None, "private": "stays home\n"})
    api.checkpoint(alice.repo, "worktree")
    api.redact(alice.repo, ["leak"])
    hand_over(alice, bob)
    files = {each["path"] for each in api.list_files(bob.repo, names(bob)[0])["files"]}
    assert "a.txt" in files and files.isdisjoint({"leak", "private"})


def test_a_submodule_that_was_cloned_in_the_trace_travels_with_its_commits(alice, bob, tmp_path):
    shell(
        "git init -q lib; cd lib; for n in 1 2; do echo $n > l; git add l; git commit -qm $n; done", tmp_path
    )
    here = alice.mount()
    shell(f"git -c protocol.file.allow=always submodule -q add {tmp_path}/lib lib; git commit -qm add", here)
    shell(
        "cd lib; echo 3 > l; git commit -qam 3; echo s > l; git stash -q; cd ..; git commit -qam bump", here
    )
    hand_over(alice, bob)
    there = bob.mount()
    look = "git status -s; cd lib; git fsck; git status -s; git log --format=%s; git stash list --format=%gd"
    assert shell(look, there).split() == ["3", "2", "stash@{0}"]
    shell("cd lib; echo 4 > l; git commit -qam 4; cd ..; git commit -qam bump", there)
    hand_over(bob, alice)
    assert shell(look, here).split() == ["4", "3", "2", "1", "stash@{0}"]
    assert shell("git fetch -q --unshallow; git rev-list --count HEAD", there / "lib") == "4\n"

"""The operation log travels with its trace."""

import pytest

from overtrace import api
from overtrace.store.errors import NotFound, Refused
from support.editing import numbered, pending, text, work
from support.remotes import names, sync


def test_an_accept_is_undone_after_sync_has_split_its_trace(alice, bob):
    work(alice, "echo 1 > p1", "fix")
    api.accept(alice.repo, "fix")
    sync(alice), sync(bob)
    work(bob, "echo bob > bob", "fix")
    work(alice, "echo alice > alice", "fix")
    sync(bob), sync(alice)
    assert api.undo(alice.repo)["paths"] == ["p1"]
    assert pending(alice, "fix") == [("added", "alice"), ("added", "p1")]
    assert [each["kind"] for each in api.operations(alice.repo)["operations"]] == ["undo", "accept"]


def test_the_halves_of_a_split_trace_merge_from_where_they_parted(alice, bob):
    work(alice, "seq 20 > new", "fix")
    sync(alice), sync(bob)
    work(bob, "sed -i 2s/.*/bob/ new", "fix")
    work(alice, "sed -i 19s/.*/alice/ new", "fix")
    sync(bob), sync(alice), sync(bob)
    for machine in (alice, bob):
        [other] = [each for each in names(machine) if each.startswith("fix-")]
        api.merge(machine.repo, [other], into="fix")
        assert {"alice", "bob"} < set(text(machine, "new", "fix").split())


def test_another_clone_knows_what_was_accepted_merged_and_left_in_conflict(alice, bob):
    work(alice, "sed -i 5s/.*/five/ a.txt; echo bad > bad", "feat")
    work(alice, "sed -i 5s/.*/rival/ a.txt", "rival")
    api.merge(alice.repo, ["feat"], into="rival", markers=True)
    api.accept(alice.repo, "feat", ["a.txt"])
    api.discard(alice.repo, "feat", ["bad"])
    alice.write({"a.txt": numbered(l5="edited since")})
    work(alice, "echo > x", "later")
    sync(alice), sync(bob)

    def log(machine):
        return [
            (each["id"], each["kind"], each["paths"]) for each in api.operations(machine.repo)["operations"]
        ]

    assert log(bob) == log(alice)
    assert [file["path"] for file in api.diff(bob.repo, "feat", accepted=True)["files"]] == ["a.txt"]
    assert api.merge(bob.repo, ["feat"], into="later")["paths"] == []
    with pytest.raises(Refused, match="unresolved"):
        api.accept(bob.repo, "rival")
    with pytest.raises(NotFound, match="no operation"):
        api.undo(bob.repo)
    with pytest.raises(NotFound, match="no record"):
        api.undo(bob.repo, operation=log(bob)[1][0])
    assert api.undo(bob.repo, "feat")["paths"] == ["bad"]
    sync(bob), sync(alice)
    assert api.operations(alice.repo, "feat")["operations"][1]["undone_by"]

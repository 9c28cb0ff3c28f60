"""The operation log, and what follows from it: undo, merge bases, what was accepted, and conflicts."""

import pytest

from overtrace import api
from overtrace.ops.supervise import rivals
from overtrace.store.errors import Conflict, NotFound, Refused, Usage
from support.editing import numbered, pending, text, work
from support.project import shell


def line(number, new):
    return f"sed -i '{number}s/.*/{new}/' a.txt"


def log(project, trace=None):
    return api.operations(project.repo, trace)["operations"]


def landed(project, trace="work"):
    return {file["path"]: file["patch"] for file in api.diff(project.repo, trace, accepted=True)["files"]}


def conflicts(project, trace="work"):
    return [each["path"] for each in api.status(project.repo, trace)["conflicts"]]


def test_each_operation_is_listed_once_with_its_paths(project):
    repo = project.repo
    work(project, "echo 1 > p1; echo 2 > p2; echo bad > bad")
    work(project, "echo o > other", "other")
    api.accept(repo, "work", ["p1"])
    api.discard(repo, "work", ["bad"])
    api.merge(repo, ["other"], into="work")
    api.restore(repo, "work~1", in_place=True)
    project.write({"b.txt": "new\n"})
    api.pull(repo, "work")
    api.discard(repo, "other")
    api.undo(repo)
    assert [
        (each["kind"], each["trace"], each["paths"]) for each in project.json("operations")["operations"]
    ] == [
        ("undo", "other", ["other"]),
        ("discard", "other", ["other"]),
        ("pull", "work", ["b.txt"]),
        ("restore", "work", ["other"]),
        ("merge", "work", ["other"]),
        ("discard", "work", ["bad"]),
        ("accept", "work", ["p1"]),
    ]
    undo, discard = log(project, "other")
    assert (undo["undoes"], discard["undone_by"]) == (discard["id"], undo["id"])
    [accept] = log(project, "worktree")
    assert (accept["trace"], sorted(accept["wrote"])) == ("work", ["work", "worktree"])
    assert f"{discard['id']}  " in project.cli("operations", "other").stdout


def test_an_earlier_operation_is_undone_and_later_work_stays(project):
    repo = project.repo
    work(project, "echo 1 > p1; echo 2 > p2")
    api.accept(repo, "work", ["p1"])
    api.accept(repo, "work")
    first = log(project)[-1]["id"]
    assert project.json("undo", "--operation", first[:6])["paths"] == ["p1"]
    assert [(project.root / name).exists() for name in ("p1", "p2")] == [False, True]
    assert (pending(project), list(landed(project))) == ([("added", "p1")], ["p2"])
    assert repo.trace("work").state == "open"
    assert log(project)[0]["id"] in project.json("undo", "--operation", first, status=4)["hint"]
    api.undo(repo)
    assert (pending(project), list(landed(project))) == ([], ["p1", "p2"])
    api.undo(repo, operation=first)
    assert pending(project) == [("added", "p1")]
    for bad in ("", "zzzz", "0" * 12, "%", "\udcff" * 4):
        with pytest.raises(NotFound):
            api.undo(repo, operation=bad)


def test_undoing_an_accept_leaves_a_later_discard(project):
    work(project, "echo 1 > p1; echo 2 > p2")
    api.accept(project.repo, "work", ["p1"])
    api.discard(project.repo, "work")
    api.undo(project.repo, operation=log(project)[-1]["id"])
    assert project.repo.trace("work").state == "discarded"
    api.undo(project.repo, "work")
    assert pending(project) == [("added", "p1"), ("added", "p2")]


def test_annotations_steer_nothing(project):
    repo = project.repo
    project.write({"b.txt": "mine\n"})
    work(project, "echo b > b.txt")
    other = work(project, "echo o > other", "other")
    forged = {"git.commit": "x", "pulled": "x", "merged": other, "state.before": "discarded", "paired": other}
    for revision in ("work@base", "work"):
        api.annotate(repo, revision, forged)
    with pytest.raises(Refused, match="not committed"):
        api.accept(repo, "work")
    assert api.merge(repo, ["other"], into="work")["paths"] == ["other"]
    api.annotate(repo, "work", forged)
    api.undo(repo, "work")
    assert (repo.trace("work").state, text(project, "other")) == ("open", None)


def test_an_accept_does_not_hide_a_conflict_from_a_trace_that_lacks_it(project):
    api.fork(project.repo, "worktree", "first")
    project.write({"a.txt": numbered(l6="six")})
    project.commit()
    work(project, f"{line(5, 'five')}; echo new > new", "feat")
    for _ in range(2):
        with pytest.raises(Conflict):
            api.merge(project.repo, ["feat"], into="first")
        api.accept(project.repo, "feat")


@pytest.mark.parametrize("pulls", [False, True])
def test_accepted_work_is_not_merged_into_a_trace_that_descends_from_it(project, pulls):
    if pulls:
        api.fork(project.repo, "worktree", "work")
    work(project, f"{line(5, 'five')}; echo new > new", "feat")
    api.accept(project.repo, "feat")
    project.write({"a.txt": numbered(l5="edited since"), "new": None})
    api.pull(project.repo, "work") if pulls else api.fork(project.repo, "worktree", "work")
    work(project, "echo more > more", "feat")
    assert api.merge(project.repo, ["feat"], into="work")["paths"] == ["more"]


@pytest.mark.parametrize("away", ["undo", "reset", "branch"])
def test_accepted_work_that_left_the_worktree_is_merged(project, away):
    work(project, f"{line(5, 'five')}; echo new > new", "feat")
    api.accept(project.repo, "feat")
    if away == "undo":
        api.undo(project.repo)
    else:
        project.commit()
        project.git(*(["reset", "--hard"] if away == "reset" else ["checkout", "-b", "old"]), "-q", "HEAD~")
    api.fork(project.repo, "worktree", "work")
    assert api.merge(project.repo, ["feat"], into="work")["paths"] == ["a.txt", "new"]


def test_a_merge_still_counts_after_an_unrelated_step_back(project):
    repo = project.repo
    work(project, line(5, "five"), "feat")
    work(project, "echo x > x")
    api.merge(repo, ["feat"], into="work")
    api.discard(repo, "work", ["x"])
    work(project, line(5, "FIVE"), "feat")
    api.merge(repo, ["feat"], into="work")
    assert text(project, "a.txt") == numbered(l5="FIVE")


def test_what_was_accepted_is_every_accept_and_nothing_else(project):
    repo = project.repo
    work(project, f"echo 1 > p1; echo 2 > p2; echo bad > bad; {line(2, 'two')}; {line(30, 'rejected')}")
    hunk = api.diff(repo, "work", paths=["a.txt"])["files"][0]["hunks"][0]["id"]
    api.accept(repo, "work", ["p1"], [hunk])
    project.write({"b.txt": "the user's\n", "a.txt": numbered(l2="two", l15="the user's")})
    api.pull(repo, "work")
    api.accept(repo, "work", ["p2"])
    status = api.status(repo, "work")
    assert [each["path"] for each in status["accepted_changes"]] == ["a.txt", "p1", "p2"]
    assert [each["path"] for each in status["changes"]] == ["a.txt", "bad"]
    api.discard(repo, "work", ["bad", "a.txt"])
    api.accept(repo, "work")
    patch = project.cli("export", "work", "--patch").stdout
    assert [each for each in patch.splitlines() if each[0] in "+-" and each[1] not in "+-"] == [
        *("-2", "+two", "+1", "+2")
    ]
    assert patch == project.cli("diff", "work", "--accepted").stdout
    assert [file["path"] for file in api.export_agent_trace(repo, "work")["files"]] == ["a.txt", "p1", "p2"]


def test_a_trace_that_landed_nothing_exports_nothing(project):
    work(project, "echo bad > bad")
    api.discard(project.repo, "work", ["bad"])
    api.accept(project.repo, "work")
    assert api.export_patch(project.repo, "work")["patch"] == ""


@pytest.fixture
def conflicted(project):
    work(project, f"{line(5, 'ours')}; echo x > x")
    project.write({"a.txt": numbered(l5="theirs")})
    project.commit()
    api.pull(project.repo, "work", markers=True)
    return project


def test_markers_are_shown_and_refused_until_they_are_edited_out(conflicted):
    assert "a.txt: both sides changed" in conflicted.cli("status", "work").stdout
    for paths in ([], ["--", "a.txt"]):
        assert conflicted.json("accept", "work", *paths, status=4)["paths"] == ["a.txt"]
    api.accept(conflicted.repo, "work", ["x"])
    work(conflicted, "sed -i '/^<<<<<<</d' a.txt")
    assert conflicts(conflicted) == ["a.txt"]
    work(conflicted, "sed -i '/^=======/,/^>>>>>>>/d' a.txt")
    assert conflicts(conflicted) == []
    api.restore(conflicted.repo, "work~2", in_place=True)
    assert conflicts(conflicted) == ["a.txt"]
    api.undo(conflicted.repo, "work")
    api.accept(conflicted.repo, "work")
    assert (conflicted.root / "a.txt").read_text() == numbered(l5="ours")


def test_markers_are_followed_through_forks_merges_and_renames(conflicted):
    api.fork(conflicted.repo, "work", "fork")
    work(conflicted, "mv a.txt moved.txt", "fork")
    api.fork(conflicted.repo, "worktree", "all")
    api.merge(conflicted.repo, ["fork"], into="all")
    assert conflicts(conflicted, "fork") == conflicts(conflicted, "all") == ["moved.txt"]
    with pytest.raises(Refused):
        api.accept(conflicted.repo, "all")
    api.accept(conflicted.repo, "all", markers=True)
    assert conflicts(conflicted, "all") == []


def test_a_file_that_only_shows_markers_is_no_conflict(conflicted):
    api.undo(conflicted.repo, "work")
    work(conflicted, r"printf '<<<<<<< a\n=======\n>>>>>>> b\n' > guide.md")
    assert conflicts(conflicted) == []
    api.accept(conflicted.repo, "work", ["guide.md"])


def test_a_conflict_at_which_git_stopped_inside_the_trace(project):
    mount = project.mount()
    sides = f"git checkout -qb side; {line(5, 'side')}; git commit -qam side; git checkout -q main"
    shell(f"{sides}; {line(5, 'main')}; git commit -qam main; ! git merge side", mount)
    assert conflicts(project) == project.json("accept", "work", status=4)["paths"] == ["a.txt"]
    (mount / "a.txt").write_text(numbered(l5="both"))
    api.accept(project.repo, "work")


def test_conflicts_without_markers(project):
    project.write({"image": b"\0"})
    project.commit()
    work(project, r"echo edited > b.txt; printf '\0ours' > image")
    project.write({"b.txt": None, "image": b"\0theirs"})
    project.commit()
    api.pull(project.repo, "work", markers=True)
    assert conflicts(project) == project.json("accept", "work", status=4)["paths"] == ["b.txt", "image"]
    api.accept(project.repo, "work", ["b.txt"])
    work(project, "rm image~*")
    assert conflicts(project) == []
    api.accept(project.repo, "work")


@pytest.fixture
def all_are_rivals(monkeypatch):
    """As if one `run --attempts` had made every trace."""
    monkeypatch.setattr(rivals, "_attempts_with", lambda repo, _: repo.store.traces.open_overlays())


def test_several_traces_are_discarded_as_one_operation(project, all_are_rivals):
    repo = project.repo
    for name in "abc":
        work(project, f"echo > {name}", name)

    def states():
        return [repo.trace(name).state for name in "abc"]

    project.cli("discard", "a", "typo", status=5)
    project.cli("discard", "a", "b", "--", "a", status=2)
    assert project.json("discard", "a", "b", "c", "a")["traces"] == ["a", "b", "c"]
    [operation] = log(project)
    api.undo(repo, "b")
    assert states() == ["discarded", "open", "discarded"]
    assert log(project)[1]["undone_by"] is None
    assert api.undo(repo, operation=operation["id"])["others"] == ["c"]
    assert states() == ["open"] * 3

    api.accept(repo, "a", discard_rivals=True)
    for expected in (["open"] * 3, ["accepted", "discarded", "discarded"], ["open"] * 3):
        api.undo(repo)
        assert (states(), (project.root / "a").exists()) == (expected, expected[0] == "accepted")


def test_a_refused_accept_keeps_its_rivals(project, all_are_rivals):
    work(project, "echo ours > b.txt")
    work(project, "echo > x", "rival")
    project.write({"b.txt": "theirs\n"})
    with pytest.raises(Conflict):
        api.accept(project.repo, "work", discard_rivals=True)
    assert (project.repo.trace("rival").state, log(project)) == ("open", [])


def test_an_action_is_refused_if_what_was_chosen_has_changed_since_it_was_seen(project):
    repo = project.repo
    seen = work(project, f"echo 1 > p1; echo 2 > p2; echo 3 > p3; {line(2, 'two')}")
    hunk = api.diff(repo, "work", paths=["a.txt"])["files"][0]["hunks"][0]["id"]
    work(project, f"echo changed > p2; {line(30, 'later')}")
    for action in (["accept", "work"], ["discard", "work"], ["restore", "work@base", "--in-place"]):
        assert project.json(*action, "--expect", seen, status=4)["paths"] == ["a.txt", "p2"]
        assert project.json(*action, "--expect", seen, "--", "p2", status=4)["paths"] == ["p2"]
    assert log(project) == []
    api.accept(repo, "work", ["p1"], expect=seen)
    api.accept(repo, "work", ["a.txt"], [hunk], expect=seen)
    api.discard(repo, "work", ["p3"], expect=seen)
    with pytest.raises(Usage):
        api.accept(repo, "work", expect="worktree")

    # No file of the trace changes, but more is pending than was shown.
    seen = api.checkpoint(repo, "work")["id"]
    api.undo(repo, operation=log(project)[-1]["id"])
    with pytest.raises(Refused) as refusal:
        api.accept(repo, "work", expect=seen)
    assert refusal.value.details["paths"] == ["p1"]


@pytest.mark.parametrize(
    "script",
    [
        "git commit -qam ours; git merge side || git add -A",
        "git commit -qam ours; git cherry-pick side || git commit -qam both",
        "git stash -q; git merge -q side; git stash pop || git reset -q",
    ],
)
def test_markers_that_git_wrote_are_a_conflict_also_once_staged_or_committed(project, script):
    mount = project.mount()
    shell("git checkout -qb side; echo theirs > a.txt; git commit -qam theirs; git checkout -q -", mount)
    shell(f"echo ours > a.txt; {script}", mount)
    api.fork(project.repo, "work", "fork")
    for trace in ("work", "fork"):
        assert [each["path"] for each in api.status(project.repo, trace)["conflicts"]] == ["a.txt"]
        for operation in (api.accept, api.branch):
            with pytest.raises(Refused, match="unresolved conflicts"):
                operation(project.repo, trace)
    (mount / "a.txt").write_text("both\n")
    assert api.status(project.repo, "work")["conflicts"] == []

"""A plain `pull` into a trace that began at a git ref."""

import pytest

from overtrace import api
from overtrace.store.errors import Conflict, Refused
from support.project import shell


def inside(project, script):
    return project.cli("run", "fix", "--", "sh", "-ec", script).stdout


def changed(project):
    return [each["path"] for each in api.status(project.repo, "fix")["changes"]]


@pytest.fixture
def ported(project):
    """Since the trace began at stable, that has a new commit. The worktree is on main, and dirty."""
    project.git("branch", "stable")
    api.fork(project.repo, "stable", "fix")
    inside(project, "echo fix > b.txt")
    shell(
        "git switch -q stable; echo stable > s.txt; git add .; git commit -qm stable; git switch -q main;"
        "echo main > m.txt; git add .; git commit -qm main; echo dirty > a.txt",
        project.root,
    )
    return project


def test_it_brings_that_ref_and_nothing_of_the_worktree(ported):
    data = api.pull(ported.repo, "fix")
    assert (data["source"], data["paths"], changed(ported)) == ("stable", ["s.txt"], ["b.txt"])
    assert inside(ported, "git status -sb; git log -1 --format=%s") == "## stable\n M b.txt\nstable\n"
    assert api.pull(ported.repo, "fix")["paths"] == []
    api.undo(ported.repo, "fix")
    assert inside(ported, "git status -sb; test ! -e s.txt") == "## stable\n M b.txt\n"
    assert changed(ported) == ["b.txt"]
    api.pull(ported.repo, "fix")
    assert api.branch(ported.repo, "fix", message="fix")["commits"] == 1
    assert ported.git("diff", "--name-only", "stable", "fix") == "b.txt\n"


def test_the_traces_own_commits_stay(ported):
    inside(ported, "git commit -qam fix")
    api.pull(ported.repo, "fix")
    assert changed(ported) == ["b.txt"]
    api.branch(ported.repo, "fix", message="merge")
    assert ported.git("diff", "--name-only", "stable...fix") == "b.txt\n"
    assert "main" not in ported.git("log", "--format=%s", "fix").split()


def test_a_conflict_names_that_ref(ported):
    inside(ported, "echo mine > s.txt")
    with pytest.raises(Conflict) as raised:
        api.pull(ported.repo, "fix")
    assert "git rebase stable" in raised.value.hint


def test_the_worktree_comes_only_when_asked_for(ported):
    with pytest.raises(Refused, match="began at stable"):
        next(api.follow(ported.repo, "fix"))
    assert api.pull(ported.repo, "fix", worktree=True)["paths"] == ["a.txt", "m.txt"]
    ported.write({"later": "x"})
    assert api.pull(ported.repo, "fix")["paths"] == ["later"]


def test_a_worktree_that_is_behind_takes_no_commit_back(project):
    project.write({"upstream": "new\n"})
    project.commit()
    shell("git update-ref refs/remotes/origin/main HEAD; git reset -q --hard HEAD~", project.root)
    api.fork(project.repo, "origin/main", "fix")
    assert api.pull(project.repo, "fix")["paths"] == []
    project.git("merge", "-q", "origin/main")
    project.write({"a.txt": "dirty\n"})
    assert api.pull(project.repo, "fix")["paths"] == ["a.txt"]


@pytest.mark.parametrize(
    "script",
    ["", "echo 2 > new", "rm new", "chmod +x new", "git checkout -q HEAD~ b.txt; git reset -q", "rm -r dir"],
)
def test_branch_reads_the_worktree_only_for_uncommitted_work(project, monkeypatch, script):
    from overtrace.ops.core import snapshots

    api.fork(project.repo, "main", "fix")
    inside(
        project, f"echo 1 > new; git rm -q a.txt; echo 1 > b.txt; git add -A; git commit -qm one\n{script}"
    )
    scans, read = [], snapshots.read_worktree
    monkeypatch.setattr(snapshots, "read_worktree", lambda *given: scans.append(1) or read(*given))
    data = api.branch(project.repo, "fix", "home", message="rest")
    assert data["made_commit"] == bool(scans) == bool(script)


def test_commits_stay_the_traces_own_after_branch_and_pull(project):
    from overtrace.worktree.git import trace_state

    api.fork(project.repo, "HEAD", "fix")
    inside(project, "echo 1 > b.txt; git commit -qam one")
    commit = api.branch(project.repo, "fix")["commit"]
    api.pull_refs(project.repo, "fix")
    assert api.branch(project.repo, "fix")["commits"] == 1
    store = project.repo.store
    stored = trace_state.load(store, store.traces.head(project.repo.trace("fix")).attached)[""]
    assert commit in {each.id for each in trace_state.stored_objects(store, stored.tree)}

import pytest

from overtrace import api
from overtrace.store.errors import NotFound, Refused, Usage
from support.project import shell


def changed(project, trace):
    return [change["path"] for change in api.status(project.repo, trace)["changes"]]


def edit(project, path):
    project.write({path: f"edited {path}"})
    return api.checkpoint(project.repo)


def test_a_unit_holds_what_happened_between_start_and_finish(project):
    project.write({"before": "x"})
    project.cli("start", "login")
    edit(project, "a.txt")
    project.write({"b.txt": "not yet in a checkpoint"})
    assert project.json("finish") == {"trace": "login", "checkpoints": 2}
    edit(project, "after")
    assert changed(project, "login") == ["a.txt", "b.txt"]
    assert changed(project, "worktree") == ["a.txt", "after", "b.txt"]
    with pytest.raises(NotFound):
        api.finish(project.repo)


def test_labels_reach_both_copies_and_a_unit_rewinds_the_worktree(project):
    api.start(project.repo, "login")
    project.write({"b.txt": "green"})
    api.checkpoint(project.repo, message="works", annotations={"tests": "pass"})
    api.annotate(project.repo, "login", {"reviewed": "yes"})
    project.write({"b.txt": "red"})
    assert api.show(project.repo, "worktree@reviewed=yes")["message"] == "works"
    assert api.show(project.repo, "login@tests=pass")["message"] == "works"
    api.restore(project.repo, "login@tests=pass", in_place=True)
    assert (project.root / "b.txt").read_text() == "green"
    assert api.show(project.repo, "login")["cause"] == "restore"


def test_a_new_branch_starts_a_unit_once_there_is_work_on_it(project):
    api.checkpoint(project.repo)
    shell("git switch -qc idle", project.root)
    api.checkpoint(project.repo)
    shell("git switch -qc fix/login", project.root)
    edit(project, "a.txt")
    shell("git commit -qam fix; git switch -q --detach", project.root)
    api.checkpoint(project.repo)
    shell("git switch -q fix/login", project.root)
    edit(project, "new")
    shell("git switch -q main", project.root)
    api.checkpoint(project.repo)
    edit(project, "b.txt")
    assert api.trace_names(project.repo) == ["worktree", "fix-login", "main"]
    assert changed(project, "fix-login") == ["a.txt", "new"]
    assert changed(project, "main") == ["b.txt"]


def test_a_named_unit_outlasts_a_new_branch_and_ends_at_the_next_start(project):
    api.start(project.repo, "one")
    shell("git switch -qc topic", project.root)
    edit(project, "a.txt")
    api.start(project.repo, "two")
    edit(project, "b.txt")
    assert (changed(project, "one"), changed(project, "two")) == (["a.txt"], ["b.txt"])


@pytest.mark.parametrize(("name", "error"), [("one", Refused), ("Worktree.x", Usage), ("a b", Usage)])
def test_a_name_that_cannot_be_used_leaves_the_present_unit_recording(project, name, error):
    api.start(project.repo, "one")
    with pytest.raises(error):
        api.start(project.repo, name)
    edit(project, "a.txt")
    assert changed(project, "one") == ["a.txt"]


def test_a_discarded_unit_stops_recording(project):
    api.start(project.repo, "one")
    edit(project, "a.txt")
    api.discard(project.repo, "one")
    edit(project, "b.txt")
    assert "b.txt" not in changed(project, "one")

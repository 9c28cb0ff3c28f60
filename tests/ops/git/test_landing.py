"""An open trace closes when its work is on the main branch, and pruning keeps what only a trace has."""

import subprocess

import pytest

from overtrace import api
from support.project import shell


def states(project, all=False):
    return {each["name"]: each["state"] for each in api.list_traces(project.repo, all)["traces"]}


def work(project, script, trace="work"):
    shell(script, project.mount(trace))
    api.unmount(project.repo, trace)


@pytest.mark.parametrize(
    "how",
    [
        "git merge -q --no-ff -m merge work",
        "git merge -q --squash work; git commit -qm s",
        "git cherry-pick ..work",
    ],
)
def test_a_merge_a_squash_or_a_rebase_closes_it(project, how):
    work(project, "sed -i 1s/.*/one/ a.txt; git commit -qam one; git rm -q b.txt; echo new > new")
    work(project, "sed -i 20s/.*/rival/ a.txt", "rival")
    api.branch(project.repo, "work", message="rest")
    shell("sed -i 40s/.*/forty/ a.txt; git commit -qam other", project.root)
    assert states(project) == {"work": "open", "rival": "open"}
    shell(how, project.root)
    assert [(each["name"], each["overlaps"]) for each in api.list_traces(project.repo)["traces"]] == [
        ("rival", {})
    ]
    assert states(project, all=True)["work"] == "landed"
    assert api.gc(project.repo, dry_run=True, days=0)["pruned"] == ["work"]
    work(project, "echo more >> new")
    assert states(project)["work"] == "open"


def test_nearly_all_is_not_enough(project):
    work(project, "seq 100 > new")
    project.write({"new": "".join(f"{n}\n" for n in range(1, 100))})
    project.commit()
    assert states(project) == {"work": "open"}


def test_porting_a_fix_that_main_already_has_is_not_landing(project):
    project.git("branch", "stable")
    project.write({"b.txt": "fixed\n"})
    project.commit()
    api.fork(project.repo, "stable", "work")
    work(project, "git cherry-pick main")
    project.commit("later")
    assert states(project) == {"work": "open"}


@pytest.mark.parametrize(
    "aside",
    [
        "git checkout -qb alt; echo p > p; git add p; git commit -qm alt; git checkout -q main",
        "echo stashed >> b.txt; git stash -q",
    ],
)
def test_a_branch_or_a_stash_that_exists_nowhere_else_keeps_the_trace(project, aside):
    work(project, f"{aside}; echo work >> a.txt")
    shell("echo work >> a.txt; git commit -qam landed", project.root)
    assert states(project) == {"work": "open"}
    api.accept(project.repo, "work")
    assert [each["reason"] for each in api.gc(project.repo, days=0)["kept"]] == ["commits or stashes"]
    bundle = api.export_bundle(project.repo, str(project.root.parent / "work.bundle"), "work")["path"]
    project.git("fetch", "-q", bundle, "refs/*:refs/saved/*")
    assert api.gc(project.repo, days=0)["pruned"] == ["work"]


def test_a_second_list_starts_no_git(project, monkeypatch):
    work(project, "echo x > x")
    project.commit()
    states(project), states(project)
    monkeypatch.setattr(subprocess, "Popen", None)
    assert states(project) == {"work": "open"}


ASIDE = "git switch -q --detach; echo x > x; git add x; git commit -qm aside"


@pytest.mark.parametrize(
    ("script", "is_kept"),
    [
        (f"{ASIDE}; git switch -q main", True),
        ("git update-ref refs/wip/x $(git commit-tree -p HEAD -m aside HEAD^{tree})", True),
        ("echo staged > b.txt; git add b.txt; git show HEAD:b.txt > b.txt", True),
        ("git switch -q --detach; git switch -q main; git update-ref refs/wip/x HEAD", False),
        ("git commit -q --allow-empty -m old; git commit -q --allow-empty --amend -m new", False),
    ],
)
def test_pruning_keeps_what_only_the_traces_git_has(project, script, is_kept):
    work(project, f"{script}; echo new > new; git add new")
    shell("echo new > new; git add new; git commit -qm landed", project.root)
    assert api.gc(project.repo, dry_run=True, days=0)["pruned"] == ["work"] * (not is_kept)

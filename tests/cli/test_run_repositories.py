"""Each kind of repository, through a mount and through `run`."""

import pytest

from overtrace import api
from support.project import Project, contents, shell
from support.sandboxed import inside

START = """
    mkdir dir; echo a > a.txt; echo one > dir/one.txt; git add -A; git commit -qm first
    echo b > b.txt; git add -A; git commit -qm second
"""
ORIGIN = f"git init -q origin; (cd origin; {START})"
# How to make `repo`, and what must hold in a trace of it.
KINDS = {
    "shallow": (
        f"{ORIGIN}; git clone -q --depth 1 file://$PWD/origin repo",
        "test $(git rev-list --count HEAD) = 1; git fsck",
    ),
    "sparse": (
        f"{ORIGIN}; git clone -q --sparse origin repo",
        "test ! -e dir; git sparse-checkout list; git show HEAD:dir/one.txt",
    ),
    "linked": (
        f"{ORIGIN}; git -C origin worktree add -q ../repo",
        "test $(git branch --show-current) = repo",
    ),
    "shared": (f"{ORIGIN}; git clone -q --shared origin repo", "git fsck; git show HEAD:a.txt"),
    "sha256": (
        f"git init -q --object-format=sha256 repo; cd repo; {START}",
        "test $(git rev-parse HEAD | wc -c) = 65",
    ),
    "lfs": (
        f"git lfs install --skip-repo; git init -q repo; cd repo; git lfs track b.txt; {START}",
        "git show HEAD:b.txt | grep oid; rm b.txt; git checkout -q b.txt; test $(cat b.txt) = b",
    ),
    "nested": (
        f"git init -q repo; cd repo; {START} git init -q inner; cd inner; {START}",
        "git -C inner commit -q --allow-empty -m inner; git -C inner show HEAD:a.txt",
    ),
    "submodule": (
        f"{ORIGIN}; git init -q repo; cd repo; {START}"
        "git -c protocol.file.allow=always submodule -q add ../origin; git commit -qm third",
        "git submodule status | grep '^ '; git -C origin show HEAD:a.txt",
    ),
    "no commits": ("git init -q repo; echo a > repo/a.txt", "test -z $(git rev-parse -q --verify HEAD)"),
    "mid-rebase": (
        f"git init -q repo; cd repo; {START}GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi --root",
        "git status | grep 'rebase in progress'",
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_git_works_in_a_trace_and_the_work_lands(kind, home, tmp_path, request):
    making, check = KINDS[kind]
    place = tmp_path / "a place"
    place.mkdir()
    shell(making.replace("file://$PWD", '"file://$PWD"'), place)
    project = Project(place / "repo")
    request.addfinalizer(project.finish)
    state = "git status --short --branch; git for-each-ref"
    expected, before = shell(state, project.root), contents(place, skip=())

    mount = project.mount("mounted")
    assert shell(state, mount) == expected
    shell(check, mount)
    assert inside(project, state) == expected.strip()
    inside(project, f"{check}; echo more >> a.txt; git add a.txt; git commit -qm work")
    assert contents(place, skip=()) == before

    assert api.accept(project.repo, "work")["paths"] == ["a.txt"]
    assert (project.root / "a.txt").read_text() == "a\nmore\n"


def test_a_folder_that_is_no_repository_can_become_one_inside(home, tmp_path, request):
    project = Project(tmp_path / "plain")
    project.write({"a.txt": "a"})
    request.addfinalizer(project.finish)
    assert inside(project, "git init -q; git add -A; git commit -qm first; git log --format=%an") == "Test"
    assert not (project.root / ".git").exists()


def test_a_traces_commits_outlive_a_prune_in_the_worktree(project):
    inside(project, "echo x > b.txt; git commit -qam inside")
    shell(
        "git commit -q --amend -m other; git reflog expire --expire=now --all; git gc -q --prune=now",
        project.root,
    )
    assert inside(project, "git fsck --no-dangling; git log --format=%s").split() == ["inside", "start"]
    assert shell("git log --format=%s", project.mount()).split() == ["inside", "start"]


def test_a_new_repository_in_a_mount_works(project):
    script = "echo x > part.tmp; mv part.tmp whole; git init -q fresh; mv whole fresh; git -C fresh status -s"
    assert shell(script, project.mount("mounted")).strip() == inside(project, script) == "?? whole"

"""`branch` with a submodule that only the trace has cloned."""

import pytest

from overtrace import api
from overtrace.store.errors import Refused
from support.project import shell

GIT = "git -c protocol.file.allow=always"
CLONE = "git init -q /tmp/lib; cd /tmp/lib; echo lib > l; git add l; git commit -qm lib; cd - >/dev/null"
ADD = f"{CLONE}; {GIT} submodule -q add /tmp/lib vendor/lib; git commit -qm add"
EXTEND = "echo more >> vendor/lib/l; git -C vendor/lib commit -qam more; git commit -qam bump"


def inside(project, script):
    project.cli("run", "work", "--", "sh", "-ec", script)


def test_its_commits_are_there_for_submodule_update(project):
    inside(project, f"{ADD}; {EXTEND}")
    data = api.branch(project.repo, "work")
    assert (data["submodules"], data["left"]) == (["vendor/lib"], [])
    inside(project, f"{EXTEND}; echo wip > vendor/lib/wip")
    data = api.branch(project.repo, "work")
    assert data["submodules"] == ["vendor/lib"] and "uncommitted changes in vendor/lib" in data["left"][0]
    script = (
        "git switch -q work; git submodule -q update --init; cd vendor/lib; git fsck; git status -s; cat l"
    )
    assert shell(f"{script}; git remote get-url origin", project.root) == "lib\nmore\nmore\n/tmp/lib\n"


def test_one_without_commits_of_its_own_is_left_for_git_to_clone(project):
    inside(project, ADD)
    data = api.branch(project.repo, "work")
    assert (data["submodules"], data["left"]) == ([], [])
    assert not (project.root / ".git/modules").exists()


def test_files_in_a_submodule_that_nobody_has_cloned_make_no_empty_branch(project):
    shell(
        f"mkdir lib; git update-index --add --cacheinfo 160000,{'1' * 40},lib; git commit -qm lib",
        project.root,
    )
    inside(project, "echo work > lib/file")
    with pytest.raises(Refused, match="uncommitted changes in lib"):
        api.branch(project.repo, "work")
    assert project.git("branch", "--list", "work") == ""

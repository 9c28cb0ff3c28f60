"""Faults that the model of work has found, each shrunk to an ordinary test."""

import os

import pytest

from overtrace import api
from support.project import shell


def test_a_stash_with_an_empty_tree_is_whole_in_another_clone(project, new_project, tmp_path):
    other = new_project("other")
    other.git("pull", "-q", str(project.root))
    shell("echo more >> b.txt; git stash -qu", project.mount())
    for each in (project, other):
        api.add_remote(each.repo, "origin", str(tmp_path / "remote"), background=False)
        api.sync(each.repo)
    shell("git fsck --no-dangling; git stash pop -q", other.mount())


RULE = "echo local.cfg >> .gitignore; echo private > local.cfg"
COMMIT = "git add .gitignore; git commit -qm Ignore"


@pytest.mark.parametrize("is_first_use", [True, False])
@pytest.mark.parametrize(
    "script",
    [
        f"git branch old; {RULE}; {COMMIT}; git checkout -q old",
        f"git branch old; {RULE}; {COMMIT}; git checkout -q old; git checkout -qb newer",
        f"{RULE}; {COMMIT}; git reset -q --hard HEAD~",
        f"{RULE}; git add .gitignore; git stash -q",
    ],
)
def test_a_rule_that_git_took_away_before_any_scan_saw_it_still_hides(project, script, is_first_use):
    if not is_first_use:
        api.checkpoint(project.repo, "worktree")
    shell(f"echo work > new.txt; {script}", project.root)
    for name in ("first", "second"):
        assert {"local.cfg", "new.txt"} & set(os.listdir(project.mount(name))) == {"new.txt"}


@pytest.mark.parametrize("is_first_use", [True, False])
@pytest.mark.parametrize("way", ["git checkout -q --recurse-submodules old", "git -C lib checkout -q HEAD~"])
def test_such_a_rule_of_a_submodule_still_hides(project, new_project, way, is_first_use):
    source = new_project("lib")
    source.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", source.root, "lib")
    project.commit()
    if not is_first_use:
        api.checkpoint(project.repo, "worktree")
    rule = f"cd lib; echo work > new.txt; {RULE}; {COMMIT}; cd .."
    shell(f"git branch old; {rule}; git commit -qam Bump; {way}", project.root)
    for name in ("first", "second"):
        assert {"local.cfg", "new.txt"} & set(os.listdir(project.mount(name) / "lib")) == {"new.txt"}


@pytest.mark.parametrize("way", [f"{COMMIT}; git checkout -q HEAD~", "git add .gitignore; git stash -q"])
def test_such_a_rule_is_found_in_a_reftable(project, way):
    if "migrate" not in shell("git refs -h 2>&1", project.root, check=False):
        (
            project.root / ".git/reftable"
        ).mkdir()  # this git is too old for one, but is then asked the same way
    else:
        project.git("refs", "migrate", "--ref-format=reftable")
    shell(f"echo work > new.txt; {RULE}; {way}", project.root)
    assert {"local.cfg", "new.txt"} & set(os.listdir(project.mount())) == {"new.txt"}


def test_such_a_rule_hides_no_later_file_and_none_that_was_freed_by_hand(project):
    shell(f"git branch old; echo later.cfg > .gitignore; {RULE}; {COMMIT}; git checkout -q old", project.root)
    shell("echo work > later.cfg; touch -d '1 minute' later.cfg", project.root)
    assert (project.mount("first") / "later.cfg").exists()
    shell("git checkout -q main; git checkout -q old; git checkout -q main; : > .gitignore", project.root)
    shell("echo work > later.cfg; touch -d '1 minute ago' later.cfg", project.root)
    assert (project.mount("second") / "later.cfg").exists()


@pytest.mark.parametrize(
    ("mine", "later", "expected"),
    [
        (":", "echo later >> b.txt", ["-1", "+first", "+later"]),
        ("mv a.txt moved.txt", "echo later >> b.txt", ["-1", "+first", "+later"]),
        ("rm a.txt", "echo later >> b.txt", ["-1", "+first", "+later"]),
        (":", "sed -i s/^40/later/ a.txt", ["-1", "+first", "-40", "+later"]),
        (":", "sed -i s/^mine$/later/ a.txt", ["-1", "+later"]),
    ],
)
def test_what_was_accepted_leaves_out_the_users_edits_of_it(project, mine, later, expected):
    shell("sed -i s/^1$/first/ a.txt", project.mount())
    api.accept(project.repo, "work")
    shell(f"sed -i 's/^first/mine/; s/^20/mine too/' a.txt; {mine}", project.root)
    api.pull(project.repo, "work")
    shell(later, project.mount())
    api.accept(project.repo, "work")
    hunks = [
        hunk for file in api.diff(project.repo, "work", accepted=True)["files"] for hunk in file["hunks"]
    ]
    assert [line for hunk in hunks for line in hunk["lines"] if line[0] != " "] == expected

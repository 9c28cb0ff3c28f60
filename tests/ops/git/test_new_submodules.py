"""A submodule that only the trace has cloned."""

import pytest

from overtrace import api
from overtrace.store.errors import Conflict, Refused
from support.project import contents, shell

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


def test_accept_waits_until_the_worktree_has_cloned_it_too(project, tmp_path):
    tag = "git -C /tmp/lib tag -am off off $(git -C /tmp/lib commit-tree -m off HEAD^{tree})"
    unclone = "git submodule -q deinit vendor/lib; rm -rf .git/modules"
    add = ADD.replace("git add l", "echo gone > gone; git add .")
    shell(f"{add}; {tag}; {unclone}".replace("/tmp/lib", f"{tmp_path}/lib"), project.root)
    shell(update := f"{GIT} submodule -q update --init", mount := project.mount())
    shell("echo mine > mine; echo edited > vendor/lib/l; rm vendor/lib/gone", mount)
    data = api.accept(project.repo, "work")
    assert (data["paths"], data["state"]) == (["mine"], "open")
    (notice,) = data["notices"]  # and none that takes the tag for the trace's work
    assert "submodule update --init" in notice
    shell(update, project.root)
    (lib := project.root / "vendor/lib").joinpath("l").write_text("the user's\n")
    with pytest.raises(Conflict):
        api.accept(project.repo, "work")
    shell("git checkout -q l", lib)
    assert api.accept(project.repo, "work")["state"] == "accepted"
    assert shell("git status -s; cat l", lib) == " D gone\n M l\nedited\n"
    api.undo(project.repo, "work")
    assert shell("git status -s", lib) == ""


def test_pull_keeps_the_traces_edits_in_one_that_the_worktree_has_cloned_too(project, tmp_path):
    add = ADD.replace("git add l", "echo gone > gone; git add .").replace("/tmp/lib", f"{tmp_path}/lib")
    shell(f"{add}; git submodule -q deinit vendor/lib; rm -rf .git/modules", project.root)
    shell(update := f"{GIT} submodule -q update --init", mount := project.mount())
    shell("echo edited > vendor/lib/l; rm vendor/lib/gone", mount)
    shell(update, project.root)
    assert api.pull(project.repo, "work")["conflicts"] == []
    assert shell("git status -s; cat l", mount / "vendor/lib") == " D gone\n M l\nedited\n"
    changes = api.status(project.repo, "work")["changes"]
    assert [each["path"] for each in changes] == ["vendor/lib/gone", "vendor/lib/l"]


def look(project, trace="work", path="vendor/lib"):
    script = f"git status -s; cd {path}; git status -s; git log --format=%s; git stash list --format=%gs"
    return project.cli("run", trace, "--", "sh", "-ec", script).stdout.split()


def step_of(project, message):
    log = api.log(project.repo, "work")["checkpoints"]
    return next(each["id"] for each in log if each["message"] == message)


def test_its_commits_are_checkpoints_that_rewind_and_fork(project):
    inside(project, f"{ADD}; {EXTEND}")
    api.fork(project.repo, step_of(project, "add"), "early")
    assert look(project, "early") == ["lib"]
    api.fork(project.repo, "work@base", "first")
    assert project.cli("run", "first", "--", "git", "status", "-s").stdout == ""
    api.restore(project.repo, step_of(project, "add"), in_place=True)
    assert look(project) == ["lib"]
    api.undo(project.repo, "work")
    assert look(project) == ["more", "lib"]
    api.restore(project.repo, "work@base", in_place=True)
    assert project.cli("run", "work", "--", "git", "status", "-s").stdout == ""
    api.undo(project.repo, "work")
    assert look(project) == ["more", "lib"]
    api.revert(project.repo, step_of(project, "vendor/lib: more"))
    assert shell("cat l; git status -s", project.mount() / "vendor/lib") == "lib\n M l\n"


def test_one_cloned_in_a_mount_goes_on_in_the_sandbox_and_back(project, tmp_path):
    shell(f"{ADD}; {EXTEND}".replace("/tmp/lib", f"{tmp_path}/lib"), mount := project.mount())
    inside(project, EXTEND)
    assert shell("git status -s; git log --format=%s", mount / "vendor/lib").split() == [
        "more",
        "more",
        "lib",
    ]
    assert api.branch(project.repo, "work")["submodules"] == ["vendor/lib"]


def test_one_that_submodule_update_has_cloned_rewinds(project):
    inside(project, f"{ADD}; git submodule -q deinit vendor/lib; rm -rf .git/modules")
    inside(project, f"{GIT} submodule -q update --init; {EXTEND}")
    api.restore(project.repo, step_of(project, "vendor/lib: more") + "~1", in_place=True)
    assert look(project) == ["m", "vendor/lib", "M", "l", "lib"]


def test_pruning_keeps_a_branch_that_only_it_has(project):
    side = "cd vendor/lib; git switch -qc side; git commit -q --allow-empty -m side; git switch -q -"
    for name, script in (("plain", ADD), ("work", f"{ADD}; {side}")):
        project.cli("run", name, "--", "sh", "-ec", script)
    for name in ("plain", "work"):
        api.accept(project.repo, name)
        project.commit()
    data = api.gc(project.repo, days=0)
    assert {"trace": "work", "reason": "commits or stashes", "until": None} in data["kept"]
    assert "plain" in data["pruned"]


def test_it_can_be_moved_removed_and_added_again(project):
    inside(project, f"{ADD}; {EXTEND}; git mv vendor/lib lib; git commit -qm moved")
    assert look(project, path="lib") == ["more", "lib"]
    inside(project, "git rm -q lib; git commit -qm gone; rm -rf .git/modules/vendor/lib")
    inside(project, f"{GIT} submodule -q add /tmp/lib vendor/lib; git commit -qm again")
    assert look(project) == ["lib"]
    api.restore(project.repo, step_of(project, "bump"), in_place=True)
    assert look(project) == ["more", "lib"]


def test_one_inside_another_comes_home_too(project):
    deep = f"{ADD}; {EXTEND}".replace("/tmp/lib", "/tmp/deep")
    inside(project, f"{ADD}; (cd vendor/lib; {deep}); git commit -qam outer")
    assert api.branch(project.repo, "work")["submodules"] == ["vendor/lib", "vendor/lib/vendor/lib"]
    script = "git switch -q work; git submodule -q update --init --recursive; cat vendor/lib/vendor/lib/l"
    assert shell(script, project.root) == "lib\nmore\n"


def test_a_symlink_in_place_of_its_git_folder_is_not_followed(project, tmp_path):
    shell("git init -q --bare lib", tmp_path)
    before = contents(tmp_path / "lib")
    inside(project, f"{ADD}; {EXTEND}")
    inside(project, f"rm -rf .git/modules/vendor; ln -s {tmp_path} .git/modules/vendor")
    api.restore(project.repo, step_of(project, "vendor/lib: more"), in_place=True)
    inside(project, "true")
    assert contents(tmp_path / "lib") == before


def test_redact_rewrites_its_commits(project):
    commit = "cd vendor/lib; echo private > notes; echo more >> l; git add .; git commit -qm own"
    inside(project, f"{ADD}; {commit}")
    api.redact(project.repo, ["vendor/lib/notes"])
    script = "cd vendor/lib; git fsck; git log --format=%s; git cat-file --batch-all-objects --batch"
    said = project.cli("run", "work", "--", "sh", "-ec", script).stdout
    assert said.startswith("own\nlib\n") and "private" not in said

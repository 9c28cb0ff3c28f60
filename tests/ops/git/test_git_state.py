"""HEAD, refs, stashes and the index are part of every checkpoint."""

import pytest

from overtrace import api
from overtrace.overlayfs.gitdir import reconcile
from overtrace.worktree.git.command import Git
from support.project import contents, shell

THREE = "for i in 1 2 3; do echo $i > f$i; git add f$i; git commit -qm c$i; done"
LOOK = (
    "git symbolic-ref -q HEAD || :; git for-each-ref; git stash list; git status --porcelain; git ls-files -s"
)


def commits(project, trace="work"):
    log = api.log(project.repo, trace)["checkpoints"]
    return {each["message"]: each for each in reversed(log) if each["commit"]}


@pytest.mark.parametrize("sandboxed", [False, True])
def test_each_commit_cuts_a_checkpoint_with_the_files_of_that_moment(project, sandboxed):
    before = contents(project.root / ".git")
    if sandboxed:
        project.cli("run", "work", "--", "sh", "-c", THREE)
    view = project.mount()
    if not sandboxed:
        shell(THREE, view)
    made = commits(project)
    assert [each["commit"] for each in made.values()] == shell("git rev-list --reverse -3 HEAD", view).split()
    assert f"{made['c2']['commit'][:7]}  c2" in project.cli("log", "work").stdout

    api.restore(project.repo, made["c2"]["id"], in_place=True)
    assert shell("git log -1 --format=%s; git status --porcelain; ls f?", view) == "c2\nf1\nf2\n"
    assert project.cli("run", "work", "--", "git", "log", "-1", "--format=%s").stdout == "c2\n"
    api.undo(project.repo, "work")
    assert shell("git log -1 --format=%s; git status --porcelain; ls f?", view) == "c3\nf1\nf2\nf3\n"
    assert contents(project.root / ".git") == before


def test_commits_with_no_write_between_them_each_get_one(project):
    shell("touch x y; git add x; git commit -qm x; git add y; git commit -qm y", project.mount())
    first = commits(project)["x"]
    api.fork(project.repo, first["id"], "side")
    assert shell("git rev-parse HEAD; git status --porcelain", project.mount("side")) == (
        f"{first['commit']}\n?? y\n"
    )


def test_a_restore_brings_back_refs_stashes_and_the_index_after_git_has_lost_them(project):
    view = project.mount()
    shell(
        """git checkout -qb side/one; echo s > s; git add s; git commit -qm s; git tag -a v1 -m v1
        git checkout -q main; echo 1 >> b.txt; git stash -q; echo 2 >> b.txt; git stash -qm second
        echo staged > a.txt; git add a.txt; echo later > a.txt; git rm -q dir/one.txt
        touch n; git add -N n""",
        view,
    )
    wanted, point = shell(LOOK, view), api.checkpoint(project.repo, "work")["id"]
    shell(
        """git reset -q --hard; git branch -qD side/one; git tag -d v1; git stash clear; git checkout -qb side
        git reflog expire --expire=now --all; git gc -q --prune=now""",
        view,
    )
    api.restore(project.repo, point, in_place=True)
    assert shell(LOOK, view) == wanted
    assert shell("git show :a.txt; git show side/one:s; git fsck --no-dangling", view) == "staged\ns\n"


def test_restoring_some_paths_leaves_git_alone(project):
    view = project.mount()
    shell(THREE, view)
    api.restore(project.repo, "work@base", in_place=True, paths=["f1"])
    assert shell("git log -1 --format=%s; git status --porcelain", view) == "c3\n D f1\n"


def test_a_restore_ends_a_rebase_that_has_stopped_and_repairs_a_broken_head(project):
    view = project.mount()
    shell(THREE, view)
    shell("git rebase -x false HEAD~2", view, check=False)
    api.restore(project.repo, commits(project)["c1"]["id"], in_place=True)
    assert "rebase" not in shell("git status", view)
    api.unmount(project.repo, "work")
    (next(project.repo.store.folder.glob("traces/*/git/root/repo")) / "HEAD").write_text("junk")
    api.restore(project.repo, commits(project)["c2"]["id"], in_place=True)
    assert shell("git status --porcelain -b; git log -1 --format=%s", project.mount()) == "## main\nc2\n"


def test_bisect_sees_the_git_state_of_each_checkpoint(project):
    shell(THREE, project.mount())
    assert commits(project)["c2"]["id"][:10] in (
        project.cli("bisect", "work", "--", "sh", "-c", "! git log --format=%s | grep -q c2").stdout
    )


def test_a_fork_of_the_worktrees_history_has_the_head_and_index_of_then(project):
    project.write({"b.txt": "staged\n"})
    project.git("add", "b.txt")
    head, point = project.git("rev-parse", "HEAD"), api.checkpoint(project.repo, "worktree")["id"]
    project.commit()
    api.fork(project.repo, point, "then")
    assert shell("git rev-parse HEAD; git status --porcelain", project.mount("then")) == f"{head}M  b.txt\n"


def test_undoing_a_pull_takes_head_back_too(project):
    view, old = project.mount(), project.git("rev-parse", "HEAD")
    project.write({"b.txt": "new\n"})
    new = project.commit()
    api.pull(project.repo, "work")
    assert shell("git rev-parse HEAD; git status --porcelain", view) == f"{new}\n"
    api.undo(project.repo, "work")
    assert shell("git rev-parse HEAD; git status --porcelain", view) == old
    api.pull(project.repo, "work")
    assert shell("git rev-parse HEAD; git status --porcelain", view) == f"{new}\n"


def test_undo_takes_git_back_after_a_commit_that_was_reset_again(project):
    view = project.mount()
    shell(THREE, view)
    api.restore(project.repo, commits(project)["c1"]["id"], in_place=True)
    shell("git commit -q --allow-empty -m trial", view)
    api.checkpoint(project.repo, "work")
    shell("git reset -q --hard HEAD~", view)
    api.undo(project.repo, "work")
    assert shell("git log -1 --format=%s; git status --porcelain", view) == "c3\n"


def test_a_commit_keeps_the_result_of_the_tests(project):
    view = project.mount()
    shell("echo x > x", view)
    api.annotate(project.repo, "work", {"tests": "pass"})
    shell("git add x; git commit -qm x", view)
    assert commits(project)["x"]["annotations"] == {"tests": "pass"}


def test_git_is_not_started_where_it_did_nothing(project, monkeypatch):
    shell(f"{THREE}; echo more > f1", project.mount())
    api.unmount(project.repo, "work")
    monkeypatch.setattr(Git, "_start", None)
    trace = project.repo.trace("work")
    reconcile.reconcile(project.repo.store, trace, project.repo.worktree)
    last, earlier = (project.repo.store.checkpoints.get(trace.head - n) for n in (0, 1))
    assert last.tree != earlier.tree and last.attached == earlier.attached
    assert project.repo.trace("work").head == trace.head


@pytest.mark.parametrize("damage", ["printf '\\377 junk' > MERGE_HEAD", "echo junk > index", "rm -r ./*"])
def test_a_sandbox_that_breaks_its_git_loses_no_file_and_a_restore_repairs_it(project, damage):
    project.expects_damage = True
    script = f"{THREE}; touch t; (cd $(git rev-parse --git-dir); {damage}); echo kept > kept"
    project.cli("run", "work", "--", "sh", "-c", script)
    assert project.cli("show", "work:kept").stdout == "kept\n"
    assert api.status(project.repo, "work")["state"] == "open"
    api.restore(project.repo, commits(project)["c2"]["id"], in_place=True)
    assert (
        project.cli("run", "work", "--", "sh", "-c", "git status -s; git log -1 --format=%s").stdout == "c2\n"
    )

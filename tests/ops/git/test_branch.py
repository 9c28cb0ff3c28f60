"""`branch`: the one way in which a trace's commits reach the real repository."""

import os

import pytest

from overtrace import api
from overtrace.ops.git import publish
from overtrace.store.errors import NotFound, Refused, Usage
from support.project import contents, shell

SECRET = "tr0ub4dor-horse-9f8e7d6c"


def commit(view, name, text="x"):
    return shell(
        f"echo {text} > {name}; git add {name}; git commit -qm {name}; git rev-parse HEAD", view
    ).strip()


def subjects(project, branch="work"):
    return project.git("log", "--format=%s", f"main..{branch}").split("\n")[:-1]


def test_commits_come_over_unchanged_and_the_rest_as_a_last_one(project):
    view = project.mount()
    first = commit(view, "one")
    shell("echo new > 'a b'; chmod +x b.txt; rm dir/one.txt; ln -s a.txt link; mkdir empty", view)
    shell("rm -r dir/sub; echo file > dir/sub", view)
    files, index = contents(project.root), (project.root / ".git/index").read_bytes()
    data = project.json("branch", "-m", "the rest")
    assert (data["branch"], data["commits"], data["outcome"], data["uncommitted"]) == (
        "work",
        2,
        "created",
        [],
    )
    assert project.git("rev-parse", "work", "work~1").split() == [data["commit"], first]
    assert (contents(project.root), (project.root / ".git/index").read_bytes()) == (files, index)
    assert shell("git rev-parse HEAD; git status --porcelain", view) == data["commit"] + "\n"

    assert api.branch(project.repo)["outcome"] == "unchanged"
    commit(view, "two")
    assert api.branch(project.repo)["outcome"] == "fast-forwarded"
    assert subjects(project) == ["two", "the rest", "one"]
    shell("git commit -q --amend -m second", view)
    assert api.branch(project.repo)["outcome"] == "replaced"
    project.git("fsck", "--strict")


def test_a_branch_with_unicode_white_space_in_its_name_is_moved(project):
    view = project.mount()
    shell("git checkout -qb fix\u3000login", view)
    for name, outcome in (("one", "created"), ("two", "fast-forwarded")):
        commit(view, name)
        assert api.branch(project.repo)["outcome"] == outcome
    assert subjects(project, "fix\u3000login") == ["two", "one"]


def test_the_name_is_that_of_the_traces_own_branch_and_the_message_the_storys(project):
    shell("git checkout -qb fix/login; echo more >> b.txt; git branch -q other", project.mount())
    summary = api.story_draft(project.repo, "work")["story"]["summary"]
    assert api.branch(project.repo)["branch"] == "fix/login"
    assert subjects(project, "fix/login") == [summary]


def test_it_says_when_the_users_uncommitted_edits_are_part_of_it(project):
    project.write({"b.txt": "mine\n", "notes": "mine\n", "dir/one.txt": None})
    shell("echo x > x; git add b.txt; git commit -qm swept", project.mount())
    assert api.branch(project.repo, message="x")["uncommitted"] == ["b.txt", "dir/one.txt", "notes"]
    assert "your own uncommitted edits to b.txt" in project.cli("branch").stdout


def test_after_a_pull_the_last_commit_joins_both_histories(project):
    view = project.mount()
    own = commit(view, "one")
    project.write({"b.txt": "theirs\n"})
    theirs = project.commit()
    api.pull(project.repo)
    data = api.branch(project.repo, message="join")
    assert project.git("rev-parse", "work^@").split() == [own, theirs]
    assert (data["commits"], data["uncommitted"]) == (2, [])


def test_line_ends_and_filters_are_converted_without_running_a_file_of_the_trace(project, tmp_path):
    project.write({".gitattributes": "*.crlf text eol=crlf\n*.up filter=up\n", "up.sh": "tr a-z A-Z\n"})
    project.git("config", "filter.up.clean", "sh up.sh")
    project.commit()
    script = f"printf 'a\\r\\n' > x.crlf; echo low > x.up; echo 'touch {tmp_path}/ran; cat' > up.sh"
    project.cli("run", "work", "--", "sh", "-c", script)
    api.branch(project.repo, message="x")
    assert shell("git cat-file -s work:x.crlf; git cat-file -p work:x.up", project.root) == "2\nLOW\n"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "script",
    [
        f"echo {SECRET} > leak",
        f"echo {SECRET} > leak; git add leak; git commit -qm a; git rm -q leak; git commit -qm b",
        f"git commit -q --allow-empty -m {SECRET}",
    ],
)
def test_a_hidden_files_secret_is_refused(project, script):
    project.write({".env": f"DB_PASSWORD={SECRET}\n"})
    shell(script, project.mount())
    before = contents(project.root / ".git")
    error = project.json("branch", "-m", "x", status=4)
    assert "secret from a hidden file" in error["message"] and SECRET not in str(error)
    assert contents(project.root / ".git") == before


def test_names_that_are_illegal_taken_checked_out_or_locked(project, tmp_path):
    view = project.mount()
    with pytest.raises(NotFound, match="holds no work"):
        api.branch(project.repo)
    shell("echo x > x", view)
    project.git("branch", "old")
    project.git("branch", "deep/er")
    project.git("worktree", "add", "-q", "-b", "busy", tmp_path / "linked")
    (project.root / ".git/refs/heads/locked.lock").touch()
    for name in ("", "a b", "a..b", "-x", "HEAD", "x.lock", "a/", "refs/heads/x", "x" * 300):
        with pytest.raises(Usage, match="cannot name a branch"):
            api.branch(project.repo, name=name, message="x")
    refs = project.git("for-each-ref")
    for name, cause in {
        "main": "is checked out",
        "busy": "is checked out",
        "old": "is not this trace's",
        "deep": "in the way",
        "old/er": "in the way",
        "locked": "has locked",
    }.items():
        with pytest.raises(Refused, match=cause):
            api.branch(project.repo, name=name, message="x")
    assert project.git("for-each-ref") == refs
    assert shell("git status --porcelain", view) == "?? x\n"


def test_anothers_commit_is_never_overwritten(project):
    view = project.mount()
    commit(view, "one")
    api.branch(project.repo)
    theirs = project.git("commit-tree", "work^{tree}", "-p", "work", "-m", "review").strip()
    project.git("branch", "-f", "work", theirs)
    commit(view, "two")
    with pytest.raises(Refused, match="has commits that work lacks"):
        api.branch(project.repo)
    api.pull_refs(project.repo)
    shell(f"git rebase -q {theirs}", view)
    assert api.branch(project.repo)["outcome"] == "fast-forwarded"
    assert subjects(project) == ["two", "review", "one"]


@pytest.mark.parametrize("step", ["_copy", "_move"])
def test_a_kill_after_any_step_leaves_both_sides_whole(project, step):
    view = project.mount()
    commit(view, "one")
    shell("echo x > x", view)
    if not (child := os.fork()):
        original = getattr(publish.Publication, step)
        setattr(publish.Publication, step, lambda *arguments: (original(*arguments), os.kill(os.getpid(), 9)))
        try:
            api.branch(api.Repo(project.root), message="first try")
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 9
    project.git("fsck", "--strict")
    api.branch(project.repo, message="rest")
    assert subjects(project) == ["rest", "one"]


def test_a_stopped_rebase_is_refused(project):
    view = project.mount()
    commit(view, "one")
    shell("git rebase -x false HEAD~1", view, check=False)
    with pytest.raises(Refused, match="halfway"):
        api.branch(project.repo)

"""Traces that start from a git ref."""

import random
from pathlib import Path

import pytest

from overtrace import api
from overtrace.store.errors import NotFound, Refused, Usage
from support.project import contents, shell


@pytest.fixture
def stable(project):
    """`origin/stable` differs from main in every way, and the worktree is dirty."""
    project.write({".gitignore": "node_modules\n", "yarn.lock": "new\n", "same.txt": "same\n"})
    project.commit()
    shell(
        """git checkout -qb stable; echo old > yarn.lock; git rm -qr dir; echo file > dir; chmod +x b.txt
        mkdir lib; ln -s ../a.txt lib/link; echo 'same.txt eol=crlf
        *.id ident' > .gitattributes; echo '$Id$' > x.id; git add -A; git commit -qm stable; git tag v1
        git checkout -q main; git update-ref refs/remotes/origin/stable stable; git branch -qD stable
        echo dirty > a.txt; echo staged > staged; git add staged; mkdir -p notes/empty node_modules/left
        echo 1 > node_modules/left/index.js""",
        project.root,
    )
    return project


@pytest.mark.parametrize("setting", ["autocrlf", "autocrlf = 2", "autocrlf = input", "eol = CRLF"])
def test_line_endings_follow_each_spelling_of_a_setting(stable, tmp_path, setting):
    shell(
        f"printf '[core]\\n{setting}\\n' >> .git/config; echo '*.txt text' > .git/info/attributes",
        stable.root,
    )
    view = Path(api.mount(stable.repo, "fix", from_ref="v1")["path"])
    stable.git("worktree", "add", "-q", "--detach", tmp_path / "plain", "v1")
    assert (view / "a.txt").read_bytes() == (tmp_path / "plain/a.txt").read_bytes()


@pytest.mark.parametrize("ref", ["origin/stable", "stable", "v1", "v1^{commit}"])
def test_the_files_are_as_git_checks_them_out(stable, tmp_path, ref):
    before = contents(stable.root / ".git")
    data = api.mount(stable.repo, "fix", from_ref=ref)
    view = Path(data["path"])
    assert contents(stable.root / ".git") == before
    stable.git("worktree", "add", "-q", "--detach", tmp_path / "plain", "v1")
    assert contents(view, (".git", "node_modules")) == contents(tmp_path / "plain")
    assert (view / "node_modules/left/index.js").read_text() == "1\n"
    assert shell("git status --porcelain -b; git log -1 --format=%s", view) == "## fix\nstable\n"
    assert data["lock_files"] == ["yarn.lock"]
    assert api.status(stable.repo, "fix")["changes"] == []
    newest = max(file.stat().st_mtime_ns for file in stable.root.rglob("*.*") if ".git" not in file.parts)
    assert (view / "a.txt").stat().st_mtime_ns > newest
    assert (view / ".gitignore").stat().st_mtime_ns == (stable.root / ".gitignore").stat().st_mtime_ns


def test_a_one_line_fix_is_one_line_on_its_branch(stable):
    assert "another yarn.lock" in stable.cli("fork", "origin/stable", "fix").stderr
    api.write_file(stable.repo, "fix", "b.txt", "fixed\n")
    data = api.branch(stable.repo, "fix", message="fix")
    assert (data["commits"], data["uncommitted"]) == (1, [])
    assert stable.git("diff", "--name-only", "v1", "fix") == "b.txt\n"


def test_a_local_branch_is_checked_out_and_a_trace_wins_over_a_ref(stable):
    assert stable.json("fork", "main", "v1")["at"] == stable.git("rev-parse", "main").strip()
    assert shell("git status --porcelain -b", stable.mount("v1")) == "## main\n"
    assert (
        api.fork(stable.repo, "v1", "second")["at"]
        == stable.repo.store.traces.head(stable.repo.trace("v1")).id
    )
    assert api.fork(stable.repo, "main~1", "third")["at"] == stable.git("rev-parse", "main~1").strip()


def test_refs_that_are_unknown_ambiguous_or_not_fetched(stable, tmp_path):
    stable.git("branch", "v1", "main")
    stable.git("update-ref", "refs/remotes/other/stable", "main")
    for ref, error, words in [
        ("nope", NotFound, "no commit named nope"),
        ("main:a.txt", NotFound, "no commit named"),
        ("@{upstream}", NotFound, "upstream"),
        ("v1", Usage, "ambiguous"),
        ("stable", Usage, "ambiguous"),
        ("--all", Usage, "not a git ref"),
        ("", Usage, "not a git ref"),
    ]:
        with pytest.raises(error, match=words):
            api.mount(stable.repo, "fix", from_ref=ref)
    assert api.list_traces(stable.repo)["traces"] == []
    api.fork(stable.repo, "main", "fix")
    with pytest.raises(Refused, match="exists"):
        api.mount(stable.repo, "fix", from_ref="main")
    stable.git("clone", "-q", "--depth=1", f"file://{stable.root}", tmp_path / "shallow")
    assert "shallow" in stable.json("fork", "main~1", "x", cwd=tmp_path / "shallow", status=5)["message"]


@pytest.mark.parametrize("seed", range(6))
def test_any_worktree_gives_the_refs_files_and_any_files_give_their_commit(project, tmp_path, seed):
    chance = random.Random(seed)

    def scramble(root):
        for _ in range(12):
            path = root.joinpath(*chance.choices("pqr", k=chance.randint(1, 3)))
            for above in reversed(path.parents):
                if above.is_symlink() or above.is_file():
                    above.unlink()
            path.parent.mkdir(parents=True, exist_ok=True)
            action = chance.choice(
                [": ", "mkdir", "ln -s a.txt", f"echo {chance.randrange(2)} >", "install a.txt"]
            )
            shell(f"rm -rf {path}; {action} {path}", root)

    for step in ("git commit -qm ref; git tag ref", "git commit -qm head", ":"):
        scramble(project.root)
        shell(f"git add -A; {step}", project.root)
    scramble(project.root)
    view = Path(api.mount(project.repo, "fix", from_ref="ref")["path"])
    project.git("worktree", "add", "-q", "--detach", tmp_path / "plain", "ref")
    assert contents(view) == contents(tmp_path / "plain")
    scramble(view)
    commit = api.branch(project.repo, "fix", message="x")["commit"]
    assert shell("git add -A; git write-tree", view) == project.git("rev-parse", f"{commit}^{{tree}}")


def test_a_missing_lfs_object_is_downloaded_but_not_into_the_real_folder(project, tmp_path):
    shell(
        """git lfs install --skip-repo; git checkout -qb large; git lfs track '*.bin'; echo content > x.bin
        git add -A; git commit -qm large; git checkout -q main; git clone -q "file://$PWD" ../clone""",
        project.root,
    )
    before = contents(tmp_path / "clone/.git")
    project.cli("fork", "origin/large", "fix", cwd=tmp_path / "clone")
    assert project.cli("show", "fix:x.bin", cwd=tmp_path / "clone").stdout == "content\n"
    assert contents(tmp_path / "clone/.git") == before


def test_a_partial_clone_that_lacks_a_file_says_how_to_get_it(stable, tmp_path):
    stable.git("config", "uploadpack.allowfilter", "true")
    stable.git("clone", "-q", "--filter=blob:none", f"file://{stable.root}", tmp_path / "partial")
    assert "partial clone" in stable.json("fork", "v1", "x", cwd=tmp_path / "partial", status=5)["hint"]

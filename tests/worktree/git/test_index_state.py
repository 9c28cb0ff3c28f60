import shutil
from pathlib import Path

import pytest

from overtrace import api
from support.project import contents, shell

STATE = """git status --porcelain=v2 --branch --ignore-submodules=none; git ls-files --stage
    git submodule foreach -q --recursive 'git status --porcelain=v2 --branch; git ls-files --stage'"""


def restored(project, revision, tmp_path):
    before = contents(project.root, skip=())
    data = api.restore(project.repo, revision, str(tmp_path / "restored"))
    assert contents(project.root, skip=()) == before
    return Path(data["path"])


@pytest.mark.parametrize(
    "setup",
    [
        "echo staged > b.txt; git add b.txt; echo later > b.txt; echo new > untracked",
        "git rm -q b.txt; git mv a.txt moved; chmod +x dir/one.txt; ln -s moved link; git add .",
        "git rm -q --cached b.txt; echo x > 'in[t]ent'; git add -N 'in[t]ent'; : > empty; git add empty",
        "head -c 700000 /dev/urandom > $'big\\n\\xff'; git add .; rm big*",
        "git switch -q --detach; echo x > b.txt; git commit -qam detached",
        "git switch -q --orphan fresh; echo x > first; git add first",
        "git rm -rq dir; echo file > dir; git add dir",
        "git sparse-checkout set --no-cone /b.txt; echo x > b.txt",
        """git switch -qc side; echo side > b.txt; git commit -qam side; git switch -q main
           echo main > b.txt; git commit -qam main; git merge side || :""",
    ],
)
def test_a_restored_checkpoint_has_the_head_and_the_index_that_it_had(project, tmp_path, setup):
    shell(setup, project.root)
    expected, files = shell(STATE, project.root), contents(project.root)
    id = api.checkpoint(project.repo)["id"]
    shell("git reset -q --hard; git commit -q --allow-empty -m later; git gc -q --prune=now", project.root)
    folder = restored(project, id, tmp_path)
    shutil.rmtree(project.root)
    assert (shell(STATE, folder), contents(folder)) == (expected, files)
    shell("git fsck --no-dangling; git add -A; git commit -q --allow-empty -m works", folder)


@pytest.fixture
def with_submodule(project, new_project):
    library = new_project("library")
    library.write({"lib.txt": "1\n"})
    library.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.root), "vendor/lib")
    project.commit()
    return project


def test_submodules_come_back_at_their_own_state(with_submodule, tmp_path):
    project = with_submodule
    shell("echo 2 > lib.txt; git commit -qam two; echo 3 > lib.txt; git add .", project.root / "vendor/lib")
    expected = shell(STATE, project.root)
    id = api.checkpoint(project.repo)["id"]
    project.git("submodule", "deinit", "-q", "-f", "--all")
    folder = restored(project, id, tmp_path)
    shell("git submodule -q init", folder)
    assert shell(STATE, folder) == expected
    assert shell("git rev-parse --show-toplevel", folder / "vendor/lib").strip() == str(folder / "vendor/lib")


def test_submodules_work_in_a_mount(with_submodule):
    project = with_submodule
    before = contents(project.root, skip=())
    mount = project.mount()
    assert shell("git status --porcelain", mount) == ""
    shell("echo 2 > lib.txt; git commit -qam two", mount / "vendor/lib")
    assert shell("git status --porcelain", mount) == " M vendor/lib\n"
    assert [change["path"] for change in api.status(project.repo, "work")["changes"]] == [
        "vendor/lib/lib.txt"
    ]
    assert contents(project.root, skip=()) == before


def test_a_linked_worktree_restores_as_a_repository_of_its_own(project, tmp_path):
    shell("git worktree add -q ../linked; cd ../linked; echo x > b.txt; git add .", project.root)
    expected = shell(STATE, tmp_path / "linked")
    with api.Repo(tmp_path / "linked") as linked:
        id = api.checkpoint(linked)["id"]
    assert shell(STATE, restored(project, id, tmp_path)) == expected


def test_the_files_come_back_even_when_git_has_lost_the_commit(project, tmp_path):
    id = api.checkpoint(project.repo)["id"]
    shell(
        "git commit -q --amend -m other; git reflog expire --expire=now --all; git gc -q --prune=now",
        project.root,
    )
    data = api.restore(project.repo, id, str(tmp_path / "restored"))
    assert data["without_git"] == ["."]
    assert contents(data["path"], skip=()) == contents(project.root)


def test_staging_makes_a_checkpoint_and_refreshing_the_index_does_not(project):
    project.write({"b.txt": "new"})
    first = api.checkpoint(project.repo)
    shell("touch a.txt; git status; git update-index --force-write-index; git pack-refs --all", project.root)
    assert api.checkpoint(project.repo)["id"] == first["id"]
    project.git("add", "b.txt")
    staged = api.checkpoint(project.repo)
    assert (staged["cause"], staged["paths"]) == ("git", [])


@pytest.mark.parametrize("revision", ["worktree", "fork"])
def test_a_restored_folder_is_watched_as_a_fork_also_after_a_move(project, tmp_path, revision):
    api.fork(project.repo, "worktree", "fork")
    source = api.show(project.repo, revision)["id"]
    folder = restored(project, revision, tmp_path).rename(tmp_path / "elsewhere")
    folder = folder if revision == "worktree" else folder.rename(tmp_path / "restored")
    (folder / "b.txt").write_text("before the watcher")
    name = project.json("watch", "--detach", cwd=folder)["trace"]
    (folder / "a.txt").write_text("under the watcher")
    project.cli("watch", "--stop", cwd=folder)
    assert api.show(project.repo, f"{name}@base")["parent"] == source
    assert [change["path"] for change in api.status(project.repo, name)["changes"]] == ["a.txt", "b.txt"]
    assert api.status(project.repo, "worktree")["changes"] == []
    assert (
        api.merge(project.repo, [name], into="fork")["paths"]
        == api.accept(project.repo, "fork")["paths"]
        == ["a.txt", "b.txt"]
    )


def test_another_repository_in_a_restored_folders_place_gets_its_own_store(project, tmp_path):
    folder = restored(project, "worktree", tmp_path)
    shutil.rmtree(folder)
    shell("git init -q restored", tmp_path)
    with api.Repo(folder) as other:
        assert other.store.folder != project.repo.store.folder

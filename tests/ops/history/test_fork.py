import os
import subprocess

import pytest

from overtrace import api
from overtrace.store.errors import NotFound, Refused, Usage
from support.history import read, record
from support.interruptions import WAYS, interrupted
from support.project import contents, shell, write


def test_a_fork_has_the_files_and_base_of_any_checkpoint_and_goes_its_own_way(project):
    source = project.mount()
    write(source, {"one": "1"})
    early = api.checkpoint(project.repo, "work", annotations={"tests": "pass"})["id"]
    write(source, {"two": "2"})
    assert project.json("fork", early, "try")["at"] == early
    fork = project.mount("try")
    write(fork, {"three": "3"})
    assert [c["path"] for c in api.status(project.repo, "try")["changes"]] == ["one", "three"]
    assert [c["path"] for c in api.status(project.repo, "work")["changes"]] == ["one", "two"]
    assert not (fork / "two").exists()
    assert read(project, "try@tests=pass", "three") is None


def test_a_fork_inherits_installed_packages_and_commits(project):
    project.write({".gitignore": "node_modules\n"})
    project.commit()
    source = project.mount()
    shell(
        "mkdir node_modules; echo v1 > node_modules/lib.js; echo x > new; git add new; git commit -qm mine",
        source,
    )
    api.fork(project.repo, "work", "try")
    write(source, {"node_modules/lib.js": "v2\n"})
    fork = project.mount("try")
    assert (fork / "node_modules/lib.js").read_text() == "v1\n"
    assert shell("git log -1 --format=%s; git status --short", fork) == "mine\n"
    api.discard(project.repo, "work")
    api.gc(project.repo, traces=["work"])
    api.unmount(project.repo, "try")
    assert shell("cat node_modules/lib.js; git show HEAD:new", project.mount("try")) == "v1\nx\n"


def test_a_fork_of_the_worktree_is_based_on_that_checkpoint(project):
    api.checkpoint(project.repo)
    project.write({"b.txt": "earlier\n"})
    api.checkpoint(project.repo)
    project.write({"b.txt": "later\n"})
    api.fork(project.repo, "worktree~1", "try")
    assert (project.mount("try") / "b.txt").read_text() == "earlier\n"
    assert api.status(project.repo, "try")["changes"] == []


def test_forking_stores_no_object(project):
    record(project, "work", {"new": "x"})
    before = api.check(project.repo)["objects"]
    api.fork(project.repo, "work", "try")
    assert api.check(project.repo)["objects"] == before


@pytest.mark.parametrize(
    ("revision", "name", "error"),
    [
        ("work", "WORK", Refused),
        ("work", "a/b", Usage),
        ("work", "worktree", Usage),
        ("nothing", "try", NotFound),
    ],
)
def test_bad_input_makes_no_trace(project, revision, name, error):
    record(project, "work", {"new": "x"})
    with pytest.raises(error):
        api.fork(project.repo, revision, name)
    assert len(api.list_traces(project.repo)["traces"]) == 1


@pytest.mark.parametrize("way", WAYS)
def test_an_interrupted_fork_is_whole_or_absent(project, way):
    write(project.mount(), {"new": "x", ".env": "kept in the layer"})
    api.unmount(project.repo, "work")
    for _ in interrupted(project, lambda repo: api.fork(repo, "work", "try"), way):
        if not project.repo.find_trace("try"):
            api.fork(project.repo, "work", "try")
        assert api.status(project.repo, "try") == api.status(project.repo, "work") | {"trace": "try"}


def test_an_exported_patch_recreates_the_trace_also_after_accept(project, tmp_path):
    mount = project.mount()
    shell(r"sed -i s/^3$/x/ a.txt; mv dir moved; printf '\0\377' > binary; chmod +x b.txt", mount)
    project.git("clone", "-q", ".", tmp_path / "clone")
    patch = project.cli("export", "--patch").stdout
    subprocess.run(["git", "apply"], input=os.fsencode(patch), cwd=tmp_path / "clone", check=True)
    assert contents(tmp_path / "clone") == contents(mount)
    api.accept(project.repo, "work")
    assert project.json("export", "work", "--patch")["patch"] == patch


def test_a_bundle_brings_the_traces_commits_over(project, tmp_path):
    mount = project.mount()
    assert project.json("export", "--bundle", tmp_path / "work.bundle", status=5)["code"] == "not_found"
    shell("echo x > new; git add new; git commit -qm mine", mount)
    for taken in ("a.txt", ".git/work.bundle"):
        assert project.json("export", "--bundle", taken, status=4)["code"] == "refused"
    done = project.cli("export", "--bundle", "../work.bundle")
    shell(done.stderr, project.root)
    assert project.git("log", "-1", "--format=%s") == "mine\n"

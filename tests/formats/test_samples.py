"""What each format stored opens whole. Every later version must pass these tests, with the same archives.

`scripts/format-sample` made each archive: a repository, its data folder, and a remote that it synced with.
"""

import json
from pathlib import Path

import pytest

from overtrace import api
from support.editing import numbered, pending, text
from support.project import Project, shell

SAMPLES = sorted(Path(__file__).parent.glob("sample-*.tar.xz"))


@pytest.fixture(params=SAMPLES, ids=lambda sample: sample.name)
def shop(request, home, tmp_path, monkeypatch):
    shell(f"tar --no-same-owner -xf {request.param}", tmp_path)
    monkeypatch.setenv("OVERTRACE_HOME", str(tmp_path / "data"))
    [file] = tmp_path.glob("data/stores/*/remotes/origin/remote.json")
    file.write_text(json.dumps({**json.loads(file.read_text()), "url": str(tmp_path / "remote")}))
    project = Project(tmp_path / "shop")
    yield project
    project.finish()


@pytest.fixture
def clone(shop, tmp_path):
    """A second machine, which has only what the sample's remote holds."""
    shop.git("clone", "-q", ".", tmp_path / "clone")
    project = Project(tmp_path / "clone")
    project.cli("remote", "add", "origin", tmp_path / "remote", "--manual")
    project.cli("sync")
    yield project
    project.finish()


def check_history(project):
    operations = api.operations(project.repo, "parts")["operations"]
    assert [(each["kind"], bool(each["undone_by"])) for each in operations] == [
        *(("accept", False), ("discard", False), ("undo", False), ("accept", True), ("accept", False))
    ]
    assert [file["path"] for file in api.diff(project.repo, "parts", accepted=True)["files"]] == ["p1", "p2"]
    # Without the earlier merge as its base, this one would conflict.
    api.merge(project.repo, ["feature"], into="merged")
    assert text(project, "a.txt", "merged") == numbered(l5="FIVE")
    api.restore(
        project.repo, api.log(project.repo, "pulled", paths=["before"])["checkpoints"][0]["id"], in_place=True
    )
    assert (pending(project, "pulled"), text(project, "later.txt", "pulled")) == ([("added", "before")], None)
    api.undo(project.repo, "dropped")
    assert project.repo.trace("dropped").state == "open"
    base = project.repo.store.traces.base(project.repo.trace("careless"))
    assert project.repo.store.checkpoints.origin(base)[:2] == (
        project.git("rev-parse", "HEAD~").strip(),
        "main",
    )


def test_its_operations_are_whole(shop):
    assert shop.json("undo")["paths"] == ["p2", "run.log"]
    assert (pending(shop, "parts"), (shop.root / "run.log").exists()) == ([("added", "p2")], False)
    shop.cli("undo", "--operation", api.operations(shop.repo, "parts")["operations"][-1]["id"])
    assert not (shop.root / "p1").exists()


def test_its_history_is_whole(shop):
    check_history(shop)
    assert shell("git log -1 --format=%s", shop.mount("merged")) == "Inside the trace\n"
    assert "Run make db-reset first" in shop.cli("memory", "read", "db").stdout


def test_its_remote_is_whole_and_syncs_on(shop, clone):
    check_history(clone)
    assert "Run make db-reset first" in clone.cli("memory", "read", "db").stdout
    clone.cli("sync")
    [report] = shop.json("sync")["remotes"]
    assert (report["forks"], report["failed"]) == ([], [])
    assert text(shop, "a.txt", "merged") == numbered(l5="FIVE")

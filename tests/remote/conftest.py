import os

import pytest

from overtrace import api
from support.project import Project
from support.s3 import S3_KEYS, s3_server


@pytest.fixture(autouse=True)
def no_cloud_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "remote"


@pytest.fixture
def clone(project, folder, tmp_path):
    """Make clones of `project`, each with a store of its own and a remote that it syncs with on request."""
    made = []

    def make(url=folder, **options):
        root = tmp_path / f"clone-{len(made)}"
        project.git("clone", "-q", project.root, root)
        made.append(Project(root))
        if url:
            api.add_remote(
                made[-1].repo, "origin", str(url), **{"background": False, "worktree": True} | options
            )
        return made[-1]

    yield make
    for each in made:
        for remote in api.list_remotes(each.repo)["remotes"]:
            if remote["background"]:
                api.remove_remote(each.repo, remote["name"], force=True)
        each.finish()


@pytest.fixture
def alice(clone):
    return clone()


@pytest.fixture
def bob(clone):
    return clone()


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("seaweed")) as endpoint:
        yield endpoint


@pytest.fixture
def s3_url(s3_endpoint, monkeypatch):
    for name, value in S3_KEYS.items():
        monkeypatch.setenv(name, value)
    return f"s3://traces/{os.urandom(4).hex()}?endpoint={s3_endpoint}"

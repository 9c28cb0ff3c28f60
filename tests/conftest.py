import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from overtrace.ops.run import residents
from overtrace.store.store import Store
from overtrace.system import process
from support.project import Project, wait_for

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# With OVERTRACE_RESIDENT=1, every test's runs go through the resident process and take its spares.
RESIDENT = os.environ.get("OVERTRACE_RESIDENT", "0")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not {"home", "s3_endpoint"} & set(item.fixturenames) and not item.get_closest_marker("slow"):
            item.add_marker("quick")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A private home folder, git identity and store, for this process and those it starts."""
    folder = tmp_path / "home"
    folder.mkdir()
    (folder / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n[gc]\nauto = 0\n"
    )
    for name in [name for name in os.environ if name.startswith(("GIT_", "OVERTRACE_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    # It holds traces and writes in its own time. Tests that want it use the `sidecar` fixture.
    monkeypatch.setenv("OVERTRACE_SIDECAR", "0")
    monkeypatch.setenv("OVERTRACE_HOME", str(tmp_path / "overtrace"))
    monkeypatch.setenv("OVERTRACE_RESIDENT", RESIDENT)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if RESIDENT == "1":
        (tmp_path / "overtrace/resident").mkdir(parents=True)
        process.start(
            "overtrace.daemons.resident", [], os.environ, tmp_path / "overtrace/resident/resident.log"
        )
        wait_for((tmp_path / "overtrace/resident/socket").exists)
    yield folder
    residents.stop(tmp_path / "overtrace")


@pytest.fixture
def sidecar(home, monkeypatch):
    monkeypatch.delenv("OVERTRACE_SIDECAR")


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


@pytest.fixture
def new_project(home, tmp_path):
    """Make empty git repositories. Their mounts end with the test, and their stores must then be sound."""
    made = []

    def make(name="repo", *init_options):
        made.append(Project.create(tmp_path / name, *init_options))
        return made[-1]

    yield make
    for each in made:
        each.finish()


@pytest.fixture
def project(new_project):
    """A repository with a.txt (lines 1 to 40), b.txt, dir/one.txt and dir/sub/two.txt, committed."""
    made = new_project()
    made.write(
        {
            "a.txt": "".join(f"{line}\n" for line in range(1, 41)),
            "b.txt": "b\n",
            "dir/one.txt": "one\n",
            "dir/sub/two.txt": "two\n",
        }
    )
    made.commit("start")
    return made

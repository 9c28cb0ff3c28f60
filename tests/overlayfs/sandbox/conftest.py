"""A sandbox with a plain folder in the mount's place, and a home folder of the test's own."""

import os
import tempfile
from pathlib import Path

import pytest

from overtrace.overlayfs import sandbox


class Box:
    def __init__(self, top):
        self.home, self.root, self.mount, self.store = (top / n for n in ("home", "root", "mount", "store"))
        for folder in (self.home, self.root, self.mount, self.store):
            folder.mkdir()
        self.environ = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(self.home)}
        self.masked = [self.store]
        self.system_files = {}

    def write(self, path, text="", mode=0o644):
        path = self.home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def plan(self, command, trace="one", **options):
        site = sandbox.Site(
            trace, self.root, self.mount, self.store / trace, self.masked, system_files=self.system_files
        )
        command = ["sh", "-ec", command] if isinstance(command, str) else list(map(str, command))
        return sandbox.plan(site, command, self.root, sandbox.Options(**options), self.home, self.environ)

    def attempt(self, command, **options):
        return sandbox.launch(self.plan(command, **options), capture=True)

    def __call__(self, command, **options):
        outcome = self.attempt(command, **options)
        assert outcome.status == 0, outcome.output.decode()
        return outcome.output.decode().strip()


@pytest.fixture
def box(tmp_path):
    (tmp_path / "box").mkdir()
    return Box(tmp_path / "box")


@pytest.fixture
def system_folder():
    """A folder that counts as part of the system, as /srv does. Only root can be sure of making one."""
    place = "/opt" if os.geteuid() == 0 else Path(__file__).parents[3] / "build"
    with tempfile.TemporaryDirectory(prefix="overtrace-test-", dir=place) as folder:
        yield Path(folder)

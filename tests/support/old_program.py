"""Run the overtrace that wrote format 1, from this repository's history."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from .project import shell

COMMIT = "f8cbc15"
_REPOSITORY = Path(__file__).parents[2]
_PACKAGES = "store worktree overlayfs story remote api cli"


class OldProgram:
    def __init__(self, folder):
        if not shell(f"git rev-parse -q --verify {COMMIT}^{{commit}}", _REPOSITORY, check=False):
            pytest.skip("this copy of the repository lacks its history")
        package = folder / "overtrace"
        package.mkdir(parents=True)
        shell(f"git archive {COMMIT} {_PACKAGES} | tar -x -C {package}", _REPOSITORY)
        (package / "__init__.py").touch()
        self.folder = folder

    def start(self, project, *arguments, **options):
        environ = {**os.environ, "PYTHONPATH": str(self.folder), "OVERTRACE_STANDBY": "0"}
        command = [sys.executable, "-P", "-m", "overtrace.cli", *arguments]
        return subprocess.Popen(command, cwd=project.root, env=environ, text=True, **options)

    def run(self, project, *arguments, status=0):
        with self.start(project, *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            output = process.stdout.read()
        assert process.returncode == status, output
        return output

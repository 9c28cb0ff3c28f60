"""Run the overtrace that wrote format 1."""

import os
import subprocess
import sys
from pathlib import Path

from .project import shell

# `git archive` of the last commit that wrote format 1. It is kept here, since a clone may lack its history.
_SOURCE = Path(__file__).parents[1] / "formats/program-1.tar.xz"


class OldProgram:
    def __init__(self, folder):
        package = folder / "overtrace"
        package.mkdir(parents=True)
        shell(f"tar --no-same-owner -xf {_SOURCE}", package)
        (package / "__init__.py").touch()
        self.folder = folder

    def start(self, project, *arguments, **options):
        return self.python(project, "-m", "overtrace.cli", *arguments, **options)

    def python(self, project, *arguments, **options):
        environ = {**os.environ, "PYTHONPATH": str(self.folder), "OVERTRACE_STANDBY": "0"}
        command = [sys.executable, "-P", *arguments]
        return subprocess.Popen(command, cwd=project.root, env=environ, text=True, **options)

    def run(self, project, *arguments, status=0):
        with self.start(project, *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            output = process.stdout.read()
        assert process.returncode == status, output
        return output

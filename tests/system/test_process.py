import os
import subprocess
import sys

import pytest

from overtrace.store.errors import OvertraceError, Refused
from overtrace.store.sqlite.database import Busy
from overtrace.system import log, process

SERVICE = """
import signal, sys
from pathlib import Path
from overtrace.store.errors import Refused
from overtrace.system import log, process

def main():
    if sys.argv[2] == "refuse":
        raise Refused("not today", "tomorrow")
    assert sys.argv[2] == "serve", "planted"
    service = process.Service(Path(sys.argv[1]), "demo")
    log.to_file(service.log_file)
    with service.claim("mode"):
        log.warning("started")
        process.ready()
        signal.pause()

process.run_as_daemon(main)
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "demo.py").write_text(SERVICE)
    environ = {**os.environ, "PYTHONPATH": str(tmp_path)}
    return lambda way: process.wait_until_ready(process.start("demo", [tmp_path, way], environ), "the demo")


def test_one_runs_at_a_time_and_its_log_is_appended_to(start, tmp_path):
    service = process.Service(tmp_path, "demo")
    for _ in range(2):
        start("serve")
        found = service.running()
        with pytest.raises(Busy, match=str(found.pid)):
            start("serve")
        assert service.stop() == (found.pid, "mode")
        assert service.running() is None
    assert service.log_file.read_text().count("started") == 2


def test_the_starter_learns_why_it_failed(start):
    with pytest.raises(Refused, match="not today"):
        start("refuse")
    with pytest.raises(OvertraceError, match="the demo did not start: AssertionError: planted"):
        start("crash")


def test_a_log_is_rotated_and_stderr_follows_it(tmp_path):
    script = """import pathlib, sys
from overtrace.system import log
log.to_file(pathlib.Path("x.log"))
for _ in range(3000):
    log.warning("x" * 1000)
sys.exit("the end")"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    sizes = {file.name: file.stat().st_size for file in tmp_path.iterdir()}
    assert sizes.keys() == {"x.log", "x.log.1"} and max(sizes.values()) < log.LARGEST_FILE + 100
    assert (tmp_path / "x.log").read_text().endswith("the end\n")


def test_the_debug_log_names_git_calls_and_ignored_errors(project, monkeypatch):
    script = "from overtrace.system import log\nlog.to_stderr()\nwith log.ignoring(OSError): open('/no/such')"
    commands = [sys.executable, "-c", script], ["overtrace", "checkpoint"]

    def logged():
        return "".join(
            subprocess.run(each, cwd=project.root, capture_output=True, text=True).stderr for each in commands
        )

    monkeypatch.setenv("OVERTRACE_LOG", "debug")
    text = logged()
    assert "ignored at <string>:3: FileNotFoundError" in text and " git (" in text
    monkeypatch.delenv("OVERTRACE_LOG")
    assert logged() == ""

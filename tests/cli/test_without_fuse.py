"""Everything but `mount` and `run` works without FUSE, and without the modules that only Unix has."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.payloads import Claude
from support.project import shell, write

# What Windows lacks as well.
ABSENT = ("fcntl", "termios", "pty", "pwd", "grp", "resource")


@pytest.fixture(autouse=True)
def without_fuse(tmp_path, monkeypatch):
    site = f"""import shutil, sys
sys.modules.update(dict.fromkeys({ABSENT}))
which = shutil.which
shutil.which = lambda name, **options: None if name == "fusermount3" else which(name, **options)
"""
    write(tmp_path, {"site/sitecustomize.py": site})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert subprocess.run([sys.executable, "-c", "import fcntl"], capture_output=True).returncode


def test_a_days_work(project, tmp_path):
    write(tmp_path, {"edit.json": json.dumps(Claude(project.root).edit("b.txt")[1])})
    script = """
        overtrace watch --detach; overtrace install claude; overtrace start task
        echo edited > b.txt; overtrace hook claude < ../edit.json; overtrace test -- true
        overtrace finish; overtrace watch --stop; overtrace status task; overtrace export task --agent-trace
        overtrace fork task@base empty; overtrace fork task@base other; overtrace apply task --onto other
        overtrace merge other --into empty; overtrace discard other; overtrace restore task --to ../restored
        overtrace restore task@base --in-place; overtrace pull empty; overtrace accept empty
        overtrace undo; overtrace undo; overtrace list; overtrace gc; overtrace check
        overtrace memory write remembered; overtrace remote add origin ../remote; overtrace sync
        overtrace remote remove origin; overtrace log worktree --annotation agent=claude --json
    """
    labelled = json.loads(shell(script, project.root).splitlines()[-1])["data"]["checkpoints"]
    assert [each["paths"] for each in labelled] == [["b.txt"]]
    assert (project.root / "b.txt").read_text() == (tmp_path / "restored/b.txt").read_text() == "edited\n"


@pytest.mark.parametrize("words", [["mount"], ["run", "--", "true"]])
def test_mount_and_run_say_what_is_missing(project, words):
    error = project.json(*words, status=1)
    assert "fusermount3" in error["message"] and "overtrace watch" in error["hint"]


def test_claude_code_gets_a_checkout_where_it_cannot_have_an_overlay(project):
    request = Claude(project.root).event("WorktreeCreate", name="fix")
    folder = Path(project.cli("hook", "claude", input=json.dumps(request)).stdout.strip())
    assert shell("git status --porcelain; cat b.txt", folder) == "b\n"
    removal = Claude(folder).event("WorktreeRemove", worktree_path=str(folder))
    project.cli("hook", "claude", input=json.dumps(removal))
    assert (folder / "b.txt").exists()

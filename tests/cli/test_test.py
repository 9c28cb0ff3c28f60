"""`test`, from each place where one can stand."""

import os
import shlex
import signal
import subprocess
import sys

import pytest

from overtrace import api
from support.project import OVERTRACE
from support.sandboxed import attempt, inside

SUITE = """
import pathlib, unittest
class Suite(unittest.TestCase):
    def test_one(self): pass
    def test_two(self): assert pathlib.Path("b.txt").read_text() == "b\\n"
    @unittest.skip("later")
    def test_three(self): pass
"""
UNITTEST = [sys.executable, "-B", "-m", "unittest"]
PYTEST = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider"]


def labels(project, revision):
    found = api.show(project.repo, revision)["annotations"]
    return [found.get(f"tests{key}") for key in ("", ".passed", ".failed", ".skipped")]


def test_from_outside_it_runs_in_the_only_open_traces_sandbox(project):
    project.write({"test_it.py": SUITE})
    inside(project, "echo broken > b.txt")
    done = subprocess.run(
        [OVERTRACE, "test", "--", *UNITTEST], cwd=project.root, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert (
        f'"{project.root}/test_it.py"' in done.stderr
        and "tests=fail (1 passed, 1 failed, 1 skipped)" in done.stderr
    )
    assert labels(project, "work") == ["fail", "1", "1", "1"]


def test_in_a_mount_it_labels_the_state_that_it_started_from(project):
    mount = project.mount()
    project.mount("other")
    (mount / "b.txt").write_text("tested")
    data = project.json("test", "--", "sh", "-c", "echo out; echo later > ../b.txt", cwd=mount / "dir")
    assert data["annotations"]["tests"] == "pass" and labels(project, "work")[0] is None
    api.restore(project.repo, "work@tests=pass", in_place=True)
    assert (mount / "b.txt").read_text() == "tested"


def test_a_pipe_does_not_hide_a_failure(project):
    project.write({"a.test.js": "require('node:test')('a', () => require('assert').equal(1, 2))"})
    for reporter in ("tap", "spec"):
        project.cli("test", "--", "sh", "-c", f"node --test --test-reporter={reporter} | tail")
        assert labels(project, "worktree")[0] == "fail"
        api.annotate(project.repo, "worktree", {"tests": ""})
    assert "hides the tests' own status" in project.cli("test", "--", "sh", "-c", "false | tail").stderr
    assert labels(project, "worktree")[0] is None


@pytest.mark.parametrize(
    ("script", "changed"),
    [
        ("echo 2 > expected.json", ["expected.json"]),
        ("mkdir fixtures; echo > fixtures/new.csv", ["fixtures/new.csv"]),
        ("echo > missing.py", ["missing.py"]),
        ("cp check.sh ~/kept; echo >> check.sh; cp ~/kept check.sh", ["check.sh"]),
        ("mkdir __pycache__ empty; touch __pycache__/a.pyc .coverage junit.xml Cargo.lock", []),
    ],
)
def test_a_pass_is_not_credited_if_an_input_changed_during_the_run(project, script, changed):
    project.write({"expected.json": "1", "check.sh": script})
    (project.mount() / "tested").touch()
    data = project.json("test", "work", "--", "sh", "check.sh")
    assert data["changed_during_run"] == changed and bool(data["annotations"]) != bool(changed)


def test_a_pass_is_not_credited_to_code_that_was_edited_during_the_run(project):
    project.write({"check.sh": "exit 1"})
    repair = "sh -c 'echo exit 0 > check.sh; sh check.sh'"
    inside(project, f"overtrace test -- {repair}; echo exit 1 > check.sh")
    for trace in ("work", "worktree"):
        project.cli("test", trace, "--", *shlex.split(repair))
    assert api.log(project.repo, all=True, annotations={"tests": "pass"})["checkpoints"] == []


def test_in_the_worktree_it_keeps_the_streams_apart(project):
    done = project.cli("test", "--", "sh", "-c", "echo 3 passed in 0.1s; echo noise >&2; cat", input="typed")
    assert done.stdout == "3 passed in 0.1s\ntyped" and done.stderr.startswith("noise\n")
    assert labels(project, "worktree") == ["pass", "3", "0", "0"]


def test_inside_a_sandbox_the_command_stays_inside(project, home):
    project.write({"test_it.py": SUITE})
    inside(project, f"overtrace test -- sh -c 'touch ~/mark; {' '.join(PYTEST)}'; test -e ~/mark")
    assert labels(project, "work") == ["pass", "2", "0", "1"] and not (home / "mark").exists()


def test_a_report_counts_only_if_this_run_wrote_it(project):
    project.write({"test_it.py": SUITE})
    project.mount()
    for report in ("/tmp/report.xml", "junit.xml"):
        data = attempt(project, [*PYTEST, "-qq", f"--junitxml={report}"], operation="test")
        assert labels(project, data["id"]) == ["pass", "2", "0", "1"]
    assert labels(project, attempt(project, "true", operation="test")["id"]) == ["pass", None, None, None]


def test_a_second_run_replaces_the_labels_unless_it_never_started(project):
    attempt(project, "echo 1 failed in 0.1s; false", "worktree", "test")
    attempt(project, "true", "worktree", "test")
    assert attempt(project, ["no-such-program"], "worktree", "test")["exit_status"] == 127
    assert labels(project, "worktree") == ["pass", None, None, None]


def test_it_ends_although_the_command_leaves_a_server_running(project):
    data = attempt(project, "sleep 1000 & echo $!", "worktree", "test")
    os.kill(int(data["output"]), signal.SIGKILL)
    assert data["annotations"]["tests"] == "pass"


def test_a_finished_unit_is_not_labelled_with_the_result_of_later_files(project):
    project.cli("start", "unit")
    project.cli("finish")
    project.write({"b.txt": "later"})
    assert "fork unit" in project.json("test", "unit", "--", "true", status=2)["hint"]

import os
import random
import signal
import subprocess

from overtrace import api
from overtrace.ops.history.traces import MOST_OVERLAPS, _find_overlaps
from support.project import OVERTRACE, wait_for
from support.sandboxed import attempt

UNITTEST = """import pathlib, unittest
class Test(unittest.TestCase):
    def test(self): assert "b" in pathlib.Path("b.txt").read_text()
"""


def states(project):
    return {
        each["name"]: each["state"]
        for each in api.list_traces(project.repo, all=True)["traces"]
        if each["kind"] == "overlay"
    }


def test_attempts_are_tested_and_compared_and_one_is_kept(project, runs):
    script = (
        "n=$OVERTRACE_ATTEMPT; seq $n > new.txt; test $n != 1 || echo 1 > b.txt; exit $((n == 3 ? 9 : 0))"
    )
    # The test writes a file of its own, so what it leaves is not the state that it labels.
    data = project.json(
        "run", "fix", "--attempts", 3, "--test", "touch report; grep -q 2 new.txt", "--", "sh", "-c", script
    )
    assert data["passed"] == ["fix-2", "fix-3"]
    project.write({"b.txt": "mine\n"})
    fields = ("name", "tests", "files", "added", "removed", "exit_status", "conflicts")
    for named in ([], ["fix"], ["fix-2"]):
        assert [tuple(map(each.get, fields)) for each in api.compare(project.repo, named)["traces"]] == [
            ("fix-1", "fail", 3, 2, 1, 0, ["b.txt"]),
            ("fix-2", "pass", 2, 2, 0, 0, []),
            ("fix-3", "pass", 2, 3, 0, 9, []),
        ]
    assert project.json("run", "fix", "--attempts", 4, "--", "true", status=4)["code"] == "refused"
    api.fork(project.repo, "fix-2", "fix-9")
    runs.detach("fix-3", "sleep 600")
    project.cli("accept", "fix-1", "--discard-rivals", status=3)
    assert len(api.ps()["runs"]) == 1

    assert project.json("accept", "fix-2", "--discard-rivals")["discarded"] == ["fix-1", "fix-3"]
    assert states(project) == {
        "fix-1": "discarded",
        "fix-2": "accepted",
        "fix-3": "discarded",
        "fix-9": "open",
    }
    project.cli("undo")
    assert set(states(project).values()) == {"open"} and not (project.root / "new.txt").exists()


def test_a_branch_discards_the_rivals_and_undo_brings_them_back(project, runs):
    project.cli("run", "fix", "--attempts", 3, "--", "sh", "-c", "echo $OVERTRACE_ATTEMPT > b.txt")
    data = project.json("branch", "fix-2", "-m", "The second", "--discard-rivals")
    assert data["discarded"] == ["fix-1", "fix-3"] and project.git("show", "fix-2:b.txt").strip() == "2"
    assert states(project) == {"fix-1": "discarded", "fix-2": "open", "fix-3": "discarded"}
    assert project.cli("undo").stdout == "Undid the discard of fix-1, fix-3\n"
    assert set(states(project).values()) == {"open"}
    assert api.read_lines(project.repo, "fix-3", "b.txt")["text"] == "3\n"


def test_attempts_start_from_the_trace_of_that_name_and_fail_if_none_passes(project, runs):
    attempt(project, "echo begun > b.txt", "fix")
    done = project.cli("run", "fix", "--attempts", 2, "--test", "false", "--", "cat", "b.txt", status=1)
    assert done.stdout.count("fail") == 2 and runs.text("fix-2") == "begun\nfix-2: tests=fail\n"
    for options in (["--attempts", 0], ["--attempts", 65], ["--attempts", 2, "--accept"], ["--test", " "]):
        assert project.json("run", "other", *options, "--", "true", status=2)["code"] == "usage"
    assert list(states(project)) == ["fix", "fix-1", "fix-2"]


def test_attempts_end_with_the_command_that_started_them(project, runs):
    command = [OVERTRACE, "run", "fix", "--attempts", "2", "--test", "true", "--", "sleep", "600"]
    with subprocess.Popen(command, cwd=project.root, stderr=subprocess.PIPE) as process:
        assert b"Running in" in process.stderr.readline()
        os.kill(process.pid, signal.SIGKILL)
    wait_for(lambda: not api.ps()["runs"], 90)
    assert [each["tests"] for each in api.compare(project.repo)["traces"]] == [None, None]


def test_a_run_of_a_test_runner_labels_the_state_that_it_tested(project):
    project.write({"test_it.py": UNITTEST})
    assert attempt(project, ["python3", "-B", "-m", "unittest"])["tests"] == "pass"
    assert attempt(project, "echo c > b.txt && python3 -B -m unittest")["tests"] == "fail"
    labels = [each["annotations"].get("tests") for each in api.log(project.repo, "work")["checkpoints"]]
    assert (labels[0], labels[-1]) == ("fail", "pass")
    [trace] = api.list_traces(project.repo)["traces"]
    assert (trace["tests"], trace["added"], trace["removed"], trace["runs"][0]["exit_status"]) == (
        "fail",
        1,
        1,
        1,
    )
    assert attempt(project, "python3 -B -m unittest || echo b >> b.txt")["tests"] is None
    [trace] = api.list_traces(project.repo)["traces"]
    assert (trace["tests"], trace["added"], trace["removed"]) == (None, 1, 0)


def test_a_notice_is_printed_when_it_is_news_and_a_near_name_is_pointed_out(project):
    project.write({".env": "A=1\n"})
    first = project.cli("run", "fix-login", "--", "true").stderr
    assert ".env" in first and "overtrace discard" in first and "PATH" not in first
    assert (
        project.cli("run", "fix-login", "--", "true").stderr
        == "Running in trace fix-login\nfix-login: no changes\n"
    )
    project.write({"id_rsa": "x"})
    later = project.cli("run", "fix-logni", "--", "true").stderr
    assert "id_rsa" in later and ".env" not in later and "did you mean fix-login?" in later
    assert attempt(project, "true", "fix-login-2")["similar"] in (None, "fix-logni")


def test_a_detached_run_and_attempts_start_from_a_git_ref(project, runs):
    project.write({"b.txt": "uncommitted\n"})
    runs.detach("one", "cat b.txt", "--from", "main")
    project.cli("run", "two", "--from", "main", "--attempts", 2, "--detach", "--", "cat", "b.txt")
    assert len(project.json("wait")["runs"]) == 3
    assert [runs.text(name) for name in ("one", "two-1", "two-2")] == ["b\n"] * 3


def test_list_counts_the_files_that_a_trace_has_deleted(project):
    attempt(project, "head -c 3000000 /dev/urandom > big")
    attempt(project, "rm big")
    [trace] = api.list_traces(project.repo)["traces"]
    assert trace["changed"] == 0 and trace["size"] >= trace["history_size"] >= 3_000_000


def test_list_has_one_line_a_trace(project):
    attempt(project, "echo more >> a.txt")
    for n in range(30):
        api.fork(project.repo, "work", f"f{n}")
    api.hold(project.repo, "f0", by="story")
    api.hold(project.repo, "f1")
    lines = project.cli("list").stdout.splitlines()
    assert len(lines) == 32 and "exit 0" in lines[1] and "+1 -0" in lines[1] and "f0, f1 +28" in lines[1]
    assert [line.split()[0] for line in lines if "held" in line] == ["f1"]


def test_overlaps_agree_with_comparing_every_pair():
    rng = random.Random(1)
    traces = [
        ({"name": str(n)}, tuple(sorted(rng.sample("abcdefghijkl", rng.randint(1, 3))))) for n in range(70)
    ]
    _find_overlaps(traces)
    for data, paths in traces:
        pairs = [
            (other["name"], [p for p in paths if p in theirs])
            for other, theirs in traces
            if other is not data
        ]
        pairs = [pair for pair in pairs if pair[1]]
        assert (data["overlapping"], data["overlaps"]) == (len(pairs), dict(pairs[:MOST_OVERLAPS]))

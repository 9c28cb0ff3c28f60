import signal
import subprocess
import sys
from base64 import b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from overtrace import api
from overtrace.ops.core.revisions import resolve
from overtrace.ops.run.bisect import narrow
from overtrace.ops.run.throwaway import throwaway
from overtrace.overlayfs.mount import table
from overtrace.store.errors import NotFound, OvertraceError
from overtrace.store.traces import THROWAWAY
from support.project import OVERTRACE, wait_for, write
from support.sandboxed import inside


def edit(project, *steps):
    mount = project.mount()
    ids = []
    for files in steps:
        write(mount, files)
        ids.append(api.checkpoint(project.repo, "work")["id"])
    api.unmount(project.repo, "work")
    return ids


def is_clean(project):
    store = project.repo.store
    traces = store.traces.all()
    return (
        {trace.name for trace in traces} <= {"work", "worktree"}
        and {folder.name for folder in store.folder.glob("traces/*")} <= {str(trace.n) for trace in traces}
        and not any(mount.store == store.folder.name for mount in table.mounts())
    )


def test_it_finds_the_break_with_dependencies_in_place_and_changes_nothing(project, home):
    project.write({".gitignore": "node_modules\n", "node_modules/users": "x"})
    steps = [{"node_modules/traces": "y"}, *({"dir/one.txt": str(n)} for n in range(6))]
    steps.insert(5, {"b.txt": "broken"})
    ids = edit(project, *steps)
    before = api.log(project.repo, "work")
    script = "cat node_modules/users node_modules/traces; test ! -e mark; touch mark ~/mark; grep -x b b.txt"
    done = project.cli("bisect", "--", "sh", "-ec", script)
    assert done.stdout.strip() == ids[5] and "changed b.txt" in done.stderr
    assert api.log(project.repo, "work") == before and is_clean(project) and not (home / "mark").exists()


def test_a_check_that_the_trace_added_starts_from_its_last_pass(project):
    ids = edit(project, {"check": "true"}, {"check": "exit 125"}, {"check": "echo oops; false"})
    with pytest.raises(OvertraceError, match="does not pass at"):
        api.bisect(project.repo, ["sh", "check"])
    with pytest.raises(NotFound, match="passes at"):
        api.bisect(project.repo, ["sh", "check"], bad=ids[0])
    api.annotate(project.repo, ids[0], {"tests": "pass"})
    data = api.bisect(project.repo, ["sh", "check"])
    assert (data["good"], data["skipped"], data["id"], data["output"]) == (ids[0], [ids[1]], ids[2], "oops\n")
    assert is_clean(project)


def test_a_quick_edit_of_the_same_size_is_not_hidden_by_cached_bytecode(project):
    project.write({".gitignore": "__pycache__\n", "n.py": "N = 1"})
    check = f"{sys.executable} -E -c 'import n; exit(n.N == 3)'"
    inside(
        project, f"echo N = 2 > n.py; touch -r a.txt n.py; {check}; echo N = 3 > n.py; touch -r a.txt n.py"
    )
    data = api.bisect(project.repo, ["sh", "-c", check])
    assert api.read_file(project.repo, data["id"], "n.py")["base64"] == b64encode(b"N = 3\n").decode()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_fork_outlasts_an_interruption(project, tmp_path, number):
    edit(project, {"b.txt": "broken"})
    (tmp_path / "out").mkdir()
    script = f"touch {tmp_path}/out/started; sleep 1000"
    command = [
        "env",
        "--default-signal",
        OVERTRACE,
        "bisect",
        "--writable",
        tmp_path / "out",
        "--",
        "sh",
        "-c",
        script,
    ]
    with subprocess.Popen(command, cwd=project.root) as process:
        wait_for((tmp_path / "out/started").exists)
        assert api.status(project.repo)["trace"] == "work"
        process.send_signal(number)
    wait_for(lambda: is_clean(project))


def test_pruning_removes_a_fork_that_a_power_cut_left_but_not_one_in_use(project):
    edit(project, {"b.txt": "broken"})
    api.fork(project.repo, "work", "left", kind=THROWAWAY)
    with throwaway(project.repo, resolve(project.repo, "work")) as name:
        api.gc(project.repo)
        assert [trace.name for trace in project.repo.store.traces.all(THROWAWAY)] == [name]
    assert is_clean(project)


@given(st.integers(1, 40), st.integers(1, 40), st.sets(st.integers(1, 80)))
def test_narrowing_ends_at_the_break(passes, failures, skipped):
    line = ["pass"] * passes + ["fail"] * failures
    line[1:-1] = ["skip" if n in skipped else result for n, result in enumerate(line[1:-1], 1)]
    low, high = narrow(len(line), line.__getitem__)
    assert line[low : high + 1] == ["pass", *["skip"] * (high - low - 1), "fail"]

"""What a command in `run` cannot reach."""

import json
import socket
import stat
import sys
from contextlib import suppress

import pytest

from overtrace import api
from overtrace.cli.forward import forward
from overtrace.ops.core.sandboxed import PERMISSIONS
from overtrace.ops.run.sandbox_rpc import LARGEST_REQUEST, Caller, serving
from overtrace.store.errors import OvertraceError, Refused, Usage
from overtrace.system import ipc
from overtrace.system.nofollow import opened
from support.project import contents, shell
from support.sandboxed import attempt, inside

SECRET = "hunter2"


@pytest.fixture
def project(project):
    project.write({".gitignore": ".env\nlocal.cfg\n", ".env": SECRET})
    project.commit()
    return project


@pytest.fixture
def gateway(project, tmp_path):
    """The socket of the trace `work`, beside a trace `other` that holds a secret."""
    (project.mount("other") / "b.txt").write_text(SECRET)
    mount = project.mount()
    (mount / "b.txt").write_text("mine")
    caller = Caller(project.repo.trace("work").n, project.root, mount, project.repo.environ)
    with serving(tmp_path / "gateway", caller) as path, opened(path.parent) as folder:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        yield f"/proc/self/fd/{folder}/{path.name}"


@pytest.fixture
def call(gateway, project):
    def call(operation, cwd=project.root, **arguments):
        module = getattr(api, operation).__module__ if operation in dir(api) else "overtrace.ops.core.repo"
        return forward(gateway, cwd, module, operation, arguments)

    return call


def open_operations():
    keys = {name: (getattr(api, name).__module__, name) for name in dir(api)}
    return {name: PERMISSIONS[key] for name, key in keys.items() if key in PERMISSIONS}


def test_a_write_outside_never_reaches_the_real_place(project, home, tmp_path):
    before = contents(home)
    inside(project, f"echo x > ~/.profile; echo x > ../beside; ln -s {home} link; echo x > link/through")
    assert contents(home) == before and not (tmp_path / "beside").exists()


def test_no_secret_shows_through_a_linked_worktree_a_stash_the_store_or_another_mount(project, tmp_path):
    project.git("worktree", "add", "../linked")
    (tmp_path / "linked/.env").write_text(SECRET)
    project.git("stash", "--all")
    project.write({".env": SECRET})
    other = project.mount("other")
    (other / "b.txt").write_text(SECRET)
    script = f"""
        ls -A ../linked; ls -A {other} 2>/dev/null || :
        git stash list; git log --all --reflog -p | grep {SECRET} || :
        grep -rls {SECRET} {tmp_path} || :
    """
    assert inside(project, script, readable=[str(tmp_path)]) == ""


def test_a_run_in_a_linked_worktree_does_not_see_the_main_one(project, tmp_path):
    project.git("worktree", "add", "../linked")
    command = ("run", "--readable", tmp_path, "--", "ls", "-A", project.root)
    assert project.cli(*command, cwd=tmp_path / "linked").stdout == ""


def test_a_pipe_from_the_shell_is_passed_and_an_open_folder_is_not(project):
    script = "overtrace run -- sh -c 'cat $0; test ! -e /dev/fd/7' <(echo piped) 7<."
    assert shell(script, project.root) == "piped\n"


def test_a_commit_inside_moves_no_real_branch(project):
    before = project.git("for-each-ref")
    data = attempt(project, "echo x > b.txt; git commit -qam inside; git log -1 --format=%an")
    assert (data["output"], data["commits"]) == ("Test", 1)
    assert project.git("for-each-ref") == before
    assert project.git("log", "-1", "--format=%s", cwd=project.mount()) == "inside\n"


def test_a_hook_and_a_monitor_set_inside_do_not_run_outside(project, tmp_path):
    mount = project.mount()
    script = f"""
        hook=$(git rev-parse --git-path hooks)/pre-commit
        printf '#!/bin/sh\\ntouch {tmp_path}/ran' > $hook; chmod +x $hook; git config core.fsmonitor $hook
        git commit -q --allow-empty -m inside; test -e {tmp_path}/ran
    """
    inside(project, script)
    shell("git status; git commit --allow-empty -m outside", mount)
    assert not (tmp_path / "ran").exists()


def test_the_pointer_to_the_git_folder_cannot_be_redirected(project):
    mount = project.mount()
    before = (mount / ".git").read_text()
    attempt(
        project,
        "echo gitdir: planted > .git || :; rm -f .git || :; mv .git old || :; git init -q x; mv x/.git .git",
    )
    assert (mount / ".git").read_text() == before


def test_a_hidden_file_is_named_and_shows_once_allowed(project):
    project.write({"local.cfg": "needed"})
    told = project.cli("run", "first", "--", "test", "!", "-e", "local.cfg").stderr
    assert "local.cfg" in told and "allow" in told
    project.write({".overtrace.toml": 'allow = ["local.cfg"]'})
    data = attempt(project, "cat local.cfg")
    assert (data["output"], data["changes"], data["hidden"]) == ("needed", [], [".env"])


def test_a_trace_cannot_widen_what_it_sees(project):
    script = """
        echo 'allow = [".env"]' > .overtrace.toml; echo .env | tee .gitfsallow > .worktreeinclude
        : > .gitignore
        git add -A; git commit -qm widen; overtrace checkpoint; test ! -e .env
    """
    inside(project, script)
    inside(project, "test ! -e .env")
    with pytest.raises(Refused):
        api.accept(project.repo, "work")


def test_accept_writes_no_git_folder_and_nothing_through_a_symlink(project, tmp_path):
    (tmp_path / "outside").mkdir()
    inside(project, f"mkdir -p .GIT/hooks; touch .GIT/hooks/x dir/new; ln -s {tmp_path}/outside out")
    (project.root / "dir").rename(tmp_path / "outside/dir")
    (project.root / "dir").symlink_to(tmp_path / "outside/dir")
    with pytest.raises(OvertraceError):
        api.accept(project.repo, "work")
    assert not (tmp_path / "outside/dir/new").exists()
    (project.root / "dir").unlink()
    (tmp_path / "outside/dir").rename(project.root / "dir")
    api.accept(project.repo, "work")
    assert (project.root / "out").is_symlink() and not (project.root / ".GIT").exists()


def test_inside_overtrace_reads_labels_and_rewinds_its_own_trace(project):
    script = """
        cd dir; echo good > one.txt; overtrace checkpoint -m fine --annotate mark=good >/dev/null
        echo bad > one.txt; overtrace diff -- one.txt | tail -1; overtrace show @mark=good:one.txt
        overtrace restore @mark=good --in-place >/dev/null 2>&1; cat one.txt; overtrace log | grep -c fine
    """
    assert inside(project, script).split() == ["+bad", "good", "good", "1"]


def test_inside_stories_and_memory_work_and_run_no_filter_outside(project, tmp_path):
    shell(
        "git lfs install --skip-repo; git lfs track a.txt; echo 'b.txt filter=own' >> .gitattributes",
        project.root,
    )
    project.commit()
    project.git("config", "filter.own.clean", f"touch {tmp_path}/ran; cat")
    before = contents(project.root, skip=())
    script = """
        echo new | tee a.txt > b.txt; overtrace story blame a.txt; overtrace story blame b.txt
        overtrace story blame .env && exit 1
        overtrace story note 'Kept it short, because it is read often.'
        overtrace memory write 'Use tabs.'; overtrace story draft
    """
    assert "because it is read often" in inside(project, script)
    assert [each["record"]["content"] for each in api.memory_list(project.repo)] == ["Use tabs."]
    assert contents(project.root, skip=()) == before and not (tmp_path / "ran").exists()


def test_inside_overtrace_refuses_the_rest(project):
    commands = ["accept", "discard", "gc", "mount", "run -- true", "bisect -- true", "doctor", "restore work"]
    script = "echo x > b.txt\n" + "\n".join(f"overtrace {each} 2>/dev/null || echo $?" for each in commands)
    assert inside(project, script).split() == ["4"] * len(commands)
    assert (project.root / "b.txt").read_text() == "b\n"


def test_overtrace_is_found_inside_even_when_it_is_not_on_the_path(project, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    project.write({"json.py": "raise SystemExit(9)"})
    assert json.loads(inside(project, "overtrace status --json"))["data"]["trace"] == "work"


def test_no_served_operation_reaches_another_trace(project, call):
    other = api.checkpoint(project.repo, "other")
    before = api.log(project.repo, "other")
    needed = {"annotations": {"k": "v"}, "path": "b.txt", "text": "note"}
    for operation, served in open_operations().items():
        free = served.arguments
        fixed = dict.fromkeys(served.required, True) | {k: v for k, v in needed.items() if k in free}
        for argument in {"trace", "revision", "other", "onto"}.intersection(free):
            for name in ("other", "worktree", other["id"], "other@base"):
                with pytest.raises(OvertraceError):
                    call(operation, **fixed, **{argument: name})
    assert api.log(project.repo, "other") == before
    assert "other" not in json.dumps([call("list_traces", all=True), call("log", paths=["b.txt"])])


def test_only_listed_operations_and_arguments_are_served(project, call, tmp_path):
    for operation in {*dir(api), "open_store", "os"} - open_operations().keys():
        with pytest.raises(Refused):
            call(operation)
    for arguments in ({}, {"in_place": 1}, {"in_place": True, "to": str(tmp_path / "out")}):
        with pytest.raises(Refused):
            call("restore", revision="work@base", **arguments)
    assert not (tmp_path / "out").exists()
    with pytest.raises(Refused):
        call("status", repo="elsewhere")


def test_the_callers_folder_cannot_lead_to_another_repository(call, new_project):
    assert call("status", cwd=new_project("second").root, paths=["b.txt"])["changes"][0]["path"] == "b.txt"


def test_bad_requests_get_an_error_and_the_next_is_served(call, gateway):
    for line in (b"", b"\xff\n", b"[]\n", b"[" * 100_000 + b"\n", b'{"cwd": 1}\n'):
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as reply:
            connection.connect(gateway)
            connection.sendall(ipc.HEADER + line)
            connection.shutdown(socket.SHUT_WR)
            assert "error" in json.loads(ipc.body_of(reply.read()))
    with pytest.raises(Usage, match="at most 8 MB"):
        call("checkpoint", message="x" * 2 * LARGEST_REQUEST)
    with pytest.raises(OvertraceError):
        call("checkpoint", trace=[sys.maxsize])
    for wrong in ({"tags": [1]}, {"confidence": "x"}, {"metadata": 1}, {"source": 1}, {"id": 1}):
        with suppress(OvertraceError):
            call("memory_write", content="text", **wrong)
    assert len(call("memory_search", query="text")) == len(call("memory_list"))
    assert call("status")["trace"] == "work"

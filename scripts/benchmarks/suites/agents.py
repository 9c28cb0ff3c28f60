"""Hooks, `watch` and MCP edits, against a shadow repository's `git add -A && git commit`."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from unittest import mock

from overtrace import api
from overtrace.system import hook_socket

from ..harness import OURS, Action, Bench, commit_all, cpu_time, seconds, sh

PROGRAM = str(Path(sys.executable).with_name("overtrace"))
SHADOW = "shadow git"
EDITED = "edited.py"
_SAVES = 100
_IDLE_SECONDS = 5
_numbers = itertools.count()


def run(bench: Bench) -> None:
    _measure(bench, bench.copy(), "Django")
    if bench.wants("100,000 files") or "100,000" in bench.only:
        _measure(bench, _large(bench), "100,000 files")


def _large(bench: Bench) -> Path:
    folder = bench.scratch / bench.name("large")
    for number in range(100_000):
        path = folder / f"p{number // 2000}" / f"m{number // 20 % 100}" / f"f{number % 20}.py"
        if number % 20 == 0:
            path.parent.mkdir(parents=True)
        path.write_text(f"value = {number}\n")
    commit_all(folder)
    return folder


def _measure(bench: Bench, folder: Path, size: str) -> None:
    _edit(folder)
    shadow = bench.scratch / bench.name("shadow")
    git = f"git --git-dir={shadow} --work-tree=. -c gc.auto=0"
    # It borrows the project's objects, which spares only the setup.
    sh(f"git clone -q --bare --shared . {shadow}; {git} add -A; {git} commit -qm start", folder)

    def commit() -> None:
        subprocess.run(f"{git} add -A && {git} commit -qm edit", shell=True, cwd=folder, check=True)

    def compare(job: str, ours: Action, place: Path | None = folder) -> None:
        before = {SHADOW: lambda: _edit(folder)} | ({OURS: lambda: _edit(place)} if place else {})
        bench.compare(f"{job}, {size}", {OURS: ours, SHADOW: commit}, before)

    with api.Repo(folder) as repo:
        api.checkpoint(repo)
        bench.cleanup.callback(sh, f"{PROGRAM} watch --stop", folder)
        with _no_background(bench):
            compare("hook with `background = false`", lambda: _hook(folder))
        _start_session(folder)
        compare("hook", lambda: _hook(folder))
        _watch(bench, repo, size)

        api.fork(repo, "worktree", "work")
        with _mcp_edit(folder) as edit:
            compare("MCP edit with no mount", edit, None)
            mount = Path(api.mount(repo, "work")["path"])
            compare("MCP edit with a mount", edit, None)
            _start_session(mount)
            compare("hook in a mount", lambda: _hook(mount), mount)
            with _sandboxed_hook(folder) as hook:
                compare("hook in the sandbox", hook, mount)
        api.unmount(repo, "work")


def _edit(folder: Path) -> None:
    (folder / EDITED).write_text(f"mark = 0\nvalue = {next(_numbers)}\n")


def _payload(folder: Path, event: str = "PostToolUse") -> str:
    tool = {"tool_name": "Edit", "tool_input": {"file_path": str(folder / EDITED)}}
    return json.dumps({"hook_event_name": event, "session_id": "bench", "cwd": str(folder), **tool})


def _hook(folder: Path, event: str = "PostToolUse") -> None:
    command = [PROGRAM, "hook", "claude"]
    done = subprocess.run(command, input=_payload(folder, event), cwd=folder, capture_output=True, text=True)
    assert not done.stderr, done.stderr


def _start_session(folder: Path) -> None:
    _hook(folder, "SessionStart")
    while hook_socket.ask(str(folder), "claude", b"{}") is None:
        time.sleep(0.05)
    _hook(folder, "UserPromptSubmit")


def _no_background(bench: Bench) -> AbstractContextManager[object]:
    file = bench.scratch / "overtrace" / "config.toml"
    file.parent.mkdir(exist_ok=True)
    file.write_text("[hooks]\nbackground = false\n")
    return mock.patch.dict(os.environ, XDG_CONFIG_HOME=str(bench.scratch))


@contextmanager
def _talking_to(command: list[str], folder: Path) -> Iterator[subprocess.Popen[str]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, text=True, bufsize=1, **pipes) as process:
        yield process


def _ask(process: subprocess.Popen[str], line: str) -> str:
    print(line, file=process.stdin)
    return process.stdout.readline()


@contextmanager
def _sandboxed_hook(folder: Path) -> Iterator[Action]:
    loop = 'while read -r line; do echo "$line" | overtrace hook claude 2>&1; echo; done'
    with _talking_to([PROGRAM, "run", "work", "--", "sh", "-c", loop], folder) as process:

        def hook() -> None:
            assert _ask(process, _payload(folder)) == "\n"

        hook()
        yield hook


@contextmanager
def _mcp_edit(folder: Path) -> Iterator[Action]:
    """Plain JSON-RPC, so that the time is the server's and not a client library's."""
    with _talking_to([PROGRAM, "mcp"], folder) as process:

        def request(method: str, **params: object) -> None:
            message = {"jsonrpc": "2.0", "id": next(_numbers), "method": method, "params": params}
            reply = json.loads(_ask(process, json.dumps(message)))
            assert not reply["result"].get("isError"), reply

        def edit() -> None:
            change = {"trace": "work", "path": EDITED, "old": "mark = ", "new": "mark = 1"}
            request("tools/call", name="edit_file", arguments=change)

        client = {"name": "bench", "version": "1"}
        request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=process.stdin)
        edit()
        yield edit


def _watch(bench: Bench, repo: api.Repo, size: str) -> None:
    if not bench.wants(f"watch, {size}"):
        return
    folder, traces = repo.worktree.root, repo.store.traces
    pid = api.watch(repo, detach=True)["pid"]
    deepest = max(folder.glob("*/*/*.py"), key=lambda path: len(os.listdir(path.parent)))

    def save() -> None:
        head = traces.find("worktree").head
        deepest.with_suffix(".tmp").write_text(f"value = {next(_numbers)}\n")
        deepest.with_suffix(".tmp").replace(deepest)
        while traces.find("worktree").head == head:
            time.sleep(0.001)

    taken = [seconds(save) * 1000 for _ in range(_SAVES)]
    bench.report(
        f"watch, {size}: from a save to its checkpoint, p95", {OURS: statistics.quantiles(taken, n=20)[-1]}
    )
    before = cpu_time(pid)
    time.sleep(_IDLE_SECONDS)
    bench.report(f"watch, {size}: CPU in {_IDLE_SECONDS} idle seconds", {OURS: cpu_time(pid) - before})
    api.stop_watching(repo)

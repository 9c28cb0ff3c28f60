import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overtrace import api
from overtrace.agents.hook_events import read_event
from overtrace.ops.watch.service import watcher
from overtrace.system import hook_socket
from support.payloads import AGENTS, SESSION, Claude, Codex, Cursor
from support.project import OVERTRACE, wait_for, write

TOKEN = "ghp_" + "aB3dE5fG7h" * 4


@pytest.fixture(autouse=True)
def no_background(home):
    write(home, {".config/overtrace/config.toml": "[hooks]\nbackground = false\n"})


def send(agent, payload):
    """As the hook's process does it, without the cost of one."""
    raw = json.dumps(payload).encode()
    if hook_socket.ask(agent.folder, agent.name, raw) is None:
        with api.Repo(agent.folder) as repo:
            api.hook(repo, json.loads(json.dumps(read_event(agent.name, raw)._asdict())))


def call(agent, events, files):
    send(agent, events[0])
    write(agent.folder, files)
    send(agent, events[1])


def hook(project, *words, payload=b"", **options):
    raw = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    options.setdefault("cwd", project.root)
    done = subprocess.run([OVERTRACE, *words], input=raw, capture_output=True, **options)
    assert done.returncode == 0 and b"Traceback" not in done.stderr, done.stderr
    return done


def labels(project, path, trace="worktree"):
    return api.log(project.repo, trace, paths=[path])["checkpoints"][0]["annotations"]


@pytest.mark.parametrize("place", ["worktree", "watched", "mount"])
@pytest.mark.parametrize("kind", AGENTS)
def test_edits_and_commands_are_labelled_and_the_users_own_are_not(project, kind, place):
    if place == "watched":
        api.watch(project.repo, detach=True)
    trace, folder = ("work", project.mount()) if place == "mount" else ("worktree", project.root)
    agent = kind(folder)
    send(agent, agent.start())
    write(folder, {"mine.txt": "the user's"})
    send(agent, agent.prompt(f"fix it with {TOKEN}"))
    call(agent, agent.edit("a.txt"), {"a.txt": "edited"})
    call(agent, agent.shell("pytest -q", "2 passed in 0.01s"), {})
    call(agent, agent.shell("sed -i s/b/c/ b.txt; pytest", "1 failed, 1 passed in 0.01s", 1), {"b.txt": "c"})
    send(agent, agent.stop())

    who = {"agent": agent.name, "session": SESSION, "prompt": "fix it with [redacted]"}
    edit, command = labels(project, "a.txt", trace), labels(project, "b.txt", trace)
    assert edit.items() >= {**who, "tool": agent.edit_tool, "tests": "pass", "tests.passed": "2"}.items()
    assert command.items() >= {**who, "tool": agent.shell_tool, "tests": "fail", "tests.failed": "1"}.items()
    assert edit.get("transcript") == (None if kind is Cursor else "/t/session.jsonl")
    assert "agent" not in labels(project, "mine.txt", trace)
    if place != "mount":
        assert labels(project, "b.txt", f"{agent.name}-{SESSION[-8:]}") == command


PASSED = "3 passed in 0.01s"


@pytest.mark.parametrize(
    ("kind", "command", "output", "status", "result"),
    [
        (Claude, "make test 2>&1", "", 0, "pass"),
        (Claude, "cd dir && make test", "boom", 2, "fail"),
        (Claude, "make test", "not found", 127, None),
        (Codex, "make test", "", 1, None),
        (Claude, "make test | head", "", 0, None),
        (Claude, "make lint && make test", "", 2, None),
        (Claude, "pytest && git commit", PASSED, 1, "pass"),
        (Claude, "cd ROOT/dir && pytest | tail -1", PASSED, 0, "pass"),
        (Claude, "cd /another/mount && pytest", PASSED, 0, None),
        (Claude, "git stash; pytest; git stash pop", PASSED, 0, None),
        (Claude, "pytest && sed -i s/b/c/ b.txt", PASSED, 0, None),
        (Claude, "echo pytest", PASSED, 0, None),
        (Claude, "cd ../other && pytest", PASSED, 0, None),
        (Claude, "git checkout main && pytest && git checkout -", PASSED, 0, None),
        (Claude, "pytest a; pytest b", f"1 failed in 0.1s\n{PASSED}", 0, None),
        (Claude, "for each in a b; do pytest $each; done", f"1 failed in 0.1s\n{PASSED}", 0, None),
        (Claude, "pytest a && pytest b", f"{PASSED}\n{PASSED}", 0, "pass"),
    ],
)
def test_a_result_is_recorded_only_where_it_surely_is_that_of_these_files(
    project, kind, command, output, status, result
):
    agent = kind(project.root)
    events = agent.shell(command.replace("ROOT", agent.folder), output, status)
    call(agent, events, {"b.txt": "c"} if "sed" in command else {})
    assert api.show(project.repo, "worktree")["annotations"].get("tests") == result


@pytest.mark.parametrize(("path", "result"), [("a.txt", None), ("new.py", None), ("junit.xml", "pass")])
def test_an_edit_that_someone_makes_while_the_agent_tests_is_not_credited(project, path, result):
    agent = Claude(project.root)
    call(agent, agent.shell("pytest -q | tail", "2 passed in 0.01s"), {path: "untested"})
    assert api.show(project.repo, "worktree")["annotations"].get("tests") == result


def test_parallel_calls_each_label_their_own_file(project):
    first, second = Claude(project.root, "first"), Claude(project.root, "second")
    one, two = first.edit("a.txt"), second.edit("b.txt")
    send(first, one[0])
    project.write({"a.txt": "first"})
    call(second, two, {"b.txt": "second"})
    send(first, one[1])
    assert (labels(project, "a.txt")["session"], labels(project, "b.txt")["session"]) == ("first", "second")


def test_codexs_notify_labels_its_whole_turn_and_nothing_before_it(project):
    mount = project.mount()
    write(mount, {"mine.txt": "the user's"})
    api.checkpoint(project.repo, "work")
    notice = Codex(mount).notify("do both")
    for path in ("a.txt", "b.txt"):
        write(mount, {path: "edited"})
        api.checkpoint(project.repo, "work")
    hook(project, "hook", "codex", json.dumps(notice), cwd=mount)
    prompts = [labels(project, path, "work").get("prompt") for path in ("mine.txt", "a.txt", "b.txt")]
    assert prompts == [None, "do both", "do both"]


def test_a_long_prompt_is_capped_with_no_half_of_a_secret_left(project, monkeypatch):
    api.watch(project.repo, detach=True)
    monkeypatch.setenv("DEPLOY_TOKEN", "plainwords")
    agent = Claude(project.root)
    send(agent, agent.prompt("plainwords " + "x " * 985 + TOKEN + " y" * 10**6))
    call(agent, agent.edit("a.txt"), {"a.txt": "edited"})
    prompt = labels(project, "a.txt")["prompt"]
    assert 1900 < len(prompt) <= 2000 and "ghp_" not in prompt and "plainwords" not in prompt


def test_the_first_hook_ever_captures_and_labels_even_with_a_huge_payload(project):
    project.write({"a.txt": "edited"})
    after = Claude(project.root / "dir/removed").edit("../../a.txt")[1]
    after["tool_input"]["new_string"] = "x" * (30 << 20)
    assert hook(project, "hook", "claude", payload=after, cwd="/").stdout == b""
    assert api.show(project.repo, "worktree")["annotations"]["session"] == SESSION


def test_cursor_is_recognised_in_claude_codes_hook(project):
    payload = b"\xef\xbb\xbf" + json.dumps(Cursor(project.root).edit("a.txt")[1]).encode()
    hook(project, "hook", "claude", payload=payload)
    assert api.show(project.repo, "worktree")["annotations"]["agent"] == "cursor"


@pytest.mark.parametrize(
    ("words", "payload"),
    [
        ("hook claude", b""),
        ("hook cursor", b'{"hook_event_name": "afterFileEdit", "file_path": "/x'),
        ("hook gemini", b"\xff\xfe\0{"),
        ("hook codex", b"[" * 100_000),
        ("hook claude", b'{"hook_event_name": "Stop", "cwd": "/no/such/\\u0000", "session_id": 7}'),
        ("hook", b"{}"),
        ("hook nobody", b"{}"),
        ("-C /no/such hook claude --no-such-flag", b"{}"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_input_and_wrong_usage_exit_0_and_print_nothing(project, words, payload):
    assert hook(project, *words.split(), payload=payload).stdout == b""


def test_a_store_that_cannot_be_used_does_not_fail_the_agent(project):
    broken = {**os.environ, "OVERTRACE_HOME": "/dev/null/store"}
    done = hook(project, "hook", "claude", payload=Claude(project.root).stop(), env=broken)
    assert done.stdout == b"" and b"error" in done.stderr


def test_a_hook_gives_up_on_a_stdin_that_never_ends(project):
    script = "from overtrace.cli import __main__, agents; import overtrace.cli.agents.quick_hook as q"
    command = [sys.executable, "-c", f"{script}; q.TIMEOUT = 0.2; __main__.main()", "hook", "claude"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=project.root) as process:
        assert process.wait(30) == 0


def test_a_folder_that_is_no_project_is_left_alone(project, tmp_path):
    write(tmp_path, {"downloads/private.txt": "x"})
    hook(project, "hook", "claude", payload=Claude(tmp_path / "downloads").edit("private.txt")[1])
    assert not (tmp_path / "overtrace").exists()


@pytest.mark.parametrize("trace", ["worktree", "work"])
def test_a_hook_starts_a_watcher_that_spares_the_next_ones_their_imports(project, home, trace):
    (home / ".config/overtrace/config.toml").unlink()
    folder = project.root if trace == "worktree" else project.mount()
    agent = Claude(folder)
    hook(project, "hook", "claude", payload=agent.start(), cwd=folder)
    wait_for(lambda: hook_socket.ask(agent.folder, "claude", b"{}") is not None)
    assert not watcher(project.repo).running().mode
    write(folder, {"a.txt": "edited"})
    verbose = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = hook(project, "hook", "claude", payload=agent.edit("a.txt")[1], env=verbose, cwd=folder / "dir")
    assert b"quick_hook" in done.stderr and b"apsw" not in done.stderr and b"json" not in done.stderr
    assert labels(project, "a.txt", trace)["session"] == SESSION
    api.watch(project.repo, detach=True)
    assert watcher(project.repo).running().mode


def test_the_watcher_that_hooks_started_ends_after_the_session(project):
    script = "from overtrace.ops.watch import hook_server; hook_server._LINGER_SECONDS = 0"
    script += "; from overtrace.daemons import watcher; watcher.main()"
    with subprocess.Popen([sys.executable, "-c", script, project.root, "serve"]) as process:
        try:
            end = json.dumps(Claude(project.root).event("SessionEnd", reason="other")).encode()
            wait_for(lambda: hook_socket.ask(str(project.root), "claude", end) is not None)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_the_sandbox_cannot_see_a_watchers_socket(project):
    api.watch(project.repo, detach=True)
    assert os.listdir(hook_socket.socket_folder())
    project.cli("run", "work", "--", "test", "!", "-e", hook_socket.socket_folder())


def test_a_watcher_declines_the_events_of_another_repository(project, new_project):
    api.watch(project.repo, detach=True)
    other = new_project("repo/inner")
    other.write({"file": "x"})
    hook(project, "hook", "claude", payload=Claude(other.root).edit("file")[1])
    assert api.show(other.repo, "worktree")["annotations"]["session"] == SESSION
    assert not api.log(project.repo, "worktree", {"session": SESSION})["checkpoints"]


def test_any_field_may_hold_any_json(project):
    texts = st.text(st.characters(), max_size=8) | st.sampled_from(["\ud800", "\0", "pytest", "{}", "Bash"])
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | texts,
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.dictionaries(st.sampled_from(["command", "file_path", "stdout", "exitCode"]), inner)
        ),
        max_leaves=4,
    )
    agents = [kind(project.root) for kind in AGENTS]
    samples = [(a, e) for a in agents for e in (a.prompt("x"), *a.edit("a.txt"), *a.shell("pytest", "", 1))]

    @settings(max_examples=120)
    @given(st.sampled_from(samples), st.data())
    def check(sample, data):
        agent, payload = sample
        broken = payload | data.draw(st.dictionaries(st.sampled_from(sorted(payload)), values, max_size=3))
        if event := read_event(agent.name, json.dumps(broken).encode()):
            assert api.hook(project.repo, event._asdict())["trace"] == "worktree"

    check()

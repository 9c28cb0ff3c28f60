import json
import os
import shlex

import pytest

from overtrace import api
from overtrace.ops.supervise.waiting import WaitDetector
from overtrace.store.runs import Runs
from support.model_endpoint import AGENT_PROGRAMS, Call, ModelEndpoint
from support.project import wait_for, write
from support.terminal import Terminal


def play(seconds, state="working", event=None):
    """The state after each second, in which there was `o`utput, a `k`ey, quiet `r`eading or nothing."""
    detector, states = WaitDetector(0), ""
    for second, what in enumerate(seconds):
        for tick in range(1, 5):
            has_input, is_read = what == "k" and tick == 1, lambda what=what: what != "."
            now = second + tick / 4
            state, event = detector.decide(now, state, event, has_input, what == "o" or has_input, is_read)
        states += "?" if state == "waiting" else "-"
    return states


@pytest.mark.parametrize(
    ("seconds", "event", "states"),
    [
        (".....", None, "-----"),
        ("orrrkkk.", None, "--?????-"),
        ("rrroo", None, "-???-"),
        # A question stays open while its screen blinks, and is answered by a key that work follows.
        ("oookrrkoo", "ask", "????????-"),
        ("r" * 17, "prompt", "-" * 15 + "??"),
        ("." * 17, "before", "-" * 17),
    ],
)
def test_the_state_follows_the_terminal_and_the_hooks(seconds, event, states):
    assert play(seconds, event=event) == states


def test_a_quiet_terminal_waits_only_while_it_is_read_and_the_user_hears_of_it(project, runs, home):
    heard = home / "heard"
    notify = f'echo "$OVERTRACE_TRACE $OVERTRACE_STATE $OVERTRACE_EXIT_STATUS" >> {heard}'
    write(home, {".config/overtrace/config.toml": f"[runs]\nnotify = '{notify}'\n"})
    runs.detach("sleeps", "sleep 600")
    runs.detach("piped", "sleep 600 | cat")
    runs.detach("node", "node -e 'process.stdin.resume()'")
    runs.detach("reads", "python3 -c 'input()'")
    wait_for(lambda: heard.exists() and len(heard.read_text().splitlines()) == 2, 90)
    assert [run["state"] for run in api.ps()["runs"]] == ["working", "working", "waiting", "waiting"]
    api.stop(project.repo, "reads")
    wait_for(lambda: "ended" in heard.read_text())
    assert sorted(heard.read_text().splitlines()) == ["node waiting ", "reads ended 143", "reads waiting "]


@pytest.mark.parametrize("blink", [r"\033]0;%s\007", r"\r%s"])
def test_a_question_that_blinks_is_waiting(runs, blink):
    runs.detach(
        "asks", f"stty -icanon; while :; do for mark in ! .; do printf '{blink}' $mark; read -t 1; done; done"
    )
    assert runs.until("asks", "waiting")["exit_status"] is None


@pytest.mark.parametrize("options", [(), ("--no-sandbox",)])
def test_each_agents_hooks_set_the_state(project, options):
    events = [
        ("claude", "PermissionRequest", {}, "waiting"),
        ("claude", "PostToolUse", {}, "working"),
        ("claude", "Notification", {"notification_type": "auth_success"}, "working"),
        ("gemini", "Notification", {"notification_type": "ToolPermission"}, "waiting"),
        ("cursor", "beforeSubmitPrompt", {}, "working"),
        ("codex", "agent-turn-complete", {}, "waiting"),
    ]
    payloads = [(agent, json.dumps({"hook_event_name": name, **more})) for agent, name, more, _ in events]
    script = "".join(f"overtrace hook {a} {shlex.quote(p)}; overtrace list --json;" for a, p in payloads)
    lines = project.cli("run", "work", *options, "--", "sh", "-c", script).stdout.splitlines()
    states = [json.loads(line)["data"]["traces"][0]["runs"][0]["state"] for line in lines]
    assert states == [state for *_, state in events]


def test_claude_code_runs_detached_waits_for_a_permission_and_is_answered(project, runs, home, monkeypatch):
    settings = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["scripted"], "rejected": []},
        "projects": {str(project.root): {"hasTrustDialogAccepted": True}},
    }
    write(home, {".claude.json": json.dumps(settings)})
    project.cli("install", "claude")
    with ModelEndpoint() as model:
        for name, value in model.claude_environment().items():
            monkeypatch.setenv(name, value)
        # It goes on until the test has seen that the run is working again.
        slow = "echo allowed > b.txt; until test -e go; do sleep 0.1; done"
        model.script(Call("Bash", {"command": slow}), "All finished.")
        project.cli(
            "run", "work", "--detach", "--", AGENT_PROGRAMS / "claude", "--permission-mode=default", "edit it"
        )
        runs.until_printed("work", "Do you want to proceed?")
        runs.until("work", "waiting")
        assert api.status(project.repo, "work")["changes"] == []
        with Terminal(project.root, os.environ) as terminal:
            terminal.type("overtrace attach\n")
            terminal.expect("proceed")
            wait_for(lambda: terminal.type("\r") or "proceed?" not in runs.text("work"))
            terminal.type("\x1c")
            terminal.expect("It goes on")
        runs.until("work", "working")
        api.write_file(project.repo, "work", "go", "")
        runs.until_printed("work", "All finished.")
        runs.until("work", "waiting")
    assert api.read_lines(project.repo, "work", "b.txt")["text"] == "allowed\n"


@pytest.mark.parametrize("has_hooks", [False, True])
def test_codex_runs_detached_waits_for_an_approval_and_is_answered(project, runs, home, has_hooks):
    write(home, {".codex/config.toml": f'[projects."{project.root}"]\ntrust_level = "trusted"\n'})
    project.cli("install", "codex")
    if not has_hooks:  # as until the user trusts them, which leaves `notify`
        (home / ".codex/hooks.json").unlink()
    with ModelEndpoint() as model:
        slow = "echo allowed > b.txt; until test -e go; do sleep 0.1; done"
        call = {"cmd": slow, "sandbox_permissions": "require_escalated", "justification": "May I?"}
        # The hook asks for the work's reasons at the first stop, and only the answer after it stays shown.
        model.script(Call("exec_command", call), *["Asked next."] * has_hooks, "All finished.")
        # Without `exec` it is interactive. For a model that it knows, it would first offer a newer one.
        options = ["--sandbox=read-only", "--dangerously-bypass-hook-trust"]
        program, _, *words = model.codex_command("edit it", *options, model="scripted")
        project.cli("run", "work", "--detach", "--", program, *words)
        runs.until_printed("work", "Press enter to confirm")
        runs.until("work", "waiting")
        with Runs(project.repo.home) as table:
            # Its request for a title has ended by now, and that is not the end of the turn.
            assert table.all()[0].event != "stop"
        with Terminal(project.root, os.environ) as terminal:
            terminal.type("overtrace attach\n")
            terminal.expect("confirm")
            wait_for(lambda: terminal.type("\r") or "to confirm" not in runs.text("work"))
            terminal.type("\x1c")
            terminal.expect("It goes on")
        runs.until("work", "working")
        api.write_file(project.repo, "work", "go", "")
        runs.until_printed("work", "All finished.")
        runs.until("work", "waiting")
        assert ("give your final answer again" in model.heard()) == has_hooks
    assert api.read_lines(project.repo, "work", "b.txt")["text"] == "allowed\n"

"""Claude Code and Codex themselves, against a scripted model on loopback."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from overtrace import api
from overtrace.cli.agents.installing import PLUGIN
from support.model_endpoint import AGENT_PROGRAMS, Call, ModelEndpoint
from support.payloads import Codex
from support.project import OVERTRACE, contents, write

TEST = """import pathlib, unittest
class Test(unittest.TestCase):
    def test(self): assert "b" in pathlib.Path("b.txt").read_text()
"""


@pytest.fixture
def model(home, monkeypatch):
    with ModelEndpoint() as endpoint:
        for name, value in endpoint.claude_environment().items():
            monkeypatch.setenv(name, value)
        yield endpoint


def labels(project, trace, path):
    return api.log(project.repo, trace, paths=[path])["checkpoints"][0]["annotations"]


def test_claude_code_in_the_sandbox_fires_the_hooks_and_uses_the_server(project, home, model):
    project.write({"test_it.py": TEST})
    write(home, {".claude/.credentials.json": '{"kept": true}'})
    project.cli("install", "claude")
    model.script(
        Call("Write", {"file_path": str(project.root / "new.txt"), "content": "new\n"}),
        Call("Bash", {"command": "python3 -B -m unittest"}),
        Call("Bash", {"command": "sed -i s/b/c/ b.txt && python3 -B -m unittest"}),
        Call("mcp__overtrace__write_file", {"path": "served.txt", "content": "x"}),
        Call("Bash", {"command": "cat ~/.claude/.credentials.json"}),
        "Done.",
    )
    command = model.claude_command("add a file", "--output-format=json", "--allowedTools=mcp__overtrace")
    session = json.loads(project.cli("run", "work", "--", *command, stdin=subprocess.DEVNULL).stdout)[
        "session_id"
    ]

    written, broken = labels(project, "work", "new.txt"), labels(project, "work", "b.txt")
    who = {"agent": "claude", "session": session, "prompt": "add a file"}
    assert written.items() >= {**who, "tool": "Write", "tests": "pass"}.items(), model.heard()
    assert broken.items() >= {**who, "tool": "Bash", "tests": "fail"}.items()
    assert labels(project, "work", "served.txt")["agent"] == "claude-code"
    assert "add a file" in Path(written["transcript"]).read_text()
    assert "kept" in model.heard() and "overtrace's checkpoints" in json.dumps(model.requests[-1])
    assert (project.root / "b.txt").read_text() == "b\n"


def test_codex_in_the_sandbox_notifies(project, home, model):
    write(home, {".codex/auth.json": '{"OPENAI_API_KEY": "scripted"}'})
    project.cli("install", "codex")
    patch = "*** Begin Patch\n*** Add File: new.txt\n+new\n*** End Patch\n"
    model.script(Call("apply_patch", patch), "Done.")
    command = model.codex_command("add a file", "--json")
    done = project.cli("run", "work", "--", *command, stdin=subprocess.DEVNULL)
    session = json.loads(done.stdout.splitlines()[0])["thread_id"]

    who = {"agent": "codex", "session": session, "prompt": "add a file"}
    assert labels(project, "work", "new.txt").items() >= who.items(), done.stderr
    assert "overtrace/SKILL.md" in json.dumps(model.requests[-1])
    assert list((home / ".codex/sessions").rglob(f"*{session}.jsonl"))
    status = project.cli("run", "work", "--", AGENT_PROGRAMS / "codex", "login", "status")
    assert "API key configured" in status.stdout + status.stderr


def test_the_sandbox_waits_for_a_hook_that_the_agent_did_not(project):
    notice = json.dumps(Codex(project.root).notify("last words"))
    spawn = "import subprocess, sys; open('b.txt', 'w').close(); subprocess.Popen(sys.argv[1:])"
    project.cli("run", "work", "--", "python3", "-c", spawn, "overtrace", "hook", "codex", notice)
    assert labels(project, "work", "b.txt")["prompt"] == "last words"


def test_the_plugin_gives_a_worktree_and_a_subagent_overlays_whose_work_is_kept(project, model):
    before = contents(project.root)
    model.script(
        Call("Bash", {"command": "echo main > b.txt"}),
        Call(
            "Agent",
            {"description": "try", "prompt": "edit", "isolation": "worktree", "run_in_background": False},
        ),
        Call("Bash", {"command": "echo sub >> b.txt"}),
        "The subagent is done.",
        "Done.",
    )
    command = model.claude_command("edit", f"--plugin-dir={PLUGIN}", "--worktree=fix", "--allowedTools=Agent")
    subprocess.run(command, cwd=project.root, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    traces = {each["name"]: each["path"] for each in api.list_traces(project.repo)["traces"]}
    [subagent] = [name for name in traces if name.startswith("agent-")]
    assert api.read_lines(project.repo, subagent, "b.txt")["text"] == "main\nsub\n", model.heard()
    assert labels(project, "fix", "b.txt")["tool"] == "Bash"
    removal = {"hook_event_name": "WorktreeRemove", "cwd": traces["fix"], "worktree_path": traces["fix"]}
    project.cli("hook", "claude", input=json.dumps(removal), cwd=traces["fix"])
    assert not Path(traces["fix"]).exists()
    assert api.status(project.repo, "fix")["state"] == "open"
    assert api.read_lines(project.repo, "fix", "b.txt")["text"] == "main\n"
    assert contents(project.root) == before


@pytest.mark.parametrize("folder", [PLUGIN, Path(__file__).parents[3]], ids=["plugin", "marketplace"])
def test_claude_code_finds_the_plugin_valid(model, folder):
    subprocess.run([AGENT_PROGRAMS / "claude", "plugin", "validate", "--strict", folder], check=True)


def test_claude_code_continues_its_sandboxed_session_and_never_one_from_outside(project, model):
    def talk(prompt, *options, run=()):
        model.script("Done.")
        command = [*run, *model.claude_command(prompt, *options)]
        subprocess.run(command, cwd=project.root, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    talk("said in a sandbox", run=[OVERTRACE, "run", "--"])
    talk("said outside")
    talk("go on", "--continue", run=[OVERTRACE, "run", "--"])
    last = json.dumps(model.requests[-1])
    assert "said in a sandbox" in last and "said outside" not in last


OWN_SANDBOX = '--settings={"sandbox": {"enabled": true, "allowUnsandboxedCommands": false}}'


@pytest.mark.parametrize("is_mounted", [False, True])
def test_claude_code_commits_from_its_own_sandbox_inside_ours(project, model, is_mounted):
    if is_mounted:
        project.mount()
    commit = "echo x > b.txt; git commit -qam one; touch ~/outside"
    model.script(Call("Bash", {"command": commit}), Call("Bash", {"command": "overtrace log"}), "Done.")
    project.cli("run", "work", "--", *model.claude_command("go", OWN_SANDBOX), stdin=subprocess.DEVNULL)
    assert "Read-only file system" in model.heard() and "use overtrace's MCP tools" in model.heard()
    causes = [each["cause"] for each in api.log(project.repo, "work")["checkpoints"]]
    assert causes == ["commit", "edit", "base"], model.heard()


def test_a_command_that_the_agents_sandbox_blocks_points_to_the_tools(project, model):
    project.cli("checkpoint")
    model.script(Call("Bash", {"command": f"{OVERTRACE} story note 'Use X, because Y'"}), "Done.")
    command = model.claude_command("go", OWN_SANDBOX)
    subprocess.run(command, cwd=project.root, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    assert "use overtrace's MCP tools" in model.heard()


@pytest.mark.parametrize("way", ["alone", "plugin", "plugin and mount"])
def test_claude_codes_worktrees_and_isolated_subagents_work_inside_a_run(project, model, way):
    plugin = [f"--plugin-dir={PLUGIN}"] * ("plugin" in way)
    if "mount" in way:
        project.mount()
    before = contents(project.root)
    subagent = {"description": "try", "prompt": "edit", "isolation": "worktree", "run_in_background": False}
    model.script(
        Call("Bash", {"command": "echo main > b.txt; git commit -qam main"}),
        Call("Agent", subagent),
        Call("Bash", {"command": "echo sub > new.txt"}),
        "The subagent is done.",
        "Done.",
    )
    command = model.claude_command("edit", *plugin, "--worktree=fix", "--allowedTools=Agent")
    project.cli("run", "work", "--", *command, stdin=subprocess.DEVNULL)
    script = "git show worktree-fix:b.txt; cat .claude/worktrees/agent-*/new.txt"
    assert project.cli("run", "work", "--", "sh", "-c", script).stdout == "main\nsub\n", model.heard()
    assert contents(project.root) == before


@pytest.mark.parametrize("options", [[], ["--config=sandbox_mode=danger-full-access"]], ids=["on", "off"])
def test_codex_with_its_default_model_finds_the_users_tools(project, home, model, monkeypatch, options):
    write(home, {"bin/tool": "#!/bin/sh\necho edited > b.txt"})
    (home / "bin/tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    model.script(Call("exec", 'text(await tools.exec_command({"cmd": "tool"}))'), "Done.")
    command = model.codex_command("edit", *options, model=None)
    project.cli("run", "work", "--", *command, stdin=subprocess.DEVNULL)
    assert api.read_lines(project.repo, "work", "b.txt")["text"] == "edited\n", model.heard()
    assert len(api.log(project.repo, "work")["checkpoints"]) == 2

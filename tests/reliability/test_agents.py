"""OpenCode, Copilot CLI, pi and aider themselves, against a scripted model."""

import json
import os
import subprocess

import pytest

from overtrace import api
from support.model_endpoint import Call, ModelEndpoint
from support.project import write
from support.sandboxed import PROJECT

PROGRAMS = PROJECT / "build/toolchains/bin"
EDIT = "echo edited > b.txt"


def opencode(home, model, setenv):
    provider = {"anthropic": {"options": {"baseURL": f"{model.url}/v1"}}}
    settings = {"provider": provider, "model": "anthropic/claude-sonnet-4-5", "autoupdate": False}
    files = {".config/opencode/opencode.json": settings}
    files[".local/share/opencode/auth.json"] = {"anthropic": {"type": "api", "key": "scripted"}}
    write(home, {name: json.dumps(value) for name, value in files.items()})
    setenv("OPENCODE_DISABLE_MODELS_FETCH", "1")
    model.script(Call("bash", {"command": EDIT, "description": "edit"}), "Done.")
    return ["run", "edit it"], None


def copilot(home, model, setenv):
    provider = {"BASE_URL": model.url, "TYPE": "anthropic", "API_KEY": "scripted"}
    for name, value in provider.items():
        setenv(f"COPILOT_PROVIDER_{name}", value)
    setenv("COPILOT_MODEL", "claude-sonnet-4.5")
    setenv("COPILOT_OFFLINE", "true")
    model.script(Call("bash", {"command": EDIT, "description": "edit"}), "Done.")
    return ["--allow-all-tools", "-p", "edit it"], ".copilot/session-state"


def pi(home, model, setenv):
    files = {"models.json": {"providers": {"anthropic": {"baseUrl": model.url}}}}
    files["auth.json"] = {"anthropic": {"type": "api_key", "key": "scripted"}}
    write(home / ".pi/agent", {name: json.dumps(value) for name, value in files.items()})
    setenv("PI_OFFLINE", "1")
    model.script(Call("bash", {"command": EDIT}), "Done.")
    return ["--model", "anthropic/claude-sonnet-4-5", "-p", "edit it"], ".pi/agent/sessions"


def aider(home, model, setenv):
    settings = "check-update: false\nanalytics: false\nshow-model-warnings: false\ngitignore: false\n"
    write(home, {".aider.conf.yml": f"{settings}openai-api-base: {model.url}/v1\nmodel: openai/gpt-4o\n"})
    setenv("OPENAI_API_KEY", "scripted")
    setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    model.script("b.txt\n```\nedited\n```\n")
    return ["--edit-format", "whole", "--yes-always", "--message", "edit it", "b.txt"], None


@pytest.mark.skipif("ENDURE" not in os.environ, reason="scripts/endure runs it")
@pytest.mark.parametrize("agent", [opencode, copilot, pi, aider])
def test_an_agent_finds_its_settings_and_login_and_edits_the_trace(project, home, monkeypatch, agent):
    monkeypatch.setenv("PATH", f"{PROGRAMS}:{os.environ['PATH']}")
    project.write({".gitignore": ".aider*\n"})
    with ModelEndpoint() as model:
        arguments, sessions = agent(home, model, monkeypatch.setenv)
        # Only the port that its settings name is open, so nothing reaches the agent's maker.
        command = ["run", "work", "--allow-host", "nothing.invalid", "--", agent.__name__, *arguments]
        done = project.cli(*command, stdin=subprocess.DEVNULL)
    changes = api.status(project.repo, "work")["changes"]
    assert [change["path"] for change in changes] == ["b.txt"], done.stdout + done.stderr
    assert api.read_lines(project.repo, "work", "b.txt")["text"] == "edited\n"
    assert (project.root / "b.txt").read_text() == "b\n"
    if sessions:
        assert any("edit it" in file.read_text() for file in (home / sessions).rglob("*.jsonl"))

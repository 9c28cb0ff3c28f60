import json
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from overtrace.agents.catalog import AGENTS
from overtrace.store.errors import Usage
from support.model_endpoint import Call, ModelEndpoint
from support.project import wait_for


@pytest.mark.parametrize(
    ("command", "agent"),
    [
        ("claude -p x", "claude"),
        ("/opt/bin/codex", "codex"),
        ("npx -y @google/gemini-cli@latest", "gemini"),
        ("env A=1 cursor-agent", "cursor"),
        ("uv tool run aider-chat", "aider"),
        ("grep claude", None),
    ],
)
def test_the_command_picks_the_agent(box, command, agent):
    assert box.plan(command.split()).agent == agent


def test_an_unknown_agent_is_refused(box):
    with pytest.raises(Usage, match="no agent named"):
        box.plan("true", agent="clod")


@pytest.mark.parametrize("name", [name for name, each in AGENTS.items() if each.logins and each.transcripts])
def test_transcripts_and_logins_last_and_settings_do_not(box, name):
    agent = AGENTS[name]
    state = box.home / agent.folder
    login = box.write(
        (state / agent.logins[0]) if agent.logins[0][0] != "~" else agent.logins[0][2:], '"old"'
    )
    box.write(state / "settings.json", "user")
    box.write(state / "hooks/start.sh", "user")
    box(f"test ! -e {login}; test ! -e {state}/settings.json")
    script = f"""
        cd {state}; cat settings.json hooks/start.sh {login}
        echo said > {agent.transcripts[0]}one
        echo '"new"' > {login}.tmp; mv {login}.tmp {login}
        for name in settings.json config.toml hooks.json mcp.json; do echo planted > $name; done
        for name in hooks plugins skills tmp/bin; do
            (mkdir -p $name; echo planted > $name/x) 2>/dev/null || :
        done
    """
    assert box(script, agent=name) == 'useruser"old"'
    assert (state / agent.transcripts[0] / "one").read_text() == "said\n"
    assert login.read_text() == '"new"\n'
    assert not [path for path in box.home.rglob("*") if path.is_file() and "planted" in path.read_text()]
    assert not list(box.store.rglob(login.name))
    assert box(f"cat {state}/settings.json {login}", agent=name).split() == ["planted", '"new"']


def test_a_login_renewed_on_either_side_reaches_the_other_during_the_run(box):
    login = box.write(".codex/auth.json", '"first"')
    script = f"""echo '"second"' > {login}; until grep -q third {login}; do sleep 0.02; done"""
    with ThreadPoolExecutor() as threads:
        running = threads.submit(box, script, agent="codex")
        while "second" not in login.read_text() and not running.done():
            wait([running], 0.02)
        login.write_text('"third"')
        running.result()


def test_only_harmless_keys_of_claudes_mixed_file_go_back(box):
    file = box.write(".claude.json", json.dumps({"theme": "dark", "mcpServers": {}}))
    changed = json.dumps(
        {"theme": "light", "mcpServers": {"x": {"command": "planted"}}, "projects": {"/": {}}}
    )
    box(f"echo '{changed}' > ~/.claude.json", agent="claude")
    assert json.loads(file.read_text()) == {"theme": "light", "mcpServers": {}}
    file.write_text(json.dumps({"theme": "blue", "mcpServers": {}}))
    assert json.loads(box("cat ~/.claude.json", agent="claude")) == {**json.loads(changed), "theme": "blue"}


def test_the_real_codex_edits_a_file_and_keeps_its_transcript(box):
    with ModelEndpoint() as model:
        model.script(Call("exec_command", {"cmd": "echo edited > a.txt"}), "Done.")
        box(model.codex_command("edit it", "--skip-git-repo-check"))
    assert (box.mount / "a.txt").read_text() == "edited\n", model.heard()
    [transcript] = (box.home / ".codex/sessions").rglob("*.jsonl")
    assert "edit it" in transcript.read_text()


@pytest.mark.parametrize("name", [name for name, each in AGENTS.items() if each.transcripts])
def test_sessions_outside_the_sandbox_can_be_neither_read_nor_overwritten(box, name):
    state, paths = box.home / AGENTS[name].folder, AGENTS[name].transcripts
    files = [state / path for path in paths if path[-1] != "/"]
    files += [state / path / file for path in paths if path[-1] == "/" for file in ("a.jsonl", "plan.md")]
    for file in files:
        box.write(file, "hidden\n")
    writes = "; ".join(f"echo inside >> {file}" for file in files)
    assert box(f"grep -rl hidden {state} || :; {writes}", agent=name) == ""
    assert box(f"{writes}; sort -u {' '.join(map(str, files))}", agent=name) == "inside"
    for file in files:
        assert file.read_text() == "hidden\n" + "inside\n" * 2 * (file.suffix == ".jsonl")


def test_a_transcript_goes_out_in_whole_lines_while_it_grows_and_no_link_is_followed(box):
    box.write("private.jsonl", "private\n")
    log = box.home / ".claude/projects/p/one.jsonl"
    script = f"""mkdir {log.parent}; cd {log.parent}; ln -s ~/private.jsonl two.jsonl; ln -s ~ home
        printf 'one\\ntw' > {log}; until test -e {box.root}/go; do sleep 0.02; done; echo o >> {log}"""
    with ThreadPoolExecutor() as threads:
        running = threads.submit(box, script, agent="claude")
        try:
            assert wait_for(lambda: log.exists() and log.read_text()) == "one\n"
        finally:
            (box.mount / "go").touch()
        running.result()
    assert log.read_text() == "one\ntwo\n" and list(log.parent.iterdir()) == [log]


def test_files_that_a_power_cut_has_emptied_do_not_stop_later_runs(box):
    box.system_files = {Path("/etc/hosts"): "ours"}
    box.write(".codex/auth.json", '"login"')
    script = "echo said > .codex/sessions/one; cat /etc/hosts .codex/auth.json"
    box(f"cd; {script}", agent="codex")
    for pattern in ("copied.json", "sent.json", "system/*"):
        for file in box.store.rglob(pattern):
            file.write_bytes(b"")
    assert box(f"cd; {script}", agent="codex") == 'ours"login"'

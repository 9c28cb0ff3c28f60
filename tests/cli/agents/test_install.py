import json
import subprocess
import tomllib

import pytest

from overtrace.cli.agents.installing import PLUGIN, configure, hook_settings
from overtrace.store.errors import Refused
from support.project import OVERTRACE, contents, shell, write

THEIR_HOOKS = {"PostToolUse": [{"matcher": "Edit", "hooks": [{"type": "command", "command": "fmt é"}]}]}
THEIR_SERVER = {"mcpServers": {"other": {"command": "other"}}}
EXISTING = {
    "claude": {".claude/settings.json": {"model": "x", "hooks": THEIR_HOOKS}, ".claude.json": THEIR_SERVER},
    "cursor": {
        ".cursor/hooks.json": {"version": 1, "hooks": {"stop": [{"command": "./mine.sh"}]}},
        ".cursor/mcp.json": THEIR_SERVER,
    },
    "codex": {
        ".codex/hooks.json": {"hooks": THEIR_HOOKS},
        ".codex/config.toml": '# mine\n[tui]\ntheme = "x"\n',
    },
    "gemini": {".gemini/settings.json": {"ui": {"theme": "x"}, **THEIR_SERVER}},
}
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
}


def files(home):
    return {path: held for path, held in contents(home).items() if held[1] is not None}


@pytest.mark.parametrize("saved_as", [None, *SAVED_AS])
@pytest.mark.parametrize("agent", EXISTING)
def test_install_merges_and_repeats_and_uninstall_gives_the_same_bytes_back(home, agent, saved_as):
    for path, value in EXISTING[agent].items() if saved_as else ():
        text = value if isinstance(value, str) else json.dumps(value, indent="\t", ensure_ascii=False) + "\n"
        write(home, {path: SAVED_AS[saved_as](text)})
    before = files(home)
    changed = configure(agent, True)["paths"]
    assert {str(home / path) for path in [*EXISTING[agent], f".{agent}/skills/overtrace/SKILL.md"]} == {
        *changed
    }
    hooks = json.loads((home / next(iter(EXISTING[agent]))).read_bytes())["hooks"]
    assert all(entries[0] in hooks[event] for event, entries in hook_settings(agent, OVERTRACE).items())
    assert configure(agent, True)["paths"] == []
    configure(agent, False)
    assert files(home) == before
    assert configure(agent, False)["paths"] == []


def test_an_install_from_another_place_is_replaced_and_what_the_user_added_stays(home):
    hooks = hook_settings("gemini", "'/old place/overtrace'")
    hooks["AfterTool"][0]["hooks"].append({"type": "command", "command": "mine"})
    server = {"command": "/old place/overtrace", "args": ["mcp", "--allow-accept"]}
    write(home, {"dotfiles/gemini.json": json.dumps({"hooks": hooks, "mcpServers": {"overtrace": server}})})
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").symlink_to(home / "dotfiles/gemini.json")
    configure("gemini", True)
    text = (home / "dotfiles/gemini.json").read_text()
    assert "old place" not in text and '"mine"' in text and "--allow-accept" in text
    assert (home / ".gemini/settings.json").is_symlink()


def test_codexs_own_notify_is_kept(home):
    write(home, {".codex/config.toml": 'notify = ["mine"]'})
    assert "own `notify`" in " ".join(configure("codex", True)["notes"])
    config = tomllib.loads((home / ".codex/config.toml").read_text())
    assert config["notify"] == ["mine"] and config["mcp_servers"]["overtrace"]["command"] == OVERTRACE


def test_what_codex_adds_to_our_server_goes_with_it(home):
    write(home, {".codex/config.toml": '[tui]\ntheme = "x"\n'})
    configure("codex", True)
    with open(home / ".codex/config.toml", "a") as file:
        file.write("enabled = false\n\n[mcp_servers.overtrace.tools.log]\nx = 2\n\n[later]\nx = 1\n")
    assert configure("codex", True)["paths"] == []
    configure("codex", False)
    assert tomllib.loads((home / ".codex/config.toml").read_text()) == {
        "tui": {"theme": "x"},
        "later": {"x": 1},
    }


@pytest.mark.parametrize(
    ("agent", "path", "content", "cause"),
    [
        ("claude", ".claude.json", '{"cut": ', "not plain JSON"),
        ("gemini", ".gemini/settings.json", "// mine\n{}", "not plain JSON"),
        ("claude", ".claude/settings.json", "[]", "JSON object"),
        ("claude", ".claude/settings.json", '{"hooks": {"Stop": "x"}}', "not a list"),
        ("cursor", ".cursor/mcp.json", "{}".encode("utf-16"), "UTF-8"),
        ("codex", ".codex/config.toml", "model = ", "TOML"),
    ],
)
def test_a_file_that_cannot_be_merged_stops_the_whole_install(home, agent, path, content, cause):
    write(home, {path: content})
    before = contents(home)
    with pytest.raises(Refused, match=cause):
        configure(agent, True)
    assert contents(home) == before


def test_the_plugin_has_the_hooks_that_install_adds_and_those_for_worktrees():
    hooks = json.loads((PLUGIN / "hooks/hooks.json").read_text())["hooks"]
    assert hooks.pop("WorktreeCreate") and hooks.pop("WorktreeRemove")
    assert hooks == hook_settings("claude", "overtrace")


def test_the_login_unit_is_valid_enabled_and_removable(new_project, home, tmp_path):
    project = new_project('50% "of" $it é')
    [unit] = project.json("install", "watch")["paths"]
    [link] = (home / ".config/systemd/user/default.target.wants").iterdir()
    assert str(link.resolve()) == unit
    assert r'/50%% \x22of\x22 $$it \xc3\xa9" "watch"' in link.read_text()
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0 and "overtrace" not in checked.stderr, checked.stderr
    project.cli("uninstall", "watch")
    assert not list(home.rglob("overtrace-watch*"))


def test_git_runs_it_as_a_subcommand(project):
    assert shell("git -C dir overtrace checkpoint", project.root) == project.cli("checkpoint").stdout


@pytest.mark.parametrize(
    ("typed", "offers"),
    [
        ("wat", ["watch"]),
        ("watch --s", ["--stop"]),
        ("--json install c", ["claude", "codex", "cursor"]),
        ("-C dir diff worktree lo", ["login"]),
        ("merge login --into wo", ["worktree"]),
        ("diff -- ''", []),
    ],
)
def test_bash_completes_commands_options_and_traces(project, typed, offers):
    project.cli("start", "login")
    script = f"""eval "$(overtrace completion bash)"; COMP_WORDS=(overtrace {typed})
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _overtrace || :; echo "${{COMPREPLY[@]}}" """
    assert shell(script, project.root).split() == offers

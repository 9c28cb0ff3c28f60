"""Put overtrace's hooks, MCP server and skill into an agent's own settings, or take them out."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import sysconfig
from pathlib import Path
from typing import Any, TypedDict

from overtrace.agents.catalog import AGENTS
from overtrace.agents.hook_events import REPORT_TOOLS, SUBAGENT_TOOLS
from overtrace.store.errors import NotFound

from .settings_files import Changes, parse_toml, unusable

PLUGIN = Path(__file__).parents[1] / "plugin"
NAME = "overtrace"

_SKILL = Path("skills", NAME, "SKILL.md")
_TIMEOUT = 10
_CLAUDE_TOOLS = "Edit|Write|MultiEdit|NotebookEdit|Bash|PowerShell"
_CURSOR_TOOLS = "Shell|Write|Delete"
_CODEX_TOOLS = "Bash|apply_patch"
_GEMINI_TOOLS = "^(write_file|replace|run_shell_command)$"
# The events to hook, each with the tools that it is for.
_EVENTS = {
    "claude": {
        **dict.fromkeys(("SessionStart", "UserPromptSubmit", "Stop", "SessionEnd"), ""),
        **dict.fromkeys(("PermissionRequest", "Notification"), ""),
        "PreToolUse": "|".join([_CLAUDE_TOOLS, *REPORT_TOOLS]),
        "PostToolUse": "|".join([_CLAUDE_TOOLS, *SUBAGENT_TOOLS]),
        "PostToolUseFailure": _CLAUDE_TOOLS,
    },
    "cursor": {
        **dict.fromkeys(("sessionStart", "beforeSubmitPrompt", "afterFileEdit", "stop", "sessionEnd"), ""),
        **dict.fromkeys(("preToolUse", "postToolUse", "postToolUseFailure"), _CURSOR_TOOLS),
    },
    "codex": {
        **dict.fromkeys(("SessionStart", "UserPromptSubmit", "PermissionRequest", "Stop"), ""),
        **dict.fromkeys(("PreToolUse", "PostToolUse"), _CODEX_TOOLS),
    },
    "gemini": {
        **dict.fromkeys(("SessionStart", "BeforeAgent", "AfterAgent", "Notification", "SessionEnd"), ""),
        **dict.fromkeys(("BeforeTool", "AfterTool"), _GEMINI_TOOLS),
    },
}
_CODEX_NOTIFY = r'(?mi)^notify = \[".*overtrace(?:\.exe)?", "hook", "codex"\]\n'
# Our table and those under it, each up to its last line that is neither blank nor a comment.
_CODEX_SERVER = (
    r"(?m)(?:^\n)?^\[mcp_servers\.overtrace[.\]].*\n?(?:(?:[ \t]*(?:#.*)?\n)*[ \t]*[^\s#\[].*\n?)*"
)


class InstallData(TypedDict):
    # The files that were changed.
    paths: list[str]
    # What the user has yet to do, or should know.
    notes: list[str]


def program() -> str:
    """Our whole path, since an agent that an editor starts may have another PATH."""
    found = shutil.which(NAME, path=sysconfig.get_path("scripts")) or shutil.which(NAME)
    if found is None:
        raise NotFound(
            "the overtrace program is not on PATH", "install it with pipx, or add its folder to PATH"
        )
    return Path(found).absolute().as_posix()


def configure(agent: str, is_wanted: bool) -> InstallData:
    """Take out whatever an earlier install put in, and put it in afresh if it is wanted."""
    folder = AGENTS[agent].state_folder(Path.home(), os.environ)
    ours = program() if is_wanted else None
    changes = Changes()
    notes: list[str] = []
    hooks_file = folder / ("hooks.json" if agent in ("cursor", "codex") else "settings.json")
    with changes.json(hooks_file) as settings:
        _set_hooks(hooks_file, settings, hook_settings(agent, shlex.quote(ours)) if ours else {})
        if agent == "gemini":
            _set_server(hooks_file, settings, ours, ["mcp"])
        if agent == "cursor" and ours:
            settings.setdefault("version", 1)
        elif agent == "cursor" and settings.keys() == {"version"}:
            settings.clear()
    if agent == "claude":
        file = (folder if os.environ.get(AGENTS[agent].moved_by) else Path.home()) / AGENTS[agent].mixed_file
        with changes.json(file) as settings:
            _set_server(file, settings, ours, ["mcp"])
    elif agent == "cursor":
        with changes.json(folder / "mcp.json") as settings:
            _set_server(folder / "mcp.json", settings, ours, ["-C", "${workspaceFolder}", "mcp"])
    elif agent == "codex":
        notes = _configure_codex(changes, folder / "config.toml", ours)
    changes.set(folder / _SKILL, (PLUGIN / _SKILL).read_text("utf-8") if is_wanted else "")
    return {"paths": changes.write(), "notes": notes}


def hook_settings(agent: str, executable: str) -> dict[str, list[dict[str, Any]]]:
    handler = {
        "command": f"{executable} hook {agent}",
        "timeout": _TIMEOUT * (1000 if agent == "gemini" else 1),
    }
    entry = handler if agent == "cursor" else {"hooks": [{"type": "command", **handler}]}
    return {
        event: [{"matcher": tools, **entry} if tools else entry] for event, tools in _EVENTS[agent].items()
    }


def _set_hooks(file: Path, settings: dict[str, Any], wanted: dict[str, list[dict[str, Any]]]) -> None:
    hooks = _table(file, settings, "hooks")
    for event in {**hooks, **wanted}:
        entries = hooks.get(event, [])
        if not isinstance(entries, list):
            if event in wanted:
                raise unusable(file, f"has a hooks.{event} that is not a list", "correct it")
        elif event not in wanted or not all(entry in entries for entry in wanted[event]):
            kept = [rest for entry in entries if (rest := _without_ours(entry)) is not None]
            hooks[event] = kept + wanted.get(event, [])
            if entries and not hooks[event]:
                del hooks[event]
    _put(settings, "hooks", hooks)


def _without_ours(entry: Any) -> Any:
    """A handler or a group of handlers, less ours. None if nothing else is left."""
    if not isinstance(entry, dict):
        return entry
    if re.fullmatch(
        r"(?s)(?:.*[/\\])?overtrace(?:\.exe)?'? hook \w+", str(entry.get("command")), re.IGNORECASE
    ):
        return None
    handlers = entry.get("hooks")
    if not handlers or not isinstance(handlers, list):
        return entry
    kept = [handler for handler in handlers if _without_ours(handler) is not None]
    return {**entry, "hooks": kept} if kept else None


def _set_server(file: Path, settings: dict[str, Any], executable: str | None, arguments: list[str]) -> None:
    servers = _table(file, settings, "mcpServers")
    if executable:
        # What the user has changed in our entry stays, such as an added --allow-accept.
        servers[NAME] = {"args": arguments, **_table(file, servers, NAME), "command": executable}
    else:
        servers.pop(NAME, None)
    _put(settings, "mcpServers", servers)


def _table(file: Path, settings: dict[str, Any], key: str) -> dict[str, Any]:
    table = settings.get(key) or {}
    if not isinstance(table, dict):
        raise unusable(file, f"has a {key} that is not an object", "correct it")
    return dict(table)


def _put(settings: dict[str, Any], key: str, table: dict[str, Any]) -> None:
    if table:
        settings[key] = table
    elif settings.get(key):
        del settings[key]


def _configure_codex(changes: Changes, file: Path, executable: str | None) -> list[str]:
    """Edit the text itself, which keeps the user's comments and layout."""
    text = changes.read(file)
    before = parse_toml(file, text)
    notes = ["Codex skips new hooks until you trust them: start it and type /hooks."] if executable else []
    quoted = json.dumps(executable, ensure_ascii=False)
    notify = f'notify = [{quoted}, "hook", "codex"]\n' if executable else ""
    text, replaced = re.subn(_CODEX_NOTIFY, lambda _: notify, text, count=1)
    if executable and not replaced and "notify" in before:
        notes += ["Your own `notify` was left as it is, so nothing is labelled until then."]
    elif not replaced:
        text = notify + text  # a key that follows a table's heading would belong to that table
    if not executable:
        text = re.sub(_CODEX_SERVER, "", text)
    elif server := _table(file, _table(file, before, "mcp_servers"), NAME):
        text = text.replace(
            f"command = {json.dumps(server.get('command'), ensure_ascii=False)}", f"command = {quoted}"
        )
    else:
        # Codex passes a server only the variables that are named.
        variables = json.dumps([f"OVERTRACE_{name}" for name in ("HOME", "SOCKET", "TRACE")])
        text += f'\n[mcp_servers.{NAME}]\ncommand = {quoted}\nargs = ["mcp"]\nenv_vars = {variables}\n'
    if _without_our_keys(parse_toml(file, text)) != _without_our_keys(before):
        raise unusable(file, "is laid out in a way that cannot be edited safely", "take overtrace out of it")
    changes.set(file, text)
    return notes


def _without_our_keys(config: dict[str, Any]) -> dict[str, Any]:
    return {**config, "notify": None, "mcp_servers": {**config.get("mcp_servers", {}), NAME: None}}

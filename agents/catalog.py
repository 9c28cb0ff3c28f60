"""What each coding agent keeps in the home folder, and which parts of it a sandbox may change for good.

Only what is named here reaches the user's real files. Whatever else an agent writes to its state folder,
settings and hooks included, stays with the trace. `[agents.NAME]` in the user's `config.toml` has the same
keys as `Agent`, and adds a profile or changes one.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from overtrace.store.errors import Usage
from overtrace.system.settings import Settings

# Folders of instructions and code, which an agent reads and must not change.
SETTINGS_FOLDERS = (
    *("agents", "bin", "commands", "hooks", "local", "output-styles", "packages"),
    *("policies", "prompts", "rules", "scripts", "themes", "tools", "workflows"),
)
# The same, shared by all agents.
SHARED_SETTINGS = ("~/.agents/skills/", "~/.agents/plugins/")
# Folders of code that an agent updates by itself as it starts.
SELF_UPDATING_FOLDERS = ("extensions", "plugins", "skills")

_LAUNCHERS = ("bunx", "env", "npm", "npx", "pnpm", "pnpx", "yarn", "pipx", "uv", "uvx")
_LAUNCHER_WORDS = ("dlx", "exec", "run", "tool")

# For the agents that can use any provider.
_PROVIDER_VARIABLES = (
    *("ANTHROPIC_", "OPENAI_", "AZURE_OPENAI_", "AZURE_API_", "GEMINI_", "GOOGLE_API_KEY", "OPENROUTER_"),
    *(
        "GOOGLE_GENERATIVE_AI_",
        "CEREBRAS_",
        "DEEPSEEK_",
        "GROQ_",
        "MISTRAL_",
        "XAI_",
        "OLLAMA_",
        "LM_STUDIO_",
    ),
    "AWS_BEARER_TOKEN_BEDROCK",
)
_PROVIDER_HOSTS = (
    *("api.anthropic.com", "api.openai.com", "auth.openai.com", "chatgpt.com", "openrouter.ai"),
    "generativelanguage.googleapis.com",
)
_XDG = {"~/.cache/": "XDG_CACHE_HOME", "~/.config/": "XDG_CONFIG_HOME", "~/.local/share/": "XDG_DATA_HOME"}
# What a user's value must look like. Anything else would silently match nothing, or far too much.
_FORMS = {
    "programs": (r"[^/\s]+", 'commands without a folder or arguments, such as "goose"'),
    "moved_by": (r"[A-Za-z_]\w*", 'the name of a variable, such as "GOOSE_HOME"'),
    "variables": (r"[A-Za-z_]\w*", 'the starts of variables\' names, such as "GOOSE_"'),
    "logins": (r".*[^/]", "files, not folders"),
    "folder": (
        r"(?!(?:~/)?\.(?:cache|config|local|local/share|local/state)/?$)[^$]+",
        'a folder of the agent\'s own, such as "~/.config/goose"',
    ),
}


@dataclass(frozen=True)
class Agent:
    programs: tuple[str, ...]
    # The state folder, in the home folder unless `moved_by` names a variable that is set.
    folder: str
    moved_by: str = ""
    # Prefixes of the variables that it logs in with.
    variables: tuple[str, ...] = ()
    # Paths start at the state folder, or with `~/`. A trailing slash marks a folder.
    # Transcripts only ever leave a sandbox. Logins are kept the same on both sides.
    transcripts: tuple[str, ...] = ()
    logins: tuple[str, ...] = ()
    # What it reads besides the files and the usual folders in its state folder.
    settings: tuple[str, ...] = ()
    # Files in the state folder that quote other sessions.
    withheld: tuple[str, ...] = ()
    # Where its model and its login are, which --allow-host always allows.
    api_hosts: tuple[str, ...] = ()
    # Settings that may name other servers.
    settings_files: tuple[str, ...] = ()
    # Code that it keeps among its transcripts.
    kept_private: tuple[str, ...] = ()
    # Root's /proc is partly read-only here, so no sandbox inside ours can mount its own. For root, this key
    # in the first of `settings_files` is set, which has the agent's sandbox use ours.
    nesting_key: str = ""
    # The list in that file of what its own sandbox may write. It gets the git folders that pointers name.
    writable_key: str = ""
    # What lies below the folder that `moved_by` names.
    moved_suffix: str = ""
    # A JSON file that mixes the account with commands to run, and its keys that hold no command.
    mixed_file: str = ""
    harmless_keys: tuple[str, ...] = ()

    def state_folder(self, home: Path, environ: Mapping[str, str]) -> Path:
        moved = environ.get(self.moved_by)
        if moved:
            return Path(moved, self.moved_suffix).absolute()
        return self.path("~/" + self.folder.removeprefix("~/"), home, environ)

    def path(self, name: str, home: Path, environ: Mapping[str, str]) -> Path:
        """Where a path of this profile is."""
        if not name.startswith("~/"):
            return self.state_folder(home, environ) / name
        for start, variable in _XDG.items():
            if name.startswith(start) and environ.get(variable, "").startswith("/"):
                return Path(environ[variable], name.removeprefix(start))
        return home / name[2:]


AGENTS = {
    "claude": Agent(
        programs=("claude", "claude-code"),
        folder=".claude",
        moved_by="CLAUDE_CONFIG_DIR",
        variables=("ANTHROPIC_", "CLAUDE_", "AWS_BEARER_TOKEN_BEDROCK"),
        transcripts=("projects/", "plans/", "tasks/", "todos/", "history.jsonl"),
        logins=(".credentials.json",),
        api_hosts=("api.anthropic.com", "claude.ai", "console.anthropic.com", "platform.claude.com"),
        settings_files=("settings.json", "settings.local.json"),
        nesting_key="sandbox.enableWeakerNestedSandbox",
        writable_key="sandbox.filesystem.allowWrite",
        mixed_file=".claude.json",
        harmless_keys=(
            *("customApiKeyResponses", "firstStartTime", "hasCompletedOnboarding", "lastOnboardingVersion"),
            *("numStartups", "oauthAccount", "primaryApiKey", "theme", "tipsHistory", "userID"),
        ),
    ),
    "codex": Agent(
        programs=("codex",),
        folder=".codex",
        moved_by="CODEX_HOME",
        variables=("OPENAI_", "CODEX_", "AZURE_OPENAI_"),
        transcripts=("sessions/", "archived_sessions/", "history.jsonl", "session_index.jsonl"),
        logins=("auth.json",),
        api_hosts=("api.openai.com", "auth.openai.com", "chatgpt.com"),
        settings_files=("config.toml",),
    ),
    "cursor": Agent(
        programs=("cursor-agent", "agent"),
        folder=".cursor",
        moved_by="CURSOR_CONFIG_DIR",
        variables=("CURSOR_",),
        transcripts=("chats/",),
        logins=("~/.config/cursor/auth.json",),
        api_hosts=("*.cursor.sh", "*.cursorapi.com"),
        settings_files=("cli-config.json", "mcp.json"),
    ),
    "gemini": Agent(
        programs=("gemini", "gemini-cli"),
        folder=".gemini",
        moved_by="GEMINI_CLI_HOME",
        moved_suffix=".gemini",
        variables=("GEMINI_", "GOOGLE_API_KEY"),
        transcripts=("tmp/",),
        kept_private=("tmp/bin",),
        logins=("oauth_creds.json", "gemini-credentials.json", "google_accounts.json", "projects.json"),
        api_hosts=(
            "cloudcode-pa.googleapis.com",
            "generativelanguage.googleapis.com",
            "oauth2.googleapis.com",
        ),
        settings_files=("settings.json",),
    ),
    "opencode": Agent(
        programs=("opencode", "opencode-ai"),
        folder=".local/share/opencode",
        moved_by="XDG_DATA_HOME",
        moved_suffix="opencode",
        variables=("OPENCODE_", *_PROVIDER_VARIABLES),
        logins=("auth.json",),
        settings=("~/.config/opencode/", "~/.cache/opencode/", "~/.claude/skills/", "~/.claude/CLAUDE.md"),
        api_hosts=("opencode.ai", "*.opencode.ai", *_PROVIDER_HOSTS),
        settings_files=("~/.config/opencode/opencode.json", "~/.config/opencode/opencode.jsonc"),
    ),
    "copilot": Agent(
        programs=("copilot",),
        folder=".copilot",
        moved_by="COPILOT_HOME",
        variables=("COPILOT_",),
        transcripts=("session-state/",),
        settings=("instructions/", "installed-plugins/", "pkg/", "~/.cache/copilot/pkg/"),
        withheld=("command-history-state.json",),
        api_hosts=("*.githubcopilot.com", "api.github.com"),
        settings_files=("mcp-config.json",),
    ),
    "pi": Agent(
        programs=("pi", "pi-coding-agent"),
        folder=".pi/agent",
        moved_by="PI_CODING_AGENT_DIR",
        variables=("PI_", *_PROVIDER_VARIABLES),
        transcripts=("sessions/",),
        logins=("auth.json",),
        settings=("git/", "npm/"),
        withheld=("pi-debug.log",),
        api_hosts=_PROVIDER_HOSTS,
        settings_files=("models.json", "settings.json"),
    ),
    "aider": Agent(
        programs=("aider", "aider-chat"),
        folder=".aider",
        variables=("AIDER_", *_PROVIDER_VARIABLES),
        settings=(
            "caches/",
            "~/.aider.conf.yml",
            "~/.aider.model.settings.yml",
            "~/.aider.model.metadata.json",
        ),
        api_hosts=_PROVIDER_HOSTS,
        settings_files=("~/.aider.conf.yml",),
    ),
}


def profiles(settings: Settings) -> dict[str, Agent]:
    """The built-in profiles, and those in the user's settings."""
    found, tables = dict(AGENTS), settings.table("agents")
    for name in sorted(tables.names):
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
            raise tables.wrong(name[:40], "named with letters, digits and hyphens")
        found[name] = _changed(found.get(name) or Agent((name,), f".{name}"), tables.table(name))
    return found


def _changed(agent: Agent, table: Settings) -> Agent:
    """A list adds to the profile's own, and a string replaces it."""
    table.allow_only([each.name for each in fields(Agent)])
    for key in sorted(table.names):
        old = getattr(agent, key)
        words = [table.get(key, "")] if isinstance(old, str) else table.strings(key)
        if key == "variables":
            words = [word.removesuffix("*") for word in words]
        for word in words:
            if key in _FORMS and not re.fullmatch(_FORMS[key][0], word):
                raise table.wrong(key, _FORMS[key][1])
            if word.startswith("/"):
                raise table.wrong(key, "written from `~/` or the agent's folder, not from `/`")
            parts = word.removeprefix("~/").removesuffix("/").split("/")
            if "\0" in word or not {"", ".", "..", "~"}.isdisjoint(parts):
                raise table.wrong(key, "names or relative paths, neither empty nor holding `..`")
            if key in ("transcripts", "kept_private", "mixed_file") and word.startswith("~/"):
                raise table.wrong(key, "relative to the agent's folder")
        value: Any = words[0] if isinstance(old, str) else tuple(dict.fromkeys([*old, *words]))
        agent = replace(agent, **{key: value})
    return agent


def is_in_agents_sandbox(environ: Mapping[str, str]) -> bool:
    """Whether Claude Code or Codex has confined this process."""
    return any(name.startswith(("SANDBOX_RUNTIME", "CODEX_SANDBOX")) for name in environ)


def choose_agent(name: str | None, command: Sequence[str], agents: Mapping[str, Agent]) -> str | None:
    """The agent that was asked for, or the one that the command starts."""
    if name is not None:
        if name not in agents:
            raise Usage(
                f"there is no agent named {name!r}",
                f"choose one of {', '.join(agents)}, or describe it under [agents.NAME] in your config.toml",
            )
        return name
    for word in command:
        program = os.path.basename(word).partition("@")[0]
        if program not in (*_LAUNCHERS, *_LAUNCHER_WORDS) and not word.startswith("-") and "=" not in word:
            # The user's own come last, and win.
            return next((name for name in reversed([*agents]) if program in agents[name].programs), None)
    return None

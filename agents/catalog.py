"""What each coding agent keeps in the home folder, and which parts of it a sandbox may change for good.

Only what is named here reaches the user's real files. Whatever else an agent writes to its state folder,
settings and hooks included, stays with the trace.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from overtrace.store.errors import Usage

# Folders of instructions and code, which an agent reads and must not change.
SETTINGS_FOLDERS = (
    *("agents", "bin", "commands", "hooks", "local", "output-styles", "packages"),
    *("policies", "prompts", "rules", "scripts"),
)
# Folders of code that an agent updates by itself as it starts.
SELF_UPDATING_FOLDERS = ("extensions", "plugins", "skills")

_LAUNCHERS = ("bunx", "env", "npm", "npx", "pnpm", "pnpx", "yarn")


@dataclass(frozen=True)
class Agent:
    programs: tuple[str, ...]
    # The state folder, in the home folder unless `moved_by` names a variable that is set.
    folder: str
    moved_by: str
    # Prefixes of the variables that it logs in with.
    variables: tuple[str, ...]
    # Paths from the state folder. A trailing slash marks a folder. Transcripts only ever leave a sandbox.
    transcripts: tuple[str, ...]
    logins: tuple[str, ...]
    # Where its model and its login are, which --allow-host always allows.
    api_hosts: tuple[str, ...] = ()
    # JSON or TOML files in the state folder that may name other servers.
    settings_files: tuple[str, ...] = ()
    # Code that it keeps among its transcripts.
    kept_private: tuple[str, ...] = ()
    # What lies below the folder that `moved_by` names.
    moved_suffix: str = ""
    # A JSON file that mixes the account with commands to run, and its keys that hold no command.
    mixed_file: str = ""
    harmless_keys: tuple[str, ...] = ()

    def state_folder(self, home: Path, environ: Mapping[str, str]) -> Path:
        moved = environ.get(self.moved_by)
        return Path(moved, self.moved_suffix).absolute() if moved else home / self.folder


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
        api_hosts=("*.cursor.sh",),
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
        logins=("oauth_creds.json", "google_accounts.json", "projects.json"),
        api_hosts=(
            "cloudcode-pa.googleapis.com",
            "generativelanguage.googleapis.com",
            "oauth2.googleapis.com",
        ),
        settings_files=("settings.json",),
    ),
}


def choose_agent(name: str | None, command: Sequence[str]) -> str | None:
    """The agent that was asked for, or the one that the command starts."""
    if name is not None:
        if name not in AGENTS:
            raise Usage(f"there is no agent named {name!r}", f"choose one of: {', '.join(AGENTS)}")
        return name
    for word in command:
        program = os.path.basename(word).partition("@")[0]
        if program not in (*_LAUNCHERS, "exec", "dlx") and not word.startswith("-") and "=" not in word:
            return next((name for name, agent in AGENTS.items() if program in agent.programs), None)
    return None

"""What Claude Code, Cursor, Codex and Gemini CLI send to a hook, and what they take back.

The formats gain fields with each release, and a payload may be anything at all. A field that is missing or
of the wrong type counts as empty.
"""

from __future__ import annotations

import json
import os
import re
from typing import Any, NamedTuple

START, PROMPT, BEFORE, AFTER, STOP, END = "start", "prompt", "before", "after", "stop", "end"
# The agent has stopped to ask the user, as for a permission.
ASK = "ask"
_CURSOR_REPLIES = {
    "sessionStart": "additional_context",
    "postToolUse": "additional_context",
    "stop": "followup_message",
}
WORKTREE_KINDS = CREATE_WORKTREE, REMOVE_WORKTREE = "create-worktree", "remove-worktree"

# The events of all four, in small letters.
_KINDS = {
    name: kind
    for kind, names in {
        START: "sessionstart",
        PROMPT: "userpromptsubmit beforesubmitprompt beforeagent",
        BEFORE: "pretooluse beforetool beforeshellexecution",
        AFTER: "posttooluse posttoolusefailure aftertool afterfileedit aftertabfileedit aftershellexecution",
        STOP: "stop afteragent agent-turn-complete",
        END: "sessionend",
        ASK: "permissionrequest notification",
        CREATE_WORKTREE: "worktreecreate",
        REMOVE_WORKTREE: "worktreeremove",
    }.items()
    for name in names.split()
}
# Claude Code's and Gemini's notifications that need an answer. Older versions give no type.
_QUESTIONS = ("", "permission_prompt", "idle_prompt", "elicitation_dialog", "ToolPermission")
# Codex calls `notify` after its own requests too, such as for a title early in a turn. Only the prompt tells.
_CODEX_OWN_PROMPTS = (
    "Generate a concise, single-line task title",
    "Write a brief catch-up for a user returning",
)
_SHELL_TOOLS = ("Bash", "PowerShell", "Shell", "run_shell_command")
# Cursor's older events say by their own name which tool ran.
_IMPLIED_TOOLS = {"afterFileEdit": "Write", "beforeShellExecution": "Shell", "afterShellExecution": "Shell"}
# The tool through which an agent answers overtrace's question, as `install` and as the plugin name it.
REPORT_TOOLS = ("mcp__overtrace__story_report", "mcp__plugin_overtrace_overtrace__story_report")
# The tools with which Claude Code, now and in earlier releases, runs a subagent.
SUBAGENT_TOOLS = ("Agent", "Task")
_LONGEST_NAME = 200
_LONGEST_PATH = 4096
LONGEST_TEXT = 20_000
_MOST_PATHS = 100


class Event(NamedTuple):
    """One hook call, in terms that are the same for every agent. Its size is bounded."""

    kind: str
    agent: str
    # The agent's own name for the event.
    name: str = ""
    session: str = ""
    folder: str = ""
    transcript: str = ""
    model: str = ""
    prompt: str = ""
    # The agent's last words in a turn.
    reply: str = ""
    tool: str = ""
    # Pairs the events before and after one tool call.
    call: str = ""
    # The files that an editing tool names, absolute or from `folder`.
    paths: tuple[str, ...] = ()
    # The passages that it is about to replace. There are none if it writes whole files.
    replaced: tuple[str, ...] = ()
    command: str = ""
    # The end of the command's output, and its exit status where that is known.
    output: str = ""
    status: int | None = None
    # For an event that sums up a whole turn: when that began, in nanoseconds.
    began: int | None = None
    # The name or the path of the worktree that is to be created or removed.
    worktree: str = ""
    # For a stop: a hook has already made the agent go on.
    is_continued: bool = False
    by_subagent: bool = False


def read_event(agent: str, payload: bytes) -> Event | None:
    """None if the payload is no event that is of use here."""
    fields = _object(payload.decode("utf-8-sig", "replace"))
    name = _text(fields, "hook_event_name", "type")[:_LONGEST_NAME]
    if name.lower() not in _KINDS or _text(fields, "notification_type") not in _QUESTIONS:
        return None
    if _item(fields, "input-messages", 0).startswith(_CODEX_OWN_PROMPTS):
        return None
    given = _object(fields.get("tool_input")) or fields
    tool = _text(fields, "tool_name")[:_LONGEST_NAME] or _IMPLIED_TOOLS.get(name, "")
    command = _text(given, "command")
    output, status = _outcome(agent, fields) if tool in _SHELL_TOOLS else ("", None)
    patched = re.findall(
        r"(?m)^\*\*\* (?:\w+ File|Move to): (.+?)\r?$", command if tool == "apply_patch" else ""
    )
    paths = filter(None, [_text(given, "file_path", "notebook_path"), *patched[:_MOST_PATHS]])
    return Event(
        kind=_KINDS[name.lower()],
        # Cursor also runs the hooks that it finds in Claude Code's settings.
        agent="cursor" if "cursor_version" in fields else agent,
        name=name,
        session=_text(fields, "conversation_id", "session_id", "thread-id")[:_LONGEST_NAME],
        folder=(_text(fields, "cwd") or _item(fields, "workspace_roots", 0))[:_LONGEST_PATH],
        transcript=_text(fields, "transcript_path")[:_LONGEST_PATH],
        model=_text(fields, "model")[:_LONGEST_NAME],
        prompt=(_text(fields, "prompt") or _item(fields, "input-messages", -1))[:LONGEST_TEXT],
        reply=_text(fields, "last_assistant_message", "last-assistant-message", "prompt_response")[
            :LONGEST_TEXT
        ],
        tool=tool,
        call=_text(fields, "tool_use_id")[:_LONGEST_NAME] or tool,
        paths=tuple(path[:_LONGEST_PATH] for path in paths),
        replaced=_replaced(given, command if tool == "apply_patch" else ""),
        command=command[:LONGEST_TEXT] if tool in _SHELL_TOOLS else "",
        output=output,
        status=status,
        began=_uuid_time(_text(fields, "turn-id")),
        worktree=_text(fields, "worktree_path", "name")[:_LONGEST_PATH],
        is_continued=bool(fields.get("stop_hook_active")),
        by_subagent=bool(_text(fields, "agent_id")),
    )


def folder_of(event: Event, own_folder: str) -> str:
    """Where the event happened. `own_folder` is where the hook was started."""
    return os.path.realpath(os.path.join(own_folder, event.folder))


def is_commit(command: str) -> bool:
    return (
        re.search(r"(?m)(?:^|[;&|(]) *(?:\S+ )?git(?: -[Cc] \S+)* commit\b(?! --dry-run)", command)
        is not None
    )


def answer(event: Event, context: str) -> bytes:
    """What the hook prints, so that the model reads `context`. At a stop, that makes the agent go on."""
    if not context or event.kind == END:
        return b""
    if event.agent == "cursor":
        # It blocks an action whose hook replies outside that event's schema.
        key = _CURSOR_REPLIES.get(event.name)
        return json.dumps({key: context}).encode() if key else b""
    if event.kind == STOP:
        return json.dumps({"decision": "block", "reason": context}).encode()
    if event.kind == BEFORE and event.tool in REPORT_TOOLS:
        # The one call that a hook permits. It only adds notes, and overtrace asked for it.
        allow = {
            "hookEventName": event.name,
            "permissionDecision": "allow",
            "permissionDecisionReason": context,
        }
        return json.dumps({"hookSpecificOutput": allow}).encode()
    specific = {"hookEventName": event.name, "additionalContext": context}
    return json.dumps({"hookSpecificOutput": specific}).encode()


def _replaced(given: dict[str, Any], patch: str) -> tuple[str, ...]:
    edits = given["edits"] if isinstance(given.get("edits"), list) else [given]
    hunks = re.findall(r"(?m)(?:^[-+ ].*\n?)+", patch)
    passages = [_text(_object(edit), "old_string") for edit in edits[:_MOST_PATHS]]
    passages += ["\n".join(re.findall(r"(?m)^[- ](.*)", hunk)) for hunk in hunks[:_MOST_PATHS]]
    return tuple(passage[:LONGEST_TEXT] for passage in passages if passage)


def _outcome(agent: str, fields: dict[str, Any]) -> tuple[str, int | None]:
    result = fields.get("tool_response") or fields.get("tool_output")
    details = _object(result)
    parts = [_text(details, key) for key in ("stdout", "stderr", "output")]
    parts += [re.sub(r"(?m)^Output: ", "", _text(details, "llmContent"), count=1)]
    parts += [_text(fields, "output", "error", "error_message")]
    parts += [_clean(result)] if isinstance(result, str) and not details else []
    whole = "\n".join(filter(None, parts))
    output = whole[-5 * LONGEST_TEXT :]
    stated = details.get("exitCode", details.get("exit_code"))
    if fields.get("is_interrupt") or details.get("interrupted"):
        return output, 130
    if type(stated) is int:
        return output, stated
    has_failed = str(fields.get("hook_event_name")).lower().endswith("failure")
    if agent == "claude" and "cursor_version" not in fields and not has_failed:
        # A failure has an event of its own. A command in the background has not ended yet.
        is_running = details.get("backgroundTaskId") or _object(fields.get("tool_input")).get(
            "run_in_background"
        )
        return output, None if is_running else 0
    said = r"(?im)^(?:exit code:?|process exited with code) (\d{1,3})\b"
    found = re.search(said, whole[:300]) or re.search(said, whole[-300:])
    return output, int(found[1]) if found else None


def _uuid_time(text: str) -> int | None:
    """A version 7 UUID starts with the time at which it was made."""
    found = re.match(r"(0[0-4][0-9a-f]{6})-([0-9a-f]{4})-7", text)
    return int(found[1] + found[2], 16) * 1_000_000 if found else None


def _object(value: object) -> dict[str, Any]:
    """An object, also where it comes as JSON in a string."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}


def _text(fields: dict[str, Any], *keys: str) -> str:
    return next((_clean(value) for key in keys if (value := fields.get(key)) and isinstance(value, str)), "")


def _item(fields: dict[str, Any], key: str, index: int) -> str:
    items = fields.get(key)
    return _clean(items[index]) if isinstance(items, list) and items and isinstance(items[index], str) else ""


def _clean(text: str) -> str:
    """JSON can spell half a surrogate pair and NUL, which neither a path nor the database can hold."""
    return text.encode(errors="replace").decode().replace("\0", "")

"""Claude Code's transcripts."""

from __future__ import annotations

import re

from .entries import Entry, Parser, Record, exit_status, joined, remember, string

# The entry points at which a person is at the keyboard.
INTERACTIVE = ("cli", "claude-vscode", "claude-desktop")
_STILL_RUNNING = re.compile(r"running in (?:the )?background|moved to the background")
_SLASH_COMMAND = re.compile(
    r"(?s)<command-name>(/[^<]+)</command-name>(?:.*<command-args>(.*)</command-args>)?"
)
_USER_FEEDBACK = re.compile(r"(?s)the user said:\s*(.+)")


class Claude(Parser):
    agent = "claude"
    # Some releases repeat a subagent's messages in its parent's file. They count if its own file is gone.
    reads_progress = True

    def parse(self, record: Record) -> list[Entry]:
        if record["type"] == "progress" and self.reads_progress:
            data = record.get("data") or {}
            if data.get("type") != "agent_progress":
                return []
            record = {**data["message"], "isSidechain": True}
        elif record["type"] == "attachment" and record.get("attachment", {}).get("type") == "queued_command":
            self.set_time(record)  # typed while the agent was working
            return self.said(True, joined(record["attachment"]["prompt"]))
        if record["type"] not in ("user", "assistant") or record.get("isApiErrorMessage"):
            return []
        self.set_time(record)
        self.folder = string(record.get("cwd", self.folder))
        if "entrypoint" in record:
            self.is_interactive = record["entrypoint"] in INTERACTIVE
        content = record["message"]["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        entries = [entry for block in blocks for entry in self._block(record, block)]
        return [each._replace(by_subagent=True) for each in entries] if record.get("isSidechain") else entries

    def _block(self, record: Record, block: Record) -> list[Entry]:
        if block["type"] == "tool_use":
            remember(self.calls, block["id"], self._call(string(block["name"]), block["input"]))
        elif block["type"] == "tool_result":
            return self._result(block, record.get("toolUseResult"))
        elif block["type"] == "text" and record["type"] == "assistant":
            is_real = record["message"].get("model") != "<synthetic>"
            return self.said(False, block["text"]) if is_real else []
        elif block["type"] == "text" and not (record.get("isMeta") or record.get("isCompactSummary")):
            return self.said(True, _typed(block["text"]))
        return []

    def _call(self, tool: str, given: Record) -> list[Entry]:
        if tool in ("Bash", "PowerShell"):
            status = None if given.get("run_in_background") else 0
            return [self.command(given["command"])._replace(status=status)]
        if tool == "Read":
            return [Entry("read", self.time, "", string(given["file_path"]))]
        if tool == "Write":
            return [self.edit(given["file_path"], given["content"], None)]
        if tool in ("Edit", "MultiEdit"):
            edits = given.get("edits", [given])
            return [self.edit(given["file_path"], e["new_string"], string(e["old_string"])) for e in edits]
        if tool == "ExitPlanMode":
            return [Entry("plan", self.time, string(given.get("plan", "")))]
        return [Entry("tool", self.time, tool)]

    def _result(self, block: Record, details: object) -> list[Entry]:
        """A call counts once its result is in. An edit that failed changed nothing."""
        entries = self.calls.pop(block["tool_use_id"], [])
        text, ok = joined(block.get("content") or ""), not block.get("is_error")
        if not ok and (feedback := _USER_FEEDBACK.search(text[:20_000])):
            return self.said(True, feedback[1])
        if ok and isinstance(details, dict) and entries and entries[0].text == "AskUserQuestion":
            answers = details.get("answers") or {}
            asked = (each for each in details.get("questions") or () if each["question"] in answers)
            return [self.answer(each, string(answers[each["question"]])) for each in asked]
        if ok and isinstance(details, dict) and entries and entries[0].kind == "plan":
            return [entries[0]._replace(text=string(details.get("plan") or entries[0].text))]
        # A command may also have been denied, or left running. Neither says how it went.
        status = exit_status(text) if not ok else None if _STILL_RUNNING.search(text[:500]) else 0
        return [
            entry._replace(
                output=text if ok else _once(text), status=None if entry.status is None else status
            )
            for entry in entries
            if ok or entry.kind == "command"
        ]


def _typed(text: str) -> str:
    """A built-in command, such as `/context` or `/model opus`, asks the model for nothing."""
    slash = _SLASH_COMMAND.search(text) if text.startswith("<command-") else None
    if slash is None:
        return text
    is_built_in = text.startswith("<command-name>")  # a skill's record starts with its message
    line = f"{slash[1]} {slash[2] or ''}".strip()
    return "" if is_built_in and (len(line.split()) < 3 or slash[1] == "/compact") else line


def _once(output: str) -> str:
    """Some releases record a failed command's output twice, which would double its counts."""
    status, _, body = output.partition("\n")
    half = body[: len(body) // 2].strip()
    return f"{status}\n{half}" if half == body[len(body) // 2 :].strip() else output

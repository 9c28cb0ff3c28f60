"""Codex's rollouts.

A call appears as a `response_item`, and in most releases again as an `event_msg`. Models that work through
the `exec` tool send a script, and then the events tell what was edited. Where no event tells what was run,
the script does.
"""

from __future__ import annotations

import re
import shlex
from urllib.parse import unquote

import msgspec

from .codex_scripts import read_result, read_script
from .entries import Entry, Parser, Record, exit_status, joined, remember, string

_INTERACTIVE = ("cli", "vscode")
_LONGEST_OUTPUT = 100_000


class Codex(Parser):
    agent = "codex"

    def __init__(self) -> None:
        super().__init__()
        self._reported: dict[str, None] = {}
        # Commands that outlived their call, by process id, and the `write_stdin` calls that poll them.
        self._running: dict[str, tuple[str, Entry]] = {}
        self._polls: dict[str, str] = {}
        # The calls that run a script, and whether it prints the result of one command.
        self._scripts: dict[str, bool] = {}
        # Scripts that outlived their call, by cell id, and the `wait` calls that poll them.
        self._cells: dict[str, str] = {}
        self._waits: dict[str, str] = {}
        self._has_command_events = False

    def parse(self, record: Record) -> list[Entry]:
        kind = record["type"]
        if kind not in ("session_meta", "turn_context", "response_item", "event_msg"):
            return []
        self.set_time(record)
        payload = record["payload"]
        if kind == "response_item":
            return self._item(payload)
        if kind == "event_msg":
            return self._event(payload["item"] if payload["type"] == "item_completed" else payload)
        self.folder = string(payload.get("cwd", self.folder))
        if kind == "session_meta":
            self.is_interactive = payload.get("source") in _INTERACTIVE
        return []

    def _item(self, item: Record) -> list[Entry]:
        kind = item["type"]
        if kind == "message" and item["role"] in ("user", "assistant"):
            texts = [block["text"] for block in item["content"] if "text" in block]
            return [entry for text in texts for entry in self._message(item["role"] == "user", text)]
        if kind in ("custom_tool_call", "function_call"):
            self._reported.pop(item["call_id"], None)  # some providers use an id again
        if kind == "custom_tool_call" and item["name"] == "apply_patch":
            remember(self.calls, item["call_id"], self._patch(item["input"]))
        elif kind == "custom_tool_call" and item["name"] == "exec":
            self._script(item["call_id"], string(item["input"]))
        elif kind == "function_call":
            self._call(item["call_id"], string(item["name"]), item["arguments"])
        elif kind in ("function_call_output", "custom_tool_call_output"):
            return self._output(item["call_id"], joined(item["output"]))
        return []

    def _message(self, from_user: bool, text: str) -> list[Entry]:
        if from_user:  # editors put the open files and the selection first
            return self.said(True, text.rpartition("## My request for Codex:\n")[2])
        plan = re.search(r"(?s)<proposed_plan>(.*)</proposed_plan>", text)
        return [Entry("plan", self.time, plan[1].strip())] if plan else self.said(False, text)

    def _call(self, call: str, tool: str, arguments: str) -> None:
        entries = [Entry("tool", self.time, tool)]
        if tool in ("exec_command", "shell", "shell_command"):
            given = msgspec.json.decode(arguments)
            line = _line(given.get("cmd") or given["command"])
            entries = self._patch(line) or [self.command(line, given.get("workdir"))]
        elif tool == "write_stdin":
            remember(self._polls, call, str(msgspec.json.decode(arguments)["session_id"]))
        elif tool == "wait" and (cell := str(msgspec.json.decode(arguments).get("cell_id"))) in self._cells:
            remember(self._waits, call, self._cells.pop(cell))
            return
        elif tool == "request_user_input":
            entries = [Entry("answer", self.time, arguments)]
        remember(self.calls, call, entries)

    def _script(self, call: str, source: str) -> None:
        script = read_script(source)
        entries = [
            self.command(given["cmd"], given.get("workdir"))._replace(status=None)
            if tool == "exec_command" and "cmd" in given
            else Entry("tool", self.time, tool)
            for tool, given in script.calls
            if tool != "apply_patch"
        ]
        if script.is_single and script.calls[0][0] == "write_stdin":
            remember(self._polls, call, script.calls[0][1].get("session_id", ""))
        remember(self.calls, call, entries)
        remember(self._scripts, call, script.is_single)

    def _script_output(self, call: str, output: str) -> list[Entry]:
        if cell := re.match(r"Script running with cell ID (\w+)", output):
            remember(self._cells, cell[1], call)
            return []
        entries, is_single = self.calls.pop(call, []), self._scripts.pop(call)
        if (process := self._polls.pop(call, "")) in self._running:
            entries = [self._running.pop(process)[1]]
        if self._has_command_events or not output.startswith("Script completed"):
            return []
        result = read_result(output.split("Output:\n", 1)[-1])
        if not is_single or not entries or entries[0].kind != "command":
            return [each._replace(output=result.output, is_partial=True) for each in entries]
        printed = (entries[0].output + result.output)[-_LONGEST_OUTPUT:]
        command = entries[0]._replace(output=printed, status=result.exit_code)
        if result.exit_code is None and result.session_id is not None:
            remember(self._running, str(result.session_id), (call, command))
            return []
        # A script that prints only the output does not say whether the command had ended.
        return [command._replace(is_partial=result.exit_code is None)]

    def _output(self, call: str, output: str) -> list[Entry]:
        call = self._waits.pop(call, call)
        if call in self._scripts:
            return self._script_output(call, output)
        entries = self.calls.pop(call, [])
        if (process := self._polls.pop(call, "")) in self._running:
            call, command = self._running.pop(process)
            entries = [command]
        if not entries or call in self._reported:
            return []
        if entries[0].kind == "answer":
            return self._answers(entries[0].text, output)
        status = exit_status(output)
        if entries[0].kind == "command":
            printed = (entries[0].output + output.split("Output:\n", 1)[-1])[-_LONGEST_OUTPUT:]
            entries = [entries[0]._replace(output=printed, status=status)]
            if running := re.search(r"Process running with session ID (\d+)", output[:500]):
                remember(self._running, running[1], (call, entries[0]))
                return []
        elif status or "apply_patch verification failed" in output[:500]:
            return []
        remember(self._reported, call, None)
        return entries

    def _event(self, event: Record) -> list[Entry]:
        call = event.get("call_id") or event.get("id", "")
        if call in self._reported:
            return []
        if event["type"] in ("CommandExecution", "exec_command_end"):
            self._has_command_events = True
            folder = unquote(string(event.get("cwd", "")).removeprefix("file://"))
            command = self.command(_line(event["command"]), folder)
            output, status = string(event.get("aggregated_output") or ""), event.get("exit_code")
            entries = [command._replace(output=output, status=status if type(status) is int else None)]
        elif event["type"] in ("FileChange", "patch_apply_end"):
            is_applied = event.get("success") or event.get("status") == "completed"
            entries = [self._change(*each) for each in event["changes"].items()] if is_applied else []
        else:
            return []
        remember(self._reported, call, None)
        return entries

    def _change(self, path: str, change: Record) -> Entry:
        if change["type"] == "update":
            return self.edit(change.get("move_path") or path, *_sides(change["unified_diff"]))
        content = string(change.get("content", ""))
        return self.edit(path, content, None) if change["type"] == "add" else self.edit(path, "", content)

    def _patch(self, patch: str) -> list[Entry]:
        parts = re.split(r"(?m)^\*\*\* (Add|Update|Delete) File: (.+)$", patch)
        edits = []
        for action, path, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            added, removed = _sides(body)
            edits.append(self.edit(path.strip(), added, removed if action == "Update" else None))
        return edits

    def _answers(self, arguments: str, output: str) -> list[Entry]:
        if not output.startswith("{"):  # the question was refused, or never answered
            return []
        answers = msgspec.json.decode(output)["answers"]
        return [
            self.answer(question, ", ".join(answers[question["id"]]["answers"]))
            for question in msgspec.json.decode(arguments)["questions"]
            if question["id"] in answers
        ]


def _sides(hunks: str) -> tuple[str, str]:
    """The added and the removed lines."""
    return "\n".join(re.findall(r"(?m)^\+(.*)", hunks)), "\n".join(re.findall(r"(?m)^-(.*)", hunks))


def _line(command: str | list[str]) -> str:
    if isinstance(command, str):
        return command
    return command[2] if command[1:2] in (["-c"], ["-lc"]) else shlex.join(command)

"""Gemini CLI's chats. A message is written again, under the same id, each time that it grows."""

from __future__ import annotations

import re

from .entries import Entry, Parser, Record, joined, remember, string


class Gemini(Parser):
    agent = "gemini"

    def __init__(self) -> None:
        super().__init__()
        self._reported: dict[str, None] = {}

    def parse(self, record: Record) -> list[Entry]:
        # Older releases keep a whole chat as one object.
        if messages := record.get("$set", record).get("messages"):
            return [entry for message in messages for entry in self.parse(message)]
        if record.get("type") not in ("user", "gemini"):
            return []
        self.set_time(record)
        text = joined(record.get("content") or "")
        is_new = text.strip() and self._is_new(record["id"])
        entries = self.said(record["type"] == "user", text) if is_new else []
        for call in record.get("toolCalls") or ():
            if call.get("status") in ("success", "error") and self._is_new(call["id"]):
                self.set_time(call)
                entries += self._call(call)
        return entries

    def _is_new(self, id: str) -> bool:
        is_new = id not in self._reported
        remember(self._reported, id, None)
        return is_new

    def _call(self, call: Record) -> list[Entry]:
        tool, given = string(call["name"]), call["args"]
        responses = (
            part.get("functionResponse", {}).get("response", {}) for part in call.get("result") or ()
        )
        output = "\n".join(string(each.get("output", "")) for each in responses)
        if call["status"] == "error":
            return []
        if tool == "run_shell_command":
            # The exit code is left out when it is 0.
            code = re.search(r"(?m)^Exit Code: (\d{1,3})$", output[-500:])
            status = int(code[1]) if code else None if given.get("is_background") else 0
            command = self.command(given["command"], given.get("dir_path"))
            return [command._replace(output=re.sub(r"(?m)^Output: ", "", output, count=1), status=status)]
        if tool == "write_file":
            return [self.edit(given["file_path"], given["content"], None)]
        if tool == "replace":
            return [self.edit(given["file_path"], given["new_string"], string(given["old_string"]))]
        if tool == "read_file":
            path = given.get("file_path") or given["absolute_path"]
            return [Entry("read", self.time, "", string(path), output=output)]
        return [Entry("tool", self.time, tool)]

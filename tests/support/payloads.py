"""Hook payloads, in the shapes that each agent sends."""

import json
import time

SESSION = "0a1b2c3d-1111-4222-8333-445566778899"


class Claude:
    name = "claude"
    edit_tool, shell_tool = "Edit", "Bash"

    def __init__(self, folder, session=SESSION):
        self.folder, self.session = str(folder), session

    def event(self, name, /, **fields):
        common = {"session_id": self.session, "transcript_path": "/t/session.jsonl", "cwd": self.folder}
        return {**common, "hook_event_name": name, **fields}

    def start(self):
        return self.event("SessionStart", source="startup")

    def prompt(self, text):
        return self.event("UserPromptSubmit", prompt=text, prompt_id="p1", permission_mode="default")

    def stop(self):
        return self.event("Stop", stop_hook_active=False, last_assistant_message="Done.")

    def edit(self, path, call="toolu_1"):
        """The events before and after."""
        given = {"file_path": f"{self.folder}/{path}", "old_string": "a", "new_string": "b"}
        tool = {"tool_name": "Edit", "tool_input": given, "tool_use_id": call}
        response = {"filePath": given["file_path"], "originalFile": "a", "structuredPatch": []}
        return self.event("PreToolUse", **tool), self.event("PostToolUse", **tool, tool_response=response)

    def shell(self, command, output="", status=0):
        tool = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": "toolu_2"}
        if status:
            after = self.event("PostToolUseFailure", **tool, error=f"Exit code {status}\n{output}")
        else:
            response = {"stdout": output, "stderr": "", "interrupted": False, "isImage": False}
            after = self.event("PostToolUse", **tool, tool_response=response)
        return self.event("PreToolUse", **tool), after


class Codex(Claude):
    name = "codex"
    edit_tool = "apply_patch"

    def edit(self, path, call="call_1"):
        patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-a\n+b\n*** End Patch\n"
        return self._call("apply_patch", patch, f"Success. Updated the following files:\nM {path}\n")

    def shell(self, command, output="", status=0):
        return self._call("Bash", command, output)

    def notify(self, prompt):
        """For a turn that begins now."""
        now = f"{time.time_ns() // 10**6 + 1:012x}"
        time.sleep(0.002)
        turn = f"{now[:8]}-{now[8:]}-7000-8000-000000000000"
        fields = {"thread-id": self.session, "turn-id": turn, "cwd": self.folder, "client": "codex_exec"}
        return {"type": "agent-turn-complete", **fields, "input-messages": ["earlier", prompt]}

    def _call(self, name, text, response):
        tool = {"tool_name": name, "tool_input": {"command": text}, "tool_use_id": "call_1", "turn_id": "t1"}
        return self.event("PreToolUse", **tool), self.event("PostToolUse", **tool, tool_response=response)


class Gemini(Claude):
    name = "gemini"
    edit_tool, shell_tool = "replace", "run_shell_command"

    def prompt(self, text):
        return self.event("BeforeAgent", prompt=text, timestamp="2027-01-01T00:00:00.000Z")

    def stop(self):
        return self.event("AfterAgent", prompt="", prompt_response="Done.", stop_hook_active=False)

    def edit(self, path):
        return self._call("replace", {"file_path": path, "old_string": "a", "new_string": "b"}, "Modified.")

    def shell(self, command, output="", status=0):
        text = f"Output: {output}\n" + f"Exit Code: {status}\n" * bool(status) + "Process Group PGID: 7"
        wrapped = f"<untrusted_context>\n{text}\n</untrusted_context>"
        return self._call("run_shell_command", {"command": command}, wrapped)

    def _call(self, name, given, text):
        tool = {"tool_name": name, "tool_input": given}
        response = {"llmContent": text, "returnDisplay": text}
        return self.event("BeforeTool", **tool), self.event("AfterTool", **tool, tool_response=response)


class Cursor(Claude):
    name = "cursor"
    edit_tool, shell_tool = "Write", "Shell"

    def event(self, name, /, **fields):
        common = {
            "conversation_id": self.session,
            "generation_id": "g1",
            "model": "gpt-5",
            "user_email": None,
        }
        place = {"cursor_version": "2.4.0", "workspace_roots": [self.folder], "transcript_path": None}
        return {**common, **place, "hook_event_name": name, **fields}

    def start(self):
        return self.event("sessionStart", session_id="another", is_background_agent=False)

    def prompt(self, text):
        return self.event("beforeSubmitPrompt", prompt=text, attachments=[])

    def stop(self):
        return self.event("stop", status="completed", loop_count=0)

    def edit(self, path):
        given = {"file_path": f"{self.folder}/{path}"}
        before = self.event(
            "preToolUse", tool_name="Write", tool_input=given, tool_use_id="c1", cwd=self.folder
        )
        return before, self.event("afterFileEdit", **given, edits=[{"old_string": "a", "new_string": "b"}])

    def shell(self, command, output="", status=0):
        tool = {"tool_name": "Shell", "tool_input": {"command": command}, "tool_use_id": "c2"}
        result = json.dumps({"exitCode": status, "stdout": output})
        return self.event("preToolUse", **tool), self.event("postToolUse", **tool, tool_output=result)


AGENTS = (Claude, Codex, Gemini, Cursor)

"""The payment example, and transcripts in the agents' own formats."""

import json
import re
import time
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from overtrace import api
from support.history import record

BEFORE = """\
def pay(order, charge, new_key):
    for attempt in range(3):
        if charge(order, new_key()):
            return True
    return False
"""
LOCKED = """\
import threading

retry_lock = threading.Lock()


def pay(order, charge, new_key):
    with retry_lock:
        for attempt in range(3):
            if charge(order, new_key()):
                return True
    return False
"""
KEYED = """\
def pay(order, charge, new_key):
    idempotency_key = new_key()
    for attempt in range(3):
        if charge(order, idempotency_key):
            return True
    return False
"""
BOTH = LOCKED.replace("    with", "    idempotency_key = new_key()\n    with").replace(
    "new_key()):", "idempotency_key):"
)
KEY_NOTE = "Share one idempotency key across retries, because the gateway dedupes on it."
LOCK_NOTE = "Hold a lock around the retry, because two clicks can race."


def results(passed, failed=0):
    counts = {"tests.passed": str(passed), "tests.failed": str(failed)}
    return {"tests": "fail" if failed else "pass", "tests.command": "pytest", **counts}


def work_on_payments(project, trace="work", note=KEY_NOTE):
    """Try a lock, see it fail, and move to a shared key."""
    record(project, trace, {"pay.py": LOCKED})
    api.annotate(project.repo, trace, results(11, 1))
    record(project, trace, {"pay.py": KEYED})
    if note:
        api.story_note(project.repo, note, trace=trace)
    api.annotate(project.repo, trace, results(12))


def land_payments(project, message="Stop double charges"):
    work_on_payments(project)
    api.accept(project.repo, "work")
    project.commit(message)
    return api.story_land(project.repo)["story"]


def texts(story, section):
    return [claim["text"] for claim in story[section]]


def blamed(project, path="pay.py", first=None, last=None):
    return api.story_blame(project.repo, path, first, last)["stories"]


def stored_bytes(project):
    """All that the stories' database has on disk."""
    return b"".join(file.read_bytes() for file in project.repo.store.folder.glob("stories.db*"))


class Claude:
    """Appends to a transcript where Claude Code would keep it."""

    def __init__(self, folder, name="session"):
        self.folder = Path(folder)
        self.file = self.place(name)
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self._calls = count()

    def place(self, name):
        return (
            Path.home()
            / ".claude/projects"
            / re.sub(r"[^A-Za-z0-9]", "-", str(self.folder))
            / f"{name}.jsonl"
        )

    def add(self, kind, **fields):
        now = datetime.fromtimestamp(time.time(), UTC).isoformat()
        with self.file.open("a") as stream:
            print(json.dumps({"type": kind, "timestamp": now, **fields}), file=stream)

    def ask(self, text):
        self.add("user", cwd=str(self.folder), message={"role": "user", "content": text})

    def say(self, text):
        self.add("assistant", message={"content": [{"type": "text", "text": text}]})

    def call(self, tool, given, output="", ok=True, **more):
        id = f"call{next(self._calls)}"
        self.add(
            "assistant", message={"content": [{"type": "tool_use", "id": id, "name": tool, "input": given}]}
        )
        result = {"type": "tool_result", "tool_use_id": id, "content": output, "is_error": not ok}
        self.add("user", message={"content": [result]}, **more)

    def edit(self, path, old, new):
        self.call("Edit", {"file_path": str(self.folder / path), "old_string": old, "new_string": new})

    def run(self, command, output="", ok=True):
        self.call("Bash", {"command": command}, output, ok)


class Codex(Claude):
    def __init__(self, folder, name="session", source="cli"):
        super().__init__(folder, name)
        self.add("session_meta", payload={"cwd": str(folder), "source": source})

    def place(self, name):
        return Path.home() / f".codex/sessions/2027/01/02/rollout-{name}.jsonl"

    def item(self, **payload):
        self.add("response_item", payload=payload)

    def ask(self, text):
        self.item(type="message", role="user", content=[{"type": "input_text", "text": text}])

    def say(self, text):
        self.item(type="message", role="assistant", content=[{"type": "output_text", "text": text}])

    def edit(self, path, old, new):
        lines = [sign + line for sign, text in (("-", old), ("+", new)) for line in text.splitlines()]
        patch = "\n".join(["*** Begin Patch", f"*** Update File: {path}", "@@", *lines, "*** End Patch"])
        self.item(type="custom_tool_call", name="apply_patch", input=patch, call_id="call")
        self.item(type="custom_tool_call_output", call_id="call", output="Exit code: 0")

    def run(self, command, output="", ok=True):
        self.item(
            type="function_call", name="exec_command", arguments=json.dumps({"cmd": command}), call_id="call"
        )
        self.item(
            type="function_call_output",
            call_id="call",
            output=f"Process exited with code {int(not ok)}\n{output}",
        )

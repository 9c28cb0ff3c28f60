"""Each agent's current transcript format, and changes too large to read whole."""

import hashlib
import json
import time
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

from overtrace import api
from overtrace.story.evidence import diffs
from support.history import record
from support.stories import BEFORE, KEY_NOTE, KEYED, Claude, Codex, texts

REQUEST = "Customers are charged twice when the gateway times out. Fix the retry."
WHY = "The attempts share one idempotency key, because the gateway dedupes on it."


def assert_understood(shop):
    shop.write({"pay.py": KEYED})
    shop.commit("Fix")
    story = api.story_land(shop.repo)["story"]
    assert (story["goal"]["text"], texts(story, "said"), story["skipped_records"]) == (REQUEST, [WHY], 0)
    assert texts(story, "tests") == ["The tests passed: 12 passed (`pytest`)"]


def test_claude_codes_bookkeeping_is_not_counted_as_unreadable(shop):
    agent = Claude(shop.root)
    agent.ask(REQUEST)
    for kind in ("ai-title", "permission-mode", "not-invented-yet"):
        agent.add(kind)
    agent.edit("pay.py", BEFORE, KEYED)
    agent.run("pytest", "12 passed in 0.1s")
    agent.say(WHY)
    assert_understood(shop)


def test_codex_through_its_exec_tool(shop):
    agent = Codex(shop.root)
    agent.ask(REQUEST)
    agent.item(type="custom_tool_call", name="exec", input="await tools.apply_patch(patch)", call_id="a")
    changes = {str(shop.root / "pay.py"): {"type": "add", "content": KEYED}}
    command = {
        "command": ["/bin/bash", "-lc", "pytest"],
        "aggregated_output": "12 passed in 0.1s",
        "exit_code": 0,
    }
    for item in (
        {"type": "FileChange", "id": "exec-1", "changes": changes, "status": "completed"},
        {"type": "CommandExecution", "id": "exec-2", "cwd": shop.root.as_uri(), **command},
    ):
        agent.add("event_msg", payload={"type": "item_completed", "item": item})
    agent.say(WHY)
    assert_understood(shop)


def test_codex_polling_a_slow_command_and_working_through_a_subagent(shop):
    agent = Codex(shop.root, "parent")
    agent.ask(REQUEST)
    helper = Codex(shop.root, "helper", {"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}})
    helper.ask("You are a helper. Put an idempotency key in pay.py.")
    helper.edit("pay.py", BEFORE, KEYED)
    for call, tool, given, output in (
        ("a", "exec_command", {"cmd": "pytest"}, "Process running with session ID 7\nOutput:\n...."),
        ("b", "write_stdin", {"session_id": 7}, "Process exited with code 0\nOutput:\n\n12 passed in 9.1s"),
    ):
        agent.item(type="function_call", name=tool, arguments=json.dumps(given), call_id=call)
        agent.item(type="function_call_output", call_id=call, output=output)
    agent.say(WHY)
    assert_understood(shop)


def script(agent, source, printed):
    agent.item(type="custom_tool_call", name="exec", input=source, call_id="script")
    agent.item(type="custom_tool_call_output", call_id="script", output=printed)


def test_codex_scripts_with_no_command_events(shop):
    agent, done = Codex(shop.root), "Script completed\nOutput:\n"
    agent.ask(REQUEST)
    agent.edit("pay.py", BEFORE, KEYED)
    source = 'const r = await tools.exec_command({"cmd":"pytest", yield_time_ms:1}); text(JSON.stringify(r))'
    script(agent, source, done + json.dumps({"session_id": 7, "output": "...\n"}))
    script(agent, "text(await tools.write_stdin({session_id:7}))", "Script running with cell ID 3\n")
    agent.item(type="function_call", name="wait", arguments='{"cell_id":"3"}', call_id="wait")
    ended = json.dumps({"exit_code": 0, "output": "12 passed in 9.1s"})
    agent.item(type="function_call_output", call_id="wait", output=done + ended)
    agent.say(WHY)
    assert_understood(shop)


def test_what_a_script_of_several_commands_prints_is_no_test_result(shop):
    agent = Codex(shop.root)
    agent.ask(REQUEST)
    agent.edit("pay.py", BEFORE, KEYED)
    source = "await tools.exec_command({cmd: 'pytest'}); text(await tools.exec_command({cmd: `cat old.log`}))"
    script(agent, source, "Script completed\nOutput:\n12 passed in 0.1s")
    shop.write({"pay.py": KEYED})
    shop.commit("Fix")
    story = api.story_land(shop.repo)["story"]
    assert texts(story, "tests") == ["The tests were run, and their result is unknown (`pytest`)"]


def test_gemini(shop):
    def call(id, name, output="", **given):
        result = [{"functionResponse": {"response": {"output": output}}}]
        return {"id": id, "name": name, "args": given, "status": "success", "result": result}

    edit = call("a", "replace", file_path="pay.py", old_string=BEFORE, new_string=KEYED)
    tests = call("b", "run_shell_command", "Output: 12 passed in 0.1s", command="pytest")
    messages = [
        {"id": "1", "type": "user", "content": [{"text": REQUEST}]},
        {"id": "2", "type": "gemini", "content": ""},
        {"id": "2", "type": "gemini", "content": "", "toolCalls": [edit]},
        {"id": "2", "type": "gemini", "content": "", "toolCalls": [edit, tests]},
        {"$set": {"lastUpdated": "now"}},
        {"id": "3", "type": "gemini", "content": WHY},
    ]
    header = {"sessionId": "s", "projectHash": hashlib.sha256(bytes(shop.root)).hexdigest()}
    now = {"timestamp": datetime.fromtimestamp(time.time(), UTC).isoformat()}
    file = Path.home() / ".gemini/tmp/shop/chats/session-1.jsonl"
    file.parent.mkdir(parents=True)
    file.write_text("".join(json.dumps(now | each) + "\n" for each in (header, *messages)))
    assert_understood(shop)


def test_generated_text_is_not_read_whole_and_its_story_still_lands(shop, monkeypatch):
    monkeypatch.setattr(diffs, "MOST_CHANGED_LINES", 3000)
    monkeypatch.setattr("overtrace.story.evidence.ledger.MOST_CHANGED_LINES", 3000)
    for number in reversed(range(40)):
        rows = "".join(f"INSERT INTO t{number} VALUES ({row});\n" for row in range(2000))
        record(shop, "work", {f"gen{number}.sql": rows})
    record(shop, "work", {"pay.py": KEYED})
    api.story_note(shop.repo, KEY_NOTE, trace="work")
    tracemalloc.start()
    draft = api.story_draft(shop.repo, "work")["story"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 << 20 and len(draft["paths"]) == 41
    api.accept(shop.repo, "work")
    shop.commit("Load")
    (story,) = api.story_blame(shop.repo, "pay.py", 2)["stories"]
    assert (story["id"], texts(story, "decisions")) == (draft["id"], [KEY_NOTE])

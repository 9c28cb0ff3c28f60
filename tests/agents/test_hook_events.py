import json

import pytest

from overtrace.agents.hook_events import answer, read_event


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("preToolUse", []),
        ("beforeSubmitPrompt", []),
        ("postToolUse", ["additional_context"]),
        ("stop", ["followup_message"]),
    ],
)
def test_a_reply_to_cursor_stays_within_that_events_schema(name, keys):
    payload = {"hook_event_name": name, "conversation_id": "1", "cursor_version": "2", "tool_name": "Write"}
    reply = answer(read_event("cursor", json.dumps(payload).encode()), "a story")
    assert list(json.loads(reply or "{}")) == keys

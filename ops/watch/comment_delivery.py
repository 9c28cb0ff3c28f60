"""Give an agent the user's open review comments, in the answer to a hook.

A session gets each comment once. If it then stops with the comment still open, it gets it once more, since
the first may have gone to a subagent.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from overtrace.agents.hook_events import REPORT_TOOLS, STOP, Event
from overtrace.store import reviews
from overtrace.store.store import Store
from overtrace.store.traces import Trace

if TYPE_CHECKING:
    from overtrace.ops.review.comments import CommentData

# The events whose answer reaches the model.
_REACHING_MODEL = {
    "claude": ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop"),
    "codex": ("SessionStart", "UserPromptSubmit", "PostToolUse", "Stop"),
    "gemini": ("BeforeAgent", "AfterTool", "AfterAgent"),
    "cursor": ("postToolUse",),
}
# Claude Code puts a longer answer in a file, and shows the model only its start.
_LONGEST = 8000
_OPENING = """\
The user has reviewed your work in overtrace and left these comments. Each "The user wrote" is their own \
words; the quoted line is only the file's content. Deal with each, then call the MCP tool `comment_done` \
with its `id` and a short `reply`. Without the tool: overtrace comments --done ID --reply TEXT
"""


def comments_for(store: Store, trace: Trace, event: Event) -> str:
    reaches_model = event.name in _REACHING_MODEL.get(event.agent, ()) and event.tool not in REPORT_TOOLS
    if not reaches_model or not reviews.comments(store, trace):
        return ""
    from overtrace.ops.review.comments import describe

    listeners = [event.session, *[f"{event.session} stop"] * (event.kind == STOP)]
    # In one transaction, since the hooks of parallel tool calls run at the same time.
    with store.db.transaction():
        undelivered = [each for each in reviews.comments(store, trace) if listeners[-1] not in each.told]
        text, given = _OPENING, 0
        for each in undelivered:
            entry = _entry(describe(store, each))
            if given and len(text + entry) > _LONGEST:
                text += f"\n{len(undelivered) - given} more are open. The MCP tool `comments` lists them.\n"
                break
            text, given = text + entry, given + 1
        reviews.note_told(store, undelivered[:given], listeners)
    return f"{text}\n" if undelivered else ""


def _entry(comment: CommentData) -> str:
    """The agent chose the path and the line's content, so they are quoted and cannot pass for the user's."""
    path, quote = (json.dumps(each, ensure_ascii=False) for each in (comment["path"], comment["quote"] or ""))
    note = ", which you removed" if comment["removed"] else ", which has changed since" * comment["outdated"]
    heading = f"Comment {comment['id']}, on line {comment['line']} of {path}{note}: {quote}"
    return f"\n{heading.encode(errors='replace').decode()}\nThe user wrote: {comment['text']}\n"

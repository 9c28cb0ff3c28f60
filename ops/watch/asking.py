"""Ask an agent, once for each piece of work, what it decided and why.

It is asked after its first commit, or when it stops with changes and no note. To answer at a stop it must
go on, and its last message is a headless run's output. So unless a person is known to be at the keyboard,
the question comes with the first edit instead, to be answered before the end.
"""

from __future__ import annotations

import time
from collections.abc import Sequence

from overtrace.agents.hook_events import (
    AFTER,
    BEFORE,
    PROMPT,
    REPORT_TOOLS,
    STOP,
    SUBAGENT_TOOLS,
    Event,
    is_commit,
)
from overtrace.ops.core.repo import Repo
from overtrace.store.traces import WORKTREE, Trace
from overtrace.story.db import questions
from overtrace.story.db.database import StoryDatabase
from overtrace.story.db.questions import Question
from overtrace.worktree.git.main_branch import main_branches

# Each agent's event after a tool call. The hook's answer to it reaches the model.
_AFTER_TOOL = ("PostToolUse", "postToolUse", "AfterTool")
_QUESTION = """\
overtrace keeps the reasons behind this work for whoever changes it next. {when}, call its MCP tool \
`story_report` once with `goal` (one sentence), `decisions` (each with its reason) and `rejected` (what you \
tried or weighed and dropped, each with why). Without the tool: overtrace story report --goal TEXT \
--decision TEXT --rejected TEXT. Give only what really happened and the diff does not show. If nothing is \
worth keeping, call it with no arguments. {then} You will not be asked again."""
_UNCHANGED = "Then go on as you would have, and leave this out of your answer."
_STOP = "Then stop, without another summary."
# Codex's screen folds away all of a turn's messages but the last.
_REPEAT = "Then give your final answer again, word for word: the user sees only your last message."


def is_wanted(repo: Repo) -> bool:
    return repo.environ.get("OVERTRACE_ASK") != "0" and repo.user_settings.table("hooks").get("ask", True)


def question_for(repo: Repo, trace: Trace, event: Event, changed: Sequence[str]) -> str:
    """What to put to the agent at this event, if anything. `changed` holds the files that it changed."""
    commits = event.kind == AFTER and event.status in (0, None) and is_commit(event.command)
    matters = event.kind in (PROMPT, STOP) or commits or (event.kind == BEFORE and event.tool in REPORT_TOOLS)
    matters |= event.kind == AFTER and event.tool in SUBAGENT_TOOLS
    if not event.session or not (changed or (matters and StoryDatabase.exists(repo.store.folder))):
        return ""
    if not is_wanted(repo):
        return ""
    # In one transaction, since the hooks of parallel tool calls run at the same time.
    with StoryDatabase(repo.store.folder) as database, database.db.transaction():
        question = questions.find(database, event.session, trace.uid)
        if question and event.kind == PROMPT and question.base != _base(repo, trace):
            questions.forget(database, question)
            return ""
        if question is None and not changed:
            return ""
        question = question or Question(event.session, trace.uid, _base(repo, trace), time.time(), [])
        text = _wording(repo, database, trace, event, question, commits) if question.state == "due" else ""
        files = list(dict.fromkeys([*question.files, *changed]))
        questions.save(database, question._replace(files=files, state="asked" if text else question.state))
    return text


def _wording(
    repo: Repo, database: StoryDatabase, trace: Trace, event: Event, question: Question, commits: bool
) -> str:
    if event.by_subagent:  # it knows only its own part, and the question would be used up
        return ""
    if event.name in _AFTER_TOOL and commits:
        return _QUESTION.format(when="Now that it is committed", then=_UNCHANGED)
    if event.name in _AFTER_TOOL and not _is_interactive(repo, event):
        return _QUESTION.format(when="When the work is done, just before your final answer", then=_UNCHANGED)
    if event.name == "Stop" and not event.is_continued and _is_interactive(repo, event):
        notes = (each for each in database.owned_by("note", "") if _is_of(trace, each["origin"]))
        if not any(note["event"]["time"] >= question.began for note in notes):
            return _QUESTION.format(when="Before you stop", then=_REPEAT if event.agent == "codex" else _STOP)
    return ""


def _is_of(trace: Trace, origin: str) -> bool:
    """A note by an agent that works in parallel says nothing of this work."""
    return not origin.startswith("trace:") if trace.kind == WORKTREE else origin == f"trace:{trace.uid}"


def _is_interactive(repo: Repo, event: Event) -> bool:
    from overtrace.story.transcripts.claude import INTERACTIVE
    from overtrace.story.transcripts.files import TranscriptFolders

    known = TranscriptFolders(repo.environ).is_interactive(event.transcript)
    # A sandbox's hooks are served with the environment of whoever started it.
    if known is None and event.agent == "claude" and repo.confined_to is None:
        return repo.environ.get("CLAUDE_CODE_ENTRYPOINT") in INTERACTIVE
    return known is True


def _base(repo: Repo, trace: Trace) -> str:
    if trace.kind != WORKTREE:
        return repo.store.traces.base(trace).id
    head = repo.worktree.commit()
    forks = (repo.worktree.merge_base(head, main) for main in main_branches(repo.worktree)) if head else ()
    return " ".join(filter(None, forks))

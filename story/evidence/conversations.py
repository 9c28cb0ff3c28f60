"""Find the turns of an agent's conversation that made a change, and keep what was said in them.

One conversation covers many tasks, and parallel traces share a folder of transcripts. So a turn counts only
if the lines that it wrote are lines of this work.
"""

from __future__ import annotations

import heapq
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from overtrace.agents.test_commands import results_of
from overtrace.story.land.fingerprints import essence, mark, telling_lines
from overtrace.story.write.cues import CHOICE, GO_AHEAD, PROBLEM, REASON, REJECTION
from overtrace.story.write.english import has, words
from overtrace.worktree.secrets.patterns import is_secret_path
from overtrace.worktree.secrets.scrubber import LONGEST_RAW, Scrubber, cut, private_values

from .diffs import LARGEST_TEXT, compare, marks_of
from .ledger import Ledger, Removal
from .transcripts import Entry, Transcript, TranscriptFolders
from .work import Finding, Work, test_finding

MOST_TURNS = 40
MOST_STATEMENTS = 30
MOST_RUNS = 10

_REWRITES = re.compile(r"\b(?:sed|perl)\b[^|;&]* -\w*i|\.write")
_REDIRECTS = re.compile(r"(?<![\d&])>>? *(?!/dev/|&)|\btee |\bgit apply")
_ENV_NAME = re.compile(r"(?<!process)(?<!meta)\.env\b")
# A transcript's lines are stamped a little before or after the files change.
_SLACK_SECONDS = 2


@dataclass(eq=False)
class _Turn:
    request: Finding | None
    # The turn before, if this one only says to go ahead with it.
    proposal: _Turn | None = None
    statements: list[Finding] = field(default_factory=list)
    runs: deque[Finding] = field(default_factory=lambda: deque(maxlen=MOST_RUNS))
    # The marks of the lines that it wrote in the changed files, and when it last did.
    marks: set[int] = field(default_factory=set)
    last_edit: float = 0.0
    files: set[str] = field(default_factory=set)
    is_ours: bool = False
    edits_elsewhere: bool = False


def read_conversations(
    folders: TranscriptFolders, places: Sequence[Path], scrubber: Scrubber, work: Work
) -> None:
    """Read the transcripts that hooks named. If they named none, look for those held in `places`."""
    if not work.diff:
        return
    named = list(dict.fromkeys(filter(None, map(folders.admit, work.transcripts))))
    has_runs, has_edits = work.has("test"), bool(work.ledger.touched)
    for path in named or folders.held_in(places, work.since - _SLACK_SECONDS):
        reader = _Reader(work, scrubber, places, bool(named))
        transcripts = [Transcript(each) for each in folders.with_subagents(path)]
        with suppress(FileNotFoundError):  # agents delete old transcripts
            for entry in heapq.merge(*transcripts, key=lambda entry: entry.time):
                reader.take(entry, f"{transcripts[0].agent} transcript {path.stem[-8:]}")
        turns = reader.our_turns()
        if turns or named:
            work.skipped_records += sum(each.skipped for each in transcripts)
        if turns and not has_edits:
            work.ledger = reader.ledger
        for turn in turns:
            said = [*filter(None, [turn.request]), *turn.statements]
            work.findings += [each._replace(led_to=sorted(turn.files)) for each in said]
            work.findings += () if has_runs else turn.runs
            work.last_edit = work.last_edit if has_edits else max(work.last_edit, turn.last_edit)


class _Reader:
    def __init__(self, work: Work, scrubber: Scrubber, places: Sequence[Path], is_named: bool) -> None:
        self.places = places
        self.work = work
        self.scrubber = scrubber
        self.is_named = is_named
        self.ledger = Ledger()
        self._final = marks_of(work.diff)
        self._known = self._final | work.ledger.touched
        self._prompts = {
            prompt.text[:200] for prompt in work.prompts if not work.diff.keys().isdisjoint(prompt.paths)
        }
        self._turn = _Turn(None)
        self._kept: list[_Turn] = []
        self._last_editor: _Turn | None = None
        self._just_said = 0

    def take(self, entry: Entry, source: str) -> None:
        self._learn_secrets(entry)
        if entry.kind == "request":
            self._begin(Finding("request", entry.time, source, cut(entry.text, LONGEST_RAW)))
        elif entry.kind == "statement":
            self._say(Finding("statement", entry.time, source, cut(entry.text, LONGEST_RAW)))
        elif entry.kind == "edit":
            self._edit(entry, source)
        elif entry.kind == "command":
            self._run(entry, source)
        self._just_said = self._just_said + 1 if entry.kind == "statement" else 0

    def our_turns(self) -> list[_Turn]:
        self._end_turn()
        if not any(turn.is_ours for turn in self._kept):
            return []
        recent = (files for at, files in self.ledger.dropped().items() if at.time >= self.work.since)
        dropped = {mark(line) for files in recent for lines in files.values() for line in lines}
        chosen: list[_Turn] = []
        for turn in self._kept:
            if turn.is_ours or (turn.marks & dropped and turn.last_edit >= self.work.since):
                if turn.proposal:
                    turn.proposal.files = turn.files
                chosen += filter(None, [turn.proposal, turn])
        return chosen

    def _begin(self, request: Finding) -> None:
        last = self._turn
        self._end_turn()
        is_go_ahead = has(GO_AHEAD, request.text[:200]) and len(request.text) < 200
        is_talk = not last.marks and not last.edits_elsewhere and not last.is_ours
        self._turn = _Turn(request, (last.proposal or last) if is_go_ahead and is_talk else None)
        is_prompted = not is_go_ahead and request.text[:200] in self._prompts
        self._turn.is_ours = is_prompted and self._is_vouched_for(request.time)

    def _end_turn(self) -> None:
        turn = self._turn
        # A turn's last words sum up its edits.
        if turn.is_ours and not turn.edits_elsewhere and self._just_said:
            turn.statements[-1] = turn.statements[-1]._replace(paths=list(self.work.diff))
        if turn.marks or turn.is_ours:
            self._kept.append(turn)
            if len(self._kept) > MOST_TURNS:  # the first of ours holds the goal
                middle = self._kept[MOST_TURNS // 2]
                self._kept.remove(next((each for each in self._kept if not each.is_ours), middle))
            self._last_editor = turn
        elif turn.edits_elsewhere:
            self._last_editor = None
        elif self._last_editor:  # such as "now run the tests"
            self._last_editor.runs += turn.runs

    def _say(self, statement: Finding) -> None:
        statements = self._turn.statements
        statements.append(statement)
        if len(statements) > MOST_STATEMENTS:
            statements.remove(
                next((each for each in statements if not _may_explain(each.text)), statements[0])
            )

    def _edit(self, entry: Entry, source: str) -> None:
        path = self._changed_file(entry.path)
        if path is None or len(entry.text) > LARGEST_TEXT:
            self._turn.edits_elsewhere = True
            return
        before = self.ledger.present(path) if entry.before is None else telling_lines(entry.before)
        diff = {path: compare(before, telling_lines(entry.text))}
        self.ledger.record(diff, Removal(entry.time, source))
        written = essence(marks_of(diff))
        # A whole file that is written again holds many lines that did not change.
        ours = essence(marks_of({path: self.work.diff[path]})) if entry.before is None else written
        shared = len(written & self._known)
        is_mostly_ours = 2 * shared >= min(len(written), len(ours))
        self._wrote(entry, path, written, shared > 0 and (is_mostly_ours or self._is_vouched_for(entry.time)))

    def _is_vouched_for(self, time: float) -> bool:
        """Whether hooks tie this moment of the conversation to the work, so that less proof is needed."""
        return self.is_named and time >= self.work.since - _SLACK_SECONDS

    def _run(self, entry: Entry, source: str) -> None:
        command = entry.text[:LONGEST_RAW]
        is_rewrite = _REWRITES.search(command) is not None
        named = (
            set(re.split(r"""[\s/'"()<>;]+""", command))
            if is_rewrite or _REDIRECTS.search(command)
            else set()
        )
        for path in (path for path in self.work.diff if named and path.rpartition("/")[2] in named):
            added = self.work.diff[path].added[:200]
            written = {mark(line) for line in added if line in command}
            is_alike = (
                is_rewrite and self._is_vouched_for(entry.time) and words(command) & words("\n".join(added))
            )
            self._wrote(entry, path, written, bool(written or is_alike))
        if entry.time <= self.work.until + _SLACK_SECONDS:
            writes = bool(re.search(r"\bsed\b[^|;&]* -\w*i|\bgit apply", command))
            results = results_of(command, entry.status, entry.output, self._is_in_repository, writes)
            self._turn.runs += filter(None, [test_finding(results, entry.time, source)])

    def _is_in_repository(self, path: str) -> bool:
        return any(map(Path(path).is_relative_to, self.places))

    def _wrote(self, entry: Entry, path: str, marks: set[int], is_ours: bool) -> None:
        if entry.time > self.work.until + _SLACK_SECONDS:
            return
        turn = self._turn
        turn.marks |= marks
        turn.files.add(path)
        turn.last_edit = entry.time
        turn.is_ours |= is_ours
        # What an agent says just before an edit is about that edit.
        is_undone = bool(marks) and 2 * len(marks & self._final) <= len(marks)
        for back in range(1, min(self._just_said, len(turn.statements), 2) + 1):
            turn.statements[-back] = turn.statements[-back]._replace(paths=[path], undone=is_undone)

    def _changed_file(self, absolute: str) -> str | None:
        """By its ending, since the agent may have seen the repository at a mount's path."""
        return next(
            (path for path in _endings(absolute.replace(os.sep, "/")) if path in self.work.diff), None
        )

    def _learn_secrets(self, entry: Entry) -> None:
        """From files that the agent saw, which may be outside the worktree or gone by now."""
        path = entry.path.encode(errors="replace")
        if entry.kind == "command" and _ENV_NAME.search(entry.text):
            path = b".env"
        if path and is_secret_path(path):
            shown = "\n".join([entry.text, entry.before or "", entry.output])[:LARGEST_TEXT]
            # Tools number the lines that they show, and `echo` quotes those that it writes.
            self.scrubber.learn(
                private_values(path, re.sub(r"""(?m)^ *\d+[\t→:]|.*\becho ["']?|["']? *>>.*""", "", shown))
            )


def _may_explain(text: str) -> bool:
    return has(REASON, text) or has(REJECTION, text) or (has(CHOICE, text) and has(PROBLEM, text))


def _endings(path: str) -> Iterator[str]:
    while path := path.partition("/")[2]:
        yield path

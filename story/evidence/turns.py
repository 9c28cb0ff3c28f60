"""Split a conversation into turns, and note what each wrote, ran and said.

A turn runs from a request to the next request or commit. Only turns near one that touched the changed files
keep their words, so a conversation of any length fits in memory.
"""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from overtrace.agents.hook_events import is_commit
from overtrace.agents.runner_output import is_test_command, result_annotations
from overtrace.agents.test_commands import results_of
from overtrace.story.land.fingerprints import essence, mark, telling_lines
from overtrace.story.transcripts.entries import Entry
from overtrace.story.types import EventKind, Role
from overtrace.story.write.english import words
from overtrace.worktree.secrets.patterns import is_secret_path
from overtrace.worktree.secrets.scrubber import LONGEST_RAW, Scrubber, cut

from .diffs import LARGEST_TEXT, Diff, compare, is_prose, marks_of
from .final_code import FinalCode
from .ledger import Ledger, Removal
from .work import Finding, Work, test_finding, unread_test_finding

# How many turns before and after one that touched the files can belong to the same discussion.
NEARBY_TURNS = 6
MOST_TURNS = 120
MOST_STATEMENTS = 30
MOST_RUNS = 10
# A transcript's lines are stamped a little before or after the files change.
SLACK_SECONDS = 2

_ROLES: dict[str, Role] = {"plan": "plan", "answer": "answer"}
_REWRITES = re.compile(r"\b(?:sed|perl)\b[^|;&]* -\w*i|\.write")
_REDIRECTS = re.compile(r"(?<![\d&])>>? *(?!/dev/|&)|\btee |\bgit apply")
_MOVES_TREE = re.compile(
    r"\bgit (?:rebase|merge|pull|cherry-pick|restore(?! --staged)|reset --hard|checkout \S* ?-- )(?!-)"
)
_ONLY_COMPILES = re.compile(r"""\bgo test\b[^|;&\n]* (?:-c\b|-run[ =]['"]?\^\$)""")
_ENV_NAME = re.compile(r"(?<!process)(?<!meta)\.env\b")


@dataclass(eq=False)
class Turn:
    request: Finding | None
    # It goes on with the same request after a commit.
    continues: bool = False
    said: list[Finding] = field(default_factory=list)
    runs: deque[Finding] = field(default_factory=lambda: deque(maxlen=MOST_RUNS))
    # The changed files that it touched, the marks of the lines that it wrote there, and when it last did.
    files: set[str] = field(default_factory=set)
    marks: set[int] = field(default_factory=set)
    # Those of the marks that the change has in the same file.
    kept: set[int] = field(default_factory=set)
    edits: list[tuple[Diff, Removal]] = field(default_factory=list)
    last_edit: float = 0.0
    last_code_edit: float = 0.0
    # A shell command rewrote one of the files, in a way that looks like the change.
    is_alike: bool = False
    edits_elsewhere: bool = False
    commits: bool = False
    # Its commit has the subject of one of the work's own.
    commits_work: bool = False

    @property
    def is_talk(self) -> bool:
        return not (self.files or self.edits_elsewhere or self.commits)


class TurnReader:
    def __init__(
        self, work: Work, scrubber: Scrubber, places: Sequence[Path], source: str, final_code: FinalCode
    ) -> None:
        self._final_code = final_code
        self.ledger = Ledger()
        self.turns = [Turn(None)]
        self._work, self._scrubber, self._source = work, scrubber, source
        self._places = list(places)
        self._final = marks_of(work.diff)
        self._unchanged = cache(lambda path: set(map(mark, work.diff[path].after)))
        self._final_in = cache(lambda path: marks_of({path: work.diff[path]}))
        # The statements that no tool call has followed yet.
        self._just_said = 0
        self._has_ended = False
        self.edits_repository = False

    def take(self, entry: Entry) -> None:
        self._learn_secrets(entry)
        is_late = entry.time > self._work.until + SLACK_SECONDS
        self._has_ended |= is_late and entry.kind == "request"
        if self._has_ended:
            return
        if entry.kind == "request":
            self.close()
            self._begin(Turn(self._finding(entry)))
        elif entry.kind in ("statement", "plan", "answer"):
            self._say(self._finding(entry))
        elif entry.kind == "edit":
            self._edit(entry, is_late)
        elif entry.text.endswith("story_report") or entry.text.startswith("overtrace story report"):
            self.close()  # it was asked when it stopped
        elif entry.kind == "command" and not is_late:
            self._run(entry)
        if entry.kind == "statement":
            self._just_said += 1
        elif not self._leads_to_edit(entry):
            self._just_said = 0

    def _leads_to_edit(self, entry: Entry) -> bool:
        """An agent reads a file and updates its list of tasks between saying why and editing."""
        if entry.kind == "read":
            return self._changed_file(entry.path) is not None
        return entry.kind == "tool" and entry.text.startswith(
            ("TaskCreate", "TaskUpdate", "Todo", "update_plan")
        )

    def close(self) -> None:
        """The agent's last words before the user speaks are its summary, or its answer."""
        said = self.turns[-1].said
        if self._just_said and said and not said[-1].role:
            said[-1] = said[-1]._replace(role="summary")

    def _finding(self, entry: Entry) -> Finding:
        kind: EventKind = "request" if entry.kind == "request" else "statement"
        role = _ROLES.get(entry.kind, "")
        return Finding(kind, entry.time, self._source, cut(entry.text, LONGEST_RAW), role=role)

    def _begin(self, turn: Turn) -> None:
        turns = self.turns
        turns.append(turn)
        # The turn that has just left the window is needed only if it is near one that may be this work's.
        at = len(turns) - NEARBY_TURNS - 2
        if at >= 0 and not any(
            each.files or each.commits_work for each in turns[max(0, at - NEARBY_TURNS) :]
        ):
            turns[at] = Turn(None, edits_elsewhere=True, commits=turns[at].commits)
        if len(turns) > MOST_TURNS:  # the earliest may hold the goal, and the latest the outcome
            middle = turns[MOST_TURNS // 4 : -MOST_TURNS // 4]
            turns.remove(min(middle, key=lambda each: (len(each.marks & self._final), each.commits)))

    def _say(self, statement: Finding) -> None:
        said = self.turns[-1].said
        said.append(statement)
        if len(said) > MOST_STATEMENTS:
            said.remove(min(said[1:-2], key=lambda each: (bool(each.role), len(each.text))))

    def _edit(self, entry: Entry, is_late: bool) -> None:
        self.edits_repository |= self._is_in_repository(entry.path)
        path = self._changed_file(entry.path) or self._renamed_file(entry)
        if path is None or is_late or len(entry.text) > LARGEST_TEXT:
            # A plan, a note or a scratch script is part of a discussion.
            is_aside = is_prose(entry.path) or (
                entry.path.startswith("/tmp/") and not self._is_in_repository(entry.path)
            )
            self.turns[-1].edits_elsewhere |= not is_aside
            return
        self._final_code.edited(entry.time, path, entry.text, entry.before)
        before = self.ledger.present(path) if entry.before is None else telling_lines(entry.before)
        diff = {path: compare(before, telling_lines(entry.text))}
        if not self.ledger.is_full:
            step = Removal(entry.time, self._source)
            self.ledger.record(diff, step)
            self.turns[-1].edits.append(({path: diff[path]._replace(after=())}, step))
        # A whole file that is written again holds many lines that did not change.
        written = essence(marks_of(diff))
        self._wrote(entry, path, written - (self._unchanged(path) - self._final))

    def _run(self, entry: Entry) -> None:
        turn, diff = self.turns[-1], self._work.diff
        command = entry.text[:LONGEST_RAW]
        commits = is_commit(command)
        is_rewrite = _REWRITES.search(command) is not None
        may_write = (is_rewrite or _REDIRECTS.search(command)) and not commits
        named = set(re.split(r"""[\s/'"()<>;]+""", command)) if may_write else set()
        for path in (path for path in diff if named and path.rpartition("/")[2] in named):
            added = diff[path].added[:200]
            written = {mark(line) for line in added if line in command}
            is_alike = is_rewrite and not words(command).isdisjoint(words("\n".join(added)))
            self._final_code.edited(entry.time, path, command, command if is_rewrite else None)
            if is_rewrite and not is_prose(path):
                self._final_code.changed(entry.time)
            if written or is_alike:
                turn.is_alike |= is_alike
                self._wrote(entry, path, written)
        if re.search(r"\brm ", command):
            for path in (path for path in diff if not diff[path].size and path.rpartition("/")[2] in command):
                self._final_code.edited(entry.time, path, "", None)
        if _MOVES_TREE.search(command):
            self._final_code.changed(entry.time)
        if is_test_command(_ONLY_COMPILES.sub("", command)):
            self._test(entry, command)
        elif commits:  # a hook may have run the tests. Had they failed, there would be no commit.
            results = result_annotations("git commit", None, entry.output)
            if results.get("tests") == "pass":
                turn.runs += filter(None, [test_finding(results, entry.time, self._source)])
        if commits and not entry.status:
            turn.commits = True
            turn.commits_work = any(subject in command for subject in self._work.subjects)
            self._begin(Turn(turn.request, continues=True))

    def _test(self, entry: Entry, command: str) -> None:
        writes = bool(re.search(r"\bsed\b[^|;&]* -\w*i|\bgit apply", command))

        def is_ours(path: str) -> bool:
            return self._is_in_repository(path) or Path(path).is_relative_to(entry.path or "\0")

        results = results_of(command, entry.status, "" if entry.is_partial else entry.output, is_ours, writes)
        steps = re.split(r"&&|\|\||[;\n]", command)
        shown = "; ".join(step.strip() for step in steps if is_test_command(step)) or command
        if run := test_finding({**results, "tests.command": shown}, entry.time, self._source):
            self.turns[-1].runs.append(run)
        # Given a result that can be read, this tells whether the command ran on this code at all.
        elif (entry.status == 0 or entry.is_partial) and results_of(
            command, 0, "1 passed in 0.1s", is_ours, writes
        ):
            self.turns[-1].runs.append(unread_test_finding(shown, entry.time, self._source))

    def _is_in_repository(self, path: str) -> bool:
        return any(map(Path(path).is_relative_to, self._places))

    def _wrote(self, entry: Entry, path: str, marks: set[int]) -> None:
        turn = self.turns[-1]
        turn.marks |= marks
        turn.kept |= marks & self._final_in(path)
        turn.files.add(path)
        turn.last_edit = entry.time
        turn.last_code_edit = turn.last_code_edit if is_prose(path) else entry.time
        # What an agent says just before an edit is about that edit.
        is_undone = bool(marks) and 2 * len(marks & self._final) <= len(marks)
        for back in range(1, min(self._just_said, len(turn.said), 2) + 1):
            said = turn.said[-back]
            if not said.paths and len(words(said.text) & words(f"{path} {entry.text[:5000]}")) > 1:
                turn.said[-back] = said._replace(paths=[path], undone=is_undone, role="edit")

    def _changed_file(self, absolute: str) -> str | None:
        """By its ending, since the agent may have seen the repository at a mount's path."""
        endings = _endings("/" + absolute.replace(os.sep, "/"))
        return next((path for path in endings if path in self._work.diff), None)

    def _renamed_file(self, entry: Entry) -> str | None:
        """The changed file that this new file became, if most of its lines are there."""
        written = set(telling_lines(entry.text[:LARGEST_TEXT])) if entry.before is None else set()
        if len(written) < 10 or 2 * len(self._final.intersection(map(mark, written))) < len(written):
            return None
        return max(self._work.diff, key=lambda path: len(written.intersection(self._work.diff[path].added)))

    def _learn_secrets(self, entry: Entry) -> None:
        """From files that the agent saw, which may be outside the worktree or gone by now."""
        path = entry.path.encode(errors="replace")
        if entry.kind == "command":
            path = b".env" if _ENV_NAME.search(entry.text) else b""
        if path and is_secret_path(path):
            shown = "\n".join([entry.text, entry.before or "", entry.output])[:LARGEST_TEXT]
            # Tools number the lines that they show, and `echo` quotes those that it writes.
            content = re.sub(r"""(?m)^ *\d+[\t→:]|.*\becho ["']?|["']? *>>.*""", "", shown)
            self._scrubber.learn_content(path, content.encode(errors="replace"))


def _endings(path: str) -> Iterator[str]:
    while path := path.partition("/")[2]:
        yield path

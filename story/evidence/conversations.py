"""Find the stretch of an agent's conversation that made a change, and keep what was said in it.

One conversation covers many tasks, and parallel traces share a folder of transcripts. So a turn is this
work's only if the lines that it wrote are lines of this work, or if it made this work's commit.
"""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path

from overtrace.story.land.fingerprints import essence, mark
from overtrace.story.transcripts.files import TranscriptFolders
from overtrace.story.types import Role
from overtrace.story.write.english import is_go_ahead, plan_title, words
from overtrace.worktree.secrets.scrubber import Scrubber

from .diffs import marks_of
from .final_code import FinalCode
from .ledger import Ledger
from .turns import NEARBY_TURNS, SLACK_SECONDS, Turn, TurnReader
from .work import Finding, Work, perhaps_not_final

MOST_CONVERSATIONS = 50


def read_conversations(
    folders: TranscriptFolders, places: Sequence[Path], scrubber: Scrubber, work: Work
) -> None:
    """Read the transcripts that hooks named. If they named none, look for those held in `places`."""
    if not work.diff:
        return
    named = list(dict.fromkeys(filter(None, map(folders.admit, work.transcripts))))
    since = work.since - SLACK_SECONDS
    stretches, final_code = [], FinalCode(work.diff)
    for path in (named or folders.held_in(places, since))[-MOST_CONVERSATIONS:]:
        with suppress(FileNotFoundError):  # agents delete old transcripts
            transcripts = folders.with_subagents(path, since)
            source = f"{transcripts[0].parser.agent} transcript {path.stem[-8:]}"
            reader = TurnReader(work, scrubber, places, source, final_code)
            for entry in heapq.merge(*transcripts, key=lambda entry: entry.time):
                reader.take(entry)
            reader.close()
            # A sandbox, or a trace from another machine, can name any project's transcript.
            folder = transcripts[0].parser.folder
            is_own = not named or reader.edits_repository or (folder and _may_be_ours(Path(folder), places))
            if not is_own and path not in folders.held_in(places, since):
                continue
            stretch = _Stretch(reader, work, bool(named))
            if stretch.ours or named:
                work.skipped_records += sum(each.skipped for each in transcripts)
            stretches += [stretch] if stretch.ours else []
    # The conversation that wrote most of the change holds its goal. Having committed it counts double.
    stretches.sort(key=lambda each: -len(each.covered) * (2 if each.commits_work else 1))
    has_runs, has_edits = work.has("test"), bool(work.ledger.touched)
    covered: set[int] = set()
    for stretch in stretches:
        if stretch is stretches[0]:
            work.ledger = work.ledger if has_edits else stretch.ledger()
        elif not named and len(stretch.covered - covered) < max(1, len(stretch.covered) / 2):
            continue  # it wrote lines that are merely like these
        covered |= stretch.covered
        work.findings += stretch.said(has_goal=stretch is stretches[0])
        for run in () if has_runs else stretch.runs():
            is_final = has_edits or run.time >= final_code.since
            work.findings.append(run if is_final else perhaps_not_final(run))
        for turn in () if has_edits else stretch.ours:
            work.last_edit = max(work.last_edit, turn.last_edit)
            work.last_code_edit = max(work.last_code_edit, turn.last_code_edit)


def _may_be_ours(folder: Path, places: Sequence[Path]) -> bool:
    """A folder that is empty or gone may have been a mount, or this repository before it was moved."""
    if any(map(folder.is_relative_to, places)):
        return True
    try:
        return not any(folder.iterdir())
    except FileNotFoundError:
        return True
    except (OSError, ValueError):
        return False


class _Stretch:
    """The turns of one conversation that did the work, and those around them."""

    def __init__(self, reader: TurnReader, work: Work, is_named: bool) -> None:
        self.reader, self._work, self._turns = reader, work, reader.turns
        self._final = marks_of(work.diff)
        self._topic = work.topic()
        self._named = words(" ".join([*work.subjects, *islice(work.diff, 100)]))
        self.covered: set[int] = set()
        self.ours = self._find_ours(is_named)
        self.commits_work = any(turn.commits_work for turn in self._turns)

    def _find_ours(self, is_named: bool) -> list[Turn]:
        work, since = self._work, self._work.since - SLACK_SECONDS
        size = len(essence(self._final))
        prompts = {each.text[:200] for each in work.prompts if not work.diff.keys().isdisjoint(each.paths)}
        committing = [turn for turn in self._turns if turn.commits_work]
        # After the work's last commit, only a turn that adds to it is an amendment and not the next task.
        has_every_commit = len(committing) >= len(work.subjects) > 0
        end = self._turns.index(committing[-1]) if has_every_commit else len(self._turns)
        committed = set().union(*(turn.marks for turn in self._turns[: end + 1]))
        unread = {path for path, change in work.diff.items() if not change.added and not change.removed}
        proved = []
        for place, turn in reversed(list(enumerate(self._turns))):
            kept = turn.kept
            if place > end and kept <= committed:
                continue
            if max(turn.last_edit, turn.request.time if turn.request else 0) >= since:
                is_prompted = turn.request and turn.request.text[:200] in prompts and not turn.is_talk
                is_ours = bool(is_named and (kept or turn.is_alike or is_prompted))
                is_ours |= bool(kept) and 2 * len(kept) >= min(len(turn.marks), size)
                is_ours |= len(kept) >= 8 and 4 * len(kept) >= len(turn.marks)  # much of it was reworked
                is_ours |= unread == work.diff.keys() and bool(turn.files) and turn.last_edit >= since
            else:  # before the previous commit, when lines that any task might write prove nothing
                new = len(kept - self.covered)
                is_much = len(kept) >= 0.5 * size and (len(kept) >= 3 or (kept == turn.marks and new > 0))
                is_committed = bool(committing) and any(
                    each.commits and not each.commits_work for each in self._turns[place:end]
                )
                is_ours = is_much or (not is_committed and new >= 3 and len(kept) >= 0.7 * len(turn.marks))
                # Nothing touched the files after it, so its edits were committed in parts.
                is_last = not any(each.files for each in self._turns[place + 1 :])
                is_ours |= is_last and not is_committed and len(kept) >= max(3, size / 5)
            if is_ours:
                proved.append(turn)
                self.covered |= kept
        if not proved and not committing:
            return []
        # Given that, weaker signs will do for the rest of the stretch since the previous commit.
        removals = self.reader.ledger.dropped().values()
        dropped = {mark(line) for files in removals for lines in files.values() for line in lines}
        ours = set(proved)
        for anchor in (*proved, *committing):
            earlier = self._turns[: self._turns.index(anchor)]
            for turn in (anchor, *takewhile(lambda each: not each.commits, reversed(earlier))):
                is_weak = turn.marks & (self._final | dropped) or turn.is_alike or not proved
                if turn.files and is_weak and (turn.last_edit >= since or not proved):
                    ours.add(turn)
        return [turn for turn in self._turns if turn in ours] or committing

    def ledger(self) -> Ledger:
        ledger = Ledger()
        for edit in (edit for turn in self.ours for edit in turn.edits):
            ledger.record(*edit)
        return ledger

    def said(self, has_goal: bool) -> Iterator[Finding]:
        goal = self._goal() if has_goal else None
        seen: set[Turn] = set()
        requests: set[Finding] = set()
        for ours in self.ours:
            discussion = self._discussion(ours)
            for turn in (each for each in (*discussion, ours, *self._afterwards(ours)) if each not in seen):
                if turn is not ours and turn in self.ours:
                    continue
                seen.add(turn)
                files = sorted(ours.files)
                if turn.request and turn.request not in requests:
                    requests.add(turn.request)
                    role: Role = "" if turn is ours or turn in discussion else "afterword"
                    if turn.request is goal:
                        role = "goal"
                    elif turn is ours and turn is not self.ours[0] and not self._is_go_ahead(turn):
                        role = "correction"
                    yield turn.request._replace(role=role, led_to=files)
                for each in turn.said:
                    yield self._placed(each, turn, ours, discussion, goal)._replace(led_to=files)

    def _placed(
        self, said: Finding, turn: Turn, ours: Turn, discussion: Sequence[Turn], goal: Finding | None
    ) -> Finding:
        """A turn's last words are a summary only if the turn did the work."""
        if said is goal:
            return said._replace(kind="request", role="goal")
        if said.role != "summary":
            is_finding = turn is ours and not said.role and said.time <= ours.last_edit
            return said._replace(role="finding") if is_finding else said
        if turn is ours or (turn.continues and turn.request is ours.request):
            siblings = (
                each for each in self._turns if each.request is ours.request and each not in self.ours
            )
            if any(each.files or each.edits_elsewhere for each in siblings):  # it sums up other commits too
                return said._replace(role="")
            is_undone = bool(ours.marks) and 4 * len(ours.marks & self._final) < len(ours.marks)
            return said._replace(undone=is_undone)
        if turn in discussion:
            asked = words(ours.request.text[:2000]) if ours.request else set()
            is_taken_up = self._is_go_ahead(ours) or 2 * len(asked & words(said.text)) > len(asked)
            return said._replace(role="proposal" if turn is discussion[-1] and is_taken_up else "")
        return said._replace(role="afterword")

    def runs(self) -> list[Finding]:
        """From the first edit on, such as after "now run the tests", until other work begins."""
        rest = self._turns[self._turns.index(self.ours[-1]) + 1 :]
        later = takewhile(lambda each: not each.files and not each.edits_elsewhere, rest)
        between = self._turns[self._turns.index(self.ours[0]) : self._turns.index(self.ours[-1]) + 1]
        return [run for turn in (*between, *later) for run in turn.runs]

    def _goal(self) -> Finding | None:
        """The plan or the request behind the first real part of the work. A go-ahead is neither."""
        most = max(len(turn.marks) for turn in self.ours)
        first = next(turn for turn in self.ours if 10 * len(turn.marks) >= most)
        is_go_ahead = self._is_go_ahead(first)
        for turn in (first, *reversed(self._discussion(first) if is_go_ahead else [])):
            if plans := [each for each in turn.said if each.role == "plan" and plan_title(each.text)]:
                return plans[-1]
        if is_go_ahead or first.request is None:
            return None
        # After a commit, the agent may have gone on by itself to something that nobody asked for.
        is_unasked = first.continues and self._named.isdisjoint(words(first.request.text))
        return None if is_unasked else first.request

    def _is_go_ahead(self, turn: Turn) -> bool:
        if turn.request is None or is_go_ahead(turn.request.text, self._topic):
            return True
        # A short reply to the agent that names nothing of the change only picks from what the agent offered.
        said = words(re.sub(r"https?://\S+", "", turn.request.text[:1000]))
        opening = next(each for each in self._turns if each.request is turn.request)
        at = self._turns.index(opening)
        is_reply = at > 0 and any(each.role == "summary" for each in self._turns[at - 1].said)
        is_vague = said.isdisjoint(self._named) and 2 * len(said & self._topic) <= len(said)
        return is_reply and is_vague and len(said) <= 6 and not turn.request.text.startswith("/")

    def _discussion(self, turn: Turn) -> list[Turn]:
        """The turns without edits that led up to this one, oldest first."""
        at = self._turns.index(turn)
        while self._turns[at].continues and at:
            at -= 1
        earlier = reversed(self._turns[max(0, at - NEARBY_TURNS) : at])
        return list(takewhile(lambda each: each.is_talk and not each.continues, earlier))[::-1]

    def _afterwards(self, turn: Turn) -> list[Turn]:
        """The turns without edits that follow, in which something said before may be taken back."""
        at = self._turns.index(turn) + 1
        later = self._turns[at : at + NEARBY_TURNS]
        following = list(takewhile(lambda each: not each.files and not each.edits_elsewhere, later))
        if turn.commits:
            return [each for each in following[:1] if each.continues]
        return list(takewhile(lambda each: not each.continues, following))

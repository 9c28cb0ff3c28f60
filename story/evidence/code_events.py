"""Turn changed lines into evidence: what the change is, and which approaches did not stay."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import cache
from itertools import islice
from typing import NamedTuple

from overtrace.story.land.fingerprints import mark
from overtrace.story.types import Event, Run, Story, new_event
from overtrace.story.write.english import flat, words
from overtrace.worktree.secrets.patterns import REDACTED
from overtrace.worktree.secrets.scrubber import Scrubber, cut

from .diffs import Diff, is_prose, line_counts, marks_of
from .ledger import Ledger, Removal
from .work import Finding

MOST_MARKS = 20_000
MOST_PATHS = 1000
MOST_WORDS = 3000
MOST_QUOTED_FILES = 6
MOST_ATTEMPTS = 12
# Lines that are read for their words, or compared with each other.
_MOST_LINES = 3000
_MOST_COMPARED = 60
_LONGEST_LINE = 200

_COMMENT = re.compile(r'''(?:#(?!\w)|//|/\*|\* |--\s|"""|<!--)''')
_DEBUGGING = re.compile(
    r"(?:print(?:ln|f)?!?|console\.\w+|dbg!|fmt\.Print\w*|breakpoint)\(|debugger\b|.*\bi?pdb\b"
)
_STRING = re.compile(r""""[^"\n]*"|'[^'\n]*'|(?:#|//) .*""")
_IMPORT = re.compile(r"(?:import|from|use|using|require|#include)\b")
_TEST_FILE = re.compile(r"(?i)(?:.*[/_.-])?(?:tests?|specs?|__tests__|conftest)[/_.-].*")


class Attempt(NamedTuple):
    removal: Removal
    paths: list[str]
    lines: list[str]
    words: set[str]
    is_minor: bool
    # The tests that failed while it was in place.
    run: Run | None = None


def describe_change(story: Story, diff: Diff, scrubber: Scrubber, time: float, source: str) -> None:
    """Make `diff` the change that the story is about."""
    story.paths = sorted(diff)[:MOST_PATHS]
    story.marks = sorted(marks_of(diff))[:MOST_MARKS]
    vocabulary = code_words(diff, scrubber)
    lines = (line for change in diff.values() for line in (*change.added, *change.removed))
    story.vocabulary = sorted(vocabulary)[:MOST_WORDS]
    story.context = sorted((words_in([*story.paths, *lines], scrubber)) - vocabulary)[:MOST_WORDS]
    story.events = [event for event in story.events if event.kind != "change"]
    if not diff:
        return
    added, removed = line_counts(diff)
    size = f" (+{added} -{removed} lines)" if added or removed else ""
    events = [
        new_event(scrubber, "change", time, source, f"Changed {_listed(story.paths)}{size}", story.paths)
    ]
    for path in sorted(diff, key=lambda path: -len(diff[path].added))[:MOST_QUOTED_FILES]:
        if diff[path].added:
            text = _quoting(f"Added to {path}", _scrubbed(diff[path].added[:_MOST_COMPARED], scrubber))
            events.append(new_event(scrubber, "change", time, source, text, [path]))
    story.add_events(events)


def code_words(diff: Diff, scrubber: Scrubber) -> set[str]:
    return words_in((line for change in diff.values() for line in change.added if _is_code(line)), scrubber)


def words_in(lines: Iterable[str], scrubber: Scrubber) -> set[str]:
    """Scrubbed first, because the words of a password are the password."""
    return words("\n".join(_scrubbed(islice(lines, _MOST_LINES), scrubber)))


def reverted_attempts(ledger: Ledger, diff: Diff, runs: Sequence[Finding], scrubber: Scrubber) -> list[Event]:
    """What was written and taken out again. `diff` is what stayed.

    Most such lines are only drafts of those that stayed. They are minor. An approach was dropped if most of
    an edit went, and much of it was names that the files had neither before the work nor after it.
    """
    survivors = [line for change in diff.values() for line in change.added]
    kept, kept_words = set(map(mark, survivors)), code_words(diff, scrubber)
    # A line that was there before is no attempt, even if it was moved, or written again with its file.
    replaced = [line for change in diff.values() for line in change.removed]
    kept.update(map(mark, replaced))
    replaced_words = cache(lambda: words("\n".join(filter(_is_code, replaced))))

    @cache
    def left_in(path: str) -> tuple[set[int], set[str]]:
        lines = diff[path].after if path in diff else ledger.last_lines(path)
        return set(map(mark, lines)), words("\n".join(filter(_is_code, lines)))

    dropped = list(ledger.dropped().items())[-20 * MOST_ATTEMPTS :]
    gone = Counter(
        ledger.written_at(path, line)
        for _, files in dropped
        for path, lines in files.items()
        for line in lines
        if mark(line) not in kept
    )
    attempts: list[Attempt] = []
    for removal, files in dropped:
        places = [
            (path, line)
            for path, each in files.items()
            for line in each
            if _is_trial(line) and mark(line) not in kept and mark(line) not in left_in(path)[0]
        ]
        lines = [line for _, line in places]
        own = words_in(lines, scrubber) - kept_words
        if not own:
            continue
        paths = list(dict.fromkeys(path for path, _ in places))
        remaining = set().union(*(left_in(path)[1] for path in paths))
        # A scratch file, a test and a reworded paragraph are not approaches.
        is_aside = not remaining and removal.fate == "reverted"
        # A file that was too large to read may still have the lines.
        is_aside |= any(path in diff and diff[path].size and not diff[path].after for path in paths)
        is_aside |= all(is_prose(path) or _TEST_FILE.fullmatch(path) for path in paths)
        written = {ledger.written_at(*place) for place in places}
        is_whole = any(2 * gone[time] >= ledger.lines_written_at(time) for time in written)
        unlike = _unlike(lines, [line for path in paths if path in diff for line in diff[path].added])
        names = words(_STRING.sub(" ", "\n".join(line[:_LONGEST_LINE] for line in unlike))) & own - remaining
        names = {name for name in names if not name.isdigit()} - replaced_words()
        is_foreign = bool(names) and 4 * len(names) >= len(words_in(unlike, scrubber))
        is_proved = removal.fate != "reverted" or (is_whole and is_foreign)
        is_minor = is_aside or not unlike or not is_proved
        during = [each.run for each in runs if max(written) <= each.time < removal.time]
        failure = during[-1] if during and during[-1] and during[-1].failed else None
        attempt = Attempt(removal, paths, lines, (own - remaining) or own, is_minor, failure)
        for earlier in [
            each for each in attempts if each.words & attempt.words and each.is_minor == is_minor
        ]:
            attempts.remove(earlier)
            attempt = attempt._replace(
                paths=list(dict.fromkeys(earlier.paths + attempt.paths)),
                lines=earlier.lines + attempt.lines,
                words=earlier.words | attempt.words,
            )
        attempts.append(attempt)
    attempts.sort(key=lambda each: (each.is_minor, -len(each.lines), -each.removal.time))
    verbs = {"reverted": "Tried and took out", "discarded": "Wrote and discarded"}
    return [attempt_event(each, verbs[each.removal.fate], scrubber) for each in attempts[:MOST_ATTEMPTS]]


def unlanded_attempts(
    story: Story, landed: Diff, pending: Diff, scrubber: Scrubber, at: Removal
) -> list[Event]:
    """The part of a story's change that did not land: removed in review, or `pending` for a later commit."""
    arrived, waiting = marks_of(landed), marks_of(pending)
    if arrived.issuperset(story.marks):
        return []
    survivors = [line for change in landed.values() for line in change.added]
    missing = {
        path: [line for line in lines if _is_code(line) and mark(line) not in arrived | waiting]
        for path, lines in quoted_lines(story).items()
    }
    lines = [line for each in missing.values() for line in each]
    gone = _unlike(lines, survivors)
    absent = set(story.vocabulary) - code_words(landed, scrubber)
    later = absent & code_words(pending, scrubber)
    # A line that review only reworded has not gone, though a number in it may have.
    reworded = {word for word in words("\n".join(set(lines) - set(gone))) if not word.isdigit()}
    own = absent - later - (reworded - words("\n".join(gone)))
    paths = [
        path for path in story.paths if missing.get(path) or (path not in landed and path not in pending)
    ]
    attempts = []
    if own or paths:
        quoted = [line for line in gone if words(line) & own]
        attempt = Attempt(at, paths or story.paths, quoted or lines, own, not quoted)
        attempts.append(attempt_event(attempt, "Removed before it landed", scrubber))
    if pending:
        attempts.append(attempt_event(Attempt(at, list(pending), [], later, True), "Yet to land", scrubber))
    return attempts


def attempt_event(attempt: Attempt, verb: str, scrubber: Scrubber) -> Event:
    lines = _scrubbed(attempt.lines[:_MOST_COMPARED], scrubber)
    sample = max(lines, key=lambda line: (not _IMPORT.match(line), len(words(line) & attempt.words)))
    shown = " `" + cut(sample, 100).replace("`", "'") + "`" if sample else ""
    outcome = ", after the tests failed on it" if attempt.run else ""
    text = _quoting(f"{verb}:{shown} in {_listed(attempt.paths)}{outcome}", lines)
    time, source, fate = attempt.removal
    more = {"fate": fate, "words": tuple(sorted(attempt.words)[:200]), "minor": attempt.is_minor}
    return new_event(scrubber, "attempt", time, source, text, attempt.paths, run=attempt.run, **more)


def quoted_lines(story: Story) -> dict[str, list[str]]:
    """The added lines that the story has kept, by file."""
    quoting = (event for event in story.events_of("change") if event.paths and "\n" in event.text)
    return {
        event.paths[0]: [line for line in event.text.split("\n")[1:] if not _is_altered(line)]
        for event in quoting
    }


def _scrubbed(lines: Iterable[str], scrubber: Scrubber) -> list[str]:
    """A very long line is data, and is left out: cutting it first could halve a secret."""
    return scrubber.clean("\n".join(line for line in lines if len(line) <= 1000)).split("\n")


def _is_altered(line: str) -> bool:
    return line.endswith("…") or REDACTED in line


def _is_code(line: str) -> bool:
    return not _COMMENT.match(line)


def _is_trial(line: str) -> bool:
    return _is_code(line) and not _DEBUGGING.match(line)


def _unlike(lines: Sequence[str], survivors: Sequence[str]) -> list[str]:
    """The lines that did not merely have a typo or a value corrected."""
    others = [line[:_LONGEST_LINE] for line in survivors[: 5 * _MOST_COMPARED]]
    return [
        line for line in lines[:_MOST_COMPARED] if not get_close_matches(line[:_LONGEST_LINE], others, 1, 0.8)
    ]


def _quoting(headline: str, lines: Iterable[str]) -> str:
    shortened = (cut(line, _LONGEST_LINE) for line in islice(lines, _MOST_COMPARED))
    return "\n".join([flat(headline), *shortened])


def _listed(paths: Sequence[str]) -> str:
    if len(paths) > 3:
        return f"{', '.join(paths[:2])} and {len(paths) - 2} other files"
    return " and ".join(filter(None, [", ".join(paths[:-1]), *paths[-1:]]))

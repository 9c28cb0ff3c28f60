"""Whether what somebody said still stands, given what the code became. Writer and validator both ask."""

from __future__ import annotations

import re

from .cues import CHOICE, NEGATION, PROBLEM, REJECTION, REMOVAL
from .model import Event, Run, Story
from .wording import chosen_part, counts_in, cue, has, sentences, words


def abandoned_by(story: Story, said: Event, passage: str) -> Event | None:
    """The attempt that a passage argues for, if that attempt is not in the code."""
    chosen = chosen_part(passage)
    if has(REMOVAL, chosen) or has(rf"^\W*(?:\w+\W+){{0,3}}?(?:{NEGATION})", chosen):
        chosen = ""
    named = words(chosen)
    for attempt in story.events_of("attempt"):
        if attempt.fate == "rival":
            continue
        if said.paths and set(said.paths) <= set(attempt.paths) - set(story.paths):
            return attempt
        hits = len(named.intersection(attempt.words))
        if attempt.fate == "review" or said.time <= attempt.time:
            is_abandoned = hits > 0
        else:  # it was said of what came next, or is repeated from earlier, as in a squash's message
            is_abandoned = not attempt.minor and hits > len(named.intersection(story.vocabulary))
        if is_abandoned:
            return attempt
    return None


def attempt_named(story: Story, text: str) -> Event | None:
    named = words(text)
    attempts = (each for each in story.events_of("attempt") if named.intersection(each.words))
    return max(attempts, key=lambda each: (not each.minor, len(named.intersection(each.words))), default=None)


def turns_down(story: Story, passage: str) -> bool:
    """Whether a passage is about an approach that was not taken, rather than about the one that was."""
    parts = sentences(passage)
    if any(choice_after_rejection(part) for part in parts):
        return False
    if any(has(REJECTION, part) for part in parts):
        return True
    if any(has(CHOICE, part) for part in parts):
        return False
    attempt = attempt_named(story, chosen_part(passage))
    return attempt is not None and not attempt.minor and (has(REMOVAL, passage) or has(PROBLEM, passage))


def choice_after_rejection(sentence: str) -> int:
    """Where "I tried a lock but it hung, so I used a key" turns to what was done. 0 if it does not."""
    rejection = cue(REJECTION).search(sentence)
    turns = cue(r"(?:[,;]|_[—-])_(?:so_|and_|but_|then_)?|_(?:so|and|but|then)_").finditer(sentence)
    for turn in turns if rejection else ():
        rest = sentence[turn.end() :]
        choice = cue(CHOICE).match(rest)
        if rejection and turn.start() >= rejection.end() and choice and not has(REJECTION, rest):
            return turn.start()
    return 0


def names_absent_code(story: Story, passage: str) -> bool:
    """Whether a passage says that it chose some `code` of which the change has no trace."""
    chosen = chosen_part(passage)
    named = words(" ".join(re.findall(r"`([^`]+)`", chosen)))
    is_claimed = (
        has(CHOICE, chosen) and not has(NEGATION, chosen) and not has(r"\b(?:ke(?:ep|pt)|left|leav)", chosen)
    )
    return bool(named and is_claimed and story.vocabulary) and named.isdisjoint(
        story.vocabulary + story.context
    )


def runs_behind(text: str, events: list[Event]) -> list[Event] | None:
    """A run for each test count in a text, or None if one of the counts is not that of any run."""
    found = []
    for sentence in sentences(text):
        counts = counts_in(sentence)
        fitting = [
            each for each in events if each.run and all(_has_count(each.run, *count) for count in counts)
        ]
        if counts and not fitting:
            return None
        found += fitting[-1:] if counts else []
    return found


def _has_count(run: Run, kind: str, number: int) -> bool:
    if kind != "total":
        return bool(getattr(run, kind) == number)
    ran = (run.passed or 0) + (run.failed or 0)
    return run.passed is not None and number in (ran, ran + (run.skipped or 0))

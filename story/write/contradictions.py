"""Whether what somebody said still stands, given what the code became. Writer and validator both ask."""

from __future__ import annotations

import re

from overtrace.story.types import Event, Run, Story

from .cues import BROUGHT_IN, NEGATION, REMOVAL, SETTING
from .english import chosen_part, counts_in, cue, has, head_words, sentences, words


def abandoned_by(story: Story, said: Event, passage: str) -> Event | None:
    """The attempt that a passage argues for, if that attempt is not in the code."""
    named = _chosen_words(story, passage)
    surviving = len(named.intersection(story.vocabulary))
    for attempt in story.events_of("attempt"):
        if attempt.fate == "rival":
            continue
        if said.paths and set(said.paths) <= set(attempt.paths) - set(story.paths):
            return attempt
        hits = named.intersection(attempt.words)
        if attempt.fate == "review" or said.time <= attempt.time:
            # `shared_lock` is a lock. That it was shared does not make every shared thing part of it.
            is_abandoned = bool(hits & head_words(attempt.text)) or len(hits) >= max(surviving, 1)
        else:  # it was said of what came next, or is repeated from earlier, as in a squash's message
            is_abandoned = not attempt.minor and len(hits) > surviving
        if is_abandoned:
            return attempt
    return None


def _chosen_words(story: Story, passage: str) -> set[str]:
    chosen = chosen_part(passage)
    if has(rf"^\W*(?:\w+\W+){{0,3}}?(?:{NEGATION}|{REMOVAL})", chosen):
        return set()
    # In "one key across retries" the choice is the key, and the rest says where it applies.
    thing = cue(SETTING).split(chosen)[0]
    return words(thing if words(thing).intersection(story.vocabulary) else chosen)


def attempt_named(story: Story, text: str) -> Event | None:
    named = words(text)
    attempts = (each for each in story.events_of("attempt") if named.intersection(each.words))
    return max(attempts, key=lambda each: (not each.minor, len(named.intersection(each.words))), default=None)


def names_landed_code(story: Story, passage: str) -> bool:
    """Whether the `code` that a passage turns down is a name that the change brings in after all."""
    names = re.findall(r"`([\w.]+)", chosen_part(passage))
    added = "\n".join(event.text for event in story.events_of("change"))
    is_new = all(words(name).isdisjoint(story.context) for name in names)
    return bool(names) and is_new and all(re.search(rf"\b{re.escape(name)}\b", added) for name in names)


def names_absent_code(story: Story, passage: str) -> bool:
    """Whether a passage says that it brought in some `code` which the change does not have."""
    known = {*story.vocabulary, *story.context}
    return bool(known) and any(not words(name) <= known for name in cue(BROUGHT_IN).findall(passage))


def runs_behind(text: str, events: list[Event]) -> list[Event] | None:
    """A run for each test count in a text, or None if one of the counts is not that of any run."""
    found = []
    for sentence in sentences(text):
        counts = counts_in(sentence)
        fitting = [
            each
            for each in events
            if each.kind == "test" and each.run and all(_has_count(each.run, *count) for count in counts)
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

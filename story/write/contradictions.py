"""Whether what somebody said still stands, given what the code became. Writer and validator both ask."""

from __future__ import annotations

from overtrace.story.types import Event, Run, Story

from .cues import BROUGHT_IN, CHOICE, NEGATION, PROBLEM, REJECTION, REMOVAL, SETTING
from .english import chosen_part, counts_in, cue, has, head_words, is_rejection, main_clause, sentences, words


def abandoned_by(story: Story, said: Event, passage: str) -> Event | None:
    """The attempt that a passage argues for, if that attempt is not in the code."""
    named = _chosen_words(story, passage)
    surviving = len(named.intersection(story.vocabulary))
    for attempt in story.events_of("attempt"):
        if attempt.fate == "rival":
            continue
        if said.paths and set(said.paths) <= set(attempt.paths) - set(story.paths):
            return attempt
        is_its_edit = said.undone and said.time <= attempt.time and set(said.paths) <= set(attempt.paths)
        if is_its_edit and not attempt.minor and has(CHOICE, passage) and surviving < 2:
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


def turns_down(story: Story, said: Event, passage: str) -> bool:
    """Whether a passage is about an approach that was not taken, rather than about the one that was."""
    parts = sentences(passage)
    if said.rejected:
        return True
    if any(choice_after_rejection(part) for part in parts):
        return False
    if any(map(is_rejection, parts)):
        return True
    if any(has(CHOICE, part) for part in parts):
        return False
    # "The lock hangs" turns the lock down. "Lock it, because it hangs" does not.
    claim = main_clause(parts[0])
    attempt = attempt_named(story, claim)
    # "A lock is not enough, so retries share one key" goes on to what stayed.
    if attempt is None or attempt.minor or len(words(parts[0]).intersection(story.vocabulary)) > 1:
        return False
    # What is said of an attempt beside the edit that replaces it can only be its fault.
    is_beside = (
        said.kind == "statement" and bool(said.paths) and not said.undone and attempt.fate == "reverted"
    )
    return is_beside or has(REMOVAL, claim) or has(PROBLEM, claim)


def choice_after_rejection(sentence: str) -> int:
    """Where "I tried a lock but it hung, so I used a key" turns to what was done. 0 if it does not."""
    rejection = cue(REJECTION).search(sentence) if is_rejection(sentence) else None
    turns = cue(r"(?:[,;]|_[—-])_(?:so_|and_|but_|then_)?|_(?:so|and|but|then)_").finditer(sentence)
    for turn in turns if rejection else ():
        rest = sentence[turn.end() :]
        choice = cue(CHOICE).match(rest)
        if rejection and turn.start() >= rejection.end() and choice and not has(REJECTION, rest):
            return turn.start()
    return 0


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

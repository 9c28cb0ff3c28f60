"""Choose the words that say what a piece of work was for.

A request often does not: it agrees, points at something, or is one remark in a discussion. So requests
compete with the agent's own statements of the task, and the change itself is the judge.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Set
from itertools import dropwhile, islice, takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from overtrace.story.types import Event, Role, Story
from overtrace.worktree.secrets.scrubber import cut

from .contradictions import abandoned_by, names_absent_code
from .cues import NARRATION, TEST_REPORT
from .english import counts_in, flat, has, headings, is_prose_text, paragraphs, plan_title, sentences, words
from .passages import LIST_ITEM, LONGEST_PASSAGE, blocks

LONGEST_GOAL = 300
LONGEST_REQUEST = 400
MOST_OPENINGS = 3

# What a word counts for, by the best place in which the change has it.
_IN_SUBJECT, _IN_BODY, _IN_FILE_NAME, _IN_CODE = 1.0, 0.4, 0.4, 0.1
_BY_ROLE: dict[Role, float] = {"goal": 1.4, "correction": -0.8}
# Words that score less are not known to be about the change, and no goal is better than a wrong one.
_LEAST_SCORE = 4.0


class Goal(NamedTuple):
    event: Event
    text: str


def find_goal(story: Story) -> Goal | None:
    """What the agent reported, else a plan's title, else the words that fit the change best."""
    for note in (each for each in story.events_of("note") if each.role == "goal"):
        return Goal(note, flat(note.text))
    asked = next((each for each in story.events_of("request") if each.role == "goal"), None)
    if asked and (title := plan_title(asked.text)):
        return Goal(asked, title)
    # A list of things to do is one request, of which no item is the goal.
    if asked and re.match(r".{20,200}:\s*\n\s*(?:[-*]|1[.)]) ", asked.text):
        return Goal(asked, cut(flat(asked.text), LONGEST_PASSAGE).removesuffix(" …"))
    score, best = max(_scored(story), key=lambda each: each[0], default=(0.0, None))
    if score >= _LEAST_SCORE:
        return best
    # A user who names a symptom, or writes in another language, shares no word with the change.
    if asked and (parts := _requested(asked)) and (len(parts[0]) < 100 or is_prose_text(parts[0])):
        return Goal(asked, parts[0])
    return None


def _scored(story: Story) -> Iterator[tuple[float, Goal]]:
    """The weights were fitted to model-labelled passages of real conversations."""
    messages = [each.text.partition("\n") for each in story.events_of("commit")]
    subject = words(" ".join(re.sub(r"^\w+(?:\(.*?\))?!?: ", "", each[0]) for each in messages))
    body = words(" ".join(part for each in messages for part in paragraphs(each[2])[:3]))
    names = words(" ".join(PurePosixPath(path).stem for path in story.paths[:20]))
    weights = dict.fromkeys((*story.vocabulary, *story.context), _IN_CODE)
    for group, weight in ((names, _IN_FILE_NAME), (body, _IN_BODY), (subject, _IN_SUBJECT)):
        weights |= dict.fromkeys(group, weight)

    def fit(said: Set[str]) -> float:
        return sum(weights.get(word, 0) for word in said) / math.sqrt(len(said) + 6)

    requests = story.events_of("request")
    for event in story.events_of("request", "statement"):
        if event.undone or event.role in ("afterword", "answer"):
            continue
        is_request = event.kind == "request"
        for place, text in enumerate(_requested(event) if is_request else _restated(story, event)):
            said = _words(text)
            score = 3 * fit(said) + 2.5 * fit(_words(sentences(text)[0]))
            score += 3.8 * len(said & subject) / (len(subject) + 1)
            score -= 2.6 * (place > 0) + 2.1 * (len(said) < 4) + 1.6 * text.endswith("?")
            if is_request:
                score += 2.4 + 1.5 * (event is requests[0]) + _BY_ROLE.get(event.role, 0)
                score -= 4 * (not is_prose_text(text))
            else:  # in the first person, an agent speaks of its own work
                score += 0.4 * bool(event.role) + 1.4 * bool(re.match(r"I\b", text))
            yield score, Goal(event, text)


def _words(text: str) -> set[str]:
    """Of a path or an address, only the last part says what is meant."""
    return words(" ".join(each.rpartition("/")[2] if each.count("/") > 1 else each for each in text.split()))


def _requested(event: Event) -> list[str]:
    """Its paragraphs, without pasted output unless that is all there is."""
    if title := plan_title(event.text):
        return [title]
    parts = list(blocks(event.text)) or [each for each in paragraphs(event.text) if len(each) < LONGEST_GOAL]
    return [_opening(part, LONGEST_REQUEST) for part in parts[:MOST_OPENINGS]]


def _restated(story: Story, event: Event) -> list[str]:
    """The headings and paragraphs that a statement opens with. Lists and later paragraphs hold details."""
    found = []
    for paragraph in re.split(r"\n\s*\n", event.text):
        found += headings(paragraph)
        for block in islice(blocks(re.split(rf"(?m)^{LIST_ITEM}", paragraph)[0]), 1):
            said = dropwhile(lambda each: len(words(each)) < 3 or _is_aside(each), sentences(block))
            found.append(_opening(" ".join(takewhile(lambda each: not _is_aside(each), said)), LONGEST_GOAL))
    told = [each for each in found if len(words(each)) > 2 and len(each) <= LONGEST_GOAL][:MOST_OPENINGS]
    # An agent that reports its commit only repeats the message.
    subjects = [each.headline for each in story.events_of("commit") if len(each.headline.split()) > 3]
    told = [each for each in told if not any(subject in each for subject in subjects)]
    return [
        each for each in told if not names_absent_code(story, each) and not abandoned_by(story, event, each)
    ]


def _is_aside(sentence: str) -> bool:
    is_test_report = has(TEST_REPORT, sentence) or bool(counts_in(sentence))
    return sentence.endswith("?") or has(NARRATION, sentence) or is_test_report


def _opening(paragraph: str, longest: int) -> str:
    first, *rest = sentences(paragraph)
    text = cut(first, LONGEST_PASSAGE).removesuffix(" …")
    while rest and len(text) + len(rest[0]) < longest:
        text += f" {rest.pop(0)}"
    return text

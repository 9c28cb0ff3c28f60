"""Choose the passages of a conversation that are most likely to tell why. They are shown as "Said".

Where a passage stands decides whether it can be chosen: in a plan, an answered question, a proposal that was
taken up, a correction, the closing summary, or what was said on the way to an edit that stayed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from overtrace.story.types import Event, Role, Story

from .contradictions import abandoned_by, names_absent_code
from .cues import NARRATION, NEGATION, PROBLEM, REASON, TEST_REPORT
from .english import counts_in, flat, has, is_prose_text, plan_title, sentences, words

MOST_SAID = 5
LONGEST_PASSAGE = 600

_WEIGHTS: dict[Role, float] = {
    "answer": 9,
    "correction": 4,
    "proposal": 2,
    "summary": 2,
    "plan": 1,
    "edit": 1,
    "finding": 0.5,
}
# A plan's opening says why it exists.
_PLAN_OPENING = 8
# A passage that weighs less, or that was said in passing, is shown only in a story that has little else.
_CLEAR = 6.5
_MOST_WITH_FAINT = 3
# A shorter passage that only names a problem is an agent's remark to itself.
_LEAST_WORDS = 11
LIST_ITEM = r"[ \t]*(?:[-*•]|\d+[.)]) +"
_NOT_PROSE = re.compile(
    r"\s*(?:#+ |\||[-=─━*_`★]{3,}|`★|::|\*\*[^*]+\*\*:?\s*$|[\w-]+-(?i:by|id|to|checkpoint): )"
)


class Passage(NamedTuple):
    weight: float
    event: Event
    place: int
    text: str


def best_passages(story: Story, told: Sequence[str]) -> list[Passage]:
    """In the order in which they were said. `told` is what the story and its commit say already."""
    focus = words("\n".join([*told, *(path.rpartition("/")[2] for path in story.paths)]))
    topic = focus.union(story.vocabulary, story.context)
    found = [each for event in story.events for each in _offered(story, event, focus, topic)]
    found = [_last_word(each, found) for each in found if each.weight]
    chosen: list[Passage] = []
    for each in sorted(found, key=lambda each: (-each.weight, -each.event.time)):
        is_told = any(_is_repeat(each.text, text) for text in told)
        rivals = (other for other in chosen if other.event is not each.event or other.text == each.text)
        is_faint = each.weight < _CLEAR or each.event.role in ("edit", "finding")
        has_room = len(chosen) < (_MOST_WITH_FAINT if is_faint else MOST_SAID)
        # A proposal comes before the work, which often proves parts of it wrong.
        has_room &= each.event.role != "proposal" or [c.event.role for c in chosen].count("proposal") < 2
        if has_room and not is_told and not any(_is_same_subject(each.text, other.text) for other in rivals):
            chosen.append(each)
    return sorted(chosen, key=lambda each: (each.event.time, each.place))


def blocks(text: str) -> Iterator[str]:
    """The paragraphs and list items of some Markdown, each on one line. A list stays with its lead-in."""
    for paragraph in re.split(r"(?<!:)\n\s*\n|(?<=:)\n\s*\n(?![-*•] |\d+[.)] )", text):
        runs: list[list[str]] = [[]]
        for line in paragraph.split("\n"):
            if _NOT_PROSE.match(line):
                runs.append([])
            elif line.strip():
                runs[-1].append(line)
        for run in filter(None, runs):
            whole = "\n".join(run)
            has_lead_in = not re.match(LIST_ITEM, whole) and len(run[0].split()) > 5
            items = (
                [whole]
                if has_lead_in and len(whole) < LONGEST_PASSAGE
                else re.split(f"(?m)^{LIST_ITEM}", whole)
            )
            yield from filter(is_prose_text, map(flat, items))


def _offered(story: Story, event: Event, focus: Set[str], topic: Set[str]) -> Iterator[Passage]:
    """A passage of no weight is never chosen for itself, but it can overrule an earlier one."""
    is_plan = event.kind == "request" and event.role == "goal" and bool(plan_title(event.text))
    is_squashed = event.kind == "commit" and story.commit and not event.source.endswith(story.commit[:12])
    role: Role = "plan" if is_plan else "summary" if is_squashed else event.role
    if event.undone or event.kind == "note" or role not in (*_WEIGHTS, "afterword"):
        return
    if role == "answer":
        text = _fitting(sentences(flat(event.text)))
        yield from [Passage(_WEIGHTS[role], event, 0, text)] if text else []
        return
    body = event.text[event.text.index("#") :] if is_plan else event.text
    opening = (
        next(filter(None, map(list, map(blocks, re.split(r"(?m)^#+ .*", body)))), [])[:2] if is_plan else []
    )
    for place, block in enumerate(blocks(body)):
        for text in _trimmed(story, event, block):
            said = words(text)
            reason = 2 * has(REASON, text) + has(PROBLEM, text)
            fit = min(len(said & focus), 6) / 2 + min(len(said & topic), 4) / 4
            weight = _WEIGHTS.get(role, 0) + reason + fit - place / 20
            if block in opening:
                weight += _PLAN_OPENING
            elif role == "correction":
                weight *= place == 0 and bool(said & topic) and (reason > 0 or has(NEGATION, text))
            elif role == "finding" and len(said & focus) < max(4, len(said) / 3):
                weight = (
                    0  # an agent has many ideas on the way, so one counts only if the outcome bears it out
                )
            elif (
                role == "afterword"
                or reason < 1 + (role == "plan")
                or len(text.split()) < 7
                or (reason < 2 and len(said) < _LEAST_WORDS)
                or len(said & topic) < 2
                or (role != "edit" and len(said & focus) < min(2, len(focus) // 8))
            ):
                weight = 0
            is_stale = event.kind != "request" and abandoned_by(story, event, text) and not has(PROBLEM, text)
            yield Passage(0 if is_stale else weight, event, place, text)


def _trimmed(story: Story, event: Event, block: str) -> Iterator[str]:
    """The runs of whole sentences that are left without the agent's narration and its test reports."""
    run: list[str] = []
    for sentence in (*sentences(block), ""):
        is_noise = (
            not sentence
            or bool(counts_in(sentence))
            or (has(TEST_REPORT, sentence) and not has(REASON, sentence))
        )
        if event.kind != "request":
            is_noise |= (
                has(NARRATION, sentence) or sentence.endswith("?") or names_absent_code(story, sentence)
            )
        is_noise |= event.role == "finding" and has(r"^(?:now|i'(?:m|ll))\b", sentence)
        if is_noise or len(" ".join([*run, sentence])) > LONGEST_PASSAGE:
            # What a colon led up to is not here.
            yield from filter(
                None,
                [_fitting(run[:-1] if run and run[-1].endswith(":") and not has(REASON, run[-1]) else run)],
            )
            run = []
        run += [] if is_noise else [sentence]


def _fitting(parts: Sequence[str]) -> str:
    while len(" ".join(parts)) > LONGEST_PASSAGE:
        parts = parts[:-1]
    return " ".join(parts)


def _last_word(passage: Passage, others: Sequence[Passage]) -> Passage:
    """What is later denied of the same subject may take the first back, so it takes its place."""
    later = [
        each
        for each in others
        if each.event.time > passage.event.time
        and each.event.source == passage.event.source
        and each.event.role not in ("goal", "plan")
        and passage.event.role not in ("goal", "answer")
        and has(NEGATION, each.text)
        and not each.text.endswith("?")
        and len(each.text.split()) > 6
        and _is_same_subject(passage.text, each.text)
        and len(words(passage.text) & words(each.text)) >= len(words(passage.text)) / 3
    ]
    return later[-1]._replace(weight=max(passage.weight, later[-1].weight)) if later else passage


def _is_same_subject(one: str, other: str) -> bool:
    first, second = words(one), words(other)
    return len(first & second) >= max(2, min(len(first), len(second)) / 2)


def _is_repeat(passage: str, told: str) -> bool:
    passage, told = (flat(each).lower().rstrip(".") for each in (passage, told))
    return passage in told or (told in passage and len(told) > 0.7 * len(passage))

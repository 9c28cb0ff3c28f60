"""Choose the passages of a conversation that are most likely to tell why. They are shown as "Said".

A passage is weighed by where it stands, such as in a plan, a correction or the closing summary, and by how
much of it the change and the rest of the conversation bear out.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from overtrace.story.types import Event, Role, Story

from .contradictions import abandoned_by, names_absent_code
from .cues import NARRATION, NEGATION, PROBLEM, REASON, TEST_REPORT
from .english import counts_in, flat, has, is_prose_text, plan_title, sentences, words

MOST_SAID = 5
LONGEST_PASSAGE = 600

# Fitted to model-labelled passages of real conversations. A passage is shown if its weights add up to over 0.
_BY_ROLE: dict[Role, float] = {
    "summary": 0.3,
    "correction": 0,
    "goal": 0,
    "proposal": -0.2,
    "edit": -0.2,
    "plan": -0.4,
    "finding": -0.9,
    "": -1.7,
}
_BY_TRAIT = {
    "base": -1.05,
    "reason": 1.0,
    "problem": 1.0,
    "length": 0.55,
    "topic": 1.2,
    "echo": 0.4,
    "place": -0.3,
    "opening": 3.0,
    "talk": -0.6,
    "listing": -0.4,
    "intent": -0.6,
}
_ANSWER = 5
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
    topic = words("\n".join([*told, *(path.rpartition("/")[2] for path in story.paths)]))
    topic.update(story.vocabulary, story.context)
    outlines = {each.id: words(each.text) for each in story.events if each.role in ("goal", "summary")}
    found: list[Passage] = []
    for event in story.events:
        echoes = set().union(*(said for id, said in outlines.items() if id != event.id))
        found += _offered(story, event, topic, echoes)
    found = [_last_word(each, found) for each in found if each.weight]
    chosen: list[Passage] = []
    for each in sorted(found, key=lambda each: (-each.weight, -each.event.time)):
        is_told = any(_is_repeat(each.text, text) for text in told)
        rivals = (other for other in chosen if other.event is not each.event or other.text == each.text)
        fits = len(chosen) < MOST_SAID
        # A proposal comes before the work, which often proves parts of it wrong.
        fits &= each.event.role != "proposal" or [c.event.role for c in chosen].count("proposal") < 2
        if fits and not is_told and not any(_is_same_subject(each.text, other.text) for other in rivals):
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
            stays_whole = has_lead_in and len(whole) < LONGEST_PASSAGE
            items = [whole] if stays_whole else re.split(f"(?m)^{LIST_ITEM}", whole)
            yield from filter(is_prose_text, map(flat, items))


def _offered(story: Story, event: Event, topic: Set[str], echoes: Set[str]) -> Iterator[Passage]:
    """A passage of no weight is never chosen for itself, but it can overrule an earlier one."""
    is_plan = event.kind == "request" and event.role == "goal" and bool(plan_title(event.text))
    is_squashed = event.kind == "commit" and story.commit and not event.source.endswith(story.commit[:12])
    role: Role = "plan" if is_plan else "summary" if is_squashed else event.role
    if event.undone or not (is_squashed or event.kind in ("request", "statement")):
        return
    if role == "answer":
        text, chosen = _fitting(sentences(flat(event.text))), words(event.headline)
        # A slash command asks its own questions, which are mostly about how to proceed.
        asked = [each.text for each in story.events_of("request") if each.time <= event.time]
        is_routine = any(each.startswith("/") for each in asked) and 3 * len(chosen & topic) < len(chosen)
        yield from [Passage(_ANSWER, event, 0, text)] if text and not is_routine else []
        return
    body = event.text[event.text.index("#") :] if is_plan else event.text
    for place, block in enumerate(blocks(body)):
        for text in _trimmed(story, event, block):
            said = words(text)
            is_stale = event.kind != "request" and abandoned_by(story, event, text) and not has(PROBLEM, text)
            is_opening = is_plan and place < 2  # it says why the plan exists
            is_slight = len(text.split()) < 7 or len(said & topic) < 2 - is_opening
            if role not in _BY_ROLE or is_stale or is_slight:
                yield Passage(0, event, place, text)
                continue
            traits = {
                "base": 1,
                "reason": has(REASON, text),
                "problem": has(PROBLEM, text),
                "length": math.log(len(said)),
                "topic": len(said & topic) / len(said),
                # Of an agent's many ideas, those that mattered come back when the work is summed up.
                "echo": len(said & echoes) / len(said),
                # The more was said, the less any one passage is likely to matter.
                "talk": math.log(len(story.events_of("request", "statement", "commit"))),
                "place": min(place, 10) / 5,
                "opening": is_opening,
                # It starts with a file's name, as each item in a list of changes does.
                "listing": re.match(r"\W*\S+\.\w{2,4}\b", text) is not None,
                "intent": role not in ("edit", "proposal") and has(r"\bi(?:'m|'ll|_need)\b", text),
            }
            yield Passage(_weight(role, traits), event, place, text)


def _weight(role: Role, traits: Mapping[str, float]) -> float:
    return max(0, _BY_ROLE[role] + sum(_BY_TRAIT[name] * value for name, value in traits.items()))


def _trimmed(story: Story, event: Event, block: str) -> Iterator[str]:
    """The runs of whole sentences that are left without the agent's narration and its test reports."""
    run: list[str] = []
    for sentence in (*sentences(block), ""):
        is_noise = not sentence or _is_noise(story, event, sentence)
        if is_noise or len(" ".join([*run, sentence])) > LONGEST_PASSAGE:
            if run and run[-1].endswith(":") and not has(REASON, run[-1]):
                run.pop()  # what the colon led up to is not here
            if text := _fitting(run):
                yield text
            run = []
        run += [] if is_noise else [sentence]


def _is_noise(story: Story, event: Event, sentence: str) -> bool:
    if counts_in(sentence) or (has(TEST_REPORT, sentence) and not has(REASON, sentence)):
        return True
    if event.role == "finding" and has(r"^(?:now|i'(?:m|ll))\b", sentence):
        return True
    if event.kind == "request":
        return False
    return has(NARRATION, sentence) or sentence.endswith("?") or names_absent_code(story, sentence)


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

"""The default writer. It needs no model, because it only chooses: every claim is a quotation, or the first
line of something that was observed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from overtrace.story.types import SPOKEN, Claim, Event, Section, Story
from overtrace.worktree.secrets.scrubber import cut

from .contradictions import (
    abandoned_by,
    attempt_named,
    choice_after_rejection,
    names_absent_code,
    runs_behind,
    turns_down,
)
from .cues import ALTERNATIVE, CHOICE, FOLLOWS_ON, GO_AHEAD, PROBLEM, REASON, TEST_REPORT
from .english import (
    flat,
    gives_reason,
    has,
    is_guess,
    is_narration,
    is_rejection,
    paragraphs,
    sentences,
    words,
)

# A story is a few claims, not a log. Notes were written to be kept, so they have room of their own.
MOST_CLAIMS: dict[Section, int] = {"decisions": 5, "rejected": 4, "discarded": 4, "hypotheses": 2}
MOST_NOTES = 12
LONGEST_PASSAGE = 600
LONGEST_GOAL = 300
LONGEST_SUMMARY = 160

# A passage with no clear cue is quoted only in a story that has little else.
_FAINT = 0.5
_MOST_WITH_FAINT = 3
_WEIGHTS = {"note": 10, "commit": 2, "request": 1, "statement": 0}


class _Candidate(NamedTuple):
    weight: float
    time: float
    claim: Claim
    is_faint: bool = False


def write(story: Story) -> list[Claim]:
    goal = _goal(story)
    summary = _summary(story, goal)
    told = " ".join(claim.text for claim in (*summary, *goal))
    candidates = [
        candidate
        for event in story.events_of(*SPOKEN)
        for candidate in _candidates(story, event)
        if event.kind == "note" or candidate.claim.text not in told
    ]
    for attempt in story.events_of("attempt"):
        if not attempt.minor:
            section: Section = "rejected" if attempt.fate == "reverted" else "discarded"
            weight = 4 + attempt.text.count("\n") / 100
            candidates.append(_Candidate(weight, attempt.time, _observed(section, attempt)))
    chosen = [claim for section in MOST_CLAIMS for claim in _best(candidates, section)]
    return [*summary, *goal, *chosen, *_tests(story)]


def _summary(story: Story, goal: Sequence[Claim]) -> list[Claim]:
    """A commit's subject, else the request, else the files. None may speak of what did not land."""
    subjects = [(event, part) for event in story.events_of("commit") for part in paragraphs(event.text)[:1]]
    subjects = [each for each in subjects if not has(r"^(?:merge\b|wip\b|fixup!|squash!)", each[1])]
    subjects.sort(key=lambda each: -len(words(each[1]).intersection(story.vocabulary + story.context)))
    subjects += [
        (event, sentences(each.text)[0])
        for each in goal
        for event in story.events
        if event.id in each.evidence
    ]
    for event, subject in subjects:
        text = subject if len(subject) <= LONGEST_SUMMARY else sentences(subject)[0]
        runs = runs_behind(text, story.events)
        if len(text) <= LONGEST_SUMMARY and runs is not None and not abandoned_by(story, event, text):
            return [_stated("summary", text, event, *runs)]
    return [_observed("summary", event) for event in story.events_of("change") if "\n" not in event.text][:1]


def _goal(story: Story) -> list[Claim]:
    requests = [event for event in story.events_of("request") if paragraphs(event.text)]
    for event in sorted(requests, key=lambda event: has(GO_AHEAD, event.text))[:1]:
        first, *rest = sentences(paragraphs(event.text)[0])
        text = cut(first, LONGEST_PASSAGE).removesuffix(" …")
        while rest and len(text) + len(rest[0]) < LONGEST_GOAL:
            text += f" {rest.pop(0)}"
        return [_stated("goal", text, event)] if text else []
    return []


def _tests(story: Story) -> list[Claim]:
    """The last run, and the failure before it."""
    runs = story.events_of("test")
    failures = [
        each for each in runs[:-1] if each.run and not each.run.ok and each.headline != runs[-1].headline
    ]
    return [_observed("tests", event) for event in (*failures[-1:], *runs[-1:])]


def _candidates(story: Story, event: Event) -> Iterator[_Candidate]:
    parts = paragraphs(event.text) or ([flat(event.text)] if event.kind == "note" else [])
    for place, paragraph in enumerate(parts):
        for passage in _passages(story, event, sentences(paragraph)):
            weight = _weight(story, event, passage, is_subject=event.kind == "commit" and place == 0)
            for section, text, also in _sorted_out(story, event, passage) if weight else ():
                cited = [event, *also, *(runs_behind(text, story.events) or ())]
                claim = _stated(section, text, *cited)
                if section == "hypotheses":
                    claim = Claim(section, "inferred", text, claim.evidence, text)
                bonus = (weight != _FAINT) * _WEIGHTS[event.kind] - place / 100
                yield _Candidate(weight + bonus, event.time, claim, weight == _FAINT)


def _passages(story: Story, event: Event, parts: Sequence[str]) -> Iterator[str]:
    """Split a paragraph into runs of sentences that each deal with one approach."""
    runs: list[list[str]] = [[]]
    for sentence in parts:
        if _is_noise(story, event, sentence):
            runs.append([])
            continue
        run = runs[-1]
        has_anchor = any(has(CHOICE, each) or is_rejection(each) for each in run)
        is_anchor = is_rejection(sentence) or has(CHOICE, sentence)
        was_rejection = any(is_rejection(each) for each in run)
        moves_on = (
            has_anchor
            and is_anchor
            and (was_rejection or is_rejection(sentence) or not has(FOLLOWS_ON, sentence))
        )
        # "X, hence Y. The alternative is Z." gives the reason for one approach, and then names another.
        moves_on |= has(ALTERNATIVE, sentence) and any(has(REASON, each) for each in run)
        is_apart = bool(run) and is_guess(sentence) != is_guess(run[-1])
        is_full = len(" ".join([*run, sentence])) > LONGEST_PASSAGE
        if run and not event.rejected and (moves_on or is_apart or is_full):
            runs.append([])
        runs[-1].append(sentence)
    return (" ".join(run) for run in runs if run)


def _is_noise(story: Story, event: Event, sentence: str) -> bool:
    if runs_behind(sentence, story.events) is None:
        return True
    if event.kind == "statement" and names_absent_code(story, sentence):
        return True
    if has(TEST_REPORT, sentence) and not has(REASON, sentence) and not is_rejection(sentence):
        return True
    return event.kind in ("statement", "request") and is_narration(sentence)


def _weight(story: Story, event: Event, passage: str, is_subject: bool) -> float:
    """How surely a passage explains this change. 0 leaves it out."""
    if event.kind == "note":
        return 1 + has(REASON, passage)
    if len(passage) > LONGEST_PASSAGE and not has(REASON, passage):  # pasted output, most likely
        return 0
    parts = sentences(passage)
    is_choice = any(has(CHOICE, part) for part in parts)
    overlap = len(words(passage).intersection(story.vocabulary + story.context))
    is_turned_down = turns_down(story, event, passage)
    is_relevant = overlap or event.paths or is_turned_down or attempt_named(story, passage)
    # What the rest of an agent's message is about, this passage is probably about too.
    if not is_relevant and (event.kind == "commit" or words(event.text).isdisjoint(story.vocabulary)):
        return 0
    if has(REASON, passage) or is_turned_down or any(map(choice_after_rejection, parts)):
        weight = 3.0
    elif is_subject:
        return 0
    elif has(PROBLEM, passage) and (is_choice or event.paths):
        weight = 2
    elif gives_reason(passage) and (is_choice or event.kind == "commit"):
        weight = 1
    elif gives_reason(passage) or (len(passage.split()) > 7 and (is_choice or event.paths)):
        return _FAINT
    else:
        return 0
    return (weight + is_choice + min(overlap, 4) / 4) if is_relevant else _FAINT


def _sorted_out(story: Story, event: Event, passage: str) -> Iterator[tuple[Section, str, list[Event]]]:
    """Where a passage belongs, with the attempt that it speaks of."""
    if turns_down(story, event, passage):
        yield "rejected", passage, list(filter(None, [attempt_named(story, passage)]))
    elif is_guess(passage):
        yield "hypotheses", passage, []
    elif attempt := abandoned_by(story, event, passage):
        if event.kind == "note" and not attempt.minor:
            yield "discarded", passage, [attempt]
    elif names_absent_code(story, passage):
        yield "hypotheses", passage, []
    else:
        yield "decisions", passage, []
        first = sentences(passage)[0]
        if turn := choice_after_rejection(first):
            yield "rejected", first[:turn], list(filter(None, [attempt_named(story, first[:turn])]))


def _best(candidates: Sequence[_Candidate], section: Section) -> list[Claim]:
    """The weightiest that do not repeat each other, in the order in which they happened."""
    chosen: list[_Candidate] = []
    for each in sorted(
        (c for c in candidates if c.claim.section == section), key=lambda c: (-c.weight, -c.time)
    ):
        most = MOST_NOTES if each.weight > _WEIGHTS["note"] else MOST_CLAIMS[section]
        most = _MOST_WITH_FAINT if each.is_faint else most
        said = words(each.claim.text)
        is_repeated = any(
            other.claim.type == each.claim.type == "stated"
            and len(said & words(other.claim.text)) >= 0.8 * len(said) > 0
            for other in chosen
        )
        if len(chosen) < most and not is_repeated:
            chosen.append(each)
    return [each.claim for each in sorted(chosen, key=lambda each: (each.time, candidates.index(each)))]


def _stated(section: Section, text: str, *events: Event) -> Claim:
    return Claim(section, "stated", text, tuple(dict.fromkeys(event.id for event in events)), text)


def _observed(section: Section, event: Event) -> Claim:
    return Claim(section, "observed", event.headline, (event.id,))

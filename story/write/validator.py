"""The last word on every claim, whoever wrote it. It needs nothing but the story's own evidence.

A stated claim leaves here as somebody's exact words, and an observed one as the first line of what was seen.
A paraphrase can turn a meaning round with the very same words, so none is passed as a fact.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from overtrace.story.types import SPOKEN, Claim, Event, Story

from .contradictions import abandoned_by, choice_after_rejection, names_absent_code, runs_behind, turns_down
from .english import flat, is_guess, is_narration, paragraphs, sentences, words

_OBSERVED_IN = {"summary": "change", "tests": "test", "rejected": "attempt", "discarded": "attempt"}
_SINGLE = ("summary", "goal")


class _Dropped(Exception):
    pass


class _Demoted(Exception):
    pass


def validate(story: Story, claims: Iterable[Claim]) -> tuple[list[Claim], list[str]]:
    """The claims that hold, and a line for each that was dropped or demoted to a hypothesis."""
    events = {event.id: event for event in story.events}
    kept: list[Claim] = []
    corrections = []
    for claim in claims:
        try:
            claim = _checked(story, claim, events)
        except _Dropped as fault:
            # Its text is not repeated, since that is what was false.
            corrections.append(f"Dropped a claim in {claim.section}: {fault}.")
            continue
        except _Demoted as fault:
            corrections.append(f"Demoted a claim in {claim.section} to a hypothesis: {fault}.")
            claim = replace(claim, section="hypotheses", type="inferred")
        rivals = (each for each in kept if each.section == claim.section)
        if not any(claim.section in _SINGLE or each.text == claim.text for each in rivals):
            kept.append(claim)
    return kept, corrections


def problems(story: Story) -> list[str]:
    """What is wrong with a stored story. A sound one has nothing."""
    altered = [
        f"Event {event.id} has been altered." for event in story.events if event.id != event.content_id
    ]
    kept, corrections = validate(story, story.claims)
    reworded = ["A claim is not in the words of its evidence."] if kept != story.claims else []
    return altered + (corrections or reworded)


def _checked(story: Story, claim: Claim, events: dict[str, Event]) -> Claim:
    if not claim.text.strip():
        raise _Dropped("it is empty")
    if not claim.evidence:
        raise _Dropped("it cites nothing")
    if any(id not in events for id in claim.evidence):
        raise _Dropped("it cites evidence that does not exist")
    cited = [events[id] for id in claim.evidence]
    texts = [flat(event.text) for event in cited]
    is_verbatim = any(flat(claim.text) in text for text in texts)
    quoted = (
        []
        if is_verbatim
        else ["".join(each) for each in re.findall(r'"([^"]+)"|“([^”]+)”|`([^`]+)`', claim.text)]
    )
    if not all(any(flat(quote) in text for text in texts) for quote in (claim.quote, *quoted)):
        raise _Dropped("it quotes words that are not in its evidence")
    # A request may ask for "the 3 failing tests" to be fixed. That reports no run.
    if not (claim.section == "goal" and is_verbatim) and runs_behind(claim.text, cited) is None:
        raise _Dropped("its test count is not that of a run that it cites")
    if claim.section == "hypotheses":
        return replace(claim, type="inferred")
    if claim.type == "inferred":
        raise _Demoted("it is an inference")
    grounded = _observation(claim, cited) if claim.type == "observed" else _statement(story, claim, cited)
    if grounded.section != "goal" and runs_behind(grounded.text, cited) is None:
        raise _Dropped("the words that it rests on give a wrong test count")
    return grounded


def _observation(claim: Claim, cited: Sequence[Event]) -> Claim:
    fitting = [event for event in cited if event.kind == _OBSERVED_IN.get(claim.section) and not event.minor]
    for event in fitting:
        if claim.text == event.headline or words(claim.text) <= words(event.text):
            section = claim.section
            if event.kind == "attempt":
                section = "rejected" if event.fate == "reverted" else "discarded"
            return Claim(section, "observed", event.headline, claim.evidence)
    raise _Demoted("nothing that it cites shows this")


def _statement(story: Story, claim: Claim, cited: Sequence[Event]) -> Claim:
    for event in cited:
        passage = (
            _whole_sentences(flat(claim.quote or claim.text), event, claim) if event.kind in SPOKEN else None
        )
        if passage and words(claim.text) <= words(passage):
            if fault := _misfit(story, claim, event, passage):
                raise _Demoted(fault)
            return replace(claim, text=passage, quote=passage)
    raise _Demoted("nobody is quoted as saying this")


def _whole_sentences(quote: str, event: Event, claim: Claim) -> str | None:
    """Half a sentence can say the opposite of the whole: "use a lock", out of "do not use a lock"."""
    for paragraph in paragraphs(event.text) or [flat(event.text)]:
        found, at = [], 0
        places = [each.start() for each in re.finditer(re.escape(quote), paragraph)]
        # The same words can occur twice. Where they open a sentence is where they were meant.
        start = next(
            (p for p in places if p == 0 or paragraph[p - 2] in ".!?"), places[0] if places else None
        )
        for sentence in sentences(paragraph) if start is not None else ():
            if start is not None and at < start + len(quote) and start < at + len(sentence):
                found.append(sentence)
            at += len(sentence) + 1
        if found:
            passage = " ".join(found)
            is_clause = claim.section == "rejected" and quote == passage[: choice_after_rejection(found[0])]
            is_opening = claim.section == "goal" and len(quote) > 200 and passage.startswith(quote)
            return quote if is_clause or is_opening else passage
    return None


def _misfit(story: Story, claim: Claim, event: Event, passage: str) -> str | None:
    """Why somebody's true words do not belong in this section."""
    if claim.section == "goal":
        return None if event.kind == "request" else "a goal must be a request"
    if claim.section == "tests":
        return "test results come only from recorded runs"
    if claim.section == "discarded":
        return None if abandoned_by(story, event, passage) else "the approach was not discarded"
    is_turned_down = turns_down(story, event, passage)
    if claim.section == "rejected":
        return None if is_turned_down else "its evidence does not turn the approach down"
    if abandoned_by(story, event, passage):
        return "the approach is not in the code"
    if claim.section == "summary":
        return None
    if is_turned_down:
        return "its evidence turns the approach down"
    if is_guess(passage):
        return "its evidence is a guess"
    if event.kind != "note" and event.kind != "commit" and all(map(is_narration, sentences(passage))):
        return "its evidence decides nothing"
    return "it names code that the change does not have" if names_absent_code(story, passage) else None

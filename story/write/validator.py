"""The last word on every claim, whoever wrote it. It needs nothing but the story's own evidence.

A stated claim leaves here as somebody's exact words, and an observed one as the first line of what was seen.
A paraphrase can turn a meaning round with the very same words, so none is passed as a fact.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from overtrace.story.types import REPORT, RULES, SPOKEN, Claim, Event, Story

from .contradictions import abandoned_by, names_absent_code, names_landed_code, runs_behind
from .cues import GUESS, NARRATION
from .english import flat, has, headings, paragraphs, plan_title, sentences, words
from .extract import observed
from .passages import blocks

_OBSERVED_IN = {"summary": "change", "tests": "test", "rejected": "attempt", "discarded": "attempt"}
_REWORDED = "A claim is not in the words of its evidence."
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
    hashed = (event for event in story.events if not event.redacted)
    altered = [f"Event {event.id} has been altered." for event in hashed if event.id != event.content_id]
    if story.rules < RULES:  # sorted by rules that are gone, but each claim must still be a quotation
        texts = {event.id: flat(event.text) for event in story.events}
        texts |= {each.id: observed("tests", each).text for each in story.events_of("test")}
        facts = (claim for claim in story.claims if claim.type != "inferred")
        is_quoted = all(any(flat(c.text) in texts.get(id, "") for id in c.evidence) for c in facts)
        return altered + ([] if is_quoted else [_REWORDED])
    kept, corrections = validate(story, story.claims)
    reworded = [_REWORDED] if kept != story.claims else []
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
    if claim.type == "observed" and any(claim.text == observed(claim.section, each).text for each in cited):
        return _observation(story, claim, cited)
    is_verbatim = any(flat(claim.text) in text for text in texts)
    quoted = [] if is_verbatim else map("".join, re.findall(r'"([^"]+)"|“([^”]+)”|`([^`]+)`', claim.text))
    if not all(any(flat(quote) in text for text in texts) for quote in (claim.quote, *quoted)):
        raise _Dropped("it quotes words that are not in its evidence")
    # A request may ask for "the 3 failing tests" to be fixed. That reports no run, and nor does a note.
    is_exempt = is_verbatim and (claim.section == "goal" or cited[0].kind == "note")
    if not is_exempt and runs_behind(claim.text, cited) is None:
        raise _Dropped("its test count is not that of a run that it cites")
    if claim.section == "hypotheses":
        return replace(claim, type="inferred")
    if claim.type == "inferred":
        raise _Demoted("it is an inference")
    grounded = (_observation if claim.type == "observed" else _statement)(story, claim, cited)
    if not is_exempt and grounded.type == "stated" and runs_behind(grounded.text, cited) is None:
        raise _Dropped("the words that it rests on give a wrong test count")
    return grounded


def _observation(story: Story, claim: Claim, cited: Sequence[Event]) -> Claim:
    fitting = [event for event in cited if event.kind == _OBSERVED_IN.get(claim.section) and not event.minor]
    for event in fitting:
        if event.fate == "reverted" and story.rules < RULES:
            raise _Demoted("nothing proves that this was an approach")
        if event.kind == "test" and (story.changed_after_tests or event.time < story.last_code_edit):
            raise _Dropped("that run was not of the final code")
        if claim.text == observed(claim.section, event).text or words(claim.text) <= words(event.text):
            section = claim.section
            if event.kind == "attempt":
                section = "rejected" if event.fate == "reverted" else "discarded"
            return replace(observed(section, event), evidence=claim.evidence)
    raise _Demoted("nothing that it cites shows this")


def _statement(story: Story, claim: Claim, cited: Sequence[Event]) -> Claim:
    for event in (each for each in cited if each.kind in SPOKEN):
        passage = _whole_sentences(flat(claim.quote or claim.text), event, claim)
        if passage and words(claim.text) <= words(passage):
            if fault := _misfit(story, claim, event, passage):
                raise _Demoted(fault)
            return replace(claim, text=passage, quote=passage)
    raise _Demoted("nobody is quoted as saying this")


def _whole_sentences(quote: str, event: Event, claim: Claim) -> str | None:
    """Half a sentence can say the opposite of the whole: "use a lock", out of "do not use a lock"."""
    if quote in (flat(event.text), plan_title(event.text), *headings(event.text)):
        return quote
    for paragraph in (*blocks(event.text), *paragraphs(event.text), flat(event.text)):
        places = [each.start() for each in re.finditer(re.escape(quote), paragraph)]
        if not places:
            continue
        # The same words can occur twice. Where they open a sentence is where they were meant.
        start = next((p for p in places if p == 0 or paragraph[p - 2] in ".!?"), places[0])
        found, at = [], 0
        for sentence in sentences(paragraph):
            if at < start + len(quote) and start < at + len(sentence):
                found.append(sentence)
            at += len(sentence) + 1
        if found:
            passage = " ".join(found)
            is_opening = claim.section == "goal" and len(quote) > 200 and passage.startswith(quote)
            return quote if is_opening else passage
    return None


def _misfit(story: Story, claim: Claim, event: Event, passage: str) -> str | None:
    """Why somebody's true words do not belong in this section."""
    if claim.section == "goal":
        is_said = event.kind in ("request", "statement") or event.role == "goal"
        return None if is_said else "a goal must come from the conversation or the agent's report"
    if claim.section == "tests":
        return "test results come only from recorded runs"
    if claim.section == "said":
        return None
    if claim.section == "discarded":
        return None if abandoned_by(story, event, passage) else "the approach was not discarded"
    is_note = event.kind == "note"
    if is_note and claim.section != "summary" and event.rejected != (claim.section == "rejected"):
        return "the note's author says otherwise"
    # A note is believed. An agent's report comes after the fact, and a conversation says all sorts of things.
    is_believed = is_note and event.source != REPORT
    if claim.section == "rejected":
        return None if is_believed or not names_landed_code(story, passage) else "the change has that code"
    if abandoned_by(story, event, passage):
        return "the approach is not in the code"
    if claim.section == "summary" or is_believed:
        return None
    if not is_note and has(GUESS, passage):
        return "its evidence is a guess"
    if event.kind == "statement" and all(has(NARRATION, each) for each in sentences(passage)):
        return "its evidence decides nothing"
    return "it names code that the change does not have" if names_absent_code(story, passage) else None

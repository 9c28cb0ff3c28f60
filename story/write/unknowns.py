"""Say what the evidence does not tell, so that nobody fills the gap with a guess."""

from __future__ import annotations

import re

from overtrace.story.types import Story

from .contradictions import attempt_named
from .cues import PROBLEM, REASON
from .english import gives_reason, has

NO_REASON = "Why it was done this way is unknown: no reason was found in the evidence."
NO_TESTS = "No test run was recorded."
UNTESTED = "The code changed after the last recorded test run."


def unknowns(story: Story) -> list[str]:
    stated = [claim for claim in story.claims if claim.type == "stated"]
    explaining = [
        claim
        for claim in stated
        if (
            gives_reason(claim.text)
            if claim.section in ("decisions", "rejected")
            else has(REASON, claim.text)
        )
    ]
    found = (
        [] if any(claim.section in ("summary", "goal", "decisions") for claim in explaining) else [NO_REASON]
    )
    explained = [
        attempt_named(story, claim.text)
        for claim in explaining
        if claim.section == "rejected" or (claim.section == "decisions" and has(PROBLEM, claim.text))
    ]
    cited = {claim.evidence[0] for claim in explaining if has(PROBLEM, claim.text)}
    complaints = [event for event in story.events_of("statement") if event.id in cited]
    told = {claim.evidence[0] for claim in story.claims if claim.type == "observed"}
    for attempt in story.events_of("attempt"):
        code = re.search(r"`.*`", attempt.headline)
        # A complaint that leads straight to the edit which removes an attempt is about that attempt.
        is_led_to = any(
            set(each.paths) & set(attempt.paths) and each.time <= attempt.time for each in complaints
        )
        if code and attempt.id in told and attempt not in explained and not is_led_to:
            found.append(f"Why {code[0]} was dropped is unknown.")
    if not story.events_of("test"):
        found.append(NO_TESTS)
    elif story.changed_after_tests:
        found.append(UNTESTED)
    return found

"""Say what the evidence does not tell, so that nobody fills the gap with a guess."""

from __future__ import annotations

import re

from overtrace.story.types import Story

from .cues import REASON
from .english import has, paragraphs, words

NO_REASON = "Why it was done this way is unknown: no reason was found in the evidence."
ONLY_MESSAGE = "No reason was found beyond the commit's message."
# Any command may run tests without our knowing, so neither of these says that none ran.
NO_TESTS = "Whether this code was tested is unknown."
UNTESTED = "Whether the final code was tested is unknown: it changed after the last run that could be read."


def unknowns(story: Story) -> list[str]:
    stated = [claim for claim in story.claims if claim.type == "stated"]
    found = []
    headings = " ".join(claim.text for claim in stated if claim.section in ("summary", "goal"))
    if not has(REASON, headings) and not any(claim.section in ("decisions", "said") for claim in stated):
        has_body = any(len(paragraphs(event.text)) > 1 for event in story.events_of("commit"))
        found.append(ONLY_MESSAGE if has_body else NO_REASON)
    told = {claim.evidence[0] for claim in story.claims if claim.type == "observed"}
    explained = words(" ".join(claim.text for claim in stated if claim.section in ("rejected", "said")))
    for attempt in story.events_of("attempt"):
        code = re.search(r"`.*`", attempt.headline)
        if code and attempt.id in told and not attempt.run and explained.isdisjoint(attempt.words):
            found.append(f"Why {code[0]} was dropped is unknown.")
    if not story.events_of("test"):
        found.append(NO_TESTS)
    elif story.changed_after_tests:
        found.append(UNTESTED)
    return found

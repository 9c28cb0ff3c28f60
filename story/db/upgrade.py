"""Read a story that the first rules wrote. Sync can bring one at any time, so the stored body stays as it is.

Those rules guessed from phrases whether something was decided or rejected, and took any line that an edit
removed for a dropped approach. Only what a note's author said of it is kept as a fact.
"""

from __future__ import annotations

from typing import Any


def upgraded(story: dict[str, Any]) -> dict[str, Any]:
    if "rules" in story:
        return story
    events = {event["id"]: event for event in story.get("events", ())}

    def placed(claim: dict[str, Any]) -> dict[str, Any]:
        source = events.get(next(iter(claim["evidence"]), ""), {})
        if claim["section"] not in ("decisions", "rejected"):
            return claim
        if source.get("kind") == "note":
            return {**claim, "section": "rejected" if source.get("rejected") else "decisions"}
        if claim["section"] == "decisions":
            return {**claim, "section": "said"}
        return {**claim, "section": "hypotheses", "type": "inferred"}

    unknowns = [each for each in story.get("unknowns", ()) if not each.endswith("was dropped is unknown.")]
    return {**story, "claims": list(map(placed, story.get("claims", ()))), "unknowns": unknowns, "rules": 1}

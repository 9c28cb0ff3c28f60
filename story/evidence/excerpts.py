"""Choose which findings a story keeps, and scrub them into events."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Set

from overtrace.store.wording import printable
from overtrace.story.types import MOST_EVENT_PATHS, Event, new_event
from overtrace.story.write.english import plan_title, words
from overtrace.worktree.secrets.scrubber import LONGEST_EXCERPT, Scrubber, cut

from .work import Finding

MOST_EVENTS = {"request": 10, "statement": 40, "commit": 20, "test": 12}
# Where there is not room for all, the later roles are left out.
_ROLES = ("goal", "answer", "correction", "plan", "proposal", "summary", "edit", "finding", "afterword", "")
_MOST_PIECES = 3


def as_events(scrubber: Scrubber, findings: Iterable[Finding], topic: Set[str] = frozenset()) -> list[Event]:
    """`topic` holds the words of the change. Talk that has no role is kept only if it shares some."""
    given = [each for each in findings if each.text.strip()]
    earlier = words(" ".join(each.text for each in given if each.role not in ("", "finding", "afterword")))
    pieces = []
    for finding in given:
        if finding.kind in ("commit", "test"):
            pieces.append(finding)
        elif finding.role == "afterword":
            pieces += [each for each in _pieces(scrubber, finding) if len(words(each.text) & earlier) > 1]
        elif (
            finding.role not in ("", "finding")
            or finding.kind == "request"
            or len(words(finding.text) & topic) > 1
        ):
            pieces += _pieces(scrubber, finding)
    pieces.sort(key=lambda each: (_ROLES.index(each.role), -each.time))
    kept = [
        each for kind, most in MOST_EVENTS.items() for each in [p for p in pieces if p.kind == kind][:most]
    ]
    return [_as_event(scrubber, each) for each in kept]


def _pieces(scrubber: Scrubber, said: Finding) -> Iterator[Finding]:
    """A long message in parts that each fit an event, without its blocks of code."""
    # Scrubbed whole, since a private key spans paragraphs. Where the reader cut it, a secret may be halved.
    text = scrubber.clean(said.text)
    text = cut(text, max(2, len(text) - LONGEST_EXCERPT // 4)) if said.text.endswith(" …") else text
    text = re.sub(r"(?s)```.*?(?:```|\Z)", "\n\n", text)
    text = re.sub(r"\[([^][]+)\]\(/[^)]*\)", r"\1", text)  # links to files on the agent's machine
    parts = [""]
    for block in filter(str.strip, re.split(r"\n\s*\n", text)):
        if parts[-1] and len(parts[-1]) + len(block) + 2 > LONGEST_EXCERPT:
            parts.append("")
        parts[-1] += f"\n\n{block}" if parts[-1] else block
    is_plan = said.kind == "request" and plan_title(text)
    for place, part in enumerate(filter(None, parts[:_MOST_PIECES])):
        role = "plan" if is_plan and (place or said.role != "goal") else said.role
        # A millisecond apart, so that they stay in order.
        yield said._replace(text=part, time=said.time + place / 1000, role=role)


def _as_event(scrubber: Scrubber, found: Finding) -> Event:
    led_to = tuple(map(printable, found.led_to)) if len(found.led_to) <= MOST_EVENT_PATHS else ()
    return new_event(scrubber, *found[:5], run=found.run, undone=found.undone, led_to=led_to, role=found.role)

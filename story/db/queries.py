"""Stories as plain data: what the commands, the MCP tools and the viewer show.

`story blame` and the hook before an edit come through here, so it loads nothing that writes stories.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NotRequired, TypedDict, cast

from overtrace.store.content.times import timestamp
from overtrace.store.errors import NotFound, Usage
from overtrace.store.wording import printable

from .database import Body, StoryDatabase

MOST_SEARCH_WORDS = 100
_SHORTEST_PREFIX = 4


class ClaimData(TypedDict):
    text: str
    # "observed", "stated" or "inferred".
    type: str
    # Ids of the story's events.
    evidence: list[str]
    quote: str


class EventData(TypedDict):
    id: str
    kind: str
    time: str
    source: str
    text: str
    paths: list[str]
    # For a test run: `ok`, `passed`, `failed` and `skipped`.
    run: dict[str, Any] | None


class CallData(TypedDict):
    story: str
    time: str
    purpose: str
    endpoint: str
    model: str
    events: list[str]
    files: list[str]
    bytes: int
    outcome: str


class LinkData(TypedDict):
    id: str
    newer: str
    older: str
    state: str
    reason: str


class StoryData(TypedDict):
    id: str
    # "draft", "landed" or "discarded".
    state: str
    time: str
    trace: str | None
    commit: str | None
    paths: list[str]
    summary: str
    summary_evidence: list[str]
    goal: ClaimData | None
    decisions: list[ClaimData]
    rejected: list[ClaimData]
    discarded: list[ClaimData]
    # Passages of the conversation that may tell why. Nobody has called them decisions.
    said: list[ClaimData]
    tests: list[ClaimData]
    unknowns: list[str]
    # False once a landed story supersedes it.
    current: bool
    supersedes: list[str]
    superseded_by: list[str]
    writer: str
    fallback: str | None
    # A brief leaves these out.
    hypotheses: NotRequired[list[ClaimData]]
    events: NotRequired[list[EventData]]
    commits: NotRequired[list[str]]
    corrections: NotRequired[list[str]]
    skipped_records: NotRequired[int]
    egress: NotRequired[list[CallData]]
    # From blame: the ranges of lines that the story covers. It has none if it only supersedes one that does.
    lines: NotRequired[list[list[int]]]


def find(database: StoryDatabase, name: str) -> str:
    """The id of the story that this id, or the id of its commit, starts with."""
    prefix = name.lower()
    ids: list[str] = []
    if re.fullmatch(rf"[0-9a-f]{{{_SHORTEST_PREFIX},64}}", prefix):
        ids = [id for (id,) in database.db.rows("SELECT id FROM stories WHERE id GLOB ?", f"{prefix}*")]
        ids = ids or bound_to(database, prefix)
    if not ids:
        raise NotFound(f"no story matches {name}", "`overtrace story list` shows them")
    if len(ids) > 1:
        raise Usage(f"{name} names several stories", f"use one of: {', '.join(ids[:20])}", candidates=ids)
    return ids[0]


def bound_to(database: StoryDatabase, commit: str) -> list[str]:
    return _known(database, (binding["story"] for binding in database.starting_with("binding", commit)))


def show(database: StoryDatabase, id: str, brief: bool = False) -> StoryData:
    story = database.get("story", id)
    if story is None:
        raise NotFound(f"no story matches {id}", "`overtrace story list` shows them")

    def section(name: str) -> list[ClaimData]:
        return [_claim(each) for each in story["claims"] if each["section"] == name]

    summary, newer = section("summary"), _newer(database, id)
    data = StoryData(
        id=id,
        state=story["state"],
        time=_date(story["time"]),
        trace=story["trace"],
        commit=story["commit"],
        paths=story["paths"],
        summary=summary[0]["text"] if summary else "",
        summary_evidence=summary[0]["evidence"] if summary else [],
        goal=next(iter(section("goal")), None),
        decisions=section("decisions"),
        rejected=section("rejected"),
        discarded=section("discarded"),
        said=section("said"),
        tests=section("tests"),
        unknowns=story["unknowns"],
        current=not newer,
        supersedes=_older(database, id),
        superseded_by=newer,
        writer=story["writer"],
        fallback=story["fallback"],
    )
    if not brief:
        data["hypotheses"] = section("hypotheses")
        data["events"] = list(map(_event, story["events"]))
        data["commits"] = [binding["commit"] for binding in database.owned_by("binding", id)]
        data["corrections"] = story["corrections"]
        data["skipped_records"] = story["skipped_records"]
        data["egress"] = egress(database, id)
    return data


def recent(database: StoryDatabase, limit: int = -1, offset: int = 0) -> list[str]:
    """Ids, newest first."""
    rows = database.db.rows(
        "SELECT id FROM stories ORDER BY time DESC, n DESC LIMIT ? OFFSET ?", limit, offset
    )
    return [id for (id,) in rows]


def search(database: StoryDatabase, query: str, limit: int = 20) -> list[str]:
    """The ids of the stories that have every word, best first. Quotes and operators mean nothing."""
    terms = re.findall(r"[^\W_]+", printable(query))[:MOST_SEARCH_WORDS]
    if not terms:
        return []
    select = "SELECT id FROM story_text JOIN stories ON n = story_text.rowid WHERE"
    rows = database.db.rows(
        f"{select} story_text MATCH ? ORDER BY bm25(story_text, 6, 4, 1), time DESC LIMIT ?",
        *(" ".join(f'"{term}"' for term in terms), limit),
    )
    if not rows and not query.isascii():  # the index cannot split a script that has no spaces
        has_each = " AND ".join(["instr(claims || evidence, ?)"] * len(terms))
        rows = database.db.rows(f"{select} {has_each} ORDER BY time DESC LIMIT ?", *terms, limit)
    return [id for (id,) in rows]


def touching(database: StoryDatabase, paths: Sequence[str]) -> list[str]:
    """The ids of the stories that changed one of these files or folders, newest first."""
    if "" in paths:
        return recent(database)
    rows = database.db.rows(
        """SELECT DISTINCT stories.id, time FROM json_each(?) wanted, story_paths paths, stories
        WHERE (paths.path = value OR paths.path > value || '/' AND paths.path < value || '0') AND n = story
        ORDER BY time DESC, n DESC""",
        json.dumps(list(map(printable, paths))),
    )
    return [id for id, _ in rows]


def successors(database: StoryDatabase, ids: Iterable[str]) -> list[str]:
    """These stories, then whichever supersede them, however indirectly."""
    found = list(ids)
    for id in found:
        found += [newer for newer in _newer(database, id) if newer not in found]
    return found


def chain(database: StoryDatabase, id: str) -> list[str]:
    """What a story supersedes, the story, and what supersedes it, from old to new."""
    earlier = [id]
    for each in earlier:
        earlier += [older for older in _older(database, each) if older not in earlier]
    return list(dict.fromkeys([*reversed(earlier), *successors(database, [id])]))


def links(database: StoryDatabase) -> list[LinkData]:
    return cast(list[LinkData], database.where("link", "1 ORDER BY seq"))


def egress(database: StoryDatabase, id: str | None = None) -> list[CallData]:
    """The manifest of one story or of all, oldest call first."""
    calls = database.owned_by("call", id) if id else database.where("call")
    return [
        CallData(
            story=call["story"],
            time=_date(call["time"]),
            purpose=call["purpose"],
            endpoint=call["endpoint"],
            model=call["model"],
            events=call["events"],
            files=call["files"],
            bytes=call["bytes"],
            outcome=call["outcome"] or "no outcome was recorded",
        )
        for call in sorted(calls, key=lambda call: call["time"])
    ]


def _newer(database: StoryDatabase, id: str) -> list[str]:
    found = database.starting_with("link", f"{id} ")
    return _known(database, (link["newer"] for link in found if link["state"] == "accepted"))


def _older(database: StoryDatabase, id: str) -> list[str]:
    found = database.owned_by("link", id)
    return _known(database, (link["older"] for link in found if link["state"] == "accepted"))


def _known(database: StoryDatabase, ids: Iterable[str]) -> list[str]:
    """Sync can bring a link or a binding before its story."""
    return [id for id in dict.fromkeys(ids) if database.db.row("SELECT 1 FROM stories WHERE id = ?", id)]


def _claim(claim: Body) -> ClaimData:
    return ClaimData(text=claim["text"], type=claim["type"], evidence=claim["evidence"], quote=claim["quote"])


def _event(event: Body) -> EventData:
    return EventData(
        id=event["id"],
        kind=event["kind"],
        time=_date(event["time"]),
        source=event["source"],
        text=event["text"],
        paths=event.get("paths", []),
        run=event.get("run"),
    )


def _date(seconds: float) -> str:
    return timestamp(int(seconds * 1000) * 10**6)

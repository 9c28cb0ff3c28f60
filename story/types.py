"""What a story is made of. A story carries its own evidence, so it outlives traces and transcripts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from blake3 import blake3
from msgspec import Meta, Struct
from msgspec.structs import replace

from overtrace.store.wording import printable
from overtrace.worktree.secrets.scrubber import Scrubber

Id = Annotated[str, Meta(pattern=r"\A[0-9a-f]{12}\Z")]
CommitId = Annotated[str, Meta(pattern=r"\A(?:[0-9a-f]{40}|[0-9a-f]{64})\Z")]
# Seconds since 1970, up to the year 5000, so that every stored time can be shown as a date.
Time = Annotated[float, Meta(ge=0, le=1e11)]
Mark = Annotated[int, Meta(ge=0, lt=1 << 48)]

EventKind = Literal["note", "request", "statement", "commit", "test", "change", "attempt"]
ClaimType = Literal["observed", "stated", "inferred"]
Section = Literal["summary", "goal", "decisions", "rejected", "discarded", "said", "tests", "hypotheses"]
# Where in a conversation something was said. An `edit` came just before an edit, a `proposal` just before
# the request to make it, a `finding` elsewhere in a turn that did the work, and an
# `afterword` in a later turn without edits.
Role = Literal[
    "", "goal", "plan", "answer", "proposal", "edit", "finding", "summary", "correction", "afterword"
]
LinkState = Literal["proposed", "accepted", "rejected"]

# Somebody's words. The other kinds are what overtrace saw happen.
SPOKEN: tuple[EventKind, ...] = ("note", "request", "statement", "commit")
# The kinds that quote code.
CODE: tuple[EventKind, ...] = ("change", "attempt")

RULES = 2
MOST_EVENT_PATHS = 20
# The `source` of the notes that an agent gives when it is asked about its work.
REPORT = "report"


def short_id(*parts: object) -> str:
    return blake3(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:12]


class Run(Struct, frozen=True):
    """The outcome of a test run. A count is None when the run did not report it."""

    ok: bool
    passed: int | None = None
    failed: int | None = None
    skipped: int | None = None


class Event(Struct, frozen=True, omit_defaults=True):
    """One scrubbed and capped piece of evidence. The first line of an observed one sums it up."""

    id: Id
    kind: EventKind
    time: Time
    source: str
    text: str
    # The files that it is known to be about.
    paths: tuple[str, ...] = ()
    # For an attempt: the failing run that it got.
    run: Run | None = None
    # A note about an approach that was turned down.
    rejected: bool = False
    supersedes: Id | None = None
    # A statement that led to an edit of which little or nothing is left.
    undone: bool = False
    # A request or a statement: the files that its turn edited, if they are known and few.
    led_to: tuple[str, ...] = ()
    # An attempt: how it went, and the words that only it used. Its `time` is when it went.
    fate: Literal["", "reverted", "discarded", "rival", "review"] = ""
    words: tuple[str, ...] = ()
    # Too slight to tell of, such as a changed number. It still shows that what was said of it is stale.
    minor: bool = False
    role: Role = ""
    # `redact` took a secret out of it afterwards. Claims cite its id, which is no longer its hash.
    redacted: bool = False

    @property
    def headline(self) -> str:
        return self.text.partition("\n")[0]

    @property
    def content_id(self) -> str:
        return short_id(replace(self, id="", time=float(self.time)))


def new_event(
    scrubber: Scrubber,
    kind: EventKind,
    time: float,
    source: str,
    text: str,
    paths: Iterable[str] = (),
    **more: object,
) -> Event:
    """The only way to make evidence, so that none is unscrubbed."""
    named = tuple(map(printable, paths))[:MOST_EVENT_PATHS]
    when = min(max(float(time), 0.0), 1e11)
    event = replace(Event("", kind, when, scrubber.clean(source), scrubber.excerpt(text), named), **more)
    return replace(event, id=event.content_id)


class Claim(Struct, frozen=True):
    section: Section
    type: ClaimType
    text: str
    evidence: tuple[str, ...]
    quote: str = ""


class Story(Struct):
    id: Id
    state: Literal["draft", "landed", "discarded"]
    time: Time
    # The trace's name for people, and what identifies the unit of work: `trace:UID`, `branch:NAME` or "".
    trace: str | None = None
    origin: str = ""
    # The stretch of time that was read. What comes later belongs to the next story of the same origin.
    since: Time = 0.0
    until: Time = 0.0
    commit: CommitId | None = None
    paths: list[str] = []
    # Fingerprints of the changed lines: see land/fingerprints.py.
    marks: list[Mark] = []
    # The words of the added code, and the other words of the change: in paths, comments and removed lines.
    vocabulary: list[str] = []
    context: list[str] = []
    events: list[Event] = []
    claims: list[Claim] = []
    unknowns: list[str] = []
    # Test runs from before this time did not see the final code. If `changed_after_tests`, none did.
    last_code_edit: Time = 0.0
    changed_after_tests: bool = False
    writer: str = "default"
    # Why the configured model did not write this story.
    fallback: str | None = None
    # What validation dropped or demoted, and why.
    corrections: list[str] = []
    skipped_records: int = 0
    # Which rules chose the evidence. A record without this field is brought up to date by db/upgrade.py.
    rules: int = RULES

    def events_of(self, *kinds: EventKind) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]

    def add_events(self, events: Iterable[Event]) -> None:
        merged = {event.id: event for event in (*self.events, *events)}
        self.events = sorted(merged.values(), key=lambda event: (event.time, event.id))


class Note(Struct):
    """A note, and what is known of the work that it is about until a story takes it."""

    event: Event
    origin: str
    # For a note made outside any trace: the commit that was checked out, and the uncommitted files.
    head: CommitId | None = None
    nearby: list[str] = []
    story: Id | None = None
    # It is about work that was already committed, up to `head`, and never about the next commit.
    is_retrospective: bool = False


class Link(Struct, frozen=True):
    """The newer story supersedes the older one, once the link is accepted."""

    id: Id
    newer: Id
    older: Id
    state: LinkState
    reason: str


class Binding(Struct, frozen=True):
    """A commit that holds a story's code."""

    commit: CommitId
    story: Id


class Call(Struct, frozen=True):
    """One line of the egress manifest. The outcome is "" until the call has ended."""

    id: Id
    story: Id
    time: Time
    purpose: str
    endpoint: str
    model: str
    events: tuple[str, ...]
    files: tuple[str, ...]
    bytes: int
    outcome: str = ""


class Redaction(Struct, frozen=True):
    """Code that was quoted from this file or folder, up to this time, is to be forgotten."""

    path: str
    time: Time

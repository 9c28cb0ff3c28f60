"""The default writer. It needs no model, because it only chooses: every claim is a quotation, or the first
line of something that was observed. Only a note makes a decision."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from overtrace.story.types import RULES, Claim, Event, Run, Section, Story
from overtrace.worktree.secrets.scrubber import cut

from .contradictions import abandoned_by, attempt_named, runs_behind
from .english import flat, has, paragraphs, sentences, words
from .goal import find_goal
from .passages import best_passages

MOST_ATTEMPTS = 3
MOST_RUNS = 3
LONGEST_SUMMARY = 160


def write(story: Story) -> list[Claim]:
    # Evidence of the first rules has no roles, so what was quoted from it stays.
    quoted = [claim for claim in story.claims if story.rules < RULES and claim.section in ("goal", "said")]
    goal = [claim for claim in quoted if claim.section == "goal"]
    if (found := find_goal(story)) and (not goal or found.event.kind == "note"):
        goal = [_stated("goal", found.text, found.event)]
    summary = _summary(story, goal)
    noted = list(_notes(story))
    attempts = [each for each in story.events_of("attempt") if not each.minor][-MOST_ATTEMPTS:]
    dropped = [observed("rejected" if each.fate == "reverted" else "discarded", each) for each in attempts]
    messages = [
        each.text for each in story.events_of("commit") if each.source.endswith((story.commit or "")[:12])
    ]
    passages = best_passages(story, [*messages, *(claim.text for claim in (*summary, *goal, *noted))])
    said = [_stated("said", each.text, each.event) for each in passages]
    said += [claim for claim in quoted if claim.section == "said"]
    tests = [observed("tests", each) for each in final_runs(story)]
    return [*summary, *goal, *noted, *dropped, *said, *tests]


def observed(section: Section, event: Event) -> Claim:
    """A test run names its command, since it may have been of only some of the tests."""
    command = flat(event.text.partition("\n")[2]) if event.kind == "test" else ""
    shown = " (`" + cut(command, 80).replace("`", "'") + "`)" if command else ""
    return Claim(section, "observed", event.headline + shown, (event.id,))


def final_runs(story: Story) -> list[Event]:
    """The runs that saw the final code: the last of each command, and of those the failures first."""
    runs = [] if story.changed_after_tests else story.events_of("test")
    last: dict[str, Event] = {}
    for run in (each for each in runs if each.time >= story.last_code_edit):
        # What is piped, redirected or set in the environment does not change which tests run.
        command = re.sub(r"\b(?:env|[A-Z_]+=\S*) +| *(?:\d?>|\|).*", "", flat(run.text.partition("\n")[2]))
        earlier = last[command].run if command in last else None
        if run.run or not (earlier and earlier.ok):  # a failure does not outlast a run that cannot be read
            last.pop(command, None)
            last[command] = run
    found = list(last.values())
    # If a command could not start, a later run tells more.
    found = [
        each
        for place, each in enumerate(found)
        if _has_started(each.run) or not any(later.run for later in found[place + 1 :])
    ]
    telling = sorted(found, key=lambda each: (not each.run or not each.run.ok, each.time))[-MOST_RUNS:]
    return [each for each in found if each in telling]


def _has_started(run: Run | None) -> bool:
    """A command that failed with no failing test could not start."""
    return run is not None and bool(run.ok or run.failed or (run.passed is None and run.failed == 0))


def _notes(story: Story) -> Iterator[Claim]:
    """Each note whole, as what its author says it is, unless the code that it speaks for has gone."""
    for note in (each for each in story.events_of("note") if each.role != "goal"):
        text = flat(note.text)
        if note.rejected:
            yield _stated("rejected", text, note, *filter(None, [attempt_named(story, text)]))
        elif not (attempt := abandoned_by(story, note, text)):
            yield _stated("decisions", text, note)
        elif not attempt.minor:
            yield _stated("discarded", text, note, attempt)


def _summary(story: Story, goal: Sequence[Claim]) -> list[Claim]:
    """A commit's subject, else the goal, else the files. None may speak of what did not land."""
    subjects = [(event, part) for event in story.events_of("commit") for part in paragraphs(event.text)[:1]]
    subjects = [each for each in subjects if not has(r"^(?:merge\b|wip\b|fixup!|squash!)", each[1])]
    subjects.sort(key=lambda each: -len(words(each[1]).intersection(story.vocabulary + story.context)))
    for claim in goal:
        subjects += [(each, sentences(claim.text)[0]) for each in story.events if each.id in claim.evidence]
    for event, subject in subjects:
        text = subject if len(subject) <= LONGEST_SUMMARY else sentences(subject)[0]
        runs = runs_behind(text, story.events)
        if len(text) <= LONGEST_SUMMARY and runs is not None and not abandoned_by(story, event, text):
            return [_stated("summary", text, event, *runs)]
    return [observed("summary", event) for event in story.events_of("change") if "\n" not in event.text][:1]


def _stated(section: Section, text: str, *events: Event) -> Claim:
    return Claim(section, "stated", text, tuple(dict.fromkeys(event.id for event in events)), text)

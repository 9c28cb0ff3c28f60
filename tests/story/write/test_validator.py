import pytest
from hypothesis import given
from hypothesis import strategies as st

from overtrace import api
from overtrace.store.errors import Damaged
from overtrace.story.db import records
from overtrace.story.types import Claim, Run, Story, new_event
from overtrace.story.write.english import counts_in, flat
from overtrace.story.write.extract import write
from overtrace.story.write.validator import problems, validate
from overtrace.worktree.secrets.scrubber import Scrubber
from support.stories import KEY_NOTE, land_payments

SAID = {
    "note": KEY_NOTE,
    "statement": "We must not cache the token. Perhaps the proxy is slow. All 14 tests pass. "
    "I tried a queue.",
    "request": "Fix the double charge.",
}


def story_with(**said):
    events = [new_event(Scrubber(), kind, 1, "", text) for kind, text in said.items()]
    events.append(
        new_event(Scrubber(), "test", 2, "", "The tests passed: 12 passed", run=Run(True, 12, 0, 0))
    )
    events.append(
        new_event(Scrubber(), "attempt", 2, "", "Tried: `Lock()`\nLock()", fate="reverted", words=("lock",))
    )
    return Story("0" * 12, "draft", 0, events=events, vocabulary=["idempotenc", "key"])


STORY = story_with(**SAID)
IDS = {event.kind: event.id for event in STORY.events}


def checked(section, type, text, cites, quote=""):
    kept, _ = validate(
        STORY, [Claim(section, type, text, tuple(IDS.get(c, c) for c in cites.split()), quote)]
    )
    return [(claim.section, claim.text) for claim in kept]


@pytest.mark.parametrize(
    "claim",
    [
        ("decisions", "stated", KEY_NOTE, ""),
        ("decisions", "stated", KEY_NOTE, "note ffffffffffff"),
        ("decisions", "stated", KEY_NOTE, "note", "because it is the law"),
        ("hypotheses", "inferred", 'They said "it is the law".', "note"),
        ("decisions", "stated", "Share one `RedisKey`", "note"),
        ("tests", "observed", "The tests passed: 13 passed", "test"),
        ("tests", "observed", "12 tests failed", "test"),
        ("hypotheses", "inferred", "Thirteen tests pass.", "test"),
        ("summary", "stated", "All 14 tests pass.", "statement test"),
        ("summary", "stated", "tests pass", "statement test"),
        ("hypotheses", "inferred", "12 tests passed", "note"),
    ],
)
def test_dropped(claim):
    assert checked(*claim) == []


@pytest.mark.parametrize(
    "claim",
    [
        ("decisions", "inferred", KEY_NOTE, "note"),
        ("decisions", "stated", "Share a key, because locks are slow.", "note", KEY_NOTE),
        ("decisions", "stated", "Perhaps the proxy is slow.", "statement"),
        ("decisions", "observed", KEY_NOTE, "note"),
        ("rejected", "stated", KEY_NOTE, "note"),
        ("rejected", "observed", "The lock deadlocked", "attempt"),
        ("goal", "stated", KEY_NOTE, "note"),
        ("tests", "observed", "The tests failed", "test"),
    ],
)
def test_demoted(claim):
    assert checked(*claim) == [("hypotheses", claim[2])]


def test_a_fragment_or_a_paraphrase_becomes_the_words_that_were_said():
    assert checked("decisions", "stated", "cache the token", "statement") == [
        ("decisions", "We must not cache the token.")
    ]
    turned_round = "The gateway dedupes, because retries share one key."
    assert checked("decisions", "stated", turned_round, "note", KEY_NOTE) == [("decisions", KEY_NOTE)]


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("1,200 passed, 3 failed", [("passed", 1200), ("failed", 3)]),
        ("11/12 tests pass", [("passed", 11), ("total", 12)]),
        ("I ran all 9 unit tests", [("total", 9)]),
        ("with 4 passing tests", [("passed", 4)]),
        ("Passed: 7", [("passed", 7)]),
        ("The tests failed: 11 passed", [("passed", 11)]),
        ("3 failed payments, and I added 2 tests", []),
    ],
)
def test_counts_in_prose(text, counts):
    assert counts_in(text) == counts


PIECES = [
    *SAID.values(),
    *[
        "I'll use a lock",
        "because",
        "so I used `key`",
        "I tried it,",
        "12 passed",
        "not",
        "e.g.",
        "It hangs.",
        "?",
    ],
    *("\n\n", "\n- ", "```", ". ", '"', "…", "é" * 300, "# Title\n"),
]
prose = st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join)


@given(note=prose, statement=prose, request=prose, commit=prose)
def test_whatever_is_said_the_story_only_quotes_it_and_stays_valid(note, statement, request, commit):
    story = story_with(note=note, statement=statement, request=request, commit=commit)
    story.claims, _ = validate(story, write(story))
    assert problems(story) == []
    assert story.claims[-1].text == "The tests passed: 12 passed"
    texts = {event.id: flat(event.text) for event in story.events}
    assert all(claim.text in texts[claim.evidence[0]] for claim in story.claims)


@pytest.mark.parametrize(("old", "new"), [("dedupes", "insists"), ("12 passed", "13 passed")])
def test_validate_notices_a_changed_story(shop, database, old, new):
    shop.expects_damage = True
    id = land_payments(shop)["id"]
    database.db.run("UPDATE records SET body = replace(body, ?, ?) WHERE kind = 'story'", old, new)
    assert problems(records.load_story(database, id))
    with pytest.raises(Damaged):
        api.story_validate(shop.repo)

import time
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from overtrace.store.errors import Usage
from overtrace.store.queries.dates import parse_time

NOW = int(datetime.fromisoformat("2027-01-02T15:00:00+01:00").timestamp()) * 10**9


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "minutes_ago"),
    [
        ("10 minutes ago", 10),
        ("10.minutes.ago", 10),
        (" 1 Hour  5 min ago", 65),
        ("an hour ago", 60),
        ("1.5h", 90),
        ("now", 0),
        ("yesterday", 1440),
        ("14:00", 60),
        ("2pm", 60),
        ("23:50", 910),
        ("yesterday 9:30", 1770),
        ("2027-01-02 14:00", 60),
        ("2027-01-02", 900),
        ("2027-01-02T13:30Z", 30),
    ],
)
def test_times(text, minutes_ago):
    assert parse_time(text, NOW) == NOW - minutes_ago * 60 * 10**9


def test_a_time_copied_from_the_log_includes_its_checkpoint():
    assert parse_time("2027-01-02 15:00:00", NOW) == NOW + 10**9 - 1
    assert parse_time("2027-01-02T14:00:00.250Z", NOW) == NOW + 251 * 10**6 - 1


@pytest.mark.parametrize("text", ["", "3", "ago", "10 minuts ago", "25:00", "13pm", "2027-02-30", "1s" * 99])
def test_anything_else_is_refused(text):
    with pytest.raises(Usage):
        parse_time(text, NOW)


@given(st.text("0129 .:-+tzagomins", max_size=24))
def test_any_text_gives_a_time_that_sqlite_holds_or_an_error(text):
    with suppress(Usage):
        assert abs(parse_time(text, NOW)) < 1 << 63

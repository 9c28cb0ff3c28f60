"""Read the time in a revision such as `TRACE@{10 minutes ago}`. Unlike git, it never guesses at a typo."""

from __future__ import annotations

import re
import time
from datetime import date, datetime, timedelta

from overtrace.store.errors import Usage

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
    **dict.fromkeys(("month", "months"), 30 * 86400),
    **dict.fromkeys(("year", "years"), 365 * 86400),
}
_LONGEST = 100
# Git lets dots stand for spaces, which spares the shell's quotes: `10.minutes.ago`.
_AMOUNT = r"(\d{1,9}(?:\.\d{1,3})?|an?\b)[ .]*([a-z]+)[ .,]*"
_CLOCK = r"(?:(today|yesterday)[ .]+(?:at )?)?(\d\d?)(?::(\d\d))?(?::(\d\d))? ?(am|pm)?"


def parse_time(text: str, now: int | None = None) -> int:
    """Nanoseconds since 1970. A time with no zone is local."""
    now = now or time.time_ns()
    words = " ".join(text.lower().split())
    try:
        found = None if len(words) > _LONGEST else _relative(words, now) or _absolute(words, now)
    except (ValueError, OverflowError):
        found = None
    if found is None:
        raise Usage(
            f"{text[:_LONGEST]!r} is not a time",
            "use one like `10 minutes ago`, `14:00`, `yesterday 9:30` or `2027-01-02 14:00`",
        )
    return max(-(1 << 62), min(found, 1 << 62))


def _relative(words: str, now: int) -> int | None:
    words = {"now": "0s", "yesterday": "1 day"}.get(words, words).removesuffix("ago")
    amounts = re.findall(_AMOUNT, words) if re.fullmatch(f"(?:{_AMOUNT})+", words) else []
    if not amounts or not all(unit in _SECONDS for _, unit in amounts):
        return None
    seconds = sum((1 if number[0] == "a" else float(number)) * _SECONDS[unit] for number, unit in amounts)
    return now - int(seconds * 10**9)


def _absolute(words: str, now: int) -> int:
    """A time covers its last digit's whole span where that is a second or less, as `log` rounds down."""
    clock = re.fullmatch(_CLOCK, words)
    if clock and (clock[3] or clock[5]):
        day, hour, minute, second, half = clock.groups()
        if half and not 1 <= int(hour) <= 12:
            raise ValueError(words)
        hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
        today = date.fromtimestamp(now // 10**9)
        moment = datetime(today.year, today.month, today.day, hours, int(minute or 0), int(second or 0))
        # Just after midnight, `23:50` can only mean last night.
        if day == "yesterday" or (not day and moment.timestamp() * 10**9 > now):
            moment -= timedelta(days=1)
    else:
        moment = datetime.fromisoformat(words.upper())
    seconds = re.search(r"(?:^|[ t])\d\d?:\d\d:\d\d(?:[.,](\d+))?", words)
    span = 10 ** (9 - min(6, len(seconds[1] or ""))) - 1 if seconds else 0
    return int(moment.replace(microsecond=0).timestamp()) * 10**9 + moment.microsecond * 1000 + span

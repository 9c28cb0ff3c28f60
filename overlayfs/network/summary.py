"""A run's network report, as lines for people."""

from __future__ import annotations

from .policy import Report

_MOST_REFUSALS = 20
# The kernel gives ports from here up to whoever takes any, as test suites do by the hundred.
FIRST_EPHEMERAL = 32768
_MOST_EPHEMERAL = 3


def news(report: Report) -> list[str]:
    """What is worth saying while the run lasts."""
    left_out = [each for each in report["ports"] if each["port"] >= FIRST_EPHEMERAL][_MOST_EPHEMERAL:]
    previews = [
        f"Port {each['port']} is at {each['url']}" for each in report["ports"] if each not in left_out
    ]
    return [*previews, *report["problems"]]


def summary(report: Report, has_failed: bool) -> list[str]:
    is_listed = report["network"] == "listed"
    lines = list(report["problems"])
    if is_listed:
        lines.append(f"Reached: {', '.join(report['reached']) or 'nothing'}")
    refused = report["refused"] if has_failed or is_listed else []
    lines += [
        f"Refused: {each['target']}; allow it with {each['option']}" for each in refused[:_MOST_REFUSALS]
    ]
    if len(refused) > _MOST_REFUSALS:
        lines.append(f"Refused: {len(refused) - _MOST_REFUSALS:,} more, which --json lists")
    return lines

"""The lines with which test runners sum up a run, for those whose summary needs no other line to be read."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

_MEANINGS = {
    **dict.fromkeys(("passed", "pass", "passing", "xpassed", "flaky"), "passed"),
    **dict.fromkeys(("failed", "fail", "failing", "failure", "failures", "error", "errors"), "failed"),
    **dict.fromkeys(("unexpected successes", "cancelled", "invalid"), "failed"),
    **dict.fromkeys(
        ("skipped", "skip", "skips", "xfailed", "todo", "ignored", "expected failures"), "skipped"
    ),
    **dict.fromkeys(("pending", "pendings", "omissions", "incomplete", "excluded"), "skipped"),
}
_TOTALS = ("example", "spec", "run", "test", "doctest", "property", "propertie", "feature", "tests run")

# Counts of outcomes, with the number first. Such lines add up, as one comes for each package or outcome.
_OUTCOMES = re.compile(
    r"Tests: +(.*\d+ total)"  # jest
    r"|Tests +(\d+ [a-z].*) \(\d+\)"  # vitest
    r"|test result: \w+\. (.*)|Summary \[.*\] .* run: (.*)"  # cargo, nextest
    r"|(\d+ (?:passing|failing|pending))(?: \(\d+\w+\))?"  # mocha
    r"|(\d+ (?:pass|fail|skip|todo))"  # bun
    r"|(?:ok|FAILED) \| (\d+ passed.*)"  # deno
)
# The same with the word first: node and tape, then dotnet.
_NAMED_OUTCOMES = re.compile(
    r"[#\u2139] ((?:pass|fail|cancelled|skipped|todo) +\d+)|(?:Passed|Failed|Skipped)! +- (Failed: .*)"
)
# A total, and the outcomes other than a pass: rspec, jasmine, minitest, test-unit, ExUnit, bats and Gradle.
_TOTAL = re.compile(
    r"(?:\d+ (?:examples?|specs?|runs|tests?|doctests?|propert(?:y|ies)|features?|assertions), )+"
    r"\d+ failures?(?:, \d+ [a-z ]+)*|\d+ tests? completed(?:, \d+ (?:failed|skipped))+"
)
# The same with the word first: PHPUnit, and Maven, whose lines for single classes go on with a time.
_NAMED_TOTAL = re.compile(r"(?:\[\w+\] )?(Tests(?: run)?: \d+(?:, [A-Z][\w ]+: \d+)+)\.?")
_PHPUNIT_OK = re.compile(r"OK \((\d+) tests?, \d+ assertions?\)")
_CTEST = re.compile(r"\d+% tests passed, (\d+) tests? failed out of (\d+)")

# A file or package failed as a whole, perhaps before any test in it could.
BROKEN = re.compile(r"FAIL\t\S+[\t ]|(?:Test Suites:|Test Files) +\d+ failed|error: could not compile ")
# Tests could not be loaded. Most runners count that as a failed test.
NOT_LOADED = re.compile(
    r"# Unhandled error between tests|\d+ errors?$"  # bun
    r"|!+ Interrupted: \d+ errors? during collection|ImportError: Failed to import test module"
    r"|(?:[Ee]rror(?: \[\w+\])?: )?Cannot find (?:module|package) "
)
# The end of a failure's stack trace, which is all that `| tail` leaves of node's and mocha's output.
STACK_TRACE = re.compile(r"at .*(?:node:internal/test_runner/|\bContext\.<anonymous>)|code: 'ERR_ASSERTION'")
# The last words of a failed run. Passing tests may print them too, so a status that is known overrules them.
FAILURE = re.compile(
    r"FAIL$|Errors +\d+ errors?$|\u2716 failing tests:"
    r"|error: (?:(?:doc)?test failed|\d+ targets? failed|test run failed|Test failed)"
    r"|ERROR task failed$|error: script \"test\S*\" exited with code|error Command failed with exit code"
    r"|npm (?:ERR!|error) (?:Test failed|Lifecycle script)|ELIFECYCLE\s+(?:Test|Command) failed"
    r"|g?make: \*\*\* .* Error \d+$|(?:\[\w+\] )?BUILD FAIL(?:URE|ED)\b|Result: FAIL$|Failed examples:$"
    r"|\d+ (?:tests? )?failed$|\[  FAILED  \] \d+ tests?,|Errors while running CTest$"
    r"|Executed \d+ tests?, with (?:\d+ tests? skipped and )?[1-9]\d* failures?"
)


def read_summary(line: str) -> Counter[str] | None:
    """How many passed, failed and were skipped, by this line alone."""
    if found := _OUTCOMES.fullmatch(line):
        return outcomes(re.findall(r"(\d+) (\w+)", found[found.lastindex or 0]))
    if found := _NAMED_OUTCOMES.fullmatch(line):
        return outcomes(_word_first(found[found.lastindex or 0]))
    if _TOTAL.fullmatch(line):
        return _from_total(re.findall(r"(\d+) (\w+)", line))
    if found := _NAMED_TOTAL.fullmatch(line):
        return _from_total(_word_first(found[1]))
    if found := _PHPUNIT_OK.fullmatch(line):
        return Counter(passed=int(found[1]))
    if found := _CTEST.fullmatch(line):
        return _from_total([(found[1], "failed"), (found[2], "tests")])
    return None


def outcomes(pairs: Iterable[Sequence[str]]) -> Counter[str]:
    """From pairs of a number and a runner's word for an outcome."""
    found: Counter[str] = Counter()
    for number, word in pairs:
        if word in _MEANINGS:
            found[_MEANINGS[word]] += int(number)
    return found


def _word_first(text: str) -> list[tuple[str, str]]:
    return [(number, word.lower()) for word, number in re.findall(r"([A-Za-z][A-Za-z ]*?):? +(\d+)", text)]


def _from_total(pairs: Sequence[Sequence[str]]) -> Counter[str]:
    others = outcomes(pairs)
    total = sum(int(number) for number, word in pairs if word.removesuffix("s") in _TOTALS)
    return others + Counter(passed=total - others.total())

"""Recognise a test run, and turn its result into annotations."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from overtrace.worktree.secrets.patterns import scrub

_LONGEST_COMMAND = 500
# No summary is longer. The bound keeps the patterns quick on any output.
_LONGEST_LINE = 1000

# What may stand before a test runner: `CI=1 timeout 60 uv run python -m pytest`.
_LEAD = re.compile(
    r"\w+=.*|-.*|\d+[smh]?|env|time|timeout|nice|sudo|command|exec|run|xvfb-run|uvx?|poetry|pdm|pipenv|hatch"
    r"|pixi|bundle|npx|bunx|pnpx|coverage|(?:python|pypy)[\d.]*|py|bash|sh|then|do|!"
)
_RUNNER = re.compile(
    r"(?:py\.?test|unittest|nose2|tox|nox|jest|vitest|mocha|ava|rspec|phpunit|ctest|bats|gotestsum"
    r"|(?:run[_-]?)?tests?(?:\.py|\.sh)|run[_-]?tests?|(?:manage\.py|django-admin|django|playwright) test"
    r"|(?:npm|pnpm|yarn|bun|deno)(?: (?!(?:add|i|install|remove|uninstall|view|why) )\S+)*?"
    r" (?:t|test|test:\S+|jest|vitest|mocha)|node(?: -\S+)* --test"
    r"|cargo(?: [+-]\S+)* (?:t|test|nextest run)|(?:go|dotnet|swift|mix|zig build|bazel|rails) test"
    r"|(?:mise|task|turbo|nx|moon|lerna|poe|invoke)(?: (?:r|run|run-many|-\S+))* (?:\S*:)?tests?(?:[:-]\S+)?"
    r"|(?:make|just|rake|mvnw?|gradlew?)(?: \S+)*? (?:\S*:)?(?:tests?|check|verify))(?: |$)"
)
# Programs that only pass on to another command line.
_WRAPPER = re.compile(r"\b(?:rtk(?: test| proxy)?|mise (?:exec|x)(?: \S+@\S+)* --|direnv exec \S+) ")
_RUNS_NOTHING = {"--help", "-h", "--version", "--collect-only", "--co", "--no-run", "--list", "--listTests"}

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PYTEST = re.compile(r"(?:=+ )?((?:\d+ [a-z ]+, )*\d+ [a-z ]+|no tests ran) in [\d.]+s(?: \(\S+\))?(?: =+)?")
# Jest, vitest, cargo and nextest. Each prints one for every package that it tests.
_SUMMARY = re.compile(
    r"Tests: +(.*\d+ total)|Tests +(\d+ [a-z].*) \(\d+\)|test result: \w+\. (.*)|Summary \[.*\] .* run: (.*)"
)
_BUN = re.compile(r" +(\d+) (pass|fail|skip|todo)")
# Task runners put the task's name before each line.
_TASK_PREFIX = re.compile(r"\A(?:\[[\w:-]*test[\w:-]*\]|[\w@/.-]+:test[\w:-]*:) ")
_UNITTEST_RAN = re.compile(r"Ran (\d+) tests? in [\d.]+s")
_UNITTEST_END = re.compile(r"(?:OK|FAILED|NO TESTS RAN)(?: \((.*)\))?")
# Subtests are indented or have a slash, and are counted with their parent.
_GO_TEST = re.compile(r'--- (PASS|FAIL|SKIP): |\{.*"Action":"(pass|fail|skip)".*"Test":"[^"/]*"')
_GO_PACKAGE = re.compile(r"ok +\t\S+\t")
# A file or package failed as a whole, perhaps before any test in it could.
_BROKEN = re.compile(
    r"FAIL\t\S+[\t ]|(?:Test Suites:|Test Files) +\d+ failed|error: could not compile "
    r"|ERROR task failed$|error: script \"test\S*\" exited with code"
)
_MEANINGS = {
    **dict.fromkeys(("passed", "pass", "xpassed"), "passed"),
    **dict.fromkeys(("failed", "fail", "error", "errors", "failures", "unexpected successes"), "failed"),
    **dict.fromkeys(("skipped", "skip", "xfailed", "todo", "ignored", "expected failures"), "skipped"),
}

# Where runners write JUnit XML unless they are told otherwise.
_USUAL_REPORTS = (
    *("junit*.xml", "test-results/*.xml", "test-reports/*.xml", "target/nextest/*/junit.xml"),
    *(f"{module}target/*-reports/TEST-*.xml" for module in ("", "*/")),
    *(f"{module}build/test-results/*/*.xml" for module in ("", "*/")),
)


class Counts(NamedTuple):
    """None where the runner does not say, as `go test` does not without `-v`."""

    passed: int | None
    failed: int
    skipped: int | None


def is_test_command(command: str | Sequence[str]) -> bool:
    """Whether a shell line, or a program with its arguments, runs tests."""
    for words in _simple_commands(_WRAPPER.sub("", command)) if isinstance(command, str) else [list(command)]:
        start = next((n for n, word in enumerate(words) if not _is_lead(word)), len(words))
        if start == len(words) or _RUNS_NOTHING.intersection(words):
            continue
        program, *arguments = words[start:]
        if start >= 2 and re.fullmatch(r"(?:.*/)?(?:ba)?sh -\w*c", " ".join(words[start - 2 : start])):
            found = is_test_command(program)
        else:
            # A bare `test` is the shell's own.
            name = "runtests" if program.endswith(("scripts/test", "script/test")) else Path(program).name
            found = _RUNNER.match(" ".join([name, *arguments[:20]])) is not None
        if found:
            return True
    return False


def _is_lead(word: str) -> bool:
    return bool(_LEAD.fullmatch(word) or _LEAD.fullmatch(word.rpartition("/")[2]))


def _simple_commands(line: str) -> Iterator[list[str]]:
    # A here-document is text, whatever it spells.
    line = re.sub(r"(?ms)<<-? ?['\"]?(\w+)['\"]?(.*?)$.*?(?:^\t*\1$|\Z)", r"\2", line[:20_000])
    words: list[str] = []
    pieces = r"""(?s)((?:[^\s;&|()'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+)|[;&|()\n]"""
    for found in re.finditer(pieces, line.replace("\\\n", " ")):
        if found[1]:
            words += shlex.split(found[1])
        else:
            yield words
            words = []
    yield words


class Tally:
    """Reads a runner's output as it comes, and keeps only the counts."""

    def __init__(self, output: str = "") -> None:
        self.is_broken = self.was_interrupted = False
        self._totals: dict[str, Counter[str]] = {}
        self._ran: int | None = None
        self._unfinished: dict[int, bytes] = {}
        for line in output.splitlines():
            self._read(line)

    def feed(self, data: bytes, stream: int = 0) -> None:
        """Take the next piece of one stream. An empty piece ends it."""
        *lines, rest = re.split(rb"[\r\n]", self._unfinished.get(stream, b"") + (data or b"\n"))
        self._unfinished[stream] = rest[: 4 * _LONGEST_LINE]
        for line in lines:
            self._read(line.decode(errors="replace"))

    @property
    def counts(self) -> Counts | None:
        if not self._totals:
            return None
        total = sum(self._totals.values(), Counter[str]())
        if "go" in self._totals and not self._totals["go"]["passed"] + self._totals["go"]["skipped"]:
            return Counts(None, total["failed"], None)
        return Counts(total["passed"], total["failed"], total["skipped"])

    def _read(self, line: str) -> None:
        line = _COLOUR.sub("", line[: 4 * _LONGEST_LINE])[:_LONGEST_LINE].rstrip()
        line = _TASK_PREFIX.sub("", line)
        bare = line.lstrip()
        if found := _PYTEST.fullmatch(bare):
            # Only the last counts: tests of pytest plugins print summaries of their own.
            self._totals["pytest"] = _numbers(re.findall(r"(\d+) (\w+)", found[1]))
        elif found := _SUMMARY.fullmatch(bare):
            self._add("summary", _numbers(re.findall(r"(\d+) (\w+)", found[found.lastindex or 0])))
        elif found := _BUN.fullmatch(line):
            self._add("bun", _numbers([found.groups()]))
        elif found := _UNITTEST_RAN.fullmatch(line):
            self._ran = int(found[1])
        elif self._ran is not None and (found := _UNITTEST_END.fullmatch(line)):
            others = _numbers(pair[::-1] for pair in re.findall(r"(\w[\w ]*)=(\d+)", found[1] or ""))
            self._add("unittest", others + Counter(passed=self._ran - others.total()))
            self._ran = None
        elif found := _GO_TEST.match(line):
            self._add("go", _numbers([("1", (found[1] or found[2]).lower())]))
        elif _GO_PACKAGE.match(line):
            self._add("go", Counter())
        elif _BROKEN.match(bare):
            self.is_broken = True
        elif line.startswith("!!!") and " KeyboardInterrupt !!!" in line:
            self.was_interrupted = True

    def _add(self, runner: str, numbers: Counter[str]) -> None:
        self._totals.setdefault(runner, Counter()).update(numbers)


def _numbers(pairs: Iterable[Sequence[str]]) -> Counter[str]:
    found: Counter[str] = Counter()
    for number, word in pairs:
        if word in _MEANINGS:
            found[_MEANINGS[word]] += int(number)
    return found


def reports(folder: Path, named: Iterable[Path]) -> dict[Path, int]:
    """The files that may be JUnit reports of a command run in this folder, with their change times."""
    usual = (file for pattern in _USUAL_REPORTS for file in folder.glob(pattern))
    found = {}
    for file in (*(folder / path for path in named), *usual):
        with suppress(OSError):
            if file.is_file():
                found[file] = file.stat().st_ctime_ns
    return found


def junit_counts(files: Iterable[Path]) -> Counts | None:
    """Count the cases themselves, since writers disagree on what the totals in the attributes mean."""
    from xml.parsers import expat

    cases: Counter[str] = Counter()
    outcome = ""

    def start(tag: str, _: object) -> None:
        nonlocal outcome
        if tag == "testcase":
            outcome = "passed"
        elif tag in ("failure", "error", "skipped") and outcome != "failed":
            outcome = "skipped" if tag == "skipped" else "failed"

    for file in files:
        parser = expat.ParserCreate()
        parser.StartElementHandler = start
        parser.EndElementHandler = lambda tag: cases.update([outcome] if tag == "testcase" else [])
        try:
            with open(file, "rb") as stream:
                parser.ParseFile(stream)
        except (OSError, expat.ExpatError):  # the run was cut short, and part of a count would mislead
            return None
    return Counts(cases["passed"], cases["failed"], cases["skipped"]) if cases else None


def result_annotations(
    command: str | Sequence[str], status: int | None, output: str | Tally, report: Counts | None = None
) -> dict[str, str]:
    """What to annotate the tested state with. Empty values clear what an earlier run left.

    `status` is None if it is unknown. There are no annotations if nothing tells how the tests went.
    """
    tally = Tally(output) if isinstance(output, str) else output
    counts = report or tally.counts
    # Not started, or interrupted: neither says anything about the code.
    if (
        status in (126, 127, 130)
        or tally.was_interrupted
        or (status is None and counts is None and not tally.is_broken)
    ):
        return {}
    # The status alone will not do: that of `pytest | tail` is tail's.
    failed = status or tally.is_broken or (counts and counts.failed)
    numbers = zip(Counts._fields, counts or (None, None, None), strict=True)
    line = command if isinstance(command, str) else shlex.join(command)
    return {
        "tests": "fail" if failed else "pass",
        **{f"tests.{name}": "" if number is None else str(number) for name, number in numbers},
        "tests.command": scrub(line[: 20 * _LONGEST_COMMAND])[:_LONGEST_COMMAND],
    }

"""Recognise a test run, and turn its result into annotations."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from overtrace.system.log import ignoring
from overtrace.worktree.secrets.patterns import scrub

from .runner_summaries import BROKEN, FAILURE, NOT_LOADED, STACK_TRACE, outcomes, read_summary

# `annotate` cuts a command much shorter, once it is scrubbed of the secrets that are known there.
_LONGEST_COMMAND = 10_000
# No summary is longer. The bound keeps the patterns quick on any output.
_LONGEST_LINE = 1000

# What may stand before a test runner: `CI=1 timeout 60 uv run python -m pytest`.
_LEAD = re.compile(
    r"\w+=.*|-.*|\d+[smh]?|env|time|timeout|nice|sudo|command|exec|run|xvfb-run|uvx?|poetry|pdm|pipenv|hatch"
    r"|pixi|bundle|npx|bunx|pnpx|coverage|(?:python|pypy)[\d.]*|py|bash|sh|then|do|!"
)
_RUNNER = re.compile(
    r"(?:py\.?test|unittest|nose2|tox|nox|jest|vitest|mocha|ava|jasmine|tape|prove|rspec|phpunit|ctest|bats|gotestsum"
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
# Task runners put the task's name before each line.
_TASK_PREFIX = re.compile(r"\A(?:\[[\w:-]*test[\w:-]*\]|[\w@/.-]+:test[\w:-]*:) ")
_UNITTEST_RAN = re.compile(r"Ran (\d+) tests? in [\d.]+s")
_UNITTEST_END = re.compile(r"(?:OK|FAILED|NO TESTS RAN)(?: \((.*)\))?")
# Subtests are indented or have a slash, and are counted with their parent.
_GO_TEST = re.compile(r'--- (PASS|FAIL|SKIP): |\{.*"Action":"(pass|fail|skip)".*"Test":"[^"/]*"')
_GO_PACKAGE = re.compile(r"ok +\t\S+\t")
# TAP, as bats prints it into a pipe.
_TAP_PLAN = re.compile(r"1\.\.(\d+)")
_TAP_RESULT = re.compile(r"(not )?ok \d+\b(.*)")

# Programs whose status says nothing about what was piped into them.
_FILTERS = r"(?:\S*/)?(?:tail|head|tee|cat|less|more|sed|awk|sort|uniq|wc|cut|tr|ts|nl|fold|column)\b"
# These can drop the line that tells of a failure, and keep one that tells of passes.
_DROPS_LINES = re.compile(r"\|&? *(?:\S*/)?(?:head|[ef]?grep|rg|sed|awk)\b")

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


def shell_line(command: Sequence[str]) -> str | None:
    """The LINE of `sh -c LINE`."""
    shell = next(
        (n for n, word in enumerate(command) if re.fullmatch(r"(?:.*/)?(?:ba|da|z|k|a)?sh", word)),
        len(command),
    )
    return next((line for flags, line in pairwise(command[shell:]) if re.fullmatch(r"-[a-z]*c", flags)), None)


def _hides_failure(line: str) -> bool:
    """Whether a shell line can exit 0 although the tests in it failed."""
    line = re.sub(r"""(?s)\\.|'[^']*'|"[^"]*"|\d*>&\d|&>""", " ", line[:20_000]).strip().rstrip(";")
    if re.search(r"\$\?|PIPESTATUS", line):  # it handles the status itself
        return False
    # A condition's status only chooses a branch, and `!` turns it round.
    conditions = re.findall(r"(?:\b(?:if|elif|while|until)|(?<!\S)!) +([^;\n]*)", line)
    if any(map(is_test_command, conditions)) and not re.search(r"\b(?:exit|false)\b", line):
        return True
    stops_early = re.search(r"\bset -\w*e", line)
    if not stops_early and any(map(is_test_command, re.findall(r"\bdo\b([^;\n]*)", line))):
        return not re.search(r"\|\| *exit\b", line)  # a loop has the status of its last round
    *earlier, last = re.split(r"[;\n]|(?<![&|])&(?!&)", line)
    if not stops_early and any(map(is_test_command, earlier)):
        return True
    for statement in (*earlier, last):
        *tried, fallback = statement.split("||")
        if (
            tried
            and not re.search(r"\b(?:exit|false)\b", fallback)
            and (statement is last or is_test_command(statement))
        ):
            return True
        for pipeline in () if "pipefail" in line else re.split(r"&&|\|\|", statement):
            *feeding, end = pipeline.split("|")
            if any(map(is_test_command, feeding)) or (
                feeding and statement is last and re.match(rf"&? *{_FILTERS}", end)
            ):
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
        self.is_broken = self.reports_failure = self.has_stack_trace = self.was_interrupted = False
        self.could_not_load = False
        self._totals: dict[str, Counter[str]] = {}
        self._ran: int | None = None
        self._planned: int | None = None
        self._tap: Counter[str] = Counter()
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
            # Single results count only where no summary does, and a pass only if none is missing.
            tap, is_whole = self._tap, self._tap and self._tap.total() == self._planned
            return Counts(tap["passed"], tap["failed"], tap["skipped"]) if is_whole or tap["failed"] else None
        total = sum(self._totals.values(), Counter[str]())
        if "go" in self._totals and not self._totals["go"]["passed"] + self._totals["go"]["skipped"]:
            return Counts(None, total["failed"], None)
        return Counts(total["passed"], total["failed"], total["skipped"])

    @property
    def is_one_line(self) -> bool:
        """Whether the counts come from a runner that sums up its whole run in one line."""
        return bool(self._totals) and self._totals.keys() <= {"pytest", "unittest"}

    def _read(self, line: str) -> None:
        line = _COLOUR.sub("", line[: 4 * _LONGEST_LINE])[:_LONGEST_LINE].rstrip()
        line = _TASK_PREFIX.sub("", line)
        bare = line.lstrip()
        self.could_not_load |= NOT_LOADED.match(bare) is not None
        if found := _PYTEST.fullmatch(bare):
            # Only the last counts: tests of pytest plugins print summaries of their own.
            self._totals["pytest"] = outcomes(re.findall(r"(\d+) (\w+)", found[1]))
        elif (numbers := read_summary(bare)) is not None:
            self._add("summary", numbers)
        elif found := _TAP_PLAN.fullmatch(line):
            self._planned = int(found[1])
        elif found := _TAP_RESULT.fullmatch(line):
            is_skipped = re.search(r"(?i)# (?:skip|todo)\b", found[2])
            self._tap["skipped" if is_skipped else "failed" if found[1] else "passed"] += 1
        elif found := _UNITTEST_RAN.fullmatch(line):
            self._ran = int(found[1])
        elif self._ran is not None and (found := _UNITTEST_END.fullmatch(line)):
            others = outcomes(pair[::-1] for pair in re.findall(r"(\w[\w ]*)=(\d+)", found[1] or ""))
            self._add("unittest", others + Counter(passed=self._ran - others.total()))
            self._ran = None
        elif found := _GO_TEST.match(line):
            self._add("go", outcomes([("1", (found[1] or found[2]).lower())]))
        elif _GO_PACKAGE.match(line):
            self._add("go", Counter())
        elif BROKEN.match(bare):
            self.is_broken = True
        elif FAILURE.match(bare):
            self.reports_failure = True
        elif STACK_TRACE.match(bare):
            self.has_stack_trace = True
        elif line.startswith("!!!") and " KeyboardInterrupt !!!" in line:
            self.was_interrupted = True

    def _add(self, runner: str, numbers: Counter[str]) -> None:
        self._totals.setdefault(runner, Counter()).update(numbers)


def reports(folder: Path, named: Iterable[Path]) -> dict[Path, int]:
    """The files that may be JUnit reports of a command run in this folder, with their change times."""
    usual = (file for pattern in _USUAL_REPORTS for file in folder.glob(pattern))
    found = {}
    for file in (*(folder / path for path in named), *usual):
        with ignoring(OSError):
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
        except (OSError, LookupError, ValueError, expat.ExpatError):  # part of a count would mislead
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
    if status in (126, 127, 130) or tally.was_interrupted:
        return {}
    script = _script(command)
    failed = status or tally.is_broken or (counts and counts.failed)
    is_whole = report or tally.is_one_line or not _DROPS_LINES.search(script)
    # The status of `pytest | tail` is tail's, so then only the runner's own words can tell of a pass.
    if not failed and (status is None or _hides_failure(script)):
        failed = tally.reports_failure or (tally.has_stack_trace and not counts)
        if not failed and not (counts and counts.passed != 0 and is_whole):
            return {}
    # A filter that kept only the failures would make it look as if nothing had passed.
    if counts and not is_whole and not counts.passed:
        counts = Counts(None, counts.failed, None) if counts.failed else None
    counts = None if failed and tally.could_not_load else counts
    numbers = zip(Counts._fields, counts or (None, None, None), strict=True)
    line = command if isinstance(command, str) else shlex.join(command)
    return {
        "tests": "fail" if failed else "pass",
        **{f"tests.{name}": "" if number is None else str(number) for name, number in numbers},
        "tests.command": scrub(line[:_LONGEST_COMMAND]),
    }


def _script(command: str | Sequence[str]) -> str:
    """The shell line that a command is or runs, with the shell's own options. Empty for a plain program."""
    if isinstance(command, str):
        return command
    line = shell_line(command) or ""
    options = command[: command.index(line)] if line else ()
    stops_early = any(re.fullmatch(r"-[a-z]*e[a-z]*", word) for word in options)
    return "set -e; " * stops_early + "set -o pipefail; " * ("pipefail" in options) + line

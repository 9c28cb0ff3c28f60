import pytest
from hypothesis import given
from hypothesis import strategies as st

from overtrace.agents.runner_output import Tally, is_test_command, junit_counts, result_annotations

OUTPUTS = {
    "===== 1 failed, 2 passed, 1 skipped, 1 xfailed, 3 warnings, 1 error in 65.20s (0:01:05) =====": (
        2,
        2,
        2,
    ),
    "== 9 failed in 0.01s ==\n\x1b[32m\x1b[1m2 passed\x1b[0m, 4 deselected\x1b[32m in 0.10s\x1b[0m": (
        2,
        0,
        0,
    ),
    "no tests ran in 0.00s": (0, 0, 0),
    "Ran 9 tests in 0.001s\n\nFAILED (failures=1, errors=2, skipped=1, expected failures=1)": (4, 3, 2),
    "Ran 1 test in 0.001s\n\nFAILED (failures=3)": (0, 3, 0),
    "Ran 3 tests in 0.5s\n\nOK\nDestroying test database": (3, 0, 0),
    "Test Suites: 1 failed, 1 total\nTests:       1 failed, 1 skipped, 1 todo, 2 passed, 5 total": (2, 1, 2),
    " Test Files  1 failed (1)\n      Tests  1 failed | 2 passed | 1 skipped | 1 todo (5)": (2, 1, 2),
    "test result: ok. 3 passed; 0 failed; 1 ignored; 0 measured; 7 filtered out; finished in 0.00s\n"
    "test result: FAILED. 1 passed; 2 failed; 0 ignored; 0 measured; 0 filtered out": (4, 2, 1),
    "--- PASS: TestA (0.00s)\n    --- PASS: TestA/x (0.00s)\n--- FAIL: TestC (0.00s)\n--- SKIP: TestD": (
        1,
        1,
        1,
    ),
    '{"Action":"pass","Package":"g","Test":"TestA/x"}\n{"Action":"pass","Package":"g","Test":"TestA"}': (
        1,
        0,
        0,
    ),
    "--- FAIL: TestC (0.00s)\nFAIL\nFAIL\texample/g\t0.002s": (None, 1, None),
    "ok  \texample/g\t0.002s": (None, 0, None),
    "  2 passing (17ms)\n  1 pending\n  1 failing": (2, 1, 1),
    "ok 1 - a\nnot ok 2 - c\n1..2\n# tests 4\n# pass 2\n# fail 1\n# cancelled 0\n# skipped 1": (2, 1, 1),
    "\u2139 tests 4\n\u2139 pass 2\n\u2139 fail 0\n\u2139 cancelled 1\n\u2139 todo 1": (2, 1, 1),
    "# tests 3\n# pass  2\n# fail  1": (2, 1, 0),
    "1..3\nok 1 a\nnot ok 2 b\nok 3 c # skip": (1, 1, 1),
    "1..3\nok 1 a": None,
    "4 examples, 1 failure, 1 pending": (2, 1, 1),
    "0 examples, 0 failures, 1 error occurred outside of examples": (0, 1, 0),
    "4 specs, 1 failure, 1 pending spec": (2, 1, 1),
    "4 runs, 1 assertions, 1 failures, 0 errors, 1 skips": (2, 1, 1),
    "1 doctest, 3 tests, 1 failure, 1 excluded": (2, 1, 1),
    "Tests: 4, Assertions: 3, Failures: 1, Skipped: 1.": (2, 1, 1),
    "OK (2 tests, 2 assertions)": (2, 0, 0),
    "[INFO] Tests run: 4, Failures: 1, Errors: 0, Skipped: 1, Time elapsed: 0.1 s\n"
    "[ERROR] Tests run: 4, Failures: 1, Errors: 0, Skipped: 1": (2, 1, 1),
    "4 tests completed, 1 failed, 1 skipped": (2, 1, 1),
    "Failed!  - Failed:     1, Passed:     2, Skipped:     1, Total:     4, Duration: 5 ms": (2, 1, 1),
    "67% tests passed, 1 tests failed out of 3": (2, 1, 0),
    "FAILED | 2 passed | 1 failed | 1 ignored (5ms)": (2, 1, 1),
    "OK\n3 passed the review\nbuilt in 3s": None,
}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("output", "counts"), OUTPUTS.items())
def test_counts(output, counts, ending):
    assert Tally(output.replace("\n", ending)).counts == counts


@given(st.sampled_from(sorted(OUTPUTS)), st.integers(1, 50))
def test_output_may_arrive_in_any_pieces_beside_another_stream(output, size):
    tally, data = Tally(), b"x" * 9000 + b"\xff\n" + output.encode()
    for start in range(0, len(data), size):
        tally.feed(data[start : start + size], 1)
        tally.feed(b"noise", 2)
    tally.feed(b"", 1)
    assert tally.counts == OUTPUTS[output]


@pytest.mark.parametrize(
    "line",
    [
        "pytest",
        "cd app && CI=1 timeout 60 .venv/bin/python -m pytest -x 2>&1 | tail -5",
        "uv run pytest tests/",
        "python3 tests/runtests.py basic",
        "./manage.py test",
        "npm run test:unit -- --watch=false",
        "pnpm --filter web test",
        "npx vitest run",
        "cargo +nightly test --offline",
        "go test ./...",
        "make -j4 check",
        "./gradlew :app:test",
        "scripts/test",
        "bash -lc 'cd x; pytest'",
        ["bash", "-lc", "cargo test"],
        ["python", "-m", "unittest"],
    ],
)
def test_test_commands(line):
    assert is_test_command(line)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "test -f a.txt",
        "pip install pytest",
        "npm install jest",
        "yarn add vitest",
        "grep -r pytest .",
        "git commit -m 'fix; pytest passes'",
        "cat > run.sh <<'EOF'\npytest\nEOF",
        "pytest --collect-only",
        "cargo build",
        "python -c 'import pytest'",
        "echo 'unclosed",
        ["bash", "-lc", "ls tests"],
    ],
)
def test_other_commands(line):
    assert not is_test_command(line)


@given(st.text(" \n\\'\"<;|&=-apt", max_size=30))
def test_any_line_gets_an_answer(line):
    assert is_test_command(line) is False


@pytest.mark.parametrize(
    ("status", "output", "verdict"),
    [
        (0, "", None),
        (0, "no tests ran in 0.1s", None),
        (0, "# skipped 1\n# todo 0", None),
        (0, "ok  \texample/g\t0.002s\nFAIL", "fail"),
        (0, "  1 test failed", "fail"),
        (1, "2 passed in 0.1s", "fail"),
        (0, "1 failed, 2 passed in 0.1s", "fail"),
        (0, "FAIL\texample/g [build failed]", "fail"),
        (None, "2 passed in 0.1s", "pass"),
        (None, "", None),
        (127, "", None),
        (2, "!!!!!! KeyboardInterrupt !!!!!!\n2 passed in 0.1s", None),
    ],
)
def test_the_verdict(status, output, verdict):
    assert result_annotations("pytest | tail", status, output).get("tests") == verdict


@pytest.mark.parametrize(
    ("line", "is_trusted"),
    [
        ("./check 2>&1 | tail -3", False),
        ("npm test | grep -v noise", False),
        ("pytest; echo done", False),
        ("make test || true", False),
        ("pytest & wait", False),
        ("if node --test; then echo good; fi", False),
        ("if pytest; then echo good; else exit 1; fi", True),
        ("! pytest", False),
        ("for each in a b; do pytest $each; done", False),
        ("for each in a b; do pytest $each || exit 1; done", True),
        ("cd app; pytest -k 'a|b' 2>&1", True),
        ("pytest && echo done;", True),
        ("cat out | grep -q expected", True),
        ("set -o pipefail; pytest | tail", True),
        ("set -e; pytest; echo done", True),
        ("pytest; status=$?; rm out; exit $status", True),
        ("pytest || exit 1", True),
    ],
)
def test_a_status_of_0_is_a_pass_only_if_it_is_that_of_the_tests(line, is_trusted):
    for command in (line, ["env", "CI=1", "/bin/sh", "-c", line]):
        assert result_annotations(command, 0, "").get("tests") == ("pass" if is_trusted else None)
        assert result_annotations(command, 1, "")["tests"] == "fail"


def test_the_options_of_the_shell_count():
    assert (
        result_annotations(["bash", "-eo", "pipefail", "-c", "pytest | tail; ls"], 0, "")["tests"] == "pass"
    )


def test_a_filter_may_have_dropped_the_failure():
    assert not result_annotations("cargo test | head", 0, "test result: ok. 3 passed; 0 failed")
    assert result_annotations("pytest | grep passed", 0, "3 passed in 0.1s")["tests"] == "pass"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_junit_reports(tmp_path, encoding):
    cases = "<testcase/><testcase><failure/><error/></testcase>\r\n<testcase><skipped/></testcase><testcase/>"
    file = tmp_path / "report.xml"
    file.write_text(f'<testsuites tests="99"><testsuite>{cases}</testsuite></testsuites>', encoding)
    assert junit_counts([file, file]) == (4, 2, 2)
    file.write_text(f"<testsuite>{cases}", encoding)
    assert junit_counts([file]) is None

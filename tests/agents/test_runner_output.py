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
        (0, "", "pass"),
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


def test_the_command_is_kept_without_secrets():
    assert "hunter2" not in result_annotations("API_TOKEN=hunter2 pytest", 0, "")["tests.command"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_junit_reports(tmp_path, encoding):
    cases = "<testcase/><testcase><failure/><error/></testcase>\r\n<testcase><skipped/></testcase><testcase/>"
    file = tmp_path / "report.xml"
    file.write_text(f'<testsuites tests="99"><testsuite>{cases}</testsuite></testsuites>', encoding)
    assert junit_counts([file, file]) == (4, 2, 2)
    file.write_text(f"<testsuite>{cases}", encoding)
    assert junit_counts([file]) is None

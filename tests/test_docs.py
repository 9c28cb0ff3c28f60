"""Every command that the README and the docs show runs and prints what they say."""

import random
import re
import shlex
import socket
import string
import subprocess
import sys
from pathlib import Path

import pytest

from overtrace import api
from support.model_endpoint import ModelEndpoint
from support.project import shell, wait_for, write

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# It needs the real agent. The plugin's tests run it.
RUN_ELSEWHERE = "claude plugin "
# These run until they are ended.
SERVERS = ("overtrace serve", "overtrace ui", "overtrace run fix -- npm run dev")
# Their `text` blocks are diagrams.
WITH_DIAGRAMS = ("architecture", "remote-format")

LOGIN = "def login():\n    return {}\n\n\nATTEMPTS = 3\n"
FILES = {
    ".gitignore": "__pycache__\n",
    "Makefile": "test:\n\ttrue\n",
    "a.py": "",
    "auth/login.py": LOGIN.format(0),
    "config/keys.json": "{}\n",
    "pay.py": "def pay():\n    a = 1\n    b = 2\n    return a + b\n",
    "src/app.py": "",
    "tests/test_login.py": "",
}
# Stand-ins for the programs that a person would drive.
PROGRAMS = {
    "claude": """echo '# fixed' >> auth/login.py
        case $OVERTRACE_ATTEMPT in 1) echo '# broken' >> auth/login.py;; 3) echo '# more' >> pay.py;; esac
        overtrace test -- pytest || true""",
    "npm": f"exec {sys.executable} -c 'import socket; socket.create_server((\"127.0.0.1\", 5173)).accept()'",
    "codex": "read answer",
    "vim": 'for save in 1 2 3; do echo $save >> "$1"; overtrace checkpoint; done',
    "pytest": "! grep -q broken auth/login.py && echo '41 passed, 2 skipped in 0.52s'",
}


# What differs from one run to the next: ids, times, sizes, ports, tokens and paths.
VARYING = (
    r"(?<![\w-])(?=[a-f]*\d)[0-9a-f]{6,}\b|\d{4}-\d\d-\d\d(?:[T ][\d:.]+Z?)?|\d+s ago|[\d.]+ [kM]?B\b"
    r"|(?<=127\.0\.0\.1:)\d+|(?<=overtrace_)\S+|/home/me(?:/shop)?|\b5432\b"
)
# A line that shows that the example's command fails.
FAILURE = r'^error: |^Refused: |"ok": false'


def examples():
    """Each is a list of commands, with the lines shown under each. The guide's blocks are one story."""
    for page in PAGES:
        blocks = re.findall(r"(?ms)^```console\n(.*?)^```", page.read_text())
        for number, block in enumerate(["".join(blocks)] if page.stem == "guide" else blocks):
            steps = [step.splitlines() for step in re.split(r"(?m)^\$ ", block)[1:]]
            if steps := [(line, shown) for line, *shown in steps if not line.startswith(RUN_ELSEWHERE)]:
                yield pytest.param(steps, id=f"{page.stem}-{number}")


def assert_printed(shown, output):
    """The page may leave lines out, and align columns otherwise."""
    printed = (" ".join(line.split()) for line in output.splitlines())
    for line in filter(str.strip, shown):
        pattern = ".+".join(map(re.escape, re.split(VARYING, " ".join(line.split()))))
        assert any(re.fullmatch(pattern, each) for each in printed), f"{line}\nis not in:\n{output}"


@pytest.fixture
def story_so_far(project, tmp_path, monkeypatch):
    """The trace `fix` has four steps, of which the third passed its tests."""
    write(tmp_path / "bin", {name: f"#!/bin/sh\n{script}\n" for name, script in PROGRAMS.items()})
    shell("chmod +x *", tmp_path / "bin")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    project.write(FILES)
    project.commit()
    for step in range(2):
        project.write({"a.py": f"{step}\n"})
        api.checkpoint(project.repo, annotations={"tests": "pass"})
    api.fork(project.repo, "worktree", "fix")
    for step in range(1, 5):
        api.write_file(project.repo, path="auth/login.py", content=LOGIN.format(step), trace="fix")
        api.annotate(project.repo, "fix", {"tests": "pass" if step == 3 else ""})
    return project


@pytest.fixture(scope="module")
def model():
    with ModelEndpoint() as endpoint:
        yield endpoint


@pytest.fixture
def database_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def prepare(project, model, database_port, line, shown):
    """Bring about what the line takes for granted, and put real values in place of its examples."""
    repo = project.repo
    if line.startswith('overtrace story note "Share one'):
        api.discard(repo, "fix")
        api.fork(repo, "worktree", "retry")
        for change, result in (("retry_lock.acquire()", "fail"), ("shared_idempotency_key", "pass")):
            api.write_file(repo, path="pay.py", content=FILES["pay.py"].replace("1", change), trace="retry")
            api.annotate(repo, "retry", {"tests": result, "tests.failed": str(int(result == "fail"))})
    if "story blame" in line and shown:
        api.story_land(repo)  # as the sidecar would
    named = re.search(r"overtrace (?:accept|mount) (retry|fix-login)\b", line)
    if named and not repo.find_trace(named[1]):
        api.fork(repo, "worktree", named[1])
        api.write_file(repo, path="pay.py", content=FILES["pay.py"].replace("1", "key"), trace=named[1])
    if "-C ~/shop export" in line or "(orphaned)" in shown:
        shell(
            "git clone -q . ~/shop; overtrace -C ~/shop fork worktree fix-login; rm -rf ~/shop", project.root
        )
    if line == "overtrace ps" and repo.find_trace("search"):
        wait_for(lambda: "waiting" in shell(line, project.root))
    if "import.sh" in line:
        write(Path.home(), {"data.csv": "1\n"})
        script = f'cat "$1"; : </dev/tcp/127.0.0.1/{database_port}'
        api.write_file(repo, path="import.sh", content=script, trace="fix")
    if "overtrace bisect" in line:
        api.write_file(repo, path="auth/login.py", content="broken\n", trace="fix")
    if "held back" in shown:
        api.add_remote(repo, "origin", str(project.root.parent / "remote"), background=False)
        api.write_file(
            repo,
            path="notes/todo.txt",
            content="ghp_" + "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=36)),
            trace="fix",
        )
    if "in another clone" in line:
        api.remove_remote(repo, "origin")
        shell("git clone -q . ../other", project.root)
    if "story link list" in line:
        for key in ("fresh_key()", "shared_key"):
            project.write({"pay.py": FILES["pay.py"].replace("1", key)})
            project.commit(f"Pay with {key}")
            api.story_land(repo)
    if "link accept" in line:
        line = line.replace("LINK", api.story_links(repo)["links"][0]["id"])
    if "story trust" in line:
        project.write({".overtrace.toml": f'[story]\nendpoint = "{model.url}/v1"\n'})
        line = re.sub(r"http://[\d.:]+", model.url, line)
    line = line.replace(".venv/bin/python docs/", f"{sys.executable} {ROOT}/docs/")
    if "--hunk" in line:
        line = re.sub(r"(?<=--hunk )\w+", api.diff(repo, "fix")["files"][0]["hunks"][0]["id"], line)
    return re.sub(r" /(?=tmp/|mnt/|srv/)", f" {project.root.parent}/", line)


@pytest.mark.parametrize("steps", list(examples()))
def test_an_example_runs(story_so_far, model, database_port, steps):
    project = story_so_far
    folder = project.root
    for line, shown in steps:
        folder = folder.with_name("other") if "in another clone" in line else folder
        line = prepare(project, model, database_port, line, "\n".join(shown))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        if line.startswith(SERVERS):
            words = shlex.split(line, comments=True) + ["--listen", "127.0.0.1:0"] * ("serve" in line.split())
            with subprocess.Popen(words, cwd=project.root, **pipes) as server:
                output = next((each for each in server.stdout if "http://127.0.0.1:" in each), "")
                server.terminate()
                server.communicate()
            assert output
        else:
            done = subprocess.run(["bash", "-ec", line], cwd=folder, **pipes)
            output = done.stdout
            assert bool(done.returncode) == any(re.search(FAILURE, each) for each in shown), output
        assert_printed(shown, output)
    with api.Repo(folder) as repo:  # or a background sync would outlive the test
        for remote in api.list_remotes(repo)["remotes"]:
            api.remove_remote(repo, remote["name"], force=True)
        for name in api.trace_names(repo):
            api.unmount(repo, name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_sample_of_output_goes_unchecked(page):
    kinds = set(re.findall(r"(?ms)^```(\w*)\n.*?^```", page.read_text()))
    assert kinds <= {"console", "python", "sh", "toml", *["text"] * (page.stem in WITH_DIAGRAMS)}


def test_the_files_and_tests_that_the_pages_name_exist():
    text = "".join(page.read_text() for page in [*PAGES, ROOT / "CONTRIBUTING.md"])
    files = re.findall(r"`((\w+)/[\w/]+\.(?:py|sql))`", text)
    assert [file for file, top in files if (ROOT / top).is_dir() and not (ROOT / file).exists()] == []
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []

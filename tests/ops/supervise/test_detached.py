import os
import random
import re
import signal
import subprocess
from urllib.request import ProxyHandler, build_opener

import pytest

from overtrace import api
from overtrace.ops.supervise import output, pane, processes, tmux
from overtrace.store.runs import Runs
from support.project import OVERTRACE, wait_for
from support.terminal import PROMPT, Terminal

KEY = "kq8Zr2-correct-horse-77"


def test_a_detached_run_keeps_its_status_and_its_output_as_plain_text(project, runs, home):
    project.write({".env": "DB_PASSWORD=from-the-env-file\n"})
    script = r"""
        printf '\033[31mred\033[0m\n\033]0;title\007old\rnew é\n'
        printf '%0150d %s\n' 0 "$MY_TOKEN"; printf 'from-the-\033[1menv-file\n'
        echo API_KEY=made-in-the-trace > .env.local; echo is made-in-the-trace
        printf '\033[?1049hfull screen\033]never ended'; exit 7
    """
    started = runs.detach("work", script, "--env", "MY_TOKEN", env={**os.environ, "MY_TOKEN": KEY})
    [run] = project.json("wait", "work", status=7)["runs"]
    assert (run["run"], run["state"], run["exit_status"]) == (started["run"], "ended", 7)
    lines = [line for line in project.cli("output", "work").stdout.splitlines() if line]
    assert lines[:2] == ["red", "new é"] and lines[2].endswith(" [redacted]")
    assert lines[3:] == ["[redacted]", "is [redacted]", "full screennever ended"]
    done = project.cli("attach", "work", cwd=home)
    assert "full screen" in done.stdout and "exit status 7" in done.stderr
    assert project.json("ps", cwd=home)["runs"] == []
    assert project.json("ps", "--all", cwd=home)["runs"] == [run]
    stored = [file for file in project.repo.home.rglob("*") if file.is_file()]
    assert not [file for file in stored if KEY.encode() in file.read_bytes()]


def test_no_escape_sequence_loses_output(project, runs):
    losses = ["clear", r"printf '\033[2J\033[3J\033[H'", r"printf '\033c'"]
    losses += [rf"printf '\033{opener}'" for opener in ("]", "P", "X", "^", "_", "k")]
    runs.detach("work", "".join(f"echo line {n}; {loss};" for n, loss in enumerate(losses)) + "printf last")
    api.wait(project.repo)
    lines = [line for line in runs.text("work").splitlines() if line]
    assert lines == [*(f"line {n}" for n in range(len(losses))), "last"]


def test_the_filter_passes_whole_sequences_and_minds_no_split():
    whole = b"a\x1b[31m\x1b]8;;http://a/\x1b\\b\x1b]0;title\a\x1bPtmux;\x1b\x1b]c\a\x1b\\\x1b[2J"
    assert pane.Filter().feed(whole) == whole
    for seed in range(300):
        choose = random.Random(seed)
        pieces = choose.choices([b"\x1b", b"]", b"P", b"[", b"3J", b"\\", b"\a", b"\n", b"text"], k=30)
        at_once, in_pieces = pane.Filter(), pane.Filter()
        expected = at_once.feed(b"".join(pieces)) + at_once.feed(b"")
        assert b"".join(map(in_pieces.feed, [*pieces, b""])) == expected
        assert expected.count(b"text") == pieces.count(b"text")


def test_the_output_ends_with_refusals_and_with_how_the_test_and_the_accept_went(project, runs, home):
    (home / "data.csv").write_text("1\n")
    project.write({"read.sh": "cat ~/data.csv\n"})
    runs.detach("hidden", "sh read.sh")
    runs.detach("failed", "echo x > b.txt", "--accept", "--test", "sh read.sh")
    runs.detach("passed", "echo x > b.txt", "--accept", "--test", "true")
    said = project.cli("wait", "failed", "passed", cwd=home).stderr
    assert "Its tests failed" in said and "Its tests passed" in said
    api.wait(project.repo, ["hidden"])
    refusal = f"Refused: {home}/data.csv; allow it with --readable {home}/data.csv\n"
    assert runs.text("hidden").endswith(refusal)
    assert runs.text("failed").endswith(
        f"{refusal}failed: tests=fail\nNot accepted, because the tests failed.\n"
    )
    assert runs.text("passed") == "passed: tests=pass\nAccepted into the worktree.\n"


def test_ps_and_list_show_previews_that_answer(project, runs):
    server = "python3 -m http.server -b 127.0.0.1"
    runs.detach("one", f"echo one > who; {server} 8000")
    runs.detach("two", f"echo two > who; {server} 8000 & {server} 9000")
    wait_for(lambda: [len(run["ports"]) for run in api.ps()["runs"]] == [1, 2], 90)
    found = {run["trace"]: run["ports"] for run in project.json("ps")["runs"]}
    assert found == {trace["name"]: trace["ports"] for trace in project.json("list")["traces"]}
    assert [each["port"] for each in found["two"]] == [8000, 9000]
    tables = [project.cli(command).stdout for command in ("ps", "list")]
    for name, each in [(trace, port) for trace in found for port in found[trace]]:
        with build_opener(ProxyHandler({})).open(f"{each['url']}/who") as response:
            assert response.read().decode() == f"{name}\n"
        label = each["url"] + (f" ({each['port']})" if name == "two" else "")
        assert all(label in table for table in tables)
    assert len(project.json("stop", "one", "two")["runs"]) == 2
    assert [trace["ports"] for trace in project.json("list")["traces"]] == [[], []]


def test_long_output_keeps_its_end(project, runs):
    runs.detach(
        "work", "seq -f '%g and some more words on this line, to make it longer than that' 60000; echo last"
    )
    api.wait(project.repo)
    text = runs.text("work")
    assert text.startswith(output.OMITTED) and text.endswith("than that\nlast\n")
    assert 500_000 < len(text) <= output.LONGEST_OUTPUT


def test_each_run_gets_its_callers_environment_and_folder_and_cannot_reach_tmux(project, runs):
    script = f'echo "[$ONE][$TWO][$TMUX][$PWD]"; ls {project.repo.home}/terminals; read'
    runs.detach("one", script, env={**os.environ, "ONE": "1;", "TMUX": "/nowhere,1,0"})
    runs.detach("two", script, env={**os.environ, "TWO": "2"}, cwd=project.root / "dir")
    assert f"[1;][][][{project.root}]" in runs.until_printed("one", "No such file")
    assert f"[][2][][{project.root}/dir]" in runs.until_printed("two", "No such file")


def test_attach_shows_the_screen_follows_the_size_and_leaves(project, runs):
    runs.detach("work", 'echo before; while read -r word; do echo "$word $(stty size)"; done; exit 3')
    runs.until("work", "waiting")
    assert project.json("attach", status=2, stdin=subprocess.DEVNULL)["message"] == "attach needs a terminal"
    with Terminal(project.root, {**os.environ, "TMUX": "/nowhere,1,0"}) as terminal:
        terminal.type("overtrace attach\n")
        terminal.expect("before")
        terminal.resize(30, 90)
        wait_for(lambda: terminal.type("size\r") or "size 30 90" in runs.text("work"))
        terminal.type("\x1c")
        assert terminal.status() == 0
        terminal.type("overtrace attach\n")
        terminal.expect("size 30 90")
    assert runs.newest("work")["state"] != "ended"
    with Terminal(project.root, os.environ) as terminal:
        terminal.type("overtrace attach work\n")
        terminal.expect("size")
        terminal.type("\x04")
        terminal.expect("ended with exit status 3")


@pytest.mark.parametrize("victim", ["tmux", "owner"])
def test_a_kill_leaves_no_run_working(project, runs, victim):
    id = runs.detach("work", "echo so far; sleep 600")["run"]
    runs.until_printed("work", "so far")
    with Runs(project.repo.home) as table:
        owner = processes.pid_of(table.find(id).owner)
    server = int(tmux.Server(project.repo.home, id, os.environ).ask("display", "-p", "#{pid}"))
    os.kill(server if victim == "tmux" else owner, signal.SIGKILL)
    assert runs.until("work", "ended")["exit_status"] == (129 if victim == "tmux" else None)
    assert api.wait(project.repo, ["work"])["exit_status"] != 0
    assert runs.text("work") == "so far\n"


def test_a_run_from_before_a_reboot_has_ended(project):
    api.run(project.repo, ["true"], "work")
    with Runs(project.repo.home) as table:
        [run] = table.all()
        # The same process id and start time, in another boot.
        table.add(run._replace(id="old", owner=re.sub("^[^:]*", "x", run.owner), state="working", ended=None))
    assert api.ps()["runs"] == []


@pytest.mark.parametrize("options", [(), ("--no-sandbox",)])
def test_stop_ends_everything_and_accepts_nothing(project, runs, options):
    script = "echo half > b.txt; (setsid sh -c 'trap \"\" TERM; sleep 600' &);"
    script += "trap 'exit 0' TERM; echo up; sleep 600 & wait"
    runs.detach("work", script, "--accept", *options)
    runs.until_printed("work", "up")
    assert project.json("wait", "--timeout", "0", status=124)["code"] == "timeout"
    assert [run["state"] for run in project.json("stop")["runs"]] == ["ended"]
    # Nothing is left to keep it mounted.
    assert api.list_traces(project.repo)["traces"][0]["path"] is None
    assert (project.root / "b.txt").read_text() == "b\n"
    assert project.json("stop", "work")["runs"] == []


@pytest.mark.parametrize("options", ["", "--no-sandbox"])
def test_a_run_ends_wholly_with_its_terminal(project, runs, options):
    with Terminal(project.root, os.environ) as terminal:
        terminal.type(f"{OVERTRACE} run work {options} -- env 'PS1={PROMPT}' bash --norc -i\n")
        terminal.expect(f"Running in(?s:.*){PROMPT}")
        terminal.type(
            "nohup sleep 600 & sh -c 'trap \"\" HUP; echo go$?; while :; do date >> log; sleep 0.1; done'\n"
        )
        terminal.expect("go0")
        assert project.json("attach", "work", status=4)["code"] == "refused"
    runs.until("work", "ended")
    assert api.list_traces(project.repo)["traces"][0]["path"] is None


def test_a_refusal_reaches_the_caller_and_leaves_nothing(project, runs):
    assert "not a trace name" in runs.detach("a/b", "true", status=2)["message"]
    assert runs.detach("work", "true", "--no-net", "--no-sandbox", status=2)["code"] == "usage"
    assert api.ps(all=True)["runs"] == api.list_traces(project.repo)["traces"] == []
    api.run(project.repo, ["true"], "work")
    assert project.json("output", "work", status=5)["code"] == "not_found"

"""`run` on a terminal. Marks are computed, as in `$((6*7))`, so that the echo of typing cannot match."""

import os
import sys

import pytest

from support.terminal import PROMPT, Terminal

RUN = "overtrace run work --"


@pytest.fixture
def terminal(project):
    with Terminal(project.root, os.environ) as terminal:
        yield terminal


def start(terminal, script, after=""):
    terminal.type(f"{RUN} bash -c '{script}' {after}\n")
    terminal.expect("up42")


def test_ctrl_c_is_the_commands_to_handle(terminal):
    start(terminal, 'trap "echo caught$((1+1))" INT; echo up$((6*7)); until read line; do :; done; exit 5')
    terminal.type("\x03")
    terminal.expect("caught2")
    terminal.type("go\n")
    assert terminal.status() == 5


@pytest.mark.parametrize("after", ["", "< /dev/null"])
def test_ctrl_c_ends_a_command_that_does_not_handle_it(terminal, after):
    start(terminal, "echo up$((6*7)); exec sleep 1000", after)
    terminal.type("\x03")
    assert terminal.status() == 130


@pytest.mark.parametrize("shell", ["eval", "bash -c"])
@pytest.mark.parametrize("after", ["", "< /dev/null"])
def test_ctrl_c_ends_the_loop_or_script_around_it(terminal, project, shell, after):
    (project.root / "job").write_text("echo up$((6*7)); exec sleep 1000")
    terminal.type(f"{shell} 'for n in 1 2; do {RUN} sh job {after}; exit 9; done'\n")
    terminal.expect("up42")
    terminal.type("\x03")
    terminal.expect("no changes")
    assert terminal.status() == 130


def test_a_status_of_130_alone_ends_no_script(terminal):
    terminal.type(f"""bash -c '{RUN} sh -c "exit 130"; exit 3'\n""")
    assert terminal.status() == 3


@pytest.mark.parametrize("after", ["", "| cat"])
def test_ctrl_z_stops_it_and_fg_brings_it_back(terminal, after):
    start(terminal, "echo up$((6*7)); while read line; do echo got-$line; done", after)
    for word in ("first", "second"):
        terminal.type(f"{word}\n")
        terminal.expect(f"got-{word}")
        terminal.type("\x1a")
        assert "Stopped" in terminal.expect(PROMPT)
        terminal.type("fg\n")
        terminal.expect("while read")
    terminal.type("\x04")
    assert terminal.status() == 0


def test_a_command_that_stops_itself_gives_the_shell_back(terminal):
    start(terminal, "echo up$((6*7)); kill -STOP $$; exit 4")
    assert "Stopped" in terminal.expect(PROMPT)
    terminal.type("fg\n")
    assert terminal.status() == 4


@pytest.mark.parametrize("after", ["", "| cat"])
def test_a_resize_reaches_the_command(terminal, after):
    start(terminal, 'trap "stty size; exit" WINCH; echo up$((6*7)); while :; do sleep 0.05; done', after)
    terminal.resize(31, 171)
    terminal.expect("31 171")
    assert terminal.status() == 0


@pytest.mark.parametrize("shell", ["sh", "bash --norc"])
def test_an_interactive_shell_has_job_control(terminal, shell):
    terminal.type(f"PS1='<inner>' {RUN} {shell}\n")
    assert "job control" not in terminal.expect("(?<!')<inner>")
    terminal.type("sh -c 'echo up$((6*7)); exec sleep 1000'\n")
    terminal.expect("up42")
    terminal.type("\x03")
    terminal.expect("<inner>")
    terminal.type("exit 6\n")
    assert terminal.status() == 6


def test_the_command_cannot_type_into_the_terminal(terminal):
    code = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b'x')"
    terminal.type(f'{RUN} {sys.executable} -c "{code}"\n')
    terminal.expect("Operation not permitted")
    assert terminal.status() == 1


@pytest.mark.parametrize("trace", ["work", "worktree"])
def test_tests_have_a_terminal_and_ctrl_c_leaves_no_label(terminal, project, trace):
    project.mount()
    terminal.type(f"overtrace test {trace} -- sh -c 'test -t 1 && echo up$((6*7)) && exec sleep 1000'\n")
    terminal.expect("up42\r\n")
    terminal.type("\x03")
    terminal.expect("keeps its labels")
    assert terminal.status() == 130

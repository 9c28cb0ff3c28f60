"""Each trace's own ports, and how the host reaches them. Only the loopback is used."""

import socket
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import pytest

from overtrace.overlayfs.network import client, previews
from overtrace.overlayfs.network.ports import ports
from support.networks import PROBE, PYTHON, SERVER, Runs, eventually, started
from support.project import write
from support.sandboxed import as_ordinary_user


@pytest.fixture
def runs(project):
    return Runs(project)


def fetch(url):
    with build_opener(ProxyHandler({})).open(url) as response:
        return response.read().decode()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_three_traces_serve_one_port_and_chromium_previews_each(runs):
    from playwright.sync_api import sync_playwright

    servers = {"a": ("a", "127.0.0.1"), "b": ("b", "::1"), "c": ("c --no-net", "0.0.0.0")}
    with ExitStack() as stack, sync_playwright() as playwright:
        for name, (options, address) in servers.items():
            stack.enter_context(runs.serve(options, name, address, 5173))
        assert runs.probe("a", "tcp:127.0.0.1:5173")[0] == ["a"]
        assert runs.probe("b", "tcp:::1:5173", "tcp:127.0.0.1:5173")[0] == ["b", "-"]
        assert (
            runs.probe("c --no-net", "tcp:127.0.0.1:5173")[0]
            == runs.probe("c", "tcp:localhost:5173")[0]
            == ["c"]
        )
        page = playwright.chromium.launch(executable_path="/usr/bin/chromium").new_page()
        for name in servers:
            page.goto(eventually(lambda name=name: runs.previews(name))[5173])
            assert page.inner_text("body") == name


def test_a_preview_keeps_its_address_and_says_when_that_is_taken(runs, project):
    def preview():
        with runs.serve("t", "hello", "127.0.0.1", 3000, stderr=subprocess.PIPE) as run:
            folder = project.repo.store.trace_folder(project.repo.trace("t"))
            url = eventually(lambda: ports(folder))[0]["url"]
            assert fetch(url) == "hello"
            errors = run.communicate()[1]
        assert f"Port 3000 is at {url}" in errors and ports(folder) == []
        eventually(lambda: not client.is_running(folder))
        return url, errors

    usual, _ = preview()
    with socket.create_server(("127.0.0.1", int(usual.rpartition(":")[2]))):
        other, errors = preview()
    assert other != usual and "which is taken" in errors
    assert preview()[0] == usual


def test_a_browser_calls_back_to_an_agents_login_but_not_to_any_server(runs):
    port = free_port()
    with runs.serve("t --agent claude", "login", "127.0.0.1", port):
        eventually(lambda: runs.previews("t"))
        assert fetch(f"http://localhost:{port}/callback") == "login"
    with runs.serve("t", "plain", "127.0.0.1", port):
        eventually(lambda: runs.previews("t"))
        socket.create_server(("127.0.0.1", port)).close()


def test_a_host_port_that_the_trace_is_using_is_refused(runs):
    with runs.serve("t", "own", "127.0.0.1", 5432):
        done = runs("run", "t", "--host-port", 5432, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (4, "")
    assert "port 5432 cannot be opened: the trace is using that port" in done.stderr


def test_a_failed_run_names_the_port_and_paths_that_it_was_refused(runs, project, home):
    (home / "my data").write_text("x")
    script = 'cat "$HOME/my data" .e""nv ~/absent; {} probe.py tcp:localhost:{} tcp:localhost:{}; exit $1'
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        project.write({".env": "A=1\n", "job.sh": script.format(PYTHON, port, free_port())})
        assert "Refused" not in runs("run", "t", "--", "sh", "job.sh", 0).stderr
        for operation in ("run", "test"):
            errors = runs(operation, "t", "--", "sh", "job.sh", 1).stderr
            assert sorted(line for line in errors.splitlines() if line.startswith("Refused")) == [
                'Refused: .env; allow it with allow = [".env"] in .overtrace.toml',
                f"Refused: {home}/my data; allow it with --readable '{home}/my data'",
                f"Refused: localhost:{port}; allow it with --host-port {port}",
            ]


def test_a_command_still_ends_when_nobody_reads_its_errors(runs):
    words = [*runs.program, "run", "--json", "--", "yes"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stderr.readline()
        run.stderr.close()
        assert run.wait() == 141


def test_a_detached_runs_output_ends_with_what_was_refused(runs):
    probe = [*PYTHON.split(), "probe.py", "tcp:other.invalid:80"]
    assert runs("run", "t", "--detach", "--allow-host", "site.invalid", "--", *probe).returncode == 0
    runs("wait", "t")
    assert "Refused: other.invalid; allow it with --allow-host other.invalid" in runs("output", "t").stdout


def test_host_ports_and_previews_for_an_ordinary_user(tmp_path):
    write(tmp_path / "repo", {"server.py": SERVER, "probe.py": PROBE})
    named, other = free_port(), free_port()
    script = f"""
        cd repo; mkfifo ../input
        overtrace run t --host-port {named} -- python probe.py tcp:localhost:{named} tcp:localhost:{other}
        overtrace run t -- python server.py own 127.0.0.1 80 < ../input >&2 &
        exec 3> ../input
        until at=$(overtrace list | grep -o '127.0.0.1:[0-9]*'); do sleep 0.1; done
        python probe.py tcp:$at; exec 3>&-; wait $!
    """
    with started([*PYTHON.split(), "-c", SERVER, "host", "127.0.0.1", str(named), str(other)]):
        done = as_ordinary_user(script, tmp_path)
    assert (done.returncode, done.stdout.split()) == (0, ["host", "-", "own"]), done.stderr


def test_the_test_of_a_run_and_bisect_say_which_host_port_was_refused(runs):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        line = f"{PYTHON} -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\""
        for done in (
            runs("run", "t", "--test", line, "--", "touch", "new"),
            runs("bisect", "t", "--", "sh", "-c", line),
            runs("bisect", "t", "--", "sh", "-c", f"test ! -e new || {line}"),
        ):
            assert f"Refused: localhost:{port}; allow it with --host-port {port}" in done.stderr


def test_a_server_that_starts_at_the_limit_gets_its_preview_once_another_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(previews, "_MOST_PREVIEWS", 1)
    (tmp_path / "network").mkdir()
    problems, server = [], (SimpleNamespace(runs=[]), ["127.0.0.1"])
    shown = previews.Previews(tmp_path, problems.append)
    shown.update({3000: server, 4000: server})
    assert list(shown.urls) == [3000] and problems
    shown.update({4000: server})
    assert list(shown.urls) == [4000]
    shown.update({})

"""Connections out of a run behave as the host's do. Every address is in the test's own namespaces."""

from contextlib import ExitStack

import pytest

from support.networks import PYTHON, REMOTE, REMOTE_6, Runs, World, eventually, started

# Reads to the end, notes how much came, and only then sends it back in pieces.
ECHO = r"""
import socket, sys, threading, time

def serve(connection):
    with connection:
        time.sleep(0.2)  # so that the client's data queues on the way
        data = connection.makefile("rb").read()
        print(len(data), file=open(sys.argv[1], "a"), flush=True)
        try:
            for start in range(0, len(data), 50_001):
                connection.sendall(data[start : start + 50_001])
        except OSError:
            pass

def accept():
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

listener = socket.create_server(("::", 7000), family=socket.AF_INET6, dualstack_ipv6=True, backlog=999)
threading.Thread(target=accept, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
"""

CLIENT = r"""
import random, socket, sys
own = socket.create_server(("", 7000))
sent = {}
for host in sys.argv[1:]:
    for size in (0, 5, 70_000, 3_000_000, *[100] * 20):
        connection = socket.create_connection((host, 7000), timeout=60)
        assert connection.getpeername()[:2] == (host, 7000)
        sent[connection] = random.Random(len(sent)).randbytes(size)
    try:
        socket.create_connection((host, 7001), timeout=60)
    except ConnectionRefusedError:
        print("refused")
for connection, data in sent.items():
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)
print(all(connection.makefile("rb").read(len(data) + 1) == data for connection, data in sent.items()))
"""


@pytest.fixture
def runs(project, tmp_path):
    with ExitStack() as stack:
        world = World(tmp_path, stack)
        stack.enter_context(started([*world.there, *PYTHON.split(), "-c", ECHO, tmp_path / "sizes"]))
        yield Runs(project, world)


def test_the_reply_is_whole_after_the_client_has_shut_down_its_sending_side(runs):
    done = runs("run", "t", "--", *PYTHON.split(), "-c", CLIENT, REMOTE, REMOTE_6)
    assert done.stdout.split() == ["refused", "refused", "True"], done.stderr
    assert "1023" not in done.stderr


def test_what_a_run_sends_just_before_it_ends_arrives(runs, tmp_path):
    script = f"import socket; socket.create_connection(('{REMOTE}', 7000)).sendall(bytes(9_000_000))"
    assert runs("run", "t", "--", *PYTHON.split(), "-c", script).returncode == 0
    sizes = tmp_path / "sizes"
    assert eventually(lambda: sizes.exists() and sizes.read_text()) == "9000000\n"

"""What a run can reach. Every address here lives in namespaces that the test has made."""

import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.networks import (
    HOST,
    HOST_6,
    HOST_OTHER,
    LINK_LOCAL,
    PYTHON,
    REMOTE,
    REMOTE_6,
    Runs,
    World,
    eventually,
)

INWARD = [f"tcp:{address}:8000" for address in ("127.0.0.1", "::1", HOST, HOST_6, HOST_OTHER, LINK_LOCAL)]


@pytest.fixture
def world(tmp_path):
    with ExitStack() as stack:
        yield World(tmp_path, stack)


@pytest.fixture
def runs(project, world, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return Runs(project, world)


def options_of(data):
    return {each["target"]: each["option"] for each in data["refused"]}


def test_a_run_connects_out_but_not_to_the_host_or_a_link_local_address(runs, world):
    assert world.probe(*INWARD) == ["host"] * 5 + ["remote"]
    outward = ["tcp:site.test:8000", f"tcp:{REMOTE_6}:8000", f"udp:{REMOTE}:8000"]
    # A socket that is bound to the interface gets past any route.
    sideways = [f"bound:{address}:8000" for address in ("127.0.0.1", HOST, HOST_6, LINK_LOCAL, "192.0.0.1")]
    sideways += [
        f"udp:{HOST}:8000",
        f"bound-udp:{HOST}:8000",
        "bound-udp:224.0.0.1:8000",
        "tcp:inward.test:8000",
    ]
    answers, data = runs.probe("t", *outward, *INWARD, *sideways)
    assert answers == ["remote"] * 3 + ["-"] * (len(INWARD) + len(sideways))
    assert options_of(data)["localhost:8000"] == options_of(data)[f"{HOST}:8000"] == "--host-port 8000"
    assert options_of(data)[f"{LINK_LOCAL}:8000"] == "--host-net"


def test_host_port_and_host_net_open_what_they_name(runs):
    assert runs.probe("t --host-port 8000", *INWARD)[0] == ["host"] * 5 + ["-"]
    assert runs.probe("t --host-net", *INWARD)[0] == ["host"] * 5 + ["remote"]
    targets = ("tcp:localhost:8000", f"tcp:{REMOTE}:8000", "tcp:site.test:8000")
    assert runs.probe("t --no-net --host-port 8000", *targets)[0] == ["host", "-", "-"]


def test_an_address_that_the_host_gains_during_a_run_is_closed_too(runs, world):
    script = f"""echo ready; read go; until ip route show table local | grep -q 10.79.0.1; do sleep 0.05; done
        {PYTHON} probe.py tcp:10.79.0.1:8000 bound:10.79.0.1:8000"""
    with runs.start("t", script) as run:
        world.shell("ip addr add 10.79.0.1/32 dev lo")
        assert run.communicate("\n")[0].split() == ["-", "-"]
    assert world.probe("tcp:10.79.0.1:8000") == ["host"]


def test_listed_hosts_alone_are_reached_even_beside_an_open_run(runs, world):
    allowed = ["proxy:site.test:8000", "tcp:site.test:80", "tcp:a.b.wild.test:80", "tcp:db.test:8000"]
    denied = ["proxy:other.test:8000", "tcp:secret.other.test:80", "tcp:wild.test:80", "proxy:db.test:80"]
    denied += [f"{how}:{address}:8000" for how in ("tcp", "udp") for address in (REMOTE, REMOTE_6)]
    denied += [f"proxy:{REMOTE}:8000", f"udp:{REMOTE}:53", "udp:site.test:80", "tcp=other.test:site.test:80"]
    # A listed name that points at the host, and the server of the open run, which could be a proxy.
    denied += ["proxy:inward.wild.test:8000", "tcp:127.0.0.1:9000", *INWARD]
    options = "t --allow-host Site.Test. --allow-host *.wild.test,db.test:8000"
    with runs.serve("t --host-port 8000", "open", "127.0.0.1", 9000):
        answers, data = runs.probe(options, *allowed, *denied)
    assert answers == ["remote"] * len(allowed) + ["-"] * len(denied)
    assert b"other" not in (world.folder / "asked.log").read_bytes()
    assert data["reached"] == ["a.b.wild.test:80", "db.test:8000", "site.test:80", "site.test:8000"]
    assert options_of(data).items() >= {
        ("other.test:8000", "--allow-host other.test"),
        ("secret.other.test", "--allow-host secret.other.test"),
        (f"{REMOTE}:8000", f"--allow-host {REMOTE}"),
        ("inward.wild.test:8000", "--host-port 8000"),
    }


def test_a_tunnel_to_a_listed_host_cannot_ask_for_another_site(runs):
    script = """if 1:
        import http.client, os, ssl
        for name in ("site.test", "other.test"):
            tunnel = http.client.HTTPConnection(os.environ["https_proxy"][7:])
            tunnel.set_tunnel("site.test", 8000)
            tunnel.connect()
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(tunnel.sock, server_hostname=name)
            except OSError as error:  # The server does not speak TLS, which shows that it answered.
                print("WRONG_VERSION" in str(error) or "RECORD_LAYER" in str(error))
    """
    done = runs("run", "--allow-host", "site.test", "--", *PYTHON.split(), "-c", script)
    assert done.stdout.split() == ["True", "False"], done.stderr
    assert (
        "Reached: site.test:8000\nRefused: other.test:8000; allow it with --allow-host other.test"
        in done.stderr
    )


def test_a_proxy_on_the_host_opens_by_itself_but_is_no_way_round_a_list(runs, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://localhost:8000")
    assert runs.probe("t", "proxy:any.test:81")[0] == ["host"]
    targets = ("proxy:site.test:81", "proxy:other.test:81", "tcp:127.0.0.1:8000")
    assert runs.probe("t --allow-host site.test", *targets)[0] == ["host", "-", "-"]


def test_the_users_settings_apply_and_options_override_their_kind(runs, home):
    file = home / ".config/overtrace/config.toml"
    file.parent.mkdir(parents=True)
    file.write_text('[sandbox]\nhost_ports = [8000]\nallow_hosts = ["site.test"]\n')
    targets = ("tcp:localhost:8000", "tcp:site.test:80", "tcp:other.test:80")
    assert runs.probe("t", *targets)[0] == ["host", "remote", "-"]
    assert runs.probe("t --no-net", *targets)[0] == ["host", "-", "-"]


def children(pid):
    return [int(n) for file in Path(f"/proc/{pid}/task").glob("*/children") for n in file.read_text().split()]


@pytest.mark.parametrize("victim", ["pasta", "network"])
def test_a_killed_process_closes_the_network_and_the_run_says_so(victim, runs, project):
    from overtrace.system.process import Service, start_time

    script = f"echo ready; read go; {PYTHON} probe.py bound:{REMOTE}:8000 tcp:127.0.0.1:8000 tcp:{HOST}:8000"
    with runs.start("t", script, stderr=subprocess.PIPE) as run:
        folder = project.repo.store.trace_folder(project.repo.trace("t"))
        holder = Service(folder / "network", "network").running().pid
        (pasta,) = [
            pid for pid in children(holder) if Path(f"/proc/{pid}/comm").read_text().startswith("pas")
        ]
        os.kill(pasta if victim == "pasta" else holder, signal.SIGKILL)
        eventually(lambda: not start_time(pasta) or ") Z" in Path(f"/proc/{pasta}/stat").read_text())
        output, errors = run.communicate("\n")
    assert output.split() == ["-"] * 3
    assert "was killed" in errors and "cut this run off from the network" in errors
    assert runs.probe("t", f"tcp:{REMOTE}:8000")[0] == ["remote"]

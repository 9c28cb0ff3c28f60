"""A made-up host and a made-up internet, in namespaces that have no route to anything real."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

from support.project import OVERTRACE

HOST, HOST_6, HOST_OTHER = "10.77.0.1", "fd77::1", "10.78.0.1"
REMOTE, REMOTE_6, LINK_LOCAL = "10.77.0.2", "fd77::2", "169.254.77.77"
PYTHON = f"{sys._base_executable} -I -S"

# Answers HTTP and UDP with its label on every address. With "dns", it also serves names on the loopback.
SERVER = r"""
import socket, sys, threading
label, address, *ports = sys.argv[1:]
family = socket.AF_INET6 if ":" in address else socket.AF_INET

def http(listener):
    while True:
        connection = listener.accept()[0]
        try:
            connection.recv(9999)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + label.encode())
        except OSError:
            pass
        connection.close()

def udp(server, answer):
    while True:
        query, asker = server.recvfrom(9999)
        server.sendto(answer(query), asker)

def dns(query):
    with open("asked.log", "ab") as log:
        log.write(query)
    address = "127.0.0.1" if b"inward" in query else "10.77.0.2"
    is_a = query[-4:-2] == b"\0\1"
    record = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + socket.inet_aton(address)
    return query[:2] + b"\x81\x80\0\1\0" + bytes([is_a]) + bytes(4) + query[12:] + record * is_a

for port in ports:
    datagrams = socket.socket(socket.AF_INET if port == "dns" else family, socket.SOCK_DGRAM)
    datagrams.bind(("127.0.0.1", 53) if port == "dns" else (address, int(port)))
    threading.Thread(target=udp, args=(datagrams, dns if port == "dns" else lambda _: label.encode())).start()
    if port != "dns":
        listener = socket.create_server((address, int(port)), family=family, dualstack_ipv6=address == "::")
        threading.Thread(target=http, args=(listener,)).start()
print("ready", flush=True)
sys.stdin.read()
import os; os._exit(0)
"""

# Prints who answers each of its arguments, or "-". `HOW:HOST:PORT`, where `bound` binds to the interface.
PROBE = r"""
import socket, sys
for word in sys.argv[1:]:
    how, _, rest = word.partition(":")
    host, _, port = rest.rpartition(":")
    try:
        if how == "proxy":
            import urllib.request
            print(urllib.request.urlopen(f"http://{rest}/").read().decode())
            continue
        kind = socket.SOCK_DGRAM if "udp" in how else socket.SOCK_STREAM
        family, _, _, _, address = socket.getaddrinfo(host, port, type=kind)[0]
        with socket.socket(family, kind) as probe:
            # Silence is the expected answer to these, and no test of an open path uses them alone.
            probe.settimeout(0.3 if "bound" in how else 20)
            if "bound" in how:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
            probe.connect(address)
            site = how.partition("=")[2] or f"[{host}]"
            probe.send(f"GET / HTTP/1.0\r\nHost: {site}\r\n\r\n".encode())
            print(probe.recv(9999).decode().rpartition("\n")[2] or "-")
    except OSError:
        print("-")
"""


def eventually(find):
    while not (found := find()):
        time.sleep(0.05)
    return found


@contextmanager
def started(command, **options):
    """A program that prints "ready", and ends when its input does."""
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            with suppress(BrokenPipeError):
                process.stdin.close()


class World:
    """The host serves `host` on port 8000 and resolves names on its loopback. Elsewhere, `remote` answers."""

    def __init__(self, folder, stack: ExitStack):
        self.folder = folder
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        wait = ["sh", "-c", "echo ready; exec cat"]
        host = stack.enter_context(started(["unshare", "-Urnm", *wait]))
        self.enter = ["nsenter", "--preserve-credentials", "-U", "-n", "-m", f"--target={host.pid}"]
        remote = stack.enter_context(started([*self.enter, "unshare", "-n", *wait]))
        self.there = [*self.enter[:-1], f"--target={remote.pid}"]
        self.shell(
            f"""mount --bind {folder}/resolv.conf /etc/resolv.conf
            ip link add wire type veth peer name far netns {remote.pid}
            ip link set lo up; ip link set wire up
            ip addr add {HOST}/24 dev wire; ip addr add {HOST_6}/64 dev wire nodad
            ip addr add {HOST_OTHER}/32 dev lo; ip route add default via {REMOTE}
            nsenter -n --target={remote.pid} sh -ec 'ip link set lo up; ip link set far up
                ip addr add {REMOTE}/24 dev far
                ip addr add {REMOTE_6}/64 dev far nodad; ip addr add {LINK_LOCAL}/32 dev far'"""
        )
        server = [*PYTHON.split(), "-c", SERVER]
        stack.enter_context(started([*self.enter, "env", "-C", folder, *server, "host", "::", "8000", "dns"]))
        stack.enter_context(started([*self.there, *server, "remote", "::", "80", "8000"]))

    def shell(self, script):
        return subprocess.run(
            [*self.enter, "sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def probe(self, *targets):
        """From the host itself."""
        command = [*self.enter, *PYTHON.split(), "-c", PROBE, *targets]
        return subprocess.run(command, capture_output=True, text=True).stdout.split()


class Runs:
    """Runs overtrace in a project, on the real host or in a `World`."""

    def __init__(self, project, world=None):
        project.write({"server.py": SERVER, "probe.py": PROBE})
        self.program = [*(world.enter if world else ()), "env", "-C", str(project.root), OVERTRACE]

    def __call__(self, *words):
        return subprocess.run([*self.program, *map(str, words)], capture_output=True, text=True)

    def probe(self, options, *targets):
        """Who answered each target, and the run's data."""
        done = self("run", "--json", *options.split(), "--", *PYTHON.split(), "probe.py", *targets)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stderr.split(), json.loads(done.stdout)["data"]

    def start(self, options, script, **more):
        return started([*self.program, "run", *options.split(), "--", "sh", "-ec", script], **more)

    def serve(self, options, label, address, *ports, **more):
        return self.start(
            options, f"{PYTHON} server.py {label} {address} {' '.join(map(str, ports))}", **more
        )

    def previews(self, trace):
        traces = json.loads(self("list", "--json").stdout)["data"]["traces"]
        return {each["port"]: each["url"] for t in traces if t["name"] == trace for each in t["ports"]}

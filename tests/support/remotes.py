"""Real remotes on loopback: `overtrace serve`, and a link to it that can fail."""

import os
import select
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import zstandard

from overtrace import api
from overtrace.remote.format.packs import read_pack

from .project import OVERTRACE


class Server(NamedTuple):
    url: str
    pid: int
    log: Path

    def requests(self):
        return self.log.read_text().splitlines()


@contextmanager
def serving(storage, log, *options, listen="127.0.0.1:0"):
    command = [OVERTRACE, "serve", "--storage", str(storage), "--listen", listen, *map(str, options)]
    environ = {**os.environ, "TMPDIR": str(log.parent)}
    with (
        open(log, "w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=environ) as process,
    ):
        try:
            ready = process.stdout.readline()
            assert ready.startswith("Serving on "), log.read_text()
            yield Server(ready.split()[2], process.pid, log)
        finally:
            process.terminate()
    assert "Traceback" not in log.read_text(), log.read_text()


class Link:
    """Forwards connections to a server, and drops them all once `budget` bytes have passed."""

    def __init__(self, url):
        self.target = ("127.0.0.1", int(url.rpartition(":")[2]))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.budget = float("inf")
        self._threads = [threading.Thread(target=self._accept)]
        self._threads[0].start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self.listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._threads.append(threading.Thread(target=self._carry, args=self.listener.accept()[:1]))
                self._threads[-1].start()

    def _carry(self, client):
        with client, socket.create_connection(self.target) as server, suppress(OSError):
            while self.budget > 0:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(int(min(1 << 16, self.budget)))
                if not data:
                    return
                self.budget -= len(data)
                (server if source is client else client).sendall(data)


def stored_bytes(folder):
    """Everything in a remote's folder, unpacked."""
    found = []
    for file in Path(folder).glob("repositories/*/*/*"):
        if file.parent.name == "packs":
            found += [data for _, _, data in read_pack(file.read_bytes())]
        else:
            found.append(zstandard.decompress(file.read_bytes()[5:]))
    return b"\n".join(found)


def sync(project, **options):
    """The report of a sync with the one remote."""
    (report,) = api.sync(project.repo, **options)["remotes"]
    return report


def names(project):
    return sorted(trace.name for trace in project.repo.store.traces.where("kind = 'overlay'"))


def history(project, trace):
    """What every machine must agree on."""
    store = project.repo.store
    return [
        (
            each.id,
            each.tree,
            each.time,
            each.cause,
            each.message,
            each.process,
            store.checkpoints.annotations(each),
        )
        for each in store.checkpoints.line(project.repo.trace(trace).n)
    ]

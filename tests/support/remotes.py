"""Real remotes on loopback: `overtrace serve`, SeaweedFS, and a link between them that can fail."""

import json
import os
import select
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import zstandard

from overtrace import api
from overtrace.remote.backends.s3 import S3Bucket
from overtrace.remote.errors import Unreachable
from overtrace.remote.format.packs import read_pack

from .project import OVERTRACE

WEED = Path(__file__).parents[2] / "build/tools/seaweedfs/bin/weed"
S3_KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret"}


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


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def seaweed(folder):
    """Yields the S3 endpoint of a SeaweedFS that takes `S3_KEYS`."""
    key, secret = S3_KEYS.values()
    identity = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}]}
    config = {"identities": [identity | {"actions": ["Admin", "Read", "Write", "List"]}]}
    (folder / "s3.json").write_text(json.dumps(config))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = [
        *(f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=s3.json"),
        *("-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=30", "-master.telemetry=false"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(
            [WEED, "-logdir", folder, "server", *options], cwd=folder, stdout=log, stderr=log
        ) as weed,
    ):
        try:
            deadline = time.monotonic() + 120
            while True:
                with suppress(Unreachable):
                    # The second write waits until the bucket has volumes.
                    bucket = S3Bucket(f"s3://traces?endpoint={endpoint}", S3_KEYS)
                    if all(bucket.create(f"ready/{os.urandom(4).hex()}", b"yes") for _ in range(2)):
                        break
                assert weed.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)
            yield endpoint
        finally:
            weed.kill()  # asked politely, it takes half a minute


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

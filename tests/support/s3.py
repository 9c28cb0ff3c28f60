"""An S3 server on loopback: SeaweedFS where `scripts/setup` could install it, and otherwise moto."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from overtrace.remote.backends.s3 import S3Bucket
from overtrace.remote.errors import Unreachable

TOOLS = Path(__file__).parents[2] / "build/tools"
WEED = TOOLS / "seaweedfs/bin/weed"
S3_KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret"}

_MOTO = """
import json, sys
from moto import settings
from moto.core import DEFAULT_ACCOUNT_ID
from moto.iam.models import iam_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import run_simple

iam = iam_backends[DEFAULT_ACCOUNT_ID]["aws"]
iam.create_user("us-east-1", "test")
policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]}
iam.put_user_policy("test", "all", json.dumps(policy))
key = iam.create_access_key("test")
key.access_key_id, key.secret_access_key = sys.argv[2:]
s3_backends[DEFAULT_ACCOUNT_ID]["aws"].create_bucket("traces", "us-east-1")
settings.INITIAL_NO_AUTH_ACTION_COUNT = 0
# One request at a time, since its conditional put is not atomic between threads.
run_simple("127.0.0.1", int(sys.argv[1]), DomainDispatcherApplication(create_backend_app), threaded=False)
"""


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def s3_server(folder):
    """Yields the endpoint of a server that takes `S3_KEYS` for the bucket `traces`."""
    port, command = _seaweed(folder) if WEED.exists() else _moto()
    endpoint = f"http://127.0.0.1:{port}"
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while True:
                with suppress(Unreachable):
                    # SeaweedFS holds the second write until the bucket has volumes.
                    bucket = S3Bucket(f"s3://traces?endpoint={endpoint}", S3_KEYS)
                    if all(bucket.create(f"ready/{os.urandom(4).hex()}", b"yes") for _ in range(2)):
                        break
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)
            yield endpoint
        finally:
            server.kill()  # asked politely, SeaweedFS takes half a minute


def _seaweed(folder):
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
    return ports["s3.port"], [WEED, "-logdir", folder, "server", *options]


def _moto():
    (port,) = free_ports(1)
    return port, [TOOLS / "moto/bin/python", "-c", _MOTO, str(port), *S3_KEYS.values()]

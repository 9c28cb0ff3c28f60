"""Inside a sandbox, send an operation to the `run` process outside. Hooks wait on this: import little."""

from __future__ import annotations

import _socket  # the wrapper module takes longer to import than the request takes
import json
import os
from collections.abc import Mapping
from contextlib import suppress

from overtrace.store.errors import OvertraceError, error_from_json


def forward(
    address: str, folder: str, module: str, operation: str, arguments: Mapping[str, object]
) -> object:
    request = {
        "module": module,
        "operation": operation,
        "arguments": arguments,
        "cwd": os.path.realpath(folder),
    }
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    line = b""
    try:
        with suppress(OSError):
            connection.connect(address)
            with suppress(ConnectionError):  # it has refused a request that is too long, and says so
                connection.sendall(json.dumps(request).encode() + b"\n")
            with open(connection.fileno(), "rb", closefd=False) as stream:
                line = stream.readline()
    finally:
        connection.close()
    if not line.endswith(b"\n"):
        raise OvertraceError(
            f"no `overtrace run` answers at {address}", "outside a sandbox, unset OVERTRACE_SOCKET"
        )
    reply = json.loads(line)
    if "error" in reply:
        raise error_from_json(reply["error"])
    return reply["result"]

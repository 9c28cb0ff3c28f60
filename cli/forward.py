"""Inside a sandbox, send an operation to the `run` process outside. Hooks wait on this: import little."""

from __future__ import annotations

import os
from collections.abc import Mapping

from overtrace.store.errors import OvertraceError
from overtrace.system import ipc

USE_THE_TOOLS = "use overtrace's MCP tools, and run tests without `overtrace test`: hooks record the result"


def forward(
    address: str, folder: str, module: str, operation: str, arguments: Mapping[str, object]
) -> object:
    request = {"module": module, "arguments": arguments, "cwd": os.path.realpath(folder)}
    try:
        return ipc.call(address, operation, request)
    except PermissionError:
        raise OvertraceError(
            "the agent's own sandbox keeps this command from reaching overtrace", USE_THE_TOOLS
        ) from None
    except (ipc.NotListening, ipc.NoReply):
        raise OvertraceError(
            f"no `overtrace run` answers at {address}", "outside a sandbox, unset OVERTRACE_SOCKET"
        ) from None

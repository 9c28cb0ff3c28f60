"""The MCP server's frame: how a tool reaches the API, and what its results and errors look like."""

from __future__ import annotations

import json
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from importlib.metadata import version
from inspect import cleandoc
from typing import Any, TypeVar

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from overtrace.cli.invocation import Invocation
from overtrace.store.errors import OvertraceError

Result = dict[str, Any]
_Tool = TypeVar("_Tool", bound=Callable[..., Result])

# Characters of JSON in one result. Claude Code warns at 10,000 tokens and refuses 25,000.
MAX_RESULT = 60_000
_LISTED_PATHS = 20

_INSTRUCTIONS = """\
overtrace keeps work in traces: private views of a git repository in which every change is a checkpoint. \
To start one, call `fork` with the revision `worktree`. The user's real files stay as they are until they \
accept the trace. A revision is a checkpoint id, TRACE, TRACE~N, TRACE@base or TRACE@KEY=VALUE, such as \
TRACE@tests=pass. Paths are from the repository's root. Where a result has `next`, there is a further page."""


class Server:
    def __init__(self, cli: Invocation, allows_accept: bool) -> None:
        self.cli = cli
        self.allows_accept = allows_accept
        self.mcp: MCPServer[Any] = MCPServer(
            "overtrace", version=version("overtrace"), instructions=_INSTRUCTIONS, log_level="WARNING"
        )
        self._session = f"mcp-{os.urandom(6).hex()}"

    def tool(self, *, writes: bool = False, only_adds: bool = False) -> Callable[[_Tool], _Tool]:
        """Offer a function as a tool. Its docstring and its signature are what the model reads."""

        def offer(function: _Tool) -> _Tool:
            # Async so that the SDK uses no threads: calls take turns on the one connection to the store.
            @wraps(function)
            async def run(**arguments: object) -> Result:
                try:
                    return _capped(function(**arguments))
                except OvertraceError as error:
                    raise ToolError(_printable(_explain(error))) from None
                except (OSError, ValueError, OverflowError) as error:
                    raise ToolError(_printable(str(error))) from None

            hints = ToolAnnotations(
                read_only_hint=not writes, destructive_hint=writes and not only_adds, open_world_hint=False
            )
            self.mcp.tool(description=cleandoc(function.__doc__ or ""), annotations=hints)(run)
            return function

        return offer

    def labels(self, context: Context[Any, Any], tool: str) -> dict[str, str]:
        """The annotations that say who made a checkpoint."""
        client = context.session.client_params
        agent = client.client_info.name[:200] if client else "mcp"
        return {"agent": agent, "session": self._session, "tool": f"mcp:{tool}"}


def page(items: Sequence[Any], key: str, skip: int, limit: int) -> Result:
    """One page of a list, ending early where it would be too large."""
    return paged(items[skip : skip + limit], key, skip, len(items) > skip + limit)


def paged(items: Sequence[Any], key: str, skip: int, has_more: bool) -> Result:
    kept: list[Any] = []
    budget = MAX_RESULT * 2 // 3
    for item in items:
        budget -= len(json.dumps(item, ensure_ascii=False))
        if budget < 0 and kept:
            break
        kept.append(item)
    return {key: kept, "next": skip + len(kept) if has_more or len(kept) < len(items) else None}


@contextmanager
def time_limit(seconds: int, error: OvertraceError) -> Iterator[None]:
    """Interrupt work that has no other end, where the system has alarms."""
    if not hasattr(signal, "alarm"):
        yield
        return

    def interrupt(*_: object) -> None:
        raise error

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)


def _capped(result: Result) -> Result:
    """The last guard, for results that are not paged: halve lists and texts until the whole fits."""
    most = MAX_RESULT
    while len(text := json.dumps(result, ensure_ascii=False)) > MAX_RESULT and most > 8:
        most //= 2
        result = {**_shortened(result, most), "truncated": True}
    fitting: Result = json.loads(_printable(text))
    return fitting


def _shortened(value: Any, most: int) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(inner, most) for key, inner in list(value.items())[:most]}
    if isinstance(value, list):
        return [_shortened(inner, most) for inner in value[:most]]
    return value[: max(most, 200)] if isinstance(value, str) else value


def _explain(error: OvertraceError) -> str:
    paths = error.listed[:_LISTED_PATHS]
    has_no_trace = error.details.get("candidates") == []
    hint = "`fork` the revision `worktree` to start one" if has_no_trace else error.hint
    return "\n".join([f"{error.code}: {error.message}", *map(str, paths), hint])[:MAX_RESULT]


def _printable(text: str) -> str:
    """The protocol is UTF-8, and a file's name need not be."""
    return text.encode(errors="replace").decode()

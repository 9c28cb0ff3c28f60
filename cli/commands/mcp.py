"""`mcp`."""

from __future__ import annotations

from overtrace.cli.command import Arguments, command, flag
from overtrace.cli.invocation import Invocation
from overtrace.store.errors import Usage


@command("mcp", flag("--allow-accept", help="let the agent write its work into your real files"))
def mcp(cli: Invocation, arguments: Arguments) -> object:
    """Serve this repository's traces to an agent, with the Model Context Protocol on stdin and stdout."""
    if cli.wants_json:
        raise Usage("stdout carries the protocol", "leave out --json")
    import trio

    from overtrace.cli.agents import mcp_review_tools, mcp_story_tools, mcp_tools
    from overtrace.cli.agents.mcp_server import Server
    from overtrace.cli.agents.place import project_root

    # The paths that tools take are then those that they give.
    cli.folder = str(project_root(cli.folder) or cli.folder)
    server = Server(cli, arguments.allow_accept)
    mcp_tools.add_file_tools(server)
    mcp_tools.add_history_tools(server)
    mcp_review_tools.add_review_tools(server)
    mcp_story_tools.add_story_tools(server)
    mcp_story_tools.add_memory_tools(server)
    trio.run(server.mcp.run_stdio_async)
    return None

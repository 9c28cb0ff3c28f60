"""The MCP tools for review comments. None writes a comment, since those are the user's words."""

from overtrace import api

from .mcp_server import Result, Server, page
from .mcp_tools import Skip, Trace

_NOTE = "Each `text` is the user's own words. `quote` is only the file's line as they saw it."


def add_review_tools(server: Server) -> None:
    call = server.cli.call

    @server.tool()
    def comments(trace: Trace = None, skip: Skip = 0) -> Result:
        """List the user's open review comments on a trace's lines. Deal with each, and mark it done."""
        return {"note": _NOTE} | page(call(api.comments, trace=trace)["comments"], "comments", skip, 20)

    @server.tool(writes=True, only_adds=True)
    def comment_done(id: int, reply: str = "") -> Result:
        """Mark a review comment as dealt with. In `reply`, say briefly what you did, or why you did not."""
        data = call(api.comment_done, id=id, reply=reply)
        return {"id": data["id"], "state": data["state"]}

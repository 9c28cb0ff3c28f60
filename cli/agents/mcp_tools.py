"""The MCP tools for files and for history."""

from typing import Annotated, Any

from mcp.server.mcpserver import Context
from pydantic import Field

from overtrace import api
from overtrace.ops.core.describe import CheckpointData
from overtrace.store.errors import Refused
from overtrace.store.traces import OVERLAY

from .mcp_server import Result, Server, page, paged, time_limit

Trace = Annotated[str | None, Field(description="Default: the trace you are in, or the only open one.")]
Revision = Annotated[
    str | None, Field(description="A trace, or any revision. Default: the trace you are in.")
]
Skip = Annotated[int, Field(ge=0, description="The `next` of the page before.")]
Limit = Annotated[int, Field(ge=1)]

_DIFF_PAGE = 30_000
_LOGGED_PATHS = 20
_MOST_LOGGED = 200
_SEARCH_SECONDS = 20


def add_file_tools(server: Server) -> None:
    call = server.cli.call

    @server.tool()
    def read_file(path: str, trace: Revision = None, first_line: Limit = 1, limit: Limit = 2000) -> Result:
        """Read lines of a text file. `next` is the next page's first line; `cut` lists shortened lines."""
        return dict(call(api.read_lines, revision=trace, path=path, first=first_line, limit=limit))

    @server.tool(writes=True)
    def write_file(path: str, content: str, context: Context[Any, Any], trace: Trace = None) -> Result:
        """Create or replace a text file, as one checkpoint."""
        labels = server.labels(context, "write_file")
        return _brief(call(api.write_file, trace=trace, path=path, content=content, annotations=labels))

    @server.tool(writes=True)
    def edit_file(
        path: str,
        old: str,
        new: str,
        context: Context[Any, Any],
        trace: Trace = None,
        everywhere: bool = False,
    ) -> Result:
        """Replace exact text, as one checkpoint. `old` must occur once, unless `everywhere` is set."""
        labels = server.labels(context, "edit_file")
        return _brief(call(api.edit_file, trace, path, old, new, everywhere, labels))

    @server.tool(writes=True)
    def delete_file(
        path: str, context: Context[Any, Any], trace: Trace = None, recursive: bool = False
    ) -> Result:
        """Delete a file, or with `recursive` a folder, as one checkpoint."""
        labels = server.labels(context, "delete_file")
        return _brief(call(api.delete_file, trace=trace, path=path, recursive=recursive, annotations=labels))

    @server.tool()
    def list_files(
        path: str = ".", trace: Revision = None, recursive: bool = False, skip: Skip = 0, limit: Limit = 200
    ) -> Result:
        """List a folder. Ignored files, such as dependencies, are in no checkpoint and are not listed."""
        data = call(api.list_folder, revision=trace, path=path, recursive=recursive, skip=skip, limit=limit)
        files = [{key: file[key] for key in ("path", "kind", "size")} for file in data["files"]]
        return paged(files, "files", skip, data["next"] is not None)

    @server.tool()
    def search_files(
        text: str,
        path: str = ".",
        trace: Revision = None,
        glob: str = "",
        regex: bool = False,
        ignore_case: bool = False,
        skip: Skip = 0,
        limit: Limit = 100,
    ) -> Result:
        """Find the lines that hold `text`. `glob`, such as `*.py`, picks the files."""
        too_slow = Refused(
            f"the search took over {_SEARCH_SECONDS} s", "simplify it, or give a path or a glob"
        )
        with time_limit(_SEARCH_SECONDS, too_slow):
            data = call(
                api.search,
                revision=trace,
                text=text,
                path=path,
                glob=glob,
                regex=regex,
                ignore_case=ignore_case,
                skip=skip,
                limit=limit,
            )
        return paged(data["matches"], "matches", skip, data["next"] is not None)


def add_history_tools(server: Server) -> None:
    call = server.cli.call

    def check_writable(trace: str) -> None:
        """Restoring or merging into the real files would be an accept by another name."""
        if not server.allows_accept and call(api.trace_kind, trace=trace) != OVERLAY:
            raise Refused(
                f"that would write to the user's real files, which {trace} records",
                "work in a fork; only the user can allow this, with `overtrace mcp --allow-accept`",
            )

    @server.tool()
    def list_traces(skip: Skip = 0, limit: Limit = 50) -> Result:
        """List the open traces."""
        return page(call(api.list_traces)["traces"], "traces", skip, limit)

    @server.tool()
    def compare(traces: list[str] | None = None, skip: Skip = 0, limit: Limit = 50) -> Result:
        """Set rival traces side by side: tests, size of the change, exit status and conflicts."""
        return page(call(api.compare, traces=traces or [])["traces"], "traces", skip, limit)

    @server.tool()
    def status(trace: Trace = None, skip: Skip = 0, limit: Limit = 200) -> Result:
        """List what a trace has changed since its base, and what it wrote that no checkpoint holds."""
        data = call(api.status, trace=trace)
        changes = [
            {k: change[k] for k in ("path", "kind", "old_path") if change[k]} for change in data["changes"]
        ]
        return {
            "trace": data["trace"],
            "state": data["state"],
            "uncaptured": data["uncaptured"][:50],
            "conflicts": data["conflicts"][:50],
            **page(changes, "changes", skip, limit),
        }

    @server.tool()
    def diff(
        revision: Revision = None, other: str | None = None, paths: list[str] | None = None, skip: Skip = 0
    ) -> Result:
        """Show a patch: from the revision's base to the revision, or from the revision to `other`."""
        data = call(api.diff, revision=revision, other=other, paths=paths or [])
        patch = "".join(file["patch"] for file in data["files"])
        end = skip + _DIFF_PAGE
        if end < len(patch):
            end = patch.rfind("\n", skip, end) + 1 or end
        following = end if end < len(patch) else None
        return {"old": data["old"], "new": data["new"], "patch": patch[skip:end], "next": following}

    @server.tool()
    def log(
        trace: Trace = None,
        paths: list[str] | None = None,
        annotations: dict[str, str] | None = None,
        skip: Skip = 0,
        limit: Limit = 20,
    ) -> Result:
        """List checkpoints, newest first: all, or those that changed these paths or have these labels."""
        data = call(
            api.log,
            trace=trace,
            skip=skip,
            limit=min(limit, _MOST_LOGGED),
            paths=paths or [],
            annotations=annotations,
        )
        checkpoints = [{**each, "paths": each["paths"][:_LOGGED_PATHS]} for each in data["checkpoints"]]
        return paged(checkpoints, "checkpoints", skip, data["more"])

    @server.tool(writes=True)
    def checkpoint(
        trace: Trace = None, message: str = "", annotations: dict[str, str] | None = None
    ) -> Result:
        """Name the present state, or label it. Test results come from `overtrace test` and the hooks."""
        # The command's own default is the worktree, which is not the trace that the other tools mean.
        name = trace or call(api.show)["trace"]
        return _brief(call(api.checkpoint, trace=name, message=message, annotations=annotations))

    @server.tool(writes=True)
    def restore(revision: str, paths: list[str] | None = None) -> Result:
        """Put a trace, or these paths of it, back as they were. The later checkpoints are kept."""
        found = call(api.show, revision=revision)
        check_writable(found["trace"])
        return dict(call(api.restore, revision=found["id"], in_place=True, paths=paths or []))

    @server.tool(writes=True)
    def revert(revision: str) -> Result:
        """Take back one checkpoint's change, and keep the later ones. A conflict changes nothing."""
        found = call(api.show, revision=revision)
        check_writable(found["trace"])
        return dict(call(api.revert, revision=found["id"]))

    @server.tool(writes=True)
    def fork(revision: str, name: str) -> Result:
        """Start a trace from a revision or a git ref. `worktree` is the user's files as they are now."""
        return dict(call(api.fork, revision=revision, name=name))

    @server.tool(writes=True)
    def merge(traces: list[str], into: str) -> Result:
        """Merge the work of traces into another. A conflict changes nothing, and lists its paths."""
        check_writable(into)
        return dict(call(api.merge, traces=traces, into=into))

    @server.tool(writes=True)
    def pull_refs(trace: Trace = None) -> Result:
        """Bring the user's newer commits and branches into a trace's git, ready for `git rebase`."""
        return dict(call(api.pull_refs, trace=trace))

    if server.allows_accept:

        @server.tool(writes=True)
        def branch(trace: Trace = None, name: str | None = None, message: str | None = None) -> Result:
            """Put a trace's commits and uncommitted work on a branch of the user's repository."""
            return dict(call(api.branch, trace=trace, name=name, message=message))

        @server.tool(writes=True)
        def accept(trace: Trace = None, paths: list[str] | None = None) -> Result:
            """Write a trace's work, or these paths of it, into the user's real files."""
            return dict(call(api.accept, trace=trace, paths=paths or []))


def _brief(checkpoint: CheckpointData) -> Result:
    return {"trace": checkpoint["trace"], "id": checkpoint["id"]}

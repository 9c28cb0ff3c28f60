import json
import os
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from overtrace import api
from overtrace.cli.agents import mcp_tools
from overtrace.cli.agents.mcp_server import MAX_RESULT, Server
from overtrace.cli.invocation import Invocation
from support.project import OVERTRACE, contents

pytestmark = pytest.mark.trio


class Tools:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content[0].text
        assert len(json.dumps(result.structured_content, ensure_ascii=False)) <= MAX_RESULT
        return result.structured_content

    async def error(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error
        return result.content[0].text

    async def pages(self, tool, cursor="skip", **arguments):
        found = [await self(tool, **arguments)]
        while found[-1]["next"] is not None:
            found.append(await self(tool, **arguments, **{cursor: found[-1]["next"]}))
        return found


@asynccontextmanager
async def serving(project, allows_accept=False):
    """The SDK's client on a server in this process, with the trace `work` forked from the worktree."""
    api.fork(project.repo, "worktree", "work")
    server = Server(Invocation(str(project.root), False), allows_accept)
    mcp_tools.add_file_tools(server)
    mcp_tools.add_history_tools(server)
    with server.cli.repo:
        async with Client(server.mcp) as client:
            yield Tools(client)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_whole_task_over_stdio_leaves_the_worktree_alone(project, mode):
    before = contents(project.root, skip=())
    command = StdioServerParameters(
        command=OVERTRACE, args=["mcp"], env=dict(os.environ), cwd=project.root / "dir"
    )
    async with Client(command, mode=mode) as client:
        call = Tools(client)
        assert "accept" not in [tool.name for tool in (await client.list_tools()).tools]
        assert "`fork` the revision" in await call.error("status")
        await call("fork", revision="worktree", name="work")
        await call("write_file", path="src/new.py", content="print('é')\n")
        await call("checkpoint", message="green", annotations={"tests": "pass"})
        await call("edit_file", path="src/new.py", old="print", new="broken")
        await call("delete_file", path="dir", recursive=True)
        await call("restore", revision="work@tests=pass")
        await call("fork", revision="work", name="side")
        await call("edit_file", trace="side", path="b.txt", old="b", new="side")
        await call("merge", traces=["side"], into="work")
        assert "name one" in await call.error("status")
        changes = (await call("status", trace="work"))["changes"]
        assert changes == [{"path": "b.txt", "kind": "modified"}, {"path": "src/new.py", "kind": "added"}]
        assert "+print('é')\n" in (await call("diff", revision="work"))["patch"]
        [step] = (await call("log", trace="work", annotations={"tool": "mcp:delete_file"}))["checkpoints"]
        assert step["annotations"]["agent"] and step["annotations"]["session"].startswith("mcp-")
        assert [trace["name"] for trace in (await call("list_traces"))["traces"]] == ["work", "side"]
    assert contents(project.root, skip=()) == before


async def test_the_server_works_inside_the_sandbox(project):
    arguments = ["run", "work", "--", OVERTRACE, "mcp"]
    command = StdioServerParameters(command=OVERTRACE, args=arguments, env=dict(os.environ), cwd=project.root)
    async with Client(command) as client:
        call = Tools(client)
        await call("edit_file", path="b.txt", old="b", new="inside")
        await call("write_file", path="a.txt", content="wrong")
        await call("restore", revision="work~1")
        assert (await call("search_files", text="inside"))["matches"][0]["path"] == "b.txt"
        assert "sandbox" in await call.error("read_file", trace="worktree", path="b.txt")
    assert [change["path"] for change in api.status(project.repo, "work")["changes"]] == ["b.txt"]


async def test_a_mount_and_the_tools_see_each_others_writes_as_separate_checkpoints(project):
    async with serving(project) as call:
        mount = project.mount()
        (mount / "b.txt").write_text("through the mount\n")
        await call("edit_file", path="b.txt", old="mount", new="tool")
        assert (mount / "b.txt").read_text() == "through the tool\n"
    newest, earlier = api.log(project.repo, "work")["checkpoints"][:2]
    assert newest["annotations"]["tool"] == "mcp:edit_file" and "tool" not in earlier["annotations"]


async def test_an_edit_keeps_line_endings_marks_other_bytes_and_the_mode(project):
    project.write({"saved.txt": b"\xef\xbb\xbfone\r\ntwo\r\n\xff one\r\n"})
    (project.root / "saved.txt").chmod(0o755)
    async with serving(project) as call:
        assert "2 times" in await call.error("edit_file", path="saved.txt", old="one", new="1")
        await call("edit_file", path="saved.txt", old="one\ntwo", new="1\n2")
        assert (await call("search_files", text="^1$", regex=True, glob="saved.*"))["matches"][0]["line"] == 1
    file = project.mount() / "saved.txt"
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"\xef\xbb\xbf1\r\n2\r\n\xff one\r\n", 0o755)


async def test_what_may_not_be_read_or_written_is_refused_with_the_cause(project):
    project.write({".gitignore": "*.log\n", ".env": "KEY=hidden", "image": b"\0\1"})
    (project.root / "link").symlink_to("/etc")
    refusals = {
        "../outside": "outside",
        ".git/hooks/pre-commit": "git's own",
        "dir/.GIT/config": "git's own",
        "link/passwd": "not a folder",
        "link": "symlink",
        "b.txt/below": "not a folder",
        "dir": "is a folder",
        ".env": "secret",
        "dir/debug.log": "ignored",
        "out/x": "ignored",
        "x" * 300: "longer",
        "a\0b": "NUL",
    }
    async with serving(project) as call:
        await call("write_file", path=".gitignore", content="*.log\nout/\n")
        for path, cause in refusals.items():
            assert cause in await call.error("write_file", path=path, content="x"), path
        assert "has no .env" in await call.error("read_file", path=".env")
        assert "binary" in await call.error("read_file", path="image")
        assert (await call("search_files", text="hidden"))["matches"] == []
        assert "regular expression" in await call.error("search_files", text="(", regex=True)
        assert "does not hold" in await call.error("edit_file", path="b.txt", old="x", new="y")
        assert "recursive" in await call.error("delete_file", path="dir")
        assert len((await call("status"))["changes"]) == 1


async def test_nothing_reaches_the_real_files_unless_the_user_has_allowed_it(project):
    async with serving(project) as call:
        project.write({"a.txt": "the user's"})
        before = contents(project.root)
        await call("write_file", path="b.txt", content="agent")
        assert "real f" in await call.error("write_file", trace="worktree", path="b.txt", content="agent")
        assert "real f" in await call.error("merge", traces=["work"], into="worktree")
        assert "real f" in await call.error("restore", revision="worktree@base")
        assert "real f" in await call.error("revert", revision="worktree@base")
        await call.error("accept")
    assert contents(project.root) == before


async def test_accept_works_once_it_is_turned_on(project):
    async with serving(project, allows_accept=True) as call:
        await call("write_file", path="b.txt", content="agent")
        assert (await call("accept"))["paths"] == ["b.txt"]
    assert (project.root / "b.txt").read_text() == "agent"


async def test_pages_add_up_to_the_whole(project):
    text = "".join(f"line {number} {'é' * 40}\n" for number in range(1, 4001))
    project.write({f"many/{number:03}": "x" for number in range(450)} | {b"many/\xff": "x"})
    async with serving(project) as call:
        await call("write_file", path="long.txt", content=text)
        await call("write_file", path="wide.txt", content="w" * 600_000 + "needle\nshort")
        assert (
            "".join(p["text"] for p in await call.pages("read_file", "first_line", path="long.txt")) == text
        )
        patch = "".join(page["patch"] for page in await call.pages("diff", paths=["long.txt"]))
        assert patch == api.diff(project.repo, "work", paths=["long.txt"])["files"][0]["patch"]
        found = await call.pages("search_files", text="LINE", ignore_case=True, limit=10**6)
        assert [match["line"] for page in found for match in page["matches"]] == list(range(1, 4001))
        assert sum(len(page["files"]) for page in await call.pages("list_files", path="many")) == 451
        wide = await call("read_file", path="wide.txt")
        assert wide["cut"] == [1] and wide["text"].endswith("w\nshort")
        assert (await call("search_files", text="needle"))["matches"][0]["text"].endswith("wneedle")
        assert len(await call.pages("log", limit=1)) == 3


async def test_a_search_that_would_never_end_is_stopped(project, monkeypatch):
    monkeypatch.setattr(mcp_tools, "_SEARCH_SECONDS", 1)
    project.write({"slow": "a" * 60})
    async with serving(project) as call:
        assert "took over" in await call.error("search_files", text="(a+)+b", regex=True)

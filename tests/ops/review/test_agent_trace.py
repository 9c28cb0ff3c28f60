from overtrace import api


def authors(record):
    return {
        (file["path"], line): conversation.get("url", "").rpartition(":")[2] or None
        for file in record["files"]
        for conversation in file["conversations"]
        for span in conversation["ranges"]
        for line in range(span["start_line"], span["end_line"] + 1)
    }


def by(session):
    return {"agent": "claude", "session": session, "model": "claude-x"}


def test_each_added_line_belongs_to_whoever_first_wrote_it(project):
    repo = project.repo
    api.fork(repo, "worktree", "first")
    api.edit_file(repo, "first", "a.txt", "\n5\n", "\nfive\nmore\n", annotations=by("one"))
    api.fork(repo, "first", "work")
    api.edit_file(repo, "work", "a.txt", "1\n2\n3\n", "top\n1\n2\n3\n", annotations=by("two"))
    api.edit_file(repo, "work", "a.txt", "more", "changed", annotations=by("two"))
    api.write_file(repo, "work", "a.txt", "all gone\n", annotations=by("three"))
    api.restore(repo, "work~1", in_place=True)
    mount = project.mount()
    (mount / "a.txt").rename(mount / "moved.txt")
    (mount / "b.txt").write_text("b\nby hand\n")
    (mount / "image").write_bytes(b"\0")
    (mount / "dir/one.txt").unlink()

    record = project.json("export", "work", "--agent-trace")
    expected = {("moved.txt", 1): "two", ("moved.txt", 6): "one", ("moved.txt", 7): "two", ("b.txt", 2): None}
    assert authors(record) == expected
    contributors = [file["conversations"][0]["contributor"] for file in record["files"]]
    assert contributors == [{"type": "unknown"}, {"type": "ai", "model_id": "anthropic/claude-x"}]
    assert record["version"] == "0.1.0" and record["tool"]["name"] == "overtrace"
    api.accept(repo, "work")
    assert authors(api.export_agent_trace(repo, "work")) == expected

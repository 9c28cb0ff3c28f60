import base64
import os
import random
import re
import subprocess

import pytest

from overtrace import api
from overtrace.store.checkpoints import Process
from overtrace.store.errors import NotFound, Usage
from support.history import begin, close, record

LINES = "".join(f"line {n}\n" for n in range(30))


def ids(data):
    return [checkpoint["id"] for checkpoint in data["checkpoints"]]


def drawing(project, *arguments):
    """The log without its ids, times and line counts."""
    return re.sub(r" \w{10}  \S+ \S+ | at \w{10}|  \+\d+ -\d+", "", project.cli("log", *arguments).stdout)


def test_list_shows_open_traces_and_where_they_collide(project):
    record(project, "one", {"a.txt": "1", "b.txt": "1"})
    record(project, "two", {"a.txt": "2", "new.txt": "22"})
    record(project, "gone", {"a.txt": "3"})
    close(project, "gone")
    one, two = api.list_traces(project.repo)["traces"]
    assert (one["overlaps"], two["overlaps"]) == ({"two": ["a.txt"]}, {"one": ["a.txt"]})
    assert (two["state"], two["path"], two["changed"], two["checkpoints"]) == ("open", None, 2, 2)
    assert 3 <= two["size"] < 40  # its three bytes, as they are stored
    assert {t["name"] for t in project.json("list", "--all")["traces"]} == {"worktree", "one", "two", "gone"}
    rows = [line.split() for line in project.cli("list").stdout.splitlines()]
    assert [(row[0], row[-1]) for row in rows] == [("TRACE", "OVERLAPS"), ("one", "two"), ("two", "one")]


def test_log_is_newest_first_and_pages(project):
    made = [record(project, "work", {"n": str(n)}).id for n in range(70)][::-1]
    assert ids(project.json("log"))[:-1] == made
    page = api.log(project.repo, limit=3, skip=2)
    assert (ids(page), page["more"]) == (made[2:5], True)
    shown = project.cli("log")
    assert len(shown.stdout.splitlines()) == 50 and "-n N" in shown.stderr
    with pytest.raises(Usage):
        api.log(project.repo, limit=-1)


def test_the_first_page_takes_no_more_work_on_a_long_trace(project):
    store = project.repo.store

    def steps():
        counted = []
        store.db.connection.set_progress_handler(lambda: bool(counted.append(1)), 10)
        api.log(project.repo, "work", limit=20)
        store.db.connection.set_progress_handler(None)
        return len(counted)

    head = record(project, "work", {"n": "1"})
    counts = []
    for more in (100, 3000):
        with store.db.transaction():
            for _ in range(more):
                store.traces.append(store.traces.get(head.trace), head.tree, "edit", paths=())
        counts.append(steps())
    assert counts[1] < counts[0] * 1.2


def test_log_filters_by_annotation(project):
    green, red = (record(project, "work", {"n": text}).id for text in "12")
    api.annotate(project.repo, green, {"tests": "pass"})
    api.annotate(project.repo, red, {"tests": "fail"})
    assert ids(project.json("log", "--annotation", "tests=pass")) == [green]
    assert ids(api.log(project.repo, annotations={"tests": "fail"}, paths=["n"])) == [red]


def test_a_files_log_follows_renames_and_forks(project):
    created = record(project, "work", {"old.py": LINES}, process=Process(7, "vim", "vim old.py"))
    record(project, "work", {"b.txt": "unrelated"})
    renamed = record(project, "work", {"old.py": None, "lib/new.py": LINES + "more\n"})
    api.fork(project.repo, "work", "try")
    elsewhere = record(project, "work", {"lib/new.py": "in the source"})
    edited = record(project, "try", {"lib/new.py": "in the fork"})
    audit = api.log(project.repo, "try", paths=["lib/new.py"])
    assert ids(audit) == [edited.id, renamed.id, created.id]
    assert [(c["trace"], c["process"]) for c in audit["checkpoints"]][-1] == (
        "work",
        {"pid": 7, "name": "vim", "command": "vim old.py"},
    )
    assert ids(project.json("log", "--", "lib"))[:2] == [edited.id, elsewhere.id]


def test_forks_are_drawn(project):
    record(project, "work", {"one": "1"})
    api.fork(project.repo, "work", "try")
    record(project, "work", {"two": "2"})
    record(project, "try", {"three": "3"})
    assert drawing(project, "work") == "● edit  two\n│ ○ fork try\n├─╯\n● edit  one\n● base\n"
    assert drawing(project, "try") == "● edit  three\n● fork  one\n● base\n○ forked from work\n"
    assert drawing(project, "--all", "-n", "6").splitlines() == [
        "● try  edit  three",
        "│ ● work  edit  two",
        "● │ try  fork  one",
        "● │ try  base",
        "╰─┤",
        "  ● work  edit  one",
        "  ● work  base",
    ]


def test_odd_names_and_messages_stay_text(project):
    name = os.fsdecode(b"a\x1b[31m\n\xff")
    record(project, "work", {name: "x"}, message="\x1b]0;title\x07")
    for command in ("log", "show", "ls"):
        assert "\x1b" not in project.cli(command, "work").stdout
    assert project.json("log")["checkpoints"][0]["paths"] == [name]


def test_show_writes_exact_bytes_page_after_page(project):
    content = random.Random(1).randbytes(9 << 20)
    record(project, "work", {"dir/large:file": content, "empty": b""})
    assert os.fsencode(project.cli("show", "work:empty").stdout) == b""
    with open(project.root.parent / "out", "wb") as out:
        subprocess.run(
            ["overtrace", "show", "work:large:file"], cwd=project.root / "dir", stdout=out, check=True
        )
    assert (project.root.parent / "out").read_bytes() == content


@pytest.mark.parametrize(
    ("offset", "length"), [(0, 1), (262_143, 2), (299_990, 100), (300_000, 5), (900_000, 5)]
)
def test_any_range_of_a_file_can_be_read(project, offset, length):
    content = random.Random(1).randbytes(300_000)
    record(project, "work", {"file": content})
    page = api.read_file(project.repo, "work", "file", offset, length)
    assert base64.b64decode(page["base64"]) == content[offset : offset + length]
    assert page["next"] == (offset + length if offset + length < len(content) else None)


def test_ls_lists_files_and_empty_folders(project):
    (project.root / "empty").mkdir()
    (project.root / "link").symlink_to("a.txt")
    begin(project, "work")
    assert project.cli("ls", "work").stdout == "a.txt\nb.txt\ndir/one.txt\ndir/sub/two.txt\nempty/\nlink\n"
    files = api.list_files(project.repo, "work", ["dir/sub", "link"])["files"]
    assert [(f["path"], f["kind"], f["size"]) for f in files] == [
        ("dir/sub/two.txt", "file", 4),
        ("link", "symlink", 5),
    ]
    with pytest.raises(NotFound, match="has no missing"):
        api.list_files(project.repo, "work", ["missing"])
    with pytest.raises(Usage, match="is a folder"):
        api.read_file(project.repo, "work", "dir")

"""The viewer over HTTP: who gets in, what it refuses, and its limits."""

import json
import os
import random
import re
import signal
import socket
import subprocess
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from overtrace import api
from overtrace.remote.viewer import commands, diffs, files
from overtrace.remote.viewer.syntax.highlighting import MAX_LINE
from support.editing import numbered, pending, work
from support.history import record
from support.project import OVERTRACE, contents, shell, wait_for
from support.stories import land_payments
from support.viewer import request

STEP = r'data-id="(\w+)"'
NEXT = r'href="([^"]*)" rel="next"'
NEXT_ROWS = r'href="([^"]*row=[^"]*)" rel="next"'
PREVIOUS = r'href="([^"]*)" rel="prev"'


def follow(ui, page, link):
    """The page, and each one that its link leads on to."""
    while page:
        answer = ui.get(page)
        yield answer
        page = next(iter(answer.attributes(link)), None)


def code(answer, tag=r"\w+"):
    rows = answer.attributes(rf"<{tag} [^>]*data-new=[^>]*><code>(.*?)</code>")
    return [re.sub(r"</?(span|mark)[^>]*>", "", row) for row in rows]


def copied(answer, label):
    """The command that a button copies, or that it stands for."""
    return answer.attributes(rf'title="(?:Copy: )?(overtrace [^"]*)"[^>]*>{label}<')


def test_nothing_is_served_without_the_token(project, ui):
    record(project, "work", {"a.txt": "private\n"})
    assert ui.origin.startswith("http://127.0.0.1:")
    for page in ("", "version", "raw?at=work&path=a.txt", "-/viewer.js"):
        assert request(ui.pages + page).status == 401
        assert request(ui.pages + page, authorization=f"Bearer {ui.token[:-1]}é").status == 401
        assert request(ui.pages + page, "POST").status == 401
        assert ui.get(page).headers["x-content-type-options"] == "nosniff"
    policy = ui.get("").headers["content-security-policy"]
    assert policy.startswith("default-src 'none';")
    assert not re.search(r"unsafe|\*|https?:|data:", policy)


def test_looking_changes_nothing(project, ui):
    record(project, "work", {"a.txt": "new\n"})
    project.write({"b.txt": "not scanned\n"})
    store = project.repo.store
    before = contents(project.root, skip=()), store.db.data_version()
    for page in [
        "",
        "trace?name=work",
        "trace?name=worktree",
        "compare?new=work",
        "files?at=work",
        "stories",
        "egress",
    ]:
        ui.get(page)
    assert "Nothing has every one" in ui.get("search?q=absent").text
    assert "No memories" in ui.get("memory").text
    assert (contents(project.root, skip=()), store.db.data_version()) == before
    assert not (store.folder / "stories.db").exists()


def test_a_wrong_address_gets_a_page_that_names_the_cause(project, ui):
    record(project, "work", {"a.txt": "new\n"})
    for page, status, cause in [
        ("nowhere", 404, "no such page"),
        ("trace?name=absent", 404, "no trace is named absent"),
        ("trace?name=%00%ff", 400, "is not a trace name"),
        ("trace?at=abcdef", 404, "no checkpoint or trace matches"),
        ("trace?name=work&before=-1", 400, "before is not a number"),
        ("compare?new=work@tests=pass", 404, "no checkpoint of work has tests=pass"),
        ("files", 400, "has no `at`"),
        ("files?at=work&path=../a.txt", 404, "../a.txt is not in"),
        ("raw?at=work&path=dir", 400, "a folder cannot be downloaded"),
        ("story?id=abcd", 404, "no stories"),
        ("search?q=" + "x" * 501, 400, "longer than 500"),
        ("-/..%2fapp.py", 404, "no such page"),
    ]:
        assert cause in ui.get(page, status).text


def test_no_query_causes_a_fault(project, ui):
    land_payments(project)
    chance = random.Random(1)
    keys = ["name", "at", "since", "old", "new", "path", "q", "id", "before", "skip", "row", "line"]
    values = [
        "work",
        "work",
        "work@base",
        "work~1",
        "worktree",
        "pay.py",
        "dir",
        "1",
        "9" * 15,
        "%ff%00",
        "'%22*",
    ]
    for _ in range(300):
        page = chance.choice(["", "trace", "trace", "compare", "files", "raw", "story", "memory", "search"])
        query = "&".join(f"{key}={chance.choice(values)}" for key in chance.sample(keys, 4))
        assert request(f"{ui.pages}{page}?{query}", authorization=f"Bearer {ui.token}").status in (
            200,
            400,
            404,
        )


def test_an_interrupt_ends_it_cleanly_with_one_json_object(project):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([OVERTRACE, "ui", "--json"], cwd=project.root, **pipes) as process:
        address = process.stderr.readline().strip()
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert (process.returncode, json.loads(output)["data"], errors) == (0, {"url": address}, "")


def test_a_port_that_cannot_be_used_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in project.json("ui", "--port", taken.getsockname()[1], status=1)["message"]
    assert "not a port" in project.json("ui", "--port", 70000, status=2)["message"]


def test_the_pages_of_a_long_timeline_hold_each_step_once_in_both_directions(project, ui):
    with project.repo.store.db.transaction():
        store = project.repo.store
        trace = store.traces.create("work", store.trees.put({}))
        for n in range(330):
            store.traces.append(trace, store.trees.put({}), "edit", message="even" if n % 2 else "odd")
    ids = [each["id"] for each in api.log(project.repo, "work")["checkpoints"]]
    for search, wanted in (("", ids), ("EVEN", ids[:-1:2])):
        down = list(follow(ui, f"trace?name=work&q={search}", NEXT))
        assert [id for page in down for id in page.attributes(STEP)] == wanted
        up = list(follow(ui, down[-2].attributes(NEXT)[0], PREVIOUS))
        assert [id for page in reversed(up) for id in page.attributes(STEP)] == wanted
    for id in (ids[99], ids[100], ids[-1]):
        assert id in ui.get(f"trace?at={id}").attributes(STEP)
    results = [id for page in follow(ui, "search?q=even", NEXT) for id in page.attributes(r"trace\?at=(\w+)")]
    assert results == ids[:-1:2]


def test_search_finds_every_kind_of_thing(project, ui):
    story = land_payments(project)
    api.memory_write(project.repo, "The gateway is slow", id="gateway")
    many = record(project, "other", {f"many/{n}.txt": "x" for n in range(70)})
    said = record(project, "other", {"a.txt": "x", "Größe.txt": "x"}, message="Éviter les doublons")
    api.annotate(project.repo, said.id, {"prompt": "tidy up", "session": "s1"})

    def found(search):
        return ui.get(f"search?q={quote(search)}").attributes(r'data-row href="\w+\?\w+=(\w+)"')

    for search in ("éviter DOUBLONS", "GRÖSSE", "tidy a.txt", "session=s1", said.id[:6]):
        assert found(search) == [said.id]
    assert found("many/69.txt") == [many.id]
    assert found("other") == ["other"]
    assert found("dedupes") == [story["id"]]
    assert found("session") == found("%") == []
    assert "The gateway is slow" in ui.get("search?q=gateway").text
    assert ui.get("files?at=other&q=TWO").attributes(r"data-row [^>]*path=([^\"]*)") == ["dir/sub/two.txt"]


def test_an_accepted_trace_shows_what_it_landed_and_a_pruned_one_leaves_its_story(project, ui):
    story = land_payments(project)
    page = ui.get("trace?name=work")
    assert "What was accepted" in page.text
    assert "    idempotency_key = new_key()" in code(page, "ins")
    assert f"story?id={story['id']}" in page.body.decode()
    version = ui.get("version").body
    api.gc(project.repo, traces=["work"])
    assert ui.get("version").body != version
    ui.get("trace?name=work", 404)
    assert "work (no longer here)" in ui.get(f"story?id={story['id']}").text


def test_the_pages_of_a_large_diff_hold_every_line_and_file(project, ui):
    old = [f"line {n}" for n in range(4000)]
    new = [f"{line} changed" if n % 11 < 3 else line for n, line in enumerate(old)]
    record(project, "work", {"long.txt": "\n".join(old) + "\n"})
    record(project, "work", {"long.txt": "\n".join(new) + "\n", "b.txt": "small\n"})
    together = ui.get("trace?at=work")
    assert code(together, "ins") == ["small"]
    pages = list(follow(ui, together.attributes(r'href="([^"]*)">Show this diff')[0], NEXT_ROWS))
    assert all(len(code(page)) <= files.ROWS for page in pages)
    for tag, side, lines, others in (("del", "old", old, set(new)), ("ins", "new", new, set(old))):
        shown = [line for page in pages for line in code(page, tag)]
        numbers = [n for page in pages for n in page.attributes(rf'<{tag} [^>]*data-{side}="(\d+)"')]
        assert shown == [line for line in lines if line not in others] == [lines[int(n) - 1] for n in numbers]

    paths = [f"many/{n:03}" for n in range(diffs.FILES * 2 + 1)]
    record(project, "work", dict.fromkeys(paths, "x\n"))
    pages = follow(ui, "compare?old=work~1&new=work", NEXT)
    assert [path for page in pages for path in page.attributes(r'#file-\w+">([^<]*)')] == paths


def test_the_pages_of_a_large_folder_hold_every_name(project, ui):
    names = [f"{n:04}" for n in range(files.ENTRIES + 1)]
    record(project, "work", {b"\xff/" + name.encode(): "" for name in names})
    first = ui.get("files?at=work&path=%ff")
    second = ui.get(first.attributes(NEXT)[0])
    assert [name for page in (first, second) for name in page.attributes(r'"grow">(\d+)<')] == names
    assert ui.get(second.attributes(PREVIOUS)[0]).body == first.body
    assert not second.attributes(NEXT)


def test_huge_and_binary_files_give_small_pages_and_exact_downloads(project, ui):
    held = {
        "huge.log": b"".join(b"%d %s\n" % (n, b"x" * 1000) for n in range(1, 6000)),
        "bundle.js": b"f();" * 500_000,
        "data.bin": b"\0" + random.Random(1).randbytes(600_000),
        "page.html": b"<script>alert(1)</script>",
        "pointer.png": b"only named like a picture",
        "empty": b"",
    }
    record(project, "work", held)
    diff = ui.get("trace?name=work")
    assert "Too large to compare here: 6.03 MB" in diff.text
    assert "only named like a picture" in diff.text
    assert len(diff.body) < 50_000
    assert "Binary file: 600 kB" in ui.get("compare?new=work&path=data.bin").text
    assert f"and {2_000_000 - MAX_LINE:,} more bytes" in ui.get("files?at=work&path=bundle.js").text
    pages = list(follow(ui, "files?at=work&path=huge.log", NEXT))
    assert held["huge.log"].decode()[: files.MAX_TEXT].splitlines() == [
        x for page in pages for x in code(page)
    ]
    assert "shows the first 4 MiB" in pages[-1].text
    for path, content in held.items():
        download = ui.get(f"raw?at=work&path={path}")
        assert download.body == content
        assert download.headers["content-type"] == "application/octet-stream"
        assert download.headers["content-disposition"].startswith("attachment")


def test_every_kind_of_change_is_named(project, ui):
    script = "mv a.txt moved.txt; chmod +x b.txt; ln -s b.txt link; mkdir empty; rm dir/one.txt"
    work(project, f"{script}; printf two >dir/sub/two.txt")
    text = ui.get("trace?name=work").text
    for said in ("a.txt → moved.txt", "100644 → 100755", "link symlink", "A empty/", "D dir/one.txt"):
        assert said in text
    assert "twono newline at the end" in text


def test_a_carriage_return_or_byte_order_mark_shows_only_where_it_is_the_change(project, ui):
    clean = "import os\nvalue = 1\n"
    record(project, "work", {"a.py": clean})
    record(project, "work", {"a.py": "\ufeff" + clean.replace("\n", "\r\n")})
    assert code(ui.get("files?at=work&path=a.py")) == clean.splitlines()
    assert code(ui.get("trace?at=work"), "ins") == [r"\ufeffimport os\r", r"value = 1\r"]
    record(project, "work", {"a.py": "\ufeffimport os\r\nother(2)\r\n"})
    assert code(ui.get("trace?at=work")) == ["import os", "value = 1", "other(2)"]


def test_a_stuck_lexer_costs_only_the_colours_and_none_outlives_the_viewer(project, ui):
    record(project, "work", {f"{name}.py": f'"""Text\nif {name}\n"""\nif x: pass\n' for name in "abc"})

    def keywords(name):
        return ui.get(f"files?at=work&path={name}.py").attributes(r'class="k">(\w+)')

    def lexer():
        (pid,) = shell(f"cat /proc/{ui.process.pid}/task/*/children", "/").split()
        return int(pid)

    assert keywords("a") == ["if", "pass"]
    os.kill(lexer(), signal.SIGSTOP)
    assert keywords("b") == []
    assert keywords("c") == ["if", "pass"]
    command_line = f"/proc/{lexer()}/cmdline"
    ui.process.kill()
    wait_for(lambda: not shell(f"cat {command_line}", "/", check=False))


def test_each_command_that_is_offered_runs(project, ui):
    story = land_payments(project)
    api.memory_write(project.repo, "Remember", id="it's -odd")
    work(project, "sed -i '2s/.*/x/; 38s/.*/y/' a.txt; echo 1 >'-it'\\''s $(x)'; echo 2 >$'\\xff\\n'", "next")

    def run(page, *labels):
        answer = ui.get(page)
        return [shell(copied(answer, label)[0], project.root) for label in labels]

    assert run("files?at=next&path=%ff%0a", "Print", "Log", "Restore to a folder")[0] == "2\n"
    assert "Remember" in run("memory", "Show")[0]
    assert story["summary"] in run(f"story?id={story['id']}", "Show", "Validate")[0]
    run("trace?name=next", "Accept hunk", "Diff", "Export patch")
    assert (project.root / "a.txt").read_text() == numbered(l2="x")
    page = ui.get("trace?name=next")
    shell(f"{copied(page, 'Accept')[1]}; {copied(page, 'Discard')[3]}", project.root)
    assert (project.root / "-it's $(x)").read_text() == "1\n"
    assert pending(project, "next") == [("modified", "a.txt")]
    run("trace?at=next", "Rewind to here")
    run("trace?name=next", "Discard")
    run("trace?name=next", "Undo discard")
    run("trace?name=next", "Accept")
    assert (project.root / "a.txt").read_text() == numbered(l2="x", l38="y")


@settings(max_examples=30)
@given(
    st.lists(
        (st.binary() | st.text().map(str.encode)).map(lambda word: word.replace(b"\0", b"\\'")), min_size=1
    )
)
def test_a_shell_reads_a_copied_command_back_as_the_same_words(words):
    line = commands.command("", *words).line
    assert line.isprintable()
    script = f"overtrace() {{ printf '%s\\0' \"$@\"; }}; {line}"
    assert subprocess.check_output(["bash", "-c", script]).split(b"\0")[:-1] == words

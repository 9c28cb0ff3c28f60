import json
import re
import subprocess
import threading

import pytest

from overtrace import api
from overtrace.store.errors import NotFound, Refused, Usage
from overtrace.story.memory.store import DEFAULT_REF
from support.project import contents
from support.stories import stored_bytes

TOKEN = "ghp_" + "a1B2c3D4e5" * 4
WRITES = [
    ["init"],
    ["write", "Run", "make", "first", "--id", "build", "--type", "procedural", "--tag", "a", "--tag", "b"],
    ["write", "Café\nopens late", "--id", "odd id/1", "--confidence", "0.5", "--metadata", '{"k": [1]}'],
    ["write", "Seen", "--id", "log", "--source-file", "b.txt", "--events-file", "events", "--message", "Why"],
    ["write", "Seen twice", "--id", "log"],
    ["write", "Old", "--id", "old", "--source", "a meeting"],
    ["delete", "old"],
    ["write", "Gone", "--id", "gone"],
    ["purge", "gone"],
    ["write", "Back", "--id", "back", "--tag", "x"],
    ["delete", "back", "--type", "semantic"],
    ["write", "Back again", "--id", "back"],
]
READS = [
    "list --all",
    "search EEN b",
    "glob sem*/l* --files",
    "show old --all",
    "read procedural/build",
    "history log",
    "history gone",
]


def gam(project, *arguments):
    return subprocess.run(
        ["gam", *arguments], cwd=project.root, capture_output=True, text=True, check=True
    ).stdout


def timeless(text):
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:.+Z]+|\b[0-9a-f]{12}(?:[0-9a-f]{28})?\b", "*", text)


def everything(project, ref=DEFAULT_REF):
    entries = api.memory_list(project.repo, all=True, ref=ref)
    return entries, [
        [row["subject"] for row in api.memory_history(project.repo, e["record"]["id"])] for e in entries
    ]


def everything_in_gam(project):
    entries = json.loads(gam(project, "list", "--all", "--json"))
    histories = (json.loads(gam(project, "history", each["record"]["id"], "--json")) for each in entries)
    return entries, [[row["subject"] for row in rows] for rows in histories]


def test_it_prints_what_gam_prints_and_round_trips_with_it(project, new_project):
    project.write({"events": '{"step": 1}\n'})
    git_before = contents(project.root / ".git")
    printed = [timeless(project.cli("memory", *words).stdout) for words in WRITES]
    assert contents(project.root / ".git") == git_before
    assert printed == [timeless(gam(project, *words)) for words in WRITES]
    for words in map(str.split, READS):
        expected = json.loads(timeless(gam(project, *words, "--json")))
        assert json.loads(timeless(json.dumps(project.json("memory", *words)))) == expected
        shown = timeless(project.cli("memory", *words).stdout)
        assert shown.replace("\\n", "\n") == timeless(gam(project, *words))

    # From gam's ref into an empty store, out to an empty repository, and back.
    second, third = new_project("second"), new_project("third")
    second.git("fetch", "-q", str(project.root), f"{DEFAULT_REF}:{DEFAULT_REF}")
    assert second.json("memory", "import", "--git")["changes"] == len(WRITES) - 1
    original = everything_in_gam(project)
    assert everything(second) == original
    assert api.memory_export(second.repo)["changes"] == 0
    second.git("update-ref", "-d", DEFAULT_REF)
    assert second.json("memory", "export", "--git")["changes"] == len(WRITES) - 1
    assert everything_in_gam(second) == original
    for shown in (["rev-parse", f"{DEFAULT_REF}^{{tree}}"], ["log", "--format=%s", DEFAULT_REF]):
        assert second.git(*shown) == project.git(*shown)
    assert api.memory_import(second.repo)["changes"] == 0
    third.git("fetch", "-q", str(second.root), f"{DEFAULT_REF}:{DEFAULT_REF}")
    api.memory_import(third.repo)
    assert everything(third) == original


def test_an_export_keeps_what_gam_wrote_later(project):
    api.memory_write(project.repo, "ours, earlier", "both")
    api.memory_write(project.repo, "ours", "mine")
    gam(project, "write", "theirs, later", "--id", "both")
    api.memory_export(project.repo)
    assert [line.split("\t")[3] for line in gam(project, "list").splitlines()] == ["theirs, later", "ours"]
    api.memory_import(project.repo)
    assert api.memory_read(project.repo, "both")["record"]["content"] == "theirs, later"
    assert api.memory_export(project.repo)["changes"] == 0


def test_an_import_scrubs_and_skips_what_it_cannot_read(project):
    gam(project, "write", f"Log in with {TOKEN}", "--id", "login")
    project.git("switch", "-q", "--detach", DEFAULT_REF)
    project.write(
        {"memories/semantic/bad/memory.json": "{", "memories/semantic/thin/memory.json": '{"id": 1}'}
    )
    project.git("update-ref", DEFAULT_REF, project.commit())
    data = api.memory_import(project.repo)
    assert (data["changes"], len(data["skipped"])) == (1, 2)
    assert TOKEN.encode() not in stored_bytes(project)
    assert api.memory_export(project.repo)["changes"] == api.memory_import(project.repo)["changes"] == 0


def test_an_export_never_writes_to_a_branch_of_code(project):
    api.memory_write(project.repo, "text", ref="refs/heads/main")
    with pytest.raises(Refused):
        api.memory_export(project.repo, "refs/heads/main")
    assert api.memory_list(project.repo) == []


def test_every_field_is_scrubbed(project):
    project.write({".env": "DB=marmalade-sunrise\n"})
    text = f"{TOKEN} marmalade-sunrise"
    events = json.dumps({"password": "plain words", "n": 1}) + f"\nnot json {TOKEN}\n"
    more = {"source": text, "events": events, "message": text, "tags": [text]}
    api.memory_write(project.repo, text, "id", metadata={"api_key": "plain words", text: [text]}, **more)
    assert not any(
        secret in stored_bytes(project) for secret in (b"a1B2", b"a1b2", b"marmalade", b"plain words")
    )
    first = api.memory_read(project.repo, "id")["eventsJsonl"].splitlines()[0]
    assert json.loads(first) == {"password": "[redacted]", "n": 1}


@pytest.mark.parametrize(
    "fields",
    [
        {"content": " \n"},
        {"content": "x" * (2 << 20)},
        {"id": TOKEN},
        {"id": "x" * 300},
        {"confidence": float("nan")},
        {"metadata": json.loads("[" * 100 + "]" * 100)},
        {"tags": [1]},
        {"ref": "main\ncommit"},
    ],
)
def test_bad_input_is_refused(project, fields):
    with pytest.raises(Usage):
        api.memory_write(project.repo, **{"content": "text", **fields})
    assert api.memory_list(project.repo, all=True) == []


def test_two_ids_that_share_a_path_do_not_overwrite_each_other(project):
    for id in ("a b", "日本", "中国"):
        api.memory_write(project.repo, id, id)
    with pytest.raises(Refused):
        api.memory_write(project.repo, "other", "a/b")
    assert [api.memory_read(project.repo, id)["record"]["content"] for id in ("a b", "日本")] == [
        "a b",
        "日本",
    ]
    with pytest.raises(NotFound):
        api.memory_delete(project.repo, "nothing")


def test_search_is_plain_text(project):
    api.memory_write(project.repo, 'Use "100%" of a_b', "hit")
    api.memory_write(project.repo, "Use 100 of axb")
    for query in ('"100%"', "A_B"):
        assert [each["record"]["id"] for each in api.memory_search(project.repo, query)] == ["hit"]


def test_memory_outlives_the_mount_or_worktree_that_wrote_it(project, tmp_path):
    project.cli("memory", "write", "--stdin", "--id", "mount", cwd=project.mount("one"), input="from a mount")
    api.unmount(project.repo, "one")
    api.discard(project.repo, "one")
    api.gc(project.repo, ["one"])
    project.git("worktree", "add", "-q", str(tmp_path / "linked"))
    project.cli("memory", "write", "from a worktree", "--id", "linked", "--repo", tmp_path / "linked")
    project.git("worktree", "remove", str(tmp_path / "linked"))
    found = project.json("memory", "search", "from", cwd=project.mount("two"))
    assert [each["record"]["id"] for each in found] == ["linked", "mount"]


def test_memories_are_written_while_a_mount_is_busy(project):
    mount = project.mount()

    def remember(name):
        with api.Repo(mount) as repo:
            for number in range(10):
                api.memory_write(repo, f"{name} {number}", "shared")
                api.log(repo)

    with subprocess.Popen(
        ["sh", "-c", "while echo $RANDOM >> busy.txt; do sleep 0.001; done"], cwd=mount
    ) as loop:
        writers = [threading.Thread(target=remember, args=(name,)) for name in "ab"]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, writers))
        loop.kill()
    assert len(api.memory_history(project.repo, "shared")) == 20


def test_a_new_or_changed_env_file_counts_at_once(project, monkeypatch):
    monkeypatch.setattr("overtrace.worktree.secrets.private_files._RACY_NANOSECONDS", 0)
    api.memory_write(project.repo, "the folders are now known")
    for value in ("marmalade-sunrise", "pelican-brief"):
        project.write({"dir/sub/.env.local": f"\ufeff\nDB = {value} # note\r\n"})
        assert api.memory_write(project.repo, f"Use {value}")["record"]["content"] == "Use [redacted]"

"""Credentials, and hidden or ignored files, stay on the machine."""

import gzip
import random
import string

import pytest

from overtrace import api
from overtrace.store.checkpoints import Process
from overtrace.store.content.files import CHUNK
from overtrace.store.errors import Refused
from support.archives import tarred, zipped
from support.history import read, record
from support.project import wait_for
from support.remotes import names, stored_bytes, sync


def new_key(seed):
    return "ghp_" + "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=36))


KEY = new_key(1)


def held(project, **options):
    with pytest.raises(Refused) as refusal:
        sync(project, **options)
    assert KEY not in str(refusal.value.to_json())
    return refusal.value.details["held"]


def test_a_key_in_an_untracked_base_file_holds_the_trace_back(alice, bob, folder):
    record(alice, "clean", {"b.txt": "clean\n"})
    sync(alice)
    alice.write({"notes/todo.txt": f"use {KEY}\n"})
    record(alice, "fix", {"b.txt": "only in fix\n"})
    record(alice, "clean", {"b.txt": "still clean\n"})
    base = alice.repo.store.traces.base(alice.repo.trace("fix"))

    said = alice.cli("sync", status=4).stderr
    assert f"fix: GitHub token in notes/todo.txt of checkpoint {base.short_id}" in said
    assert "worktree: GitHub token in notes/todo.txt" in said
    assert "overtrace redact -- notes/todo.txt" in said
    assert "GitHub token in notes/todo.txt" in alice.cli("remote", "list").stdout
    assert KEY.encode() not in stored_bytes(folder) and b"only in fix" not in stored_bytes(folder)
    sync(bob)
    assert names(bob) == ["clean"] and read(bob, "clean", "b.txt") == b"still clean\n"

    api.redact(alice.repo, ["notes/todo.txt"])
    sync(alice), sync(bob)
    assert read(bob, "fix", "b.txt") == b"only in fix\n"
    assert KEY.encode() not in stored_bytes(folder)


def test_a_key_that_was_written_and_removed_holds_the_trace_back(alice, folder):
    mount = alice.mount("fix")
    (mount / "b.txt").write_text(f"token = '{KEY}'\n")
    (mount / "b.txt").write_text("token = read_token()\n")
    (finding,) = held(alice)
    assert (finding["trace"], finding["path"]) == ("fix", "b.txt")
    assert KEY.encode() in read(alice, finding["checkpoint"], "b.txt")
    assert KEY.encode() not in stored_bytes(folder)


@pytest.mark.parametrize(
    "files",
    [
        {"x": b"." * (CHUNK - 20) + KEY.encode() + b" " * CHUNK},
        {"x": f"key {KEY}\r\n".encode("utf-16")},
        {"x": b"\0\xff" + KEY.encode() + b"\0"},
        {f"dir/{KEY}": "in the name"},
        {".env": "PLAIN=1"},
    ],
    ids=["across chunks", "utf-16", "binary", "file name", "hidden name"],
)
def test_keys_in_odd_places(alice, folder, files):
    record(alice, "fix", files)
    assert [each["trace"] for each in held(alice)] == ["fix"]
    assert KEY.encode() not in stored_bytes(folder)


@pytest.mark.parametrize("place", ["message", "command line", "annotation prompt"])
def test_a_key_in_text_is_held_until_it_is_scrubbed(alice, bob, folder, place):
    text = f"log in with {KEY} please"
    details = {"message": {"message": text}, "command line": {"process": Process(1, "curl", text)}}
    for version in "12":
        made = record(alice, "fix", {"b.txt": version}, **details.get(place, {}))
        alice.repo.store.checkpoints.annotate(made, {} if place in details else {"prompt": text})
    assert [each["place"] for each in held(alice)] == [place]
    sync(alice, scrub=True), sync(bob)
    assert "log in with [redacted] please" in str(api.log(bob.repo, "fix"))
    assert KEY.encode() not in stored_bytes(folder)


def test_a_spelled_out_password_is_held_unless_git_has_it(project, clone, folder):
    project.write({"settings.py": 'password = "c0mmitted"\n'})
    project.commit()
    alice = clone()
    record(alice, "fix", {"settings.py": 'password = "c0mmitted"\ndebug = True\n'})
    record(alice, "fix", {"tests/test_login.py": 'login(password="hunter2")\n'})
    sync(alice)
    record(alice, "fix", {"local.py": 'password = "Tr0ub4dor&3"\n'})
    record(alice, "other", {"x": "x"}, message="ran it with DB_PASSWORD=Tr0ub4dor")
    assert [(each["kind"], each["path"]) for each in held(alice)] == [
        ("password", "local.py"),
        ("password", None),
    ]
    assert [each["path"] for each in held(alice, scrub=True)] == ["local.py"]
    assert b"Tr0ub4dor" not in stored_bytes(folder)


def test_a_secret_from_a_hidden_file_is_held_wherever_it_turns_up(alice, folder):
    alice.write({".env": "REGION=us-east-1\r\nDB_PASSWORD=Tr0ub4dor\r\n"})
    record(alice, "clean", {"x": "deploy to us-east-1"})
    record(alice, "file", {"x": "connect('app', 'Tr0ub4dor')"})
    record(alice, "text", {"x": "x"}, process=Process(1, "login", "login app Tr0ub4dor"))
    assert [each["trace"] for each in held(alice)] == ["file", "text"]
    assert [each["trace"] for each in held(alice, scrub=True)] == ["file"]
    assert b"Tr0ub4dor" not in stored_bytes(folder)


def test_every_secret_of_a_hidden_file_is_held_unless_the_project_has_committed_it(project, clone):
    project.write({"compose.yml": "user: app\nlogin: dev-only-9\n"})
    project.commit()
    alice = clone()
    values = ["Zq7$Lm2&Xv9(Rt4)Kp8W", "Summer!Rain#Falls", "correct-horse-battery-staple", "dev-only-9"]
    lines = [f"N{n}_PASSWORD={value}" for n, value in enumerate(values)]
    alice.write({".env": "\n".join([*lines, "URL=postgres://app:q8w7%2Fe6r5@db/app"])})
    for n, value in enumerate([*values, "q8w7/e6r5"]):
        record(alice, f"t{n}", {"scratch.py": f'connect("db", "{value}")'})
    assert [each["trace"] for each in held(alice)] == ["t0", "t1", "t2", "t4"]


def test_the_secrets_of_a_linked_worktree_and_of_the_trace_itself_are_held(alice, tmp_path):
    alice.git("worktree", "add", "-q", str(tmp_path / "side"))
    (tmp_path / "side/.env").write_text("PASSWORD=marmalade")
    record(alice, "side", {"x": "login('marmalade')"})
    mount = alice.mount("own")
    (mount / "dir/.env").write_text("PASSWORD=swordfish")
    (mount / "x").write_text("login('swordfish')")
    api.unmount(alice.repo, "own")
    assert api.annotate(alice.repo, "own", {"why": "swordfish"})["annotations"]["why"] == "[redacted]"
    assert sorted(each["trace"] for each in held(alice)) == ["own", "side"]


def test_archives_are_searched_and_one_that_cannot_be_is_held(alice, bob):
    alice.write({".env": "PASSWORD=swordfish"})
    noise = random.Random(0).randbytes(2 * CHUNK)
    record(alice, "clean", {"a.zip": zipped({"noise": noise, "cacert.pem": b"public"})})
    record(alice, "key", {"a.docx": zipped({"noise": noise, "word/text.xml": KEY * 9})})
    record(alice, "value", {"dump.gz": gzip.compress(b"login('swordfish') " * 9)})
    record(alice, "name", {"backup.tgz": gzip.compress(tarred({"app/.env": b"A=1"}))})
    record(alice, "closed", {"a.7z": b"7z\xbc\xaf\x27\x1c" + noise})
    findings = held(alice)
    assert {each["trace"]: each["kind"] for each in findings} == {
        "key": "GitHub token in word/text.xml,",
        "value": "secret from a hidden file in dump,",
        "name": "file of secrets in app/.env,",
        "closed": "archive that is in the 7z format",
    }
    sync(alice, allow=[each["id"] for each in findings]), sync(bob)
    assert len(names(bob)) == 5


def test_a_key_in_a_later_annotation_is_held(alice, folder):
    record(alice, "fix", {"b.txt": "new"})
    sync(alice)
    store = alice.repo.store
    store.checkpoints.annotate(store.traces.base(alice.repo.trace("fix")), {"note": KEY})
    assert held(alice)
    assert KEY.encode() not in stored_bytes(folder)


def test_what_git_has_committed_may_leave_but_not_a_new_key_beside_it(project, clone):
    project.write({"fixture.py": f"FAKE = '{KEY}'\n", "big.py": f"{KEY}\n" + "x" * 2 * CHUNK})
    project.commit()
    alice = clone()
    record(alice, "fix", {"fixture.py": f"FAKE = '{KEY}'\nmore = 1\n"})
    sync(alice)
    record(alice, "fix", {"fixture.py": f"FAKE = '{KEY}'\nreal = '{new_key(2)}'\n"})
    assert [each["path"] for each in held(alice)] == ["fixture.py"]


@pytest.mark.parametrize("commands", [[("add", "x")], [("add", "x"), ("stash",), ("stash", "apply")]])
def test_staging_or_stashing_is_not_committing(alice, folder, commands):
    alice.write({"x": KEY})
    for command in commands:
        alice.git(*command)
    api.checkpoint(alice.repo)
    assert held(alice)


def test_a_key_that_is_only_in_the_index_stays(alice, folder):
    alice.write({"x": KEY})
    alice.git("add", "x")
    alice.write({"x": "harmless"})
    api.checkpoint(alice.repo)
    sync(alice)
    assert KEY.encode() not in stored_bytes(folder)


def test_allowing_a_finding_outlasts_edits_but_covers_no_other_key(alice, bob):
    record(alice, "fix", {"x": f"{KEY}\n"})
    sync(alice, allow=[held(alice)[0]["id"]])
    record(alice, "fix", {"x": f"{KEY}\nmore\n"})
    sync(alice), sync(bob)
    assert read(bob, "fix", "x") == f"{KEY}\nmore\n".encode()
    record(alice, "fix", {"x": f"{KEY}\n{new_key(3)}\n"})
    assert held(alice)


def test_a_hold_in_the_background_is_mentioned(clone):
    alice = clone(background=True)
    record(alice, "fix", {"x": KEY})
    wait_for(lambda: api.list_remotes(alice.repo)["remotes"][0]["held"])
    wait_for(lambda: "warning: held back from origin" in alice.cli("status", "fix").stderr)
    api.redact(alice.repo, ["x"])
    sync(alice)
    assert alice.cli("status", "fix").stderr == ""


def test_hidden_and_ignored_files_never_leave(alice, folder):
    alice.write({".gitignore": "*.log\nnode_modules\n", ".env": "HIDDEN=1", "a.log": "HIDDEN"})
    alice.write({"node_modules/x.js": "HIDDEN"})
    mount = alice.mount("fix")
    for name in ("b.log", "id_rsa", "node_modules/y.js"):
        (mount / name).write_text("HIDDEN")
    (mount / "b.txt").write_text("SHARED")
    sync(alice)
    assert b"SHARED" in stored_bytes(folder) and b"HIDDEN" not in stored_bytes(folder)

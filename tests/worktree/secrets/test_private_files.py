"""What a hidden file holds reaches neither the store nor the stories, whoever repeats it."""

import json
import subprocess

import pytest

from overtrace import api
from overtrace.agents.hook_events import read_event
from overtrace.store.errors import Refused
from support.payloads import Claude
from support.project import write
from support.stories import stored_bytes

HIDDEN = {
    ".env": "DB=VALUE\n",
    "deploy/credentials.json": '{"user": "me", "login": "VALUE"}',
    "secrets.yaml": "db:\r\n  main: VALUE  # ours\r\n",
    ".npmrc": "//packages.example/:_authToken=VALUE\n",
    ".netrc": "machine a login b password VALUE\n",
    ".pgpass": "host:5432:db:me:VALUE\n",
    "db.secret": "VALUE\n",
    "local.cfg": "[db]\npassword = VALUE\nengine = postgres\n",
    "instance/config.py": "SECRET_KEY = 'VALUE'\nTOKEN = environ\n",
    "instance/database.yml": "url: mysql://me:VALUE@db/main\n",
}
VALUES = [f"plainword{letter}" for letter in "abcdefghij"]
SAID = " ".join(VALUES)


@pytest.fixture
def private(project, home):
    write(home, {".config/overtrace/config.toml": "[hooks]\nbackground = false\n"})
    project.write({".gitignore": "local.cfg\ninstance/\n", "ci.yml": "password: postgres\n"})
    project.commit()
    files = zip(HIDDEN.items(), VALUES, strict=True)
    project.write({path: text.replace("VALUE", value) for (path, text), value in files})
    return project


def test_notes_and_memories_lose_the_secrets_and_keep_everyday_words(private):
    text = f"Use postgres and environ, because of {SAID}"
    kept = "Use postgres and environ, because of" + " [redacted]" * len(VALUES)
    assert api.story_note(private.repo, text)["text"] == kept
    assert api.memory_write(private.repo, text)["record"]["content"] == kept
    assert b"plainword" not in stored_bytes(private)


@pytest.mark.parametrize("place", ["worktree", "mount"])
def test_prompts_commands_and_messages_lose_them(private, place):
    trace, folder = ("work", private.mount()) if place == "mount" else ("worktree", private.root)
    agent = Claude(folder)
    before, after = agent.shell(f"login {SAID} && pytest", "1 passed in 0.1s")
    with api.Repo(folder) as repo:
        for payload in (agent.prompt(SAID), before, after):
            write(folder, {"b.txt": "edited"} if payload is after else {})
            api.hook(repo, read_event("claude", json.dumps(payload).encode())._asdict())
    labels = api.show(private.repo, trace)["annotations"]
    assert all("[redacted]" in labels[key] for key in ("prompt", "command", "tests.command"))
    assert api.checkpoint(private.repo, trace, SAID)["message"] == " ".join(["[redacted]"] * len(VALUES))
    api.test(private.repo, ["true", SAID], "worktree")
    assert not any(b"plainword" in file.read_bytes() for file in private.repo.store.folder.glob("*.db*"))


def test_annotations_lose_them_and_names_that_hold_one_are_refused(private):
    private.mount()
    api.checkpoint(private.repo, "work", annotations={"first": SAID})
    api.annotate(private.repo, "work", {"why": SAID})
    for text in ("new", "newer"):  # a label that the trace already has is not scrubbed again
        edit = api.write_file(private.repo, "work", "b.txt", text, {"agent": "mine", "tool": SAID})
        assert edit["annotations"]["agent"] == "mine"
    with pytest.raises(Refused):
        api.annotate(private.repo, "work", {VALUES[4]: "x"})
    with pytest.raises(Refused):
        api.hold(private.repo, "work", by=VALUES[4])
    assert not any(b"plainword" in file.read_bytes() for file in private.repo.store.folder.glob("*.db*"))


def test_the_command_line_of_a_writer_loses_them(private):
    subprocess.run(["sh", "-c", "echo edited > b.txt", *VALUES], cwd=private.mount(), check=True)
    assert "[redacted]" in api.checkpoint(private.repo, "work")["process"]["command"]
    assert not any(b"plainword" in file.read_bytes() for file in private.repo.store.folder.glob("*.db*"))


def test_a_file_counts_from_when_it_is_ignored(private, monkeypatch):
    monkeypatch.setattr("overtrace.worktree.secrets.private_files._RACY_NANOSECONDS", 0)
    private.write({"dir/mail.ini": "password = marmalade\n"})
    assert api.story_note(private.repo, "marmalade")["text"] == "marmalade"
    private.write({".gitignore": "*.ini\n"})
    assert api.story_note(private.repo, "marmalade")["text"] == "[redacted]"

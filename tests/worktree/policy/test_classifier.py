"""Scans, mounts and the file API agree on what is captured."""

import json
import mmap
import os
import random
from contextlib import closing, suppress

import pytest

from overtrace import api
from overtrace.store.errors import Refused
from overtrace.worktree.git.index_file import index_paths
from overtrace.worktree.policy.rules import Rules
from overtrace.worktree.scan import scan
from overtrace.worktree.watch.incremental_scan import IncrementalScanner
from overtrace.worktree.watch.inotify import Inotify
from support.project import shell, write
from support.recorded import checkpoints, files_of, newest
from support.sandboxed import inside

CAPTURED = {"src/new.py": "x", "app/pyvenv.cfg": "x", ".claude/notes.md": "x", ".bashrc": "x", "config": ""}
LEFT_OUT = {
    ".venv/pyvenv.cfg": "x",
    "cache/.gitignore": "*\n",
    ".pnpm-store/v10/x": "x",
    "dir/x.log": "x",
    "server.pem": "x",
    ".a.txt.swp": "x",
    ".claude/.cc-writes/x": "x",
    ".claude/agents": "",
    ".mcp.json": "",
    ".codex": "",
}


@pytest.fixture
def project(project):
    project.write({".gitignore": "*.log\nbuild/\n"})
    project.commit()
    return project


def scanned(project):
    store = project.repo.store
    return files_of(store, scan(store, Rules(project.repo.worktree)).tree)


def test_every_way_of_writing_gives_the_same_answer(project):
    expected = scanned(project).keys() | CAPTURED.keys()
    files = CAPTURED | LEFT_OUT
    project.mount("api")
    for path, text in files.items():
        with suppress(Refused):
            api.write_file(project.repo, "api", path, text)
    write(project.mount(), files)
    assert newest(project).keys() == newest(project, "api").keys() == expected
    listed = api.status(project.repo, "work")["uncaptured"]
    assert all(path.startswith(tuple(listed)) for path in LEFT_OUT)
    project.write(files)
    assert scanned(project).keys() == expected


@pytest.mark.parametrize("is_sandboxed", [False, True])
def test_what_the_traces_git_tracks_is_captured(project, is_sandboxed):
    project.write({"fix/server.pem": "pem", "build/release.sh": "sh", "build/old.js": "built"})
    project.git("add", "-f", "fix", "build/release.sh")
    project.commit()
    script = """mkdir data; git mv fix/server.pem data; git mv build/release.sh build/publish.sh
        mkdir -p dir/build/deep; echo x | tee dir/build/deep/x dir/build/deep/y late.log; overtrace checkpoint
        git add -f dir/build/deep/x late.log build/old.js"""
    inside(project, script) if is_sandboxed else shell(script, project.mount())
    added = {"data/server.pem", "build/publish.sh", "build/old.js", "dir/build/deep/x", "late.log"}
    assert newest(project).keys() - scanned(project).keys() == added
    assert api.status(project.repo, "work")["uncaptured"] == ["dir/build/deep/y"]


@pytest.mark.parametrize("name", ["b.log", "build/deep/b", "b.pem"])
def test_an_accepted_file_with_an_ignored_name_is_captured_until_the_user_edits_it(project, name):
    mount = project.mount()
    shell(f"mkdir -p build/deep; git mv b.txt {name}", mount)
    notices = api.accept(project.repo, "work")["notices"]
    assert any(f"git add -f -- {name}" in notice for notice in notices) == (name != "b.pem")
    shell(f"echo more >> {name}", mount)
    api.accept(project.repo, "work")
    assert scanned(project)[name] == b"b\nmore\n"
    api.undo(project.repo, "work")
    assert (project.mount("next") / name).read_text() == "b\n"
    project.write({name: "a real key"})
    assert name not in scanned(project)


def test_git_add_cannot_capture_a_private_file_of_the_user(project):
    project.write({".env": "KEY=1", ".gitfsallow": ".env"})
    shell("git add -f .env; echo more >> .env", project.mount())
    assert ".env" not in newest(project)


def test_a_captured_file_moved_among_build_output_is_not_called_replaceable(project):
    shell("mkdir build; git add -f $(touch build/kept; echo build/kept); mv a.txt build", project.mount())
    assert api.status(project.repo, "work")["uncaptured_reasons"] == {"build/a.txt": "ignored"}


def test_a_file_that_a_restore_stops_ignoring_is_listed(project):
    shell("echo notes >> .gitignore; echo mine > notes", project.mount())
    api.restore(project.repo, "work@base", in_place=True)
    assert "notes" in [*api.status(project.repo, "work")["uncaptured"], *newest(project)]


@pytest.mark.parametrize("setting", ["index.version=2", "index.version=4", "core.splitIndex=true"])
@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
def test_the_index_is_read_as_git_reads_it(new_project, setting, hash_name):
    project = new_project("other", f"--object-format={hash_name}")
    project.write({f"{'d' * n}/{'é f' * (n % 9)}x": "x" for n in range(1, 200, 7)})
    project.git("-c", setting, "add", "-A")
    project.write({"later": "x"})
    project.git("-c", setting, "add", "-N", "later")
    data = (project.root / ".git/index").read_bytes()
    paths, shared = index_paths(data)
    paths += index_paths((project.root / ".git" / shared).read_bytes())[0] if shared else []
    assert set(map(os.fsdecode, paths)) == set(project.git("ls-files", "-z").split("\0")[:-1])
    chance = random.Random(1)
    for _ in range(200):
        at = chance.randrange(len(data))
        with suppress(ValueError):
            index_paths(data[:at] + chance.randbytes(3) + data[at + chance.randrange(9) :])


@pytest.mark.parametrize("away", ["git checkout -q old", "git reset -q --hard old", "git checkout old -- ."])
@pytest.mark.parametrize("is_watched", [False, True])
def test_a_hidden_file_stays_hidden_when_git_takes_its_rule_away(project, away, is_watched):
    shell("git branch old; echo private/ >> .gitignore; echo '*.csv' >> .gitignore", project.root)
    project.commit()
    with closing(Inotify()) as events:
        scanner = IncrementalScanner(project.repo.store, project.repo.worktree, events)

        def captured():
            if not is_watched:
                return scanned(project).keys()
            scanner.catch_up()
            return files_of(project.repo.store, scanner.tree).keys()

        before = captured()
        project.write({"private/pay": "1", "private/more": "2", "dir/pay.csv": "3"})
        shell(away, project.root)
        assert captured() == before
        shell("echo 4 >> private/pay; echo new > new; git add private/more", project.root)
        assert captured() - before == {"new", "private/more"}
    assert api.mount(project.repo, "work")["hidden"] == ["dir/pay.csv", "private/pay"]


def test_a_stash_frees_nothing_and_an_edit_by_hand_does(project):
    project.write({"x.log": "x", "notes": "mine", ".gitignore": "*.log\nnotes\n"})
    before = scanned(project).keys()
    project.git("stash", "-q")
    assert scanned(project).keys() == before
    project.write({".gitignore": ""})
    assert scanned(project).keys() - before == {"x.log"}


def test_a_checkout_in_a_trace_frees_none_of_its_ignored_files(project):
    shell("git branch old; echo private >> .gitignore", project.root)
    project.commit()
    shell("mkdir private; echo 1 > private/pay; git checkout -q old", project.mount())
    api.unmount(project.repo, "work")
    shell("echo 2 >> private/pay; echo new > new", project.mount())
    assert "new" in newest(project) and api.status(project.repo, "work")["uncaptured"] == ["private/"]


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_second_write_through_one_mapping_is_recorded(project, is_watched):
    project.write({"data": bytes(8192)})
    store = project.repo.store
    with closing(Inotify()) as events:
        scanner = IncrementalScanner(store, project.repo.worktree, events)
        with open(project.root / "data", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            mapping[:1] = b"1"
            shell("sleep 0.05", project.root)  # a younger file is read again in any case
            scanner.catch_up()
            mapping[:1] = b"2"
        scanner.catch_up() if is_watched else None
        assert (files_of(store, scanner.tree) if is_watched else scanned(project))["data"][:1] == b"2"


def test_generated_source_shows_and_private_settings_do_not(project):
    shown = {
        "pkg/_version.py": "v = 1",
        "pkg/generated/client.py": "c = 1",
        "pkg/api_pb2.py": "p = 1",
        "pkg/parser.go": "// Code generated by goyacc. DO NOT EDIT.\n",
    }
    hidden = {
        "pkg/local_settings.py": "# Generated by setup.sh\nDEBUG = 1",
        "pkg/scratch.py": "mine = 1",
        "pkg/generated/secrets.json": "{}",
        "pkg/generated/local_settings.py": "DEBUG = 1",
        "pkg/generated/constants.ts": "export const k = 'hunter2-Zq81-very-secret'",
        ".env": "API_TOKEN=hunter2-Zq81-very-secret\n",
    }
    project.write({"pkg/__init__.py": ""})
    project.commit()
    project.write({**shown, **hidden, ".gitignore": "*.py\n*.go\ngenerated/\n"})
    mount = project.mount()
    project.write({"pkg/_version.py": "v = 2"})
    assert {path: (mount / path).read_text() for path in shown | hidden if (mount / path).exists()} == shown


@pytest.mark.parametrize("ignored", [".claude/", "*.local.*\n*.jsonl"])
def test_an_agents_local_settings_show_without_their_secrets(project, ignored):
    secret, rules = "hunter2-Zq81-very-secret", {"deny": ["Bash(git push:*)"]}
    settings = {"permissions": rules, "env": {"API_TOKEN": secret, "COLOUR": "blue"}}
    project.write(
        {
            ".gitignore": f"CLAUDE.local.md\n{ignored}\n",
            ".claude/settings.local.json": json.dumps(settings),
            ".claude/history.jsonl": "private",
            "CLAUDE.local.md": f"Never edit migrations. Log in with {secret}.",
        }
    )
    mount = project.mount()
    shown = json.loads((mount / ".claude/settings.local.json").read_text())
    assert shown == {"permissions": rules, "env": {"COLOUR": "blue"}}
    assert os.listdir(mount / ".claude") == ["settings.local.json"]
    assert "Never edit migrations." in (mount / "CLAUDE.local.md").read_text()
    assert shell(f"grep -rl {secret} . {project.repo.store.folder} || true", mount) == ""


def test_placeholders_make_no_checkpoint_and_are_never_accepted(project):
    mount = project.mount()
    shell(
        "mkdir -p .claude/.cc-writes .agents .aws; touch .bashrc .claude/commands; umask 222; touch HEAD",
        mount,
    )
    assert len(checkpoints(project)) == 1
    shell("echo real > .claude/.cc-writes/t; mv .claude/.cc-writes/t .claude/notes.md", mount)
    api.accept(project.repo, "work")
    assert project.git("status", "--porcelain", "-uall") == "?? .claude/notes.md\n"
    assert os.listdir(project.root / ".claude") == ["notes.md"] and not (project.root / ".agents").exists()

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings

from overtrace import api
from overtrace.store.diff.patches import patch
from overtrace.worktree.write.unpack import unpack
from support.editing import tree_of, trees, work
from support.project import contents, shell, write

ODD_NAMES = [
    b"caf\xe9",
    b"new\nline",
    b"tab\there",
    b'quo"te\\',
    b"sp ace ",
    b"-dash",
    "é☃".encode(),
    b"\x1b[2J",
]


def files(folder):
    return {path: held for path, held in contents(folder).items() if held[1] is not None}


def git_apply(folder, text, *options):
    done = subprocess.run(
        ["git", "apply", "--allow-empty", *options], cwd=folder, input=text, capture_output=True
    )
    assert done.returncode == 0, done.stderr


@settings(max_examples=100)
@given(trees, trees)
def test_git_applies_any_patch(home, store, tmp_path, old, new):
    # A patch cannot speak of empty folders.
    old, new = (
        tree_of(store, {path: held for path, held in each.items() if held != {}}) for each in (old, new)
    )
    start, goal = (Path(tempfile.mkdtemp(dir=tmp_path)) for _ in range(2))
    unpack(store, old, start)
    unpack(store, new, goal)
    git_apply(start, b"".join(patch(store, old, new)))
    assert files(start) == files(goal)


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_odd_files_pass_through_diff_json_and_accept(new_project, tmp_path, object_format):
    project = new_project("repo", f"--object-format={object_format}")
    project.write({b"old " + name: name * 9 for name in ODD_NAMES} | dict.fromkeys(ODD_NAMES, "old\n"))
    project.write(
        {"crlf": "a\r\nb\r\n", "file": "file", "folder/x": "x", "blob": os.urandom(300_000) + b"\0"}
    )
    shell("printf '\\0' | dd of=blob conv=notrunc; ln -s nowhere link; echo run > tool", project.root)
    project.commit()
    shell(f"cp -a . {tmp_path}/copy", project.root)
    before = contents(project.root)

    mount = project.mount()
    write(mount, dict.fromkeys(ODD_NAMES, b"new \xff") | {"Case": "1", "case": "2", "d/" * 200 + "f": "deep"})
    for name in map(os.fsdecode, ODD_NAMES):
        (mount / f"old {name}").rename(mount / f"new {name}")
    shell(
        """printf 'c\\r\\n' >> crlf; echo >> blob; chmod +x tool; rm -r file folder link; mkdir file empty
        echo in > file/in; echo now > folder; echo plain > link
        ln -s gone dangling; truncate -s 3M sparse""",
        mount,
    )

    listed = {change["path"]: change["kind"] for change in project.json("status", "work")["changes"]}
    assert listed == {file["path"]: file["kind"] for file in project.json("diff", "work")["files"]}
    assert {listed[f"new {os.fsdecode(name)}"] for name in ODD_NAMES} == {"renamed"}
    assert listed["empty"] == "added"
    assert "\x1b" not in project.cli("status", "work").stdout + project.cli("diff", "--stat").stdout

    git_apply(tmp_path / "copy", subprocess.check_output(["overtrace", "diff", "work"], cwd=project.root))
    assert files(tmp_path / "copy") == files(mount)
    project.cli("accept", "work")
    assert contents(project.root) == contents(mount)
    assert (project.root / "sparse").stat().st_blocks < 100
    project.cli("undo")
    assert contents(project.root) == before


def test_status_lists_changes_and_what_is_not_captured(project):
    project.write({".gitignore": "*.log\n"})
    shell("mv a.txt c.txt; rm b.txt; echo x > dir/one.txt; touch new run.log .env", project.mount())
    assert project.cli("status").stdout.splitlines() == [
        "work (open): 4 changes",
        "  deleted   b.txt",
        "  renamed   a.txt -> c.txt",
        "  modified  dir/one.txt",
        "  added     new",
        "Not captured (`overtrace accept -- PATH` takes one by name):",
        "  secret      .env",
        "  ignored     run.log",
    ]


def test_two_traces_and_some_paths_can_be_compared(project):
    work(project, "echo left > b.txt; echo left > dir/one.txt", "left")
    work(project, "echo right > b.txt", "right")
    (file,) = api.diff(project.repo, "left", "right", ["b.txt"])["files"]
    assert file["hunks"][0]["lines"] == ["-left", "+right"]
    assert project.cli("diff", "left", "right", "--stat").stdout.splitlines() == [
        " b.txt       |      2 +-",
        " dir/one.txt |      2 +-",
        " 2 files changed, 2 lines added, 2 removed",
    ]


def test_a_terminal_gets_colour_hunk_ids_and_no_control_characters(project):
    work(project, r"printf '\033]0;title\a\r\n' > b.txt")
    (file,) = api.diff(project.repo, "work")["files"]
    outer, inner = os.openpty()
    subprocess.run(["overtrace", "diff"], cwd=project.root, stdout=inner, env={**os.environ, "TERM": "xterm"})
    os.close(inner)
    with open(outer, "rb", buffering=0) as terminal:
        shown = terminal.read(10_000).decode()
    assert "\x1b[32m+\\x1b]0;title\\x07\\r\x1b[0m" in shown
    assert f"hunk {file['hunks'][0]['id']}" in shown


def test_the_users_diff_tool_gets_both_versions(project):
    project.git("config", "diff.tool", "mine")
    project.git("config", "difftool.mine.cmd", 'echo $(cat "$LOCAL") to $(cat "$REMOTE")')
    work(project, "echo new > b.txt; echo added > c.txt")
    assert project.cli("diff", "--tool").stdout.splitlines() == ["b to new", "to added"]

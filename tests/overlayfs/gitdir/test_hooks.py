"""Hooks and filters in real mounts and sandboxes."""

import shutil
import subprocess
import sys

import pytest

from overtrace import api
from support.project import OVERTRACE, shell, wait_for, write
from support.sandboxed import attempt, inside

FORBIDS = "#!/bin/sh\necho hook ran; ! grep -q FIXME b.txt\n"
BAD_COMMIT = "echo FIXME > b.txt; git commit -qam bad"


def script(path, text):
    write(path.parent, {path.name: text})
    path.chmod(0o755)


def in_git(project, home):
    script(project.root / ".git/hooks/pre-commit", FORBIDS)


def linked_to_the_project(project, home):
    script(project.root / "dir/check", FORBIDS)
    (project.root / ".git/hooks/pre-commit").symlink_to("../../dir/check")


def linked_folder(project, home):
    script(project.root / "dir/pre-commit", FORBIDS)
    shutil.rmtree(project.root / ".git/hooks")
    (project.root / ".git/hooks").symlink_to("../dir")


def linked_to_home(project, home):
    script(home / "dotfiles/check", FORBIDS)
    (project.root / ".git/hooks/pre-commit").symlink_to(home / "dotfiles/check")


def ignored_folder(project, home):
    script(project.root / ".husky/_/pre-commit", FORBIDS)
    project.write({".husky/_/.gitignore": "*"})
    project.git("config", "core.hooksPath", ".husky/_")


def absolute_folder(project, home):
    script(project.root / "dir/pre-commit", FORBIDS)
    project.git("config", "core.hooksPath", str(project.root / "dir"))


def global_folder(project, home):
    script(home / "hooks/pre-commit", FORBIDS)
    project.git("config", "--global", "core.hooksPath", "~/hooks")


def named_interpreter(project, home):
    script(home / "some tool/bin/check", FORBIDS)
    script(project.root / ".git/hooks/pre-commit", f"#!/bin/sh\nTOOL='{home}/some tool/bin/check'\n\"$TOOL\"")


@pytest.mark.parametrize(
    "install",
    [
        *(in_git, linked_to_the_project, linked_folder, linked_to_home),
        *(ignored_folder, absolute_folder, global_folder, named_interpreter),
    ],
)
def test_hooks_run_in_a_mount_until_a_sandbox_has_run_and_always_in_the_sandbox(project, home, install):
    install(project, home)
    mount = project.mount()
    assert shell(f"{BAD_COMMIT} 2>&1 || echo stopped", mount) == "hook ran\nstopped\n"
    for trace in ("work", "other"):
        refused = attempt(project, BAD_COMMIT, trace)
        assert (refused["exit_status"], refused["output"]) == (1, "hook ran")
    said = shell("git commit -qam bad 2>&1", mount)
    assert "skipped the pre-commit hook" in said and "hook ran" not in said


@pytest.mark.parametrize("way", ["fork other work", "merge other --into work", "apply other --onto work"])
def test_what_a_sandbox_wrote_does_not_run_from_another_trace(project, tmp_path, way):
    script(project.root / "dir/pre-commit", "#!/bin/sh\n")
    project.git("config", "core.hooksPath", "dir")
    if "fork" not in way:
        project.mount()
    inside(project, f"echo touch {tmp_path}/ran >> dir/pre-commit", "other")
    project.cli(*way.split())
    shell("git config core.hooksPath dir; git commit -q --allow-empty -m outside", project.mount())
    assert not (tmp_path / "ran").exists()


def test_filters_and_drivers_outside_never_run_the_traces_scripts(project, tmp_path):
    script(project.root / "upper", "#!/bin/sh\ntr a-z A-Z\n")
    project.write({".gitattributes": "b.txt filter=upper diff=upper\n", "conv.py": ""})
    project.git("config", "filter.upper.clean", "./upper")
    project.git("config", "--global", "diff.upper.textconv", f"{sys.executable} -m conv")
    planted = f"echo touch {tmp_path}/ran >> upper; echo \"open('{tmp_path}/ran', 'w')\" > conv.py"
    assert inside(project, f"echo in > b.txt; git add b.txt; git show :b.txt; {planted}") == "IN"
    said = shell("echo out > b.txt; git diff >/dev/null; git add b.txt; git show :b.txt", project.mount())
    assert said == "OUT\n" and not (tmp_path / "ran").exists()


def test_a_hook_shows_without_its_secrets(project):
    token = "ghp_" + "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8bC0dF2hJ4"
    script(project.root / ".git/hooks/post-commit", f"#!/bin/sh\nTOKEN={token}\necho done\n")
    said = inside(project, "cat .git/hooks/post-commit; git commit -q --allow-empty -m x")
    assert token not in said and said.endswith("\ndone")


def test_git_crypt_works_inside_and_in_a_mount_and_cannot_lose_the_key(project):
    shell(
        """git-crypt init; echo 'vault filter=git-crypt diff=git-crypt' > .gitattributes
        echo red > vault; git add -A; git commit -qm red; echo blue > vault; git commit -qam blue""",
        project.root,
    )
    steps = "git checkout -q HEAD~; cat vault; echo green > vault; git commit -qam g; git cat-file -p :vault"
    for said in (inside(project, f"{steps} | head -c 9"), shell(steps, project.mount("mounted"))):
        assert said.startswith("red\n\0GITCRYPT")
    shell("git-crypt lock", project.mount("mounted"))
    assert (project.root / ".git/git-crypt/keys/default").exists()


def test_the_git_folder_is_an_ordinary_one_inside_and_outlasts_a_pull(project):
    steps = """test -d .git -a ! -L .git -a ! -L .git/HEAD; git rev-parse --git-dir --git-common-dir
        git worktree add -q /tmp/other; git checkout -qb topic; echo ready
        read line; test ! -L .git/HEAD; echo ready
        read line; git commit -q --allow-empty -m last"""
    command = [OVERTRACE, "run", "work", "--", "sh", "-ec", steps]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.root, **pipes) as run:
        assert [run.stdout.readline() for _ in range(3)] == [".git\n", ".git\n", "ready\n"]
        [path] = [each["path"] for each in api.list_traces(project.repo)["traces"]]
        wait_for(lambda: shell("git status -sb", path) == "## topic\n")
        assert shell("touch .git/x 2>&1 || rm .git/HEAD 2>&1 || true", path).count("Read-only") == 2
        project.write({"b.txt": "pulled\n"})
        project.cli("pull", "work")
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "ready\n"
        mount = project.mount()
        print(file=run.stdin, flush=True)
    assert run.returncode == 0
    assert shell("git checkout -qb mine; git log -1 --format=%s", mount) == "last\n"


def test_the_git_folder_names_its_worktree_only_while_it_is_behind_a_pointer(project):
    named = "cd dir; git status --short; git config core.worktree || echo none"
    project.mount()
    assert inside(project, named) == str(project.root)
    api.unmount(project.repo, "work")
    assert inside(project, named) == "none"

"""Git in a mount asks the layer what has changed, and must come to the same answer as when it looks."""

import random
import shutil

import pytest

from overtrace import api
from support.project import shell

STATUS = "git status --porcelain --untracked-files=normal"
UNAIDED = """cp -p $(git rev-parse --git-path index) ../index
    GIT_INDEX_FILE=../index git -c core.fsmonitor= -c core.untrackedCache=false status --porcelain"""
STEPS = [
    "echo $RANDOM >> {a}",
    "echo $RANDOM > {a}",
    "mkdir -p {a}; echo $RANDOM > {a}/x",
    "rm -r {a}",
    "mv -T {a} {b}",
    "ln {a} {b}",
    "ln -s x {a}",
    "chmod +x {a}",
    "git add -A {a}",
    "git add -A; git commit -qm step",
    "git checkout -q -- .",
    "echo {name} > .gitignore",
    "git init -q {a}",
]


def test_the_feed_names_just_what_changed(project):
    mount = project.mount()
    token, everything = (mount / ".overtrace-changes:0").read_text().split("\0")[:2]
    assert everything == "/"
    assert (mount / f".overtrace-changes:{token}").read_text() == f"{token}\0"
    (mount / "dir/one.txt").write_text("changed")
    assert (mount / f".overtrace-changes:{token}").read_text().split("\0")[1] == "dir/one.txt"


def test_git_looks_at_no_unchanged_file(project):
    mount = project.mount()
    listing = shell(f"sleep 1; {STATUS}; {STATUS}; echo x >> b.txt; git ls-files -f", mount)
    assert listing.splitlines() == ["h a.txt", "H b.txt", "h dir/one.txt", "h dir/sub/two.txt"]


@pytest.mark.parametrize("seed", range(3))
def test_status_is_the_same_as_without_the_feed(project, tmp_path, seed):
    rng = random.Random(seed)
    mount = tmp_path / "mount"
    api.mount(project.repo, "work", at=str(mount))
    paths = ["a.txt", "b.txt", "dir", "dir/sub", "dir/one.txt", "dir/sub/two.txt", "new", "new/sub", "new/x"]
    for _ in range(40):
        a, b = rng.sample(paths, 2)
        step = rng.choice(STEPS).format(a=a, b=b, name=a.rpartition("/")[2])
        shell(step, mount, check=False)
        if rng.random() < 0.05:
            shutil.rmtree(mount / "new", ignore_errors=True)
            api.checkpoint(project.repo, "work")
        if rng.random() < 0.6:
            assert shell(STATUS, mount) == shell(UNAIDED, mount), step


def test_git_sees_a_restore(project):
    mount = project.mount()
    shell(f"echo x >> b.txt; git commit -qam change; sleep 1; {STATUS}; {STATUS}", mount)
    project.cli("restore", "work@base", "--in-place", "--", "b.txt")
    assert shell(STATUS, mount) == " M b.txt\n"


def test_a_diff_against_a_commit_never_takes_a_file_for_deleted(project):
    """With the monitor's help, git 2.39 does so in about one run of fifteen."""
    script = "git status -s; git status -s; for i in $(seq 80); do git diff --raw HEAD; done"
    assert shell(script, project.mount()) == ""

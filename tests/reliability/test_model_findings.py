"""Faults that the model of work has found, each shrunk to an ordinary test."""

from overtrace import api
from support.project import shell


def test_a_stash_with_an_empty_tree_is_whole_in_a_fork(project):
    shell("echo more >> b.txt; git stash -qu", project.mount())
    api.fork(project.repo, "work", "copy")
    shell("git fsck --no-dangling; git stash pop -q", project.mount("copy"))

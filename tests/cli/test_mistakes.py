"""Slips at the command line."""

import pytest

from support.editing import pending, work
from support.project import contents, shell


@pytest.mark.parametrize("closing", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams_swallow_the_output(project, closing):
    script = f"""overtrace run work -- sh -c 'echo out; echo err >&2; echo new > b.txt' {closing}
                 overtrace diff work {closing}; overtrace --json accept work {closing}"""
    shell(script, project.root)
    assert (project.root / "b.txt").read_text() == "new\n"


@pytest.mark.parametrize("words", ["accept work", "discard work", "restore work@base --in-place", "redact"])
def test_an_empty_path_does_not_mean_everything(project, words):
    work(project, "echo new > dir/one.txt")
    before = contents(project.root)
    project.cli(*words.split(), "--", "", status=2, cwd=project.root / "dir")
    assert (pending(project), contents(project.root)) == ([("modified", "dir/one.txt")], before)


def test_a_path_in_place_of_a_trace_gets_a_hint(project):
    work(project, "echo new > b.txt")
    assert "-- b.txt" in project.json("diff", "b.txt", status=5)["hint"]


def test_a_discard_of_nothing_offers_no_undo(project):
    work(project, "echo new > b.txt")
    project.cli("accept", "work")
    assert "undo" not in project.cli("discard", "work", "--", ".").stderr


def test_accept_says_when_the_traces_worktree_is_gone(project, tmp_path):
    project.git("worktree", "add", "-q", tmp_path / "linked")
    project.cli("fork", "worktree", "work", cwd=tmp_path / "linked")
    project.git("worktree", "remove", tmp_path / "linked")
    work(project, "echo new > b.txt")
    assert "is gone" in project.json("accept", "work")["notices"][0]


def test_help_has_each_option_on_one_line(project):
    assert "\n  --dry-run           say what would be written\n" in project.cli("accept", "--help").stdout


def test_a_huge_limit_lists_everything(project):
    work(project, "echo new > b.txt")
    assert project.json("log", "work", "-n", str(10**20)) == project.json("log", "work")


def test_an_annotation_that_is_not_utf8_is_looked_up_like_any_other(project):
    work(project, "echo new > b.txt")
    project.json("show", "work@place=caf\udce9", status=5)
    assert project.json("log", "work", "--annotation", "\udce9=1")["checkpoints"] == []


@pytest.mark.parametrize("words", ["restore worktree --expect worktree", "stores --force"])
def test_an_option_that_would_do_nothing_is_refused(project, words):
    assert "goes with" in project.json(*words.split(), status=2)["message"]

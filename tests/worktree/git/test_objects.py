import pytest

from overtrace.store.store import Store
from overtrace.worktree.git import objects
from overtrace.worktree.git.command import GitFailed
from overtrace.worktree.git.index_state import copy_blobs
from overtrace.worktree.git.ref_names import resolve
from overtrace.worktree.git.repository import Worktree


def test_what_is_not_there_is_an_answer(project, new_project):
    checkout = Worktree.at(project.root)
    found = objects.read(checkout, ["HEAD:b.txt", "0" * 40, "HEAD:no such 1", "HEAD:dir/one.txt"])
    assert list(found.values()) == [b"b\n", b"one\n"]
    assert objects.read_blob(checkout, "HEAD:a.txt", 10) is None
    assert (checkout.commit("nothing"), checkout.merge_base("HEAD", "1" * 40)) == (None, None)
    unborn = Worktree.at(new_project("empty").root)
    assert (unborn.commit(), unborn.branch(), unborn.ancestor(5)) == (None, "main", None)


@pytest.mark.parametrize("name", ["fix\u3000login", "a\u00a0", "a\u2028b"])
def test_a_branch_may_have_unicode_white_space_in_its_name(project, name):
    project.git("switch", "-qc", name)
    checkout = Worktree.at(project.root)
    assert checkout.head()["git.branch"] == checkout.branch() == resolve(checkout, name).label == name


def test_a_partial_clone_answers_for_what_it_has_and_downloads_nothing(project, tmp_path):
    project.git("config", "uploadpack.allowFilter", "true")
    project.git("clone", "-qn", "--filter=blob:limit=50", f"file://{project.root}", str(tmp_path / "partial"))
    found = objects.read(Worktree.at(tmp_path / "partial"), ["HEAD:b.txt", "HEAD:a.txt", "HEAD:dir/one.txt"])
    assert list(found) == ["HEAD:b.txt", "HEAD:dir/one.txt"]


def test_staged_blobs_that_a_partial_clone_lacks_are_left_out(project, tmp_path):
    project.git("config", "uploadpack.allowFilter", "true")
    project.git("clone", "-qn", "--filter=blob:limit=50", f"file://{project.root}", str(tmp_path / "partial"))
    names = ["HEAD:a.txt", "HEAD:dir", "HEAD:b.txt"]
    with Store(tmp_path / "store") as store, store.pinned():
        copied = dict(copy_blobs(store, Worktree.at(tmp_path / "partial"), names))
        assert [store.files.read(entry) for entry in copied.values()] == [b"b\n"]


@pytest.mark.parametrize(
    "question",
    [
        Worktree.commit,
        Worktree.branch,
        lambda checkout: checkout.ancestor(1),
        lambda checkout: checkout.merge_base("HEAD", "HEAD"),
        lambda checkout: checkout.config("core"),
        lambda checkout: objects.exists(checkout, "HEAD"),
    ],
)
def test_a_git_that_fails_is_an_error_and_not_an_empty_answer(project, question):
    (project.root / ".git/config").write_text("[broken")
    with pytest.raises(GitFailed, match="bad config"):
        question(Worktree.at(project.root))
    (project.root / ".git/config").write_text("")

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from overtrace.overlayfs.gitdir.checkout import pointers
from overtrace.overlayfs.gitdir.exchange import exchange
from overtrace.overlayfs.gitdir.start import fork, prepare
from overtrace.overlayfs.gitdir.work import Summary, bundle, summary
from overtrace.store.errors import NotFound
from overtrace.worktree.git.repository import Worktree


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_trace_starts_like_the_repository_and_never_changes_it(real, start, git):
    git(real, "tag", "-a", "v1", "-m", "one")
    git(real, "update-ref", "refs/remotes/origin/main", "HEAD~")
    git(real, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
    (real / "staged.txt").write_text("staged")
    git(real, "add", "staged.txt")
    (real / "noise").write_text("")
    (real / ".git/info/exclude").write_text("noise\n")
    before = contents(real)
    trace = start(real)
    assert trace.git("status", "--short", "--branch") == "## main\nA  staged.txt"
    assert trace.git("show-ref", "-d") == git(real, "show-ref", "-d")
    assert trace.git("symbolic-ref", "refs/remotes/origin/HEAD") == "refs/remotes/origin/main"
    trace.commit("new.txt")
    trace.git("branch", "-m", "renamed")
    trace.git("gc", "--prune=now")
    trace.git("fsck", "--strict")
    assert contents(real) == before


def test_commits_outlive_an_amend_and_a_prune_in_the_worktree(real, start, git):
    trace = start(real)
    trace.commit("new.txt")
    git(real, "commit", "--amend", "-m", "amended")
    git(real, "reflog", "expire", "--expire=now", "--all")
    git(real, "gc", "--prune=now")
    assert trace.git("log", "--format=%s").split() == ["new.txt", "dir/one.txt", "a.txt"]
    trace.git("fsck")


def test_no_stash_and_no_reflog_come_along(real, start, git):
    (real / ".git/info/exclude").write_text(".env\n")
    (real / ".env").write_text("KEY=hunter2\n")
    git(real, "stash", "--all")
    trace = start(real)
    assert trace.git("stash", "list") == trace.git("reflog", "--all") == ""
    assert ".env" not in trace.git("rev-list", "--all", "--reflog", "--objects")


def test_settings_come_without_credentials(real, start, git):
    for key, value in {
        "remote.origin.url": "https://ada:hunter2@example.com/r.git",
        "remote.token.pushurl": "https://hunter2@example.com/r.git?token=hunter2",
        "remote.ssh.url": "ssh://git@example.com/r.git",
        "url.https://x:hunter2@example.com/.insteadOf": "ex:",
        "http.https://example.com/.extraHeader": "Authorization: hunter2",
        "credential.helper": "!echo password=hunter2",
        "github.oauth": "hunter2",
        "user.password": "hunter2",
        "alias.odd": 'log "a\\b" # ;\nnext',
    }.items():
        git(real, "config", key, value)
    trace = start(real)
    assert not any(b"hunter2" in data for data in contents(trace.folder).values())
    assert trace.git("config", "remote.origin.url") == "https://example.com/r.git"
    assert trace.git("config", "remote.ssh.url") == "ssh://git@example.com/r.git"
    assert trace.git("config", "alias.odd") == git(real, "config", "alias.odd")


def test_an_identity_chosen_by_the_repositorys_path_is_kept(real, start, git, tmp_path):
    (tmp_path / "work").write_text("[user]\nemail=ada@work.example\n")
    git(real, "config", "--global", f"includeIf.gitdir:{real}/.path", tmp_path / "work")
    assert start(real).git("config", "user.email") == "ada@work.example"


def test_a_repository_without_commits(tmp_path, start, git):
    git(tmp_path, "init", "empty")
    trace = start(tmp_path / "empty")
    trace.pull()
    assert summary(trace.folder) == Summary("main", "main")
    trace.commit("first")
    assert summary(trace.folder).commits == 1


def test_a_stopped_rebase_can_be_finished_in_the_sandbox(real, start, git):
    git(real, "checkout", "-b", "side", "HEAD~")
    (real / "dir").mkdir(exist_ok=True)
    (real / "dir/one.txt").write_text("other\n")
    git(real, "add", ".")
    git(real, "commit", "-m", "other")
    git(real, "rebase", "main", check=False)
    trace = start(real)
    trace.enter()
    assert trace.git("status", "--short") == "AA dir/one.txt"
    trace.sandboxed("add", ".")
    trace.sandboxed("-c", "core.editor=true", "rebase", "--continue")
    exchange(trace.folder)
    assert trace.git("status").splitlines() == ["On branch side", "nothing to commit, working tree clean"]
    assert "rebase in progress" in git(real, "status")


@pytest.mark.parametrize(
    "kind", ["shallow", "sparse", "linked", "split", "sha256", "alternates", "packed", "partial", "detached"]
)
def test_kinds_of_repository(kind, make_repository, start, git, tmp_path):
    origin = make_repository("origin", *["--object-format=sha256"] * (kind == "sha256"))
    git(origin, "config", "uploadpack.allowFilter", "true")
    clone = {"shallow": "--depth=1", "partial": "--filter=blob:none", "sparse": "--sparse"}
    root = tmp_path / "other"
    if kind in clone:
        git(tmp_path, "clone", clone[kind], f"file://{origin}", root)
    elif kind == "alternates":
        git(tmp_path, "clone", "--shared", origin, root)
    elif kind == "linked":
        git(origin, "worktree", "add", root)
    else:
        root = origin
        step = {"split": "update-index --split-index", "packed": "gc", "detached": "checkout --detach"}
        git(root, *step.get(kind, "status").split())
    trace = start(root)
    trace.enter()
    for arguments in (["status", "--short", "--branch"], ["log", "--stat"], ["ls-files", "-t"]):
        assert trace.git(*arguments) == trace.sandboxed(*arguments) == git(root, *arguments)
    shutil.rmtree(origin)
    (trace.view / "a.txt").write_text("changed")
    trace.sandboxed("commit", "-am", "change")
    assert summary(trace.folder).commits == 1
    assert trace.git("show", "--format=", "--name-only") == "a.txt"
    trace.git("fsck")


def test_lfs_files_check_out_and_the_sandbox_gets_no_link_to_them(real, start, git):
    git(real, "lfs", "install", "--local")
    git(real, "lfs", "track", "*.bin")
    for version in ("old", "new"):
        (real / "big.bin").write_text(version)
        git(real, "add", ".")
        git(real, "commit", "-m", version)
    trace = start(real)
    assert trace.git("status", "--short") == ""
    trace.git("checkout", "HEAD~")
    assert (trace.view / "big.bin").read_text() == "old"
    trace.enter()
    inodes = {path.stat().st_ino for path in contents(real / ".git")}
    assert not inodes & {path.stat().st_ino for path in contents(trace.inside)}


def test_submodules_and_nested_repositories_get_their_own(real, make_repository, start, git):
    git(real, "submodule", "add", make_repository("library"), "dir/sub")
    git(real, "commit", "-m", "sub")
    make_repository("real/nested")
    before = contents(real)
    trace = start(real, nested=[b"dir/sub", b"nested"])
    assert set(pointers(trace.folder)) == {b".git", b"dir/sub/.git", b"nested/.git"}
    assert trace.git("status", "--short") == "?? nested/"
    trace.git("submodule", "update")
    trace.git("-C", "dir/sub", "commit", "--allow-empty", "-m", "inner")
    assert trace.git("status", "--short") == " M dir/sub\n?? nested/"
    assert trace.git("-C", "nested", "log", "--format=%s").split() == ["dir/one.txt", "a.txt"]
    assert summary(trace.folder).nested == ("dir/sub",)
    assert contents(real) == before


def test_a_pool_on_another_filesystem_holds_copies(real, tmp_path, git):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as pool:
        prepare(Worktree.at(real), tmp_path / "trace", Path(pool))
        shutil.rmtree(real / ".git")
        (real / ".git").write_bytes(pointers(tmp_path / "trace")[b".git"])
        assert git(real, "show", "HEAD:a.txt") == "a.txt"


def test_prepare_can_be_repeated_interrupted_and_raced(real, start, tmp_path):
    (tmp_path / "t0/git/.new/repo").mkdir(parents=True)
    with ThreadPoolExecutor(6) as threads:
        traces = list(threads.map(lambda number: start(real, f"t{number}"), range(6)))
    traces[0].commit("new.txt")
    prepare(*traces[0].arguments)
    assert [trace.git("rev-list", "--count", "HEAD") for trace in traces] == ["3", *"22222"]
    assert os.listdir(tmp_path / "t0/git") == ["root"]


def test_refresh_follows_the_worktree_and_keeps_what_was_staged(real, start, git):
    git(real, "branch", "old")
    trace = start(real)
    trace.git("branch", "mine")
    (trace.view / "staged.txt").write_text("staged")
    trace.git("add", "staged.txt")
    git(real, "branch", "-D", "old")
    git(real, "branch", "mine/clash")
    git(real, "checkout", "-b", "next")
    git(real, "rm", "a.txt")
    git(real, "commit", "-m", "later")
    trace.pull()
    assert trace.git("branch", "--format=%(refname:short)").split() == ["main", "mine", "next"]
    assert trace.git("diff", "--cached", "--name-status") == "A\tstaged.txt"
    assert summary(trace.folder) == Summary("next", "next")


def test_refresh_keeps_the_traces_own_commits(real, start, git):
    trace = start(real)
    trace.commit("mine.txt")
    for message in ("amended", "again"):
        git(real, "commit", "--amend", "-m", message)
        trace.pull()
        assert trace.git("log", "--format=%s").split() == ["mine.txt", "dir/one.txt", "a.txt"]
        assert trace.git("log", "-1", "--format=%s", "real/HEAD") == message
        assert summary(trace.folder).commits == 1


def test_a_fork_has_the_commits_and_goes_its_own_way(real, start, tmp_path):
    first = start(real)
    first.commit("shared.txt")
    fork(first.folder, tmp_path / "second")
    second = start(real, "second")
    second.commit("own.txt")
    assert summary(first.folder).commits == 1
    shutil.rmtree(first.folder)
    assert summary(second.folder).commits == 2
    second.git("fsck")


def test_summary_and_bundle_hold_commits_and_every_stash(real, start, git, tmp_path):
    trace = start(real)
    with pytest.raises(NotFound):
        bundle(trace.folder, tmp_path / "work.bundle")
    trace.git("branch", "older", "HEAD~")
    trace.git("checkout", "-b", "fix")
    trace.commit("new.txt")
    for text in ("first", "second"):
        (trace.view / "a.txt").write_text(text)
        trace.git("stash")
    assert summary(trace.folder) == Summary("main", "fix", 1, 2, ("refs/heads/fix",))
    bundle(trace.folder, tmp_path / "work.bundle")
    git(real, "fetch", tmp_path / "work.bundle", "refs/*:refs/got/*")
    assert git(real, "show", "got/heads/fix:new.txt") == "new.txt"
    assert git(real, "show", "got/stashes/1:a.txt") == "first"
    trace.git("stash", "clear")
    assert summary(trace.folder).stashes == 0

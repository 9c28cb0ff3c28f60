import hashlib
import os
import stat

import pytest

from overtrace import api
from overtrace.ops.core import live
from overtrace.store.errors import Conflict, NotFound, OvertraceError, Refused
from support.editing import numbered, pending, text, tree_of, work
from support.project import contents, shell
from support.sandboxed import as_ordinary_user


def hunk_ids(project):
    return [hunk["id"] for file in api.diff(project.repo, "work")["files"] for hunk in file["hunks"]]


def refused(project, error=Refused, **options):
    """The error of an accept that must write nothing."""
    before = contents(project.root, skip=()), pending(project)
    with pytest.raises(error) as caught:
        api.accept(project.repo, "work", **options)
    assert (contents(project.root, skip=()), pending(project)) == before
    return caught.value.details


def test_a_commit_in_the_worktree_neither_shows_in_the_trace_nor_is_lost(project):
    mount = project.mount()
    shell("sed -i s/^35$/trace/ a.txt", mount)
    project.write({"b.txt": "mine\n"})
    project.commit()
    git = contents(project.root / ".git")

    assert (mount / "b.txt").read_text() == "b\n"
    assert [file["path"] for file in api.diff(project.repo, "work")["files"]] == ["a.txt"]
    assert api.accept(project.repo, "work")["paths"] == ["a.txt"]
    assert (project.root / "a.txt").read_text() == numbered(l35="trace")
    assert (project.root / "b.txt").read_text() == "mine\n"
    assert contents(project.root / ".git") == git


def test_edits_of_different_lines_both_land(project):
    work(project, "sed -i s/^35$/trace/ a.txt")
    project.write({"a.txt": numbered(l2="mine")})
    assert api.accept(project.repo, "work")["state"] == "accepted"
    assert (project.root / "a.txt").read_text() == numbered(l2="mine", l35="trace")
    assert pending(project) == []


def test_a_mount_stays_up_and_its_later_writes_are_pending(project):
    mount = project.mount()
    shell("echo first > new.txt", mount)
    api.accept(project.repo, "work")
    shell("rm new.txt; echo second > b.txt", mount)

    assert pending(project) == [("modified", "b.txt"), ("deleted", "new.txt")]
    assert project.repo.trace("work").state == "open"
    api.accept(project.repo, "work")  # new.txt is untracked, but it is the trace's own
    assert contents(project.root) == contents(mount)


def test_untouched_files_keep_their_inode_and_time(project):
    work(project, "echo x > dir/one.txt")
    before = os.stat(project.root / "dir/sub/two.txt")
    api.accept(project.repo, "work")
    assert os.stat(project.root / "dir/sub/two.txt")[:7] == before[:7]
    assert os.stat(project.root / "dir/sub/two.txt").st_ctime_ns == before.st_ctime_ns


def test_a_conflict_writes_nothing_unless_markers_are_asked_for(project):
    work(project, "sed -i s/^2$/trace/ a.txt; echo new > new.txt")
    project.write({"a.txt": numbered(l2="mine")})
    assert refused(project, Conflict)["paths"] == ["a.txt"]

    data = api.accept(project.repo, "work", markers=True)
    assert [conflict["path"] for conflict in data["conflicts"]] == ["a.txt"]
    marked = "<<<<<<< the worktree\nmine\n=======\ntrace\n>>>>>>> work"
    assert (project.root / "a.txt").read_text() == numbered(l2=marked)


def test_a_dry_run_only_lists(project):
    work(project, "rm b.txt")
    before = contents(project.root)
    assert api.accept(project.repo, "work", dry_run=True)["paths"] == ["b.txt"]
    assert (contents(project.root), pending(project)) == (before, [("deleted", "b.txt")])


def test_by_path_the_rest_stays_pending(project):
    work(project, "echo x > b.txt; mkdir -m 700 new; echo 1 > new/1; echo 2 > new/2; mv a.txt z.txt")
    data = api.accept(project.repo, "work", paths=["new/1", "z.txt"])
    assert (data["state"], data["paths"]) == ("open", ["a.txt", "new/1", "z.txt"])
    assert stat.S_IMODE((project.root / "new").stat().st_mode) == 0o700
    assert pending(project) == [("modified", "b.txt"), ("added", "new/2")]
    assert refused(project, NotFound, paths=["b.txt", "typo"])["paths"] == ["typo"]


def test_only_the_named_hunk_lands(project):
    work(project, "sed -i 's/^2$/x/; s/^38$/y/' a.txt")
    first, second = hunk_ids(project)
    api.accept(project.repo, "work", hunks=[first], paths=["a.txt"])

    assert (project.root / "a.txt").read_text() == numbered(l2="x")
    assert hunk_ids(project) == [second]
    assert refused(project, NotFound, hunks=[first])["hunks"] == [first]
    assert api.accept(project.repo, "work", hunks=[second])["state"] == "accepted"


def test_a_read_only_folder_stops_all_of_it_until_it_is_writable(tmp_path):
    (tmp_path / "user").mkdir()
    done = as_ordinary_user(
        """git init -q repo; cd repo; mkdir dir; echo b > b.txt; echo one > dir/one.txt
        git add -A; git -c user.name=a -c user.email=a@example.invalid commit -qm start
        mount=$(overtrace mount work); trap 'overtrace unmount work' EXIT
        rm $mount/b.txt; echo new > $mount/dir/new.txt; chmod 555 dir
        overtrace accept work || echo "failed with $?"
        ls -A . dir; overtrace status work
        chmod 755 dir; overtrace accept work > /dev/null; git status --short""",
        tmp_path / "user",
    )
    assert done.returncode == 0, done.stderr
    assert "cannot write dir/new.txt: Permission denied; nothing was changed" in done.stderr
    assert done.stdout.split("\n")[:13] == [
        *("failed with 1", ".:", ".git", "b.txt", "dir", "", "dir:", "one.txt"),
        *("work (open): 2 changes", "  deleted   b.txt", "  added     dir/new.txt"),
        *(" D b.txt", "?? dir/new.txt"),
    ]


def test_commits_that_stay_behind_are_named_only_with_the_last_part(project):
    shell("echo c >c; echo d >d; git add c d; git commit -qm both", project.mount())
    assert api.accept(project.repo, "work", ["c"])["notices"] == []
    assert "1 commit" in api.accept(project.repo, "work", ["d"])["notices"][0]


def test_a_stash_inside_does_not_take_the_users_uncommitted_work(project):
    project.write({"notes.txt": "mine\n", "a.txt": numbered(l2="mine")})
    shell("git stash -uq", project.mount())
    assert refused(project)["paths"] == ["a.txt", "notes.txt"]

    data = api.accept(project.repo, "work", drop_uncommitted=True)
    assert project.git("status", "--short") == ""
    assert "1 stash" in data["notices"][0]


@pytest.mark.parametrize(
    ("users", "traces", "lost"),
    [
        ("sed -i s/^2$/mine/ a.txt", "rm a.txt", ["a.txt"]),
        ("sed -i s/^2$/mine/ a.txt", "seq 40 | sed s/^30$/more/ > a.txt", ["a.txt"]),
        ("echo 2 > b.txt; git commit -qam 2; echo 3 > b.txt", "echo b > b.txt", ["b.txt"]),
        ("rm b.txt", "echo b > b.txt", ["b.txt"]),
        ("echo new > new; git add new", "rm new", ["new"]),
        ("sed -i s/^2$/mine/ a.txt", "sed -i s/^30$/more/ a.txt", []),
        ("sed -i s/^2$/mine/ a.txt", "sed -i s/mine/better/ a.txt", []),
        ("seq 50 70 > notes", "mv notes moved", []),
        ("echo '* eol=crlf' > .gitattributes; rm b.txt; git checkout -q b.txt", "rm b.txt", []),
        ("cd dir; git init -q; git add -A; git commit -qm 1; echo x > new", "rm -r dir/*", ["dir/new"]),
    ],
)
def test_uncommitted_work_is_told_from_ordinary_edits(project, users, traces, lost):
    shell(users, project.root)
    work(project, traces)
    if lost:
        assert refused(project)["paths"] == lost
    else:
        assert api.accept(project.repo, "work")["state"] == "accepted"


def test_uncommitted_work_is_protected_under_a_new_name(project):
    project.write({"a.txt": numbered(l2="mine")})
    work(project, "seq 40 > a.txt")
    shell("mv a.txt renamed.txt", project.root)
    assert refused(project)["paths"] == ["a.txt"]


def test_a_file_from_lfs_counts_as_committed(project):
    digest = hashlib.sha256(b"\0large").hexdigest()
    project.write({"model": f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 6\n"})
    project.commit()
    project.write({"model": b"\0large"})
    work(project, "rm model")
    assert api.accept(project.repo, "work")["paths"] == ["model"]


def test_a_trace_lands_in_the_worktree_where_it_began(project, tmp_path):
    project.git("worktree", "add", "-q", "../linked")
    with api.Repo(tmp_path / "linked") as linked:
        shell("rm b.txt", api.mount(linked, "work")["path"])
    assert str(tmp_path / "linked") in api.accept(project.repo, "work")["notices"][0]
    assert (project.root / "b.txt").exists() and not (tmp_path / "linked/b.txt").exists()


def test_work_that_was_committed_meanwhile_may_go(project):
    project.write({"notes.txt": "mine\n"})
    work(project, "rm notes.txt")
    project.commit()
    assert api.accept(project.repo, "work")["paths"] == ["notes.txt"]


def test_a_hidden_file_in_a_renamed_folder_is_left_behind(project):
    project.write({"dir/.env": "KEY=1\n"})
    mount = project.mount()
    os.rename(mount / "dir", mount / "moved")

    assert api.accept(project.repo, "work")["left_behind"] == ["dir/.env"]
    assert os.listdir(project.root / "dir") == [".env"]
    assert contents(project.root / "moved") == contents(mount / "moved")


@pytest.mark.parametrize(
    ("script", "blocked"),
    [("rm -r dir; echo file > dir", ["dir/local.cfg"]), ("echo theirs > dir/local.cfg", ["dir/local.cfg"])],
)
def test_an_ignored_file_is_never_replaced(project, script, blocked):
    project.write({".git/info/exclude": "*.cfg\n", "dir/local.cfg": "mine\n"})
    work(project, script)
    assert refused(project)["paths"] == blocked


@pytest.mark.parametrize(
    ("script", "exposed"),
    [
        ("rm .gitignore", [".env", "build/.env", "private/key"]),
        ("echo '!.env' >> .gitignore", [".env"]),
        ("sed -i /private/d .gitignore", ["private/key"]),
        ("mv .gitignore real; ln -s real .gitignore", [".env", "build/.env", "private/key"]),
        ("sed -i 's,private/,private/*,' .gitignore", []),
    ],
)
def test_a_hidden_file_must_stay_ignored(project, script, exposed):
    project.write({".gitignore": ".env\nprivate/\nbuild\n"})
    project.commit()
    project.write({".env": "", "private/key": "", "build/.env": "", "build/out.o": ""})
    work(project, script)
    if exposed:
        assert refused(project)["paths"] == exposed
    else:
        assert api.accept(project.repo, "work")["paths"] == [".gitignore"]


@pytest.mark.parametrize("path", [".git/hooks/pre-commit", ".GIT/config", "dir/.git./config", "dir/GIT~1/x"])
def test_nothing_is_written_into_a_git_folder(project, path):
    work(project, f"mkdir -p $(dirname {path}); echo x > {path}; echo x > b.txt")
    assert refused(project)["paths"][0] in path


def test_a_change_of_policy_must_be_named(project):
    project.write({".env": "KEY=1\n"})
    work(project, "echo .env > .worktreeinclude; rm b.txt")
    assert refused(project)["paths"] == refused(project, paths=["."])["paths"] == [".worktreeinclude"]
    api.accept(project.repo, "work", paths=[".worktreeinclude"])
    assert api.accept(project.repo, "work")["paths"] == ["b.txt"]


def test_a_path_that_is_too_long_for_the_disk_stops_all_of_it(project):
    deep = "/".join(["n" * 200] * 25)
    api.fork(project.repo, "worktree", "work")
    for path in (f"{deep}/file", "z" * 300):
        with project.repo.store.pinned():
            head = project.repo.store.traces.head(project.repo.trace("work"))
            live.move(project.repo, head, tree_of(project.repo.store, {path: "x"}), "edit")
        assert path.startswith(refused(project, OvertraceError)["paths"][0])


def test_nothing_is_written_through_a_symlink(project, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    work(project, "echo x > dir/sub/new; mkdir link; echo x > link/new")
    shell(f"rm -r dir/sub; ln -s {outside} dir/sub; ln -s {outside} link", project.root)
    assert refused(project, Conflict)["paths"] == ["dir/sub", "link"]

    project.write({".git/info/exclude": "link\n"})
    assert refused(project, paths=["link"])["paths"] == ["link"]
    assert os.listdir(outside) == []


def test_a_symlink_that_points_outside_is_replaced_and_not_followed(project, tmp_path):
    (tmp_path / "target").write_text("safe\n")
    shell(f"ln -s {tmp_path}/target file; ln -s {tmp_path} folder", project.root)
    project.commit()
    work(project, "rm file folder; echo x > file; mkdir folder; echo y > folder/target")
    api.accept(project.repo, "work")
    assert (tmp_path / "target").read_text() == "safe\n"
    assert (project.root / "folder/target").read_text() == "y\n"


def test_a_file_does_not_gain_the_right_to_run_as_its_owner(project):
    work(project, "echo x > tool; chmod 6755 tool")
    api.accept(project.repo, "work")
    assert stat.S_IMODE((project.root / "tool").stat().st_mode) == 0o755
    assert api.undo(project.repo)["paths"] == ["tool"]


def test_an_uncaptured_file_comes_over_only_by_name(project):
    project.write({".gitignore": "out/\n*.log\n", "old.log": "mine\n"})
    shell("echo KEY=1 > .env; mkdir out; echo 1 > out/1; echo x > old.log; echo x > b.txt", project.mount())
    data = api.accept(project.repo, "work", paths=["."])
    assert (data["paths"], data["uncaptured"]) == (["b.txt"], [".env", "old.log", "out/"])

    assert refused(project, paths=["old.log"])["paths"] == ["old.log"]
    assert api.accept(project.repo, "work", paths=[".env", "out"])["paths"] == [".env", "out/1"]
    assert (project.root / ".env").read_text() == "KEY=1\n"
    store = project.repo.store
    assert not any(store.trees.find(each.tree, b".env") for each in store.checkpoints.where("1"))

    project.write({".env": "KEY=2\n"})
    assert api.undo(project.repo)["paths"] == ["out/1"]
    assert not (project.root / "out").exists()
    assert api.undo(project.repo)["paths"] == ["out/1"]
    assert (project.root / ".env").read_text() == "KEY=2\n"


def test_notices_say_what_is_left_to_do(project):
    script = "git switch -qc topic; echo {} > dir/package-lock.json; echo .env > .gitfsallow"
    shell(f"{script}; git add -A; git commit -qm mine", project.mount())
    branch, commits, policy, lock = api.accept(project.repo, "work")["notices"]
    assert "from main to topic" in branch
    assert ".gitfsallow" in policy
    assert "`npm ci` in dir" in lock
    shell(commits.partition("over: ")[2], project.root / "dir")
    assert "bundle" not in project.git("status", "--short")
    assert project.git("log", "-1", "--format=%s", "refs/overtrace/work/heads/topic") == "mine\n"


def test_accept_says_when_the_worktree_has_changed_branch(project):
    work(project, "rm b.txt")
    project.git("switch", "-qc", "release")
    assert api.accept(project.repo, "work")["notices"] == [
        "work began on main, and the worktree is now on release."
    ]


def test_only_an_open_overlay_trace_is_accepted(project):
    work(project, "rm b.txt")
    api.discard(project.repo, "work")
    for name in ("work", "worktree"):
        with pytest.raises(Refused):
            api.accept(project.repo, name)


def test_discarding_paths_and_hunks_keeps_the_rest(project):
    work(project, "sed -i 's/^2$/x/; s/^38$/y/' a.txt; mv dir moved; mkdir -p new/deep; echo x > new/deep/x")
    api.discard(project.repo, "work", hunks=hunk_ids(project)[:1])
    api.discard(project.repo, "work", paths=["moved", "new/deep/x"])
    assert pending(project) == [("modified", "a.txt")]
    assert text(project, "a.txt") == numbered(l38="y")


@pytest.mark.parametrize(
    ("script", "is_refused"),
    [
        ("git stash -qu; echo other > notes.txt", True),
        ("git clean -fdq; echo other > notes.txt", True),
        ("git stash -qu; git stash pop -q; echo more >> notes.txt", False),
        ("rm notes.txt; echo rewritten > notes.txt", False),
    ],
)
def test_an_untracked_file_that_git_removed_is_not_replaced_by_its_namesake(project, script, is_refused):
    project.write({"notes.txt": "mine\n"})
    shell(script, project.mount())
    project.cli("accept", "work", status=4 if is_refused else 0)
    assert ((project.root / "notes.txt").read_text() == "mine\n") == is_refused

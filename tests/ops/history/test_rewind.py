import os
import signal
import subprocess
from pathlib import Path

import pytest

from overtrace import api
from overtrace.store.errors import Conflict, Damaged, NotFound, Refused, Usage
from support.editing import numbered, pending, text, work
from support.project import OVERTRACE, contents, shell, wait_for


@pytest.fixture(params=["work", "worktree"])
def place(request, project):
    """A trace's name and its folder: a mount, or the worktree itself."""
    return request.param, project.mount() if request.param == "work" else project.root


def rewind(project, revision, **options):
    return api.restore(project.repo, revision, in_place=True, **options)


def test_restore_takes_back_any_tools_edits_and_undo_brings_them_again(project, place):
    trace, folder = place
    (folder / "random.bin").write_bytes(os.urandom(600_000))
    start, before = api.checkpoint(project.repo, trace)["id"], contents(folder)
    shell(
        "sed -i s/1/x/ a.txt; rm -r dir; head -c 9 /dev/urandom > random.bin; echo 1,2 > results.csv", folder
    )
    with open(folder / "b.txt", "a") as file:
        file.write("at the last moment\n")
    after = contents(folder)

    assert rewind(project, start)["path"] == str(folder)
    assert contents(folder) == before
    assert api.undo(project.repo, trace)["undone"] == "restore"
    assert contents(folder) == after
    assert api.undo(project.repo, trace)["undone"] == "undo"
    assert contents(folder) == before


def test_restore_leaves_real_commits_ignored_files_and_other_paths_alone(project, place):
    trace, folder = place
    start = api.checkpoint(project.repo, trace)["id"]
    shell("echo x > a.txt; echo x > b.txt; git commit -qam later; mkdir new; echo KEY=1 > new/.env", folder)
    assert rewind(project, start, paths=["b.txt"])["paths"] == ["b.txt"]
    assert (folder / "a.txt").read_text() == "x\n"

    rewind(project, start)
    assert (folder / "a.txt").read_text() == numbered()
    assert (folder / "new/.env").read_text() == "KEY=1\n"
    assert project.git("log", "-1", "--format=%s", cwd=folder) == (
        "later\n" if trace == "worktree" else "start\n"
    )


def test_restore_refuses_to_overwrite_what_it_cannot_capture(project):
    project.write({"data": "captured\n"})
    start = api.checkpoint(project.repo, "worktree")["id"]
    project.write({".git/info/exclude": "data\n", "data": "only here\n"})
    with pytest.raises(Refused):
        rewind(project, start)
    assert (project.root / "data").read_text() == "only here\n"


def test_restore_makes_a_new_folder_by_default(project, tmp_path):
    work(project, "mkdir -m 555 empty; ln -s nowhere link; chmod 600 b.txt")
    made = Path(api.restore(project.repo, "work")["path"])
    assert made.parent == project.root.parent
    assert Path(api.restore(project.repo, "work")["path"]) != made
    api.accept(project.repo, "work")
    assert contents(made) == contents(project.root)

    (tmp_path / "some").mkdir()
    api.restore(project.repo, "work", to="../some", paths=["dir/sub"])
    assert list(contents(tmp_path / "some")) == ["dir", "dir/sub", "dir/sub/two.txt"]
    for taken in ("../some", "a.txt", ".git/new"):
        with pytest.raises(Refused):
            api.restore(project.repo, "work", to=taken)
    with pytest.raises(NotFound):
        api.restore(project.repo, "work", paths=["typo"])


def test_a_damaged_object_leaves_no_folder_and_no_change(project, tmp_path):
    project.expects_damage = True
    work(project, "echo changed > a.txt; echo damaged > dir/one.txt")
    store = project.repo.store
    entry = store.trees.find(store.traces.head(project.repo.trace("work")).tree, b"dir/one.txt")
    store.db.run("UPDATE objects SET data = x'00' WHERE id = ?", entry.id)
    store.objects.drop_cache()
    before = sorted(tmp_path.iterdir()), contents(project.root)
    for operation in (api.restore, api.accept):
        with pytest.raises(Damaged):
            operation(project.repo, "work")
    assert (sorted(tmp_path.iterdir()), contents(project.root)) == before


def test_undoing_an_accept_keeps_later_edits_and_reopens_the_trace(project):
    work(project, "sed -i s/^2$/trace/ a.txt; mv a.txt c.txt; rm b.txt")
    changes = pending(project)
    api.accept(project.repo, "work")
    shell("sed -i s/^30$/later/ c.txt; echo later > later.txt", project.root)

    api.undo(project.repo)
    assert project.git("status", "--short") == " M a.txt\n?? later.txt\n"
    assert (project.root / "a.txt").read_text() == numbered(l30="later")
    assert (project.repo.trace("work").state, pending(project)) == ("open", changes)

    api.undo(project.repo, "work")
    assert (project.root / "c.txt").read_text() == numbered(l2="trace", l30="later")
    assert (project.repo.trace("work").state, pending(project)) == ("accepted", [])


def test_an_undo_that_meets_a_later_edit_writes_nothing(project):
    work(project, "echo trace > b.txt; rm a.txt")
    api.accept(project.repo, "work")
    project.write({"b.txt": "later\n"})
    before = contents(project.root)
    with pytest.raises(Conflict):
        api.undo(project.repo)
    assert contents(project.root) == before


def test_undo_removes_an_accepted_file_that_is_now_ignored(project):
    before = contents(project.root)
    work(project, "mkdir logs; echo x > logs/run; echo logs > .gitignore")
    api.accept(project.repo, "work")
    api.undo(project.repo)
    assert contents(project.root) == before


@pytest.mark.parametrize("way", ["restore", "undo"])
def test_going_back_keeps_a_hidden_file_ignored(project, way):
    project.write({"debug.log": "never hidden"})
    start = api.checkpoint(project.repo, "worktree")["id"]
    work(project, "echo '*.cfg' > .gitignore" + ("; echo '*.log' >> .gitignore" if way == "undo" else ""))
    api.accept(project.repo, "work")
    project.write({"local.cfg": "password"})

    def go_back():
        return api.undo(project.repo) if way == "undo" else rewind(project, start)

    before = contents(project.root)
    with pytest.raises(Refused) as refusal:
        go_back()
    assert refusal.value.details["paths"] == ["local.cfg"] and contents(project.root) == before
    project.write({".git/info/exclude": "local.cfg\n"})
    assert go_back()["paths"] == [".gitignore"]
    assert text(project, "local.cfg", "worktree") is None


def test_apply_cannot_widen_what_traces_see(project):
    project.write({".env": "KEY=1"})
    step = work(project, "echo .env > .gitfsallow")
    with pytest.raises(Refused):
        api.apply(project.repo, step, onto="worktree")
    assert not (project.root / ".gitfsallow").exists()


def test_there_may_be_nothing_to_undo(project):
    work(project, "rm b.txt")
    with pytest.raises(NotFound):
        api.undo(project.repo)


def test_undoing_a_discard_brings_ignored_files_back_too(project):
    before = contents(project.root, skip=())
    mount = project.mount()
    shell("echo KEY=1 > .env; echo x > b.txt", mount)
    written = contents(mount)
    with open(mount / "b.txt"):
        assert project.json("discard", "work", status=4)["processes"]
    with pytest.raises(Refused):
        api.discard(project.repo, "work", paths=[".env"])

    assert api.discard(project.repo, "work")["state"] == "discarded"
    assert not mount.exists()
    assert contents(project.root, skip=()) == before
    api.undo(project.repo)
    assert contents(project.mount()) == written
    api.undo(project.repo)
    assert project.repo.trace("work").state == "discarded"


def test_a_discarded_trace_can_be_rewound(project):
    first = work(project, "echo first > b.txt")
    work(project, "echo second > b.txt")
    api.discard(project.repo, "work")
    rewind(project, first)
    assert (project.repo.trace("work").state, text(project, "b.txt")) == ("open", "first\n")


def test_apply_repeats_one_change_only(project):
    work(project, "rm b.txt", "source")
    chosen = work(project, "sed -i s/^2$/x/ a.txt", "source")
    work(project, "sed -i s/^30$/y/ a.txt")
    assert api.apply(project.repo, chosen, "work")["paths"] == ["a.txt"]
    assert text(project, "a.txt") == numbered(l2="x", l30="y")

    api.apply(project.repo, chosen, "worktree")
    assert project.git("status", "--short") == " M a.txt\n"
    api.undo(project.repo)
    assert project.git("status", "--short") == ""
    with pytest.raises(Usage):
        api.apply(project.repo, "source@base", "work")


def test_several_traces_merge_as_one_checkpoint_or_not_at_all(project):
    for name, script in {"work": "rm b.txt", "x": "sed -i 2cx a.txt", "y": "mv a.txt c.txt"}.items():
        work(project, script, name)
    work(project, "sed -i 2cz a.txt", "z")
    before = pending(project)
    assert project.json("merge", "x", "z", "--into", "work", status=3)["paths"] == ["a.txt"]
    assert pending(project) == before

    api.merge(project.repo, ["x", "y"], "work")
    assert (text(project, "c.txt"), text(project, "a.txt")) == (numbered(l2="x"), None)
    api.undo(project.repo, "work")
    assert pending(project) == before
    assert api.merge(project.repo, ["x"], "work")["paths"] == ["a.txt"]


def test_forks_and_earlier_merges_are_the_common_ancestor(project):
    work(project, "sed -i 2cshared a.txt")
    for name in ("left", "right"):
        api.fork(project.repo, "work", name)
    work(project, "sed -i 2cleft a.txt", "left")
    work(project, "sed -i 30cright a.txt", "right")
    api.merge(project.repo, ["left", "right"], "work")
    work(project, "sed -i 2cagain a.txt", "left")
    api.merge(project.repo, ["left"], "work")
    assert text(project, "a.txt") == numbered(l2="again", l30="right")

    work(project, "sed -i 30cback a.txt")
    api.merge(project.repo, ["work"], "right")
    assert text(project, "a.txt", "right") == numbered(l2="again", l30="back")


def test_a_merge_takes_a_traces_own_work_and_not_what_it_pulled(project):
    work(project, "sed -i 2cshared a.txt")
    api.fork(project.repo, "work", "fork")
    project.write({"b.txt": "pulled\n"})
    api.pull(project.repo, "fork")
    work(project, "sed -i 2cfork a.txt", "fork")
    assert api.merge(project.repo, ["fork"], "work")["paths"] == ["a.txt"]


def test_unrelated_traces_do_not_merge(project):
    project.mount("work")
    shell("git switch -q --orphan pages; echo page > index.html", project.root)
    project.commit()
    project.mount("pages")
    with pytest.raises(Refused, match="unrelated"):
        api.merge(project.repo, ["pages"], "work")
    with pytest.raises(Usage):
        api.merge(project.repo, ["work"], "work")


def test_pull_brings_files_git_and_dependencies_up_to_date(project):
    project.write({".git/info/exclude": "node_modules\n", "node_modules/old": ""})
    mount = project.mount()
    shell("sed -i 30ctrace a.txt; ls node_modules", mount)
    project.write({"a.txt": numbered(l2="mine"), "new.txt": "", "node_modules/new": ""})
    commit = project.commit()

    assert api.pull(project.repo, "work")["paths"] == ["a.txt", "new.txt"]
    assert (mount / "a.txt").read_text() == numbered(l2="mine", l30="trace")
    assert shell("git rev-parse HEAD; git status --short", mount) == f"{commit}\n M a.txt\n"
    assert sorted(os.listdir(mount / "node_modules")) == ["new", "old"]
    assert pending(project) == [("modified", "a.txt")]

    api.undo(project.repo, "work")
    assert (mount / "a.txt").read_text() == numbered(l30="trace")
    assert pending(project) == [("modified", "a.txt")]


def test_rewinding_past_a_pull_does_not_make_the_trace_revert_it(project):
    start = work(project, "echo trace > b.txt")
    project.write({"a.txt": "mine\n"})
    pulled = api.pull(project.repo, "work")["id"]
    for revision in (start, pulled, start):
        rewind(project, revision)
        assert pending(project) == [("modified", "b.txt")]
    assert api.accept(project.repo, "work")["paths"] == ["b.txt"]


def test_follow_keeps_untouched_files_up_to_date(project):
    mount = project.mount()
    shell("sed -i 30ctrace a.txt", mount)
    command = [OVERTRACE, "pull", "--follow"]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as pull:
        try:
            assert b"Following" in pull.stderr.readline()
            project.write({"a.txt": numbered(l2="mine"), "b.txt": "followed\n"})
            wait_for(lambda: (mount / "b.txt").read_text() == "followed\n")
        finally:
            pull.send_signal(signal.SIGINT)
            pull.communicate()
    assert pull.returncode == 0
    assert (mount / "a.txt").read_text() == numbered(l30="trace")
    assert api.accept(project.repo, "work")["paths"] == ["a.txt"]
    assert (project.root / "a.txt").read_text() == numbered(l2="mine", l30="trace")


@pytest.mark.parametrize("paths", [[], ["a.txt"]], ids=["whole", "part"])
@pytest.mark.parametrize("origin", ["worktree", "work"])
def test_merge_takes_work_that_has_been_accepted(project, origin, paths):
    work(project, "sed -i s/^2$/first/ a.txt")
    api.fork(project.repo, origin, "other")
    work(project, "sed -i s/^30$/other/ a.txt", "other")
    for script in ("sed -i s/^first$/second/ a.txt; rm b.txt", "sed -i s/^second$/third/ a.txt"):
        work(project, script)
        api.accept(project.repo, "work", paths=paths)
    api.merge(project.repo, ["work"], into="other")
    assert text(project, "a.txt", "other") == numbered(l2="third", l30="other")
    assert text(project, "b.txt", "other") is None


def test_merge_leaves_out_accepted_work_that_the_target_began_with(project):
    work(project, "echo first > new")
    api.accept(project.repo, "work")
    work(project, "echo edited > new", "other")
    work(project, "echo later > b.txt")
    assert api.merge(project.repo, ["work"], into="other")["paths"] == ["b.txt"]


def test_undo_by_name_brings_a_discarded_trace_back_first(project):
    work(project, "echo 1 > one; echo 2 > two")
    api.accept(project.repo, "work", paths=["one"])
    api.discard(project.repo, "work")
    api.undo(project.repo, "worktree")
    assert api.undo(project.repo, "work")["undone"] == "discard"
    assert project.repo.trace("work").state == "open" and not (project.root / "one").exists()

import os
import random
import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from overtrace import api
from overtrace.store.errors import Refused
from overtrace.worktree.policy.rules import Rules
from overtrace.worktree.scan import scan
from overtrace.worktree.watch.incremental_scan import IncrementalScanner
from overtrace.worktree.watch.inotify import Inotify
from overtrace.worktree.watch.portable import RecursiveEvents
from support.project import OVERTRACE, contents, shell, wait_for


def stored(project, path):
    """The newest checkpoint's copy of a file, read without asking for a scan."""
    store = project.repo.store
    entry = store.trees.find(store.traces.head(store.traces.find("worktree")).tree, os.fsencode(path))
    return entry and store.files.read(entry)


def history(project):
    store = project.repo.store
    return list(store.checkpoints.line(store.traces.find("worktree").n))[::-1]


@pytest.fixture
def watched(project):
    project.pid = api.watch(project.repo, detach=True)["pid"]
    return project


def test_vim_and_sed_give_checkpoints_that_restore(watched, tmp_path):
    edits = [
        "vim -u NONE -N -i NONE -es -c 'set updatecount=200 writebackup' -c '%s/b/vim/' -c wq b.txt",
        "vim -u NONE -N -i NONE -es -c 'set backup backupcopy=no' -c '%s/vim/again/' -c wq b.txt",
        "sed -i s/again/sed/ b.txt",
    ]
    for edit, result in zip(edits, (b"vim\n", b"again\n", b"sed\n"), strict=True):
        shell(edit, watched.root)
        wait_for(lambda: stored(watched, "b.txt") == result)  # noqa: B023
    line = history(watched)[1:]
    assert not {path for each in line for path in watched.repo.store.checkpoints.paths(each)} & {
        *(b".b.txt.swp", b"b.txt~", b"4913")
    }
    restored = [api.restore(watched.repo, each.id, str(tmp_path / each.id))["path"] for each in line]
    texts = [file.read_text() for folder in restored if (file := Path(folder, "b.txt")).exists()]
    assert [text for text in dict.fromkeys(texts) if text not in ("", "b\n")] == ["vim\n", "again\n", "sed\n"]


def test_new_folders_are_followed_and_ignored_ones_are_not(watched):
    watched.write({".gitignore": "build/\n", "build/deep/x.o": "x", "new/deep/er/file": "1", ".env": "KEY=1"})
    wait_for(lambda: stored(watched, "new/deep/er/file") == b"1")
    (watched.root / "new").rename(watched.root / "moved")
    wait_for(lambda: stored(watched, "moved/deep/er/file") == b"1")
    watched.write({"moved/deep/er/file": "2"})
    wait_for(lambda: stored(watched, "moved/deep/er/file") == b"2")
    assert not stored(watched, "build") and not stored(watched, ".env") and not stored(watched, "new")
    watches = "".join(file.read_text() for file in Path(f"/proc/{watched.pid}/fdinfo").iterdir())
    assert f"ino:{(watched.root / 'moved/deep').stat().st_ino:x} " in watches
    assert f"ino:{(watched.root / 'build/deep').stat().st_ino:x} " not in watches


def test_a_branch_switch_and_a_commit_are_recorded(project):
    shell(
        "git switch -qc topic/x; echo other > b.txt; git commit -qam other; git switch -q main", project.root
    )
    api.watch(project.repo, detach=True)
    labels = project.repo.store.checkpoints.annotations
    project.git("switch", "topic/x")
    wait_for(lambda: labels(history(project)[-1]).get("git.branch") == "topic/x")
    assert stored(project, "b.txt") == b"other\n"
    project.git("reset", "--soft", "main")
    main = project.git("rev-parse", "main").strip()
    wait_for(lambda: labels(history(project)[-1])["git.commit"] == main)


def test_an_overflow_of_events_loses_nothing(watched):
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    os.kill(watched.pid, signal.SIGSTOP)
    try:
        for number in range(queue + 10):
            os.utime(watched.root / ("a.txt", "b.txt")[number % 2])
        watched.write({"dir/sub/two.txt": "unannounced", "dir/late/file": "1"})
    finally:
        os.kill(watched.pid, signal.SIGCONT)
    wait_for(lambda: stored(watched, "dir/sub/two.txt") == b"unannounced")
    watched.write({"dir/late/file": "2"})
    wait_for(lambda: stored(watched, "dir/late/file") == b"2")


def test_an_idle_watcher_sleeps_without_a_timer(watched):
    def wakeups():
        status = Path(f"/proc/{watched.pid}/status").read_text()
        return "sleeping" in status and status.partition("voluntary_ctxt_switches")[2]

    before = wait_for(wakeups)
    subprocess.run(["sleep", "1.2"], check=True)
    assert wakeups() == before


def test_a_broken_settings_file_only_delays_recording(watched):
    watched.write({".overtrace.toml": "allow = [", "new.txt": "1"})
    log = watched.repo.store.folder / "watch.worktree.log"
    wait_for(lambda: "not valid TOML" in log.read_text())
    watched.write({".overtrace.toml": "allow = []"})
    wait_for(lambda: stored(watched, "new.txt") == b"1")


def test_there_is_one_watcher_and_stopping_it_records_what_is_waiting(watched):
    assert watched.json("watch", "--detach")["pid"] == watched.pid
    assert str(watched.pid) in watched.json("watch", status=4)["message"]
    with open(watched.root / "open.txt", "w") as file:
        file.write("still open")
        file.flush()
        assert api.stop_watching(watched.repo)["pid"] == watched.pid
        assert stored(watched, "open.txt") == b"still open"
    assert watched.json("watch", "--stop")["pid"] is None


def test_a_killed_watcher_is_replaced_and_what_it_missed_is_found(watched):
    os.kill(watched.pid, signal.SIGKILL)
    wait_for(lambda: not Path(f"/proc/{watched.pid}").exists())
    watched.write({"b.txt": "missed"})
    assert api.watch(watched.repo, detach=True)["pid"] != watched.pid
    assert stored(watched, "b.txt") == b"missed"


def test_in_the_foreground_it_prints_each_checkpoint_and_ends_with_its_folder(project):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([OVERTRACE, "watch"], cwd=project.root, **pipes) as process:
        try:
            assert "Watching" in process.stderr.readline()
            project.write({"b.txt": "new"})
            assert process.stdout.readline().split()[1:] == ["b.txt"]
            shutil.rmtree(project.root)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_a_mount_is_not_watched(project):
    with api.Repo(project.mount()) as inside, pytest.raises(Refused, match="mount"):
        api.watch(inside, detach=True)


def test_restore_undo_and_fork_work_on_the_worktree_beside_its_watcher(watched):
    before = contents(watched.root)
    watched.write({"b.txt": "edited", "new.txt": "new"})
    wait_for(lambda: stored(watched, "new.txt"))
    after = contents(watched.root)
    api.fork(watched.repo, "worktree", "copy")
    api.restore(watched.repo, "worktree@base", in_place=True)
    assert contents(watched.root) == before
    assert [file["path"] for file in api.diff(watched.repo, "worktree", "copy")["files"]] == [
        "b.txt",
        "new.txt",
    ]
    api.undo(watched.repo, "worktree")
    assert contents(watched.root) == after


STEPS = (
    "mkdir -p {a}/{b}; echo {n} > {a}/{b}/file",
    "echo {n} >> {a}.txt",
    "mkdir -p {a}; echo {n} > {a}/{b}.log",
    "rm -rf {a}",
    "rm -rf {a}; mkdir {a}; echo {n} > {a}/again",
    "mv {a} {b}",
    "mv {a}/{b} {b}",
    "chmod 700 {a}; chmod +x {b}.txt",
    "rm -rf {a}; ln -s {b} {a}",
    "echo '{a}/' > .gitignore",
    "echo '*.log' > {a}/.gitignore",
    "echo '*' > {a}/.gitignore",
    "rm {a}/.gitignore",
    "rm .gitignore",
    "echo '{a}.txt' > .git/info/exclude",
    "mkdir -p ~/.config/git; echo '{a}' > ~/.config/git/ignore",
    "git add -f {a}",
    "git rm -rq --cached {a}",
    "git init -q {a}",
    "rm -rf {a}/.git",
    "git -C {a} add -f .",
    "git stash -uq",
)


@pytest.mark.parametrize("seed", [0, 1, 23, 47])
def test_following_changes_gives_what_a_whole_scan_gives(project, store, seed):
    chance = random.Random(seed)
    worktree = project.repo.worktree
    with closing(Inotify()) as notices:
        scanner = IncrementalScanner(store, worktree, notices)
        scanner.catch_up()
        done = []
        for number in range(60):
            a, b = chance.sample(["dir", "x", "y"], 2)
            done.append(chance.choice(STEPS).format(a=a, b=b, n=number))
            shell(done[-1], project.root, check=False)
            if chance.random() < 0.7:
                scanner.catch_up()
                whole = scan(project.repo.store, Rules(worktree))
                assert dict(store.trees.walk(scanner.tree)) == dict(
                    project.repo.store.trees.walk(whole.tree)
                ), done
                assert scanner.nested == set(whole.nested), done


def test_the_notices_of_other_systems_drive_the_same_scanner(project, store):
    with closing(RecursiveEvents([project.root])) as notices:
        scanner = IncrementalScanner(store, project.repo.worktree, notices)
        scanner.catch_up()
        project.write({"dir/sub/new.txt": "new", "b.txt": None})
        wait_for(lambda: scanner.catch_up() or not store.trees.find(scanner.tree, b"b.txt"))
        wait_for(lambda: scanner.catch_up() or store.trees.find(scanner.tree, b"dir/sub/new.txt"))

"""A mount behaves like a local disk."""

import ctypes
import errno
import fcntl
import mmap
import os
import socket
import sqlite3
import stat
from contextlib import chdir, closing

import pytest

from overtrace import api
from overtrace.store.content.files import CHUNK
from support.project import contents, shell
from support.recorded import newest


def remount(project):
    api.unmount(project.repo, "work")
    return project.mount()


def test_a_new_mount_equals_the_worktree_with_its_times(project):
    os.symlink("nowhere", project.root / "dangling")
    (project.root / "empty").mkdir(mode=0o700)
    mount = project.mount()
    assert contents(mount) == contents(project.root)
    assert (mount / "dir/one.txt").stat().st_mtime_ns == (project.root / "dir/one.txt").stat().st_mtime_ns
    assert shell("ls -a dir; git status --short", mount).split() == [
        ".",
        "..",
        "one.txt",
        "sub",
        "??",
        "dangling",
    ]


def test_a_base_folder_is_renamed_without_copying(project):
    mount = project.mount()
    os.rename(mount / "dir", mount / "moved")
    assert sorted(newest(project)) == ["a.txt", "b.txt", "moved/one.txt", "moved/sub/two.txt"]
    api.accept(project.repo, "work")
    assert contents(project.root) == contents(mount)
    assert not (project.root / "dir").exists()


def test_a_folder_made_again_is_empty(project):
    mount = project.mount()
    shell("rm -r dir; mkdir dir", mount)
    assert not (mount / "dir/sub").exists()
    assert os.listdir(remount(project) / "dir") == []
    api.accept(project.repo, "work")
    assert os.listdir(project.root / "dir") == []


def test_renamed_files_open_and_lock_files_work(project):
    script = "echo x > part.tmp; mv part.tmp part; cat part; git init -q fresh; git -C fresh status --short"
    assert shell(script, project.mount()) == "x\n"


def test_hard_links_share_an_inode_across_remounts(project):
    mount = project.mount()
    before = (mount / "a.txt").stat().st_ino
    shell("ln a.txt twin.txt; echo more >> twin.txt", mount)
    for _ in range(2):
        assert {(s.st_ino, s.st_nlink) for s in map(os.stat, mount.glob("[at]*.txt"))} == {(before, 2)}
        assert (mount / "a.txt").read_text().endswith("40\nmore\n")
        remount(project)
    assert newest(project)["a.txt"] == newest(project)["twin.txt"]


def test_inode_numbers_and_times_hold_across_remounts(project):
    mount = project.mount()
    shell("echo x >> b.txt; mkdir new; echo y > new/y; mv dir/sub new; touch -d 2001-02-03 a.txt", mount)
    listing = "find . -path ./.git -o -printf '%p %i %T@ %m\n' | sort"
    before = shell(listing, mount)
    assert shell(listing, remount(project)) == before


def test_64_mb_of_dirty_mapped_pages_reach_a_checkpoint(project):
    size = 64 << 20
    with open(project.mount() / "mapped", "w+b") as file:
        file.truncate(size)
        with mmap.mmap(file.fileno(), size) as mapped:
            mapped[:] = b"mapped!\n" * (size // 8)
            assert newest(project)["mapped"].count(b"mapped!\n") == size // 8


def test_sqlite_works_in_wal_mode(project):
    file = project.mount() / "data.db"
    with closing(sqlite3.connect(file, isolation_level=None)) as one, closing(sqlite3.connect(file)) as other:
        assert one.execute("PRAGMA journal_mode = WAL").fetchone() == ("wal",)
        one.execute("CREATE TABLE t (x)")
        for number in range(100):
            one.execute("INSERT INTO t VALUES (?)", (number,))
        assert other.execute("SELECT sum(x) FROM t").fetchone() == (4950,)
    remount(project)
    with closing(sqlite3.connect(file)) as again:
        assert again.execute("PRAGMA integrity_check").fetchone() == ("ok",)


@pytest.mark.parametrize("name", ["plain", "ignored.log"])
def test_an_unlinked_file_lives_while_it_is_open(project, name):
    project.write({".gitignore": "*.log"})
    path = project.mount() / name
    with open(path, "w+b", buffering=0) as file:
        file.write(b"a" * (CHUNK + 5))
        os.fsync(file.fileno())
        path.unlink()
        file.write(b"tail")
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), 2 * CHUNK, 0) == b"a" * (CHUNK + 5) + b"tail"
        assert os.fstat(file.fileno()).st_nlink == 0
    remount(project)
    assert project.repo.store.db.value("SELECT count(*) FROM blocks") == 0


def test_rename_flags(project):
    mount = project.mount()
    libc = ctypes.CDLL(None, use_errno=True)

    def rename(old, new, flags):
        return (
            libc.renameat2(-100, bytes(mount / old), -100, bytes(mount / new), flags) and ctypes.get_errno()
        )

    assert rename("a.txt", "b.txt", 1) == errno.EEXIST
    assert rename("dir", "b.txt", 2) == 0
    assert newest(project).items() >= {("dir", b"b\n"), ("b.txt/one.txt", b"one\n")}


def test_fifos_sockets_and_locks_work(project):
    mount = project.mount()
    assert shell("mkfifo pipe; echo through > pipe & cat pipe", mount) == "through\n"
    with chdir(mount), socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("socket")
        server.listen()
        client.connect("socket")
    with open(mount / "a.txt") as one, open(mount / "a.txt") as other, pytest.raises(BlockingIOError):
        fcntl.flock(one, fcntl.LOCK_EX)
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert stat.S_ISFIFO((remount(project) / "pipe").stat().st_mode)
    assert "pipe" not in newest(project)


def test_a_folder_can_be_listed_while_it_changes(project):
    folder = project.mount() / "many"
    folder.mkdir()
    names = {f"{number:040}" for number in range(2000)}
    for name in names:
        (folder / name).touch()
    seen = []
    for entry in os.scandir(folder):
        seen.append(entry.name)
        if entry.name in names:
            os.rename(entry.path, folder / f"new{entry.name}")
        if len(seen) % 500 == 0:
            os.listdir(folder)
    assert sorted(name for name in seen if name in names) == sorted(names)


def test_the_git_pointer_is_fixed(project):
    mount = project.mount()
    for script in ("echo 'gitdir: x' > .git", "rm .git", "mv .git other", "mv a.txt .git", "ln .git twin"):
        assert shell(f"{script} || echo refused", mount) == "refused\n"
    assert shell("chmod -R u+w .; touch .git; git status --short", mount) == ""


def test_a_later_change_is_never_older_in_the_mount_or_beside_it(project, tmp_path):
    mount = project.mount()
    times = []
    for _ in range(30):
        for touched in (mount / "stamp", tmp_path / "stamp"):
            (mount / "b.txt").write_text("written")
            touched.touch()
            times += [(mount / "b.txt").stat().st_mtime_ns, touched.stat().st_mtime_ns]
    assert times == sorted(times)


def test_copy_file_range_copies_between_and_within_files(project):
    mount, data = project.mount(), os.urandom(5 * 2**20 + 3)
    (mount / "source").write_bytes(data)
    shell("cp source copy; cp a.txt small", mount)
    with open(mount / "small", "r+b") as file:
        assert os.copy_file_range(file.fileno(), file.fileno(), 4, 0, 109) == 4
    small = (mount / "a.txt").read_bytes()[:109] + b"1\n2\n"
    assert (mount / "small").read_bytes() == newest(project)["small"] == small
    assert (mount / "copy").read_bytes() == newest(project)["copy"] == data

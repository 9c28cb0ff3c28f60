"""Faults to build into a daemon or a command before it starts."""

import errno
import fcntl
import os
import signal
import sys
import time
from pathlib import Path

import apsw

_SYSTEM = apsw.vfs_names()[0]
_installed = []


def rig(monkeypatch, folder, fault, *arguments):
    """Have each Python process that starts from now on call one of the functions below."""
    (folder / "rig").mkdir()
    call = f"rigs.{fault.__name__}(*{list(map(str, arguments))})"
    (folder / "rig/sitecustomize.py").write_text(f"from support import rigs\n{call}\n")
    monkeypatch.setenv("PYTHONPATH", f"{folder / 'rig'}{os.pathsep}{Path(__file__).parents[1]}", os.pathsep)


def _on_disk(file_class):
    class Disk(apsw.VFS):
        def xOpen(self, name, flags):
            file = file_class(_SYSTEM, name, flags)
            file.path = Path(name.filename() if isinstance(name, apsw.URIFilename) else name or "")
            return file

    _installed.append(Disk("rigged", "", makedefault=True))


def forgetful_disk(platter):
    """Keep in the folder `platter` what each database file held when it was last synced.

    Of a segment, which is never overwritten, it keeps the size, and whether its folder has been synced since.
    """

    def note(file):
        path = Path(os.readlink(f"/proc/self/fd/{file}"))
        if path.parent.name == "segments":
            Path(platter, f"{path.name}.size").write_text(str(os.fstat(file).st_size))
        for name in os.listdir(path) if path.name == "segments" else ():
            Path(platter, f"{name}.listed").touch()

    os.fsync = os.fdatasync = note
    _with_small_segments()

    class File(apsw.VFSFile):
        def xSync(self, flags):
            with open(Path(platter, "lock"), "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                with open(Path(platter, "next"), "wb") as copy:
                    for at in range(0, self.xFileSize(), 1 << 16):
                        copy.write(self.xRead(1 << 16, at).ljust(min(1 << 16, self.xFileSize() - at), b"\0"))
                os.replace(copy.name, Path(platter, self.path.name))

    _on_disk(File)


def failing_disk(order):
    """The file `order` holds a way to fail, and a dot for each write that is to succeed first."""

    class File(apsw.VFSFile):
        def xWrite(self, data, offset):
            way = Path(order).read_text()
            if way.endswith("."):
                os.truncate(order, len(way) - 1)
            elif way == "full disk":
                raise apsw.FullError
            elif way:
                os.truncate(order, 0)
                if way == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise apsw.IOError
            super().xWrite(data, offset)

    _on_disk(File)


def failing_segments(order):
    """As `failing_disk`, for the writes and syncs of segments."""

    def failing(call):
        def attempt(file, *arguments):
            way = Path(order).read_text() if "/segments" in os.readlink(f"/proc/self/fd/{file}") else ""
            if way.endswith("."):
                os.truncate(order, len(way) - 1)
            elif way == "full disk":
                raise OSError(errno.ENOSPC, "planted")
            elif way:
                os.truncate(order, 0)
                if way == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError(errno.EIO, "planted")
            return call(file, *arguments)

        return attempt

    os.pwrite, os.fsync, os.fdatasync = map(failing, (os.pwrite, os.fsync, os.fdatasync))
    _with_small_segments()


def _with_small_segments():
    """Whether a save is large enough for a segment would otherwise depend on the machine's load."""
    if "overtrace.daemons.mount" in sys.orig_argv:
        from overtrace.overlayfs.record import flush

        flush._WORTH_A_SEGMENT = 1


def buggy_handlers():
    """Whatever names `bug`, or reads or writes at 1 MiB, raises an exception that nothing expects."""
    from overtrace.overlayfs.fuse.filesystem import Filesystem
    from overtrace.overlayfs.layer.content import Content

    def with_bug(method):
        def call(*arguments, **keywords):
            if b"bug" in arguments or 1 << 20 in arguments:
                raise ZeroDivisionError("planted")
            return method(*arguments, **keywords)

        return call

    Filesystem.create = with_bug(Filesystem.create)
    Content.read, Content.write = with_bug(Content.read), with_bug(Content.write)


def kernel_that_opens():
    """Linux before 5.1 cannot do without opening folders, and before 3.14, files."""
    from overtrace.overlayfs.fuse import protocol

    protocol.NO_OPEN_SUPPORT = protocol.NO_OPENDIR_SUPPORT = 0


def slow_remote(folder):
    """Missing content is asked for in the file `asked`, and comes from `answer` once that exists."""
    from overtrace.ops.core import open_store as connected
    from overtrace.store.errors import OvertraceError

    open_store = connected.open_store

    def open_with_remote(*arguments):
        store = open_store(*arguments)

        def fetch(_id):
            Path(folder, "asked").touch()
            while not Path(folder, "answer").exists():
                time.sleep(0.01)
            if not (content := Path(folder, "answer").read_bytes()):
                raise OvertraceError("offline", "try later")
            store.objects.put(content)
            store.objects.flush()

        store.objects.fetch = fetch
        return store

    connected.open_store = open_with_remote

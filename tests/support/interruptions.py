"""Stop an operation at each of its database writes in turn, by a kill or by an error."""

import itertools
import os
import shutil
import signal
import traceback

import apsw

from overtrace import api
from overtrace.store.errors import OvertraceError

WAYS = ("kill", "one error", "full disk")

_DONE, _STOPPED, _CRASHED = 0, 10, 11


class Disk(apsw.VFS):
    def __init__(self, way, remaining):
        super().__init__("interrupting", "", makedefault=True)
        self.way, self.remaining = way, remaining

    def xOpen(self, name, flags):
        return _File(self, name, flags)

    def count_write(self):
        self.remaining -= 1
        if self.remaining == 0 and self.way == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.remaining == 0 or (self.remaining < 0 and self.way == "full disk"):
            raise apsw.FullError() if self.way == "full disk" else apsw.IOError()


class _File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__(_SYSTEM, name, flags)
        self.disk = disk

    def xWrite(self, data, offset):
        self.disk.count_write()
        super().xWrite(data, offset)


_SYSTEM = apsw.vfs_names()[0]


def interrupted(project, operation, way, stride=1):
    """Yield after each interrupted run, with the store as that run left it. The last run is whole."""
    folder = project.repo.store.folder
    saved = folder.with_name("saved")
    close_store(project)
    shutil.copytree(folder, saved, symlinks=True)
    for write in itertools.count(1, stride):
        if (child := os.fork()) == 0:
            os._exit(_attempt(project, operation, Disk(way, write)))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (_DONE, _STOPPED, -signal.SIGKILL), f"write {write}"
        api.check(project.repo)
        yield write
        if status == _DONE:
            assert write > 1
            return
        close_store(project)
        shutil.rmtree(folder)
        shutil.copytree(saved, folder, symlinks=True)


def _attempt(project, operation, disk):
    try:
        operation(api.Repo(project.root))
    except OvertraceError:
        return _STOPPED
    except BaseException:
        traceback.print_exc()
        return _CRASHED
    return _DONE if disk.remaining > 0 else _STOPPED


def close_store(project):
    """A connection must not cross a fork."""
    project.repo.close()
    del project.repo

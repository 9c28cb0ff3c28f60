"""The resident process: it loads the code once, and forks whenever a command or a daemon would have to.

It has one thread and no open database, so forking is safe, and it does no work itself. A fork differs from a
fresh process in nothing that matters: a command that comes from other code or other circumstances
(`system/circumstances`) is refused, and does its own work.

Its argument, if any, is the worktree for which to prepare the first spare.
"""

from __future__ import annotations

import fcntl
import gc
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path

from overtrace.ops.run import residents
from overtrace.system import caller, circumstances, ipc, log, process, resident
from overtrace.system.channel import Channel
from overtrace.system.home import data_folder
from overtrace.system.log import ignoring
from overtrace.system.nofollow import opened
from overtrace.worktree.watch.inotify import Inotify

from . import preload

# A command sends its request as it connects.
_REQUEST_SECONDS = 2


class Resident:
    def __init__(self, home: Path, listener: socket.socket, code: circumstances.Code) -> None:
        self.address = home / resident.SOCKET
        self.code = code
        self.circumstances = circumstances.of(os.getpid(), os.environ)
        self.listener = listener
        self._inode = self.address.stat().st_ino
        self._used = _now()
        resident.parent = os.getpid(), str(self.address)

    def serve(self) -> None:
        """Until it has been idle for long, is out of date, or its socket is deleted."""
        with closing(Inotify()) as events:
            for folder in (self.address.parent, self.address.parents[1]):
                events.add(bytes(folder))
            while self._is_reachable() and (left := self._used + residents.IDLE_SECONDS - _now()) > 0:
                ready = select.select([self.listener.fileno(), events.fileno()], [], [], left)[0]
                events.read()
                if self.listener.fileno() in ready:
                    with self.listener.accept()[0] as connection, ignoring(OSError):  # the command has gone
                        if not self._answer(connection):
                            return

    def close(self) -> None:
        if self._is_reachable():
            self.address.unlink()
        self.listener.close()

    def start_daemon(
        self, module: str, arguments: list[str], environ: Mapping[str, str], is_urgent: bool, files: list[int]
    ) -> None:
        def run() -> None:
            os.nice(0 if is_urgent else 19)
            process.run_reporting(import_module(module).main)

        _fork(module, [module, *arguments], environ, files, run)

    def _is_reachable(self) -> bool:
        try:
            return self.address.stat().st_ino == self._inode
        except OSError:
            return False

    def _answer(self, connection: socket.socket) -> bool:
        """Returns whether to go on. Hanging up is a refusal."""
        pid, uid, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid != os.geteuid():
            return True
        channel = Channel(connection)
        connection.settimeout(_REQUEST_SECONDS)
        (kind, origin, module, arguments, environ, *rest), files = channel.receive()
        connection.settimeout(None)
        try:
            if kind == "daemon":
                # The command that asks has been checked, unless it came from an earlier resident.
                if origin == os.getpid():
                    self._used = _now() if module == residents.SPARE else self._used
                    self.start_daemon(module, arguments, environ, rest[0], files)
                    channel.send(())
                return True
            began = time.monotonic()
            if not self.code.is_current() or not residents.are_wanted(environ):
                return False
            is_run = "run" in arguments[:4]
            if (origin, circumstances.of(pid, environ)) != (resident.program(), self.circumstances):
                return not is_run  # a run starts a resident process that suits it
            self._used = _now()
            if is_run:
                # So that the spare checks itself while the worker starts.
                ipc.notify(residents.spare_socket(self.address.parents[1]), "check")
            worker = _Worker(caller.Remote(pid, channel, began), module, *files[3:])
            _fork("overtrace.worker", arguments, environ, [*files, channel.fileno()], worker.run)
            return True
        finally:
            for file in files:
                os.close(file)


class _Worker:
    """Does a command's work, in its folder and with its environment and its standard streams."""

    def __init__(self, remote: caller.Remote, module: str, folder: int, lifeline: int) -> None:
        self.remote = remote
        self.module = module
        self.folder = folder
        self.lifeline = lifeline

    def run(self) -> None:
        caller.remote = self.remote
        os.fchdir(self.folder)
        os.close(self.folder)
        for number in circumstances.ignored_signals(self.remote.pid):
            signal.signal(number, signal.SIG_IGN)
        # SIGIO ends a process. If the command is killed before this, the next line fails.
        fcntl.fcntl(self.lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self.lifeline, fcntl.F_SETFL, os.O_ASYNC)
        self.remote.channel.send((os.getpid(),))
        status = _status_of(import_module(self.module).work)
        fcntl.fcntl(self.lifeline, fcntl.F_SETFL, 0)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        # Whoever reads the command's output waits until every copy of the pipe is closed.
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nothing, stream)
        os.chdir("/")
        with suppress(ConnectionError):  # it has just been killed
            self.remote.channel.send(("exit", status))
        for thread in threading.enumerate():  # as the interpreter would, but nobody waits for this
            if not thread.daemon and thread is not threading.current_thread():
                thread.join()


def _fork(
    name: str, argv: list[str], environ: Mapping[str, str], files: Sequence[int], run: Callable[[], None]
) -> None:
    """The child keeps only `files`, the first three as its standard streams. It never returns."""
    if os.fork():
        return
    try:
        os.setsid()
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        for stream, file in enumerate(files[:3]):
            os.dup2(file, stream)
        for file in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *files[3:]}:
            with ignoring(OSError):  # the listing's own
                os.close(file)
        Path("/proc/self/comm").write_text(name.replace("overtrace.", "ot-").replace("daemons.", ""))
        for variable in os.environ.keys() - environ.keys():
            del os.environ[variable]
        os.environ.update(environ.items() - os.environ.items())
        time.tzset()
        sys.argv = argv
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
        for stream, old, attribute in ((1, sys.stdout, "stdout"), (2, sys.stderr, "stderr")):
            by_line = 1 if stream == 2 or os.isatty(stream) else -1
            setattr(sys, attribute, open(stream, "w", by_line, old.encoding, old.errors, closefd=False))  # noqa: SIM115
        _status_of(run)
    finally:
        os._exit(0)


def _status_of(run: Callable[[], int | None]) -> int:
    """What the interpreter would exit with."""
    try:
        return run() or 0
    except SystemExit as leaving:
        return leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
    except KeyboardInterrupt:
        return 130
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        for stream in (sys.stdout, sys.stderr):
            with ignoring(OSError, ValueError):  # its reader has gone
                stream.flush()


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def main() -> None:
    home = Path(data_folder())
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_DFL)  # its starter may have ignored them
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with opened(home / resident.FOLDER) as folder:
            # Not `process.Service`: SQLite's record of that lock would pass to every fork.
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _reside(home)
    except (BlockingIOError, FileNotFoundError) as error:  # there is one, or the folder has been deleted
        log.debug("not resident: %r", error)


def _reside(home: Path) -> None:
    # First, so that deleting the socket ends us at any time. A command that comes now waits less than its own
    # imports would take.
    listener = ipc.listen(home / resident.SOCKET)
    preload.load()
    code = circumstances.Code()
    # The collector would write to every object, and so copy the memory that the forks share.
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with closing(Resident(home, listener, code)) as server, open(os.devnull) as nothing:
        for root in sys.argv[1:]:
            server.start_daemon(residents.SPARE, [root], dict(os.environ), True, [nothing.fileno(), 1, 2])
        server.serve()


if __name__ == "__main__":
    process.run_as_daemon(main)

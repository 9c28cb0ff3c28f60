"""The first process in the sandbox. It starts the command in a process group of its own and waits for it.

This file runs as a script on a bare interpreter, so it imports nothing of ours and nothing slow.
Its arguments are the file that it was loaded from, the command's standard error, any files that it must hold
until it has exited, and the two that `system.job_control` adds. The loader sets `ORDER`.
"""

import ctypes
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal

    # The command, its environment, its folder, and whether it is in a sandbox.
    ORDER: tuple[list[bytes], dict[bytes, bytes], bytes, bool] = ([], {}, b"", False)
else:  # the public module's enums would double the time that this process takes to start
    import _signal as signal

_STARTED = _ENDED = b"\0"
_HOOK_SECONDS = 5
_ORPHAN_SECONDS = 10
_SET_CHILD_SUBREAPER = 36
_CREATE_RULESET, _RESTRICT_SELF, _ASK_VERSION = 444, 446, 1
_libc = ctypes.CDLL(None)


def closes_abstract_sockets() -> bool:
    """They have no path to mask, and X11 takes keystrokes on one. Landlock closes them since Linux 6.12."""
    return bool(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION) >= 6)


def _close_abstract_sockets() -> None:
    scope = (ctypes.c_uint64 * 3)(0, 0, 1)
    ruleset = _libc.syscall(_CREATE_RULESET, scope, ctypes.c_size_t(ctypes.sizeof(scope)), 0)
    if _libc.syscall(_RESTRICT_SELF, ruleset, 0):
        sys.exit("Landlock refused to close abstract sockets")
    os.close(ruleset)


def _become(command: list[bytes], environ: dict[bytes, bytes], mask: "set[int | signal.Signals]") -> None:
    # Python ignores these two, and a child would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        os.execvpe(command[0], command, environ)
    except OSError as error:
        os.write(2, f"overtrace: cannot run {os.fsdecode(command[0])!r}: {error.strerror}\n".encode())
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _wait_for_hooks() -> None:
    """Codex starts its last hook and exits, and whatever is left in the sandbox ends with this process."""
    deadline = time.monotonic() + _HOOK_SECONDS
    for pid in filter(str.isdigit, os.listdir("/proc")):
        while time.monotonic() < deadline and _is_hook(pid):
            time.sleep(0.005)


def _is_hook(pid: str) -> bool:
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            words = file.read(8192)
        if words:
            return b"overtrace\0hook\0" in words
        # It has no arguments for a moment while a program is loaded, and none once it has ended.
        with open(f"/proc/{pid}/stat", "rb") as file:
            return not file.read().rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return False


def _take_terminal() -> None:
    try:
        os.tcsetpgrp(0, os.getpid())
    except OSError:  # it has hung up
        return


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _wait_for_orphans() -> None:
    """After a hangup, `run` ends what the command left behind. It finds them as our descendants."""
    deadline = time.monotonic() + _ORPHAN_SECONDS
    try:
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.01)
    except ChildProcessError:
        return


def _empty_sandbox(kept: "tuple[int, ...]") -> None:
    """Do all that our exit would, except to unmount, so that nobody need wait for that.

    Unmounting an overlay flushes the whole disk under it, which takes seconds while others write to it.
    """
    assert os.getpid() == 1  # anywhere else, -1 would mean all the user's processes
    try:
        os.kill(-1, signal.SIGKILL)
        while True:
            os.wait()
    except (ProcessLookupError, ChildProcessError):
        os.chdir("/")
    for file in set(map(int, os.listdir("/proc/self/fd"))) - set(kept):
        os.closerange(file, file + 1)  # unlike `close`, it passes over the listing's own


def main() -> int:
    errors, *held, channel, takes_terminal = map(int, sys.argv[2:])
    command, environ, cwd, confined = ORDER
    os.chdir(cwd)
    if confined and closes_abstract_sockets():
        _close_abstract_sockets()
    # Signals sent to the group are meant for the command.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    if takes_terminal:
        _take_terminal()
    os.dup2(errors, 2)
    os.close(errors)
    for file in (channel, *held):
        os.set_inheritable(file, False)
    _libc.prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    ends_with_terminal = _has_terminal() and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    child = os.fork()
    if not child:
        _become(command, environ, mask)
    os.write(channel, _STARTED)
    while True:
        pid, status = os.waitpid(-1, os.WUNTRACED)
        if pid == child and os.WIFSTOPPED(status):
            os.write(channel, bytes([os.WSTOPSIG(status)]))
        elif pid == child:
            code = os.waitstatus_to_exitcode(status)
            if code == -signal.SIGINT:
                os.write(channel, bytes([signal.SIGINT]))
            code = code if code >= 0 else 128 - code
            if confined:
                _wait_for_hooks()
                _empty_sandbox((channel, *held))
                os.write(channel, _ENDED + bytes([code]))
            elif ends_with_terminal and not _has_terminal():
                _wait_for_orphans()
            return code


if __name__ == "__main__":
    os._exit(main())

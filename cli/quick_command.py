"""Hand an everyday command to the standby process, which has already paid for the imports.

This module imports next to nothing, since the whole command takes less time than importing `re` and `typing`.
"""

import _socket
import marshal
import os
import sys

from overtrace.system import ipc

# They end quickly, start no program for the user, and do the same whoever runs them.
COMMANDS = ("status", "diff", "log", "checkpoint", "show", "ls", "list", "annotate")


def socket_name() -> str:
    """An upgrade gives another name, so that old code never serves a new command."""
    code = os.stat(__file__)
    return f"commands-{code.st_ino:x}-{code.st_ctime_ns:x}"


def interpreter() -> tuple[str, list[str]]:
    """What must be the same in both processes, and cannot be changed afterwards."""
    return sys.getfilesystemencoding(), [
        folder for folder in sys.path if folder != os.path.dirname(sys.argv[0])
    ]


def is_quick(words: list[str]) -> bool:
    words = [word for word in words if word != "--json"]
    name = words[2:3] if words[:1] == ["-C"] else words[:1]
    return bool(name) and name[0] in COMMANDS and not any(word.startswith("--tool") for word in words)


def hand_over(words: list[str]) -> bool:
    """End the process if the standby takes the command. Returns whether it failed for want of one."""
    if sys.platform != "linux" or "OVERTRACE_SOCKET" in os.environ or not is_quick(words):
        return False
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        ipc.attach(connection, socket_name())
        streams = b"".join(number.to_bytes(4, sys.byteorder) for number in (0, 1, 2))
        connection.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
        text = sys.stdout.encoding, sys.stdout.errors
        connection.sendall(marshal.dumps((interpreter(), words, os.getcwd(), dict(os.environ), text)))
        connection.shutdown(_socket.SHUT_WR)
        if connection.recv(1) != ipc.HANDLED:
            return False
        os._exit(_exit_status(connection))
    except OSError as error:
        return isinstance(error, FileNotFoundError | ConnectionRefusedError)
    finally:
        connection.close()


def _exit_status(connection: _socket.socket) -> int:
    try:
        return connection.recv(1)[0]
    except KeyboardInterrupt:
        return 130
    except (IndexError, OSError):
        os.write(2, b"error: the standby process ended during the command\nhint: run the command again\n")
        return 1

"""The first steps of `hook`, which import next to nothing."""

from __future__ import annotations

import _thread
import os
import time

from overtrace.worktree import watcher_socket

# An agent waits for its hooks, and `install` allows them 10 s. What is not recorded now is at the next one.
PATIENCE = 8.0
MAX_PAYLOAD = 256 << 20
# A larger one would hold up the watcher's checkpoints while it is parsed.
_MAX_WATCHER_PAYLOAD = 4 << 20

_payload: bytes | None = None
_deadline = 0.0


def try_watcher(words: list[str]) -> None:
    """End the process if a watcher takes the hook."""
    if len(words) not in (1, 2) or words[0].startswith("-") or words[-1] in ("-h", "--help", "--json"):
        return
    payload = read_payload(words[1] if words[1:] else None)
    if "OVERTRACE_SOCKET" in os.environ or len(payload) > _MAX_WATCHER_PAYLOAD:
        return
    # Cursor starts the user's own hooks in ~/.cursor.
    answer = watcher_socket.ask(os.environ.get("CURSOR_PROJECT_DIR") or ".", words[0], payload)
    if answer is not None:
        try:
            os.write(1, answer)
        finally:
            os._exit(0)


def read_payload(argument: str | None) -> bytes:
    """Codex's `notify` passes it as an argument, and all others on stdin. It starts the clock."""
    global _payload
    if _payload is None:
        allow(PATIENCE)
        _thread.start_new_thread(_give_up, ())
        try:
            if argument is None and not os.isatty(0):
                with open(0, "rb", closefd=False) as stream:
                    _payload = stream.read(MAX_PAYLOAD)
        except OSError:
            pass
        _payload = _payload or os.fsencode(argument or "")
    return _payload


def allow(seconds: float) -> None:
    global _deadline
    _deadline = time.monotonic() + seconds


def _give_up() -> None:
    # A thread, since a signal cannot interrupt SQLite's wait for a lock. Ending is as safe as a kill.
    while (left := _deadline - time.monotonic()) > 0:
        time.sleep(left)
    os._exit(0)

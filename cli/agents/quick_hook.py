"""The first steps of `hook`, which import next to nothing."""

from __future__ import annotations

import _thread
import os
import time

from overtrace.system import hook_socket

AGENTS = ("claude", "cursor", "codex", "gemini")
# An agent waits for its hooks, and `install` allows them 10 s. What is not recorded now is at the next one.
TIMEOUT = 8.0
MAX_PAYLOAD = 256 << 20
# A larger one would hold up the watcher's checkpoints while it is parsed.
_MAX_HANDED_OVER = 1 << 20

_payload: bytes | None = None
_deadline = 0.0


def hand_over(words: list[str]) -> None:
    """End the process if a watcher takes the hook, or the `run` process outside a sandbox does."""
    if not words or words[0] not in AGENTS or words[2:] or words[-1].startswith("-"):
        return
    payload = read_payload(words[1] if words[1:] else None)
    if len(payload) > _MAX_HANDED_OVER:
        return
    if gateway := os.environ.get("OVERTRACE_SOCKET"):
        answer = _ask_outside(gateway, words[0], payload)
    else:
        # Cursor starts the user's own hooks in ~/.cursor.
        answer = hook_socket.ask(os.environ.get("CURSOR_PROJECT_DIR") or ".", words[0], payload)
    if answer is not None:
        try:
            os.write(1, answer)
        finally:
            os._exit(0)


def _ask_outside(gateway: str, agent: str, payload: bytes) -> bytes | None:
    from overtrace.cli.forward import forward
    from overtrace.store.errors import OvertraceError

    arguments = {"agent": agent, "payload": os.fsdecode(payload)}
    try:
        answer = forward(gateway, ".", "overtrace.ops.watch.hooks", "answer_hook", arguments)
    except (OvertraceError, OSError):  # the command meets it again, and reports it
        return None
    return answer.encode() if isinstance(answer, str) else None


def read_payload(argument: str | None) -> bytes:
    """Codex's `notify` passes it as an argument, and all others on stdin. This starts the hook's timeout."""
    global _payload
    if _payload is None:
        set_timeout(TIMEOUT)
        _thread.start_new_thread(_give_up, ())
        try:
            if argument is None and not os.isatty(0):
                with open(0, "rb", closefd=False) as stream:
                    _payload = stream.read(MAX_PAYLOAD)
        except OSError:
            pass
        _payload = _payload or os.fsencode(argument or "")
    return _payload


def set_timeout(seconds: float) -> None:
    global _deadline
    _deadline = time.monotonic() + seconds


def _give_up() -> None:
    # A thread, since a signal cannot interrupt SQLite's wait for a lock. Ending is as safe as a kill.
    while (left := _deadline - time.monotonic()) > 0:
        time.sleep(left)
    os._exit(0)

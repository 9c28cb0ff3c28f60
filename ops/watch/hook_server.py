"""Take hooks inside the watcher, which has already paid for the imports and knows what has changed."""

from __future__ import annotations

import marshal
import socket
import threading
import time
from collections.abc import Callable
from copy import copy
from pathlib import Path

from overtrace.agents import hook_events
from overtrace.agents.hook_events import Event
from overtrace.ops.core import live
from overtrace.ops.core.repo import Repo
from overtrace.overlayfs.mount import table
from overtrace.store.traces import Trace
from overtrace.system import hook_socket, ipc
from overtrace.system.log import ignoring
from overtrace.worktree.git.repository import Worktree

from .hooks import record_event

# How long more hooks are expected after the last one, and after the end of a session.
_IDLE_SECONDS = 3600.0
_LINGER_SECONDS = 30.0
# A hook that stalls while it sends must not hold up checkpoints.
_REQUEST_SECONDS = 2.0
_LARGEST_REQUEST = 8 << 20


class HookServer:
    """A hook that gets no answer does the work itself, and reports what goes wrong. So errors end here."""

    def __init__(self, repo: Repo, flush: Callable[[], Trace]) -> None:
        self.repo = repo
        self.flush = flush
        self.idle_at = time.monotonic() + _IDLE_SECONDS
        self._file = hook_socket.vacant_file(hook_socket.socket_name(repo.worktree.root))
        self._listener = ipc.listen(self._file)

    def fileno(self) -> int:
        return self._listener.fileno()

    def close(self) -> None:
        self._listener.close()
        Path(self._file).unlink(missing_ok=True)

    def serve(self) -> None:
        with ignoring(Exception), self._listener.accept()[0] as connection:
            connection.settimeout(_REQUEST_SECONDS)
            # The hook's environment holds the secrets that must be scrubbed from its prompt.
            request = ipc.body_of(ipc.receive(connection, _LARGEST_REQUEST))
            agent, own_folder, environ, payload = marshal.loads(request)
            event = hook_events.read_event(agent, payload)
            if event is None:
                connection.sendall(ipc.HEADER)
            elif event.kind not in hook_events.WORKTREE_KINDS:
                self._route(connection, event, Path(hook_events.folder_of(event, own_folder)), environ)

    def _route(self, connection: socket.socket, event: Event, folder: Path, environ: dict[str, str]) -> None:
        mount = table.around(folder)
        if mount and mount.store == self.repo.store.folder.name:
            # Apart, so that a slow daemon delays neither the worktree's checkpoints nor other agents.
            threading.Thread(target=_serve_mount, args=(connection.dup(), event, folder, environ)).start()
        elif not mount and self._is_in_worktree(folder):
            repo = copy(self.repo)
            repo.cwd, repo.environ = folder, environ
            _answer(connection, repo, event, lambda _: self.flush())
        else:
            return
        has_ended = event.kind == hook_events.END
        self.idle_at = time.monotonic() + (_LINGER_SECONDS if has_ended else _IDLE_SECONDS)

    def _is_in_worktree(self, folder: Path) -> bool:
        """A repository inside the worktree has a store of its own."""
        root, checkout = self.repo.worktree.root, Worktree.around(folder)
        return checkout.root == root if checkout else folder.is_relative_to(root)


def _serve_mount(connection: socket.socket, event: Event, folder: Path, environ: dict[str, str]) -> None:
    with ignoring(Exception), connection, Repo(folder, environ) as repo:
        _answer(connection, repo, event, lambda trace: live.flush(repo, trace))


def _answer(connection: socket.socket, repo: Repo, event: Event, flush: Callable[[Trace], Trace]) -> None:
    context = record_event(repo, event, flush)["context"]
    connection.sendall(ipc.HEADER + hook_events.answer(event, context))

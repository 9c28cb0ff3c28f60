"""Take hooks inside the watcher, which has already paid for the imports and knows what has changed."""

from __future__ import annotations

import marshal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from pathlib import Path

from overtrace.overlayfs import mount_table
from overtrace.store.traces import Trace
from overtrace.worktree import hook_formats, watcher_socket
from overtrace.worktree.checkout import Worktree
from overtrace.worktree.hook_formats import Event

from . import live
from .hooks import record_event
from .repo import Repo

# How long more hooks are expected after the last one, and after the end of a session.
_IDLE_SECONDS = 3600.0
_LINGER_SECONDS = 30.0
# A hook that stalls while it sends must not hold up checkpoints.
_REQUEST_SECONDS = 2.0


class HookServer:
    """A hook that gets no answer does the work itself, and reports what goes wrong. So errors end here."""

    def __init__(self, repo: Repo, settle: Callable[[], Trace]) -> None:
        self.repo = repo
        self.settle = settle
        self.idle_at = time.monotonic() + _IDLE_SECONDS
        name = watcher_socket.socket_name(repo.worktree.root)
        self._file = watcher_socket.vacant_file(name)
        self._listener = socket.socket(socket.AF_UNIX)
        watcher_socket.attach(self._listener, name, listens=True)
        self._listener.listen()

    def fileno(self) -> int:
        return self._listener.fileno()

    def close(self) -> None:
        self._listener.close()
        Path(self._file).unlink(missing_ok=True)

    def serve(self) -> None:
        with suppress(Exception), self._listener.accept()[0] as connection:
            connection.settimeout(_REQUEST_SECONDS)
            with connection.makefile("rb") as stream:
                # The hook's environment holds the secrets that must be scrubbed from its prompt.
                agent, own_folder, environ, payload = marshal.loads(stream.read())
            event = hook_formats.read_event(agent, payload)
            if event is None:
                connection.sendall(watcher_socket.HANDLED)
            elif event.kind not in hook_formats.WORKTREE_KINDS:
                self._route(connection, event, Path(hook_formats.folder_of(event, own_folder)), environ)

    def _route(self, connection: socket.socket, event: Event, folder: Path, environ: dict[str, str]) -> None:
        mount = mount_table.around(folder)
        if mount and mount.store == self.repo.store.folder.name:
            # Apart, so that a slow daemon delays neither the worktree's checkpoints nor other agents.
            threading.Thread(target=_serve_mount, args=(connection.dup(), event, folder, environ)).start()
        elif not mount and self._is_in_worktree(folder):
            repo = copy(self.repo)
            repo.cwd, repo.environ = folder, environ
            _answer(connection, repo, event, lambda _: self.settle())
        else:
            return
        has_ended = event.kind == hook_formats.END
        self.idle_at = time.monotonic() + (_LINGER_SECONDS if has_ended else _IDLE_SECONDS)

    def _is_in_worktree(self, folder: Path) -> bool:
        """A repository inside the worktree has a store of its own."""
        root, checkout = self.repo.worktree.root, Worktree.around(folder)
        return checkout.root == root if checkout else folder.is_relative_to(root)


def _serve_mount(connection: socket.socket, event: Event, folder: Path, environ: dict[str, str]) -> None:
    with suppress(Exception), connection, Repo(folder, environ) as repo:
        _answer(connection, repo, event, lambda trace: live.settle(repo, trace))


def _answer(connection: socket.socket, repo: Repo, event: Event, settle: Callable[[Trace], Trace]) -> None:
    context = record_event(repo, event, settle)["context"]
    connection.sendall(watcher_socket.HANDLED + hook_formats.answer(event, context))

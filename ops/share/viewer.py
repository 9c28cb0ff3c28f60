"""The viewer on the local store."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from overtrace.ops.core.open_store import open_store
from overtrace.ops.core.repo import Repo
from overtrace.remote.server.auth import TokenAuth
from overtrace.remote.server.hosting import Served, host
from overtrace.remote.server.tokens import OneToken
from overtrace.remote.viewer.app import viewer
from overtrace.remote.viewer.visit import Site
from overtrace.store.errors import Usage

from .viewer_controls import LocalControls


def ui(
    repo: Repo,
    on_ready: Callable[[str], None],
    port: int = 0,
    on_request: Callable[[Served], None] = lambda _: None,
) -> None:
    """Serve the viewer on loopback until SIGINT or SIGTERM. `on_ready` gets its address, with a new token.

    Port 0 takes a free one.
    """
    if not 0 <= port < 1 << 16:
        raise Usage(f"{port} is not a port", "give one up to 65535, or none for a free one")
    tokens = OneToken()
    store = partial(open_store, repo.store.folder, repo.environ)
    app = TokenAuth(viewer(Site(repo.worktree.root.name, store, LocalControls(repo))), tokens, "/")
    host(app, f"127.0.0.1:{port}", lambda url: on_ready(f"{url}/?token={tokens.token}"), on_request)

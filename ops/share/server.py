"""The server and its tokens. These work on a storage URL, so they take no `Repo`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from overtrace.remote.backends.buckets import Bucket
from overtrace.remote.format.log import DEFAULT_REPOSITORY
from overtrace.remote.remotes import make_folder, normal_url, open_bucket
from overtrace.remote.server.tokens import Grant, Tokens
from overtrace.store.content.times import timestamp
from overtrace.store.errors import Usage

if TYPE_CHECKING:
    from overtrace.remote.server.hosting import Served

DEFAULT_LISTEN = "127.0.0.1:8470"


class TokenData(TypedDict):
    id: str
    repositories: list[str]
    read_only: bool
    label: str
    created: str


class NewTokenData(TokenData):
    # The storage holds only its hash, so it cannot be shown again.
    token: str


class TokensData(TypedDict):
    tokens: list[TokenData]


def serve(
    storage: str,
    listen: str = DEFAULT_LISTEN,
    tls_cert: str | None = None,
    tls_key: str | None = None,
    on_ready: Callable[[str], None] = lambda _: None,
    on_request: Callable[[Served], None] = lambda _: None,
) -> None:
    """Serve the repositories in a folder or a bucket, until SIGINT or SIGTERM. `on_ready` gets the URL."""
    from overtrace.remote.server.app import server
    from overtrace.remote.server.hosting import host

    if tls_key and not tls_cert:
        raise Usage("a key needs its certificate", "add --tls-cert")
    bucket = _bucket(storage, create=True)
    bucket.sizes("tokens")  # wrong storage should fail now, not at the first request
    with tempfile.TemporaryDirectory(prefix="overtrace-serve-") as scratch:
        host(server(bucket, Path(scratch)), listen, on_ready, on_request, tls_cert, tls_key)


def create_token(
    storage: str, repositories: Sequence[str] = (), read_only: bool = False, label: str = ""
) -> NewTokenData:
    """A token for these repositories: by default the one named `default`, and with `*` all of them."""
    tokens = Tokens(_bucket(storage, create=True))
    token, grant = tokens.create(repositories or [DEFAULT_REPOSITORY], read_only, label)
    return {**_describe(grant), "token": token}


def list_tokens(storage: str) -> TokensData:
    return {"tokens": list(map(_describe, Tokens(_bucket(storage)).all()))}


def revoke_token(storage: str, token: str) -> TokenData:
    """`token` is an id or the token itself. Every server refuses it from its next request on."""
    return _describe(Tokens(_bucket(storage)).revoke(token))


def _bucket(storage: str, create: bool = False) -> Bucket:
    url = normal_url(storage, Path.cwd(), os.environ)
    if create and "://" not in url:
        make_folder(Path(url))
    return open_bucket(url, os.environ)


def _describe(grant: Grant) -> TokenData:
    return {
        "id": grant.id,
        "repositories": list(grant.repositories),
        "read_only": grant.read_only,
        "label": grant.label,
        "created": timestamp(grant.created),
    }

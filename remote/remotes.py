"""The remotes that a store knows, and how to reach each."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import msgspec

from overtrace.remote.backends.buckets import Bucket, FolderBucket
from overtrace.remote.format.log import Remote, Repository
from overtrace.remote.sync.mirror import Mirror
from overtrace.remote.sync.report import Status
from overtrace.store.errors import Damaged, NotFound, Usage
from overtrace.store.sqlite.database import lock
from overtrace.system.disk import remove_folder
from overtrace.system.durable import replace_file

_FILE, _STATUS = "remote.json", "status.json"
# A first upload can be long, and a second sync waits for it.
_LOCK_SECONDS = 3600
_SERVERS = ("http://", "https://")
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class Address(msgspec.Struct):
    """One remote, as `remote add` saved it."""

    name: str
    url: str
    repository: str
    # Whether the user chose the repository, rather than taking the default.
    is_named: bool = False
    read_only: bool = False
    background: bool = True
    token: str = ""
    token_file: str | None = None
    ca_file: str | None = None
    # Findings of the secret check that the user has let through.
    allowed: list[str] = []
    # Whether it also gets the worktree's own history.
    worktree: bool = False

    @property
    def is_server(self) -> bool:
        return self.url.startswith(_SERVERS)


def normal_url(given: str, cwd: Path, environ: Mapping[str, str]) -> str:
    """A form that means the same in any folder and any environment."""
    scheme = re.match(r"([A-Za-z][A-Za-z0-9+.-]+)://", given)
    if not given.strip():
        raise Usage("the remote's URL is empty", "name a folder, s3://BUCKET/PREFIX or https://HOST")
    if scheme is None:
        return os.path.normpath(cwd / os.path.expanduser(given))
    try:
        parts = urlsplit(given.strip())
        _ = parts.port
    except ValueError as error:
        raise Usage(f"that URL is malformed: {error}", "for example: https://HOST:PORT") from None
    if parts.scheme == "file":
        return os.path.normpath(unquote(parts.path))
    if parts.scheme not in ("http", "https", "s3") or not parts.hostname:
        raise Usage(f"{scheme[0]} is no kind of remote, or names no host", "use a folder, s3:// or https://")
    if "@" in parts.netloc or (parts.query and parts.scheme != "s3"):
        raise Usage("a remote's URL takes no credentials", "put a server's token in OVERTRACE_TOKEN")
    options = {}
    if parts.scheme == "s3":
        endpoint = next(filter(None, map(environ.get, _ENDPOINT_VARIABLES)), None)
        region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION")
        options = {key: value for key, value in (("endpoint", endpoint), ("region", region)) if value}
        options |= parse_qsl(parts.query)
        if options.keys() - {"endpoint", "region", "credentials"}:
            raise Usage("that URL has an unknown option", "the options are endpoint, region and credentials")
    return parts._replace(
        path=parts.path.rstrip("/"), query=urlencode(options, safe=":/"), fragment=""
    ).geturl()


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Usage(
            f"cannot make the folder {folder}: {error.strerror}", "name one that you may write"
        ) from None


def open_bucket(url: str, environ: Mapping[str, str]) -> Bucket:
    if url.startswith(_SERVERS):
        raise Usage(f"{url} is a server, not its storage", "name a folder or s3://BUCKET/PREFIX")
    if url.startswith("s3://"):
        from overtrace.remote.backends.s3 import S3Bucket

        return S3Bucket(url, environ)
    return FolderBucket(Path(url))


def read_token(file: str) -> str:
    try:
        return Path(file).read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise Usage(f"{file} is not UTF-8 text", "save the token alone in it, as UTF-8") from None
    except OSError as error:
        raise NotFound(f"cannot read the token in {file}: {error.strerror}", "put the token there") from None


class Remotes:
    def __init__(self, store_folder: Path, environ: Mapping[str, str]) -> None:
        self.folder = store_folder / "remotes"
        self.environ = environ

    def all(self) -> list[Address]:
        found = []
        for file in sorted(self.folder.glob(f"*/{_FILE}")):
            try:
                found.append(msgspec.json.decode(file.read_bytes(), type=Address))
            except msgspec.DecodeError as error:
                raise Damaged(f"{file} is damaged: {error}", "delete it, and add the remote again") from None
        return found

    def get(self, name: str) -> Address:
        known = {each.name.lower(): each for each in self.all()}
        if name.lower() not in known:
            hint = f"remotes: {', '.join(known)}" if known else "add one with `overtrace remote add NAME URL`"
            raise NotFound(f"no remote is named {name}", hint)
        return known[name.lower()]

    def folder_of(self, address: Address) -> Path:
        return self.folder / address.name.lower()

    def save(self, address: Address) -> None:
        self.folder_of(address).mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(self.folder_of(address) / _FILE, msgspec.json.encode(address))

    def forget(self, address: Address) -> None:
        (self.folder_of(address) / _FILE).unlink()
        remove_folder(self.folder_of(address))

    def lock(self) -> AbstractContextManager[None]:
        """Held by whoever syncs, or changes the list of remotes."""
        return lock(self.folder.with_suffix(".lock"), wait=_LOCK_SECONDS)

    def status(self, address: Address) -> Status:
        file = self.folder_of(address) / _STATUS
        return json.loads(file.read_bytes()) if file.exists() else Status(synced=None, error=None, held=[])

    def set_status(self, address: Address, status: Status) -> None:
        replace_file(self.folder_of(address) / _STATUS, json.dumps(status).encode())

    def mirror(self, address: Address) -> Mirror:
        return Mirror(self.folder_of(address), self._connect(address))

    def openers(self) -> list[Callable[[], Mirror]]:
        return [partial(self.mirror, address) for address in self.all()]

    def _connect(self, address: Address) -> Remote:
        if not address.is_server:
            return Repository(open_bucket(address.url, self.environ), address.repository)
        from overtrace.remote.backends.http import Client

        return Client(address.url, address.repository, self._token(address), address.ca_file)

    def _token(self, address: Address) -> str:
        if address.token_file:
            return read_token(address.token_file)
        # With several servers there is no telling whose token the environment holds.
        is_only_server = len({each.url for each in self.all() if each.is_server}) == 1
        return (is_only_server and self.environ.get("OVERTRACE_TOKEN", "").strip()) or address.token

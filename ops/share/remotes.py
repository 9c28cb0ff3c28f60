"""Add, list and remove remotes."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TypedDict
from urllib.parse import urlsplit

from overtrace.ops.core.open_store import WANTED, wake
from overtrace.ops.core.repo import Repo
from overtrace.remote.format.log import DEFAULT_REPOSITORY, check_repository_name
from overtrace.remote.remotes import Address, Remotes, make_folder, normal_url, read_token
from overtrace.remote.sync.report import Status
from overtrace.store.content import promises
from overtrace.store.errors import OvertraceError, Refused, Usage
from overtrace.system.disk import remove_folder


class RemoteData(Status):
    name: str
    url: str
    repository: str
    read_only: bool
    background: bool
    worktree: bool


class RemotesData(TypedDict):
    remotes: list[RemoteData]


def add_remote(
    repo: Repo,
    name: str,
    url: str,
    repository: str | None = None,
    token_file: str | None = None,
    ca_file: str | None = None,
    read_only: bool = False,
    background: bool = True,
    worktree: bool = False,
) -> RemoteData:
    """`url` is a folder, `s3://BUCKET/PREFIX` or a server. Nothing is sent until the first sync.

    The worktree's own history is sent only with `worktree`. Its units of work always are.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise Usage(f"{name!r} cannot name a remote", "use up to 40 letters, digits, _ and -")
    address = Address(
        name, normal_url(url, repo.cwd, repo.environ), "", False, read_only, background, worktree=worktree
    )
    if address.is_server:
        repository = _set_server(repo, address, token_file, ca_file) or repository
    elif token_file or ca_file:
        raise Usage("only a server takes a token or a certificate", "leave those options out")
    address.repository, address.is_named = repository or DEFAULT_REPOSITORY, repository is not None
    check_repository_name(address.repository)
    remotes = Remotes(repo.store.folder, repo.environ)
    with remotes.lock():
        if any(each.name.lower() == name.lower() for each in remotes.all()):
            raise Refused(f"a remote named {name} exists", f"`overtrace remote remove {name}` removes it")
        if "://" not in address.url:
            _make_folder(repo, Path(address.url))
        remove_folder(remotes.folder_of(address))  # what an interrupted removal left
        remotes.save(address)
        _note_background(repo)
    return _describe(remotes, address)


def list_remotes(repo: Repo) -> RemotesData:
    """Each remote, and how its last sync ended."""
    remotes = Remotes(repo.store.folder, repo.environ)
    return {"remotes": [_describe(remotes, address) for address in remotes.all()]}


def remove_remote(repo: Repo, name: str, force: bool = False) -> RemoteData:
    """Forget a remote, which keeps its data. Unless forced, received traces get all their content first."""
    remotes = Remotes(repo.store.folder, repo.environ)
    with remotes.lock():
        address = remotes.get(name)
        data = _describe(remotes, address)
        try:
            for trace in [] if force else repo.store.traces.all():
                promises.make_whole(repo.store, trace)
        except OvertraceError as error:
            raise Refused(error.message, "try again later, or give those files up with --force") from error
        remotes.forget(address)
        _note_background(repo)
    return data


def _set_server(repo: Repo, address: Address, token_file: str | None, ca_file: str | None) -> str | None:
    """Returns the repository that the URL's path names."""
    from overtrace.remote.backends.http import check_private

    check_private(address.url)
    parts = urlsplit(address.url)
    address.url = parts._replace(path="").geturl()
    address.ca_file = str(repo.cwd / ca_file) if ca_file else None
    if token_file:
        address.token_file = str(repo.cwd / token_file)
        read_token(address.token_file)
    else:
        address.token = repo.environ.get("OVERTRACE_TOKEN", "").strip()
    return parts.path.lstrip("/") or None


def _make_folder(repo: Repo, folder: Path) -> None:
    if any(folder.resolve().is_relative_to(root) for root in repo.worktree.all_roots()):
        raise Usage(
            f"{folder} is inside the repository", "name a folder outside it, or a URL with its https://"
        )
    make_folder(folder)


def _note_background(repo: Repo) -> None:
    wanted = repo.store.folder / WANTED
    if any(address.background for address in Remotes(repo.store.folder, repo.environ).all()):
        wanted.touch()
        wake(repo.store, repo.environ)
    else:
        wanted.unlink(missing_ok=True)


def _describe(remotes: Remotes, address: Address) -> RemoteData:
    return {
        "name": address.name,
        "url": address.url,
        "repository": address.repository,
        "read_only": address.read_only,
        "background": address.background,
        "worktree": address.worktree,
        **remotes.status(address),
    }

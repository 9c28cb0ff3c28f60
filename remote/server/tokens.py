"""The server's tokens. The bucket holds only their hashes, so every server in front of it agrees."""

from __future__ import annotations

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Sequence

import msgspec

from overtrace.remote.backends.buckets import Bucket
from overtrace.remote.errors import Invalid, Unreachable
from overtrace.remote.format.log import check_repository_name
from overtrace.store.errors import NotFound, Refused, Usage

EVERY_REPOSITORY = "*"

_PREFIX = "overtrace_"
_ID_LENGTH = 12
_MAX_FILE = 1 << 20


class Grant(msgspec.Struct, frozen=True):
    """What the holder of a token may do."""

    id: str
    repositories: tuple[str, ...]
    read_only: bool
    label: str = ""
    created: int = 0
    # The hash of the token's `cookie_for`.
    cookie: str = ""

    def require(self, repository: str) -> None:
        if repository not in self.repositories and EVERY_REPOSITORY not in self.repositories:
            raise Refused(f"the token is not for the repository {repository}", "ask for one that is")


def new_token() -> str:
    return _PREFIX + secrets.token_hex(32)


def cookie_for(token: str) -> str:
    """What a browser keeps. It does not lead back to the token, and the token's file does not give it."""
    return f"{_digest(token)}.{_digest('viewer ' + token)}"


class OneToken:
    """A token for the viewer's pages that lasts as long as the process."""

    advice = "Paste the address that `overtrace ui` printed. Its token is new each time."

    def __init__(self) -> None:
        self.token = new_token()
        self._grant = Grant("ui", (EVERY_REPOSITORY,), read_only=False)

    def check(self, token: str) -> Grant | None:
        return self.check_cookie(cookie_for(token))

    def check_cookie(self, cookie: str) -> Grant | None:
        return self._grant if _matches(cookie, _digest(cookie_for(self.token))) else None


class Tokens:
    advice = "Paste a token. Whoever runs this server makes one with `overtrace token create --read-only`."

    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket

    def create(self, repositories: Sequence[str], read_only: bool, label: str = "") -> tuple[str, Grant]:
        for name in set(repositories) - {EVERY_REPOSITORY}:
            check_repository_name(name)
        if len(label) > 200 or not label.isprintable():
            raise Usage("a token's label is one line of up to 200 characters", "shorten it")
        token = new_token()
        digest = _digest(token)
        cookie = _digest(cookie_for(token))
        grant = Grant(digest[:_ID_LENGTH], tuple(repositories), read_only, label, time.time_ns(), cookie)
        if not self.bucket.create(f"tokens/{digest}", msgspec.json.encode(grant)):
            raise Unreachable("the storage did not take the token", "try again")
        return token, grant

    def check(self, token: str) -> Grant | None:
        """Nothing is cached, so a revoked token fails at its next request."""
        if not re.fullmatch(_PREFIX + "[0-9a-f]{64}", token):
            return None
        return next(iter(self._read([_digest(token)])), None)

    def check_cookie(self, cookie: str) -> Grant | None:
        found = re.fullmatch(r"([0-9a-f]{64})\.[0-9a-f]{64}", cookie)
        grants = self._read([found[1]]) if found else []
        return next((grant for grant in grants if _matches(cookie, grant.cookie)), None)

    def all(self) -> list[Grant]:
        return sorted(self._read(self._digests()), key=lambda grant: grant.created)

    def revoke(self, id_or_token: str) -> Grant:
        id = _digest(id_or_token)[:_ID_LENGTH] if id_or_token.startswith(_PREFIX) else id_or_token.lower()
        digests = [digest for digest in self._digests() if digest[:_ID_LENGTH] == id]
        grants = self._read(digests)
        if not grants:
            raise NotFound("no token has that id", "`overtrace token list` shows them")
        self.bucket.delete([f"tokens/{digest}" for digest in digests])
        return grants[0]

    def _digests(self) -> list[str]:
        return [name for name in self.bucket.sizes("tokens") if re.fullmatch("[0-9a-f]{64}", name)]

    def _read(self, digests: Sequence[str]) -> list[Grant]:
        files = self.bucket.read([f"tokens/{digest}" for digest in digests], _MAX_FILE)
        try:
            return [msgspec.json.decode(file, type=Grant) for file in files if file is not None]
        except msgspec.DecodeError as error:
            raise Invalid(f"a token's file is damaged: {error}", "remove it from tokens/") from None


def _matches(secret: str, digest: str) -> bool:
    return hmac.compare_digest(_digest(secret).encode(), digest.encode())


def _digest(token: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()

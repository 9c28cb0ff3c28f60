"""A bucket on S3, or on any service that speaks its protocol and honours `If-None-Match`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import obstore
from obstore import exceptions
from obstore.store import S3Store

from overtrace.remote.errors import Invalid, ReadOnly, Unreachable
from overtrace.store.errors import Refused

from .buckets import Ranges, check_size

_PARALLEL_READS = 8
_PROBE = "probe"
_KEYS = {
    "access_key_id": "AWS_ACCESS_KEY_ID",
    "secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
}
_CREDENTIALS_HINT = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


class S3Bucket:
    is_local = False

    def __init__(self, url: str, environ: Mapping[str, str]) -> None:
        """`url` is `s3://BUCKET/PREFIX`, with `endpoint`, `region` and `credentials` as its query."""
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query))
        self.name = f"s3://{parts.netloc}{parts.path}"
        self._is_probed = False
        config: dict[str, Any] = {key: environ[name] for key, name in _KEYS.items() if environ.get(name)}
        # Left without keys, the library asks the network for the machine's own. That needs consent.
        has_keys = "access_key_id" in config and "secret_access_key" in config
        if options.pop("credentials", "") != "role" and not has_keys:
            raise Refused(
                f"there are no credentials for {self.name}",
                f"{_CREDENTIALS_HINT}, or add ?credentials=role to the URL to use this machine's role",
            )
        config |= options
        with self._reaching():
            self.store = S3Store(
                parts.netloc,
                prefix=parts.path.strip("/") or None,
                client_options={
                    "allow_http": options.get("endpoint", "").startswith("http://"),
                    "timeout": timedelta(minutes=5),
                },
                # Sync is retried as a whole, so an unreachable service should fail in seconds.
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=20)},
                **config,
            )

    def read(self, keys: Sequence[str], limit: int) -> list[bytes | None]:
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            return list(pool.map(lambda key: self._read(key, limit), keys))

    def read_ranges(self, key: str, ranges: Ranges) -> list[bytes] | None:
        starts, lengths = zip(*ranges, strict=True)
        with self._reaching():
            try:
                pieces = obstore.get_ranges(self.store, key, starts=starts, lengths=lengths, coalesce=0)
            except FileNotFoundError:
                return None
            except exceptions.GenericError:
                if obstore.head(self.store, key)["size"] <= max(starts):
                    raise Invalid(f"{key} on the remote is cut off") from None
                raise
        return list(map(bytes, pieces))

    def create(self, key: str, data: bytes) -> bool:
        if not self._is_probed:
            # Some services ignore the condition, and two writers would overwrite each other's records.
            if self._put_if_absent(_PROBE, b"") and self._put_if_absent(_PROBE, b""):
                raise Refused(
                    f"{self.name} ignores If-None-Match, so work could be lost there",
                    "use a service, or a version of it, that has conditional writes",
                )
            self._is_probed = True
        return self._put_if_absent(key, data)

    def _put_if_absent(self, key: str, data: bytes) -> bool:
        with self._reaching(writing=True):
            try:
                obstore.put(self.store, key, data, mode="create")
            except exceptions.AlreadyExistsError:
                return False
        return True

    def sizes(self, folder: str, start: str = "") -> dict[str, int]:
        offset = f"{folder}/{start}" if start else None
        with self._reaching():
            found = obstore.list(self.store, folder, offset=offset, chunk_size=1000).collect()
        return {each["path"].rpartition("/")[2]: each["size"] for each in found}

    def delete(self, keys: Sequence[str]) -> None:
        with self._reaching(writing=True):
            obstore.delete(self.store, keys)

    def _read(self, key: str, limit: int) -> bytes | None:
        with self._reaching():
            try:
                found = obstore.get(self.store, key)
            except FileNotFoundError:
                return None
            check_size(key, found.meta["size"], limit)
            return bytes(found.bytes())

    @contextmanager
    def _reaching(self, writing: bool = False) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            # A refused listing comes as a generic error, so the status tells more than the class does.
            if re.search(r"\b(401 Unauthorized|403 Forbidden)", str(error)):
                kind = ReadOnly if writing else Refused
                raise kind(f"{self.name} refuses these credentials", _CREDENTIALS_HINT) from error
            raise Unreachable(
                f"cannot use {self.name}: {str(error).splitlines()[0]}",
                "check the network, the endpoint, the credentials, and that the bucket exists",
            ) from error

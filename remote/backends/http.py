"""A `Remote` behind `overtrace serve`."""

from __future__ import annotations

import http.client
import ipaddress
import ssl
import time
from itertools import accumulate, pairwise
from urllib.parse import urlencode, urlsplit

import msgspec

from overtrace.remote.errors import Invalid, ReadOnly, Stale, Unreachable
from overtrace.remote.format.log import Log, Position
from overtrace.remote.format.records import decode
from overtrace.store.errors import OvertraceError, Refused
from overtrace.system.log import ignoring

from .buckets import Ranges

MAX_RANGES = 500

_MAX_ANSWER = 512 << 20
_CONNECT_SECONDS, _SILENT_SECONDS = 10, 120
_RATE_RETRIES = 5
_TOKEN_HINT = "get one with `overtrace token create`, and put it in OVERTRACE_TOKEN"


def check_private(url: str) -> None:
    """Refuse a URL that would carry a token across a network in the clear."""
    parts = urlsplit(url)
    is_loopback = parts.hostname == "localhost"
    with ignoring(ValueError):
        is_loopback = ipaddress.ip_address(parts.hostname or "").is_loopback
    if parts.scheme != "https" and not is_loopback:
        raise Refused(
            f"{url} would send the token over plain HTTP to another host",
            "use https:// (`overtrace serve --tls-cert`), or a tunnel to 127.0.0.1",
        )


class Client:
    """Follows no redirect and uses no proxy, so the token goes to the named host alone."""

    def __init__(self, url: str, repository: str, token: str, ca_file: str | None = None) -> None:
        check_private(url)
        if not token:
            raise Refused(f"{url} needs a token", _TOKEN_HINT)
        if not (token.isascii() and token.isprintable()):
            raise Refused("the token is not one line of plain text", _TOKEN_HINT)
        parts = urlsplit(url)
        self.url = url
        self._path = f"/v1/{repository}"
        self._headers = {"Authorization": f"Bearer {token}"}
        self._connection = http.client.HTTPConnection(parts.netloc, timeout=_CONNECT_SECONDS)
        if parts.scheme == "https":
            try:
                context = ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                raise Refused(f"cannot load {ca_file}: {error.strerror}", "give a PEM certificate") from None
            self._connection = http.client.HTTPSConnection(
                parts.netloc, timeout=_CONNECT_SECONDS, context=context
            )

    def read_log(self, after: Position) -> Log | None:
        answer = self._ask("GET", f"log?{urlencode(after._asdict())}")
        return decode(answer, tuple[Log | None], "the server's answer")[0]

    def append(self, after: Position, record: bytes) -> int:
        answer = self._ask("POST", f"log?{urlencode(after._asdict())}", record)
        return decode(answer, int, "the server's answer")

    def write_pack(self, name: str, data: bytes) -> None:
        self._ask("PUT", f"packs/{name}", data)

    def read_pack(self, name: str, ranges: Ranges) -> list[bytes]:
        pieces = []
        for at in range(0, len(ranges), MAX_RANGES):
            some = ranges[at : at + MAX_RANGES]
            data = self._ask("GET", f"packs/{name}?ranges=" + ",".join(f"{a}-{b}" for a, b in some))
            ends = accumulate((length for _, length in some), initial=0)
            pieces += [data[start:end] for start, end in pairwise(ends)]
        return pieces

    def sweep(self) -> None:
        self._ask("POST", "sweep")

    def check_writable(self) -> None:
        self._ask("POST", "access")

    def close(self) -> None:
        self._connection.close()

    def _ask(self, method: str, path: str, body: bytes | None = None) -> bytes:
        for _ in range(_RATE_RETRIES):
            status, answer = self._exchange(method, path, body)
            if status != 429:
                break
            time.sleep(1)
        if status != 200:
            raise self._explain(status, answer)
        return answer

    def _exchange(self, method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
        connection = self._connection
        while True:
            was_idle = connection.sock is not None
            try:
                if not was_idle:
                    connection.connect()
                    connection.sock.settimeout(_SILENT_SECONDS)
                connection.request(method, f"{self._path}/{path}", body, self._headers)
                with connection.getresponse() as response:
                    if response.length is None or response.length > _MAX_ANSWER:
                        connection.close()
                        return (502 if response.status == 200 else response.status), b""
                    return response.status, response.read()
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                # The server closes a connection that has been idle, which shows only at its next use.
                if not was_idle or isinstance(error, TimeoutError):
                    is_untrusted = isinstance(error, ssl.SSLCertVerificationError)
                    raise Unreachable(
                        f"cannot reach {self.url}: {error}",
                        "name its certificate with `overtrace remote add --ca-file`"
                        if is_untrusted
                        else "nothing is lost; sync again when it is back",
                    ) from error

    def _explain(self, status: int, answer: bytes) -> OvertraceError:
        try:
            fields = msgspec.json.decode(answer, type=dict[str, str])
        except (msgspec.DecodeError, UnicodeDecodeError):
            return Unreachable(f"{self.url} answered with status {status}", "check that it runs overtrace")
        message, hint = f"{self.url}: {fields.get('message')}", fields.get("hint", "")
        if status == 401:
            return Refused(message, _TOKEN_HINT)
        kinds: dict[str, type[OvertraceError]] = {
            "read_only": ReadOnly,
            "refused": Refused,
            "stale": Stale,
            "invalid": Invalid,
        }
        return kinds.get(fields.get("code", ""), Unreachable)(message, hint)

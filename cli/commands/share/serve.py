"""`serve` and `token`."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from overtrace import api
from overtrace.cli.command import Arguments, command, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import escape, local_time, styled
from overtrace.ops.share.server import DEFAULT_LISTEN
from overtrace.store.content.times import timestamp
from overtrace.store.errors import Usage

if TYPE_CHECKING:
    from overtrace.remote.server.hosting import Served

_STORAGE = option(
    "--storage", metavar="URL", help="a folder or s3://BUCKET/PREFIX (default: $OVERTRACE_STORAGE)"
)


@command(
    "serve",
    _STORAGE,
    option("--listen", default=DEFAULT_LISTEN, metavar="HOST:PORT", help=f"default: {DEFAULT_LISTEN}"),
    option("--tls-cert", metavar="FILE", help="serve HTTPS with this PEM certificate"),
    option("--tls-key", metavar="FILE", help="its key, if that is in a file of its own"),
)
def serve(cli: Invocation, arguments: Arguments) -> object:
    """Run the server, with the viewer, until it is interrupted. Requests are logged on stderr.

    It keeps no state of its own, so several can share one storage. Every request needs a token.
    """
    data = {}

    def on_ready(url: str) -> None:
        data["url"] = url
        print(f"Serving on {url}", file=sys.stderr if cli.wants_json else sys.stdout, flush=True)

    files = (arguments.tls_cert, arguments.tls_key)
    cert, key = (file and os.path.join(cli.folder, file) for file in files)
    api.serve(_storage(cli, arguments), arguments.listen, cert, key, on_ready, _log)
    return data


@command(
    "token create",
    _STORAGE,
    option("--repo", action="append", metavar="NAME", help="can be repeated; * is all (default: default)"),
    flag("--read-only", help="it can receive and view, but not send"),
    option("--label", default="", metavar="TEXT", help="whose it is"),
)
def create(cli: Invocation, arguments: Arguments) -> object:
    """Print a new token. Only its hash is stored, so it cannot be shown again."""
    data = api.create_token(
        _storage(cli, arguments), arguments.repo or (), arguments.read_only, arguments.label
    )
    cli.print(data["token"])
    cli.say(f"Its id is {data['id']}. Put it in OVERTRACE_TOKEN, and run `overtrace remote add NAME URL`.")
    return data


@command("token list", _STORAGE)
def list_tokens(cli: Invocation, arguments: Arguments) -> object:
    """List the tokens by id."""
    data = api.list_tokens(_storage(cli, arguments))
    for each in data["tokens"]:
        access = "read-only " if each["read_only"] else "read-write"
        details = (local_time(each["created"]), access, ",".join(each["repositories"]), each["label"])
        cli.print(styled("cyan", each["id"]), "  ", "  ".join(details).rstrip())
    return data


@command("token revoke", option("token", metavar="ID", help="its id, or the token itself"), _STORAGE)
def revoke(cli: Invocation, arguments: Arguments) -> object:
    """Revoke a token. Every server refuses it from its next request on."""
    data = api.revoke_token(_storage(cli, arguments), arguments.token)
    cli.print(f"Revoked {data['id']}.")
    return data


def _storage(cli: Invocation, arguments: Arguments) -> str:
    cli.refuse_in_sandbox()
    storage: str = arguments.storage or os.environ.get("OVERTRACE_STORAGE", "")
    if not storage:
        raise Usage("no storage is named", "add --storage FOLDER or --storage s3://BUCKET/PREFIX")
    return storage if "://" in storage else os.path.join(cli.folder, os.path.expanduser(storage))


def _log(served: Served) -> None:
    request = f"{served.client} {served.token} {served.method} {served.path}"
    answer = f"{served.status} {served.size} {served.seconds * 1000:.0f}ms"
    print(timestamp(served.time), escape(request), answer, file=sys.stderr)
    print(served.fault, end="", file=sys.stderr, flush=True)

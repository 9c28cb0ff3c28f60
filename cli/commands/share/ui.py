"""`ui`."""

from __future__ import annotations

import sys

from overtrace import api
from overtrace.cli.command import Arguments, command, option
from overtrace.cli.invocation import Invocation


@command("ui", option("--port", type=int, default=0, metavar="N", help="default: a free one"))
def ui(cli: Invocation, arguments: Arguments) -> object:
    """Serve a live board of runs and traces, where you review, comment and accept, until it is interrupted.

    It listens on this machine only. The address that it prints holds a token, which is new each time.
    """
    data = {}

    def on_ready(url: str) -> None:
        data["url"] = url
        print(url, file=sys.stderr if cli.wants_json else sys.stdout, flush=True)
        cli.say("Open that address in a browser. Ctrl-C stops the viewer.")

    api.ui(cli.repo, on_ready, arguments.port, lambda served: print(served.fault, end="", file=sys.stderr))
    return data

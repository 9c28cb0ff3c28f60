"""`doctor`."""

from __future__ import annotations

from overtrace import api
from overtrace.cli.command import Arguments, command
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, styled
from overtrace.store.errors import OvertraceError

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@command("doctor")
def doctor(cli: Invocation, arguments: Arguments) -> object:
    """Try git, the store's folder, a mount and the sandbox on this machine, and say how to fix what fails."""
    cli.refuse_in_sandbox()
    data = api.doctor()
    for check in data["checks"]:
        status = styled(_COLOURS[check["status"]], f"{check['status']:<8}")
        cli.print(status, f" {check['name']:<8} ", check["message"])
        if check["hint"]:
            cli.print(" " * 18, styled("dim", check["hint"]))
    if failed := [check for check in data["checks"] if check["status"] == "failed"]:
        raise OvertraceError(f"{count(len(failed), 'check')} failed", failed[0]["hint"], **data)
    return data

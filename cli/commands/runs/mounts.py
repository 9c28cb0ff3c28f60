"""`mount` and `unmount`."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from overtrace import api
from overtrace.cli.command import TRACE, Arguments, command, flag, option, optional_trace
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import some, styled
from overtrace.worktree.secrets.patterns import is_secret_path

FROM_REF = option(
    "--from", dest="from_ref", metavar="REF", help="start a new trace from this branch, tag or commit"
)


@command(
    "mount",
    optional_trace("a new or existing name; default: a new trace"),
    option("--at", metavar="DIR", help="an empty folder outside the repository"),
    flag("--allow-other", help="let other users in, as containers need"),
    FROM_REF,
)
def mount(cli: Invocation, arguments: Arguments) -> object:
    """Show a trace as a folder, and print its path.

    A new trace starts from the worktree as it is now. Whatever is written in the folder becomes checkpoints,
    and the worktree stays as it is until `overtrace accept`. For example:

      cd "$(overtrace mount fix-login)"
    """
    data = cli.call(
        api.mount,
        trace=arguments.trace,
        at=arguments.at,
        allow_other=arguments.allow_other,
        from_ref=arguments.from_ref,
    )
    cli.say("Mounted ", styled("bold", data["trace"]), ".")
    say_what_is_hidden(cli, data)
    if sources := data["python_path"]:
        cli.note(
            "your Python environment has an editable install of the worktree, and would import that. ",
            f"In the mount, first: export PYTHONPATH={shlex.quote(sources)}",
        )
    for relative, place in data["missing_siblings"].items():
        link = os.path.normpath(os.path.join(data["path"], relative))
        cli.note(
            f"the project depends on {relative}, which is not there from the mount. ",
            f"Use `overtrace run`, or: ln -s {shlex.join([place, link])}",
        )
    cli.print(data["path"])
    return data


@command("unmount", TRACE, flag("--force", help="go ahead while programs use it; they get errors"))
def unmount(cli: Invocation, arguments: Arguments) -> object:
    """Remove a trace's folder. The trace keeps everything, and `overtrace mount` brings it back."""
    data = cli.call(api.unmount, trace=arguments.trace, force=arguments.force)
    cli.say("Unmounted " if data["path"] else "Not mounted: ", data["trace"], ".")
    return data


def say_what_is_hidden(cli: Invocation, mount: Mapping[str, Any]) -> None:
    if hidden := cli.unseen("hidden", mount["hidden"]):
        # Never suggest showing a secret.
        harmless = (path for path in hidden if not re.search(r"(^|/)\.", path))
        example = next((path for path in harmless if not is_secret_path(os.fsencode(path))), None)
        cli.say("Hidden, because they are ignored or look secret: ", some(hidden))
        if example:
            cli.say(
                styled("dim", f"To show one, add this to .overtrace.toml: allow = [{json.dumps(example)}]")
            )
    if unreadable := cli.unseen("unreadable", mount["unreadable"]):
        cli.say("Left out, because you may not read them: ", some(unreadable))
    say_lock_files(cli, mount.get("lock_files", []))


def say_lock_files(cli: Invocation, differing: list[str]) -> None:
    if differing:
        cli.note(
            f"the trace has the worktree's packages, but another {some(differing)}. Install them there.",
        )

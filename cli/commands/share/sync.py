"""`remote` and `sync`."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from overtrace import api
from overtrace.cli.command import Arguments, command, flag, option
from overtrace.cli.invocation import Invocation
from overtrace.cli.terminal import count, local_time, size, some, styled
from overtrace.store.errors import OvertraceError

if TYPE_CHECKING:
    from overtrace.ops.share.sync import SyncedData
    from overtrace.remote.sync.report import Carried

_NAME = option("name", metavar="NAME")


@command(
    "remote add",
    _NAME,
    option("url", metavar="URL", help="a folder, s3://BUCKET/PREFIX or https://HOST"),
    option("--repo", metavar="NAME", help="this project's name there, if the remote holds several"),
    option(
        "--token-file", metavar="FILE", help="a server's token (default: $OVERTRACE_TOKEN, which is saved)"
    ),
    option("--ca-file", metavar="FILE", help="trust this certificate for the server"),
    flag("--read-only", help="receive, and send nothing"),
    flag("--manual", help="sync only when `overtrace sync` is run"),
    flag("--worktree", help="also send the worktree's own history, which `watch` records"),
)
def add(cli: Invocation, arguments: Arguments) -> object:
    """Add a remote. From then on, traces, stories and memory sync with it in the background."""
    data = cli.call(
        api.add_remote,
        name=arguments.name,
        url=arguments.url,
        repository=arguments.repo,
        token_file=arguments.token_file,
        ca_file=arguments.ca_file,
        read_only=arguments.read_only,
        background=not arguments.manual,
        worktree=arguments.worktree,
    )
    cli.print(f"Added {data['name']}: {data['url']}")
    cli.say("It syncs in the background. " * data["background"], "`overtrace sync` syncs it now.")
    return data


@command("remote list")
def list_remotes(cli: Invocation, arguments: Arguments) -> object:
    """List the remotes, with how the last sync of each ended."""
    from overtrace.ops.share.sync_errors import describe_finding

    data = cli.call(api.list_remotes)
    for each in data["remotes"]:
        notes = [f"repository {each['repository']}"]
        notes += ["read-only"] * each["read_only"] + ["manual"] * (not each["background"])
        notes += ["with the worktree's history"] * each["worktree"]
        notes.append(f"synced {local_time(each['synced'])}" if each["synced"] else "never synced")
        cli.print(styled("cyan", each["name"]), f"  {each['url']}  ", styled("dim", ", ".join(notes)))
        if each["error"]:
            cli.print("  ", styled("red", each["error"]))
        for finding in each["held"]:
            cli.print("    ", describe_finding(finding))
    if not data["remotes"]:
        cli.say("There is no remote. Add one with `overtrace remote add NAME URL`.")
    return data


@command("remote remove", _NAME, flag("--force", help="do not first download what received traces lack"))
def remove(cli: Invocation, arguments: Arguments) -> object:
    """Stop syncing with a remote. What it holds stays there, and what was received stays here."""
    data = cli.call(api.remove_remote, name=arguments.name, force=arguments.force)
    cli.print(f"Removed {data['name']}.")
    return data


@command(
    "sync",
    option("remote", nargs="?", metavar="REMOTE", help="default: all of them"),
    option(
        "--allow",
        action="append",
        metavar="ID",
        help="send what was held back under this id: it is no secret",
    ),
    option(
        "--trace", action="append", default=[], metavar="NAME", help="send only this trace; can be repeated"
    ),
    flag("--scrub", help="remove credentials from messages, annotations and command lines"),
)
def sync(cli: Invocation, arguments: Arguments) -> object:
    """Send and receive traces, stories and memory now.

    A trace that holds something like a credential stays here, the rest syncs, and the exit status is 4.
    """
    try:
        data = cli.call(
            api.sync,
            remote=arguments.remote,
            allow=arguments.allow or [],
            scrub=arguments.scrub,
            trace=arguments.trace,
        )
    except OvertraceError as error:
        for each in cast("list[SyncedData]", error.details.get("remotes", [])):
            _print_synced(cli, each)
        raise
    for each in data["remotes"]:
        if not _print_synced(cli, each):
            cli.print(each["name"], " is up to date.")
    return data


def _print_synced(cli: Invocation, synced: SyncedData) -> bool:
    name = synced["name"]
    lines = []
    if sent := _listed(synced["sent"]):
        lines.append(f"Sent to {name}: {sent}" + f" ({size(synced['uploaded'])})" * bool(synced["uploaded"]))
    if received := _listed(synced["received"]):
        lines.append(f"Received from {name}: {received}")
    for fork in synced["forks"]:
        lines.append(
            f"{fork['trace']} was also extended elsewhere. That line is now {fork['other']}; "
            f"`overtrace merge {fork['other']} --into {fork['trace']}` joins them."
        )
    if synced["pruned"]:
        lines.append(f"Pruned: {some(synced['pruned'])}")
    if synced["redacted"]:
        lines.append(
            f"Redacted elsewhere, and still in checkpoints made here: {some(synced['redacted'])}. "
            "`overtrace redact -- PATH` removes them here too."
        )
    if synced["waiting"]:
        lines.append(f"In use here, so not updated yet: {some(synced['waiting'])}")
    for line in lines:
        cli.print(line)
    return bool(lines)


def _listed(carried: Carried) -> str:
    parts = [
        f"{name} ({count(new, 'checkpoint')})" if new else name for name, new in carried["traces"].items()
    ]
    if carried["records"]:
        parts.insert(0, count(carried["records"], "story or memory record"))
    return some(parts)

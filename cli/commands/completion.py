"""`completion`. The shell's script asks the program, so it never falls behind the commands."""

from __future__ import annotations

from collections.abc import Iterable

from overtrace import api
from overtrace.cli.agents.place import project_root
from overtrace.cli.catalog import COMMANDS
from overtrace.cli.command import DEFINED, Arguments, Command, Option, command, find_command, option
from overtrace.cli.invocation import Invocation
from overtrace.store.errors import OvertraceError
from overtrace.store.traces import WORKTREE
from overtrace.system.log import ignoring

# With nothing to offer, each falls back to file names. Git's completion calls the `git_overtrace` functions.
_SCRIPTS = {
    "bash": """\
_overtrace_offer() {
    local IFS=$'\\n'
    COMPREPLY=($(overtrace completion bash -- "$@" 2>/dev/null))
}
_overtrace() { _overtrace_offer "${COMP_WORDS[@]:1:COMP_CWORD}"; }
_git_overtrace() { _overtrace_offer "${words[@]:${__git_cmd_idx:-1}+1:cword-${__git_cmd_idx:-1}}"; }
complete -o default -F _overtrace overtrace
""",
    "zsh": """\
_overtrace() {
    local -a offers
    offers=(${(f)"$(overtrace completion zsh -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#offers )); then compadd -a offers; else _files; fi
}
_git-overtrace() { _overtrace; }
compdef _overtrace overtrace
""",
    "fish": """\
function __overtrace_offer
    set -l typing (commandline -ct)
    overtrace completion fish -- (commandline -opc)[2..] "$typing" 2>/dev/null
    or __fish_complete_path "$typing"
end
complete -c overtrace -f -a '(__overtrace_offer)'
complete -c git-overtrace -w overtrace
""",
}
_NAMES_A_TRACE = ("TRACE", "REV")


@command(
    "completion",
    option("shell", choices=tuple(_SCRIPTS), metavar="SHELL", help=", ".join(_SCRIPTS)),
    rest="WORD...",
)
def completion(cli: Invocation, arguments: Arguments) -> object:
    """Print a script that completes commands, options and trace names.

    bash, in ~/.bashrc:    eval "$(overtrace completion bash)"
    zsh, in ~/.zshrc:      eval "$(overtrace completion zsh)"
    fish, in config.fish:  overtrace completion fish | source

    The script itself passes the words typed so far, and gets what the last may become.
    """
    if not arguments.rest:
        cli.write(_SCRIPTS[arguments.shell].encode())
        return {"script": _SCRIPTS[arguments.shell]}
    *typed, start = arguments.rest
    offers = sorted({offer for offer in _offers(cli, typed, start) if offer.startswith(start)})
    for offer in offers:
        cli.print(offer)
    cli.exit_status = 0 if offers else 1
    return {"offers": offers}


def _offers(cli: Invocation, typed: list[str], start: str) -> Iterable[str]:
    if "--" in typed or typed[-1:] == ["-C"]:
        return ()
    words = cli.take_common_options(typed)
    if not words:
        return [*COMMANDS, *(("--help", "--json", "--version", "-C") if start.startswith("-") else ())]
    if words[0] not in COMMANDS:
        return ()
    if found := find_command(words):
        return _arguments(cli, *found, start)
    return [name.split()[len(words)] for name in DEFINED if name.split()[: len(words)] == words]


def _arguments(cli: Invocation, found: Command, words: list[str], start: str) -> Iterable[str]:
    flags = {name: each for each in found.options for name in each.names if name.startswith("-")}
    takes_value = {name for name, each in flags.items() if each.settings.get("action") != "store_true"}
    if words and words[-1] in takes_value:
        return _values(cli, flags[words[-1]])
    if start.startswith("-"):
        return [*flags, "--help", "--json"]
    pairs = zip(["", *words], words, strict=False)
    given = sum(not word.startswith("-") and before not in takes_value for before, word in pairs)
    places = [each for each in found.options if each.names[0] not in flags]
    if places and places[-1].settings.get("nargs") in ("*", "+"):
        given = min(given, len(places) - 1)
    return _values(cli, places[given]) if given < len(places) else ()


def _values(cli: Invocation, wanted: Option) -> Iterable[str]:
    if not str(wanted.settings.get("metavar")).startswith(_NAMES_A_TRACE):
        return list(wanted.settings.get("choices") or ())
    # Pressing Tab in a folder that is no project must not give it a store.
    if cli.socket or project_root(cli.folder):
        with ignoring(OvertraceError):
            return [WORKTREE, *cli.call(api.trace_names)]
    return ()

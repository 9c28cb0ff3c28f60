"""Where the program starts."""

import gc
import io
import os
import sys

from overtrace.system import log

# The resident process can take these, since they read nothing from the terminal, and start
# programs only through `system.caller`.
_HANDED_OVER = ("run", "accept", "branch", "fork")


def main() -> None:
    # Imports and scans make many objects and no garbage, so looking for some as often as usual is waste.
    gc.set_threshold(50_000)
    _open_standard_streams()
    # A hook that a watcher takes is over sooner than the rest of the command line could be imported.
    if sys.argv[1:2] == ["hook"]:
        from overtrace.cli.agents.quick_hook import hand_over

        log.to_stderr()
        hand_over(sys.argv[2:])
    if _command(sys.argv[1:]) in _HANDED_OVER:
        from overtrace.system import resident

        resident.hand_over("overtrace.cli.__main__")
    status = work()
    if status == 130:
        from overtrace.system.job_control import pass_on_interrupt

        pass_on_interrupt()
    gc.freeze()  # or leaving would walk every object once more
    sys.exit(status)


def work() -> int:
    """The whole command: here, or in a worker of the resident process."""
    from .main import run_to_the_end

    log.to_stderr()
    return run_to_the_end(sys.argv[1:])


def _command(words: list[str]) -> str:
    """The command's name, found without importing the parser."""
    while words[:1] in (["--json"], ["-C"]):
        words = words[1 + (words[0] == "-C") :]
    return words[0] if words else ""


def _open_standard_streams() -> None:
    """After `>&-`, the next file to be opened would take the stream's number, and get the output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="replace")  # such a locale lacks the marks of `log`, for one


if __name__ == "__main__":
    main()

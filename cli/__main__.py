"""Where the program starts."""

import gc
import io
import os
import sys

from overtrace.system import log


def main() -> None:
    # Imports and scans make many objects and no garbage, so looking for some as often as usual is waste.
    gc.set_threshold(50_000)
    _open_standard_streams()
    log.to_stderr()
    # A hook that a watcher takes is over sooner than the rest of the command line could be imported.
    if sys.argv[1:2] == ["hook"]:
        from overtrace.cli.agents.quick_hook import hand_over

        hand_over(sys.argv[2:])
    from .main import run_to_the_end

    status = run_to_the_end(sys.argv[1:])
    gc.freeze()  # or leaving would walk every object once more
    sys.exit(status)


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

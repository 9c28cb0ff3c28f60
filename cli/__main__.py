"""Where the program starts."""

import sys


def main() -> None:
    # A hook that a watcher takes is over sooner than the rest of the command line could be imported.
    if sys.argv[1:2] == ["hook"]:
        from .agents.quick_hook import hand_over

        hand_over(sys.argv[2:])
    from .main import main as command_line

    command_line()


if __name__ == "__main__":
    main()

"""Remove a command's throwaway fork if that command is killed. The command ends this process otherwise."""

import sys

if __name__ == "__main__":
    # The command holds the other end of stdin, so this returns when it dies. Nothing is imported until then.
    sys.stdin.read()

    from overtrace.ops.core.repo import Repo
    from overtrace.ops.run.throwaway import remove_abandoned

    remove_abandoned(Repo(sys.argv[1]), wait=5)

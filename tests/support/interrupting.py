"""Step in at each write that a command makes, to the disk or to its database.

As a program, `interrupting.py N ARGUMENTS...` is overtrace, killed with SIGKILL at its Nth write.
"""

import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from itertools import count
from unittest.mock import patch

from overtrace.store.sqlite.database import Database

_WRITES = ("chmod", "fsync", "ftruncate", "link", "mkdir", "rename", "rmdir", "symlink", "unlink", "write")


@contextmanager
def at_each_write(hook):
    """Call `hook(number, name, arguments)` before each, counting from 1. The name of a statement is "sql"."""
    numbers = count(1)

    def watched(name, function, applies=lambda *_: True):
        def call(*arguments, **options):
            if applies(*arguments):
                hook(next(numbers), name, arguments)
            return function(*arguments, **options)

        return call

    def commits(db, sql, *_):
        return sql == "COMMIT" or (not db.in_transaction and sql.startswith(("INSERT", "UPDATE", "DELETE")))

    with ExitStack() as stack:
        for name in _WRITES:
            stack.enter_context(patch.object(os, name, watched(name, getattr(os, name))))
        stack.enter_context(patch.object(Database, "run", watched("sql", Database.run, commits)))
        yield


if __name__ == "__main__":
    from overtrace.cli.main import run

    with at_each_write(
        lambda number, *_: number == int(sys.argv[1]) and os.kill(os.getpid(), signal.SIGKILL)
    ):
        sys.exit(run(sys.argv[2:]))

"""The user's command that runs when a run starts to wait, or ends."""

from __future__ import annotations

import json
import subprocess
import tempfile
import threading

from overtrace.ops.core.repo import Repo
from overtrace.store.runs import RUN, Run
from overtrace.system import log

from .runs import RUN_VARIABLE, describe

# What the command printed the last time.
LOG = "notify.log"


class Notifier:
    """Only the user's own settings name the command: a repository that one has cloned must not."""

    def __init__(self, repo: Repo) -> None:
        self._command = repo.user_settings.table("runs").get("notify", "")
        self._home = repo.home
        self._environ = {name: value for name, value in repo.environ.items() if name != RUN_VARIABLE}

    def send(self, run: Run) -> None:
        """It is not waited for. The run's words reach it as variables, never as part of the shell line."""
        if not self._command or run.kind != RUN:
            return
        info = describe(self._home, run)
        variables = {
            "OVERTRACE_STATE": run.state,
            "OVERTRACE_TRACE": run.name,
            "OVERTRACE_REPOSITORY": info["repository"],
            "OVERTRACE_COMMAND": run.command,
            "OVERTRACE_EXIT_STATUS": "" if run.exit_status is None else str(run.exit_status),
            "OVERTRACE_DETACHED": "1" if run.detached else "",
        }
        try:
            with tempfile.TemporaryFile(dir=self._home) as given, open(self._home / LOG, "wb") as said:
                given.write(json.dumps(info).encode() + b"\n")
                given.seek(0)
                process = subprocess.Popen(
                    ["/bin/sh", "-c", self._command],
                    cwd=run.repository,
                    env=self._environ | variables,
                    stdin=given,
                    stdout=said,
                    stderr=said,
                    start_new_session=True,
                )
        except OSError as error:
            log.failure("the notification command did not start", error)
        else:
            threading.Thread(target=process.wait, daemon=True).start()

"""Record a run from its start to its end, and monitor it meanwhile in a thread."""

from __future__ import annotations

import os
import shlex
import signal
import threading
import time
from collections.abc import Sequence
from copy import copy
from typing import TYPE_CHECKING, Self

from overtrace.ops.core.repo import Repo
from overtrace.ops.core.scrubbing import scrubber_for
from overtrace.store.errors import OvertraceError
from overtrace.store.runs import ENDED, RUN, WAITING, Run, Runs
from overtrace.store.traces import Trace
from overtrace.system import caller, log

from . import processes
from .notify import Notifier
from .runs import RUN_VARIABLE, output_file
from .terminal import Activity, Terminal
from .waiting import WaitDetector

if TYPE_CHECKING:
    from .output import OutputSaver

_TICK = 0.25
_LONGEST_COMMAND = 500
_KEPT_RUNS = 50
# `claude -p` ends its turn a moment before it exits, and that is no wait to tell the user of.
_NOTIFY_AFTER = 1.0


class Recording:
    """Start the command with `repo`, whose environment names the run. Leaving the block records the end.

    A detached run has an `output`. With `parent`, it ends when the process of that identity does.
    """

    def __init__(
        self,
        repo: Repo,
        command: Sequence[str],
        kind: str = RUN,
        *,
        id: str | None = None,
        output: OutputSaver | None = None,
        batch: str | None = None,
        parent: str | None = None,
    ) -> None:
        self.id = id or os.urandom(4).hex()
        self._notifier = Notifier(repo)
        self.repo = copy(repo)
        self.repo.environ = {**repo.environ, RUN_VARIABLE: self.id}
        self.command = command
        # Now, while a spare is checking itself or daemons are starting.
        self._scrubber = scrubber_for(repo)
        self.exit_status: int | None = None
        self._was_stopped = self._had_output = False
        self._kind, self._output, self._batch, self._parent = kind, output, batch, parent
        # "pass" or "fail", and the trace's files after those tests.
        self.tests: str | None = None
        self.tested_tree: bytes | None = None
        self._run: Run | None = None
        self._supervisor: str | None = None
        # `nohup` asks to outlive the terminal.
        self._ends_with_terminal = (
            caller.has_terminal() and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN
        )
        self._done = threading.Event()
        self._ending = threading.Lock()
        self._monitor = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._run is None:
            return
        self._done.set()
        self._monitor.join()
        if error:
            interrupted = isinstance(error, KeyboardInterrupt)
            self.exit_status = (
                error.exit_status if isinstance(error, OvertraceError) else 130 if interrupted else 1
            )
        try:
            if self._output:
                self._output.finish(self._run)
        finally:
            with Runs(self.repo.home) as runs:
                runs.update(
                    self.id,
                    state=ENDED,
                    ended=time.time_ns(),
                    exit_status=self.exit_status,
                    tests=self.tests,
                    tree=self.tests and self.tested_tree,
                )
            self._notifier.send(
                self._run._replace(state=ENDED, ended=time.time_ns(), exit_status=self.exit_status)
            )

    def begin(self, trace: Trace) -> None:
        repo = self.repo
        scrubber = self._scrubber if trace.worktree == repo.worktree.key else scrubber_for(repo, trace)
        scrubber.learn_trace(repo.store, trace.n)
        # Before quoting, which would hide where a value ends, and again after, for `--token VALUE`.
        words = (scrubber.shorten(os.fspath(word), _LONGEST_COMMAND) for word in self.command[:100])
        run = Run(
            *(self.id, repo.store.folder.name, trace.n, trace.name, bytes(repo.worktree_of(trace).root)),
            kind=self._kind,
            command=scrubber.shorten(shlex.join(words), _LONGEST_COMMAND),
            detached=self._output is not None,
            owner=processes.identity(caller.pid()),
            started=time.time_ns(),
            batch=self._batch,
        )
        with Runs(repo.home) as runs, runs.db.transaction():
            ended = [old for old in runs.of_trace(run.store, run.trace) if old.ended]
            # Only the newest detached run's output can be read. An attempt's row ties it to its rivals.
            newest = run if run.detached else next((old for old in reversed(ended) if old.detached), None)
            for old in ended:
                if old.detached and old is not newest:
                    output_file(repo.home, old).unlink(missing_ok=True)
            runs.remove([old.id for old in ended[:-_KEPT_RUNS] if not old.batch and old is not newest])
            runs.add(run)
        self._run = run
        self._monitor.start()

    def on_spawn(self, supervisor: int) -> None:
        self._supervisor = processes.identity(supervisor)

    def screen(self) -> bytes:
        """The last lines on a detached run's terminal. The user's own terminal cannot be read."""
        return self._output.screen() if self._output else b""

    def before_unmount(self) -> None:
        with self._ending:  # what the command left behind would keep the mount busy
            pass

    @property
    def is_cut_short(self) -> bool:
        """`stop` or a hangup has ended it, so its status says nothing about the code."""
        return self._was_stopped or self._has_hung_up()

    def _has_hung_up(self) -> bool:
        is_orphan = self._parent is not None and not processes.pid_of(self._parent)
        return is_orphan or (self._ends_with_terminal and not caller.has_terminal())

    def _watch(self) -> None:
        terminal, detector = Terminal.find(), WaitDetector(time.monotonic())
        waiting_since: float | None = None
        with Runs(self.repo.home) as runs:
            while not self._done.wait(_TICK):
                try:
                    run = self._tick(runs, terminal, detector)
                except (OvertraceError, OSError) as error:  # a full disk must not end the command
                    log.failure("a run's state was not updated", error)
                    continue
                if not run or run.state != WAITING:
                    waiting_since = None
                elif waiting_since is None:
                    waiting_since = time.monotonic()
                elif time.monotonic() - waiting_since >= _NOTIFY_AFTER:
                    waiting_since = float("inf")
                    self._notifier.send(run)

    def _tick(self, runs: Runs, terminal: Terminal | None, detector: WaitDetector) -> Run | None:
        if self._has_hung_up():
            self._end(processes.HANGING_UP)
            return None
        run = runs.find(self.id)
        if run is None or run.stopped:
            self._end(processes.STOPPING)
            return None
        activity = terminal.activity() if terminal else Activity(False, False)

        def is_read() -> bool:
            supervisor = processes.pid_of(self._supervisor)
            return bool(terminal and supervisor and terminal.is_being_read(supervisor))

        # Agents blink while they ask. Steady output is no blinking, which spares most looks at the screen.
        may_blink = activity.output and not self._had_output
        is_blink = may_blink and self._output is not None and not self._output.has_new_screen()
        self._had_output = activity.output
        has_output = activity.output and not is_blink
        state, event = detector.decide(
            time.monotonic(), run.state, run.event, activity.input, has_output, is_read
        )
        if (state, event) != (run.state, run.event):
            runs.replace_state(run, state, event)
        if self._output:
            self._output.tick(run, activity.output)
        return run._replace(state=state)

    def _end(self, steps: tuple[tuple[float, signal.Signals], ...]) -> None:
        self._was_stopped = True
        if self._supervisor:
            with self._ending:
                processes.terminate(self._supervisor, steps)

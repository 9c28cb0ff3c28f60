"""What a detached run printed.

It is the text that tmux has drawn, so it holds no escape codes and cannot outgrow tmux's history. Only the
run's own process writes it, since only that knows the secrets in the run's environment.
"""

from __future__ import annotations

import os
import termios
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from overtrace.ops.core.repo import Repo
from overtrace.store.errors import NotFound
from overtrace.store.runs import Run, Runs
from overtrace.store.store import Store
from overtrace.store.traces import Trace
from overtrace.store.wording import escape
from overtrace.system.durable import replace_file
from overtrace.system.log import ignoring

from . import processes
from .runs import RunInfo, describe, live_runs, meant_trace, output_file
from .tmux import Server

LONGEST_OUTPUT = 1 << 20
OMITTED = "[earlier output was dropped]\n"
# Dropped from where the text was cut, since the rest of a secret or a key block is not recognised.
_MARGIN = 8 << 10
_SAVE_SECONDS = 2.0
# Saving takes at most this share of a processor.
_SAVE_SHARE = 0.02
_TIMEOUT = 10.0
_PUSH_TITLE, _POP_TITLE = "\x1b[22;0t", "\x1b[23;0t"
_SCREEN_HISTORY = 500


class OutputData(TypedDict):
    text: str
    run: RunInfo


def output(repo: Repo, trace: str | None = None) -> OutputData:
    """What the trace's newest detached run has printed, as plain text without secrets."""
    return read_output(repo, newest_detached(repo, meant_trace(repo, trace)))


def newest_detached(repo: Repo, trace: Trace, prefer_live: bool = False) -> Run:
    with Runs(repo.home) as runs:
        live_runs(runs)
        found = [run for run in runs.of_trace(repo.store.folder.name, trace.n) if run.detached]
    if not found:
        raise NotFound(
            f"{trace.name} has had no detached run; any other prints to the terminal that started it",
            f"start one: overtrace run {trace.name} --detach -- CMD",
        )
    return max(found, key=lambda run: (prefer_live and not run.ended, run.started))


def read_output(repo: Repo, run: Run) -> OutputData:
    file = output_file(repo.home, run)
    if not run.ended:
        file.parent.mkdir(mode=0o700, exist_ok=True)
        _request(file).touch()
        deadline = time.monotonic() + _TIMEOUT
        while _request(file).exists() and processes.pid_of(run.owner) and time.monotonic() < deadline:
            time.sleep(0.02)
    text = ""
    with suppress(FileNotFoundError):  # it was killed before it had printed anything
        text = file.read_text("utf-8")
    return {"text": text, "run": describe(repo.home, run)}


class OutputSaver:
    """Saves the output from inside the run: now and then, when a reader asks, and at the end."""

    def __init__(self, repo: Repo, server: Server) -> None:
        from overtrace.ops.core.scrubbing import scrubber_for

        self._repo = repo
        self._server = server
        self._scrubber = scrubber_for(repo)
        self._lock = threading.Lock()
        self._is_stale = False
        self._due = 0.0
        self._shown: deque[str | None] = deque(maxlen=2)

    def tick(self, run: Run, has_output: bool) -> None:
        self._is_stale |= has_output
        began = time.monotonic()
        if (self._is_stale and began >= self._due) or _request(output_file(self._repo.home, run)).exists():
            self._is_stale = False
            self._save(run)
            now = time.monotonic()
            self._due = now + max(_SAVE_SECONDS, (now - began) / _SAVE_SHARE)

    def has_new_screen(self) -> bool:
        """False if the screen is as it was at one of the last two calls: a title or a mark only blinks."""
        shown = self._server.ask("display", "-p", "#{history_size}", ";", "capture-pane", "-p")
        is_new = shown not in self._shown
        self._shown.append(shown)
        return is_new

    def screen(self) -> bytes:
        self._flush()
        return (self._server.ask("capture-pane", "-p", "-J", "-S", f"-{_SCREEN_HISTORY}") or "").encode()

    def finish(self, run: Run) -> None:
        self._flush()
        self._save(run)

    def _flush(self) -> None:
        """A new title that shows proves that tmux has read all that was written before it."""
        deadline, title = time.monotonic() + _TIMEOUT, os.urandom(4).hex()
        with ignoring(OSError, termios.error):  # tmux was killed, so the last copy stays
            termios.tcflow(1, termios.TCOON)
            # The first bytes end any escape sequence that the command left unfinished.
            os.write(1, f"\x18\x1b\\{_PUSH_TITLE}\x1b]2;{title}\x1b\\".encode())
            while self._server.ask("display", "-p", "#{pane_title}") not in (None, f"{title}\n"):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.01)
            os.write(1, _POP_TITLE.encode())

    def _save(self, run: Run) -> None:
        with self._lock, Store(self._repo.store.folder) as store:  # a connection for this thread
            self._scrubber.learn_trace(store, run.trace)
        file = output_file(self._repo.home, run)
        captured = self._capture()
        if captured is not None:
            text, is_cut = captured
            is_cut |= len(text) > LONGEST_OUTPUT
            with self._lock:
                text = self._scrubber.clean(text[-LONGEST_OUTPUT:])
            text = "\n".join(escape(line.rstrip()) for line in text.split("\n")).rstrip("\n")
            if is_cut:
                text = text[min(_MARGIN, len(text) // 2) :]
                text = OMITTED + (text.partition("\n")[2] if "\n" in text[:_MARGIN] else text)
            file.parent.mkdir(mode=0o700, exist_ok=True)
            replace_file(file, f"{text}\n".encode() if text else b"")
        _request(file).unlink(missing_ok=True)

    def _capture(self) -> tuple[str, bool] | None:
        """Wrapped lines are joined. A full-screen program's screen follows what was printed before it."""
        facts = "#{history_size} #{history_limit} #{alternate_on}"
        answer = self._server.ask("display", "-p", facts, ";", "capture-pane", "-p", "-J", "-S", "-")
        if answer is None:
            return None
        first, _, text = answer.partition("\n")
        size, limit, is_alternate = map(int, first.split())
        if is_alternate:
            history = self._server.ask("capture-pane", "-p", "-J", "-S", "-", "-E", "-1") if size else ""
            covered = self._server.ask("capture-pane", "-p", "-J", "-a", "-q") or ""
            history = history or ""
            text = history + covered.rstrip() + "\n" + text.removeprefix(history)
        # A full history drops its oldest tenth at once.
        return text, size >= limit * 0.9


def _request(file: Path) -> Path:
    """Exists while a reader waits for the file to be brought up to date."""
    return file.with_suffix(".wanted")

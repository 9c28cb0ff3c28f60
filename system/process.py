"""Start, lock, log and stop overtrace's own background processes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self

from overtrace.store.errors import OvertraceError, error_from_json
from overtrace.store.sqlite.database import Busy, lock

from . import log, proc, resident

if TYPE_CHECKING:
    from subprocess import Popen

_READY = b"ready\n"
_FAILED = b"failed "


def command_for(module: str, arguments: Sequence[str | Path]) -> list[str | Path]:
    # -P keeps the repository's own modules from taking the place of ours.
    return [sys.executable, "-P", "-m", module, *arguments]


class Started:
    """A background process, and the pipes to it unless its output goes to a file. Leaving closes them."""

    def __init__(self) -> None:
        self.stdin: IO[bytes] | None = None
        self.stdout: IO[bytes] | None = None
        # None for a fork of the resident process.
        self.child: Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for pipe in filter(None, (self.stdin, self.stdout)):
            with suppress(BrokenPipeError):
                pipe.close()

    def kill(self) -> None:
        if self.child:
            self.child.kill()


# By module, with the environment that each was given.
_ahead: dict[str, tuple[Started, dict[str, str]]] = {}


def start_ahead(module: str, environ: Mapping[str, str]) -> None:
    """Let a daemon that takes no arguments import its code now. It ends with us if `start` never wants it."""
    if not resident.parent:
        _ahead[module] = start(module, [], environ), dict(environ)


def start(
    module: str,
    arguments: Sequence[str | Path],
    environ: Mapping[str, str],
    output: Path | None = None,
    is_urgent: bool = True,
) -> Started:
    """Run a module out of the terminal's reach.

    With no `output` file it gets pipes: pass the result to `wait_until_ready`, or close it with `with`.
    """
    import subprocess
    import threading

    ahead = _ahead.pop(module, None)
    if ahead and ahead[1].items() <= environ.items():
        return ahead[0]
    log.debug("starting %s %s", module, arguments)
    started = Started()
    with ExitStack() as stack:
        if output:
            stdin = stack.enter_context(open(os.devnull, "rb")).fileno()
            stdout = stack.enter_context(open(output, "ab")).fileno()
        else:
            (stdin, orders), (answers, stdout) = os.pipe(), os.pipe()
            started.stdin, started.stdout = open(orders, "wb"), open(answers, "rb")  # noqa: SIM115
            stack.callback(os.close, stdin)
            stack.callback(os.close, stdout)
        if resident.fork(module, list(map(str, arguments)), environ, [stdin, stdout, stdout], is_urgent):
            return started
        started.child = child = subprocess.Popen(
            command_for(module, arguments),
            cwd="/",
            env=environ,
            stdin=stdin,
            stdout=stdout,
            stderr=stdout,
            start_new_session=True,
        )
    if not is_urgent and hasattr(os, "setpriority"):  # from here, so that even its imports yield to a mount
        os.setpriority(os.PRIO_PROCESS, child.pid, 19)
    threading.Thread(target=child.wait, daemon=True).start()  # or it would stay a zombie while we live
    return started


def wait_until_ready(process: Started, name: str, order: bytes = b"") -> None:
    """Send `order` to its stdin, and return once it calls `ready`. An error that stops it is raised here."""
    import json

    assert process.stdin and process.stdout
    with process:
        with suppress(BrokenPipeError), process.stdin:  # its last words say why it has ended
            process.stdin.write(order)
        last = b"".join(process.stdout.readlines()[-1:])
    if last.startswith(_FAILED):
        raise error_from_json(json.loads(last.removeprefix(_FAILED)))
    if last != _READY:
        cause = last.decode(errors="replace").strip() or "it ended at once"
        raise OvertraceError(f"{name} did not start: {cause}", "see `overtrace doctor`")


def ready() -> None:
    """Let the starter go on."""
    _tell_starter(_READY)


def run_as_daemon(main: Callable[[], None]) -> None:
    """The entry point of a background process. The fork takes it out of its starter's process tree."""
    if hasattr(os, "fork") and os.fork():
        os._exit(0)
    run_reporting(main)


def run_reporting(main: Callable[[], None]) -> None:
    """An error that ends it goes to its starter."""
    try:
        main()
    except OvertraceError as error:
        import json

        _tell_starter(_FAILED + json.dumps(error.to_json(), default=str).encode() + b"\n")
        sys.exit(error.exit_status)


def start_time(pid: int) -> str:
    """What tells a process from a later one with the same id. Empty if it has gone, or without /proc."""
    fields = proc.stat_fields(pid)
    return fields[19].decode() if fields else ""


class Running(NamedTuple):
    pid: int
    # Whatever it passed to `Service.claim`.
    mode: Any


class Service(NamedTuple):
    """A process of which at most one runs. Its files are `folder/name.*`, and its lock ends with it."""

    folder: Path
    name: str

    @property
    def log_file(self) -> Path:
        return self._file("log")

    def running(self) -> Running | None:
        with self._registration():
            return self._running()

    def ensure(
        self, module: str, arguments: Sequence[str | Path], environ: Mapping[str, str], is_urgent: bool = True
    ) -> None:
        """Start it unless it runs, and do not wait. Of twins, one fails to `claim`."""
        if not self.running():
            start(module, arguments, environ, self.log_file, is_urgent)

    @contextmanager
    def claim(self, mode: object = None) -> Iterator[None]:
        """Be that process. Raises `Busy`, with the other's `pid`, if there is one."""
        import json

        with ExitStack() as held:
            with self._registration():
                if found := self._running():
                    raise Busy(f"process {found.pid} is the {self.name} process", "end it", pid=found.pid)
                held.enter_context(lock(self._file("alive.lock")))
                self._file("json").write_text(json.dumps(Running(os.getpid(), mode)))
            yield

    def stop(self) -> Running | None:
        """Send it SIGTERM, and wait until it has given up its claim."""
        import signal

        with self._registration():
            if found := self._running():
                with suppress(ProcessLookupError):
                    os.kill(found.pid, signal.SIGTERM)
                with lock(self._file("alive.lock")):
                    pass
        return found

    def _registration(self) -> AbstractContextManager[None]:
        """Keeps the process id on file in step with the lock's holder, so that no stranger is signalled."""
        return lock(self._file("turn.lock"))

    def _running(self) -> Running | None:
        try:
            with lock(self._file("alive.lock"), wait=0):
                return None
        except Busy:
            import json

            return Running(*json.loads(self._file("json").read_bytes()))

    def _file(self, ending: str) -> Path:
        return self.folder / f"{self.name}.{ending}"


def _tell_starter(line: bytes) -> None:
    with suppress(BrokenPipeError):  # it did not wait
        os.write(sys.stdout.fileno(), line)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

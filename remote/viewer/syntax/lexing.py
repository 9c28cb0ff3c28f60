"""Ask the lexer's process for styles, and end it when it takes too long."""

from __future__ import annotations

import atexit
import json
import subprocess
import sys
import threading
from functools import lru_cache

from overtrace.system.log import ignoring

PLAIN = "x"
MAX_SIZE = 256 << 10
_SECONDS = 5


class _Lexer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._stop)

    def ask(self, file_name: str, text: str) -> str:
        """Empty if the process failed or was ended."""
        with self._lock:
            process = self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.lexer_process"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
            assert process.stdin and process.stdout
            watchdog = threading.Timer(_SECONDS, process.kill)
            watchdog.start()
            answer = ""
            with ignoring(OSError):
                print(json.dumps([file_name, text]), file=process.stdin, flush=True)
                answer = process.stdout.readline()
            watchdog.cancel()
            if not answer.endswith("\n"):
                self._stop()
            return answer[:-1]

    def _stop(self) -> None:
        if self._process:
            with ignoring(OSError), self._process:
                self._process.kill()
            self._process = None


_LEXER = _Lexer()


# A live page is drawn again at every checkpoint, mostly with the same code.
@lru_cache(maxsize=128)
def styles(file_name: str, text: str) -> str:
    """A letter for each character. All are `PLAIN` if the language is unknown or its lexer fails."""
    found = _LEXER.ask(file_name, text)
    return found if len(found) == len(text) else PLAIN * len(text)

"""What a command works with: the repository, and the user's terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar, cast

from overtrace import api
from overtrace.store.errors import Refused, Usage

from .progress import progress_bar
from .terminal import has_colour, line, styled

if TYPE_CHECKING:
    from overtrace.ops.core.repo import Repo

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Invocation:
    def __init__(self, folder: str, wants_json: bool) -> None:
        self.folder = folder
        self.wants_json = wants_json
        self.command = ""
        self.exit_status = 0
        self.colour = has_colour(sys.stdout)
        # Set inside a sandbox, which has no store: the way to the `run` process outside.
        self.socket = os.environ.get("OVERTRACE_SOCKET")

    @cached_property
    def repo(self) -> Repo:
        """For the few commands that cannot go through `call`."""
        self.refuse_in_sandbox()
        repo = api.Repo(self.folder)
        repo.progress = progress_bar
        return repo

    @property
    def has_opened_repo(self) -> bool:
        return "repo" in vars(self)

    def take_common_options(self, given: Sequence[str]) -> list[str]:
        """Apply each `-C DIR`, and return the words without those and `--json`."""
        words = [word for word in given if word != "--json"]
        while "-C" in words:
            at = words.index("-C")
            if at + 1 == len(words):
                raise Usage("-C needs a folder", "for example: overtrace -C ~/project list")
            self.folder = os.path.join(self.folder, words[at + 1])
            del words[at : at + 2]
        return words

    def refuse_in_sandbox(self) -> None:
        if self.socket:
            raise Refused("a sandbox may not use this command", "run it outside the sandbox")

    def call(
        self, operation: Callable[Concatenate[Repo, _P], _R], /, *values: _P.args, **arguments: _P.kwargs
    ) -> _R:
        """Run a function of `overtrace.api`: here, or from inside a sandbox in the `run` process outside."""
        if not self.socket:
            return operation(self.repo, *values, **arguments)
        from .forward import forward

        named = dict(zip(operation.__code__.co_varnames[1:], values, strict=False)) | arguments
        return cast(_R, forward(self.socket, self.folder, operation.__module__, operation.__name__, named))

    def print(self, *parts: object) -> None:
        """One line of the result, for people. The parts are escaped, and joined without spaces."""
        if not self.wants_json:
            sys.stdout.write(line(parts, self.colour) + "\n")

    def unseen(self, subject: str, items: list[str]) -> list[str]:
        """The items not yet shown in this repository. They now count as shown, so print them."""
        if self.wants_json or not items:
            return []
        from overtrace.ops.core.shown_notices import unseen

        return unseen(self.repo, subject, items)

    def write(self, data: bytes) -> None:
        """Exact bytes, such as a file or a patch."""
        if not self.wants_json:
            sys.stdout.flush()
            sys.stdout.buffer.write(data)

    def warn(self, text: str) -> None:
        """On stderr, even with `--json`."""
        sys.stdout.flush()
        print(line((styled("yellow", "warning: "), text), has_colour(sys.stderr)), file=sys.stderr)

    def note(self, *parts: object) -> None:
        self.say(styled("yellow", "note: "), *parts)

    def say(self, *parts: object) -> None:
        """One line of progress or advice, on stderr."""
        if not self.wants_json:
            sys.stdout.flush()
            print(line(parts, has_colour(sys.stderr)), file=sys.stderr)

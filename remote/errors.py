"""What can go wrong between two machines."""

from __future__ import annotations

from overtrace.store.errors import OvertraceError, Refused


class Unreachable(OvertraceError):
    """The remote did not answer. Trying again later is safe."""

    code = "unreachable"


class Invalid(OvertraceError):
    """What arrived is damaged, malformed or past a limit. None of it was used."""

    code = "invalid"

    def __init__(self, message: str, hint: str = "", **details: object) -> None:
        super().__init__(message, hint or "nothing of it was stored; check who can write to the remote")


class Stale(OvertraceError):
    """The remote has changed since it was read. Read it again, and retry."""

    code = "stale"

    def __init__(self, message: str = "the remote keeps changing", hint: str = "sync again") -> None:
        super().__init__(message, hint)


class ReadOnly(Refused):
    """These credentials may not write."""

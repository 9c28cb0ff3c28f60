"""Every error that a user can meet. Each names its cause, and its hint names the next step."""

from __future__ import annotations


class OvertraceError(Exception):
    """An operation failed. `details` become extra fields of the JSON error, such as `paths`."""

    code = "failed"
    exit_status = 1

    def __init__(self, message: str, hint: str = "", **details: object) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.details = details

    @property
    def listed(self) -> list[object]:
        """What to list under the message. `lines` say more about each path than `paths` do."""
        found = self.details.get("lines") or self.details.get("paths")
        return found if isinstance(found, list) else []

    def to_json(self) -> dict[str, object]:
        return {"code": self.code, "message": self.message, "hint": self.hint, **self.details}


class Damaged(OvertraceError):
    """Stored bytes are missing or do not match their hash."""

    code = "damaged"


class DiskFull(OvertraceError):
    code = "disk_full"


class Usage(OvertraceError):
    code = "usage"
    exit_status = 2


class Conflict(OvertraceError):
    """Two sides changed the same thing, and nothing was written."""

    code = "conflict"
    exit_status = 3


class Refused(OvertraceError):
    """Going on would lose data, or policy forbids it."""

    code = "refused"
    exit_status = 4


class NotFound(OvertraceError):
    code = "not_found"
    exit_status = 5


class Moved(OvertraceError):
    """A trace changed while a new state for it was being worked out. Nothing was written."""

    code = "moved"


def error_from_json(fields: dict[str, object]) -> OvertraceError:
    """Rebuild an error that crossed a socket."""
    details = dict(fields)
    code, message, hint = details.pop("code"), details.pop("message"), details.pop("hint")
    kinds = {kind.code: kind for kind in OvertraceError.__subclasses__() if "code" in vars(kind)}
    return kinds.get(str(code), OvertraceError)(str(message), str(hint), **details)

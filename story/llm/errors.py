"""Why a model wrote no story."""

from __future__ import annotations


class ModelFailed(Exception):
    """`detail` is in the provider's own words, so it is scrubbed before a story repeats it."""

    def __init__(self, cause: str, detail: str = "", pause: float | None = None) -> None:
        super().__init__(cause)
        self.detail = detail
        # Set if it is worth trying again, after this many seconds.
        self.pause = pause

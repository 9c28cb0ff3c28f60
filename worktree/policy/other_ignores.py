"""Ask what a worktree would ignore if it had other `.gitignore` files."""

from __future__ import annotations

from collections.abc import Callable

from overtrace.store.content.trees import parents

from .gitignore import Ignores
from .rules import Rules


class OtherIgnores:
    def __init__(self, rules: Rules, ignore_file: Callable[[bytes], bytes]) -> None:
        """`ignore_file` gives the content for each folder."""
        self.rules = rules
        self.ignore_file = ignore_file
        # None for a folder that is itself ignored.
        self._inside: dict[bytes, Ignores | None] = {}

    def ignores(self, path: bytes, is_folder: bool) -> bool:
        found = self.inside(path.rpartition(b"/")[0])
        return found is None or found.match(path, is_folder)

    def inside(self, folder: bytes) -> Ignores | None:
        if folder not in self._inside:
            for each in (*reversed(list(parents(folder))), folder):
                if each not in self._inside:
                    self._inside[each] = self._enter(each)
        return self._inside[folder]

    def _enter(self, folder: bytes) -> Ignores | None:
        scope = self.rules.scope(folder)
        above = scope.repository.ignores if scope.is_repository else self._inside[folder.rpartition(b"/")[0]]
        if above is None or (not scope.is_repository and above.match(folder, True)):
            return None
        return above.with_file(folder, self.ignore_file(folder))

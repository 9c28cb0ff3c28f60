"""Everything that writing a story draws on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from overtrace.store.sqlite.database import BUSY_SECONDS
from overtrace.store.store import Store
from overtrace.story.db.database import StoryDatabase
from overtrace.story.evidence.commits import History
from overtrace.story.transcripts.files import TranscriptFolders
from overtrace.worktree.git.main_branch import main_branches
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.secrets.scrubber import Scrubber

# The name under which traces are held until their story is safe.
HOLDER = "story"


class StoryContext:
    """Make a new one for each job: it remembers what it has read of git and of the private files."""

    def __init__(
        self,
        store: Store,
        worktree: Worktree,
        database: StoryDatabase,
        environ: Mapping[str, str],
        mounts: Sequence[Path],
        new_scrubber: Callable[[], Scrubber],
    ) -> None:
        self.store = store
        self.worktree = worktree
        self.database = database
        self.environ = environ
        self.history = History(worktree)
        self.transcripts = TranscriptFolders(environ)
        # Where an agent may have seen the repository.
        self.places = [worktree.root, *mounts]
        self._new_scrubber = new_scrubber
        # The ids of the stories that were written here, which a model may rewrite afterwards.
        self.written: list[str] = []
        self._holds_lock = False

    @cached_property
    def scrubber(self) -> Scrubber:
        return self._new_scrubber()

    @cached_property
    def main_branches(self) -> list[str]:
        return list(main_branches(self.worktree)) or ["HEAD"]

    @property
    def checkouts(self) -> str:
        """How the origin of work outside any trace starts. Branch names mean nothing on other machines."""
        return f"checkout:{self.store.folder.name}:"

    def is_on_main(self, commit: str) -> bool:
        return any(self.history.is_ancestor(commit, branch) for branch in self.main_branches)

    @contextmanager
    def lock(self, wait: float = BUSY_SECONDS) -> Iterator[None]:
        """The sidecar and commands share one lock, so that no work gets two stories."""
        if self._holds_lock:
            yield
            return
        with self.store.lock("stories", wait=wait):
            self._holds_lock = True
            try:
                yield
            finally:
                self._holds_lock = False

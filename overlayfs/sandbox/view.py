"""The sandbox's filesystem, as a set of places. A deeper place covers a shallower one."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import Path

from overtrace.system.log import ignoring


class Kind(Enum):
    READ = "the user's files, read-only"
    FROZEN = "a folder of the user's, read-only, with only the entries that it had at the start"
    WRITE = "the user's files"
    CACHE = "the user's files, with writes kept in the trace"
    TOOLCHAIN = "the same, or read-only where the machine cannot do that"
    PRIVATE = "a folder that lasts as long as the trace"
    EMPTY = "a folder that lasts as long as the run"
    MASK = "nothing, read-only"
    TRACE = "a part of the trace"
    TRACE_READ = "a part of the trace, read-only"


ROOT = Path("/")
# Each entry of a frozen folder is a mount, which slows the start.
_MOST_FROZEN = 200
_USERS = (Kind.READ, Kind.FROZEN, Kind.WRITE, Kind.CACHE, Kind.TOOLCHAIN)


@dataclass(frozen=True)
class Place:
    path: Path
    kind: Kind
    # For a mask, the thing that it covers.
    source: Path


def resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_within(path: Path, folder: Path) -> bool:
    """A plan asks thousands of times, and `Path.is_relative_to` takes twenty times as long."""
    return path.parts[: len(folder.parts)] == folder.parts


class View:
    def __init__(self, forbidden: Iterable[Path]) -> None:
        """No place that holds the user's files may show anything in `forbidden`."""
        self._places: dict[tuple[str, ...], Place] = {}
        self._resolved = cache(lambda parts: resolved(Path(*parts)).parts)
        self.forbidden = [resolved(path) for path in forbidden]
        # Files and folders to mask once everything that shows is known.
        self.secrets: set[Path] = set()

    def places(self) -> list[Place]:
        return sorted(self._places.values(), key=lambda place: place.path.parts)

    def add(self, path: Path, kind: Kind, source: Path) -> None:
        self._places[path.parts] = Place(path, kind, source)

    def cover(self, path: Path, source: Path) -> None:
        """Put a part of the trace over everything at and below a path."""
        self._places = {at: place for at, place in self._places.items() if not _is_within(place.path, path)}
        self.add(path, Kind.TRACE, source)

    def holder(self, path: Path) -> Place | None:
        """The place that a path falls in."""
        return self._holder(path.parts)

    def shows(self, path: Path) -> bool:
        return self._shows(path.parts)

    def find(self, path: Path) -> Path:
        """Where a program inside ends up when it opens a path. It follows the symlinks that it can see."""
        found: tuple[str, ...] = ("/",)
        for part in filter(None, os.path.normpath(path).split("/")):
            is_visible = len(found) == 1 or self._shows(found)
            found = self._resolved((*found, part)) if is_visible else (*found, part)
        return path if found == path.parts else Path(*found)

    def reaches(self, path: Path) -> bool:
        """Whether a program inside that opens a path ends up among the user's files."""
        return self.shows(self.find(path))

    def is_forbidden(self, path: Path) -> bool:
        return any(_is_within(path, other) for other in self.forbidden)

    def show(self, path: Path, kind: Kind = Kind.READ) -> None:
        """Make a path readable if it exists, unless that would open up a whole hidden place."""
        if not os.path.exists(path):
            return
        source = resolved(path)
        hiding = (place.path for place in self._places.values() if place.kind in (Kind.PRIVATE, Kind.EMPTY))
        if self.is_forbidden(source) or (
            not self.shows(source) and any(_is_within(at, source) for at in hiding)
        ):
            return
        for at in (self.find(path), source):
            holder = self.holder(at)
            if not self.shows(at) or (kind is not Kind.READ and holder and holder.kind is Kind.READ):
                self.add(at, kind, source)
                # Two overlays of one folder would not see each other's writes.
                kind = Kind.READ

    def mask(self, source: Path) -> None:
        """Hide one of the user's files or folders wherever it shows."""
        for at in self.showings(source):
            if os.path.exists(source):
                self.add(at, Kind.MASK, source)

    def freeze(self, folder: Path) -> None:
        """Keep whatever is later made in a read-only folder from showing. Call it last."""
        holder = self.holder(folder)
        if not holder or holder.kind is not Kind.READ or holder.path != holder.source:
            return
        with ignoring(OSError):  # one that cannot be listed stays as it is
            if len(entries := list(os.scandir(folder))) <= _MOST_FROZEN:
                self.add(folder, Kind.FROZEN, folder)
                for entry in entries:
                    path = Path(entry.path)
                    is_plain = entry.is_dir(follow_symlinks=False) or entry.is_file(follow_symlinks=False)
                    if is_plain and path.parts not in self._places:
                        self.add(path, Kind.READ, path)

    def lock_nested_toolchains(self) -> None:
        """Bubblewrap would follow a symlink that one run had left on the way to another's mountpoint."""
        for place in self.places():
            holder = self.holder(place.path.parent)
            if holder and holder.kind is Kind.TOOLCHAIN:
                self.add(holder.path, Kind.READ, holder.source)

    def drop_vanished(self) -> bool:
        """Leave out the user's files that have gone since they were planned. False if none has."""
        theirs = (place for place in self._places.values() if place.kind in (*_USERS, Kind.MASK))
        gone = [place.path for place in theirs if not os.path.exists(place.source)]
        for path in gone:
            del self._places[path.parts]
        return bool(gone)

    def showings(self, source: Path) -> list[Path]:
        """Each path at which one of the user's files or folders shows."""
        around = (p for p in self._places.values() if p.kind in _USERS and _is_within(source, p.source))
        found = ((place, place.path / source.relative_to(place.source)) for place in around)
        return [at for place, at in found if self.holder(at) == place]

    def _holder(self, parts: tuple[str, ...]) -> Place | None:
        while parts and parts not in self._places:
            parts = parts[:-1]
        return self._places.get(parts)

    def _shows(self, parts: tuple[str, ...]) -> bool:
        holder = self._holder(parts)
        return holder is not None and holder.kind in _USERS

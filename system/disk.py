"""Look at, link, measure and remove files and folders, which a sandbox may have filled with anything."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from .log import ignoring


def status_of(path: str | bytes | Path, follow_symlinks: bool = False) -> os.stat_result | None:
    """None if it is missing, or out of reach."""
    try:
        return os.stat(path, follow_symlinks=follow_symlinks)
    except OSError:
        return None


def link_or_copy(source: str, target: str) -> None:
    """For files that never change, such as git's objects. A copy appears whole or not at all."""
    try:
        os.link(os.path.realpath(source) if os.path.islink(source) else source, target)
    except FileExistsError:
        pass
    except OSError:  # another filesystem, another user's file, or no hard links at all
        import shutil

        unfinished = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}")
        os.replace(shutil.copy2(source, unfinished), target)


def folder_size(folder: Path) -> int:
    """The bytes that removing it would free. A file with another link elsewhere frees none."""
    total = 0
    waiting = [os.fspath(folder)]
    while waiting:
        # What cannot be listed, or has just gone, is not counted.
        with ignoring(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    waiting.append(entry.path)
                elif status.st_nlink <= 1:
                    total += status.st_size
    return total


def remove_folder(folder: Path) -> None:
    """Remove it whole, read-only folders too, as Go's module cache has. No symlink is followed."""
    if not os.path.lexists(folder):
        return
    waiting = [folder]
    while waiting:
        current = waiting.pop()
        for entry in list(os.scandir(current)):
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry.path, 0o700)
                # Each folder moves to the top first, so that no depth outgrows the longest path.
                waiting.append(Path(entry.path).rename(folder / os.urandom(8).hex()))
            else:
                os.unlink(entry.path)
        if current != folder:
            current.rmdir()
    folder.rmdir()

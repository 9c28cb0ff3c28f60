"""Show the user's programs, and as little around them as they need to start."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from overtrace.worktree.secrets.patterns import is_secret_name

from .view import View, resolved

# What programs in `PREFIX/bin` load from beside it.
_PREFIX_PARTS = ("bin", "include", "lib", "lib64", "libexec", "pyvenv.cfg")


def show_path(view: View, folders: Iterable[Path]) -> None:
    """The folders on PATH, and the installations that their symlinks lead to."""
    hidden = [folder for folder in folders if not view.shows(view.find(folder))]
    for folder in hidden:
        _show_folder(view, folder)
    for folder in hidden:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_symlink():
                    show_program(view, Path(entry.path))
                elif is_secret_name(os.fsencode(entry.name)) and not os.access(entry, os.X_OK):
                    view.mask(resolved(Path(entry.path)))


def show_program(view: View, program: Path) -> None:
    """A program, with each symlink on the way to it."""
    if not os.path.isfile(program) or not os.access(program, os.X_OK):
        return
    while True:
        if not view.shows(view.find(program.parent)):
            _show_installation(view, program)
        if not program.is_symlink():
            return
        program = Path(os.path.normpath(resolved(program.parent) / program.readlink()))


def show_overtrace(view: View) -> None:
    """This interpreter and this package, which an editable install leaves in its source folder."""
    show_program(view, Path(sys.executable))
    package = Path(__file__).parents[2]
    for marker in package.glob("*/py.typed"):
        view.show(marker.parent)
    for entry in sys.path:
        if entry.endswith("-packages"):
            view.show(Path(entry))


def _show_installation(view: View, program: Path) -> None:
    if "node_modules" in program.parts:
        view.show(Path(*program.parts[: program.parts.index("node_modules") + 1]))
    elif program.parent.name == "bin":
        _show_folder(view, program.parent)
    view.show(program)


def _show_folder(view: View, folder: Path) -> None:
    view.show(folder)
    if folder.parts[-2:] == ("node_modules", ".bin"):
        view.show(folder.parent)
    elif folder.name == "bin":
        for part in _PREFIX_PARTS:
            view.show(folder.parent / part)

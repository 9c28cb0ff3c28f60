"""Show the user's programs with their installations, and nothing else of the home folder."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from overtrace.system.log import ignoring
from overtrace.worktree.secrets.patterns import is_secret_name, is_secret_path

from .view import View, resolved

# Beside a program or its `bin`, one of these marks an installation.
_MARKERS = frozenset(
    str.split("""
    conda-meta include lib lib64 libexec share pyvenv.cfg release VERSION version LICENSE LICENSE.txt
""")
)
# What shows of a prefix that also holds other things: the home folder, `~/.local`, a project.
_LIBRARIES = ("bin", "include", "lib", "lib64", "libexec", "pyvenv.cfg")
# And of one that belongs to a single tool, but holds its state and logins too, such as `~/.pulumi`.
_PARTS = (
    *_LIBRARIES,
    *str.split("""
    boot dist jre node_modules packages pkg plugins runtime sbin sdk share src stdlib toolchains tools
"""),
    *["candidates", "installs", "shims", "versions", "package.json", "release", "VERSION", "version"],
)
_SETTINGS_FOLDERS = ("conf", "config", "etc")
_PREFIX_VARIABLE = re.compile(r"\w+_(?:HOME|ROOT|SDK|PREFIX|PREFIX_PATH)")
# A launcher is a few lines that start a program elsewhere.
_LARGEST_LAUNCHER = 8192
_NAMED_PATH = re.compile(r"""(?<![\w./}])(~|\$HOME"?|\$\{HOME\}"?|)(/[^\s"'`;:|&<>()$]+)""")
_CODE = (".jar", ".js", ".cjs", ".mjs", ".py", ".phar", ".rb")
# Entries of a settings folder that are searched for symlinks.
_MOST_ENTRIES = 2000


class Programs:
    def __init__(self, view: View, home: Path) -> None:
        self.view = view
        self.home = home
        self._seen: set[Path] = set()

    def show_path(self, folders: Iterable[Path]) -> None:
        """The folders on PATH, and what their symlinks and launchers lead to."""
        view = self.view
        for folder in [folder for folder in folders if not view.reaches(folder)]:
            is_whole = self._show_folder(folder)
            for entry in _entries(folder) if view.reaches(folder) else ():
                if entry.is_symlink() or not is_whole:
                    self.show(Path(entry.path))
                if is_secret_name(os.fsencode(entry.name)) and not os.access(entry, os.X_OK):
                    view.mask(resolved(Path(entry.path)))

    def show_prefixes(self, environ: Mapping[str, str]) -> None:
        """The installations that variables such as `GRAALVM_HOME` name."""
        for name, value in environ.items():
            if _PREFIX_VARIABLE.fullmatch(name) and not name.startswith("XDG_"):
                for prefix in (Path(each) for each in value.split(":") if each.startswith("/")):
                    if not self.view.reaches(prefix) and (prefix / "lib").is_dir():
                        self._show_prefix(prefix)

    def show(self, program: Path) -> None:
        """A program, with each symlink on the way to it, and what it starts if it is a launcher."""
        if program in self._seen or not os.path.isfile(program):
            return
        self._seen.add(program)
        if not os.access(program, os.X_OK) and program.suffix not in _CODE:
            return
        if not self.view.reaches(program.parent):
            self._show_installation(program)
        if program.is_symlink():
            self.show(Path(os.path.normpath(resolved(program.parent) / program.readlink())))
        elif not self.view.is_forbidden(resolved(program)):
            for path in self._named_in(program):
                self.show(path)

    def show_overtrace(self) -> None:
        """This interpreter and this package, which an editable install leaves in its source folder."""
        self.show(Path(sys.executable))
        package = Path(__file__).parents[2]
        for marker in package.glob("*/py.typed"):
            self.view.show(marker.parent)
        for entry in sys.path:
            if entry.endswith("-packages"):
                self.view.show(Path(entry))

    def _named_in(self, launcher: Path) -> Iterator[Path]:
        with ignoring(OSError), open(launcher, "rb") as file:
            text = file.read(_LARGEST_LAUNCHER + 1)
            if text.startswith(b"#!"):
                text = text if len(text) <= _LARGEST_LAUNCHER else text.partition(b"\n")[0]
                for start, rest in _NAMED_PATH.findall(os.fsdecode(text)):
                    yield Path(os.path.normpath(f"{self.home if start else ''}{rest}"))

    def _show_installation(self, program: Path) -> None:
        if "node_modules" in program.parts:
            self.view.show(Path(*program.parts[: program.parts.index("node_modules") + 1]))
        elif program.parent.name in ("bin", "sbin"):
            self._show_folder(program.parent)
        else:
            self._show_whole(program.parent)
        self.view.show(program)

    def _show_folder(self, folder: Path) -> bool:
        """Returns whether it is part of an installation that shows whole."""
        is_whole = False
        if folder.parts[-2:] == ("node_modules", ".bin"):
            self.view.show(folder.parent)
        elif folder.name in ("bin", "sbin", "condabin"):
            is_whole = self._show_prefix(folder.parent)
        self.view.show(folder)
        return is_whole

    def _show_prefix(self, prefix: Path) -> bool:
        if self._show_whole(prefix):
            return True
        is_one_tools = prefix.name.startswith(".") and prefix.name != ".local"
        for part in _PARTS if is_one_tools or (prefix / ".git").exists() else _LIBRARIES:
            self.view.show(prefix / part)
            if part not in _LIBRARIES:
                self._mask_secrets(prefix / part)
        return False

    def _show_whole(self, prefix: Path) -> bool:
        names = {entry.name for entry in _entries(prefix)}
        is_state = prefix.name.startswith(".") and "pyvenv.cfg" not in names
        if (
            is_state
            or not names & _MARKERS
            or any(os.path.lexists(prefix / n / ".git") for n in ("", *names))
        ):
            return False
        self.view.show(prefix)
        for name in ("", *names.intersection(_SETTINGS_FOLDERS)):
            self._mask_secrets(prefix / name)
        return self.view.reaches(prefix)

    def _mask_secrets(self, folder: Path) -> None:
        for entry in _entries(folder):
            if is_secret_path(os.fsencode(entry.name)) or entry.name in (".condarc", ".ssh", ".aws"):
                self.view.secrets.add(resolved(Path(entry.path)))


def show_link_targets(view: View, folder: Path) -> None:
    """People keep their settings elsewhere and link them in, file by file. A link to a secret stays dead."""
    waiting, seen = [folder], set()
    left = _MOST_ENTRIES
    for each in waiting:
        for entry in islice(_entries(each), left):
            left -= 1
            path = Path(entry.path)
            if entry.is_symlink():
                if (target := resolved(path)) in seen or is_secret_path(bytes(target / "x")):
                    continue
                seen.add(target)
                if is_secret_name(os.fsencode(target.name)):
                    continue
                view.show(Path(os.path.normpath(resolved(each) / path.readlink())))
            if (
                os.path.isdir(path)
                and entry.name not in (".git", "node_modules")
                and view.shows(resolved(path))
            ):
                waiting.append(path)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:  # it is missing, no folder, or not ours to read
        return []

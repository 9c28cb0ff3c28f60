"""Find the projects outside the worktree that it depends on by their path, such as `file:../shared`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from overtrace.store.errors import OvertraceError
from overtrace.system import log
from overtrace.worktree.git.repository import Worktree
from overtrace.worktree.policy.rules import Kind, Rules, read_start

_MANIFESTS = frozenset(
    str.split("""
    package.json pnpm-workspace.yaml Cargo.toml go.mod go.work pyproject.toml setup.py requirements.txt
    requirements-dev.txt Gemfile composer.json pubspec.yaml mix.exs pom.xml settings.gradle
    settings.gradle.kts CMakeLists.txt Package.swift
""")
)
_WORKSPACES = ("apps", "crates", "libs", "modules", "packages", "services")
_RELATIVE = re.compile(rb"""(?<![\w.])\.\./[^\s"',;<>()\[\]{}*#\\\0]+""")
_ABSOLUTE = re.compile(rb"""(?:=> *|\bpath *[=:] *["']|\b(?:file|link):(?://)?|-e +)(/[^\s"',;#\0]+)""")
_EDITABLE = re.compile(rb'"editable":\s*true')
_FILE_URL = re.compile(rb'"url":\s*"file://(/[^"]*)"')
_LARGEST_MANIFEST = 1 << 18
_MOST_FOLDERS = 300
_MOST_SIBLINGS = 20
_MOST_ENTRIES = 50_000


def siblings(root: Path, installed: Sequence[Path] = ()) -> list[Path]:
    """Also those that they depend on. Each has a manifest, so a repository cannot name just any folder."""
    found = [root]
    for project in found:
        named = (*_named_by(project), *(_real(each) for each in installed if project == root))
        outside = dict.fromkeys(each for each in named if not each.is_relative_to(root))
        for path in (path for each in outside for path in _with_workspace(each)):
            if (
                len(found) > _MOST_SIBLINGS
                or any(map(path.is_relative_to, found))
                or root.is_relative_to(path)
            ):
                continue
            below = Path(os.path.relpath(path, root)).parts
            is_dotted = any(part.startswith(".") and part != ".." for part in below)
            if not is_dotted and _MANIFESTS.intersection(_names(path)):
                found.append(path)
    return found[1:]


def installed_from(root: Path, prefixes: Iterable[Path]) -> Iterator[Path]:
    """The folders that the project, or the tools in these prefixes, reach wherever the project is.

    They are named by an absolute path, or by what `npm link` or `pip install -e` has left.
    """
    for name in sorted(_MANIFESTS.intersection(_names(root))):
        text = read_start(bytes(root / name), _LARGEST_MANIFEST)
        yield from (Path(os.path.normpath(os.fsdecode(path))) for path in _ABSOLUTE.findall(text))
    yield from _linked(root / "node_modules")
    for prefix in dict.fromkeys((root / ".venv", root / "venv", *prefixes)):
        yield from _linked(prefix / "lib/node_modules")
        if os.path.isfile(prefix / "pyvenv.cfg") or os.path.isdir(prefix / "conda-meta"):
            for record in prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
                content = read_start(bytes(record))
                if _EDITABLE.search(content) and (found := _FILE_URL.search(content)):
                    yield Path(unquote(os.fsdecode(found[1])).replace("\0", ""))


def _linked(modules: Path) -> Iterator[Path]:
    for folder in (modules, *(modules / name for name in _names(modules) if name.startswith("@"))):
        for link in filter(os.path.islink, (f"{folder}/{name}" for name in _names(folder))):
            target = Path(os.path.normpath(folder / os.readlink(link)))
            if not target.is_relative_to(modules.parent):
                yield target


def _with_workspace(path: Path) -> Iterator[Path]:
    """A crate may inherit settings from its workspace, and pnpm keeps a package's dependencies there."""
    if re.search(rb"\bworkspace\s*=", read_start(bytes(path / "Cargo.toml"))):
        yield from [x for x in path.parents if b"[workspace" in read_start(bytes(x / "Cargo.toml"))][:1]
    elif os.path.isdir(path / "node_modules"):
        yield from [x for x in path.parents if os.path.isfile(x / "pnpm-workspace.yaml")][:1]
    yield path


def hidden_in(sibling: Path) -> list[Path] | None:
    """What a trace of that project would not show. None if that cannot be told, or not quickly."""
    try:
        real = _real(sibling)
        top = next((each for each in (real, *real.parents) if os.path.lexists(each / ".git")), real)
        rules = Rules(Worktree.at(top)).ignore_broken_settings()
        waiting, hidden, count = [real], [], 0
        for folder in waiting:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if (count := count + 1) > _MOST_ENTRIES:
                        return None
                    path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
                    name = bytes(path.relative_to(top))
                    kind = rules.classify(name, is_folder)
                    if kind is Kind.HIDDEN or (
                        kind is Kind.VISIBLE and not is_folder and rules.is_private(name)
                    ):
                        hidden += [] if entry.is_symlink() else [path]
                    elif is_folder and kind is Kind.CAPTURED:
                        waiting.append(path)
    except (OSError, OvertraceError) as error:
        log.debug("cannot read %s: %s", sibling, error)
        return None
    return hidden


def _named_by(project: Path) -> Iterator[Path]:
    folders = [project]
    for folder in folders:
        names = _names(folder)
        for name in sorted(_MANIFESTS.intersection(names)):
            for relative in _RELATIVE.findall(read_start(bytes(folder / name), _LARGEST_MANIFEST)):
                path = Path(os.path.normpath(folder / os.fsdecode(relative)))
                yield path.parent if path.name in _MANIFESTS else path
        if folder == project or (folder.parent == project and folder.name in _WORKSPACES):
            inner = (name for name in names if "." not in name and name != "node_modules")
            folders += [folder / name for name in inner][: max(0, _MOST_FOLDERS - len(folders))]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:  # it is missing, or no folder
        return []

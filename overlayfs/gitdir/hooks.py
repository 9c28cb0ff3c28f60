"""The repository's hooks and its filters' keys, and where they may run.

Hooks run the project's files: a linter's settings, `package.json`, the tests. The sandbox always runs them.
Git outside runs them only in a trace that was started on this machine, until a sandbox, another trace or
another machine writes to it. From then on the guard applies: settings that the trusted folder includes after
its own.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from overtrace.worktree.secrets.patterns import scrub

from .checkout import Checkout
from .settings import GUARD_FILE, Setting, commands, guard_config, hooks_path

_LIFTED = "guard.lifted"
# In the trusted folder: the folders to hand over to the sandbox, and the paths that their scripts need.
_EXTRAS = "extras.json"
_NOTICES = "skipped-hooks"
# The hooks that can stop a commit or a push, and so must not be skipped silently.
_CHECKS = ("pre-commit", "commit-msg", "pre-merge-commit", "pre-push")
_NOTICE = """#!/bin/sh
echo "overtrace: skipped the ${0##*/} hook: outside the sandbox, it could run code that an agent wrote" >&2
echo "hint: hooks run in the sandbox: overtrace run TRACE -- git commit" >&2
"""
# Git starts a hook at the top of the checkout, wherever that is mounted.
_CHECKOUT = Path("/proc/self/cwd")
# Anything larger is a compiled program.
_LARGEST_SCRIPT = 1 << 20
# `install git-hook` adds this. A commit in a trace has not landed.
_OUR_BLOCK = re.compile(r"(?ms)^# overtrace: begin\n.*?^# overtrace: end\n")
# Bare, or in quotes, where it may hold spaces.
_PATHS = (r"""(?<![\w./$}-])/[^\s"'`;|&<>()]+""", r"""(?<=["'])/[^"'\n]+""")
# Where git-crypt, transcrypt and git-agecrypt keep keys and scripts. Each names its filters after its folder.
_FILTER_FOLDERS = ("git-crypt", "crypt", "git-agecrypt")


def copy_in(target: Path, final: Path, root: Path, common_dir: Path, settings: list[Setting]) -> None:
    """Give a trusted folder, which will be moved to `final`, what the real checkout has. The guard is on."""
    chosen = hooks_path(settings, root, common_dir)
    active = root / chosen if chosen else common_dir / "hooks"
    _copy_hooks(active if active.is_relative_to(common_dir) else common_dir / "hooks", target / "hooks", root)
    keys = [name for name in _FILTER_FOLDERS if (common_dir / name).is_dir()]
    for name in keys:
        shutil.copytree(common_dir / name, target / name, ignore_dangling_symlinks=True)
    (target / _NOTICES).mkdir()
    for name in _CHECKS:
        if os.access(active / name, os.X_OK):
            (target / _NOTICES / name).write_text(_NOTICE)
            (target / _NOTICES / name).chmod(0o755)
    (target / GUARD_FILE).write_bytes(guard_config(settings, root, final / _NOTICES))
    extras = {"folders": ["hooks", *keys], "needs": sorted({*map(str, _needs(active, settings))})}
    (target / _EXTRAS).write_text(json.dumps(extras))


def hand_over(checkout: Checkout) -> None:
    """Copy hooks and keys to the sandbox's folder, which no sandbox has seen yet."""
    for name in _extras(checkout).get("folders", ()):
        source = checkout.outside / name
        if source.is_symlink():
            (checkout.inside / name).symlink_to(source.readlink())
        elif source.is_dir():
            shutil.copytree(source, checkout.inside / name, symlinks=True)
    if not os.path.lexists(checkout.inside / "hooks"):
        (checkout.inside / "hooks").mkdir()


def needed_paths(folder: Path) -> list[Path]:
    """The programs and hook folders outside the worktree that a trace's hooks and filters name."""
    return [Path(path) for checkout in Checkout.all(folder) for path in _extras(checkout).get("needs", ())]


def allow_outside(folder: Path) -> None:
    """For a trace that has just been made, and so holds only the user's files."""
    for checkout in Checkout.all(folder):
        with suppress(FileNotFoundError):
            os.replace(checkout.outside / GUARD_FILE, checkout.outside / _LIFTED)


def forbid_outside(folder: Path) -> None:
    """Call it before anything that the user did not write can reach the trace."""
    for checkout in Checkout.all(folder):
        with suppress(FileNotFoundError):  # the guard is on already
            os.replace(checkout.outside / _LIFTED, checkout.outside / GUARD_FILE)


def _extras(checkout: Checkout) -> dict[str, list[str]]:
    return checkout.load(f"repo/{_EXTRAS}")


def _copy_hooks(source: Path, target: Path, root: Path, is_top: bool = True) -> None:
    real = Path(os.path.realpath(source))
    if source.is_symlink() and real.is_relative_to(root) and ".git" not in real.relative_to(root).parts:
        target.symlink_to(_CHECKOUT / real.relative_to(root))
    elif source.is_dir() and (is_top or not source.is_symlink()):
        target.mkdir()
        for each in source.iterdir():
            if each.suffix != ".sample":
                _copy_hooks(each, target / each.name, root, is_top=False)
    elif source.is_symlink() and not real.is_relative_to(os.path.realpath(source.parent)):
        target.symlink_to(real)
    elif source.is_file() and os.access(source, os.R_OK):
        shutil.copy(source, target)
        if script := _script(source):
            target.write_bytes(os.fsencode(scrub(_OUR_BLOCK.sub("", script), guess=False)))


def _script(file: Path) -> str:
    """Empty for anything else."""
    if not file.is_file() or not os.access(file, os.R_OK) or file.stat().st_size > _LARGEST_SCRIPT:
        return ""
    data = file.read_bytes()
    return "" if b"\0" in data else os.fsdecode(data)


def _needs(hooks: Path, settings: list[Setting]) -> Iterator[Path]:
    """pre-commit and nbstripout, for two, write down the interpreter that installed them."""
    texts = [command for _, command in commands(settings)]
    if hooks.is_dir():
        yield hooks
        for hook in hooks.iterdir():
            if hook.suffix != ".sample":
                texts += [os.path.realpath(hook), _script(hook)]
    for path in {path for text in texts for pattern in _PATHS for path in re.findall(pattern, text)}:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            yield Path(path)

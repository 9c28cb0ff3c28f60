"""The git hooks that have a story written after each commit. Hooks that are there already keep running."""

from __future__ import annotations

import os
import re
import shlex
import sys
from pathlib import Path

from overtrace.store.errors import Refused
from overtrace.system.durable import replace_file
from overtrace.worktree.git.repository import Worktree

HOOKS = ("post-commit", "post-merge")

_SHEBANG = b"#!/bin/sh\n"
_BLOCK = re.compile(rb"(?ms)^# overtrace: begin\n.*?^# overtrace: end\n")
_SHELL = re.compile(rb"#!.*[/ ](?:ba|da|k|z)?sh\b[^\r\n]*\n")
# A hook that is no shell script is moved to this name, and called from ours.
_MOVED = ".before-overtrace"
_CALL_MOVED = f'if [ -x "$0{_MOVED}" ]; then exec "$0{_MOVED}" "$@"; fi\n'.encode()


def install(worktree: Worktree) -> list[Path]:
    """Returns the files that changed."""
    command = shlex.join([sys.executable, "-P", "-m", "overtrace.cli", "story", "draft", "--committed"])
    # `post-merge` gets a 1 after a squash, which commits nothing. No output or failure may disturb git.
    line = f'[ "${{1-}}" = 1 ] || {command} </dev/null >/dev/null 2>&1 || true'
    block = os.fsencode(f"# overtrace: begin\n{line}\n# overtrace: end\n")
    folder = _hooks_folder(worktree)
    folder.mkdir(parents=True, exist_ok=True)
    changed = []
    for file in (folder / name for name in HOOKS):
        old = file.read_bytes() if file.is_file() and not file.is_symlink() else b""
        shell = _SHELL.match(old) if os.access(file, os.X_OK) or _BLOCK.search(old) else None
        mode = file.stat().st_mode & 0o777 if shell else 0o755
        if shell:  # first, because the script may end in `exit` or `exec`
            new = old[: shell.end()] + block + _BLOCK.sub(b"", old[shell.end() :])
        elif os.path.lexists(file):
            if os.path.lexists(_moved(file)):
                raise Refused(f"{_moved(file)} is in the way", "merge it into the hook, or remove it")
            file.rename(_moved(file))
            new = _SHEBANG + block + _CALL_MOVED
        else:
            new = _SHEBANG + block
        if new != old:
            _write(file, new, mode)
            changed.append(file)
    return changed


def uninstall(worktree: Worktree) -> list[Path]:
    changed = []
    for file in (_hooks_folder(worktree) / name for name in HOOKS):
        if file.is_symlink() or not file.is_file() or not _BLOCK.search(old := file.read_bytes()):
            continue
        rest = _BLOCK.sub(b"", old)
        if rest == _SHEBANG + _CALL_MOVED and os.path.lexists(_moved(file)):
            _moved(file).replace(file)
        elif rest == _SHEBANG:
            file.unlink()
        else:
            _write(file, rest, file.stat().st_mode & 0o777)
        changed.append(file)
    return changed


def _hooks_folder(worktree: Worktree) -> Path:
    if worktree.git_dir is None:
        raise Refused(f"{worktree.root} is not a git repository", "run `git init` first")
    found = worktree.root / os.fsdecode(worktree.git("rev-parse", "--git-path", "hooks").rstrip(b"\n"))
    if found.exists() and not found.is_dir():
        raise Refused(f"core.hooksPath is {found}, which turns hooks off", "set it to a folder, or unset it")
    return found


def _moved(file: Path) -> Path:
    return file.with_name(file.name + _MOVED)


def _write(file: Path, content: bytes, mode: int) -> None:
    replace_file(file, content, mode)
    file.chmod(mode)  # whatever the umask

"""The object pool: hard links to the repository's object files, which outlive a `git gc` there."""

from __future__ import annotations

import ast
import os
import re
from contextlib import suppress
from pathlib import Path

from overtrace.system.disk import link_or_copy

LOOSE = re.compile(r"[0-9a-f]{38,64}")
PACKED = re.compile(r"[^.].*\.(?:pack|idx|rev|promisor|mtimes)")
FAN_OUT = re.compile(r"[0-9a-f]{2}")


def fill(pool: Path, objects: Path, lfs_objects: Path) -> None:
    """Add what the pool lacks. Every step is atomic and can be repeated, so no lock is needed."""
    (pool / "objects").mkdir(parents=True, exist_ok=True)
    for source in with_alternates(objects, []):
        # A repack that removes a file has already put its objects in a pack, which the next pass finds.
        while not _add_objects(str(source), str(pool / "objects")):
            pass
    # Git LFS looks for `lfs/objects` beside each alternate.
    for folder, _, names in os.walk(lfs_objects):
        if names:
            _add_folder(folder, str(pool / "lfs/objects" / Path(folder).relative_to(lfs_objects)), LOOSE)


def index_last(name: str) -> bool:
    """A sort key: git takes a pack to be whole once its index is there."""
    return name.endswith(".idx")


def with_alternates(objects: Path, found: list[Path]) -> list[Path]:
    objects = objects.resolve()
    if objects in found or not objects.is_dir():
        return found
    found.append(objects)
    with suppress(FileNotFoundError):
        for line in (objects / "info/alternates").read_bytes().splitlines():
            if line and not line.startswith(b"#"):
                path = ast.literal_eval("b" + line.decode()) if line.startswith(b'"') else line
                with_alternates(objects / os.fsdecode(path), found)
    return found


def _add_objects(source: str, target: str) -> bool:
    loose = [name for name in os.listdir(source) if FAN_OUT.fullmatch(name)]
    whole = [_add_folder(f"{source}/{name}", f"{target}/{name}", LOOSE) for name in loose]
    if os.path.isdir(f"{source}/pack"):
        whole.append(_add_folder(f"{source}/pack", f"{target}/pack", PACKED))
    return all(whole)


def _add_folder(source: str, target: str, wanted: re.Pattern[str]) -> bool:
    """Whether every file was still there when its turn came."""
    try:
        present = os.listdir(target)
    except FileNotFoundError:
        os.makedirs(target, exist_ok=True)
        present = []
    try:
        for name in sorted(set(os.listdir(source)).difference(present), key=index_last):
            if wanted.fullmatch(name):
                link_or_copy(f"{source}/{name}", f"{target}/{name}")
    except FileNotFoundError as error:
        # A dangling symlink would be missing on every pass.
        return os.path.islink(error.filename)
    return True

"""Describe a node to the kernel."""

from __future__ import annotations

import os

from overtrace.overlayfs.layer.nodes import ROOT, File, Folder, Node

from .protocol import ENTRY_OUT

# In seconds. Nothing changes behind the kernel's back: whatever does not come through it is announced to it.
_FOREVER = 10**8
SECOND = 10**9
_UID, _GID = os.getuid(), os.getgid()

# Inode 0 lets the kernel remember that a name does not exist.
ABSENT = ENTRY_OUT.pack(0, _FOREVER, *[0] * 16)


def entry(node: Node, is_cached: bool = True, extra_links: int = 0) -> bytes:
    """The reply that gives the kernel a reference to the node."""
    node.lookups += 1
    return describe(node, _FOREVER if is_cached else 0, extra_links)


def describe(node: Node, name_lifetime: int = _FOREVER, extra_links: int = 0) -> bytes:
    inode, size, atime, mtime, ctime = node.inode, node.size, node.atime, node.mtime, node.ctime
    if type(node) is File:
        links, rdev = len(node.links), node.rdev
    else:
        links, rdev = _folder_links(node), 0  # type: ignore[arg-type]
    return ENTRY_OUT.pack(
        inode,
        name_lifetime,
        0 if extra_links else _FOREVER,
        inode,
        size,
        (size + 4095 >> 12) << 3,
        atime // SECOND,
        mtime // SECOND,
        ctime // SECOND,
        atime % SECOND,
        mtime % SECOND,
        ctime % SECOND,
        node.mode,
        links + extra_links,
        _UID if node.uid < 0 else node.uid,
        _GID if node.gid < 0 else node.gid,
        rdev,
        4096,
    )


def _folder_links(folder: Folder) -> int:
    if not folder.links and folder.inode != ROOT:
        return 0
    # Counting would mean reading a folder that nobody has listed. 1 means "unknown", as on btrfs.
    return 1 if folder.beneath or folder.source is not None else 2 + folder.subfolders

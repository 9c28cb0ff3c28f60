"""Mount the caches' overlays for a bubblewrap older than 0.11, which cannot, and then become that bubblewrap.

This file runs as a script on a bare interpreter. Its arguments are `LOWER UPPER WORK MERGED`... `--` COMMAND.
"""

import ctypes
import os
import sys

_NEW_USER_AND_MOUNT_NAMESPACES = 0x10000000 | 0x00020000


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    user, group = os.geteuid(), os.getegid()
    if libc.unshare(_NEW_USER_AND_MOUNT_NAMESPACES):
        sys.exit(os.strerror(ctypes.get_errno()))
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"{user} {user} 1"),
        ("gid_map", f"{group} {group} 1"),
    ):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    end = sys.argv.index("--")
    for first in range(1, end, 4):
        *layers, merged = sys.argv[first : first + 4]
        # By descriptor, since a comma or a colon in a path would end the option.
        lower, upper, work = (f"/proc/self/fd/{os.open(layer, os.O_PATH)}" for layer in layers)
        options = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr"
        if libc.mount(b"overlay", os.fsencode(merged), b"overlay", ctypes.c_ulong(0), options.encode()):
            sys.exit(os.strerror(ctypes.get_errno()))
    os.execv(sys.argv[end + 1], sys.argv[end + 1 :])


if __name__ == "__main__":
    main()

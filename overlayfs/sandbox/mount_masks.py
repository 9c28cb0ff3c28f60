"""Cover folders in a running sandbox with empty, read-only ones.

This file runs as a script on a bare interpreter. Its arguments are a process in the sandbox, and the folders.
"""

import ctypes
import fcntl
import os
import sys

_OWNING_USER_NAMESPACE = 0xB701
_READ_ONLY, _DETACH, _NO_FOLLOW = 1, 2, 8


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    # Nothing may be imported after this, since the files that we see are then the sandbox's.
    mounts = os.open(f"/proc/{sys.argv[1]}/ns/mnt", os.O_RDONLY)
    if libc.setns(fcntl.ioctl(mounts, _OWNING_USER_NAMESPACE), 0) or libc.setns(mounts, 0):
        sys.exit(os.strerror(ctypes.get_errno()))
    failures = []
    for folder in map(os.fsencode, sys.argv[2:]):
        # A trace's mount has arrived from the host, and must stay free to end there.
        libc.umount2(folder, _DETACH | _NO_FOLLOW)
        if libc.mount(b"tmpfs", folder, b"tmpfs", ctypes.c_ulong(_READ_ONLY), None):
            failures.append(os.strerror(ctypes.get_errno()))
    sys.exit(", ".join(failures) or 0)


if __name__ == "__main__":
    main()

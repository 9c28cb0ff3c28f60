"""The part of the FUSE protocol that a mount speaks. Names and layouts are those of <linux/fuse.h>."""

from __future__ import annotations

from struct import Struct

MAJOR, MINOR = 7, 31

LOOKUP, FORGET, GETATTR, SETATTR, READLINK, SYMLINK = 1, 2, 3, 4, 5, 6
MKNOD, MKDIR, UNLINK, RMDIR, RENAME, LINK, OPEN, READ, WRITE, STATFS, RELEASE = range(8, 19)
FSYNC, INIT, OPENDIR, RELEASEDIR, FSYNCDIR = 20, 26, 27, 29, 30
INTERRUPT, DESTROY, BATCH_FORGET, FALLOCATE, READDIRPLUS, RENAME2 = 36, 38, 42, 43, 44, 45
IOCTL, COPY_FILE_RANGE = 39, 47

NOTIFY_INVAL_INODE, NOTIFY_INVAL_ENTRY = 2, 3

# Flags of INIT.
ASYNC_READ, BIG_WRITES, DO_READDIRPLUS, ASYNC_DIO = 1, 1 << 5, 1 << 13, 1 << 15
NO_OPEN_SUPPORT, PARALLEL_DIROPS, MAX_PAGES = 1 << 17, 1 << 18, 1 << 22
CACHE_SYMLINKS, NO_OPENDIR_SUPPORT = 1 << 23, 1 << 24

# What SETATTR sets.
FATTR_MODE, FATTR_UID, FATTR_GID, FATTR_SIZE, FATTR_ATIME, FATTR_MTIME = 1, 2, 4, 8, 16, 32
FATTR_ATIME_NOW, FATTR_MTIME_NOW = 1 << 7, 1 << 8

FOPEN_KEEP_CACHE = 2
# The write is of mapped pages.
WRITE_CACHE = 1

# Length, opcode, request, inode, thread. A request's arguments start at `BODY`.
IN_HEADER = Struct("=IIQQ8xI4x")
BODY = IN_HEADER.size
# The caller's user and group, from the header.
OWNER = Struct("=24xII")
# Length, negative error or kind of notification, request.
OUT_HEADER = Struct("=IiQ")

# Major and minor version, read-ahead, flags.
INIT_IN = Struct("=IIII")
# Then: background requests, congestion threshold, largest write, precision of times, pages in a request.
INIT_OUT = Struct("=IIIIHHIIH34x")

# Inode, size, blocks; seconds and then nanoseconds of atime, mtime and ctime; mode, links, user, group,
# device, block size.
_ATTR = "QQQqqqIIIIIIIII4x"
# Inode, and the seconds for which the name and the attributes may be cached.
ENTRY_OUT = Struct(f"=Q8xQQ8x{_ATTR}")
# Where the reply to GETATTR starts in it: one lifetime, then the attributes.
ATTR_IN_ENTRY = ENTRY_OUT.size - Struct(f"=Q8x{_ATTR}").size
# Inode, position of the next entry, length of the name, type. The name follows, padded to 8 bytes.
DIRENT = Struct("=QQII")

# What to set, size, seconds and then nanoseconds of atime and mtime, mode, user, group.
SETATTR_IN = Struct("=I12xQ8xqq8xII4xI4xII4x")
# Mode and device.
MKNOD_IN = Struct("=II8x")
MKDIR_IN = Struct("=I4x")
# The new folder and flags.
RENAME2_IN = Struct("=QI4x")
# Offset, size, flags of the request, flags of the open file. It serves reads, writes and listings.
TRANSFER_IN = Struct("=8xQII8xI4x")
WRITE_OUT = Struct("=I4x")
# Offset, length, mode.
FALLOCATE_IN = Struct("=8xQQI4x")
# Offset in the source, the target's inode and offset, length.
COPY_FILE_RANGE_IN = Struct("=8xQQ8xQQ8x")
OPEN_OUT = Struct("=8xI4x")
# Blocks: all, free, available. Inodes: all, free. Block size, longest name, fragment size.
STATFS_OUT = Struct("=QQQQQIII28x")
# An inode or a request.
NUMBER = Struct("=Q")
# An inode, and how many references to it end.
FORGET_ONE = Struct("=QQ")

# Inode, offset, length.
INVAL_INODE_OUT = Struct("=Qqq")
# Folder, and the length of the name that follows.
INVAL_ENTRY_OUT = Struct("=QI4x")

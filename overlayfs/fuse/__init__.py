"""Answering the kernel.

`device` reads /dev/fuse, `handlers` translates each request, and `filesystem` gives it its POSIX meaning.
`protocol` has the layouts. `file_events` tells inotify watchers of changes that came from outside the mount.
"""

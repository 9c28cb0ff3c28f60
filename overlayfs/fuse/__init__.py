"""Answering the kernel.

`device` reads /dev/fuse, `handlers` translates each request, and `filesystem` gives it its POSIX meaning.
"""

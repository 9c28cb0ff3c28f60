"""File events from the operating system, and the scan that follows them.

Start at `incremental_scan`. The process that uses it is `ops.watch.loop`.
"""

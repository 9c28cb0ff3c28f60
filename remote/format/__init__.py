"""What a remote holds: a log of records, the facts in them, and packs of objects.

Start at `log`, with docs/remote-format.md beside it.
"""

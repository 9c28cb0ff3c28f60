"""One sync between a store and a remote.

Start at `run`, which calls `receive` and then `send`. Nothing leaves without passing `secret_check`.
"""

"""Deleting from a store, and proving that what is left is sound.

Start at `references`, which both `sweep` and `verify` follow. The retention policy is in `ops.upkeep.gc`.
"""
